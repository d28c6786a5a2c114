#include "worker/engine/shares.h"

#include "worker/data/packing.h"
#include "worker/parallel/schedule.h"

namespace octet {

int MicroBatchMultiple(const Layout& layout) {
  return layout.data_ranks() * PipelineSchedule::MicroBatchMultiple(layout.parallelism);
}

std::vector<Round> ShareOf(int data_index, const Dataset& dataset, std::span<const int64_t> samples,
                           const Layout& layout) {
  const int ranks = layout.data_ranks();
  std::vector<std::vector<int64_t>> all =
      Pack(dataset, samples, layout.tokens, layout.samples, MicroBatchMultiple(layout));

  // As (tokens, index).
  std::vector<std::pair<int64_t, size_t>> largest_first;
  for (const std::vector<int64_t>& members : all) {
    int64_t tokens = 0;
    for (const int64_t sample : members) tokens += dataset.Length(sample);
    largest_first.emplace_back(tokens, largest_first.size());
  }
  if (ranks > 1) std::ranges::sort(largest_first, std::greater<>());
  std::vector<std::pair<int64_t, int>> loads(ranks);
  for (int i = 0; i < ranks; ++i) loads[i].second = i;

  // In each round, the ranks that have had least get most.
  std::vector<Round> share;
  for (auto next = largest_first.begin(); next != largest_first.end();) {
    std::ranges::sort(loads);
    share.push_back({.most_tokens = next->first});
    for (auto& [load, owner] : loads) {
      const auto [tokens, index] = *next++;
      load += tokens;
      if (owner == data_index) share.back().members = std::move(all[index]);
    }
  }
  return share;
}

}  // namespace octet
