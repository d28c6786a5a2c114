#pragma once

#include <functional>
#include <memory>
#include <span>

#include "kernels/device/quantized.h"
#include "worker/checkpoint/pretrained.h"
#include "worker/graph/slice.h"

// A QuantizedMatrix of a given form, made on the host for one parameter at a time.

namespace octet {

struct HostQuantized {
  std::span<const uint8_t> bytes() const {
    return {matrix.codes(), static_cast<size_t>(matrix.bytes())};
  }

  QuantizedMatrix matrix;
  std::shared_ptr<void> memory;
};

// Fills `values` from value `begin` of a part. It is called from several threads.
using ReadPart = std::function<void(const ParameterPart&, int64_t begin, std::span<float> values)>;

HostQuantized QuantizeParameter(const QuantizedMatrix& form, const Parameter& parameter,
                                const ReadPart& read);
// With the very codes and scales of a checkpoint that is quantised to the form's format.
HostQuantized CopyQuantized(const QuantizedMatrix& form, const Parameter& parameter,
                            const PretrainedWeights& source);
// A slice of a matrix, with the same values. `own` has blocks that lie within those of
// `whole`.
HostQuantized SliceQuantized(const QuantizedMatrix& whole, const Slice& slice,
                             const QuantizedMatrix& own);

}  // namespace octet
