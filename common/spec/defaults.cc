#include <google/protobuf/text_format.h>

#include <cassert>
#include <filesystem>

#include "common/spec/adapter.h"
#include "common/spec/fields.h"
#include "common/spec/spec.h"

namespace octet {
namespace {

constexpr const char* kDefaults = R"pb(
  model { revision: "main" from_scratch: false tokenizer: "" }
  data { shuffle: true synthetic: false skip_bad_rows: false }
  training { epochs: 1 batch_samples: 32 seed: 42 neftune_alpha: 0 deterministic: false }
  objective { kind: "auto" beta: 0.1 mask_probability: 0.15 }
  optimizer {
    learning_rate: 1e-5
    schedule: "cosine"
    warmup_steps: 0
    beta1: 0.9
    beta2: 0.999
    epsilon: 1e-8
    weight_decay: 0.01
    max_grad_norm: 1.0
  }
  precision {
    compute: "auto"
    weights: "auto"
    gradients: "auto"
    moments: "auto"
    communication: "auto"
    fp8 {
      format: "hybrid"
      scaling: "auto"
      amax_history: 16
      margin: 0
      head: false
      glu_inputs: "bf16"
    }
    loss_scale { initial: 65536 window: 1000 hysteresis: 1 floor: 1 }
  }
  sharding { strategy: "auto" }
  memory {
    recompute: "auto"
    offload { optimizer: "auto" weights: "auto" activations: "auto" }
  }
  resources {
    device: "auto"
    ranks: 1
    collective_timeout_seconds: 600
    priority: 0
    max_restarts: 5
    hang_timeout_seconds: 600
  }
  checkpoint { every_steps: 500 keep: 2 }
  eval { every_steps: 500 max_tokens: 1000000 }
)pb";

void ApplyLevel(v1::PrecisionSpec& precision) {
  if (!precision.has_level()) return;
  const auto fill = [](std::string* format, const char* preset) {
    if (*format == "auto") *format = preset;
  };
  fill(precision.mutable_compute(), "fp8");
  fill(precision.mutable_weights(), "fp16");
  fill(precision.mutable_gradients(), "fp8");
  fill(precision.mutable_moments(), precision.level() == "o1" ? "fp32" : "fp8");
  fill(precision.mutable_communication(), "fp8");
}

void FillAdapter(v1::AdapterSpec& adapter) {
  if (!adapter.has_base()) adapter.set_base("auto");
  if (!adapter.has_merge()) adapter.set_merge(false);
  // The adapter there gives the rest.
  if (!adapter.path().empty()) return;
  if (!adapter.has_rank()) adapter.set_rank(16);
  if (!adapter.has_alpha()) adapter.set_alpha(adapter.rank());
  if (!adapter.has_rslora()) adapter.set_rslora(false);
  if (!adapter.has_dropout()) adapter.set_dropout(0);
  if (adapter.targets().empty()) adapter.add_targets(kAllLinear);
}

}  // namespace

v1::JobSpec WithDefaults(v1::JobSpec spec) {
  v1::JobSpec full;
  [[maybe_unused]] const bool parsed =
      google::protobuf::TextFormat::ParseFromString(kDefaults, &full);
  assert(parsed);
  for (const auto& [first, second] : kExclusiveFields) {
    if (IsGiven(spec, second) && IsGiven(full, first)) ClearField(full, first);
  }
  if (spec.name().empty()) {
    const std::filesystem::path folder = spec.output_dir();
    spec.set_name((folder.has_filename() ? folder : folder.parent_path()).filename());
  }
  if (spec.has_tracking()) full.mutable_tracking()->set_project("octet");
  if (spec.objective().has_beta()) full.mutable_objective()->set_kind("dpo");
  if (spec.has_session()) full.mutable_session()->set_idle_timeout_seconds(300);
  full.MergeFrom(spec);
  ApplyLevel(*full.mutable_precision());
  if (full.has_adapter()) FillAdapter(*full.mutable_adapter());
  // Only the CPU computes in FP32.
  if (full.precision().compute() == "fp32" && full.resources().device() == "auto") {
    full.mutable_resources()->set_device("cpu");
  }
  return full;
}

}  // namespace octet
