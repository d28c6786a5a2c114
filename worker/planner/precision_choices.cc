#include "worker/planner/precision_choices.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "absl/strings/str_format.h"
#include "kernels/ops/causal_conv.h"
#include "kernels/ops/delta_rule.h"

namespace octet {
namespace {

absl::Status CheckSize(const char* name, int64_t size, int64_t multiple, int64_t most,
                       const char* needer, const char* advice) {
  if (size % multiple == 0 && (most == 0 || size <= most)) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrFormat(
      "the model's config.json has %s %d, and %s needs %s%s; %s", name, size, needer,
      multiple == 1 ? "a value" : absl::StrFormat("a multiple of %d", multiple),
      most == 0 ? "" : absl::StrFormat(" up to %d", most), advice));
}

// The inner widths of the MLPs, as their last matrices show them.
absl::Status CheckMlps(const Graph& graph, int64_t multiple, const char* needer,
                       const char* advice) {
  const auto& all = graph.parameters.all;
  const char* const dense = std::ranges::any_of(all, &Parameter::is_gate)
                                ? "shared_expert_intermediate_size"
                                : "intermediate_size";
  for (const Parameter& parameter : all) {
    if (parameter.role != "down" && parameter.role != "experts_down") continue;
    OCTET_RETURN_IF_ERROR(CheckSize(parameter.of_experts ? "moe_intermediate_size" : dense,
                                    parameter.cols, multiple, 0, needer, advice));
  }
  return absl::OkStatus();
}

absl::Status CheckGpu(const ModelConfig& config, const Graph& graph, const DeviceInfo& device) {
  if (!device.is_gpu()) return absl::OkStatus();
  static constexpr const char* kAdvice = "change it, or set resources.device: cpu";
  const auto check = [](const char* name, int64_t size, int64_t multiple, int64_t most) {
    return CheckSize(name, size, multiple, most, "a GPU", kAdvice);
  };
  OCTET_RETURN_IF_ERROR(check("hidden_size", config.hidden_size, 8, 8192));
  OCTET_RETURN_IF_ERROR(check("intermediate_size", config.intermediate_size, 8, 0));
  OCTET_RETURN_IF_ERROR(CheckMlps(graph, 8, "a GPU", kAdvice));
  // cuDNN has a backward for larger heads on Hopper alone.
  OCTET_RETURN_IF_ERROR(
      check("head_dim", config.head_dim, 16, device.compute_capability == 90 ? 256 : 128));
  for (const PositionTable& table : graph.tables)
    OCTET_RETURN_IF_ERROR(check("head_dim x partial_rotary_factor", table.width, 16, 0));
  for (const Node& node : graph.forward.nodes) {
    if (const auto* conv = node.op.As<ops::CausalConv>())
      OCTET_RETURN_IF_ERROR(check("linear_conv_kernel_dim", conv->filters.cols, 1, kMostTaps));
    const auto* delta = node.op.As<ops::DeltaRule>();
    if (delta == nullptr) continue;
    const ops::DeltaShape& shape = delta->in.shape;
    OCTET_RETURN_IF_ERROR(check("linear_num_value_heads", shape.value_heads, 16, 0));
    OCTET_RETURN_IF_ERROR(check("linear_key_head_dim", shape.key_dim, 8, kLargestDeltaHead));
    OCTET_RETURN_IF_ERROR(check("linear_value_head_dim", shape.value_dim, 8, kLargestDeltaHead));
  }
  return absl::OkStatus();
}

absl::Status CheckFp8(const ModelConfig& config, const Graph& graph, const DeviceInfo& device) {
  if (!device.has_fp8()) {
    return absl::FailedPreconditionError(absl::StrFormat(
        "precision.compute is fp8, but the %s (compute capability %.1f) has no FP8, which needs "
        "8.9; use bf16 or auto",
        device.name, device.compute_capability / 10.0));
  }
  if (!device.is_gpu()) return absl::OkStatus();
  constexpr const char* kAdvice = "set precision.compute to bf16 or auto";
  OCTET_RETURN_IF_ERROR(CheckSize("hidden_size", config.hidden_size, 16, 0, "FP8", kAdvice));
  OCTET_RETURN_IF_ERROR(
      CheckSize("intermediate_size", config.intermediate_size, 16, 0, "FP8", kAdvice));
  return CheckMlps(graph, 16, "FP8", kAdvice);
}

DType Format(const std::string& setting, DType automatic) {
  if (setting == "auto") return automatic;
  if (setting == "fp8") return DType::kE4M3;
  if (setting == "int8") return DType::kSquare8;
  if (setting == "fp16") return DType::kF16;
  return setting == "fp32" ? DType::kF32 : DType::kBF16;
}

// A base that is left to `auto` is held as its GEMMs read it, unless that does not fit.
BaseFormat BaseOf(const std::string& setting, const PlanRequest& request, bool fp8, Resort resort) {
  using enum CodeFormat;
  if (!request.graph.parameters.has_adapters()) return {};
  if (request.config.quantization) return request.config.quantization.format;
  if (setting == "auto") {
    if (resort >= Resort::kInt8Base) return {resort == Resort::kInt8Base ? kInt8 : kNf4};
    return {fp8 ? kFp8 : kNone};
  }
  for (const CodeFormat format : {kFp8, kInt8, kNf4}) {
    if (setting == NameOf(format)) return {format};
  }
  return {};
}

}  // namespace

absl::StatusOr<std::vector<Precision>> PrecisionChoices(const v1::JobSpec& job,
                                                        const PlanRequest& request, Resort resort) {
  const v1::PrecisionSpec& spec = job.precision();
  const std::string& base = job.adapter().base();
  const ModelConfig& config = request.config;
  const DeviceInfo& device = request.backend.device();
  OCTET_RETURN_IF_ERROR(CheckGpu(config, request.graph, device));
  absl::Status fp8 = CheckFp8(config, request.graph, device);
  if (spec.compute() == "fp8" && !fp8.ok()) return fp8;

  const Fp8Recipe recipe = {spec.fp8().format() == "e4m3" ? DType::kE4M3 : DType::kE5M2,
                            spec.fp8().scaling() != "current",
                            spec.fp8().amax_history(),
                            spec.fp8().margin(),
                            spec.fp8().head(),
                            spec.fp8().glu_inputs() == "fp8"};
  const bool automatic = spec.compute() == "auto";
  const auto is_narrow = [](const std::string& format) {
    return Format(format, DType::kF32) != DType::kF32;
  };
  const bool narrow_storage = is_narrow(spec.weights()) || is_narrow(spec.gradients()) ||
                              is_narrow(spec.moments()) || is_narrow(spec.communication()) ||
                              base == "bf16";
  if (spec.compute() == "fp32" || (automatic && !device.is_gpu() && !narrow_storage)) {
    return std::vector<Precision>{{.recipe = recipe, .base = BaseOf(base, request, false, resort)}};
  }

  std::vector<bool> fp8_choices = {spec.compute() == "fp8"};
  // FP8 GEMMs would round a base that was asked for in BF16.
  if (automatic && device.is_gpu() && fp8.ok() && base != "bf16") fp8_choices.push_back(true);
  // Weights, gradients and moments. Gradients narrow last, as they are not rounded stochastically.
  using enum DType;
  const DType half = spec.compute() == "fp16" ? kF16 : kBF16;
  std::vector<std::array<DType, 3>> storage = {
      {kF32, kF32, kF32}, {kF32, kF32, kBF16}, {half, kF32, kBF16}, {half, kBF16, kBF16}};
  // Never FP8 gradients, which err by 4% however few are summed.
  if (resort >= Resort::kNarrowMoments)
    storage.insert(storage.end(), {{half, kF32, kSquare8}, {half, kBF16, kSquare8}});
  std::vector<Precision> choices;
  for (const auto& [weights, gradients, moments] : storage) {
    for (const bool use_fp8 : fp8_choices) {
      const Precision choice = {half,
                                use_fp8,
                                recipe,
                                Format(spec.weights(), weights),
                                Format(spec.gradients(), gradients),
                                Format(spec.moments(), moments),
                                Format(spec.communication(), use_fp8 ? kE4M3 : kBF16),
                                BaseOf(base, request, use_fp8, resort)};
      if (std::ranges::find(choices, choice) == choices.end()) choices.push_back(choice);
    }
  }
  return choices;
}

absl::Status CheckSlices(const ModelPart& part, const PlanRequest& request) {
  constexpr int64_t kMultiple = 16;
  if (!request.backend.device().is_gpu()) return absl::OkStatus();
  for (ParameterId id = 0; id < std::ssize(part.splits); ++id) {
    const Parameter& whole = request.graph.parameters.all[id];
    const auto& [dimension, slices] = part.splits[id];
    for (const Slice& slice : slices) {
      if (dimension == Dimension::kExpert) break;
      if (slice.height % std::gcd(whole.rows, kMultiple) == 0 &&
          slice.width() % std::gcd(whole.cols, kMultiple) == 0) {
        continue;
      }
      return absl::FailedPreconditionError(absl::StrFormat(
          "sharding.%s is %d, which leaves a rank %d x %d values of %s, and a GPU needs multiples "
          "of %d; lower it",
          NameOf(dimension), slices.size(), slice.height, slice.width(), whole.parts.front().name,
          kMultiple));
    }
  }
  return absl::OkStatus();
}

}  // namespace octet
