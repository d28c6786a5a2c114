#pragma once

#include <map>

#include "kernels/cuda/attention_graph.h"
#include "kernels/cuda/stream.h"

namespace octet::cuda {

// Attention over packed samples. cuDNN reads them in place from Hopper on. On other cards, samples
// of about the same length are copied to slots of that length, a batch at a time.
class AttentionRunner {
 public:
  explicit AttentionRunner(Stream& stream);

  void Prepare(const OpLimits& limits, const AttentionWorkspace& sizes, void* workspace);

  // Backward, if `tensors` has the output's gradient.
  void Run(const Launch& launch, const ops::Attention& op, const AttentionTensors& tensors);
  // Backward without cuDNN. False if no kernel takes the op.
  bool TryOwnKernel(const Launch& launch, const ops::AttentionBackward& op) const;

 private:
  bool AreFull(const ops::Attention& op) const;
  void RunPadded(const Launch& launch, const ops::Attention& op, const AttentionTensors& tensors,
                 PaddedBatch batch);
  void RunGraph(const ops::Attention& op, int length, bool full, const SampleIndex& index,
                const AttentionTensors& tensors);

  Stream& stream_;
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
  OpLimits limits_;
  AttentionWorkspace sizes_;
  SampleIndex index_;
  AttentionTensors slots_;
  void* cudnn_workspace_ = nullptr;
  std::map<AttentionProblem, AttentionGraph> graphs_;
};

}  // namespace octet::cuda
