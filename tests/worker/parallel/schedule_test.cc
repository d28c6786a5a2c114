#include "worker/parallel/schedule.h"

#include <deque>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "tests/testing/fixtures.h"

namespace octet::testing {
namespace {

using Kind = StageTask::Kind;

template <typename Visit>
void ForEachShape(Visit visit) {
  for (const int stages : {1, 2, 3, 4, 7, 16, 32}) {
    for (const int chunks : {1, 2, 3, 4}) {
      if (stages == 1 && chunks > 1) break;
      const Parallelism parallelism = {.pipeline = stages, .chunks = chunks};
      for (const int rounds : {1, 2, 3, 5, 9}) {
        const int count = rounds * PipelineSchedule::MicroBatchMultiple(parallelism);
        SCOPED_TRACE(absl::StrCat(stages, " stages of ", chunks, ", ", count, " micro-batches"));
        visit(parallelism, count);
      }
    }
  }
}

TEST(Schedule, TwoStagesTakeTurnsAsInMegatronsFigure) {
  const PipelineSchedule schedule({.pipeline = 2}, 3, /*trains=*/true);
  std::vector<std::string> lines(2);
  for (size_t stage = 0; stage < 2; ++stage) {
    for (const StageTask& task : schedule.tasks[stage]) {
      if (task.kind == Kind::kRun)
        absl::StrAppend(&lines[stage], task.pass.is_backward ? "B" : "F", task.pass.micro_batch);
    }
  }
  EXPECT_THAT(lines, ::testing::ElementsAre("F0F1B0F2B1B2", "F0B0F1B1F2B2"));
}

TEST(Schedule, TheIdleShareEqualsItsFormula) {
  ForEachShape([](const Parallelism& parallelism, int count) {
    const PipelineSchedule schedule(parallelism, count, /*trains=*/true);
    const double busy = 3.0 * count * parallelism.chunks;
    const double others = parallelism.pipeline - 1;
    const double formula = others / (parallelism.chunks * count + others);
    EXPECT_NEAR(1 - busy / schedule.duration, formula, 1e-12);
    EXPECT_DOUBLE_EQ(PipelineSchedule::IdleShare(parallelism, count), formula);
  });
}

// Whether all tasks get done if a message needs both of its stages to have come to it.
bool RunsToItsEnd(const PipelineSchedule& schedule) {
  std::vector<std::deque<StageTask>> left;
  left.reserve(schedule.tasks.size());
  for (const auto& tasks : schedule.tasks) left.emplace_back(tasks.begin(), tasks.end());
  for (bool has_moved = true; std::exchange(has_moved, false);) {
    for (int stage = 0; stage < std::ssize(left); ++stage) {
      while (!left[stage].empty() && left[stage].front().kind != Kind::kReceive) {
        const StageTask task = left[stage].front();
        if (task.kind == Kind::kSend) {
          std::deque<StageTask>& other = left[task.stage];
          if (other.empty() || other.front().kind != Kind::kReceive || other.front().stage != stage)
            break;
          EXPECT_EQ(other.front().pass.micro_batch, task.pass.micro_batch);
          EXPECT_EQ(other.front().pass.chunk, task.pass.chunk + (task.pass.is_backward ? -1 : 1));
          other.pop_front();
        }
        left[stage].pop_front();
        has_moved = true;
      }
    }
  }
  return std::ranges::all_of(left, &std::deque<StageTask>::empty);
}

void ExpectWithinItsBuffers(const std::vector<StageTask>& tasks, const Parallelism& parallelism,
                            int stage, bool trains) {
  std::set<ChunkPass> inputs;
  int in_flight = 0;
  ChunkPass last;
  for (const StageTask& task : tasks) {
    if (task.kind == Kind::kReceive) inputs.insert(task.pass);
    // The outbox is that of the last pass.
    if (task.kind == Kind::kSend) {
      ASSERT_EQ(task.pass, last);
    }
    if (task.kind == Kind::kRun) {
      inputs.erase(last = task.pass);
      in_flight += !trains ? 0 : task.pass.is_backward ? -1 : 1;
    }
    ASSERT_LE(inputs.size(), PipelineSchedule::MostInputs(parallelism, stage));
    ASSERT_LE(in_flight, PipelineSchedule::MostInFlight(parallelism, stage));
  }
  EXPECT_TRUE(inputs.empty());
  EXPECT_EQ(in_flight, 0);
}

TEST(Schedule, NoStageWaitsForEverOrOutgrowsItsBuffers) {
  ForEachShape([](const Parallelism& parallelism, int count) {
    for (const auto& [trains, first_trained] : {std::pair(true, 0), {true, 1}, {false, 0}}) {
      const PipelineSchedule schedule(parallelism, count, trains, first_trained);
      EXPECT_TRUE(RunsToItsEnd(schedule));
      for (int stage = 0; stage < parallelism.pipeline; ++stage) {
        ExpectWithinItsBuffers(schedule.tasks[stage], parallelism, stage, trains);
      }
    }
  });
}

}  // namespace
}  // namespace octet::testing
