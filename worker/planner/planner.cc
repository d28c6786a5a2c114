#include "worker/planner/planner.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "common/spec/parallelism.h"
#include "common/status.h"
#include "octet/v1/job_spec.pb.h"
#include "worker/planner/parallel_choices.h"
#include "worker/planner/precision_choices.h"
#include "worker/planner/refusal.h"
#include "worker/planner/search.h"

namespace octet {
namespace {

// Drops the candidates with a flaw, unless all have it.
template <typename Flaw>
void Avoid(std::vector<Candidate>& candidates, Flaw flaw) {
  if (!std::ranges::all_of(candidates, flaw)) std::erase_if(candidates, flaw);
}

// `candidates` are in the order of preference.
Candidate Choose(std::vector<Candidate> candidates, const PlanRequest& request) {
  Avoid(candidates, [](const Candidate& c) { return c.loses_gradient; });
  if (request.fleet.mesh.nodes > 1) {
    // How the network compares with the host's link is not known, and sharding is made for it.
    Avoid(candidates, [](const Candidate& c) {
      return c.layout.offload.optimizer || c.layout.offload.weights;
    });
  }
  const int64_t fewest = std::ranges::min(candidates, {}, &Candidate::crossings).crossings;
  Avoid(candidates, [&](const Candidate& c) { return c.crossings > fewest; });
  if (!request.backend.device().is_gpu()) {
    // The costs describe a GPU. On the CPU the widest formats are also the fastest.
    const Precision widest = candidates.front().layout.precision;
    Avoid(candidates, [&](const Candidate& c) { return c.layout.precision != widest; });
  }
  const auto seconds = [](const Candidate& c) { return c.layout.prediction.seconds; };
  const double fastest = seconds(std::ranges::min(candidates, {}, seconds));
  return *std::ranges::find_if(candidates,
                               [&](const Candidate& c) { return seconds(c) <= 1.1 * fastest; });
}

// Two further roundings add little to those of FP8 GEMMs, so a small gain is worth them.
Layout RoundedWhereFaster(Candidate best, const v1::JobSpec& spec, const PlanRequest& request) {
  const auto take_if_faster = [&](const Precision& narrow, double least_gain) {
    if (narrow == best.layout.precision) return;
    Search search(spec, request, FirstPart(request, best.layout.parallelism).value());
    const std::optional<Candidate> other = search.Fastest(narrow, best.layout.sharding);
    if (other && other->loses_gradient <= best.loses_gradient &&
        other->crossings <= best.crossings &&
        least_gain * other->layout.prediction.seconds < best.layout.prediction.seconds) {
      best = *other;
    }
  };
  // This one gains by what the freed memory is then used for.
  if (Precision narrow = best.layout.precision; spec.precision().fp8().glu_inputs() == "auto") {
    narrow.recipe.glu_inputs = true;
    take_if_faster(narrow, 1.01);
  }
  // A step of one micro-batch accumulates nothing, so BF16 rounds each gradient only once.
  const bool is_summed = best.micro_batches > 1 || spec.has_session();
  if (Precision narrow = best.layout.precision;
      spec.precision().gradients() == "auto" && !is_summed) {
    narrow.gradients = DType::kBF16;
    take_if_faster(narrow, 1.02);
  }
  return best.layout;
}

std::vector<Resort> ResortsOf(const v1::JobSpec& spec) {
  std::vector<Resort> resorts = {Resort::kNone, Resort::kNarrowMoments};
  if (spec.adapter().base() == "auto")
    resorts.insert(resorts.end(), {Resort::kInt8Base, Resort::kNf4Base});
  return resorts;
}

// With nothing that was timed, where a rerun is to give the same bits.
PlanRequest Untimed(PlanRequest request, const v1::JobSpec& spec, bool is_split) {
  constexpr double kGigabitEthernet = 1e9 / 8;
  if (spec.training().deterministic()) request.fleet.link_bytes_per_second.reset();
  if (request.backend.device().is_gpu()) return request;
  request.fleet.link_bytes_per_second = kGigabitEthernet;
  request.fleet.cpu_rates = is_split ? std::optional(CpuRates()) : std::nullopt;
  return request;
}

struct Found : Candidate {
  // The last that it needs.
  Resort resort = Resort::kNone;
};

// The best layout of one split. Nothing if none fits.
absl::StatusOr<std::optional<Found>> PlanSplit(const v1::JobSpec& spec, const PlanRequest& request,
                                               const Parallelism& parallelism,
                                               std::span<const Resort> resorts) {
  OCTET_ASSIGN_OR_RETURN(const auto part, FirstPart(request, parallelism));
  Search search(spec, request, part);
  for (const Resort resort : resorts) {
    OCTET_ASSIGN_OR_RETURN(const std::vector<Precision> choices,
                           PrecisionChoices(spec, request, resort));
    std::vector<Candidate> candidates;
    for (const Precision& precision : choices) {
      for (const Strategy& strategy :
           StrategyChoices(spec.sharding().strategy(), request.fleet.mesh)) {
        if (auto candidate = search.Fastest(precision, strategy.sharding))
          candidates.push_back(*candidate);
      }
    }
    if (!candidates.empty()) return Found{Choose(std::move(candidates), request), resort};
  }
  return std::nullopt;
}

// No gain in speed is worth a further resort.
void KeepBetter(const std::optional<Found>& found, std::optional<Found>& best) {
  const auto rank = [](const Found& f) { return std::pair(f.resort, f.layout.prediction.seconds); };
  if (found && (!best || rank(*found) < rank(*best))) best = found;
}

// Tries the most promising of the further splits that might take less than `seconds`.
std::optional<Found> PlanFurther(const v1::JobSpec& spec, const PlanRequest& request,
                                 std::span<const Resort> resorts, double seconds) {
  // Each takes about as long as planning a job that is not split.
  constexpr int kMostFits = 4;
  constexpr int kMostTries = 12;
  // A rough estimate is seldom more than this above a full one.
  constexpr double kSlack = 2;
  std::optional<Found> best;
  int fits = 0;
  int tries = 0;
  for (const auto& [parallelism, rough] : FurtherChoices(spec, request)) {
    if (fits == kMostFits || ++tries > kMostTries || rough > kSlack * seconds) break;
    const std::optional<Found> found =
        PlanSplit(spec, request, parallelism, resorts).value_or(std::nullopt);
    fits += found && found->resort == Resort::kNone ? 1 : 0;
    KeepBetter(found, best);
  }
  return best;
}

Prediction Predict(const Layout& layout, const PlanRequest& request) {
  const std::vector<Stage> stages = StagesOf(request, layout);
  const StepCost cost(request, *stages.front().part, layout.parallelism,
                      StepShapeOf(request.workload.dataset, request.workload.samples));
  return cost.Predict(stages, layout, MicroBatchCount(request, layout));
}

}  // namespace

absl::StatusOr<Layout> PlanLayout(const v1::JobSpec& spec, const PlanRequest& request) {
  const int longest = request.workload.longest_sample;
  if (spec.training().has_micro_batch_tokens() && spec.training().micro_batch_tokens() < longest) {
    return absl::InvalidArgumentError(absl::StrFormat(
        "training.micro_batch_tokens is %d, but the longest sample has %d tokens; raise it, leave "
        "it to auto, or lower data.seq_len",
        spec.training().micro_batch_tokens(), longest));
  }
  OCTET_RETURN_IF_ERROR(
      CheckRankMultiple(spec.sharding(), "resources.ranks", request.fleet.mesh.ranks()));
  OCTET_RETURN_IF_ERROR(FirstPart(request, LeastParallelism(spec)).status());
  const std::vector<Resort> resorts = ResortsOf(spec);
  std::optional<Found> best;
  for (const Parallelism& parallelism : LeastChoices(spec, request)) {
    OCTET_ASSIGN_OR_RETURN(const std::optional<Found> found,
                           PlanSplit(spec, Untimed(request, spec, parallelism != Parallelism{}),
                                     parallelism, resorts));
    KeepBetter(found, best);
  }
  if (!best) best = PlanFurther(spec, Untimed(request, spec, /*is_split=*/true), resorts, HUGE_VAL);
  if (!best) return absl::ResourceExhaustedError(ExplainRefusal(spec, request));

  Layout& layout = best->layout;
  if (layout.precision.fp8 && request.backend.device().is_gpu())
    layout = RoundedWhereFaster(*best, spec, Untimed(request, spec, /*is_split=*/false));
  // Otherwise the search has had the request's own rates.
  if (!request.fleet.cpu_rates && !spec.training().deterministic()) return layout;
  layout.prediction = Predict(layout, request);
  // Only a slow network makes a CPU job give up the bits that it would have anywhere else.
  constexpr double kLeastNetworkShare = 0.05;
  const bool may_split =
      request.fleet.mesh.nodes > 1 && !spec.training().deterministic() &&
      layout.prediction.network_seconds > kLeastNetworkShare * layout.prediction.seconds;
  return may_split ? FasterSplit(layout, spec, request).value_or(layout) : layout;
}

std::optional<Layout> FasterSplit(const Layout& layout, const v1::JobSpec& spec,
                                  const PlanRequest& request) {
  // Less than either is not worth a change of layout.
  constexpr double kLeastShare = 0.05;
  constexpr double kLeastSeconds = 0.05;
  const double own = layout.prediction.seconds;
  const double wanted = own - std::max(kLeastShare * own, kLeastSeconds);
  if (wanted <= 0 || IsFurtherSplit(layout.parallelism, spec)) return std::nullopt;
  std::optional<Found> found = PlanFurther(spec, request, {{Resort::kNone}}, wanted);
  if (!found || found->layout.prediction.seconds > wanted) return std::nullopt;
  found->layout.prediction.other_seconds = own;
  return found->layout;
}

absl::StatusOr<DiskFacts> DiskFactsFor(const v1::JobSpec& spec) {
  const v1::OffloadSpec& offload = spec.memory().offload();
  if (offload.dir().empty() || offload.activations() == "none" || offload.activations() == "host")
    return DiskFacts{};
  return MeasureDisk(offload.dir());
}

}  // namespace octet
