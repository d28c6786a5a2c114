#pragma once

#include <cuda.h>

#include "kernels/cuda/vector.cuh"

// Hopper's asynchronous instructions, as the PTX manual names them: mbarrier, the tensor memory
// accelerator (TMA) and the warpgroup's matrix product (wgmma). Addresses are in shared memory.
// Every tile there has rows of 128 bytes, in the 128-byte swizzle.

namespace octet::cuda::hopper {

inline constexpr int kRowBytes = 128;
inline constexpr int kWarpgroup = 4 * kWarp;

// Of the 16 bytes with this number, in a tile that starts at a multiple of 1,024.
__device__ inline uint32_t SwizzledOffset(int row, int chunk) {
  return row * kRowBytes + (chunk ^ row % 8) * 16;
}

__device__ inline void SyncCluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Barrier 0 is the block's.
__device__ inline void SyncWarpgroup(int warpgroup) {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + warpgroup), "n"(kWarpgroup) : "memory");
}

struct Barrier {
  __device__ void Init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }
  // Arrives, and has the phase last until copies have brought so many bytes.
  __device__ void Expect(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  // At this barrier's place in a block of the cluster.
  __device__ void ArriveIn(int block) const {
    asm volatile(
        "{.reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
        "mbarrier.arrive.shared::cluster.b64 _, [remote];}" ::"r"(address),
        "r"(block)
        : "memory");
  }
  __device__ void Wait(int parity) const {
    asm volatile(
        "{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;"
        "@!done bra again;}" ::"r"(address),
        "r"(parity)
        : "memory");
  }

  uint32_t address;
};

// What lies outside the matrix arrives as zeros.
__device__ inline void LoadTile(uint32_t to, const CUtensorMap& map, int row, int col,
                                Barrier arrival) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3}], [%4];" ::"r"(to),
      "l"(&map), "r"(col), "r"(row), "r"(arrival.address)
      : "memory");
}

// The same into both blocks of a cluster of two.
__device__ inline void LoadTileForBoth(uint32_t to, const CUtensorMap& map, int row, int col,
                                       Barrier arrival) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(col), "r"(row), "r"(arrival.address), "h"(uint16_t{3})
      : "memory");
}

// Each thread that wrote a tile calls this before the barrier that precedes StoreTile.
__device__ inline void FenceForTma() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void StoreTile(uint32_t from, const CUtensorMap& map, int row, int col) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%1, {%2, %3}], [%0];"
      "cp.async.bulk.commit_group;" ::"r"(from),
      "l"(&map), "r"(col), "r"(row)
      : "memory");
}

// Until all but so many of this thread's stores have read their tiles.
template <int kPending>
__device__ void AwaitStores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

// Four 8 x 8 matrices of 16 bits. Each lane gives the address of one row.
__device__ inline uint4 LoadMatrices(uint32_t address) {
  uint4 pairs;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs.x), "=r"(pairs.y), "=r"(pairs.z), "=r"(pairs.w)
               : "r"(address)
               : "memory");
  return pairs;
}

__device__ inline uint4 LoadMatricesTransposed(uint32_t address) {
  uint4 pairs;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(pairs.x), "=r"(pairs.y), "=r"(pairs.z), "=r"(pairs.w)
               : "r"(address)
               : "memory");
  return pairs;
}

__device__ inline void StoreMatrices(uint32_t address, uint4 pairs) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0, %1, %2, %3};" ::"r"(pairs.x),
               "r"(pairs.y), "r"(pairs.z), "r"(pairs.w), "r"(address)
               : "memory");
}

__device__ inline uint4 LoadShared(uint32_t address) {
  return *static_cast<const uint4*>(__cvta_shared_to_generic(address));
}

__device__ inline void StoreShort(uint32_t address, uint16_t value) {
  *static_cast<uint16_t*>(__cvta_shared_to_generic(address)) = value;
}

// Describes a factor to wgmma. A transposed one is several tiles side by side, so many bytes apart.
__device__ inline uint64_t Descriptor(uint32_t address, uint64_t tile_bytes = 16) {
  constexpr uint64_t kEightRows = 8 * kRowBytes;
  constexpr uint64_t kSwizzle = uint64_t{1} << 62;
  return (address & 0x3ffff) >> 4 | tile_bytes >> 4 << 16 | kEightRows >> 4 << 32 | kSwizzle;
}

#define OCTET_SUM_REGISTERS                                                                   \
  "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, "    \
  "%19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, "     \
  "%36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, "     \
  "%53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, "     \
  "%70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, "     \
  "%87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, " \
  "%104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, "      \
  "%118, %119, %120, %121, %122, %123, %124, %125, %126, %127}"
#define OCTET_4_SUMS(i) \
  "+f"(values[i]), "+f"(values[i + 1]), "+f"(values[i + 2]), "+f"(values[i + 3])
#define OCTET_16_SUMS(i) \
  OCTET_4_SUMS(i), OCTET_4_SUMS(i + 4), OCTET_4_SUMS(i + 8), OCTET_4_SUMS(i + 12)
#define OCTET_64_SUMS(i) \
  OCTET_16_SUMS(i), OCTET_16_SUMS(i + 16), OCTET_16_SUMS(i + 32), OCTET_16_SUMS(i + 48)
#define OCTET_WGMMA(types, transposes)                                              \
  asm volatile("wgmma.mma_async.sync.aligned.m64n256" types " " OCTET_SUM_REGISTERS \
               ", %128, %129, 1, 1, 1" transposes ";"                               \
               : OCTET_64_SUMS(0), OCTET_64_SUMS(64)                                \
               : "l"(left), "l"(right), "n"(int{kLeftTransposed}), "n"(int{kRightTransposed}))

// A thread's share of a warpgroup's 64 x 256 sums. A warp has 16 rows. Of each 8 columns a thread
// has two, first in the row `lane / 4` and then 8 rows below.
struct Sums {
  static constexpr int kCount = 128;

  // Starts to add a product that is 32 bytes deep. The right factor is E4M3 if the left one is FP8.
  template <DType kLeft, bool kLeftTransposed, bool kRightTransposed>
  __device__ void Multiply(uint64_t left, uint64_t right) {
    if constexpr (kLeft == DType::kE4M3) OCTET_WGMMA("k32.f32.e4m3.e4m3", "");
    if constexpr (kLeft == DType::kE5M2) OCTET_WGMMA("k32.f32.e5m2.e4m3", "");
    if constexpr (kLeft == DType::kBF16) OCTET_WGMMA("k16.f32.bf16.bf16", ", %130, %131");
    if constexpr (kLeft == DType::kF16) OCTET_WGMMA("k16.f32.f16.f16", ", %130, %131");
  }

  // Products go between these two, and are then one group.
  __device__ void Begin() {
    Pin();
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  }
  __device__ void Commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

  // Until all but so many groups are done.
  template <int kPending>
  __device__ void Await() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
    Pin();
  }

  // Keeps the compiler from moving its own use of the sums past this point.
  __device__ void Pin() { asm volatile("" : OCTET_64_SUMS(0), OCTET_64_SUMS(64)); }

  float values[kCount];
};

#undef OCTET_WGMMA
#undef OCTET_64_SUMS
#undef OCTET_16_SUMS
#undef OCTET_4_SUMS
#undef OCTET_SUM_REGISTERS

}  // namespace octet::cuda::hopper
