#include "worker/planner/refusal.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/spec/fields.h"
#include "common/spec/spec.h"
#include "worker/planner/precision_choices.h"
#include "worker/planner/search.h"

namespace octet {
namespace {

// From those that change only the speed to those that change the numbers.
constexpr std::array kFreedoms = {"training.micro_batch_tokens", "memory.recompute",
                                  "memory.offload.activations",  "memory.offload.optimizer",
                                  "memory.offload.weights",      "sharding.strategy",
                                  "training.deterministic",      "precision.moments",
                                  "precision.weights",           "precision.gradients"};

// With its excess, which is the largest number if the spec allows none.
std::pair<Layout, int64_t> Leanest(const v1::JobSpec& spec, const PlanRequest& request) {
  std::pair<Layout, int64_t> leanest = {{}, std::numeric_limits<int64_t>::max()};
  const auto choices = PrecisionChoices(spec.precision(), request.config, request.backend.device(),
                                        /*last_resort=*/true);
  if (!choices.ok()) return leanest;
  Search search(spec, request);
  for (const Precision& precision : *choices) {
    for (const Strategy& strategy :
         StrategyChoices(spec.sharding().strategy(), request.fleet.grid)) {
      const std::pair<Layout, int64_t> tried = search.Leanest(precision, strategy.sharding);
      if (tried.second < leanest.second) leanest = tried;
    }
  }
  return leanest;
}

bool Fits(const v1::JobSpec& spec, const PlanRequest& request) {
  return Leanest(spec, request).second == 0;
}

v1::JobSpec Without(v1::JobSpec spec, const std::vector<std::string>& fields) {
  for (const std::string& field : fields) ClearField(spec, field);
  return WithDefaults(std::move(spec));
}

// Fields whose removal makes the job fit, of which none is needless. Empty if there are none.
std::vector<std::string> FieldsToRemove(const v1::JobSpec& spec, const PlanRequest& request) {
  for (const char* field : kFreedoms) {
    if (Fits(Without(spec, {field}), request)) return {field};
  }
  std::vector<std::string> fields(kFreedoms.begin(), kFreedoms.end());
  if (!Fits(Without(spec, fields), request)) return {};
  for (auto field = kFreedoms.rbegin(); field != kFreedoms.rend(); ++field) {
    std::vector<std::string> fewer = fields;
    std::erase(fewer, *field);
    if (Fits(Without(spec, fewer), request)) fields = fewer;
  }
  return fields;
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
          Sum(needs.host) * request.fleet.grid.node_ranks);
  }
  return Fits(raised, request) ? "raise " + absl::StrJoin(changes, " and ") : "";
}

std::string ShorterOrWider(const v1::JobSpec& spec, const PlanRequest& request) {
  PlanRequest shorter = request;
  for (int& length = shorter.workload.longest_sample; (length /= 2) >= 128;) {
    if (Fits(spec, shorter)) return absl::StrCat("lower data.seq_len to ", length);
  }
  PlanRequest wider = request;
  for (Grid& grid = wider.fleet.grid; (grid.nodes *= 2) * grid.node_ranks <= 1024;) {
    if (Fits(spec, wider))
      return absl::StrCat("use ", grid.nodes, " such nodes, ", grid.ranks(), " ranks in all");
  }
  return "";
}

std::string Describe(const Parts& parts, const std::string& place, int64_t limit) {
  std::vector<std::pair<std::string_view, int64_t>> largest_first(parts.begin(), parts.end());
  std::ranges::sort(largest_first, std::greater<>(), [](const auto& part) { return part.second; });
  const auto format = [](std::string* out, const auto& part) {
    absl::StrAppend(out, std::string(part.first), " ", FormatSize(part.second));
  };
  return absl::StrCat(FormatSize(Sum(parts)), " of ", place, ", and may have ", FormatSize(limit),
                      " (", absl::StrJoin(largest_first, ", ", format), ")");
}

}  // namespace

Layout LeanestLayout(const v1::JobSpec& spec, const PlanRequest& request) {
  return Leanest(spec, request).first;
}

std::string ExplainRefusal(const v1::JobSpec& spec, const PlanRequest& request) {
  const Budget budget(spec, request);
  const Bytes& limit = budget.limit();
  const Footprint needs = budget.Measure(LeanestLayout(spec, request));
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
