#pragma once

#include <cstdint>
#include <span>

namespace octet {

// The label of a token that is not a target.
inline constexpr int32_t kIgnoredLabel = -100;

// Numbered samples. Each has at least one target, that is a label after its first that is not
// ignored. Safe to read from many threads.
class Dataset {
 public:
  virtual ~Dataset() = default;

  virtual int64_t size() const = 0;

  // The sample's number of tokens: 2 to `seq_len`.
  virtual int32_t Length(int64_t sample) const = 0;

  // Fills the first Length(sample) places of both spans. Labels are unshifted, as transformers
  // takes them: the token at position p is trained to predict labels[p + 1].
  virtual void Read(int64_t sample, std::span<int32_t> input_ids,
                    std::span<int32_t> labels) const = 0;
};

}  // namespace octet
