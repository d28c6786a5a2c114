#include "tests/fuzz/target.h"
#include "worker/tracking/metrics_lines.h"
#include "worker/tracking/series.h"

namespace octet::fuzz {
namespace {

constexpr int64_t kLastStep = 50;

// Damage is never an error in a job's own log. Here one that has lost a step counts as refused.
absl::Status Parse(std::string_view bytes, const std::filesystem::path& /*scratch*/) {
  const auto lines = tracking::LinesByStep(bytes, kLastStep);
  std::string kept;
  for (const auto& [step, line] : lines) kept.append(line).push_back('\n');
  OCTET_RETURN_IF_ERROR(
      Holds(tracking::LinesByStep(kept, kLastStep) == lines, "the next attempt keeps the same"));
  OCTET_RETURN_IF_ERROR(Holds(tracking::ParseHistory(kept, 0).size() == lines.size(),
                              "the trackers get every step that is kept"));
  return lines.size() < 3 ? absl::InvalidArgumentError("damaged") : absl::OkStatus();
}

}  // namespace

Target Metrics() {
  return {{R"({"step":0,"eval_loss":2.5,"eval_accuracy":0.25,"eval_sets":[{"name":"a"}]}
{"step":1,"loss":2.25,"grad_norm":null,"tokens":64,"seconds":0.5,"skipped":true}
{"step":2,"loss":2,"tokens":64,"seconds":0,"reward_margin":-1e-3}
)"},
          Parse};
}

}  // namespace octet::fuzz
