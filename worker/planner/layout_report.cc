#include "worker/planner/layout_report.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/spec/meaning.h"
#include "octet/v1/job_spec.pb.h"
#include "worker/planner/parallel_choices.h"
#include "worker/planner/precision_choices.h"
#include "worker/planner/search.h"

namespace octet {
namespace {

std::string SettingOf(DType format) {
  if (IsFp8(format)) return "fp8";
  return format == DType::kSquare8 ? "int8" : NameOf(format);
}

}  // namespace

std::string Describe(const Layout& layout) {
  const auto& [tensor, context, pipeline, expert, chunks] = layout.parallelism;
  std::string text = absl::StrCat("data ", layout.data_ranks());
  if (tensor > 1) absl::StrAppend(&text, " x tensor ", tensor);
  if (context > 1) absl::StrAppend(&text, " x context ", context);
  if (pipeline > 1) absl::StrAppend(&text, " x pipeline ", pipeline);
  if (chunks > 1) absl::StrAppend(&text, " in ", chunks, " chunks");
  if (expert > 1) absl::StrAppend(&text, ", with experts over ", expert);
  return text;
}

std::string ExplainLayout(const Layout& layout, const v1::JobSpec& spec,
                          const PlanRequest& request) {
  const Prediction& prediction = layout.prediction;
  if (!IsFurtherSplit(layout.parallelism, spec))
    return layout.parallelism == Parallelism{} ? "the job fits without splitting the model"
                                               : "as the spec says";
  if (prediction.other_seconds == 0)
    return "the job fits only if the model is split, and this split is expected to be the fastest";
  return absl::StrFormat(
      "over links of %.3g Gbit/s a step is expected to take %.3g s, and %.3g s without this split",
      8e-9 * request.fleet.LinkBytesPerSecond(), prediction.seconds, prediction.other_seconds);
}

void RecordLayout(const Layout& layout, v1::JobSpec& spec) {
  const Precision& precision = layout.precision;
  v1::PrecisionSpec& formats = *spec.mutable_precision();
  formats.set_compute(precision.fp8 ? "fp8" : NameOf(precision.activations));
  formats.set_weights(SettingOf(precision.weights));
  formats.set_gradients(SettingOf(precision.gradients));
  formats.set_moments(SettingOf(precision.moments));
  formats.set_communication(SettingOf(precision.communication));
  formats.mutable_fp8()->set_scaling(precision.recipe.delayed ? "delayed" : "current");
  formats.mutable_fp8()->set_glu_inputs(precision.recipe.glu_inputs ? "fp8" : "bf16");
  if (spec.has_adapter()) {
    const CodeFormat codes = precision.base.codes;
    spec.mutable_adapter()->set_base(codes == CodeFormat::kNone ? NameOf(precision.activations)
                                                                : NameOf(codes));
  }
  // One rank's strategy makes no difference, and O3 is refused beside `no_shard`.
  const bool is_unsharded_o3 = formats.level() == "o3" && layout.sharding == Sharding{};
  spec.mutable_sharding()->set_strategy(
      std::string(is_unsharded_o3 ? kStrategies.front().name : NameOf(layout.sharding)));
  RecordParallelism(layout.parallelism, spec);
  if (!spec.training().has_micro_batch_tokens())
    spec.mutable_training()->set_micro_batch_tokens(layout.tokens);

  const MemoryPolicy& plan = layout.activations;
  spec.mutable_memory()->set_recompute(plan.recomputed_layers > 0 ? "full"
                                       : plan.selective           ? "selective"
                                                                  : "none");
  v1::OffloadSpec& offload = *spec.mutable_memory()->mutable_offload();
  offload.set_optimizer(layout.offload.optimizer ? "host" : "none");
  offload.set_weights(layout.offload.weights ? "host" : "none");
  offload.set_activations(plan.offload_saving == 0 ? "none" : plan.to_disk ? "disk" : "host");
}

std::vector<std::string> WarningsAbout(const Layout& layout, const v1::JobSpec& spec,
                                       const PlanRequest& request) {
  std::vector<std::string> warnings;
  if (const DeviceMesh& mesh = layout.mesh; mesh.host_ranks != mesh.node_ranks) {
    warnings.push_back(
        absl::StrFormat("the nodes have unequal numbers of ranks, and count as %d nodes of %d",
                        mesh.nodes, mesh.node_ranks));
  }
  if (layout.mesh.node_ranks % layout.parallelism.tensor != 0) {
    warnings.push_back(absl::StrFormat(
        "sharding.tensor is %d and a node has %d of the ranks, so each layer waits for the network",
        layout.parallelism.tensor, layout.mesh.node_ranks));
  }
  const int64_t count = MicroBatchCount(request, layout);
  if (const double error = AccumulationError(layout.precision.gradients, count);
      error > kMostAccumulationError) {
    warnings.push_back(absl::StrFormat(
        "summing %d micro-batch%s in %s is expected to err by %.1f%%; widen precision.gradients, "
        "or use fewer micro-batches",
        count, count == 1 ? "" : "es", SettingOf(layout.precision.gradients), 100 * error));
  }
  if (const CodeFormat codes = layout.precision.base.codes;
      spec.adapter().base() == "auto" && !request.config.quantization &&
      (codes == CodeFormat::kInt8 || codes == CodeFormat::kNf4)) {
    warnings.push_back(
        absl::StrFormat("the base is quantised to %s, since nothing wider fits", NameOf(codes)));
  }
  if (!layout.snapshots && HasCheckpoints(spec) && !spec.data().synthetic()) {
    warnings.emplace_back(
        "the host has no room for a copy of the state, so training waits while a checkpoint is "
        "written");
  }
  return warnings;
}

}  // namespace octet
