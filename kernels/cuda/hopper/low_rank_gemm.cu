#include "kernels/cuda/hopper/dense_product.cuh"
#include "kernels/cuda/hopper/gemms.h"

namespace octet::cuda::hopper {
namespace {

template <typename F>
struct LowRankGemm {
  using Factors = F;

  __device__ void Load(Producer& producer, int down, int across) const {
    const int col = across * kCols;
    product.Load<F>(producer, FirstRow(down), col, col + kHalfCols);
    if (has_addend) producer.LoadAddend(addend, FirstRow(down), col);
  }

  __device__ void Compute(Consumer<F>& consumer, int down, int across) const {
    const int col = across * kCols;
    product.Multiply</*kInPieces=*/true>(consumer, col, col + kHalfCols);
    if (has_addend) consumer.AddAddend();
    consumer.Store(out, FirstRow(down), col, col + kHalfCols);
  }

  DenseProduct product;
  CUtensorMap addend, out;
  TileGrid tiles;
  bool has_addend;
};

}  // namespace

bool TryRun(const Launch& launch, const ops::Gemm& gemm) {
  if (!launch.is_hopper || !gemm.low_rank) return false;
  const auto start = [&]<typename F>(F) {
    Start(launch, LowRankGemm<F>{
                      DenseProduct(gemm),
                      MapOf(gemm.addend, kRows),
                      MapOf(gemm.out, kWarpRows),
                      {TilesDown(gemm.out.rows), static_cast<int>(DivideUp(gemm.out.cols, kCols))},
                      static_cast<bool>(gemm.addend)});
  };
  using enum ops::GemmRole;
  gemm.role == kForward ? WithFactors<kForward>(gemm, start)
                        : WithFactors<kInputGradient>(gemm, start);
  return true;
}

}  // namespace octet::cuda::hopper
