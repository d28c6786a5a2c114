#include "kernels/cuda/attention.h"

#include <algorithm>
#include <string>

namespace octet::cuda {
namespace {

// Each batch size is a graph to compile, so there are few: empty samples fill the rest.
int BatchFor(int samples, int most) {
  int batch = 16;
  while (batch < samples) batch *= 4;
  return std::min(batch, most);
}

}  // namespace

Attention::Attention(Stream& stream, bool in_place) : stream_(stream), in_place_(in_place) {
  cudnnHandle_t handle = nullptr;
  cudnnStatus_t result = cudnnCreate(&handle);
  handle_.reset(handle);
  if (result == CUDNN_STATUS_SUCCESS) result = cudnnSetStream(handle, stream.get());
  if (result != CUDNN_STATUS_SUCCESS) stream.Fail("starting cuDNN", cudnnGetErrorString(result));
}

Attention::Workspace Attention::Divide(const OpLimits& limits, void* memory) const {
  Workspace parts;
  const auto take = [&](int64_t bytes) {
    const int64_t offset = std::exchange(parts.bytes, parts.bytes + RoundUp(bytes, 256));
    return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(memory) + offset);
  };
  const AttentionShape& shape = limits.attention;
  parts.length = RoundUp(limits.sample_length, 64);
  parts.batch = in_place_ ? limits.samples
                          : std::clamp<int64_t>(limits.rows / parts.length, 1, limits.samples);
  const int64_t rows = in_place_ ? limits.rows : int64_t{parts.batch} * parts.length;

  const auto offsets = [&] { return static_cast<int64_t*>(take((parts.batch + 1) * 8)); };
  parts.slots.index = {parts.batch, static_cast<int32_t*>(take((parts.batch + 1) * 4)),
                       offsets(),   offsets(),
                       offsets(),   offsets()};
  if (!in_place_) {
    parts.slots.qkv = take(rows * shape.qkv_width() * 2);
    parts.slots.log_sum_exp = take(rows * shape.heads * 4);
    for (void** slot : {&parts.slots.out, &parts.slots.d_out, &parts.slots.d_query}) {
      *slot = take(rows * shape.query_width() * 2);
    }
    parts.slots.d_key = take(rows * shape.kv_width() * 2);
    parts.slots.d_value = take(rows * shape.kv_width() * 2);
  }
  // Backward keeps dQ in FP32, dK and dV in BF16 for every query head, and a sum for each head.
  parts.cudnn_bytes = rows * (shape.query_width() * 8 + shape.heads * 4) + (16 << 20);
  parts.cudnn = take(parts.cudnn_bytes);
  return parts;
}

int64_t Attention::WorkspaceBytes(const OpLimits& limits) const {
  return Divide(limits, nullptr).bytes;
}

void Attention::Prepare(const OpLimits& limits, void* workspace) {
  limits_ = limits;
  workspace_ = Divide(limits, workspace);
  graphs_.clear();
}

void Attention::Run(const Launch& launch, const AttentionArgs& args, int first,
                    AttentionPointers pointers) {
  if (!stream_.status().ok()) return;
  pointers.index = workspace_.slots.index;
  if (in_place_) pointers.index.batch = BatchFor(args.packing.samples, workspace_.batch);
  const AttentionProblem problem = {limits_.attention, pointers.index.batch, workspace_.length,
                                    in_place_ ? limits_.rows : 0, pointers.d_out != nullptr};
  auto graph = graphs_.find({problem.batch, problem.backward});
  if (graph == graphs_.end()) {
    absl::StatusOr<AttentionGraph> built =
        AttentionGraph::Build(handle_.get(), problem, workspace_.cudnn_bytes);
    if (!built.ok())
      return stream_.Fail("planning attention", std::string(built.status().message()));
    graph = graphs_.emplace(std::pair(problem.batch, problem.backward), *std::move(built)).first;
  }
  IndexSamples(launch, args.shape, args.packing, first, in_place_ ? 0 : 1, pointers.index);
  const absl::Status status = graph->second.Run(handle_.get(), pointers, workspace_.cudnn);
  if (!status.ok()) stream_.Fail("running attention", std::string(status.message()));
}

void Attention::Forward(const Launch& launch, const AttentionArgs& args) {
  if (const int64_t padding = args.out.rows - args.packing.tokens; padding > 0) {
    const Tensor spare = args.out.Rows(args.packing.tokens, padding);
    stream_.Check(cudaMemsetAsync(spare.data, 0, spare.bytes(), launch.stream), "clearing memory");
  }
  if (in_place_) {
    return Run(launch, args, 0, {{}, args.qkv.data, args.out.data, args.log_sum_exp.data});
  }
  const AttentionPointers& slots = workspace_.slots;
  for (int first = 0; first < args.packing.samples; first += workspace_.batch) {
    const PaddedBatch batch = {args.packing, first, workspace_.batch, workspace_.length};
    Pad(launch, batch, args.qkv, slots.qkv);
    Run(launch, args, first, {{}, slots.qkv, slots.out, slots.log_sum_exp});
    Unpad(launch, batch, slots.out, args.out);
    Unpad(launch, batch, slots.log_sum_exp, args.log_sum_exp);
  }
}

void Attention::Backward(const Launch& launch, const AttentionArgs& args, const Tensor& d_out,
                         const QkvGradient& d_qkv) {
  if (in_place_) {
    return Run(launch, args, 0,
               {{},
                args.qkv.data,
                args.out.data,
                args.log_sum_exp.data,
                d_out.data,
                d_qkv.query.data,
                d_qkv.key.data,
                d_qkv.value.data});
  }
  const AttentionPointers& slots = workspace_.slots;
  for (int first = 0; first < args.packing.samples; first += workspace_.batch) {
    const PaddedBatch batch = {args.packing, first, workspace_.batch, workspace_.length};
    Pad(launch, batch, args.qkv, slots.qkv);
    Pad(launch, batch, args.out, slots.out);
    Pad(launch, batch, args.log_sum_exp, slots.log_sum_exp);
    Pad(launch, batch, d_out, slots.d_out);
    Run(launch, args, first, slots);
    Unpad(launch, batch, slots.d_query, d_qkv.query);
    Unpad(launch, batch, slots.d_key, d_qkv.key);
    Unpad(launch, batch, slots.d_value, d_qkv.value);
  }
}

}  // namespace octet::cuda
