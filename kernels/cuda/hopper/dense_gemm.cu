#include "kernels/cuda/hopper/dense_product.cuh"
#include "kernels/cuda/hopper/gemms.h"

namespace octet::cuda::hopper {
namespace {

constexpr int kRows = Cooperative::kRows;

template <typename F>
struct DenseGemm {
  using Factors = F;
  using Schedule = Cooperative;

  __device__ void Load(Producer<>& producer, int down, int across) const {
    const int col = across * kCols;
    product.Load<F>(producer, Cooperative::FirstRow(down), col, col + kHalfCols);
    if (has_addend) producer.LoadAddend(addend, Cooperative::FirstRow(down), col);
  }

  __device__ void Compute(Consumer<F>& consumer, int down, int across) const {
    const int col = across * kCols;
    product.Multiply</*kInPieces=*/true>(consumer, col, col + kHalfCols);
    if (has_addend) consumer.AddAddend();
    consumer.Store(out, Cooperative::FirstRow(down), col, col + kHalfCols);
  }

  DenseProduct product;
  CUtensorMap addend, out;
  TileGrid tiles;
  bool has_addend;
};

// cuBLASLt moves every few terms of a long FP8 sum to FP32. Adding a few long pieces takes less
// power, and so less time if the tiles keep most multiprocessors busy.
bool GainsByPieces(const Launch& launch, const ops::Gemm& gemm, const TileGrid& tiles) {
  constexpr int kMostPieces = 4;
  const int64_t pieces = DivideUp(gemm.left.depth(), LongestFp8Sum(gemm));
  const int count = tiles.down * tiles.across;
  return IsFp8(gemm.left.matrix.dtype) && gemm.out.dtype == DType::kBF16 && pieces > 1 &&
         pieces <= kMostPieces &&
         4 * count >= 3 * RoundUp(count, launch.multiprocessors / kCluster);
}

}  // namespace

bool TryRun(const Launch& launch, const ops::Gemm& gemm) {
  const TileGrid tiles = {Cooperative::TilesDown(gemm.out.rows),
                          static_cast<int>(DivideUp(gemm.out.cols, kCols))};
  if (!launch.is_hopper || !(gemm.low_rank || GainsByPieces(launch, gemm, tiles))) return false;
  const auto start = [&]<typename F>(F) {
    Start(launch,
          DenseGemm<F>{DenseProduct(gemm, Cooperative::kLoadedRows), MapOf(gemm.addend, kRows),
                       MapOf(gemm.out, kWarpRows), tiles, static_cast<bool>(gemm.addend)});
  };
  using enum ops::GemmRole;
  // In FP8, both gradients' factors have the same layouts.
  gemm.role == kForward ? WithFactors<kForward>(gemm, start)
                        : WithFactors<kInputGradient>(gemm, start);
  return true;
}

}  // namespace octet::cuda::hopper
