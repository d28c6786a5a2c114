#include "worker/checkpoint/quantize.h"

#include <algorithm>
#include <vector>

#include "kernels/device/host_memory.h"

namespace octet {
namespace {

constexpr int64_t kChunkValues = 1 << 16;

// A matrix in the making, whose codes each have a byte of their own. Its memory is in huge pages
// and is left for the threads to touch first, since one thread would take longer than all the
// quantising.
struct Unpacked {
  explicit Unpacked(const QuantizedMatrix& matrix)
      : form(matrix),
        memory(MapHostMemory(matrix.bytes()).value()),
        nibbles(matrix.format == CodeFormat::kNf4 ? MapHostMemory(matrix.size() + 1).value()
                                                  : nullptr) {
    form.data = memory.get();
    codes = static_cast<uint8_t*>(nibbles ? nibbles.get() : form.data);
    scales = form.scales();
  }

  HostQuantized Pack() const {
    const int64_t pairs = nibbles ? DivideUp(form.size(), 2) : 0;
    const uint8_t* from = codes;
    uint8_t* to = form.codes();
#pragma omp parallel for simd if (parallel : pairs > kChunkValues)
    for (int64_t i = 0; i < pairs; ++i) to[i] = from[2 * i] << 4 | from[2 * i + 1];
    return {form, memory};
  }

  QuantizedMatrix form;
  std::shared_ptr<void> memory;
  std::shared_ptr<void> nibbles;
  uint8_t* codes = nullptr;
  float* scales = nullptr;
};

// Calls visit(position in the parameter, values) for chunks of whole units, in parallel.
template <typename Visit>
void ForEachChunk(const Parameter& parameter, int64_t unit, const ReadPart& read, Visit visit) {
  const int64_t chunk = RoundUp(kChunkValues, unit);
  for (const ParameterPart& part : parameter.parts) {
    const int64_t size = part.size();
#pragma omp parallel for if (size > chunk)
    for (int64_t begin = 0; begin < size; begin += chunk) {
      std::vector<float> values(std::min(chunk, size - begin));
      read(part, begin, values);
      visit(part.offset + begin, std::span<const float>(values));
    }
  }
}

float Amax(std::span<const float> values, float floor = 0) {
  return LargestMagnitude(values.data(), std::ssize(values), floor);
}

void QuantizeWithOneScale(const Parameter& parameter, const ReadPart& read, Unpacked& out) {
  float amax = 0;
  ForEachChunk(parameter, 1, read, [&](int64_t, std::span<const float> values) {
    const float own = Amax(values);
#pragma omp critical
    amax = Amax({&own, 1}, amax);
  });
  const float scale = *out.scales = QuantizationScale(out.form.format, amax);
  ForEachChunk(parameter, 1, read, [&](int64_t position, std::span<const float> values) {
    Quantize(out.form.format, values, scale, &out.codes[position]);
  });
}

void QuantizeInBlocks(const Parameter& parameter, const ReadPart& read, Unpacked& out) {
  const QuantizedMatrix& form = out.form;
  const int64_t unit = form.format == CodeFormat::kNf4 ? kNf4Block : form.block;
  ForEachChunk(parameter, unit, read, [&](int64_t position, std::span<const float> values) {
    for (int64_t first = 0; first < std::ssize(values); first += unit) {
      const auto block = values.subspan(first, std::min(unit, std::ssize(values) - first));
      const float scale = QuantizationScale(form.format, Amax(block));
      Quantize(form.format, block, scale, &out.codes[position + first]);
      std::fill_n(&out.scales[(position + first) / form.block], block.size() / form.block, scale);
    }
  });
}

}  // namespace

HostQuantized QuantizeParameter(const QuantizedMatrix& form, const Parameter& parameter,
                                const ReadPart& read) {
  Unpacked out(form);
  (form.is_fp8_operand() ? QuantizeWithOneScale : QuantizeInBlocks)(parameter, read, out);
  return out.Pack();
}

HostQuantized CopyQuantized(const QuantizedMatrix& form, const Parameter& parameter,
                            const PretrainedWeights& source) {
  Unpacked out(form);
  for (const ParameterPart& part : parameter.parts) {
    const QuantizedTensor& stored = source.Quantized(part);
    const int64_t size = part.size();
#pragma omp parallel for if (size > kChunkValues)
    for (int64_t first = 0; first < size; first += form.block) {
      out.scales[(part.offset + first) / form.block] = stored.ScaleAt(first);
      for (int64_t i = first; i < first + form.block; ++i)
        out.codes[part.offset + i] = stored.CodeAt(i);
    }
  }
  return out.Pack();
}

HostQuantized SliceQuantized(const QuantizedMatrix& whole, const Slice& slice,
                             const QuantizedMatrix& own) {
  Unpacked out(own);
  slice.ForEachRun(0, slice.size(), [&](int64_t at, int64_t source, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      out.codes[at + i] = whole.format == CodeFormat::kNf4 ? NibbleAt(whole.codes(), source + i)
                                                           : whole.codes()[source + i];
    }
    for (int64_t first = RoundUp(at, own.block); first < at + count; first += own.block)
      out.scales[first / own.block] = whole.scales()[(source + first - at) / whole.block];
  });
  return out.Pack();
}

}  // namespace octet
