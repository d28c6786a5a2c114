#include "worker/planner/refusal.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/spec/fields.h"
#include "common/spec/parallelism.h"
#include "common/spec/spec.h"
#include "worker/planner/parallel_choices.h"
#include "worker/planner/precision_choices.h"
#include "worker/planner/search.h"

namespace octet {
namespace {

// From those that change only the speed to those that change the numbers.
constexpr std::array kFreedoms = {
    "training.micro_batch_tokens", "memory.recompute",       "memory.offload.activations",
    "memory.offload.optimizer",    "memory.offload.weights", "sharding.strategy",
    "training.deterministic",      "precision.moments",      "precision.weights",
    "precision.gradients",         "precision.level",        "adapter.base"};

// With its excess, which is the largest number if the spec allows none.
std::pair<Layout, int64_t> Leanest(const v1::JobSpec& spec, const PlanRequest& request) {
  std::pair<Layout, int64_t> leanest = {{}, std::numeric_limits<int64_t>::max()};
  const auto choices = PrecisionChoices(spec, request, Resort::kNf4Base);
  const auto part = FirstPart(request, LeastParallelism(spec));
  if (!choices.ok() || !part.ok() ||
      request.fleet.mesh.ranks() % RankMultiple(spec.sharding()) != 0)
    return leanest;
  Search search(spec, request, *part);
  for (const Precision& precision : *choices) {
    for (const Strategy& strategy :
         StrategyChoices(spec.sharding().strategy(), request.fleet.mesh)) {
      const std::pair<Layout, int64_t> tried = search.Leanest(precision, strategy.sharding);
      if (tried.second == 0) return tried;
      if (tried.second < leanest.second) leanest = tried;
    }
  }
  return leanest;
}

bool Fits(const v1::JobSpec& spec, const PlanRequest& request) {
  return Leanest(spec, request).second == 0;
}

// With the formats that it has filled in.
void ClearLevel(v1::PrecisionSpec& precision) {
  if (!precision.has_level()) return;
  v1::JobSpec bare;
  bare.mutable_precision()->set_level(precision.level());
  const v1::PrecisionSpec preset = WithDefaults(bare).precision();
  precision.clear_level();
  if (precision.compute() == preset.compute()) precision.clear_compute();
  if (precision.weights() == preset.weights()) precision.clear_weights();
  if (precision.gradients() == preset.gradients()) precision.clear_gradients();
  if (precision.moments() == preset.moments()) precision.clear_moments();
  if (precision.communication() == preset.communication()) precision.clear_communication();
}

v1::JobSpec Without(v1::JobSpec spec, const std::vector<std::string>& fields) {
  for (const std::string& field : fields) {
    if (field == "precision.level") ClearLevel(*spec.mutable_precision());
    ClearField(spec, field);
  }
  return WithDefaults(std::move(spec));
}

// Fields whose removal makes the job fit, of which none is needless. Empty if there are none.
std::vector<std::string> FieldsToRemove(const v1::JobSpec& spec, const PlanRequest& request) {
  std::vector<std::string> all(kFreedoms.begin(), kFreedoms.end());
  if (!spec.has_adapter() || request.has_begun) std::erase(all, "adapter.base");
  if (request.has_begun)
    std::erase_if(all, [](const std::string& field) { return field.starts_with("precision."); });
  for (const std::string& field : all) {
    if (Fits(Without(spec, {field}), request)) return {field};
  }
  if (!Fits(Without(spec, all), request)) return {};
  std::vector<std::string> fields = all;
  std::ranges::reverse(all);
  for (const std::string& field : all) {
    std::vector<std::string> fewer = fields;
    std::erase(fewer, field);
    if (Fits(Without(spec, fewer), request)) fields = fewer;
  }
  return fields;
}

// For when the machine cannot hold the leanest layout, but can another that needs more under one of
// the spec's limits. Empty if there is none.
std::string OneLimitToRaise(const v1::JobSpec& spec, const PlanRequest& request) {
  for (const bool host : {true, false}) {
    v1::JobSpec raised = spec;
    v1::MemorySpec& memory = *raised.mutable_memory();
    std::string& setting = host ? *memory.mutable_host_limit() : *memory.mutable_limit();
    const auto fits = [&](int gibibytes) {
      setting = absl::StrCat(gibibytes, "GiB");
      return Fits(raised, request);
    };
    int enough = 1 << 14;
    if (!fits(enough)) continue;
    for (int too_few = 0; enough - too_few > 1;) {
      const int middle = (too_few + enough) / 2;
      (fits(middle) ? enough : too_few) = middle;
    }
    return absl::StrCat("raise memory.", host ? "host_limit" : "limit", " to ", enough, "GiB");
  }
  return "";
}

// Empty unless the spec's own limits are all that is in the way.
std::string LimitsToRaise(const v1::JobSpec& spec, const PlanRequest& request,
                          const Footprint& needs, const Bytes& limit) {
  v1::JobSpec raised = spec;
  std::vector<std::string> changes;
  const auto raise = [&](const char* field, std::string* setting, int64_t bytes) {
    *setting = absl::StrCat(DivideUp(bytes, 1 << 20), "MiB");
    changes.push_back(absl::StrCat(field, " to ", *setting));
  };
  v1::MemorySpec& memory = *raised.mutable_memory();
  if (Sum(needs.device) > limit.device)
    raise("memory.limit", memory.mutable_limit(), Sum(needs.device));
  if (Sum(needs.host) > limit.host) {
    raise("memory.host_limit", memory.mutable_host_limit(),
          Sum(needs.host) * request.fleet.mesh.host_ranks);
  }
  return Fits(raised, request) ? "raise " + absl::StrJoin(changes, " and ")
                               : OneLimitToRaise(spec, request);
}

std::string ShorterOrWider(const v1::JobSpec& spec, const PlanRequest& request) {
  PlanRequest shorter = request;
  for (int& length = shorter.workload.longest_sample; !request.has_begun && (length /= 2) >= 128;) {
    if (Fits(spec, shorter)) return absl::StrCat("lower data.seq_len to ", length);
  }
  PlanRequest wider = request;
  const DeviceMesh& own = request.fleet.mesh;
  const DeviceMesh equal = {own.host_ranks,
                            static_cast<int>(DivideUp(own.ranks(), own.host_ranks))};
  for (DeviceMesh& mesh = wider.fleet.mesh = equal; mesh.ranks() <= 1024; mesh.nodes *= 2) {
    if (mesh.ranks() > own.ranks() && Fits(spec, wider))
      return absl::StrCat("use ", mesh.nodes, " such nodes, ", mesh.ranks(), " ranks in all");
  }
  return "";
}

std::string Describe(const Parts& parts, const std::string& place, int64_t limit) {
  const auto format = [](std::string* out, const auto& part) {
    absl::StrAppend(out, std::string(part.first), " ", FormatSize(part.second));
  };
  return absl::StrCat(FormatSize(Sum(parts)), " of ", place, ", and may have ", FormatSize(limit),
                      " (", absl::StrJoin(LargestFirst(parts), ", ", format), ")");
}

}  // namespace

Layout LeanestLayout(const v1::JobSpec& spec, const PlanRequest& request) {
  return Leanest(spec, request).first;
}

std::string ExplainRefusal(const v1::JobSpec& spec, const PlanRequest& request) {
  const Layout leanest = LeanestLayout(spec, request);
  const std::vector<Stage> stages = StagesOf(request, leanest);
  const Budget budget(spec, request, stages.front().part.get());
  const Bytes& limit = budget.limit();
  const Footprint needs = budget.Measure(stages, leanest);
  std::string text =
      "the job does not fit: a rank needs " +
      Describe(needs.device, "the " + request.backend.device().name + "'s memory", limit.device);
  if (Sum(needs.host) > limit.host || request.backend.device().is_gpu()) {
    absl::StrAppend(&text, "; it needs ", Describe(needs.host, "the host's", limit.host));
  }
  if (needs.disk > limit.disk) {
    absl::StrAppend(&text, "; it needs ", FormatSize(needs.disk),
                    " in memory.offload.dir, which has ", FormatSize(limit.disk));
  }

  const std::vector<std::string> fields = FieldsToRemove(spec, request);
  std::vector<std::string> changes = {
      fields.empty() ? ShorterOrWider(spec, request)
                     : "remove " + absl::StrJoin(fields, " and ") + " from the spec",
      LimitsToRaise(spec, request, needs, limit)};
  std::erase(changes, "");
  if (changes.empty())
    return text + "; no one change would fit, so use more memory or a smaller model";
  return absl::StrCat(text, "; to fit, ", absl::StrJoin(changes, ", or "));
}

}  // namespace octet
