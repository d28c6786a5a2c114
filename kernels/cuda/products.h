#pragma once

#include <cublasLt.h>

#include <array>
#include <map>

#include "kernels/cuda/stream.h"
#include "kernels/ops.h"

namespace octet::cuda {

// Matrix products on cuBLASLt, with one plan for each shape.
class Products {
 public:
  // What cuBLASLt's documentation asks for on Hopper.
  static constexpr int64_t kWorkspaceBytes = 32 << 20;

  explicit Products(Stream& stream);

  void Run(const ProductArgs& args, void* workspace);

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
  struct Plan {
    Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
    Layout left, right, out;
    cublasLtMatmulAlgo_t algorithm{};
  };

  bool Check(cublasStatus_t result, const char* doing);
  template <typename T>
  void Set(const Plan& plan, cublasLtMatmulDescAttributes_t attribute, const T& value);
  void SetScales(const Plan& plan, const ProductArgs& args);
  Layout MakeLayout(const Tensor& tensor);
  Plan MakePlan(const ProductArgs& args);

  Stream& stream_;
  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  std::map<std::array<int64_t, 9>, Plan> plans_;
};

}  // namespace octet::cuda
