#pragma once

#include <string>

#include "octet/v1/task.pb.h"

// What the client and the coordinator must agree on about tasks.
namespace octet {

inline constexpr int kMaxPreviewSamples = 1000;
inline constexpr int kMaxBenchSteps = 10'000;
inline constexpr int kMaxPlanRanks = 1024;
inline constexpr int kMaxNewTokens = 65'536;
inline constexpr int kMaxPromptBytes = 256 << 10;

// The checkpoints that a task may name without a path.
inline constexpr const char* kStartCheckpoint = "start";
inline constexpr const char* kLastCheckpoint = "last";
inline constexpr const char* kBestCheckpoint = "best";

inline bool IsCheckpointName(const std::string& choice) {
  return choice == kStartCheckpoint || choice == kLastCheckpoint || choice == kBestCheckpoint;
}

// A job that is given no task trains.
inline bool IsTraining(const v1::Task& task) { return task.kind_case() == v1::Task::KIND_NOT_SET; }

// Whether the task loads a checkpoint, which it does on the spec's ranks. Any other has one rank.
inline bool UsesCheckpoint(const v1::Task& task) {
  return task.has_eval() || task.has_export_model() || task.has_generate();
}

// The one that such a task names.
inline std::string CheckpointOf(const v1::Task& task) {
  const std::string& choice = task.has_eval()       ? task.eval().checkpoint()
                              : task.has_generate() ? task.generate().checkpoint()
                                                    : task.export_model().checkpoint();
  return choice.empty() ? kLastCheckpoint : choice;
}

// A preview and a plan use no device, whichever the spec asks for.
inline bool TakesSlots(const v1::Task& task) { return !task.has_preview() && !task.has_plan(); }

}  // namespace octet
