#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "worker/job/job.h"

namespace octet::testing {

// What the ranks of an attempt returned, and what rank 0 reported.
struct JobOutcome {
  std::vector<v1::RankResult> results;
  v1::TrainingPlan plan;
  std::vector<v1::StepReport> steps;
  std::vector<v1::CheckpointReport> saves;

  // Of rank 0.
  const v1::RankResult& result() const { return results.front(); }
  absl::Status status() const;
};

// The start of a job file with `--set` overrides. `nodes` has a letter for each rank: the name of
// its node.
v1::RankStart StartOf(const std::filesystem::path& job, const std::vector<std::string>& overrides,
                      const std::string& nodes = "a");

struct Hooks {
  // May change a rank's start, or signal it, before it runs.
  std::function<void(v1::RankStart&, Signals&)> before_rank;
  // Gets each event, and the last rank's signals.
  std::function<void(const v1::RankEvent&, Signals&)> on_event;
};

// Runs each rank on a thread of this process.
JobOutcome RunRanks(const v1::RankStart& start, const Hooks& hooks = {});

}  // namespace octet::testing
