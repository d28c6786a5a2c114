#include "worker/engine/planner.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <vector>

#include "absl/strings/str_format.h"
#include "worker/data/packing.h"
#include "worker/engine/engine.h"
#include "worker/engine/precision_choices.h"
#include "worker/engine/step_cost.h"

namespace octet {
namespace {

// Beyond these, a larger micro-batch is no faster.
constexpr int64_t kMostGpuTokens = 32768;
constexpr int64_t kMostCpuTokens = 2048;
constexpr int64_t kTokenStride = 1024;
constexpr int64_t kMostSamples = 1024;
// For the kernels that cuBLASLt and cuDNN load when they are first used.
constexpr int64_t kGpuReserveBytes = int64_t{512} << 20;
// For NCCL's kernels and buffers, which it sets up as they are first used.
constexpr int64_t kNcclReserveBytes = int64_t{1} << 30;
// Beyond this many micro-batches, summing gradients in BF16 errs by over about 1.5%.
constexpr int64_t kMostBf16Sums = 64;

struct Size {
  int64_t tokens;
  // On each rank.
  int64_t micro_batches;
};

struct Candidate {
  Layout layout;
  double seconds = 0;
  bool loses_gradient = false;
  int64_t crossings = 0;
};

class Planner {
 public:
  Planner(const ModelConfig& config, const ParameterTable& table, const Workload& workload,
          Backend& backend, const Fleet& fleet)
      : config_(config), table_(table), workload_(workload), backend_(backend), fleet_(fleet) {}

  int64_t budget() const {
    const DeviceInfo& device = backend_.device();
    const int64_t reserve = kGpuReserveBytes + (ranks() > 1 ? kNcclReserveBytes : 0);
    return fleet_.free_bytes.value_or(device.free_bytes) - (device.is_gpu() ? reserve : 0);
  }

  // Smallest first. A size that needs as many micro-batches as a smaller one is left out.
  std::vector<Size> Sizes(std::optional<int64_t> given) const {
    const int64_t most =
        given.value_or(backend_.device().is_gpu() ? kMostGpuTokens : kMostCpuTokens);
    // An even deal leaves no rank more than one sample above the mean.
    const int64_t share = std::min(workload_.max_step_tokens,
                                   workload_.max_step_tokens / ranks() + workload_.longest_sample);
    const int64_t largest = std::max<int64_t>(workload_.longest_sample, std::min(most, share));
    std::vector<Size> sizes;
    for (int64_t tokens = given ? largest : workload_.longest_sample;;
         tokens = std::min(largest, RoundUp(tokens + 1, kTokenStride))) {
      const int64_t count = std::ssize(Pack(workload_.dataset, workload_.samples, tokens,
                                            MostSamples(tokens), ranks())) /
                            ranks();
      // The largest stays, because later steps may be longer than this one.
      if (sizes.empty() || count < sizes.back().micro_batches || tokens == largest) {
        sizes.push_back({tokens, count});
      }
      if (tokens == largest) return sizes;
    }
  }

  Layout Smallest(const Precision& precision, const Sharding& sharding, const Size& size) const {
    return {.precision = precision,
            .tokens = size.tokens,
            .samples = MostSamples(size.tokens),
            .longest_sample = workload_.longest_sample,
            .grid = fleet_.grid,
            .sharding = sharding};
  }
  int64_t Bytes(const Layout& layout) const {
    return Engine::PlannedBytes(backend_, config_, table_, layout);
  }

  std::optional<Candidate> Fastest(const Precision& precision, const Sharding& sharding,
                                   const std::vector<Size>& sizes) const {
    const StepShape step = StepShapeOf(workload_.dataset, workload_.samples);
    const StepShape share = {step.tokens / ranks(), step.attended_pairs / ranks()};
    std::optional<Candidate> best;
    for (const Size& size : sizes) {
      Layout layout = Smallest(precision, sharding, size);
      const int64_t spare = budget() - Bytes(layout);
      if (spare < 0) break;
      if (precision.fp8 && fleet_.grid.Shards(sharding.weights) == 1) {
        layout.transposed_layers =
            std::min<int64_t>(config_.layers, spare / LayerMatrixValues(config_));
      }
      const double seconds = ExpectedStepSeconds(config_, layout, share, size.micro_batches);
      const int64_t crossings = CrossingsBetweenNodes(sharding, fleet_.grid, size.micro_batches);
      if (best && best->crossings == crossings && best->seconds < seconds) continue;
      best = {layout, seconds,
              precision.gradients == DType::kBF16 && size.micro_batches > kMostBf16Sums, crossings};
    }
    return best;
  }

 private:
  int ranks() const { return fleet_.grid.ranks(); }
  int MostSamples(int64_t tokens) const {
    return std::min({kMostSamples, workload_.max_step_samples, DivideUp(tokens, 2)});
  }

  const ModelConfig& config_;
  const ParameterTable& table_;
  const Workload& workload_;
  Backend& backend_;
  const Fleet& fleet_;
};

}  // namespace

absl::StatusOr<Layout> PlanLayout(const v1::JobSpec& spec, const ModelConfig& config,
                                  const ParameterTable& table, const Workload& workload,
                                  Backend& backend, const Fleet& fleet) {
  std::optional<int64_t> given;
  if (spec.training().has_micro_batch_tokens()) given = spec.training().micro_batch_tokens();
  if (given && *given < workload.longest_sample) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "training.micro_batch_tokens is %d, but the longest sample has %d tokens; raise it, leave "
        "it to auto, or lower data.seq_len",
        *given, workload.longest_sample));
  }
  OCTET_ASSIGN_OR_RETURN(const std::vector<Precision> choices,
                         PrecisionChoices(spec.precision(), config, backend.device()));
  const Planner planner(config, table, workload, backend, fleet);
  const auto strategies = StrategyChoices(spec.sharding().strategy(), fleet.grid);
  const std::vector<Size> sizes = planner.Sizes(given);

  std::vector<Candidate> candidates;
  for (const Precision& precision : choices) {
    for (const Strategy& strategy : strategies) {
      if (auto candidate = planner.Fastest(precision, strategy.sharding, sizes)) {
        candidates.push_back(*candidate);
      }
    }
  }
  if (candidates.empty()) {
    int64_t least = std::numeric_limits<int64_t>::max();
    for (const Precision& precision : choices) {
      for (const Strategy& strategy : strategies) {
        least = std::min(
            least, planner.Bytes(planner.Smallest(precision, strategy.sharding, sizes.front())));
      }
    }
    return absl::ResourceExhaustedError(absl::StrFormat(
        "the job needs %.1f GiB with micro-batches of %d tokens, and the %s has %.1f GiB free; "
        "lower data.seq_len or training.micro_batch_tokens, or use bf16 for precision.weights, "
        "gradients and moments%s",
        least * 0x1p-30, sizes.front().tokens, backend.device().name, planner.budget() * 0x1p-30,
        fleet.grid.ranks() > 1 ? ", or more ranks with sharding.strategy left to auto" : ""));
  }
  const int64_t fewest = std::ranges::min(candidates, {}, &Candidate::crossings).crossings;
  std::erase_if(candidates, [&](const Candidate& c) { return c.crossings > fewest; });
  // The costs describe a GPU. On the CPU the widest formats are also the fastest.
  if (!backend.device().is_gpu()) return candidates.front().layout;

  const auto loses_gradient = [](const Candidate& c) { return c.loses_gradient; };
  if (!std::ranges::all_of(candidates, loses_gradient)) std::erase_if(candidates, loses_gradient);
  const double fastest = std::ranges::min(candidates, {}, &Candidate::seconds).seconds;
  return std::ranges::find_if(
             candidates,
             [&](const Candidate& candidate) { return candidate.seconds <= 1.1 * fastest; })
      ->layout;
}

void RecordLayout(const Layout& layout, v1::JobSpec& spec) {
  const Precision& precision = layout.precision;
  v1::PrecisionSpec& formats = *spec.mutable_precision();
  formats.set_compute(precision.fp8 ? "fp8" : NameOf(precision.activations));
  formats.set_weights(NameOf(precision.weights));
  formats.set_gradients(NameOf(precision.gradients));
  formats.set_moments(NameOf(precision.moments));
  formats.set_communication(IsFp8(precision.communication) ? "fp8"
                                                           : NameOf(precision.communication));
  spec.mutable_sharding()->set_strategy(std::string(NameOf(layout.sharding)));
  formats.mutable_fp8()->set_scaling(precision.recipe.delayed ? "delayed" : "current");
  if (!spec.training().has_micro_batch_tokens()) {
    spec.mutable_training()->set_micro_batch_tokens(layout.tokens);
  }
}

}  // namespace octet
