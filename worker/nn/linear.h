#pragma once

#include <string>
#include <vector>

#include "worker/nn/value.h"

namespace octet::nn {

// One nn.Linear of the checkpoint.
struct Projection {
  std::string name;
  int64_t outputs = 0;
};

struct LinearOptions {
  bool bias = false;
  // What `octet plan` calls its GEMMs, such as `qkv` or `attention_out`. Empty: the last part of
  // the name.
  std::string role;
  // The checkpoint has inputs x outputs, as for GPT-2's Conv1D.
  bool stored_transposed = false;
  // From scratch, the weight's deviation is `initializer_range` times this.
  float initial_scale = 1;
};

// Up to three projections of one input, with their results side by side. They are one GEMM unless
// only some of them are frozen. Its GEMMs run in FP8 when the job's do, and each projection that
// the job targets gets an adapter.
Value Linear(const std::vector<Projection>& projections, const Value& x,
             const LinearOptions& options = {});

inline Value Linear(const std::string& name, const Value& x, int64_t outputs,
                    const LinearOptions& options = {}) {
  return Linear({{name, outputs}}, x, options);
}

// A parameter of the kind of a bias, which starts at zero. The checkpoint has it in this shape.
Tensor ZeroVector(Graph& graph, const std::string& name, const std::vector<int64_t>& shape);

}  // namespace octet::nn
