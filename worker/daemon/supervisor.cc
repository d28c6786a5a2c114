#include "worker/daemon/supervisor.h"

#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/util/delimited_message_util.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>

#include "absl/strings/str_cat.h"
#include "common/printable.h"
#include "common/rpc/token.h"
#include "worker/daemon/event_reader.h"

namespace octet::worker {
namespace {

constexpr int kRankDescriptor = 3;
// From SIGTERM to SIGKILL.
constexpr std::chrono::seconds kStopPatience(5);
// For a rank that has said its last word to free its memory and exit.
constexpr std::chrono::seconds kExitPatience(60);

v1::RankResult Failed(v1::ErrorCode code, absl::string_view message) {
  v1::RankResult result;
  result.mutable_failure()->set_code(code);
  result.mutable_failure()->set_message(Printable({message.data(), message.size()}));
  return result;
}

v1::RankResult Died(const Exit& exit, const std::string& last_line) {
  return Failed(v1::ERROR_CODE_RANK_DIED,
                absl::StrCat("the rank ", exit.ToString(), " before it finished",
                             exit.signal == SIGKILL ? "; the machine may be out of memory" : "",
                             last_line.empty() ? "" : "; its log ends: ", last_line));
}

}  // namespace

Supervisor::Supervisor(const RankSetup& setup, v1::RankStart start, ReportFn report)
    : setup_(setup),
      start_(std::move(start)),
      report_(std::move(report)),
      thread_([this] { Conclude(Run()); }) {}

void Supervisor::Stop(const std::string& why) {
  const std::lock_guard lock(mutex_);
  if (why_stopped_.empty()) why_stopped_ = why;
  stop_.request_stop();
}

absl::StatusOr<v1::RankResult> Supervisor::Run() {
  OCTET_RETURN_IF_ERROR(setup_.allowed.Check(start_.spec()));
  if (stop_.stop_requested()) return absl::CancelledError();
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return FileError("create", "a socket for the rank");
  }
  const Descriptor ours(ends[0]);
  Descriptor theirs(ends[1]);
  OCTET_ASSIGN_OR_RETURN(Pipe log, Pipe::Create());
  const absl::StatusOr<std::unique_ptr<ChildProcess>> spawned =
      ChildProcess::Spawn({.program = setup_.program,
                           .descriptors = {{STDOUT_FILENO, log.write.get()},
                                           {STDERR_FILENO, log.write.get()},
                                           {kRankDescriptor, theirs.get()}},
                           .environment = {{rpc::kTokenVariable, std::nullopt}}});
  // A program that has gone missing is not the job's fault.
  if (!spawned.ok()) return absl::InternalError(spawned.status().message());
  ChildProcess& rank = **spawned;
  theirs = Descriptor();
  log.write = Descriptor();

  std::jthread log_reader([&] { RelayLog(log.read.get()); });
  std::jthread stopper;
  const std::stop_callback on_stop(
      stop_.get_token(), [&] { stopper = std::jthread([&] { rank.Terminate(kStopPatience); }); });

  // If this fails the rank has ended, and its exit says more.
  google::protobuf::util::SerializeDelimitedToFileDescriptor(start_, ours.get());
  absl::StatusOr<std::optional<v1::RankResult>> said = RelayEvents(ours.get());
  if (!said.ok() || !rank.WaitFor(kExitPatience)) rank.Signal(SIGKILL);
  const Exit exit = rank.Wait();
  log_reader.join();
  OCTET_ASSIGN_OR_RETURN(const std::optional<v1::RankResult> result, std::move(said));
  return result ? *result : Died(exit, last_line_);
}

absl::StatusOr<std::optional<v1::RankResult>> Supervisor::RelayEvents(int socket) {
  google::protobuf::io::FileInputStream stream(socket);
  while (true) {
    OCTET_ASSIGN_OR_RETURN(std::optional<v1::RankEvent> event, ReadEvent(stream));
    if (!event) return std::nullopt;
    if (event->has_result()) return event->result();
    v1::Report report;
    *report.mutable_event() = *std::move(event);
    report_(std::move(report));
  }
}

void Supervisor::RelayLog(int descriptor) {
  LineReader lines(descriptor);
  while (std::optional<std::string> line = lines.Next()) {
    if (line->ends_with('\r')) line->pop_back();
    v1::Report report;
    report.set_log_line(Printable(*line));
    if (!line->empty()) last_line_ = report.log_line();
    report_(std::move(report));
  }
}

void Supervisor::Conclude(const absl::StatusOr<v1::RankResult>& outcome) {
  v1::Report report;
  v1::RankResult& result = *report.mutable_event()->mutable_result();
  const absl::Status& status = outcome.status();
  const v1::ErrorCode code =
      IsInputError(status) ? v1::ERROR_CODE_INVALID_INPUT : v1::ERROR_CODE_SYSTEM;
  result = outcome.ok() ? *outcome : Failed(code, status.message());
  if (const std::lock_guard lock(mutex_); result.has_failure() && !why_stopped_.empty()) {
    result = Failed(v1::ERROR_CODE_WORKER_LOST, why_stopped_);
  }
  report_(std::move(report));
}

}  // namespace octet::worker
