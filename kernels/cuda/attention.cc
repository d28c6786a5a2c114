#include "kernels/cuda/attention.h"

#include <algorithm>
#include <string>

#include "kernels/cuda/hopper/attention.h"
#include "kernels/device/arena.h"

namespace octet::cuda {
namespace {

// Each batch size is a graph to compile, so there are few: spare entries fill the rest.
int BatchFor(int samples, int least, int most) {
  int batch = least;
  while (batch < samples) batch *= 4;
  return std::min(batch, most);
}

void Forward(const Launch& launch, const ops::Attention& op) {
  if (const int64_t padding = op.out.rows - op.packing.tokens; padding > 0) {
    const Tensor spare = op.out.Rows(op.packing.tokens, padding);
    cudaMemsetAsync(spare.data, 0, spare.bytes(), launch.stream);
  }
  launch.attention->Run(launch, op,
                        {op.qkv.query, op.qkv.key, op.qkv.value, op.out, op.log_sum_exp});
}

void Backward(const Launch& launch, const ops::AttentionBackward& op) {
  if (launch.attention->TryOwnKernel(launch, op)) return;
  const auto& [forward, d_out, d_qkv] = op;
  launch.attention->Run(launch, forward,
                        {forward.qkv.query, forward.qkv.key, forward.qkv.value, forward.out,
                         forward.log_sum_exp, d_out, d_qkv.query, d_qkv.key, d_qkv.value});
}

const bool kRegistered = Kernels::Register(Forward, Backward);

}  // namespace

AttentionRunner::AttentionRunner(Stream& stream) : stream_(stream) {
  cudnnHandle_t handle = nullptr;
  cudnnStatus_t result = cudnnCreate(&handle);
  handle_.reset(handle);
  if (result == CUDNN_STATUS_SUCCESS) result = cudnnSetStream(handle, stream.get());
  if (result != CUDNN_STATUS_SUCCESS) stream.Fail("starting cuDNN", cudnnGetErrorString(result));
}

void AttentionRunner::Prepare(const OpLimits& limits, const AttentionWorkspace& sizes,
                              void* workspace) {
  limits_ = limits;
  sizes_ = sizes;
  Arena arena(workspace);
  const auto offsets = [&] { return static_cast<int64_t*>(arena.TakeBytes(sizes.index_bytes)); };
  index_ = {0, static_cast<int32_t*>(arena.TakeBytes(sizes.index_bytes)), offsets(), offsets(),
            offsets()};
  for (const int id : {kQuery, kOut, kDOut, kDQuery})
    slots_[id].data = arena.TakeBytes(sizes.query_bytes);
  for (const int id : {kKey, kValue, kDKey, kDValue})
    slots_[id].data = arena.TakeBytes(sizes.kv_bytes);
  slots_[kLogSumExp].data = arena.TakeBytes(sizes.statistics_bytes);
  cudnn_workspace_ = arena.TakeBytes(sizes.cudnn_bytes);
  graphs_.clear();
}

// Only samples of the longest length count as full, which keeps the graphs few.
bool AttentionRunner::AreFull(const ops::Attention& op) const {
  return !op.sums_by_row &&
         op.packing.tokens == int64_t{op.packing.samples} * limits_.sample_length;
}

bool AttentionRunner::TryOwnKernel(const Launch& launch, const ops::AttentionBackward& op) const {
  return hopper::TryRun(launch, {op, AreFull(op.forward) ? limits_.sample_length : 0,
                                 cudnn_workspace_, sizes_.cudnn_bytes});
}

void AttentionRunner::Run(const Launch& launch, const ops::Attention& op,
                          const AttentionTensors& tensors) {
  if (sizes_.packed) {
    SampleIndex index = index_;
    if (AreFull(op)) {
      index.batch = op.packing.samples;
      return RunGraph(op, limits_.sample_length, /*full=*/true, index, tensors);
    }
    index.batch = BatchFor(op.packing.samples, 16, limits_.samples);
    IndexPacked(launch, op.settings.shape, op.packing, index);
    return RunGraph(op, sizes_.length, /*full=*/false, index, tensors);
  }
  // Slots double in length, so a sample of more than half the shortest fills over half of its own.
  for (int shorter = 0; shorter < sizes_.length;) {
    const int length = std::min(std::max(kShortestSlot, 2 * shorter), sizes_.length);
    RunPadded(launch, op, tensors, {shorter, length});
    shorter = length;
  }
}

void AttentionRunner::RunPadded(const Launch& launch, const ops::Attention& op,
                                const AttentionTensors& tensors, PaddedBatch batch) {
  int samples = 0;
  for (int sample = 0; sample < op.packing.samples; ++sample) {
    const int length = op.packing.host_starts[sample + 1] - op.packing.host_starts[sample];
    samples += length > batch.shorter && length <= batch.length ? 1 : 0;
  }
  const int first_output = tensors[kDOut] ? kDQuery : kOut;
  const int end = tensors[kDOut] ? kDValue + 1 : kDOut;
  AttentionTensors slots;
  std::copy_n(slots_.begin(), end, slots.begin());
  const int most = std::min<int64_t>(sizes_.rows / batch.length, limits_.samples);
  for (; batch.skipped < samples; batch.skipped += batch.count) {
    batch.count = std::min(most, samples - batch.skipped);
    SampleIndex index = index_;
    index.batch = BatchFor(batch.count, 2, most);
    IndexPadded(launch, op.packing, batch, index);
    for (int id = 0; id < first_output; ++id)
      Pad(launch, batch, index, tensors[id], slots[id].data);
    RunGraph(op, batch.length, /*full=*/false, index, slots);
    for (int id = first_output; id < end; ++id)
      Unpad(launch, batch, index, slots[id].data, tensors[id]);
  }
}

void AttentionRunner::RunGraph(const ops::Attention& op, int length, bool full,
                               const SampleIndex& index, const AttentionTensors& tensors) {
  if (!stream_.status().ok()) return;
  AttentionProblem problem = {op.settings,
                              index.batch,
                              length,
                              sizes_.packed && !full ? limits_.rows : 0,
                              static_cast<bool>(tensors[kDOut]),
                              limits_.activations,
                              limits_.deterministic,
                              full};
  if (problem.settings.window >= length) problem.settings.window = 0;
  auto graph = graphs_.find(problem);
  if (graph == graphs_.end()) {
    absl::StatusOr<AttentionGraph> built =
        AttentionGraph::Build(handle_.get(), problem, sizes_.cudnn_bytes);
    if (!built.ok())
      return stream_.Fail("planning attention", std::string(built.status().message()));
    graph = graphs_.emplace(problem, *std::move(built)).first;
  }
  const absl::Status status = graph->second.Run(handle_.get(), index, tensors, cudnn_workspace_);
  if (!status.ok()) stream_.Fail("running attention", std::string(status.message()));
}

}  // namespace octet::cuda
