#pragma once

#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "worker/engine/activation_memory.h"
#include "worker/parallel/schedule.h"
#include "worker/planner/budget.h"
#include "worker/planner/step_cost.h"

namespace octet {

struct Candidate {
  Layout layout;
  // On each rank.
  int64_t micro_batches = 0;
  // Of the device memory that it may use.
  double memory_share = 0;
  bool loses_gradient = false;
  int64_t crossings = 0;
  // Its micro-batch holds a typical step, but not a somewhat longer one.
  bool splits_long_steps = false;
};

// Goes through the micro-batches, recompute and offload that a spec allows, for one split of the
// model. Where stages differ, it goes by the one that needs most of each thing.
class Search {
 public:
  // `part` is the first rank's.
  Search(const v1::JobSpec& spec, const PlanRequest& request,
         std::shared_ptr<const ModelPart> part);

  // Of those that fit.
  std::optional<Candidate> Fastest(const Precision& precision, const Sharding& sharding);
  // The one that comes closest to fitting, and by how many bytes it does not. It reads no sample.
  std::pair<Layout, int64_t> Leanest(const Precision& precision, const Sharding& sharding);

 private:
  enum class Tier : uint8_t { kDevice, kHost, kDisk };
  struct Size {
    int64_t tokens = 0;
    int64_t micro_batches = 0;
    bool splits_long_steps = false;
  };

  int ranks() const { return request_.fleet.mesh.ranks(); }
  int MostSlots() const { return PipelineSchedule::MostInFlight(parallelism_, 0); }
  int64_t LargestTokens() const;
  int64_t SmallestTokens() const;
  const std::vector<Size>& Sizes();
  std::vector<Offload> Offloads() const;
  std::vector<Tier> Tiers() const;
  MemoryPolicy MostRecompute() const;
  int RecomputeStride() const;
  Layout Plain(const Precision& precision, const Sharding& sharding, const Offload& offload,
               int64_t tokens) const;

  const std::vector<Stage>& Compiled(const Layout& layout);

  // A layout's bytes are the sum of three, each of which few of its settings decide.
  Bytes StateOf(const Layout& layout);
  Bytes WorkspaceOf(const Layout& layout);
  Bytes ActivationsOf(const Layout& layout);

  // With as much offloaded to the tier as forward hides and `others` leave memory for.
  Layout Offloading(Layout layout, Tier tier, const Bytes& others);
  // With as much offloaded as the device lacks.
  Layout OffloadingTheRest(Layout layout, Tier tier, const Bytes& others);
  // With the least recompute that fits.
  std::optional<Layout> Fit(Layout layout, Tier tier, const Bytes& others);
  Candidate Judge(Layout layout, const Size& size, const Bytes& others);
  // The layout, or one that recomputes more if the memory that this frees is worth the time.
  Candidate Cheapest(Layout layout, Tier tier, const Size& size, const Bytes& others);

  // Those of a job's formats that may vary in a search, and that its op lists depend on.
  using ProgramFormats = std::tuple<DType, bool, bool>;
  static ProgramFormats FormatsOf(const Layout& layout);

  const v1::JobSpec& spec_;
  const PlanRequest& request_;
  std::shared_ptr<const ModelPart> part_;
  const Parallelism& parallelism_ = part_->chunks.front().parallelism;
  std::map<std::tuple<ProgramFormats, bool, int>, std::vector<Stage>> stages_;
  Budget budget_;
  std::vector<Size> sizes_;
  StepShape step_;
  StepCost cost_;
  std::map<std::pair<DType, int64_t>, Bytes> workspaces_;
  std::map<std::tuple<ProgramFormats, int64_t, MemoryPolicy>, Bytes> activations_;
};

// The first rank's part of the model. Refuses a split that the model or the device does not allow.
absl::StatusOr<std::shared_ptr<const ModelPart>> FirstPart(const PlanRequest& request,
                                                           const Parallelism& parallelism);
// Those of a layout that a search has found.
std::vector<Stage> StagesOf(const PlanRequest& request, const Layout& layout);

// How many micro-batches each rank runs in a typical step.
int64_t MicroBatchCount(const PlanRequest& request, const Layout& layout);

// The relative error that summing this many micro-batches in the format is expected to leave.
double AccumulationError(DType gradients, int64_t micro_batches);
inline constexpr double kMostAccumulationError = 0.02;

}  // namespace octet
