#pragma once

#include <map>
#include <utility>

#include "kernels/backend.h"
#include "kernels/cuda/attention_graph.h"
#include "kernels/cuda/stream.h"

namespace octet::cuda {

// Attention over packed samples. cuDNN reads them in place from Hopper on. On other cards they are
// copied, a few at a time, to slots of one length.
class Attention {
 public:
  Attention(Stream& stream, bool in_place);

  int64_t WorkspaceBytes(const OpLimits& limits) const;
  void Prepare(const OpLimits& limits, void* workspace);

  void Forward(const Launch& launch, const AttentionArgs& args);
  void Backward(const Launch& launch, const AttentionArgs& args, const Tensor& d_out,
                const Qkv& d_qkv);

 private:
  struct Workspace {
    int length = 0;
    // The most samples that one call of cuDNN takes.
    int batch = 0;
    SampleIndex index;
    AttentionTensors slots;
    void* cudnn = nullptr;
    int64_t cudnn_bytes = 0;
    int64_t bytes = 0;
  };

  Workspace Divide(const OpLimits& limits, void* memory) const;
  void Run(const Launch& launch, const Packing& packing, const AttentionTensors& tensors);
  void RunGraph(const Launch& launch, const Packing& packing, int first,
                const AttentionTensors& tensors);

  Stream& stream_;
  bool in_place_;
  Owned<cudnnHandle_t, cudnnDestroy> handle_;
  OpLimits limits_;
  Workspace workspace_;
  // By batch size and direction.
  std::map<std::pair<int, bool>, AttentionGraph> graphs_;
};

}  // namespace octet::cuda
