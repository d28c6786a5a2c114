#include "worker/planner/parallel_choices.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/spec/parallelism.h"
#include "octet/v1/job_spec.pb.h"
#include "worker/parallel/schedule.h"
#include "worker/planner/budget.h"
#include "worker/planner/precision_choices.h"
#include "worker/planner/step_cost.h"

namespace octet {
namespace {

// The one that the spec names, or else the divisors of `count`.
std::vector<int> Allowed(int named, int count) {
  std::vector<int> sizes;
  for (int size = 1; size <= count; ++size) {
    if (count % size == 0 && (named == 0 || size == named)) sizes.push_back(size);
  }
  return sizes;
}

std::vector<Parallelism> WithChunks(Parallelism parallelism, const v1::JobSpec& spec, int layers) {
  std::vector<Parallelism> choices;
  for (const int chunks : {1, 2, 4}) {
    if (chunks > 1 && (parallelism.pipeline == 1 || spec.sharding().has_pipeline_chunks())) break;
    parallelism.chunks = parallelism.pipeline > 1 && spec.sharding().has_pipeline_chunks()
                             ? spec.sharding().pipeline_chunks()
                             : chunks;
    if (parallelism.pipeline * parallelism.chunks <= layers) choices.push_back(parallelism);
  }
  return choices;
}

// Ranks the pipelines over one split of the layers by its forward pass alone.
class RoughCost {
 public:
  RoughCost(const PlanRequest& request, const ModelPart& part, int64_t device_bytes)
      : request_(request), device_bytes_(device_bytes) {
    OpList list = part.chunks.front();
    cost_ = CostOf(list);
    for (int symbol = 0; symbol < std::ssize(list.symbols); ++symbol) {
      const Symbol& facts = list.symbols[symbol];
      if (facts.is_activation() && facts.rows != RowKind::kLogits && !facts.of_fp8_head)
        activation_values_ += list.ValuesPerToken(symbol);
      if (facts.kind == Symbol::Kind::kParameter && facts.trained)
        trained_values_ += facts.height * facts.width;
    }
  }

  double Seconds(const Parallelism& parallelism) const {
    const Workload& workload = request_.workload;
    const DeviceMesh& mesh = request_.fleet.mesh;
    const StepShape step = StepShapeOf(workload.dataset, workload.samples);
    const int64_t samples = std::max<int64_t>(std::ssize(workload.samples), 1);
    const int64_t copies = mesh.ranks() / parallelism.ranks();
    const int64_t own =
        RoundUp(DivideUp(samples, copies), PipelineSchedule::MicroBatchMultiple(parallelism));
    const double part = 1.0 * own / samples / parallelism.row_shares();
    const StepShape share = {std::llround(part * step.tokens),
                             std::llround(part * step.attended_pairs)};
    const MeshPlace place(mesh, parallelism, 0);
    const StageCost rates(request_, share, place, {});

    // Backward has twice the arithmetic of forward, and the same transfers.
    const auto seconds = [&](const Work& work) {
      return 3 * rates.SecondsOf(work, share, 1) + 2 * rates.TransferSeconds(work, 1);
    };
    const int stages = parallelism.pipeline;
    const double layers = request_.graph.forward.layers;
    const double head = seconds(cost_.outside_layers);
    const double whole = seconds(cost_.forward) + head;
    const double layer = (whole - head) / layers;
    const double busiest = stages == 1 ? whole
                                       : std::max(std::ceil(whole / layer / stages) * layer,
                                                  head + layer * parallelism.chunks);
    const int64_t micro_batches = std::clamp<int64_t>(
        share.tokens * parallelism.row_shares() / workload.longest_sample, 1, own);
    const double messages = stages == 1 ? 0
                                        : 4.0 * parallelism.chunks * share.tokens * kHalfBytes *
                                              request_.config.hidden_size /
                                              rates.LinkRate(Dimension::kPipeline);
    const double passes =
        std::max(busiest, messages) / (1 - PipelineSchedule::IdleShare(parallelism, micro_batches));

    const bool stage_spans_nodes = place.stage_ranks() > mesh.node_ranks;
    const double gradients = stage_spans_nodes
                                 ? 2 * kHalfBytes * trained_values_ * parallelism.tensor / stages /
                                       request_.fleet.LinkBytesPerSecond()
                                 : 0;
    // About a layer's activations and their gradients, and what each layer keeps of a sample.
    const double least_bytes =
        kHalfBytes * (activation_values_ / layers + layers * request_.config.hidden_size) *
        workload.longest_sample / parallelism.row_shares();
    return (passes + std::max(0.0, gradients - busiest / micro_batches)) *
           std::max(1.0, 2 * least_bytes / device_bytes_);
  }

 private:
  static constexpr double kHalfBytes = 2;

  const PlanRequest& request_;
  int64_t device_bytes_;
  ProgramCost cost_;
  double activation_values_ = 0;
  double trained_values_ = 0;
};

}  // namespace

Parallelism LeastParallelism(const v1::JobSpec& spec) {
  const v1::ShardingSpec& named = spec.sharding();
  const int stages = std::max(named.pipeline(), 1);
  return {std::max(named.tensor(), 1), std::max(named.context(), 1), stages,
          std::max(named.expert(), 1), stages == 1 ? 1 : std::max(named.pipeline_chunks(), 1)};
}

bool IsFurtherSplit(const Parallelism& parallelism, const v1::JobSpec& spec) {
  Parallelism least = LeastParallelism(spec);
  least.chunks = parallelism.chunks;
  return parallelism != least;
}

void RecordParallelism(const Parallelism& parallelism, v1::JobSpec& spec) {
  v1::ShardingSpec& sharding = *spec.mutable_sharding();
  sharding.set_tensor(parallelism.tensor);
  sharding.set_context(parallelism.context);
  sharding.set_pipeline(parallelism.pipeline);
  sharding.set_expert(parallelism.expert);
  sharding.set_pipeline_chunks(parallelism.chunks);
  // So that the spec stays valid. The job's own number of ranks is a multiple between the two.
  const int multiple = RankMultiple(sharding);
  if (const v1::ResourcesSpec& wish = spec.resources(); wish.ranks() % multiple != 0)
    spec.mutable_resources()->set_ranks(std::max(wish.ranks() / multiple, 1) * multiple);
  if (const v1::ResourcesSpec& wish = spec.resources(); wish.min_ranks() % multiple != 0)
    spec.mutable_resources()->set_min_ranks(RoundUp(wish.min_ranks(), multiple));
}

std::vector<Parallelism> LeastChoices(const v1::JobSpec& spec, const PlanRequest& request) {
  return WithChunks(LeastParallelism(spec), spec, request.graph.forward.layers);
}

std::vector<RoughChoice> FurtherChoices(const v1::JobSpec& spec, const PlanRequest& request) {
  const v1::ShardingSpec& named = spec.sharding();
  const DeviceMesh& mesh = request.fleet.mesh;
  const std::vector<Parallelism> least = LeastChoices(spec, request);
  const int64_t device_bytes = Budget(spec, request).limit().device;
  std::vector<RoughChoice> choices;
  for (const int tensor :
       Allowed(named.tensor(), named.has_tensor() ? mesh.ranks() : mesh.node_ranks)) {
    for (const int context : Allowed(named.context(), mesh.ranks() / tensor)) {
      for (const int expert :
           Allowed(named.expert(), request.graph.forward.experts ? mesh.ranks() : 1)) {
        Parallelism parallelism = {.tensor = tensor, .context = context, .expert = expert};
        const absl::StatusOr<ModelPart> part = SplitModel(request.graph, parallelism);
        if (!part.ok() || !CheckSlices(*part, request).ok()) continue;
        const RoughCost cost(request, *part, device_bytes);
        for (const int stages :
             Allowed(named.pipeline(), mesh.ranks() / std::lcm(tensor * context, expert))) {
          parallelism.pipeline = stages;
          for (const Parallelism& choice :
               WithChunks(parallelism, spec, request.graph.forward.layers)) {
            if (std::ranges::count(least, choice) == 0)
              choices.push_back({choice, cost.Seconds(choice)});
          }
        }
      }
    }
  }
  std::ranges::stable_sort(choices, {}, &RoughChoice::seconds);
  return choices;
}

}  // namespace octet
