#include "worker/daemon/supervisor.h"

#include <google/protobuf/io/zero_copy_stream_impl.h>
#include <google/protobuf/util/delimited_message_util.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "absl/strings/str_cat.h"
#include "common/printable.h"
#include "common/rpc/token.h"
#include "common/spec/spec.h"
#include "common/task.h"
#include "common/unknown_fields.h"
#include "worker/daemon/event_reader.h"

namespace octet::worker {
namespace {

constexpr int kRankDescriptor = 3;
// From SIGTERM to SIGKILL.
constexpr std::chrono::seconds kStopPatience(5);
// For a rank that has said its last word to free its memory and exit.
constexpr std::chrono::seconds kExitPatience(60);
// The same after a broken collective, whose report must arrive within the coordinator's hearing.
constexpr std::chrono::seconds kAbortPatience(1);
// A rank sends a heartbeat every second.
constexpr int kMostSilentSeconds = 30;

constexpr size_t kMaxStoreKeyBytes = 256;
constexpr size_t kMaxStoreValueBytes = 64 << 10;
// All that one rank sets and asks for.
constexpr size_t kMaxStoreBytes = 4 << 20;

// Adds what the event puts in the store to `bytes`.
absl::Status CountStoreUse(const v1::RankEvent& event, size_t& bytes) {
  const size_t key = event.store_set().key().size() + event.store_get().size();
  const size_t value = event.store_set().value().size();
  bytes += key + value;
  if (key <= kMaxStoreKeyBytes && value <= kMaxStoreValueBytes && bytes <= kMaxStoreBytes) {
    return absl::OkStatus();
  }
  return absl::InternalError(
      "the rank passed the limits of the rendezvous store: 256 bytes a key, 64 KiB a value and "
      "4 MiB in all");
}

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
      is_task_(!IsTraining(start_.task())),
      hang_timeout_seconds_(WithDefaults(start_.spec()).resources().hang_timeout_seconds()),
      thread_([this] { Conclude(Run()); }) {}

void Supervisor::Stop(const std::string& why) {
  const std::lock_guard lock(mutex_);
  if (!verdict_) verdict_ = Failed(v1::ERROR_CODE_WORKER_LOST, why);
  stop_.request_stop();
}

void Supervisor::Kill(const std::string& why) {
  const std::lock_guard lock(mutex_);
  if (!verdict_) verdict_ = Failed(v1::ERROR_CODE_WORKER_LOST, why);
  kill_.request_stop();
}

void Supervisor::SaveAndStop(const std::string& why) {
  if (is_task_) return Stop(why);
  v1::RankCommand command;
  command.mutable_save()->set_stop(true);
  Tell(std::move(command));
  const std::lock_guard lock(mutex_);
  saving_ = true;
}

int Supervisor::Tick() {
  const std::lock_guard lock(mutex_);
  const int most_silence = std::min(hang_timeout_seconds_, kMostSilentSeconds);
  const bool is_silent = spawned_ && ++silent_seconds_ > most_silence;
  // The coordinator finds the other hangs, but a worker that is stopping cannot count on it.
  const bool is_stuck = ++idle_seconds_ > hang_timeout_seconds_ && saving_;
  if (!verdict_ && (is_silent || is_stuck)) {
    verdict_ = Failed(v1::ERROR_CODE_HUNG,
                      is_silent ? absl::StrCat("the rank was silent for ", most_silence,
                                               " s and was killed; check its machine")
                                : "the rank hung when it was to save, and was killed");
    kill_.request_stop();
  }
  return idle_seconds_;
}

void Supervisor::Tell(v1::RankCommand command) {
  const std::lock_guard lock(mutex_);
  commands_.push_back(std::move(command));
  told_.notify_one();
}

absl::StatusOr<ChildProcess::Options> Supervisor::Prepare() {
  if (HasUnknownFields(start_.spec()) || HasUnknownFields(start_.task())) {
    return absl::InvalidArgumentError(
        "the job has settings that this octet-worker does not know; upgrade the worker");
  }
  OCTET_RETURN_IF_ERROR(setup_.allowed.Check(start_.spec()));
  for (const auto& folder : setup_.allowed.folders()) start_.add_allowed_folders(folder.string());
  // The rank inherits this thread's cores and memory policy.
  if (start_.has_gpu()) BindNearGpu(setup_.offer, start_);
  ChildProcess::Options options{.program = setup_.program,
                                .environment = {{rpc::kTokenVariable, std::nullopt}}};
  if (start_.has_gpu()) start_.set_gpu(start_.gpu() / setup_.ranks_per_gpu);
  if (start_.world_size() <= 1) return options;
  OCTET_ASSIGN_OR_RETURN(*start_.mutable_address(), setup_.network.FindAddress());
  start_.set_interface(setup_.network.interface());
  if (!start_.interface().empty()) {
    // Without the sign, NCCL takes the name for a prefix.
    options.environment["NCCL_SOCKET_IFNAME"] = "=" + start_.interface();
  }
  if (setup_.ranks_per_gpu > 1) {
    // NCCL refuses two ranks on one GPU unless it takes them for two hosts.
    options.environment["NCCL_HOSTID"] = absl::StrCat(start_.job_id(), "-", start_.rank());
    options.environment["NCCL_IB_DISABLE"] = "1";
    if (setup_.network.IsLoopback()) options.environment.try_emplace("NCCL_SOCKET_IFNAME", "lo");
  }
  return options;
}

absl::StatusOr<v1::RankResult> Supervisor::Run() {
  OCTET_ASSIGN_OR_RETURN(ChildProcess::Options options, Prepare());
  if (stop_.stop_requested() || kill_.stop_requested()) return absl::CancelledError();
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
    return FileError("create", "a socket for the rank");
  }
  const Descriptor ours(ends[0]);
  Descriptor theirs(ends[1]);
  OCTET_ASSIGN_OR_RETURN(Pipe log, Pipe::Create());
  options.descriptors = {{STDOUT_FILENO, log.write.get()},
                         {STDERR_FILENO, log.write.get()},
                         {kRankDescriptor, theirs.get()}};
  const absl::StatusOr<std::unique_ptr<ChildProcess>> spawned = ChildProcess::Spawn(options);
  // A program that has gone missing is not the job's fault.
  if (!spawned.ok()) return absl::InternalError(spawned.status().message());
  ChildProcess& rank = **spawned;
  theirs = Descriptor();
  log.write = Descriptor();

  std::jthread log_reader([&] { RelayLog(log.read.get()); });
  std::jthread stopper;
  const std::stop_callback on_stop(
      stop_.get_token(), [&] { stopper = std::jthread([&] { rank.Terminate(kStopPatience); }); });
  const std::stop_callback on_kill(kill_.get_token(), [&] { rank.Signal(SIGKILL); });
  {
    const std::lock_guard lock(mutex_);
    spawned_ = true;
  }

  // If this fails the rank has ended, and its exit says more.
  google::protobuf::util::SerializeDelimitedToFileDescriptor(start_, ours.get());
  const std::jthread commander(
      [&](const std::stop_token& stop) { RelayCommands(ours.get(), stop); });
  absl::StatusOr<std::optional<v1::RankResult>> said = RelayEvents(ours.get());
  const bool aborts =
      said.ok() && said->value_or(v1::RankResult()).failure().code() == v1::ERROR_CODE_COLLECTIVE;
  if (!said.ok() || !rank.WaitFor(aborts ? kAbortPatience : kExitPatience)) rank.Signal(SIGKILL);
  const Exit exit = rank.Wait();
  log_reader.join();
  OCTET_ASSIGN_OR_RETURN(const std::optional<v1::RankResult> result, std::move(said));
  return result ? *result : Died(exit, last_line_);
}

absl::StatusOr<std::optional<v1::RankResult>> Supervisor::RelayEvents(int socket) {
  google::protobuf::io::FileInputStream stream(socket);
  size_t store_bytes = 0;
  while (true) {
    OCTET_ASSIGN_OR_RETURN(std::optional<v1::RankEvent> event, ReadEvent(stream));
    if (!event) return std::nullopt;
    if (!NoteSignOfLife(*event)) continue;
    if (event->has_result()) return event->result();
    OCTET_RETURN_IF_ERROR(CountStoreUse(*event, store_bytes));
    v1::Report report;
    *report.mutable_event() = *std::move(event);
    report_(std::move(report));
  }
}

bool Supervisor::NoteSignOfLife(const v1::RankEvent& event) {
  const std::lock_guard lock(mutex_);
  silent_seconds_ = 0;
  if (!event.has_heartbeat()) return true;
  if (event.heartbeat().work() != work_) idle_seconds_ = 0;
  work_ = event.heartbeat().work();
  return false;
}

void Supervisor::RelayCommands(int socket, const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  while (told_.wait(lock, stop, [this] { return !commands_.empty(); })) {
    const v1::RankCommand command = std::move(commands_.front());
    commands_.pop_front();
    lock.unlock();
    if (!google::protobuf::util::SerializeDelimitedToFileDescriptor(command, socket)) return;
    lock.lock();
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
  if (const std::lock_guard lock(mutex_); result.has_failure() && verdict_) {
    result = *verdict_;
  }
  report_(std::move(report));
}

}  // namespace octet::worker
