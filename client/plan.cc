#include <iostream>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/execute.h"
#include "client/follow.h"
#include "client/text.h"
#include "common/printable.h"
#include "common/spec/json.h"
#include "common/spec/reader.h"
#include "common/spec/size.h"

namespace octet::client {
namespace {

std::string Several(int64_t count, const std::string& one, const char* ending = "s") {
  return absl::StrCat(FormatCount(count), " ", one, count == 1 ? "" : ending);
}

std::string Parameters(const v1::Plan& plan) {
  if (plan.spec().training().freeze().empty() && !plan.spec().has_adapter())
    return FormatCount(plan.parameters());
  return absl::StrCat(FormatCount(plan.parameters()), ", of which ",
                      FormatCount(plan.trained_parameters()), " train");
}

std::string Offloaded(const v1::Plan& plan) {
  const v1::OffloadSpec& offload = plan.spec().memory().offload();
  std::vector<std::string> parts;
  if (offload.optimizer() == "host") parts.emplace_back("optimizer state");
  if (offload.weights() == "host") parts.emplace_back("weights and gradients");
  if (plan.offloaded_activation_bytes() > 0) {
    parts.push_back(absl::StrCat(FormatBytes(plan.offloaded_activation_bytes()),
                                 " of activations to the ", offload.activations()));
  }
  return parts.empty() ? "none" : absl::StrJoin(parts, ", ");
}

std::string PredictedTime(const v1::Plan& plan) {
  std::string text = absl::StrFormat("%.3g s a step", plan.seconds_per_step());
  if (plan.seconds() > 0) absl::StrAppend(&text, ", ", FormatDuration(plan.seconds()), " in all");
  if (plan.spec().resources().ranks() == 1) return text;
  absl::StrAppendFormat(&text, "; %.0f%% waits for the network", 100 * plan.network_share());
  if (plan.nodes() > 1)
    absl::StrAppendFormat(&text, " at %.4g Gbit/s a node", plan.link_bits_per_second() / 1e9);
  if (plan.bubble_share() > 0)
    absl::StrAppendFormat(&text, ", and %.0f%% is the pipeline's bubble",
                          100 * plan.bubble_share());
  return text;
}

std::vector<Row> Choices(const v1::Plan& plan) {
  const v1::JobSpec& spec = plan.spec();
  const v1::PrecisionSpec& formats = spec.precision();
  const int ranks = spec.resources().ranks();
  std::vector<Row> rows = {
      {"parameters", Parameters(plan)},
      {"ranks",
       absl::StrCat(ranks, " x ", plan.device_name(), " on ", Several(plan.nodes(), "node"))},
      {"steps",
       absl::StrCat(FormatCount(plan.total_steps()), ", each of ",
                    Several(plan.micro_batches(), "micro-batch", "es"), " of up to ",
                    FormatCount(spec.training().micro_batch_tokens()), " tokens on a rank")},
      {"work", absl::StrFormat("%.3g FLOPs a step", plan.flops_per_step())},
      {"compute", formats.compute()},
      {"GEMMs in FP8",
       plan.fp8_products().empty() ? "none" : absl::StrJoin(plan.fp8_products(), ", ")},
      {"storage",
       absl::StrFormat("%s weights, %s gradients, %s moments: %.2f bytes a parameter on a rank",
                       formats.weights(), formats.gradients(), formats.moments(),
                       plan.bytes_per_parameter())},
      {"recompute", plan.recomputed_layers() > 0
                        ? "full, in " + Several(plan.recomputed_layers(), "layer")
                        : spec.memory().recompute()},
      {"offload", Offloaded(plan)}};
  if (spec.has_adapter()) rows.push_back({"frozen base", spec.adapter().base()});
  if (plan.seconds_per_step() > 0) rows.push_back({"predicted time", PredictedTime(plan)});
  if (ranks == 1) return rows;
  if (!plan.layout_reason().empty()) rows.push_back({"layout", plan.layout_reason()});
  rows.push_back(
      {"sharding", absl::StrCat(spec.sharding().strategy(), ", in ", formats.communication())});
  rows.push_back({"a rank sends",
                  absl::StrCat(FormatBytes(plan.intra_node_bytes()), " a step inside its node, ",
                               FormatBytes(plan.inter_node_bytes()), " between nodes")});
  return rows;
}

std::vector<Row> Needs(const v1::Plan& plan) {
  std::vector<Row> rows;
  const auto add = [&](const char* name, int64_t bytes, const std::string& limit,
                       const auto& parts) {
    rows.push_back({name, FormatBytes(bytes) + limit});
    for (const v1::NamedCount& part : parts)
      rows.push_back({"  " + part.name(), "  " + FormatBytes(part.count())});
  };
  add("device memory, a rank", plan.device_bytes(), " of " + FormatBytes(plan.device_limit_bytes()),
      plan.device_parts());
  add("host memory, a node", plan.host_bytes(), " of " + FormatBytes(plan.host_limit_bytes()),
      plan.host_parts());
  add("disk", plan.disk_bytes(), "", plan.disk_parts());
  return rows;
}

}  // namespace

absl::StatusOr<ExitStatus> Plan(const Arguments& arguments) {
  OCTET_ASSIGN_OR_RETURN(const v1::JobSpec spec, LoadSpec(arguments.job, arguments.overrides));
  v1::Task task;
  task.mutable_plan()->set_gpu(arguments.gpu);
  task.mutable_plan()->set_gpus_per_node(arguments.gpus_per_node);
  task.mutable_plan()->set_ranks(spec.resources().ranks());
  task.mutable_plan()->set_list_ops(arguments.list_ops);
  if (!arguments.link.empty()) {
    const std::optional<double> rate = ParseBitRate(arguments.link);
    if (!rate) {
      return absl::InvalidArgumentError(
          absl::StrCat("--link cannot be ", Printable(arguments.link),
                       "; give a rate with its unit, such as 100Gbit"));
    }
    task.mutable_plan()->set_link_bits_per_second(*rate);
  }
  Console console;
  OCTET_ASSIGN_OR_RETURN(const v1::Job job, RunTask(arguments, spec, task, console));
  if (!job.has_dry_run()) return ReportOutcome(job, arguments.json, console);
  console.ClearLive();

  const v1::Plan& plan = job.dry_run();
  std::cout << (arguments.json ? ToJson(plan) + "\n"
                               : FormatTable(Choices(plan)) + "\n" + FormatTable(Needs(plan)));
  if (!arguments.json && arguments.list_ops)
    std::cout << "\n" << absl::StrJoin(plan.ops(), "\n") << "\n";
  for (const std::string& warning : plan.warnings()) console.Print("warning: " + warning);
  if (!plan.fits()) return absl::InvalidArgumentError(plan.problem());
  return ExitStatus::kDone;
}

}  // namespace octet::client
