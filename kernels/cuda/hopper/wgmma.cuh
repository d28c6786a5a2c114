#pragma once

#include "kernels/cuda/hopper/instructions.cuh"

// The warpgroup's asynchronous matrix product (wgmma), and the layouts of its factors and its sums.

namespace octet::cuda::hopper {

// The bytes that one wgmma sums over.
inline constexpr int kStepBytes = 32;
inline constexpr int kStepHalves = kStepBytes / 2;
inline constexpr int kGroupRows = 64;
inline constexpr int kWarpRows = 16;
// A matrix of 16 bits lies in shared memory in strips of kRowHalves columns.
inline constexpr int kSquareBytes = kGroupRows * kRowBytes;
inline constexpr int kWarpStripBytes = kWarpRows * kRowBytes;
// A vector is a thread's share of 16 columns, as ldmatrix and stmatrix move them.
inline constexpr int kStripVectors = kRowHalves / 16;

// Of this lane's row of a vector, among the warp's rows of a strip.
__device__ inline uint32_t OffsetOfVector(int vector) {
  return SwizzledOffset(Lane() % kWarpRows, 2 * vector + Lane() / kWarpRows);
}

template <typename Half>
__device__ Packed<Half> LoadVector(uint32_t warp_strip, int vector) {
  const uint4 pairs = LoadMatrices(warp_strip + OffsetOfVector(vector));
  return {pairs.x, pairs.y, pairs.z, pairs.w};
}

template <typename Half>
__device__ void StoreVector(uint32_t warp_strip, int vector, const Packed<Half>& packed) {
  const auto& [pairs] = packed;
  StoreMatrices(warp_strip + OffsetOfVector(vector), {pairs[0], pairs[1], pairs[2], pairs[3]});
}

// Describes one step of a factor to wgmma. Its strips are so many bytes apart. The sum runs along
// its rows, or down its columns if it is transposed.
__device__ inline uint64_t Descriptor(uint32_t address, bool transposed, int step,
                                      uint64_t strip_bytes = kSquareBytes) {
  constexpr uint64_t kEightRows = 8 * kRowBytes;
  constexpr uint64_t kSwizzle = uint64_t{1} << 62;
  constexpr int kRowSteps = kRowBytes / kStepBytes;
  const uint64_t first = (address & 0x3ffff) >> 4 | (transposed ? strip_bytes : 16) >> 4 << 16 |
                         kEightRows >> 4 << 32 | kSwizzle;
  if (transposed) return first + step * kStepHalves * kRowBytes / 16;
  return first + (step / kRowSteps * strip_bytes + step % kRowSteps * kStepBytes) / 16;
}

#define OCTET_32_REGISTERS                                               \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15" \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define OCTET_64_REGISTERS                                                           \
  OCTET_32_REGISTERS                                                                 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define OCTET_128_REGISTERS                                                                      \
  OCTET_64_REGISTERS                                                                             \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"             \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"             \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, " \
  "%127"
#define OCTET_4_SUMS(i) \
  "+f"(values[i]), "+f"(values[i + 1]), "+f"(values[i + 2]), "+f"(values[i + 3])
#define OCTET_16_SUMS(i) \
  OCTET_4_SUMS(i), OCTET_4_SUMS(i + 4), OCTET_4_SUMS(i + 8), OCTET_4_SUMS(i + 12)
#define OCTET_32_SUMS(i) OCTET_16_SUMS(i), OCTET_16_SUMS(i + 16)
#define OCTET_64_SUMS(i) OCTET_32_SUMS(i), OCTET_32_SUMS(i + 32)
#define OCTET_128_SUMS(i) OCTET_64_SUMS(i), OCTET_64_SUMS(i + 64)
// It takes `count` of a thread's sums from `first` on, and `inputs` names the operands after them.
#define OCTET_WGMMA(count, first, shape, inputs, ...)                                  \
  asm volatile("wgmma.mma_async.sync.aligned.m64" shape " {" OCTET_##count##_REGISTERS \
               "}, " inputs ";"                                                        \
               : OCTET_##count##_SUMS(first)                                           \
               : __VA_ARGS__)

// A thread's share of a warpgroup's 64 x kCols sums. A warp has 16 rows. Of each 8 columns a thread
// has two, first in the row `lane / 4` and then 8 rows below.
template <int kCols>
struct Sums {
  static constexpr int kCount = kCols / 2;
  static constexpr int kVectors = kCount / kVector;

  // Starts to add one step of a product, or to replace the sums with it. The right factor is E4M3
  // if the left one is FP8. The sums may be those of several narrower products, as its `kPart`.
  template <DType kLeft, bool kLeftTransposed, bool kRightTransposed, bool kAdds = true,
            int kWidth = kCols, int kPart = 0>
  __device__ void Multiply(uint64_t left, uint64_t right) {
    using enum DType;
    constexpr int kFirst = kPart * kWidth / 2;
#define OCTET_INPUTS \
  "l"(left), "l"(right), "n"(int{kAdds}), "n"(int{kLeftTransposed}), "n"(int{kRightTransposed})
#define OCTET_IN_FORMAT(count, width, inputs, layouts)                                   \
  if constexpr (kLeft == kBF16) {                                                        \
    OCTET_WGMMA(count, kFirst, width "k16.f32.bf16.bf16", inputs layouts, OCTET_INPUTS); \
  } else if constexpr (kLeft == kF16) {                                                  \
    OCTET_WGMMA(count, kFirst, width "k16.f32.f16.f16", inputs layouts, OCTET_INPUTS);   \
  } else if constexpr (kLeft == kE4M3) {                                                 \
    OCTET_WGMMA(count, kFirst, width "k32.f32.e4m3.e4m3", inputs, OCTET_INPUTS);         \
  } else {                                                                               \
    OCTET_WGMMA(count, kFirst, width "k32.f32.e5m2.e4m3", inputs, OCTET_INPUTS);         \
  }
    if constexpr (kWidth == 64) {
      OCTET_IN_FORMAT(32, "n64", "%32, %33, %34, 1, 1", ", %35, %36")
    } else if constexpr (kWidth == 128) {
      OCTET_IN_FORMAT(64, "n128", "%64, %65, %66, 1, 1", ", %67, %68")
    } else {
      OCTET_IN_FORMAT(128, "n256", "%128, %129, %130, 1, 1", ", %131, %132")
    }
#undef OCTET_IN_FORMAT
#undef OCTET_INPUTS
  }

  // The same with a vector of other sums on the left, and a transposed factor on the right.
  __device__ void Multiply(const Packed<Bf16>& left, uint64_t right) {
    static_assert(kCols <= 128);
#define OCTET_INPUTS \
  "r"(left.pairs[0]), "r"(left.pairs[1]), "r"(left.pairs[2]), "r"(left.pairs[3]), "l"(right)
    if constexpr (kCols == 64) {
      OCTET_WGMMA(32, 0, "n64k16.f32.bf16.bf16", "{%32, %33, %34, %35}, %36, 1, 1, 1, 1",
                  OCTET_INPUTS);
    } else {
      OCTET_WGMMA(64, 0, "n128k16.f32.bf16.bf16", "{%64, %65, %66, %67}, %68, 1, 1, 1, 1",
                  OCTET_INPUTS);
    }
#undef OCTET_INPUTS
  }

  // Products go between these two, and are then one group.
  __device__ void Begin() {
    Pin();
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  }
  __device__ void Commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

  // Until all but the warpgroup's last so many groups are done.
  template <int kPending>
  __device__ void Await() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
    Pin();
  }

  // Keeps the compiler from moving its own use of the sums past this point.
  __device__ void Pin() {
#pragma unroll
    for (int i = 0; i < kCount; i += 32) asm volatile("" : OCTET_32_SUMS(i));
  }

  __device__ Floats Vector(int index) const {
    return EachOf([&](int j) { return values[index * kVector + j]; });
  }

  float values[kCount];
};

#undef OCTET_WGMMA
#undef OCTET_128_SUMS
#undef OCTET_64_SUMS
#undef OCTET_32_SUMS
#undef OCTET_16_SUMS
#undef OCTET_4_SUMS
#undef OCTET_128_REGISTERS
#undef OCTET_64_REGISTERS
#undef OCTET_32_REGISTERS

}  // namespace octet::cuda::hopper
