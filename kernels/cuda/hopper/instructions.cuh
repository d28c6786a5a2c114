#pragma once

#include <cuda.h>
#include <dlfcn.h>

#include "kernels/cuda/vector.cuh"
#include "kernels/ops/gemm.h"

// Hopper's asynchronous instructions, as the PTX manual names them: mbarrier and the tensor memory
// accelerator (TMA). Addresses are in shared memory. A tile there has rows of 128 bytes, or of 64
// for a strip of FP8 codes, and is in the swizzle of that width.

namespace octet::cuda::hopper {

inline constexpr int kRowBytes = 128;
inline constexpr int kRowHalves = kRowBytes / 2;
inline constexpr int kSharedAlignment = 1024;
inline constexpr int kWarpgroup = 4 * kWarp;

// For tiles of so many rows. A map that the driver refuses stays empty, and fails the launch.
inline CUtensorMap MapOf(const Tensor& matrix, cuuint32_t tile_rows,
                         const ops::ColumnRange& columns = {}, cuuint32_t row_bytes = kRowBytes) {
  static const auto encode = reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(
      dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuTensorMapEncodeTiled"));
  CUtensorMap map = {};
  if (!matrix) return map;
  const cuuint32_t value_bytes = SizeOf(matrix.dtype);
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(columns.CountIn(matrix)),
                              static_cast<cuuint64_t>(matrix.rows)};
  const cuuint64_t stride = matrix.cols * value_bytes;
  const cuuint32_t tile[] = {row_bytes / value_bytes, tile_rows};
  const cuuint32_t steps[] = {1, 1};
  encode(&map, value_bytes == 1 ? CU_TENSOR_MAP_DATA_TYPE_UINT8 : CU_TENSOR_MAP_DATA_TYPE_UINT16, 2,
         matrix.Values(columns.first, 0).data, sizes, &stride, tile, steps,
         CU_TENSOR_MAP_INTERLEAVE_NONE,
         row_bytes == kRowBytes ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B,
         CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return map;
}

// Of the 16 bytes with this number, in a tile that starts at a multiple of 1,024.
template <int kBytes = kRowBytes>
__device__ uint32_t SwizzledOffset(int row, int chunk) {
  return row * kBytes + (chunk ^ row % 8 * kBytes / kRowBytes) * 16;
}

__device__ inline void SyncCluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Barrier 0 is the block's.
__device__ inline void SyncWarpgroup(int warpgroup) {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + warpgroup), "n"(kWarpgroup) : "memory");
}

// One of the further barriers, at which two warpgroups meet.
struct WarpgroupPair {
  __device__ void Sync() const {
    asm volatile("bar.sync %0, %1;" ::"r"(3 + index), "n"(2 * kWarpgroup) : "memory");
  }
  __device__ void Arrive() const {
    asm volatile("bar.arrive %0, %1;" ::"r"(3 + index), "n"(2 * kWarpgroup) : "memory");
  }

  int index;
};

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
  __device__ void Arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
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

// Bytes that follow each other.
__device__ inline void LoadBytes(uint32_t to, const void* from, int bytes, Barrier arrival) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(arrival.address)
      : "memory");
}

// LoadTile into both blocks of a cluster of two.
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

// Makes one store, for AwaitStores, of those that have been started since the last.
__device__ inline void CommitStore() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

__device__ inline void StartStore(uint32_t from, const CUtensorMap& map, int row, int col) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%1, {%2, %3}], [%0];" ::"r"(from),
      "l"(&map), "r"(col), "r"(row)
      : "memory");
}

__device__ inline void StoreTile(uint32_t from, const CUtensorMap& map, int row, int col) {
  StartStore(from, map, row, col);
  CommitStore();
}

// A store that adds to the floats that are there.
__device__ inline void AddFloats(uint32_t from, float* to, int bytes) {
  asm volatile(
      "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%1], [%0], %2;"
      "cp.async.bulk.commit_group;" ::"r"(from),
      "l"(to), "r"(bytes)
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

template <typename T>
__device__ T& InShared(uint32_t address) {
  return *static_cast<T*>(__cvta_shared_to_generic(address));
}

}  // namespace octet::cuda::hopper
