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
  parts.length = RoundUp(limits.sample_length, 128);
  parts.batch = in_place_ ? limits.samples
                          : std::clamp<int64_t>(limits.rows / parts.length, 1, limits.samples);
  const int64_t rows = in_place_ ? limits.rows : int64_t{parts.batch} * parts.length;

  const auto offsets = [&] { return static_cast<int64_t*>(take((parts.batch + 1) * 8)); };
  parts.index = {parts.batch, static_cast<int32_t*>(take((parts.batch + 1) * 4)), offsets(),
                 offsets(), offsets()};
  if (!in_place_) {
    for (const int id : {kQuery, kOut, kDOut, kDQuery})
      parts.slots[id].data = take(rows * shape.query_width() * 2);
    for (const int id : {kKey, kValue, kDKey, kDValue})
      parts.slots[id].data = take(rows * shape.kv_width() * 2);
    parts.slots[kLogSumExp].data = take(rows * shape.heads * 4);
  }
  // Backward takes FP32 room for dQ, dK and dV of every query head, and for a sum in each head.
  parts.cudnn_bytes = rows * (3 * shape.query_width() + shape.heads) * 4 + (16 << 20);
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

void Attention::Forward(const Launch& launch, const AttentionArgs& args) {
  if (const int64_t padding = args.out.rows - args.packing.tokens; padding > 0) {
    const Tensor spare = args.out.Rows(args.packing.tokens, padding);
    stream_.Check(cudaMemsetAsync(spare.data, 0, spare.bytes(), launch.stream), "clearing memory");
  }
  Run(launch, args.packing,
      {args.qkv.query, args.qkv.key, args.qkv.value, args.out, args.log_sum_exp});
}

void Attention::Backward(const Launch& launch, const AttentionArgs& args, const Tensor& d_out,
                         const Qkv& d_qkv) {
  Run(launch, args.packing,
      {args.qkv.query, args.qkv.key, args.qkv.value, args.out, args.log_sum_exp, d_out, d_qkv.query,
       d_qkv.key, d_qkv.value});
}

void Attention::Run(const Launch& launch, const Packing& packing, const AttentionTensors& tensors) {
  if (in_place_) return RunGraph(launch, packing, 0, tensors);

  const int first_output = tensors[kDOut] ? kDQuery : kOut;
  const int end = tensors[kDOut] ? kDValue + 1 : kDOut;
  AttentionTensors slots;
  std::copy_n(workspace_.slots.begin(), end, slots.begin());
  for (int first = 0; first < packing.samples; first += workspace_.batch) {
    const PaddedBatch batch = {packing, first, workspace_.batch, workspace_.length};
    for (int id = 0; id < first_output; ++id) Pad(launch, batch, tensors[id], slots[id].data);
    RunGraph(launch, packing, first, slots);
    for (int id = first_output; id < end; ++id) Unpad(launch, batch, slots[id].data, tensors[id]);
  }
}

void Attention::RunGraph(const Launch& launch, const Packing& packing, int first,
                         const AttentionTensors& tensors) {
  if (!stream_.status().ok()) return;
  SampleIndex index = workspace_.index;
  if (in_place_) index.batch = BatchFor(packing.samples, workspace_.batch);
  const AttentionProblem problem = {limits_.attention, index.batch, workspace_.length,
                                    in_place_ ? limits_.rows : 0,
                                    static_cast<bool>(tensors[kDOut])};
  auto graph = graphs_.find({problem.batch, problem.backward});
  if (graph == graphs_.end()) {
    absl::StatusOr<AttentionGraph> built =
        AttentionGraph::Build(handle_.get(), problem, workspace_.cudnn_bytes);
    if (!built.ok())
      return stream_.Fail("planning attention", std::string(built.status().message()));
    graph = graphs_.emplace(std::pair(problem.batch, problem.backward), *std::move(built)).first;
  }
  IndexSamples(launch, limits_.attention, packing, first, in_place_ ? 0 : 1, index);
  const absl::Status status = graph->second.Run(handle_.get(), index, tensors, workspace_.cudnn);
  if (!status.ok()) stream_.Fail("running attention", std::string(status.message()));
}

}  // namespace octet::cuda
