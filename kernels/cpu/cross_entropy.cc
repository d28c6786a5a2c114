#include "kernels/ops/cross_entropy.h"

#include <algorithm>
#include <vector>

#include "kernels/cpu/softmax.h"
#include "kernels/ops/cast.h"

namespace octet::cpu {
namespace {

void CrossEntropy(const ops::CrossEntropy& args) {
  const Tensor& logits = args.logits;
  const Tensor& gradient = args.codes ? args.codes.values : logits;
  const float factor = args.loss_scale * (args.codes ? args.codes.scale->scale : 1);
#pragma omp parallel
  {
    std::vector<float> values(logits.cols);
#pragma omp for
    for (int64_t row = 0; row < logits.rows; ++row) {
      const int32_t label = args.labels.as<int32_t>()[row];
      const int64_t live = label < 0 ? 0 : args.vocab_size;
      float loss = 0;
      if (label >= 0) {
        Decode(logits.dtype, logits.Rows(row, 1).data, live, values.data());
        const float chosen = values[label];
        loss = Softmax(values.data(), live) - chosen;
        values[label] -= 1;
        const float scale = factor * (args.weights ? args.weights.as<float>()[row] : 1);
        for (int64_t i = 0; i < live; ++i) values[i] *= scale;
      }
      args.losses.as<float>()[row] = loss;
      std::fill(values.begin() + live, values.end(), 0.0F);
      if (args.write_gradient)
        Encode(values.data(), logits.cols, gradient.dtype, gradient.Rows(row, 1).data);
    }
  }
  if (args.codes.transposed) Run(ops::TransposeFp8{gradient, args.codes.transposed});
}

const bool kRegistered = Kernels::Register(CrossEntropy);

}  // namespace
}  // namespace octet::cpu
