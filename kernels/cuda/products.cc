#include "kernels/cuda/products.h"

#include "absl/strings/str_cat.h"

// cuBLASLt is column-major, so it sees each of our matrices transposed and computes
// out^T = right * left^T: its A is our right factor, and its B our left.

namespace octet::cuda {
namespace {

cudaDataType_t CudaType(DType dtype) {
  switch (dtype) {
    case DType::kBF16:
      return CUDA_R_16BF;
    case DType::kF16:
      return CUDA_R_16F;
    case DType::kE4M3:
      return CUDA_R_8F_E4M3;
    case DType::kE5M2:
      return CUDA_R_8F_E5M2;
    default:
      return CUDA_R_32F;
  }
}

std::array<int64_t, 9> KeyOf(const ProductArgs& args) {
  const auto format = [](const Tensor& tensor) { return static_cast<int64_t>(tensor.dtype); };
  return {args.out.rows,
          args.out.cols,
          args.left.depth(),
          args.left.transposed,
          args.right.transposed,
          format(args.left.matrix),
          format(args.right.matrix),
          format(args.out),
          args.fast_accumulation};
}

}  // namespace

Products::Products(Stream& stream) : stream_(stream) {
  cublasLtHandle_t handle = nullptr;
  Check(cublasLtCreate(&handle), "starting cuBLASLt");
  handle_.reset(handle);
}

bool Products::Check(cublasStatus_t result, const char* doing) {
  if (result != CUBLAS_STATUS_SUCCESS) stream_.Fail(doing, cublasLtGetStatusString(result));
  return result == CUBLAS_STATUS_SUCCESS;
}

template <typename T>
void Products::Set(const Plan& plan, cublasLtMatmulDescAttributes_t attribute, const T& value) {
  Check(cublasLtMatmulDescSetAttribute(plan.operation.get(), attribute, &value, sizeof(T)),
        "describing a product");
}

void Products::SetScales(const Plan& plan, const ProductArgs& args) {
  if (args.left.scale == nullptr) return;
  Set(plan, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, &args.right.scale->inverse);
  Set(plan, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, &args.left.scale->inverse);
}

Products::Layout Products::MakeLayout(const Tensor& tensor) {
  cublasLtMatrixLayout_t layout = nullptr;
  Check(cublasLtMatrixLayoutCreate(&layout, CudaType(tensor.dtype), tensor.cols, tensor.rows,
                                   tensor.cols),
        "describing a matrix");
  return Layout(layout);
}

Products::Plan Products::MakePlan(const ProductArgs& args) {
  cublasLtMatmulDesc_t operation = nullptr;
  Check(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F),
        "describing a product");
  Plan plan{decltype(Plan::operation)(operation), MakeLayout(args.left.matrix),
            MakeLayout(args.right.matrix), MakeLayout(args.out)};
  Set(plan, CUBLASLT_MATMUL_DESC_TRANSA, args.right.transposed ? CUBLAS_OP_N : CUBLAS_OP_T);
  Set(plan, CUBLASLT_MATMUL_DESC_TRANSB, args.left.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (IsFp8(args.left.matrix.dtype)) {
    Set(plan, CUBLASLT_MATMUL_DESC_FAST_ACCUM, static_cast<int8_t>(args.fast_accumulation));
  }
  SetScales(plan, args);

  cublasLtMatmulPreferenceOpaque_t preference;
  const uint64_t workspace_bytes = kWorkspaceBytes;
  // A product that is split along its sum must add the parts in FP32.
  const uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  cublasLtMatmulPreferenceInit(&preference);
  cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                       &workspace_bytes, sizeof(workspace_bytes));
  cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                       &reductions, sizeof(reductions));
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  cublasLtMatmulAlgoGetHeuristic(handle_.get(), operation, plan.right.get(), plan.left.get(),
                                 plan.out.get(), plan.out.get(), &preference, 1, &best, &found);
  if (found == 0) {
    stream_.Fail("planning a product",
                 absl::StrCat("cuBLASLt has no algorithm for ", args.out.rows, " x ", args.out.cols,
                              " x ", args.left.depth(), " in ", NameOf(args.left.matrix.dtype)));
  }
  plan.algorithm = best.algo;
  return plan;
}

void Products::Run(const ProductArgs& args, void* workspace) {
  const auto [entry, is_new] = plans_.try_emplace(KeyOf(args));
  Plan& plan = entry->second;
  if (is_new) plan = MakePlan(args);
  if (!stream_.status().ok()) return;
  SetScales(plan, args);
  const float alpha = 1;
  const float beta = args.addend ? 1 : 0;
  Check(
      cublasLtMatmul(handle_.get(), plan.operation.get(), &alpha, args.right.matrix.data,
                     plan.right.get(), args.left.matrix.data, plan.left.get(), &beta,
                     args.addend ? args.addend.data : args.out.data, plan.out.get(), args.out.data,
                     plan.out.get(), &plan.algorithm, workspace, kWorkspaceBytes, stream_.get()),
      "running a product");
}

}  // namespace octet::cuda
