#pragma once

#include <cublasLt.h>

#include <array>
#include <map>

#include "kernels/cuda/algorithm_cache.h"
#include "kernels/cuda/stream.h"
#include "kernels/ops/gemm.h"

namespace octet::cuda {

// GEMMs on cuBLASLt, with one plan for each shape. Its first suggestion can be a fifth
// slower than another, so the first GEMM of each shape times them all.
class Gemms {
 public:
  // All that an algorithm depends on.
  using Key = std::array<int64_t, 13>;

  Gemms(Stream& stream, AlgorithmCache cache);

  // A deterministic GEMM takes cuBLASLt's first suggestion.
  void Prepare(bool deterministic, void* workspace);
  void Run(const ops::Gemm& args);

 private:
  using Algorithm = cublasLtMatmulAlgo_t;
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
  struct Plan {
    Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
    Layout left, right, out;
    Algorithm algorithm{};
  };
  // The most tokens for which a shape's fastest algorithm is known, and that algorithm.
  struct Timed {
    int64_t tokens = 0;
    Algorithm algorithm{};
  };

  bool Check(cublasStatus_t result, const char* doing);
  template <typename T>
  void Set(const Plan& plan, cublasLtMatmulDescAttributes_t attribute, const T& value);
  void SetScales(const Plan& plan, const ops::Gemm& args);
  Layout MakeLayout(const Tensor& tensor, const ops::ColumnRange& columns);
  Plan Describe(const ops::Gemm& args);
  std::vector<Algorithm> Suggestions(const Plan& plan, const ops::Gemm& args);
  bool CanRun(const Plan& plan, const Algorithm& algorithm);
  // Leaves `args.out` undefined.
  Algorithm Fastest(const Plan& plan, ops::Gemm args, const std::vector<Algorithm>& algorithms);
  Algorithm Choose(const Plan& plan, const ops::Gemm& args);
  void Launch(const Plan& plan, const ops::Gemm& args, const Algorithm& algorithm);

  Stream& stream_;
  AlgorithmCache cache_;
  bool deterministic_ = false;
  void* workspace_ = nullptr;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  std::map<Key, Plan> plans_;
  // By the key without its number of tokens, and then by whether it accumulates fast.
  std::map<Key, std::array<Timed, 2>> timed_;
};

}  // namespace octet::cuda
