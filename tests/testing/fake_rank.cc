// Stands in for octet-rank. It acts out the file that `data.train` names, a command a line:
//
//   log TEXT        write a line to standard error
//   describe        log what it was started with, and its process id
//   plan N          announce N steps
//   steps A B       report the steps from A to B
//   await PATH      wait until the file exists; `touch PATH` creates one
//   meet            set a key, and log the value that the next rank set
//   rank N COMMAND  only on that rank
//   attempt N COMMAND  only in that attempt
//   work N          get work done for N seconds, and report nothing else
//   obey            wait for a Save, and end as `stopped`
//   time-out        fail as a rank does whose collective broke
//   ignore-sigterm, hang, garbage, exit STATUS, raise SIGNAL, fail TEXT
//
// It succeeds at the end of the file. With --probe it answers $FAKE_PROBE, a Probe in text format.

#include <google/protobuf/text_format.h>
#include <google/protobuf/util/delimited_message_util.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <mutex>
#include <sstream>
#include <thread>

#include "octet/v1/rank.pb.h"

namespace {

namespace v1 = octet::v1;

constexpr int kSocket = 3;

std::atomic<int64_t> work = 0;

void Send(const v1::RankEvent& event) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  google::protobuf::util::SerializeDelimitedToFileDescriptor(event, kSocket);
}

[[noreturn]] void Beat() {
  for (v1::RankEvent event;; Send(event)) {
    sleep(1);
    event.mutable_heartbeat()->set_work(work);
  }
}

void ReportSteps(const std::string& range) {
  int first = 0;
  int last = 0;
  std::istringstream(range) >> first >> last;
  for (int number = first; number <= last; ++number) {
    v1::RankEvent event;
    event.mutable_step()->set_step(number);
    event.mutable_step()->set_tokens(100);
    event.mutable_step()->set_seconds(0.5);
    Send(event);
  }
}

// What the worker sends.
bool Receive(google::protobuf::MessageLite& message) {
  static google::protobuf::io::FileInputStream input(kSocket);
  return google::protobuf::util::ParseDelimitedFromZeroCopyStream(&message, &input, nullptr);
}

void Meet(const v1::RankStart& start) {
  v1::RankEvent event;
  event.mutable_store_set()->set_key(std::to_string(start.rank()));
  event.mutable_store_set()->set_value(start.nodes(start.rank()) + " " + start.address());
  Send(event);
  event.set_store_get(std::to_string((start.rank() + 1) % start.world_size()));
  Send(event);
  v1::RankCommand answer;
  if (!Receive(answer)) std::abort();
  std::cerr << "met " + answer.store_entry().value() + "\n";
}

void Act(const v1::RankStart& start, const std::string& verb, const std::string& rest) {
  v1::RankEvent event;
  if (verb == "meet") {
    Meet(start);
  } else if (verb == "log") {
    std::cerr << rest + "\n";
  } else if (verb == "describe") {
    std::cerr << "attempt " << start.attempt() << ", gpu " << (start.has_gpu() ? start.gpu() : -1)
              << (std::getenv("OCTET_TOKEN") ? ", token" : ", no token") << "\n"
              << getpid() << "\n";
  } else if (verb == "plan") {
    event.mutable_plan()->set_total_steps(std::stoi(rest));
    Send(event);
  } else if (verb == "steps") {
    ReportSteps(rest);
  } else if (verb == "work") {
    for (int tenths = 10 * std::stoi(rest); tenths > 0; --tenths, ++work) usleep(100'000);
  } else if (verb == "obey") {
    for (v1::RankCommand command; !command.save().stop();) {
      if (!Receive(command)) std::abort();
    }
    event.mutable_result()->set_stopped(true);
    Send(event);
    _exit(0);
  } else if (verb == "await") {
    while (!std::filesystem::exists(rest)) usleep(10'000);
  } else if (verb == "touch") {
    std::ofstream(rest).close();
  } else if (verb == "ignore-sigterm") {
    std::signal(SIGTERM, SIG_IGN);
  } else if (verb == "hang") {
    while (true) pause();
  } else if (verb == "garbage") {
    if (write(kSocket, "\x02\xff\xff", 3) != 3) std::abort();
  } else if (verb == "exit") {
    _exit(std::stoi(rest));
  } else if (verb == "raise") {
    std::raise(std::stoi(rest));
  } else if (verb == "fail" || verb == "time-out") {
    event.mutable_result()->mutable_failure()->set_code(
        verb == "fail" ? v1::ERROR_CODE_INVALID_INPUT : v1::ERROR_CODE_COLLECTIVE);
    event.mutable_result()->mutable_failure()->set_message(rest);
    Send(event);
    _exit(2);
  } else {
    std::abort();
  }
}

int AnswerProbe() {
  const char* text = std::getenv("FAKE_PROBE");
  v1::Probe probe;
  if (!google::protobuf::TextFormat::ParseFromString(text ? text : "", &probe)) return 9;
  return probe.SerializeToFileDescriptor(STDOUT_FILENO) ? 0 : 1;
}

}  // namespace

int main(int argc, char** /*argv*/) {
  if (argc > 1) return AnswerProbe();
  v1::RankStart start;
  if (!Receive(start)) return 1;
  std::thread(Beat).detach();
  std::ifstream script(start.spec().data().train(0));
  for (std::string verb, rest; script >> verb;) {
    int rank = start.rank();
    int attempt = start.attempt();
    if (verb == "attempt") script >> attempt >> verb;
    if (verb == "rank") script >> rank >> verb;
    std::getline(script, rest);
    if (rank == start.rank() && attempt == start.attempt()) Act(start, verb, rest.erase(0, 1));
  }
  v1::RankEvent event;
  event.mutable_result()->set_summary("the script has ended");
  Send(event);
  _exit(0);
}
