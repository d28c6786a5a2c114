#include "client/interrupt.h"

#include <unistd.h>

#include <chrono>
#include <csignal>
#include <thread>

#include "client/exit_status.h"

namespace octet::client {

std::stop_source CatchInterrupts() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  // Under nohup a hang-up is ignored, and stays so.
  struct sigaction hang_up {};
  sigaction(SIGHUP, nullptr, &hang_up);
  if (hang_up.sa_handler != SIG_IGN) sigaddset(&signals, SIGHUP);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);

  std::stop_source stop;
  std::thread([signals, stop]() mutable {
    int signal = 0;
    sigwait(&signals, &signal);
    stop.request_stop();
    // `timeout` and its like signal both the process and its group.
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    const timespec no_time{};
    sigtimedwait(&signals, nullptr, &no_time);
    sigwait(&signals, &signal);
    _exit(static_cast<int>(ExitStatus::kUnknown));
  }).detach();
  return stop;
}

}  // namespace octet::client
