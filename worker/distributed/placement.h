#pragma once

#include <array>
#include <vector>

#include "kernels/device/shard.h"
#include "worker/distributed/mesh_place.h"
#include "worker/distributed/strategy.h"
#include "worker/graph/parameter.h"
#include "worker/graph/precision.h"

namespace octet {

// Where a parameter rests on one rank, and what it travels in.
struct Placement {
  int64_t rows = 0;
  int64_t cols = 0;
  // As Parameter's.
  bool is_replicated = false;
  bool trained = true;
  int layer = 0;
  // Its GEMMs run in FP8.
  bool fp8 = false;
  // With the zeros that make all shards equal.
  int64_t padded = 0;
  // A depth that has one shard is kWhole here.
  Sharding depths;
  // Of the master weights, and of the working copy that is gathered and that GEMMs read.
  DType master = DType::kF32;
  DType working = DType::kF32;
  // Of the sum over micro-batches.
  DType gradient = DType::kF32;
  // Whether the working copy with the gradient, and a master that is apart from it, rest on the
  // host.
  bool offloads_working = false;
  bool offloads_master = false;
  // Between ranks.
  DType weight_format = DType::kF32;
  DType gradient_format = DType::kF32;
  // By depth: the position of this rank's shard, and its padded length.
  std::array<int64_t, kOverAll + 1> offsets{};
  std::array<int64_t, kOverAll + 1> lengths{};
  // The form of a quantised matrix, without its memory. All else then describes its bytes, which
  // are sharded, gathered and offloaded as one row of 32-bit words.
  QuantizedMatrix quantized;

  int64_t size() const { return rows * cols; }
  Tensor Shaped(const Tensor& whole) const { return whole.Shaped(rows, cols); }
  // This rank's shard at the depth `to`, inside `tensor`, which is its shard at the lesser `from`.
  Shard ShardIn(const Tensor& tensor, Depth from, Depth to) const;
};

// Which training state rests in host memory.
struct Offload {
  // The moments, and the weights that only the optimizer reads.
  bool optimizer = false;
  // The layers' matrices as GEMMs read them, and their gradients.
  bool weights = false;
};

// The form of a whole matrix under this base, without memory. Absent if it is not quantised.
QuantizedMatrix QuantizedForm(const Parameter& parameter, const BaseFormat& base);

// A strategy applied to a model. Vectors and routers are small, and stay whole and FP32. The
// embedding and the head are the largest tensors and would need buffers of their own to be gathered
// into, so only their optimizer state is sharded; they never travel in FP8. Adapters are small, and
// rest as those two do. A frozen parameter has only its weights.
struct Placements {
  Placements(const ParameterTable& table, const ReplicaSet& set, const Precision& formats,
             const Sharding& sharding, const Offload& offload = {});
  // Of a model that is not split.
  Placements(const ParameterTable& table, const Precision& formats, const Sharding& sharding,
             const DeviceMesh& shape, int rank)
      : Placements(table, ReplicaSet::OfAll(table, shape, rank), formats, sharding) {}

  // The most bytes that one tensor has as it travels.
  int64_t LargestMessageBytes() const;

  Precision precision;
  DeviceMesh mesh;
  // In the order of the set's members. Their places here are what ShardedWeights knows them by.
  std::vector<Placement> all;
};

}  // namespace octet
