#pragma once

#include <deque>
#include <map>
#include <string>

#include "absl/strings/str_cat.h"
#include "server/state.h"

namespace octet::server {

// A worker with two GPUs, whose ranks do what dice say.
struct SimulatedWorker {
  static constexpr int kSlots = 2;

  struct Rank {
    v1::RankId id;
    int gpu = 0;
    int64_t sequence = 0;
    int64_t step = 0;
    bool killed = false;
    bool must_save = false;
    bool must_stop = false;

    // `dice` is below 400. `saved_step` is what the job's output folder holds.
    v1::RankEvent Act(int dice, int64_t& saved_step) {
      v1::RankEvent event;
      if (killed || dice < 2) {
        event.mutable_result()->mutable_failure()->set_code(
            dice % 2 == 0 ? v1::ERROR_CODE_COLLECTIVE : v1::ERROR_CODE_RANK_DIED);
      } else if (sequence == 1) {
        event.mutable_plan()->set_resumed_step(step = saved_step);
      } else if (std::exchange(must_save, false) || dice >= 380) {
        event.mutable_checkpoint()->set_step(step);
        if (id.rank() == 0) saved_step = step;
      } else if (must_stop || dice < 20) {
        event.mutable_result()->set_stopped(must_stop);
      } else {
        event.mutable_step()->set_step(++step);
      }
      return event;
    }
  };

  v1::Hello Greet(const std::string& name) const {
    v1::Hello hello;
    hello.set_name(name);
    hello.set_instance(absl::StrCat(instance));
    hello.set_supports_recovery(true);
    for (int gpu = 0; gpu < kSlots; ++gpu) hello.add_gpus()->set_ordinal(gpu);
    for (const auto& [key, rank] : ranks) *hello.add_ranks() = rank.id;
    return hello;
  }

  // Returns false if it is to start a rank on a GPU that has one.
  bool Obey(const v1::ConnectResponse& command) {
    if (const auto rank = ranks.find(KeyOf(command.stop())); rank != ranks.end()) {
      rank->second.killed = true;
    }
    if (const auto rank = ranks.find(KeyOf(command.save().id())); rank != ranks.end()) {
      rank->second.must_save = true;
      rank->second.must_stop |= command.save().save().stop();
    }
    if (!command.has_start()) return true;
    const v1::RankStart& start = command.start();
    for (const auto& [key, rank] : ranks) {
      if (rank.gpu == start.gpu()) return false;
    }
    Rank& rank = ranks[{start.job_id(), start.attempt(), start.rank()}];
    rank.id.set_job_id(start.job_id());
    rank.id.set_attempt(start.attempt());
    rank.id.set_rank(start.rank());
    rank.gpu = start.gpu();
    return true;
  }

  int instance = 0;
  bool connected = false;
  bool leaving = false;
  std::map<RankKey, Rank> ranks;
  std::deque<v1::ConnectResponse> inbox;
};

}  // namespace octet::server
