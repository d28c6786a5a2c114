#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>

namespace octet {

// The dimensions of a job's device mesh.
enum class Dimension : uint8_t { kData, kTensor, kContext, kExpert, kPipeline };
inline constexpr std::array kDimensions = {Dimension::kData, Dimension::kTensor,
                                           Dimension::kContext, Dimension::kExpert,
                                           Dimension::kPipeline};

constexpr const char* NameOf(Dimension dimension) {
  constexpr std::array kNames = {"data", "tensor", "context", "expert", "pipeline"};
  return kNames[static_cast<size_t>(dimension)];
}

template <typename T>
struct ByDimension {
  T& operator[](Dimension dimension) { return values[static_cast<size_t>(dimension)]; }
  const T& operator[](Dimension dimension) const { return values[static_cast<size_t>(dimension)]; }

  std::array<T, kDimensions.size()> values{};
};

// How many ranks share a model and a micro-batch. The job's other ranks are data parallel.
struct Parallelism {
  // The ranks that run one micro-batch.
  constexpr int ranks() const { return tensor * context * pipeline; }
  // Outside attention and the MLPs, each of so many ranks has a share of a micro-batch's rows.
  constexpr int row_shares() const { return tensor * context; }

  int tensor = 1;
  int context = 1;
  int pipeline = 1;
  // Among the ranks of one pipeline stage, whatever else they share.
  int expert = 1;
  // How many runs of layers each stage has.
  int chunks = 1;

  // NOLINTNEXTLINE(modernize-use-nullptr): it takes the generated `<=> 0` for a pointer.
  auto operator<=>(const Parallelism&) const = default;
};

}  // namespace octet
