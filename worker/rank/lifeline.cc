#include "worker/rank/lifeline.h"

#include <unistd.h>

#include <csignal>
#include <thread>

#include "common/work_count.h"

namespace octet {
namespace {

constexpr auto kTick = std::chrono::milliseconds(250);
constexpr int kTicksPerHeartbeat = 4;
// For the ranks to agree on a stop, which ends them all in good order.
constexpr int kTicksToAgree = 4;

Signals* signals_of_process = nullptr;

void MaskStopSignals(int how) {
  sigset_t set;
  sigemptyset(&set);
  sigaddset(&set, SIGTERM);
  sigaddset(&set, SIGINT);
  pthread_sigmask(how, &set, nullptr);
}

[[noreturn]] void Watch(const Signals& signals, const EventFn& emit) {
  // Here they interrupt no library's system call.
  MaskStopSignals(SIG_UNBLOCK);
  for (int64_t tick = 0, waited = 0;; ++tick, std::this_thread::sleep_for(kTick)) {
    v1::RankEvent event;
    if ((signals.flags & Signals::kStop) != 0 && !signals.training && ++waited > kTicksToAgree) {
      *event.mutable_result() = StoppedBeforeTraining();
      emit(event);
      _exit(0);
    }
    if (tick % kTicksPerHeartbeat != 0) continue;
    event.mutable_heartbeat()->set_work(work_count);
    emit(event);
  }
}

}  // namespace

void HoldStopSignals() { MaskStopSignals(SIG_BLOCK); }

void StartLifeline(Signals& signals, EventFn emit) {
  signals_of_process = &signals;
  struct sigaction action {};
  action.sa_handler = [](int) { signals_of_process->AskToSave(/*stop=*/true); };
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGTERM, SIGINT}) sigaction(signal, &action, nullptr);
  std::thread(Watch, std::cref(signals), std::move(emit)).detach();
}

}  // namespace octet
