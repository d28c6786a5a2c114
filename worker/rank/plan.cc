#include "worker/rank/plan.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "common/spec/meaning.h"
#include "common/spec/size.h"
#include "kernels/cpu/backend.h"
#include "kernels/device/cuda_plugin.h"
#include "worker/data/step_plan.h"
#include "worker/engine/engine.h"
#include "worker/graph/listing.h"
#include "worker/job/inputs.h"
#include "worker/planner/cards.h"
#include "worker/planner/layout_report.h"
#include "worker/planner/measured_rates.h"
#include "worker/planner/planner.h"
#include "worker/planner/refusal.h"
#include "worker/planner/search.h"

namespace octet {
namespace {

// Of a node that is only named, for each of its cards.
constexpr int64_t kImaginedHostBytes = int64_t{128} << 30;

struct Hardware {
  // None: the CPU.
  std::optional<DeviceInfo> card;
  int per_node = 1;
};

absl::StatusOr<Hardware> FindHardware(const v1::JobSpec& spec, const v1::PlanTask& task) {
  const std::string& device = spec.resources().device();
  if (!task.gpu().empty()) {
    if (device == "cpu")
      return absl::InvalidArgumentError(
          "--gpu names a card, but the job runs on the CPU; see resources.device and "
          "precision.compute");
    OCTET_ASSIGN_OR_RETURN(const DeviceInfo card, CardNamed(task.gpu()));
    return Hardware{card, 8};
  }
  const std::vector<GpuStack::Gpu> gpus = device == "cpu" ? GpuStack{}.gpus : ProbeGpus().gpus;
  if (gpus.empty() && device == "cuda") {
    return absl::FailedPreconditionError(
        "resources.device is cuda, but there is no GPU here; name one, as in --gpu h100-80gb");
  }
  if (gpus.empty()) return Hardware{.per_node = std::max(task.ranks(), 1)};
  const GpuStack::Gpu least = std::ranges::min(gpus, {}, &GpuStack::Gpu::memory_bytes);
  return Hardware{IdleCard(least.name, least.compute_capability, least.memory_bytes),
                  static_cast<int>(gpus.size())};
}

Fleet FleetOf(const v1::JobSpec& spec, const v1::PlanTask& task, const Hardware& hardware,
              const Backend& backend) {
  const int per_node = task.gpus_per_node() > 0 ? task.gpus_per_node() : hardware.per_node;
  // A card that is named alone stands for one.
  const bool is_one_card = !task.gpu().empty() && task.gpus_per_node() == 0;
  std::vector<std::string> nodes(task.ranks() > 0 ? task.ranks() : is_one_card ? 1 : per_node);
  for (size_t rank = 0; rank < nodes.size(); ++rank) nodes[rank] = absl::StrCat(rank / per_node);
  Fleet fleet = {MeshOf(nodes)};
  if (task.link_bits_per_second() > 0)
    fleet.link_bytes_per_second = task.link_bits_per_second() / 8;
  if (!hardware.card) fleet.free_bytes = backend.device().free_bytes / fleet.mesh.host_ranks;
  if (!task.gpu().empty()) {
    // Well above the spec's limit, which then is what binds.
    fleet.host_free_bytes = std::max(2 * ParseSize(spec.memory().host_limit()).value_or(0),
                                     fleet.mesh.host_ranks * kImaginedHostBytes);
  }
  return fleet;
}

// Returns their sum.
int64_t AddParts(const Parts& parts, int64_t times,
                 google::protobuf::RepeatedPtrField<v1::NamedCount>& list) {
  for (const auto& [name, bytes] : LargestFirst(parts)) {
    if (bytes == 0) continue;
    v1::NamedCount& part = *list.Add();
    part.set_name(std::string(name));
    part.set_count(times * bytes);
  }
  return times * Sum(parts);
}

Parts DiskParts(const v1::JobSpec& spec, const ParameterTable& table, const Layout& layout,
                int64_t offloaded) {
  Parts parts = {{"offloaded activations", offloaded * layout.mesh.ranks()}};
  if (spec.data().synthetic()) return parts;
  parts["model"] = table.has_adapters() && !spec.adapter().merge()
                       ? table.Count(/*only_trained=*/true) * SizeOf(DType::kF32)
                       : table.Count() * SizeOf(layout.precision.activations);
  if (!HasCheckpoints(spec)) return parts;
  // Beside those that are kept: the one being written, and the best.
  parts["checkpoints"] = (spec.checkpoint().keep() + (HasEvalData(spec) ? 2 : 1)) *
                         StateBytes(table, layout.precision);
  return parts;
}

// A rank's state for the layers, for each value of their matrices.
double BytesPerParameter(const PlanRequest& request, const Stage& stage, const Layout& layout) {
  const ParameterTable& table = request.graph.parameters;
  const auto is_outside = [&](const Parameter& parameter) {
    return parameter.layer < 0 || parameter.layer == request.graph.forward.layers;
  };
  double values = 0;
  for (const Parameter& parameter : table.all)
    values += is_outside(parameter) || parameter.is_replicated() ? 0 : parameter.size();
  std::vector<ReplicaSet> sets = stage.sets;
  for (ReplicaSet& set : sets)
    std::erase_if(set.members,
                  [&](const auto& member) { return is_outside(table.all[member.id]); });
  const Bytes bytes = BytesOf(TrainingState::Measure(request.backend, table, sets, layout),
                              {kWeightsPart, kGradientsPart, kMomentsPart});
  return static_cast<double>(bytes.device + bytes.host) / values;
}

void ListOps(std::span<const Stage> stages, const Layout& layout, const DeviceInfo& device,
             v1::Plan& plan) {
  for (int chunk = 0; chunk < layout.parallelism.chunks; ++chunk) {
    for (const Stage& stage : stages) {
      if (stages.size() > 1)
        plan.add_ops(absl::StrCat("stage ", stage.place.index(Dimension::kPipeline)));
      const Program& program = stage.chunks[chunk].training;
      const BufferPlan buffers = PlanBuffers(program, stage.RowsFor(layout.tokens, device),
                                             layout.activations.offload_saving);
      for (const std::string& line : ListProgram(program, buffers, stage.graph.parameters))
        plan.add_ops(line);
    }
  }
}

void DescribeTime(const Layout& layout, const v1::JobSpec& spec, const PlanRequest& request,
                  v1::Plan& plan) {
  const Prediction& prediction = layout.prediction;
  plan.set_seconds_per_step(prediction.seconds);
  plan.set_seconds(prediction.seconds * plan.total_steps());
  plan.set_network_share(prediction.network_seconds / prediction.seconds);
  plan.set_bubble_share(prediction.bubble_seconds / prediction.seconds);
  if (layout.mesh.nodes > 1) plan.set_link_bits_per_second(8 * request.fleet.LinkBytesPerSecond());
  if (layout.mesh.ranks() == 1) return;
  std::string reason = absl::StrCat(Describe(layout), ": ", ExplainLayout(layout, spec, request));
  if (!request.backend.device().is_gpu()) return plan.set_layout_reason(reason);
  if (const std::optional<Layout> faster = FasterSplit(layout, spec, request)) {
    absl::StrAppendFormat(&reason,
                          "; %s is expected to take %.3g s a step, but on GPUs only the spec can "
                          "choose that",
                          Describe(*faster), faster->prediction.seconds);
  }
  plan.set_layout_reason(reason);
}

void DescribeProgram(const Layout& layout, const PlanRequest& request, v1::Plan& plan) {
  const ParameterTable& table = request.graph.parameters;
  const Program program =
      CompileTraining(request.graph.forward, layout.precision, layout.activations);
  plan.set_flops_per_step(
      program.cost.ModelFlops(StepShapeOf(request.workload.dataset, request.workload.samples)));
  for (const Parameter& parameter : table.all) {
    if (layout.precision.fp8 && parameter.kind == ParameterKind::kMatrix &&
        std::ranges::count(plan.fp8_products(), parameter.role) == 0) {
      plan.add_fp8_products(parameter.role);
    }
  }
  if (layout.precision.has_fp8_head()) plan.add_fp8_products("head");
}

void DescribeNeeds(std::span<const Stage> stages, const Layout& layout, const v1::JobSpec& spec,
                   const PlanRequest& request, v1::Plan& plan) {
  const DeviceMesh& mesh = layout.mesh;
  *plan.mutable_spec() = spec;
  RecordLayout(layout, *plan.mutable_spec());
  plan.mutable_spec()->mutable_resources()->set_device(request.backend.device().is_gpu() ? "cuda"
                                                                                         : "cpu");
  plan.mutable_spec()->mutable_resources()->set_ranks(mesh.ranks());
  plan.set_device_name(request.backend.device().name);
  plan.set_nodes(mesh.nodes);

  const Budget budget(spec, request, stages.front().part.get());
  const Footprint needs = budget.Measure(stages, layout);
  plan.set_device_bytes(AddParts(needs.device, 1, *plan.mutable_device_parts()));
  plan.set_host_bytes(AddParts(needs.host, mesh.host_ranks, *plan.mutable_host_parts()));
  plan.set_disk_bytes(AddParts(DiskParts(spec, request.graph.parameters, layout, needs.disk), 1,
                               *plan.mutable_disk_parts()));
  plan.set_device_limit_bytes(budget.limit().device);
  plan.set_host_limit_bytes(budget.limit().host * mesh.host_ranks);
  plan.set_recomputed_layers(layout.activations.recomputed_layers);
  plan.set_offloaded_activation_bytes(
      needs.disk + (needs.host.contains(kActivationsPart) ? needs.host.at(kActivationsPart) : 0));
  plan.set_bytes_per_parameter(BytesPerParameter(request, stages.front(), layout));

  plan.set_micro_batches(MicroBatchCount(request, layout));
  const StepCost cost(request, *stages.front().part, layout.parallelism,
                      StepShapeOf(request.workload.dataset, request.workload.samples));
  for (int index = 0; index < std::ssize(stages); ++index) {
    const auto [inside, between] =
        cost.stage(index).Traffic(stages[index], layout, plan.micro_batches());
    plan.set_intra_node_bytes(std::max(plan.intra_node_bytes(), inside));
    plan.set_inter_node_bytes(std::max(plan.inter_node_bytes(), between));
  }
  if (!plan.fits()) return;
  for (const std::string& warning : WarningsAbout(layout, spec, request))
    plan.add_warnings(warning);
}

}  // namespace

absl::StatusOr<v1::Plan> MakePlan(const v1::JobSpec& spec, const v1::PlanTask& task, int threads,
                                  const ProgressFn& progress) {
  OCTET_ASSIGN_OR_RETURN(const Hardware hardware, FindHardware(spec, task));
  v1::JobSpec weightless = spec;
  // Its `auto` depends on whether the job itself starts from scratch.
  if (!spec.model().from_scratch())
    weightless.mutable_objective()->set_balance_weight(spec.objective().balance_weight());
  weightless.mutable_model()->set_from_scratch(true);
  OCTET_ASSIGN_OR_RETURN(Inputs inputs, LoadInputs(weightless, threads, progress));
  *inputs.spec.mutable_model() = spec.model();

  const std::unique_ptr<Backend> cpu = MakeCpuBackend(threads);
  ImaginedGpu gpu(*cpu, hardware.card.value_or(DeviceInfo{}));
  Backend& backend = hardware.card ? gpu : *cpu;
  StepPlan steps(*inputs.data.train, inputs.spec);
  const std::vector<int64_t> first_step = steps.SamplesOf(1);
  PlanRequest request = {inputs.config, inputs.graph, WorkloadOf(inputs, steps, first_step),
                         backend, FleetOf(spec, task, hardware, backend)};
  OCTET_ASSIGN_OR_RETURN(request.fleet.disk, DiskFactsFor(spec));
  if (!hardware.card) {
    OCTET_ASSIGN_OR_RETURN(request.fleet.cpu_rates, MeasureCpu(*cpu));
  }

  const absl::StatusOr<Layout> layout = PlanLayout(inputs.spec, request);
  if (!layout.ok() && !absl::IsResourceExhausted(layout.status())) return layout.status();
  v1::Plan plan;
  plan.set_parameters(inputs.table().Count());
  plan.set_trained_parameters(inputs.table().Count(/*only_trained=*/true));
  plan.set_total_steps(spec.has_session() ? 0 : steps.steps());
  plan.set_fits(layout.ok());
  plan.set_problem(std::string(layout.status().message()));
  const Layout shown = layout.ok() ? *layout : LeanestLayout(inputs.spec, request);
  const std::vector<Stage> stages = StagesOf(request, shown);
  DescribeNeeds(stages, shown, inputs.spec, request, plan);
  DescribeProgram(shown, request, plan);
  if (layout.ok()) DescribeTime(shown, inputs.spec, request, plan);
  if (task.list_ops()) ListOps(stages, shown, backend.device(), plan);
  return plan;
}

}  // namespace octet
