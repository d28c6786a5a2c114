#pragma once

#include <filesystem>
#include <future>
#include <optional>
#include <stop_token>

#include "worker/checkpoint/state_file.h"
#include "worker/job/attempt.h"
#include "worker/job/trainer.h"

namespace octet {

inline constexpr const char* kCheckpointsAreOff =
    "checkpoints are off, since checkpoint.every_steps is 0";

// Saves a trainer's state while it trains on. All ranks make the same calls. A save that fails is
// reported, and is no error: those are for a broken device or process group.
class Checkpointer {
 public:
  // Starts to allocate the snapshot. The arguments outlive it.
  Checkpointer(const Attempt& attempt, Trainer& trainer);
  // Gives up a save that is being written.
  ~Checkpointer() { giving_up_.request_stop(); }

  // Whether the spec's interval asks for a save after `step`; ask after every step. A save waits
  // for a step that `is_sound`, or a diverging job would rotate its good checkpoints away.
  bool IsDueAfter(int64_t step, bool is_sound);
  // Returns once the state may change again, and the save before this one is committed.
  absl::Status Start(const Position& position, std::optional<double> eval_loss);
  // Waits for all ranks' files of the last save, and begins to commit them.
  absl::Status Collect();
  // The same, and waits for the commit.
  absl::Status Finish();
  // The same, and every rank waits for the commit and learns its outcome.
  absl::Status FinishOnAllRanks();
  // After that: why the last save is not on the disk, or OK.
  const absl::Status& outcome() const { return outcome_; }

 private:
  std::filesystem::path DraftOf(int64_t step) const;
  // Null if there is none.
  char* AwaitSnapshot();
  absl::Status Commit(Manifest manifest, const std::vector<std::string>& receipts) const;

  const Attempt& attempt_;
  Trainer& trainer_;
  Engine& engine_ = trainer_.engine();
  StateFile file_;
  std::vector<SavedParameter> parameters_;
  std::optional<AdapterBase> base_;
  DeviceMemory snapshot_;
  std::stop_source giving_up_;
  // Of the save that has been started and not collected, without its files.
  std::optional<Manifest> pending_;
  absl::Status outcome_;
  // An interval has ended since the last save was started.
  bool overdue_ = false;
  // These wait for their threads as they are destroyed, and so come last.
  std::future<absl::StatusOr<DeviceMemory>> allocation_;
  std::future<absl::StatusOr<SavedFile>> writing_;
  std::future<absl::Status> committing_;
};

}  // namespace octet
