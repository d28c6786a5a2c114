#pragma once

#include <functional>
#include <span>
#include <vector>

#include "kernels/device/quantized.h"
#include "worker/checkpoint/pretrained.h"
#include "worker/graph/slice.h"

// The bytes of a QuantizedMatrix of a given form, made on the host for one parameter at a time.

namespace octet {

// Fills `values` from value `begin` of a part. It is called from several threads.
using ReadPart = std::function<void(const ParameterPart&, int64_t begin, std::span<float> values)>;

std::vector<uint8_t> QuantizeParameter(const QuantizedMatrix& form, const Parameter& parameter,
                                       const ReadPart& read);
// With the very codes and scales of a checkpoint that is quantised to the form's format.
std::vector<uint8_t> CopyQuantized(const QuantizedMatrix& form, const Parameter& parameter,
                                   const PretrainedWeights& source);
// The bytes of a slice of a matrix, with the same values. `own` has blocks that lie within those of
// `whole`.
std::vector<uint8_t> SliceQuantized(const QuantizedMatrix& whole, const Slice& slice,
                                    const QuantizedMatrix& own);

}  // namespace octet
