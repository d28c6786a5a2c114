#pragma once

#include <map>
#include <string>
#include <vector>

namespace octet {

// The spec's fields that take one of a few words, by dotted name. The words are in lower case.
inline const std::map<std::string, std::vector<std::string>>& ChoiceFields() {
  static const std::map<std::string, std::vector<std::string>> fields = {
      {"adapter.base", {"auto", "fp32", "bf16", "fp16", "fp8", "int8", "nf4"}},
      {"memory.offload.activations", {"auto", "none", "host", "disk"}},
      {"memory.offload.optimizer", {"auto", "none", "host"}},
      {"memory.offload.weights", {"auto", "none", "host"}},
      {"memory.recompute", {"auto", "none", "selective", "full"}},
      {"objective.kind", {"auto", "causal_lm", "masked_lm", "dpo"}},
      {"optimizer.schedule", {"constant", "linear", "cosine", "wsd"}},
      {"precision.communication", {"auto", "fp32", "bf16", "fp8"}},
      {"precision.compute", {"auto", "fp32", "bf16", "fp16", "fp8"}},
      {"precision.fp8.format", {"hybrid", "e4m3"}},
      {"precision.fp8.glu_inputs", {"auto", "bf16", "fp8"}},
      {"precision.fp8.scaling", {"auto", "current", "delayed"}},
      {"precision.gradients", {"auto", "fp32", "bf16", "fp8"}},
      {"precision.level", {"o1", "o2", "o3"}},
      {"precision.moments", {"auto", "fp32", "bf16", "fp8", "int8"}},
      {"precision.weights", {"auto", "fp32", "bf16", "fp16"}},
      {"resources.device", {"auto", "cuda", "cpu"}},
      {"sharding.strategy",
       {"auto", "no_shard", "shard_optimizer", "shard_grad_op", "full_shard", "hybrid_shard",
        "hybrid_shard_zero2"}},
  };
  return fields;
}

}  // namespace octet
