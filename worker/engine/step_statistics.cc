#include "worker/engine/step_statistics.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace octet {
namespace {

template <typename T>
void Append(const T* values, size_t count, std::string& message) {
  message.append(reinterpret_cast<const char*>(values), count * sizeof(T));
}

// Moves `count` values from the start of the message to the end of `values`.
template <typename T>
void Consume(std::string_view& message, size_t count, std::vector<T>& values) {
  if (count == 0) return;
  values.resize(values.size() + count);
  std::memcpy(&values[values.size() - count], message.data(), count * sizeof(T));
  message.remove_prefix(count * sizeof(T));
}

void AppendTotals(const Totals& totals, std::string& message) {
  Append(&totals.sums, 1, message);
  Append(std::array{totals.tokens, totals.targets, totals.padding}.data(), 3, message);
  Append(totals.expert_choices.data(), totals.expert_choices.size(), message);
}

Totals ConsumeTotals(std::string_view& message, size_t expert_choices) {
  std::vector<DeviceSums> sums;
  std::vector<int64_t> counts;
  Consume(message, 1, sums);
  Consume(message, 3, counts);
  Totals totals = {sums[0], counts[0], counts[1], counts[2]};
  Consume(message, expert_choices, totals.expert_choices);
  return totals;
}

}  // namespace

void Totals::Add(const Totals& other) {
  sums.loss += other.sums.loss;
  sums.squared_gradient += other.sums.squared_gradient;
  sums.hits += other.sums.hits;
  sums.balance_loss += other.sums.balance_loss;
  tokens += other.tokens;
  targets += other.targets;
  padding += other.padding;
  expert_choices.resize(std::max(expert_choices.size(), other.expert_choices.size()));
  for (size_t i = 0; i < other.expert_choices.size(); ++i)
    expert_choices[i] += other.expert_choices[i];
}

absl::StatusOr<CombinedStatistics> CombineStatistics(ProcessGroup& world, const StepStatistics& own,
                                                     std::optional<SplitStep> split) {
  std::string message;
  AppendTotals(own.totals, message);
  Append(&own.seconds, 1, message);
  Append(&own.weight_health, 1, message);
  std::vector<Transfer> totals = own.group_totals;
  totals.resize(split ? kMostTotals : 0);
  Append(totals.data(), totals.size(), message);
  for (const std::vector<Fp8Scale>& role : own.scales) Append(role.data(), role.size(), message);
  for (const Transfer& transfer : own.transfers) {
    const auto seconds = static_cast<float>(transfer.seconds);
    Append(&seconds, 1, message);
  }
  OCTET_ASSIGN_OR_RETURN(const std::vector<std::string> messages, world.ExchangeBytes(message));

  CombinedStatistics all;
  all.scales.resize(own.scales.size());
  std::vector<RankSeconds> seconds;
  std::vector<Fp8Health> health;
  std::vector<std::vector<float>> durations;
  for (std::string_view rest : messages) {
    all.totals.Add(ConsumeTotals(rest, own.totals.expert_choices.size()));
    Consume(rest, 1, seconds);
    Consume(rest, 1, health);
    all.weight_health = health.size() == 1 ? health.back() : all.weight_health.Worse(health.back());
    if (split) {
      Consume(rest, kMostTotals, split->totals.emplace_back());
      std::erase_if(split->totals.back(),
                    [](const Transfer& each) { return each.group_size == 0; });
    }
    for (size_t role = 0; role < own.scales.size(); ++role) {
      Consume(rest, own.scales[role].size(), all.scales[role]);
    }
    Consume(rest, own.transfers.size(), durations.emplace_back());
  }
  all.timing = AnalyseStep(world.mesh(), std::move(seconds), own.transfers, durations,
                           split.value_or(SplitStep{}));
  return all;
}

absl::StatusOr<Logprobs> CombineLogprobs(ProcessGroup& world, Logprobs own) {
  if (world.alone()) return own;
  std::string message;
  for (const auto& [sample, values] : own) {
    const std::array<int64_t, 2> head = {sample, std::ssize(values)};
    Append(head.data(), head.size(), message);
    Append(values.data(), values.size(), message);
  }
  OCTET_ASSIGN_OR_RETURN(const std::vector<std::string> messages,
                         ExchangeTexts(world, std::move(message)));
  Logprobs all;
  for (std::string_view rest : messages) {
    while (!rest.empty()) {
      std::vector<int64_t> head;
      Consume(rest, 2, head);
      Consume(rest, head[1], all[head[0]]);
    }
  }
  return all;
}

}  // namespace octet
