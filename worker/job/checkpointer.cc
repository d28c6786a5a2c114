#include "worker/job/checkpointer.h"

#include <spdlog/spdlog.h>

#include "absl/strings/str_cat.h"
#include "common/printable.h"
#include "worker/job/rendezvous.h"

namespace octet {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr int64_t kPageBytes = 4096;

// What a rank tells rank 0 of its file: the size and checksum, or -1 and what went wrong.
std::string ReceiptOf(const absl::StatusOr<SavedFile>& file) {
  return file.ok() ? absl::StrCat(file->bytes, " ", file->checksum)
                   : absl::StrCat("-1 ", file.status().message());
}

absl::StatusOr<std::vector<SavedFile>> FilesOf(const std::vector<std::string>& receipts) {
  std::vector<SavedFile> files;
  for (const std::string& receipt : receipts) {
    const size_t space = receipt.find(' ');
    const int64_t bytes = std::stoll(receipt.substr(0, space));
    if (bytes < 0) return absl::InternalError(receipt.substr(space + 1));
    files.push_back(
        {StateFile::NameFor(static_cast<int>(files.size())), bytes, receipt.substr(space + 1)});
  }
  return files;
}

// The ranks keep answering each other, so that a slow disk is no time-out.
template <typename T>
absl::Status AwaitOnAllRanks(ProcessGroup& world, const std::future<T>& work) {
  for (std::vector<int> done = {0}; std::ranges::count(done, 0) > 0;) {
    const bool own = !work.valid() || work.wait_for(200ms) == std::future_status::ready;
    OCTET_ASSIGN_OR_RETURN(done, world.ExchangeOne<int>(own));
  }
  return absl::OkStatus();
}

}  // namespace

Checkpointer::Checkpointer(const Attempt& attempt, Trainer& trainer)
    : attempt_(attempt), trainer_(trainer) {
  const ParameterTable& table = trainer.table();
  if (table.has_adapters()) base_ = {trainer.inputs().base_hash(), table.adapter_scale};
  const Precision& precision = trainer.layout().precision;
  // Rank 0 describes the parameters of all stages.
  const Placements whole(table, precision, {}, {}, 0);
  for (ParameterId id = 0; id < std::ssize(table.all); ++id) {
    if (!table.IsInCheckpoints(id)) continue;
    const Parameter& parameter = table.all[id];
    SavedParameter saved = {parameter.rows, parameter.cols, parameter.parts, {}, parameter.trained};
    const DType moments = parameter.is_replicated() ? DType::kF32 : precision.moments;
    saved.formats = {whole.all[id].master, moments, SecondMomentFormat(moments)};
    if (std::vector<Slice> slices = engine_.slices(id); slices.size() > 1)
      saved.slices = std::move(slices);
    for (const StateKind kind : kStateKinds)
      file_.Add(PiecePrefix(saved, kind, engine_.slice_index(id)), engine_.unique_state(id, kind));
    parameters_.push_back(std::move(saved));
  }
  if (!trainer.layout().snapshots || file_.bytes() == 0) return;
  allocation_ = std::async(std::launch::async, [this] {
    absl::StatusOr<DeviceMemory> memory = attempt_.backend.AllocateHost(file_.bytes());
    // Memory that is not pinned gets its pages when they are first written: now, and not in a save.
    for (int64_t at = 0; memory.ok() && at < file_.bytes(); at += kPageBytes) {
      static_cast<char*>(memory->get())[at] = 0;
    }
    return memory;
  });
}

fs::path Checkpointer::DraftOf(int64_t step) const {
  return attempt_.stage / absl::StrCat("step-", step);
}

char* Checkpointer::AwaitSnapshot() {
  if (allocation_.valid()) {
    const absl::StatusOr<DeviceMemory> memory = allocation_.get();
    snapshot_ = memory.value_or(nullptr);
    if (!memory.ok()) {
      spdlog::warn("training waits for each checkpoint, since there is no room for a copy: {}",
                   std::string(memory.status().message()));
    }
  }
  return static_cast<char*>(snapshot_.get());
}

bool Checkpointer::IsDueAfter(int64_t step, bool is_sound) {
  overdue_ |= trainer_.SavesAfter(step);
  return overdue_ && is_sound;
}

absl::Status Checkpointer::Start(const Position& position, std::optional<double> eval_loss) {
  overdue_ = false;
  OCTET_RETURN_IF_ERROR(Finish());
  pending_ = {position, eval_loss, engine_.counters(), parameters_};
  pending_->base = base_;
  char* const snapshot = AwaitSnapshot();
  if (snapshot != nullptr) OCTET_RETURN_IF_ERROR(file_.Snap(attempt_.backend, snapshot));

  const auto write = [this, snapshot, step = position.step]() -> absl::StatusOr<SavedFile> {
    OCTET_RETURN_IF_ERROR(MakeFolder(DraftOf(step)));
    const fs::path path = DraftOf(step) / StateFile::NameFor(attempt_.world.rank());
    return snapshot == nullptr ? file_.Write(attempt_.backend, path)
                               : file_.Write(snapshot, path, giving_up_.get_token());
  };
  attempt_.signals.flags |= Signals::kWriting;
  writing_ =
      std::async(snapshot == nullptr ? std::launch::deferred : std::launch::async, [this, write] {
        absl::StatusOr<SavedFile> file = write();
        attempt_.signals.flags &= ~Signals::kWriting;
        return file;
      });
  if (snapshot == nullptr) writing_.wait();
  return absl::OkStatus();
}

absl::Status Checkpointer::Collect() {
  if (!pending_) return absl::OkStatus();
  OCTET_RETURN_IF_ERROR(AwaitOnAllRanks(attempt_.world, writing_));
  OCTET_ASSIGN_OR_RETURN(std::vector<std::string> receipts,
                         ExchangeTexts(attempt_.world, ReceiptOf(writing_.get())));
  if (attempt_.output != nullptr) {
    committing_ = std::async(std::launch::async, &Checkpointer::Commit, this, *std::move(pending_),
                             std::move(receipts));
  }
  pending_.reset();
  return absl::OkStatus();
}

absl::Status Checkpointer::Finish() {
  OCTET_RETURN_IF_ERROR(Collect());
  if (committing_.valid()) outcome_ = committing_.get();
  return attempt_.output == nullptr ? absl::OkStatus() : attempt_.output->CheckClaim();
}

absl::Status Checkpointer::FinishOnAllRanks() {
  OCTET_RETURN_IF_ERROR(Collect());
  OCTET_RETURN_IF_ERROR(AwaitOnAllRanks(attempt_.world, committing_));
  OCTET_RETURN_IF_ERROR(Finish());
  outcome_ = FirstFailure(attempt_.world, attempt_.output == nullptr ? absl::OkStatus() : outcome_);
  return IsCollectiveFailure(outcome_) ? outcome_ : absl::OkStatus();
}

absl::Status Checkpointer::Commit(Manifest manifest,
                                  const std::vector<std::string>& receipts) const {
  const int64_t step = manifest.position.step;
  absl::Status status = [&]() -> absl::Status {
    OCTET_ASSIGN_OR_RETURN(manifest.files, FilesOf(receipts));
    return attempt_.output->CommitCheckpoint(DraftOf(step), manifest);
  }();
  v1::RankEvent event;
  v1::CheckpointReport& report = *event.mutable_checkpoint();
  report.set_step(step);
  if (status.ok()) {
    report.set_path(CheckpointFolder(attempt_.start.spec().output_dir()).PathOf(step));
  } else {
    if (!attempt_.output->CheckClaim().ok()) return status;
    std::error_code ignored;
    fs::remove_all(DraftOf(step), ignored);
    report.set_problem(Printable(std::string(status.message())));
    spdlog::warn("step {} was not saved: {}", step, report.problem());
  }
  attempt_.emit(event);
  return status;
}

}  // namespace octet
