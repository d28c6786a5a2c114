#pragma once

#include <cudnn.h>

#include <array>
#include <memory>

#include "absl/status/statusor.h"
#include "kernels/cuda/attention_layout.h"
#include "kernels/ops/attention.h"

namespace cudnn_frontend::graph {
class Graph;
}

namespace octet::cuda {

struct AttentionProblem {
  ops::AttentionSettings settings;
  int batch = 0;
  int length = 0;
  // The rows of a packed buffer. 0: each sample has a slot of `length` rows.
  int64_t packed_rows = 0;
  bool backward = false;
  DType dtype = DType::kBF16;
  bool deterministic = false;
  // Every sample fills its slot, so no lengths are given. cuDNN is faster then.
  bool full = false;

  auto operator<=>(const AttentionProblem&) const = default;
};

// The tensors of a graph, in the order of `AttentionTensors`. Forward has the first five.
enum AttentionTensor { kQuery, kKey, kValue, kOut, kLogSumExp, kDOut, kDQuery, kDKey, kDValue };
using AttentionTensors = std::array<Tensor, kDValue + 1>;

// One direction of cuDNN's attention, compiled for fixed sizes; the lengths are data. This class
// keeps the frontend's slow headers and its exceptions in one file.
class AttentionGraph {
 public:
  static absl::StatusOr<AttentionGraph> Build(cudnnHandle_t handle, const AttentionProblem& problem,
                                              int64_t workspace_bytes);

  absl::Status Run(cudnnHandle_t handle, const SampleIndex& index, const AttentionTensors& tensors,
                   void* workspace) const;

 private:
  std::shared_ptr<cudnn_frontend::graph::Graph> graph_;
};

}  // namespace octet::cuda
