#include "worker/parallel/schedule.h"

#include <algorithm>
#include <map>
#include <optional>
#include <tuple>
#include <utility>

namespace octet {
namespace {

// How many forward passes a stage runs before it takes turns.
int WarmUp(const Parallelism& parallelism, int stage) {
  const int later_stages = parallelism.pipeline - 1 - stage;
  if (parallelism.chunks == 1) return later_stages;
  return 2 * later_stages + (parallelism.chunks - 1) * parallelism.pipeline;
}

// A stage takes as many micro-batches as there are stages through one chunk after another.
std::vector<ChunkPass> PassesOf(const Parallelism& parallelism, int stage, int micro_batches,
                                bool trains) {
  const auto [stages, chunks] = std::pair(parallelism.pipeline, parallelism.chunks);
  const auto nth = [&](int index, bool is_backward) {
    const int turn = index / stages % chunks;
    return ChunkPass{(is_backward ? chunks - 1 - turn : turn) * stages + stage,
                     index / (stages * chunks) * stages + index % stages, is_backward};
  };
  const int count = micro_batches * chunks;
  const int warm_up = WarmUp(parallelism, stage);
  std::vector<ChunkPass> passes;
  for (int index = 0; index < count + warm_up; ++index) {
    if (index < count) passes.push_back(nth(index, /*is_backward=*/false));
    if (trains && index >= warm_up) passes.push_back(nth(index - warm_up, /*is_backward=*/true));
  }
  return passes;
}

// The pass of another stage whose result this one reads.
std::optional<ChunkPass> SourceOf(const ChunkPass& pass, int all_chunks) {
  const int chunk = pass.chunk + (pass.is_backward ? 1 : -1);
  if (chunk < 0 || chunk == all_chunks) return std::nullopt;
  return ChunkPass{chunk, pass.micro_batch, pass.is_backward};
}

// When each pass ends, if each starts as soon as it can.
std::map<ChunkPass, int64_t> Simulate(const std::vector<std::vector<ChunkPass>>& passes,
                                      int all_chunks) {
  std::map<ChunkPass, int64_t> ends;
  std::vector<size_t> done(passes.size());
  for (bool has_moved = true; std::exchange(has_moved, false);) {
    for (size_t stage = 0; stage < passes.size(); ++stage) {
      for (size_t& next = done[stage]; next < passes[stage].size(); ++next) {
        const ChunkPass& pass = passes[stage][next];
        const std::optional<ChunkPass> source = SourceOf(pass, all_chunks);
        if (source && !ends.contains(*source)) break;
        const int64_t start =
            std::max(next == 0 ? 0 : ends[passes[stage][next - 1]], source ? ends[*source] : 0);
        ends[pass] = start + (pass.is_backward ? 2 : 1);
        has_moved = true;
      }
    }
  }
  return ends;
}

}  // namespace

int PipelineSchedule::MostInFlight(const Parallelism& parallelism, int stage) {
  return WarmUp(parallelism, stage) + 1;
}

int PipelineSchedule::MostInputs(const Parallelism& parallelism, int stage) {
  if (parallelism.chunks == 1) return 2;
  // The last stage starts on backward while those before it still only run forward.
  return stage + 1 < parallelism.pipeline ? 3 : std::max(4, parallelism.pipeline / 3 + 2);
}

PipelineSchedule::PipelineSchedule(const Parallelism& parallelism, int micro_batches, bool trains,
                                   int first_trained_chunk)
    : tasks(parallelism.pipeline) {
  using enum StageTask::Kind;
  const int stages = parallelism.pipeline;
  const int all_chunks = stages * parallelism.chunks;
  std::vector<std::vector<ChunkPass>> passes;
  passes.reserve(stages);
  for (int stage = 0; stage < stages; ++stage)
    passes.push_back(PassesOf(parallelism, stage, micro_batches, trains));
  const std::map<ChunkPass, int64_t> ends = Simulate(passes, all_chunks);

  // Messages go in the order in which they are ready. Of those at one time, every other stage's go
  // first, so that they need not pass down the line one by one.
  std::map<std::tuple<int64_t, int, int>, std::pair<ChunkPass, ChunkPass>> messages;
  for (const auto& [pass, end] : ends) {
    duration = std::max(duration, end);
    const std::optional<ChunkPass> source = SourceOf(pass, all_chunks);
    if (!source || (pass.is_backward && pass.chunk < first_trained_chunk)) continue;
    const int sender = source->chunk % stages;
    messages[{ends.at(*source), sender % 2, sender}] = {*source, pass};
  }

  // A stage awaits a message while it runs the pass during which that is due.
  std::vector<size_t> done(stages);
  const auto run_until = [&](int stage, int64_t time) {
    for (size_t& next = done[stage];
         next < passes[stage].size() && ends.at(passes[stage][next]) <= time; ++next) {
      tasks[stage].push_back({kRun, passes[stage][next]});
    }
  };
  for (const auto& [order, message] : messages) {
    const auto& [source, target] = message;
    const int sender = source.chunk % stages;
    const int receiver = target.chunk % stages;
    run_until(sender, ends.at(source));
    tasks[sender].push_back({kSend, source, receiver});
    run_until(receiver, ends.at(source) - 1);
    tasks[receiver].push_back({kReceive, target, sender});
  }
  for (int stage = 0; stage < stages; ++stage) run_until(stage, duration);
}

}  // namespace octet
