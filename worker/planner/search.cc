#include "worker/planner/search.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "common/spec/meaning.h"
#include "octet/v1/job_spec.pb.h"
#include "worker/data/packing.h"
#include "worker/engine/stage_runner.h"
#include "worker/planner/precision_choices.h"

namespace octet {
namespace {

// Beyond these, a larger micro-batch is no faster.
constexpr int64_t kMostGpuTokens = 32768;
constexpr int64_t kMostCpuTokens = 2048;
constexpr int64_t kTokenStride = 1024;
constexpr int64_t kMostSamples = 1024;
// The gain in speed that is worth all of a card's memory.
constexpr double kPriceOfMemory = 0.03;
// Steps of a fixed number of samples differ in length. A long one has so many times the tokens of a
// typical one, and splitting those costs a job this share of its time.
constexpr double kLongStep = 1.25;
constexpr double kPriceOfSplitSteps = 0.01;
// Transposed weights only save a little time, so they leave this much for other programs.
constexpr int64_t kLeftFreeBytes = int64_t{256} << 20;

// A spec that was queued by a version without the setting leaves it empty.
bool IsAuto(const std::string& setting) { return setting.empty() || setting == "auto"; }

int MostSamples(const Workload& workload, int64_t tokens) {
  return std::min({kMostSamples, workload.max_step_samples, DivideUp(tokens, 2)});
}

double PriceOf(const Candidate& candidate) {
  return candidate.layout.prediction.seconds *
         (1 + kPriceOfMemory * candidate.memory_share +
          (candidate.splits_long_steps ? kPriceOfSplitSteps : 0));
}

// The most that `take` takes of each kind for any stage.
template <typename Take>
Bytes MostOf(const std::vector<Stage>& stages, Take take) {
  Bytes most;
  for (const Stage& stage : stages) {
    Arenas arenas;
    take(stage, arenas);
    most = {std::max(most.device, arenas.device.used()), std::max(most.host, arenas.host.used()),
            std::max(most.disk, arenas.disk_bytes)};
  }
  return most;
}

}  // namespace

absl::StatusOr<std::shared_ptr<const ModelPart>> FirstPart(const PlanRequest& request,
                                                           const Parallelism& parallelism) {
  OCTET_ASSIGN_OR_RETURN(
      ModelPart part, SplitModel(request.graph, parallelism, {}, request.workload.longest_sample));
  OCTET_RETURN_IF_ERROR(CheckSlices(part, request));
  return std::make_shared<const ModelPart>(std::move(part));
}

std::vector<Stage> StagesOf(const PlanRequest& request, const Layout& layout) {
  return Stage::All(request.graph, FirstPart(request, layout.parallelism).value(), layout);
}

int64_t MicroBatchCount(const PlanRequest& request, const Layout& layout) {
  const Workload& workload = request.workload;
  return std::ssize(Pack(workload.dataset, workload.samples, layout.tokens, layout.samples,
                         MicroBatchMultiple(layout))) /
         layout.data_ranks();
}

// Each addition rounds, and the errors add up as a random walk. On normal gradients, 1, 16 and 256
// terms err by 0.2%, 0.7% and 2.5% in BF16, and by 4%, 10% and over 25% in E4M3.
double AccumulationError(DType gradients, int64_t micro_batches) {
  if (gradients == DType::kF32) return 0;
  const double walk = std::sqrt(micro_batches);
  return IsFp8(gradients) ? std::max(0.04, 0.025 * walk) : std::max(0.002, 0.0017 * walk);
}

Search::Search(const v1::JobSpec& spec, const PlanRequest& request,
               std::shared_ptr<const ModelPart> part)
    : spec_(spec),
      request_(request),
      part_(std::move(part)),
      budget_(spec, request, part_.get()),
      step_(StepShapeOf(request.workload.dataset, request.workload.samples)),
      cost_(request, *part_, parallelism_, step_) {}

int64_t Search::LargestTokens() const {
  const Workload& workload = request_.workload;
  int64_t most = request_.backend.device().is_gpu() ? kMostGpuTokens : kMostCpuTokens;
  most *= parallelism_.context;
  if (spec_.training().has_micro_batch_tokens()) most = spec_.training().micro_batch_tokens();
  // An even deal leaves no rank more than one sample above the mean.
  const int64_t share = std::min(
      workload.max_step_tokens,
      workload.max_step_tokens / (ranks() / parallelism_.ranks()) + workload.longest_sample);
  return std::max<int64_t>(workload.longest_sample, std::min(most, share));
}

int64_t Search::SmallestTokens() const {
  return spec_.training().has_micro_batch_tokens() ? LargestTokens()
                                                   : request_.workload.longest_sample;
}

// Smallest first. A size that needs as many micro-batches as a smaller one is left out.
const std::vector<Search::Size>& Search::Sizes() {
  if (!sizes_.empty()) return sizes_;
  const int64_t largest = LargestTokens();
  const double long_step =
      std::min<double>(kLongStep * step_.tokens, request_.workload.max_step_tokens) *
      parallelism_.ranks() / ranks();
  for (int64_t tokens = SmallestTokens();;
       tokens = std::min(largest, RoundUp(tokens + 1, kTokenStride * parallelism_.context))) {
    const int64_t count = MicroBatchCount(request_, Plain({}, {}, {}, tokens));
    const Size size = {tokens, count,
                       request_.backend.device().is_gpu() && count == 1 &&
                           tokens < std::min<double>(long_step, largest)};
    // The largest stays, because later steps may be longer than this one.
    if (sizes_.empty() || count < sizes_.back().micro_batches ||
        (sizes_.back().splits_long_steps && !size.splits_long_steps) || tokens == largest)
      sizes_.push_back(size);
    if (tokens == largest) return sizes_;
  }
}

// The CPU gains nothing from offloading to its own memory, so there it must be asked for.
std::vector<Offload> Search::Offloads() const {
  const auto allows = [&](const std::string& setting, bool offloaded) {
    if (IsAuto(setting)) return !offloaded || request_.backend.device().is_gpu();
    return offloaded == (setting == "host");
  };
  const v1::OffloadSpec& settings = spec_.memory().offload();
  std::vector<Offload> offloads;
  for (const Offload offload :
       {Offload{false, false}, {true, false}, {false, true}, {true, true}}) {
    if (allows(settings.optimizer(), offload.optimizer) &&
        allows(settings.weights(), offload.weights))
      offloads.push_back(offload);
  }
  return offloads;
}

std::vector<Search::Tier> Search::Tiers() const {
  const std::string& setting = spec_.memory().offload().activations();
  if (!IsAuto(setting))
    return {setting == "host" ? Tier::kHost : setting == "disk" ? Tier::kDisk : Tier::kDevice};
  std::vector<Tier> tiers = {Tier::kDevice};
  if (request_.backend.device().is_gpu()) tiers.push_back(Tier::kHost);
  if (request_.fleet.disk.free_bytes > 0) tiers.push_back(Tier::kDisk);
  return tiers;
}

MemoryPolicy Search::MostRecompute() const {
  const std::string& setting = spec_.memory().recompute();
  if (setting == "none") return {};
  return {.selective = true,
          .recomputed_layers = setting == "selective" ? 0 : request_.config.layers};
}

// Each number of recomputed layers is another program to compile, and many splits are searched.
int Search::RecomputeStride() const {
  constexpr int kMostLevels = 16;
  return parallelism_ == Parallelism{} ? 1 : DivideUp(request_.config.layers, kMostLevels);
}

Layout Search::Plain(const Precision& precision, const Sharding& sharding, const Offload& offload,
                     int64_t tokens) const {
  return {.precision = precision,
          .tokens = tokens,
          .samples = MostSamples(request_.workload, tokens),
          .longest_sample = request_.workload.longest_sample,
          .offload = offload,
          .deterministic = spec_.training().deterministic(),
          .mesh = request_.fleet.mesh,
          .sharding = sharding,
          .snapshots = false,
          .parallelism = parallelism_};
}

Search::ProgramFormats Search::FormatsOf(const Layout& layout) {
  return {layout.precision.activations, layout.precision.fp8, layout.precision.recipe.glu_inputs};
}

const std::vector<Stage>& Search::Compiled(const Layout& layout) {
  const MemoryPolicy& policy = layout.activations;
  std::vector<Stage>& stages =
      stages_[{FormatsOf(layout), policy.selective, policy.recomputed_layers}];
  if (stages.empty()) stages = Stage::All(request_.graph, part_, layout);
  return stages;
}

Bytes Search::StateOf(const Layout& layout) {
  return MostOf(Compiled(layout), [&](const Stage& stage, Arenas& arenas) {
    arenas =
        TrainingState::Measure(request_.backend, request_.graph.parameters, stage.sets, layout);
  });
}

Bytes Search::WorkspaceOf(const Layout& layout) {
  const auto [entry, is_new] =
      workspaces_.try_emplace({layout.precision.activations, layout.tokens});
  if (!is_new) return entry->second;
  Backend& backend = request_.backend;
  return entry->second = MostOf(Compiled(layout), [&](const Stage& stage, Arenas& arenas) {
           const Workspace workspace(backend, arenas, stage, layout);
           const StageMessages messages(arenas, stage, layout, backend.device());
           for (int slot = 0; slot < stage.in_flight; ++slot)
             LoaderFor(backend, arenas, stage, workspace);
         });
}

Bytes Search::ActivationsOf(const Layout& layout) {
  const auto [entry, is_new] =
      activations_.try_emplace({FormatsOf(layout), layout.tokens, layout.activations});
  if (!is_new) return entry->second;
  return entry->second = MostOf(Compiled(layout), [&](const Stage& stage, Arenas& arenas) {
           const ActivationMemory unbacked(arenas, stage,
                                           stage.RowsFor(layout.tokens, request_.backend.device()),
                                           layout.activations);
         });
}

Layout Search::Offloading(Layout layout, Tier tier, const Bytes& others) {
  if (tier == Tier::kDevice) return layout;
  MemoryPolicy& plan = layout.activations;
  plan.to_disk = tier == Tier::kDisk;
  const Stage& last = Compiled(layout).back();
  const Program& program = last.chunks.back().training;
  const std::vector<Ring::Item> kept =
      SavedItems(program, last.RowsFor(layout.tokens, request_.backend.device()));
  const Bytes spare = budget_.Spare(others);
  const int64_t available = (plan.to_disk ? spare.disk : spare.host) / MostSlots() -
                            std::ssize(kept) * DeviceFile::kAlignment;
  const int64_t hidden = cost_.stage(0).HiddenOffloadBytes(program, layout);
  plan.offload_saving = Ring::SavingThatMoves(kept, std::min(hidden, available));
  if (IsAuto(spec_.memory().offload().activations())) return layout;
  // What was asked for by name saves a layer at least, hidden or not.
  int64_t layer = 0;
  for (const Ring::Item& item : kept)
    layer += item.reader + 1 == request_.config.layers ? item.bytes : 0;
  plan.offload_saving = std::max(plan.offload_saving, layer);
  return layout;
}

Layout Search::OffloadingTheRest(Layout layout, Tier tier, const Bytes& others) {
  layout.activations = MostRecompute();
  const bool only_what_hides =
      tier == Tier::kDisk && IsAuto(spec_.memory().offload().activations());
  if (tier == Tier::kDevice || only_what_hides) return Offloading(layout, tier, others);
  const int64_t lacking = (tier == Tier::kDisk ? budget_.DiskReserve() : 0) -
                          budget_.Spare(others + ActivationsOf(layout)).device;
  layout = Offloading(layout, tier, others);
  layout.activations.offload_saving =
      std::max(layout.activations.offload_saving, DivideUp(lacking, MostSlots()));
  return layout;
}

std::optional<Layout> Search::Fit(Layout layout, Tier tier, const Bytes& others) {
  const auto fits = [&](const Layout& tried) {
    return budget_.Excess(others + ActivationsOf(tried)) == 0;
  };
  const MemoryPolicy most = MostRecompute();
  // -1 keeps everything, 0 is selective, and the others count strides of whole layers.
  const auto at_level = [&](int level) {
    layout.activations = {level >= 0,
                          std::clamp(level * RecomputeStride(), 0, most.recomputed_layers)};
    return Offloading(layout, tier, others);
  };
  int high = most.selective ? DivideUp(most.recomputed_layers, RecomputeStride()) : -1;
  int low = IsAuto(spec_.memory().recompute()) ? -1 : high;
  if (const Layout least = at_level(low); fits(least)) return least;
  if (!fits(at_level(high))) {
    const Layout last = OffloadingTheRest(layout, tier, others);
    return fits(last) ? std::optional(last) : std::nullopt;
  }
  while (high - low > 1) {
    const int middle = (low + high) / 2;
    (fits(at_level(middle)) ? high : low) = middle;
  }
  return at_level(high);
}

Candidate Search::Judge(Layout layout, const Size& size, const Bytes& others) {
  Bytes spare = budget_.Spare(others + ActivationsOf(layout));
  const bool on_cpu = !request_.backend.device().is_gpu();
  const double memory_share = on_cpu ? 0 : 1 - 1.0 * spare.device / budget_.limit().device;
  const int64_t snapshot = StateBytes(request_.graph.parameters, layout.precision) / ranks();
  layout.snapshots = HasCheckpoints(spec_) && !spec_.data().synthetic() && snapshot <= spare.host;
  if (on_cpu) spare.device = std::min(spare.device, spare.host - (layout.snapshots ? snapshot : 0));
  if (layout.precision.fp8 && layout.mesh.Shards(layout.sharding.weights) == 1 &&
      !layout.offload.weights && !Dequantizes(layout.precision)) {
    layout.transposed_layers = cost_.TransposedLayers(spare.device - (on_cpu ? 0 : kLeftFreeBytes));
  }
  const std::vector<Stage>& stages = Compiled(layout);
  layout.prediction = cost_.Predict(stages, layout, size.micro_batches);
  return {
      layout,
      size.micro_batches,
      memory_share,
      AccumulationError(layout.precision.gradients, size.micro_batches) > kMostAccumulationError,
      CrossingsBetweenNodes(layout.sharding, stages.front().sets.front().mesh, size.micro_batches),
      size.splits_long_steps};
}

// While a pass waits for copies, recomputing another layer takes no time.
Candidate Search::Cheapest(Layout layout, Tier tier, const Size& size, const Bytes& others) {
  Candidate best = Judge(layout, size, others);
  int& layers = layout.activations.recomputed_layers;
  while (layout.offload.weights && tier == Tier::kDevice && layers > 0 &&
         layers < MostRecompute().recomputed_layers) {
    layers = std::min(layers + RecomputeStride(), MostRecompute().recomputed_layers);
    const Candidate next = Judge(layout, size, others);
    if (PriceOf(next) >= PriceOf(best)) break;
    best = next;
  }
  return best;
}

std::optional<Candidate> Search::Fastest(const Precision& precision, const Sharding& sharding) {
  const auto rank = [](const Candidate& c) {
    return std::tuple(c.crossings, c.loses_gradient, PriceOf(c));
  };
  std::optional<Candidate> best;
  for (const Offload& offload : Offloads()) {
    const Bytes state = StateOf(Plain(precision, sharding, offload, SmallestTokens()));
    if (budget_.Excess(state) > 0) continue;
    bool largest_fits = false;
    for (const Size& size : Sizes()) {
      const Layout plain = Plain(precision, sharding, offload, size.tokens);
      const Bytes others = state + WorkspaceOf(plain);
      bool any_fits = false;
      for (const Tier tier : Tiers()) {
        const std::optional<Layout> layout = Fit(plain, tier, others);
        if (!layout) continue;
        any_fits = true;
        const Candidate candidate = Cheapest(*layout, tier, size, others);
        if (!best || rank(candidate) <= rank(*best)) best = candidate;
        if (layout->activations != MemoryPolicy{}) continue;
        largest_fits = &size == &Sizes().back();
        break;
      }
      if (!any_fits) break;
    }
    // Offloading state cannot beat a layout that recomputes and offloads nothing at its largest
    // micro-batch.
    if (largest_fits) break;
  }
  return best;
}

std::pair<Layout, int64_t> Search::Leanest(const Precision& precision, const Sharding& sharding) {
  std::optional<std::pair<Layout, int64_t>> leanest;
  for (const Offload& offload : Offloads()) {
    const Layout plain = Plain(precision, sharding, offload, SmallestTokens());
    const Bytes others = StateOf(plain) + WorkspaceOf(plain);
    for (const Tier tier : Tiers()) {
      const Layout layout = OffloadingTheRest(plain, tier, others);
      const int64_t excess = budget_.Excess(others + ActivationsOf(layout));
      if (!leanest || excess < leanest->second) leanest = {layout, excess};
    }
  }
  return *leanest;
}

}  // namespace octet
