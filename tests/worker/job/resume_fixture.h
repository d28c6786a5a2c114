#pragma once

#include <spdlog/sinks/ostream_sink.h>
#include <spdlog/spdlog.h>

#include <sstream>

#include "tests/worker/job/resumable.h"

namespace octet::testing {

// What happens to one attempt.
struct Course {
  std::vector<std::string> settings;
  // A letter for each rank: the name of its node.
  std::string nodes = "a";
  // The last rank alone is asked to stop during this step, or before the job begins if it is 0.
  int64_t stop_at = -1;
  // Called between steps with the one that comes next, and the last rank's signals.
  std::function<void(int64_t, Signals&)> before_step;
};

// Runs the attempts in this process, and keeps their log.
class Resume : public Resumable {
 protected:
  Resume() { spdlog::default_logger()->sinks() = {std::make_shared<LogSink>(log_)}; }
  ~Resume() override { spdlog::default_logger()->sinks() = sinks_; }

  JobOutcome Run(const std::string& folder, const Course& course = {}) {
    const auto before_rank = [&](v1::RankStart& own, Signals& signals) {
      if (course.stop_at == 0 && own.rank() + 1 == own.world_size())
        signals.AskToSave(/*stop=*/true);
    };
    const auto on_event = [&](const v1::RankEvent& event, Signals& last) {
      if (!event.has_plan() && !event.has_step()) return;
      const int64_t next = event.plan().resumed_step() + event.step().step() + 1;
      if (next == course.stop_at) last.AskToSave(/*stop=*/true);
      if (course.before_step) course.before_step(next, last);
    };
    return RunRanks(NextStart(folder, course.settings, course.nodes), {before_rank, on_event});
  }

  std::string From(const std::string& checkpoint) const {
    return "resume_from=" + Path(checkpoint).string();
  }
  void Copy(const std::string& from, const std::string& to) const {
    std::filesystem::copy(Path(from), Path(to), std::filesystem::copy_options::recursive);
  }
  void Edit(const std::string& file, const std::function<void(std::string&)>& edit) const {
    std::string bytes = ReadFile(Path(file)).value();
    edit(bytes);
    scratch_.Write(file, bytes);
  }
  static void FlipLastBit(std::string& bytes) { bytes.back() ^= 1; }

  // The same samples, and the same losses up to rounding.
  static void ExpectToContinue(const JobOutcome& outcome, const std::vector<nlohmann::json>& whole,
                               double tolerance = 1e-5) {
    ASSERT_OK(outcome.status());
    ASSERT_EQ(outcome.plan.resumed_step() + outcome.steps.size(), whole.size());
    for (const v1::StepReport& step : outcome.steps) {
      const nlohmann::json& line = whole.at(step.step() - 1);
      EXPECT_EQ(step.target_tokens(), line["target_tokens"]);
      EXPECT_NEAR(step.loss(), line["loss"].get<double>(), tolerance) << step.step();
    }
  }

  using LogSink = spdlog::sinks::ostream_sink_mt;
  std::ostringstream log_;
  std::vector<spdlog::sink_ptr> sinks_ = spdlog::default_logger()->sinks();
};

}  // namespace octet::testing
