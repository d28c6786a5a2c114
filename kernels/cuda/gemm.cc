#include "kernels/cuda/gemm.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "kernels/cuda/fp8_sums.h"
#include "kernels/cuda/hopper/gemms.h"
#include "kernels/cuda/launch.h"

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

// Otherwise cuBLASLt moves its partial sums to FP32 as it goes, which costs up to a fifth of the
// speed.
bool AccumulatesFast(const ops::Gemm& args) {
  return IsFp8(args.left.matrix.dtype) && args.left.depth() <= LongestFp8Sum(args);
}

constexpr size_t kPlaceOfAccumulation = 9;

Gemms::Key KeyOf(const ops::Gemm& args) {
  const auto format = [](const Tensor& tensor) { return static_cast<int64_t>(tensor.dtype); };
  // 0 for a whole matrix, whose stride follows from the shape.
  const auto stride = [](const Tensor& matrix, const ops::ColumnRange& columns) {
    return columns.count == 0 ? 0 : matrix.cols;
  };
  return {args.out.rows,
          args.width(),
          args.left.depth(),
          args.left.transposed,
          args.right.transposed,
          format(args.left.matrix),
          format(args.right.matrix),
          format(args.out),
          static_cast<int64_t>(args.role),
          AccumulatesFast(args),
          stride(args.left.matrix, args.left.columns),
          stride(args.right.matrix, args.right.columns),
          stride(args.out, args.columns)};
}

bool TakesSomeColumns(const ops::Gemm& args) {
  return args.left.columns.count + args.right.columns.count + args.columns.count > 0;
}

void* StartOf(const Tensor& matrix, const ops::ColumnRange& columns) {
  return matrix.Values(columns.first, 0).data;
}

size_t PlaceOfTokens(const ops::Gemm& args) {
  return args.role == ops::GemmRole::kWeightGradient ? 2 : 0;
}

// Gemms of one kind differ only in their number of tokens, by up to a half.
std::string KindOf(const ops::Gemm& args) {
  std::array key = KeyOf(args);
  int64_t& tokens = key[PlaceOfTokens(args)];
  tokens = RoundUp(tokens, DivideUp(std::bit_floor<uint64_t>(tokens), 2));
  return absl::StrJoin(key, ",");
}

// While another process shared an H200, one of cuBLASLt's kernels with clusters of eight blocks
// raised an illegal instruction.
bool HasLargeClusters(const cublasLtMatmulAlgo_t& algorithm) {
  uint16_t shape = CUBLASLT_CLUSTER_SHAPE_AUTO;
  cublasLtMatmulAlgoConfigGetAttribute(&algorithm, CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, &shape,
                                       sizeof(shape), nullptr);
  return shape != CUBLASLT_CLUSTER_SHAPE_AUTO && shape != CUBLASLT_CLUSTER_SHAPE_1x1x1 &&
         shape != CUBLASLT_CLUSTER_SHAPE_2x1x1 && shape != CUBLASLT_CLUSTER_SHAPE_1x2x1 &&
         shape != CUBLASLT_CLUSTER_SHAPE_4x1x1 && shape != CUBLASLT_CLUSTER_SHAPE_1x4x1 &&
         shape != CUBLASLT_CLUSTER_SHAPE_2x2x1;
}

// Smaller GEMMs take too little time for their algorithm to matter.
constexpr double kLeastTimedFlops = 2e10;

void Run(const Launch& launch, const ops::Gemm& op) {
  if (!TakesSomeColumns(op) && hopper::TryRun(launch, op)) return;
  launch.gemms->Run(op);
  for (const ops::Gemm& term : ops::GemmsThatAdd(op.low_rank, op.out)) launch.gemms->Run(term);
}

const bool kRegistered = Kernels::Register(Run);

}  // namespace

Gemms::Gemms(Stream& stream, AlgorithmCache cache) : stream_(stream), cache_(std::move(cache)) {
  cublasLtHandle_t handle = nullptr;
  Check(cublasLtCreate(&handle), "starting cuBLASLt");
  handle_.reset(handle);
}

bool Gemms::Check(cublasStatus_t result, const char* doing) {
  if (result != CUBLAS_STATUS_SUCCESS) stream_.Fail(doing, cublasLtGetStatusString(result));
  return result == CUBLAS_STATUS_SUCCESS;
}

template <typename T>
void Gemms::Set(const Plan& plan, cublasLtMatmulDescAttributes_t attribute, const T& value) {
  Check(cublasLtMatmulDescSetAttribute(plan.operation.get(), attribute, &value, sizeof(T)),
        "describing a GEMM");
}

void Gemms::SetScales(const Plan& plan, const ops::Gemm& args) {
  if (args.left.scale == nullptr) return;
  Set(plan, CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, &args.right.scale->inverse);
  Set(plan, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, &args.left.scale->inverse);
}

Gemms::Layout Gemms::MakeLayout(const Tensor& tensor, const ops::ColumnRange& columns) {
  cublasLtMatrixLayout_t layout = nullptr;
  Check(cublasLtMatrixLayoutCreate(&layout, CudaType(tensor.dtype), columns.CountIn(tensor),
                                   tensor.rows, tensor.cols),
        "describing a matrix");
  return Layout(layout);
}

Gemms::Plan Gemms::Describe(const ops::Gemm& args) {
  cublasLtMatmulDesc_t operation = nullptr;
  Check(cublasLtMatmulDescCreate(&operation, CUBLAS_COMPUTE_32F, CUDA_R_32F), "describing a GEMM");
  Plan plan{decltype(Plan::operation)(operation), MakeLayout(args.left.matrix, args.left.columns),
            MakeLayout(args.right.matrix, args.right.columns), MakeLayout(args.out, args.columns)};
  Set(plan, CUBLASLT_MATMUL_DESC_TRANSA, args.right.transposed ? CUBLAS_OP_N : CUBLAS_OP_T);
  Set(plan, CUBLASLT_MATMUL_DESC_TRANSB, args.left.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  if (AccumulatesFast(args)) Set(plan, CUBLASLT_MATMUL_DESC_FAST_ACCUM, int8_t{1});
  SetScales(plan, args);
  return plan;
}

std::vector<Gemms::Algorithm> Gemms::Suggestions(const Plan& plan, const ops::Gemm& args) {
  cublasLtMatmulPreferenceOpaque_t preference;
  const uint64_t workspace_bytes = kGemmWorkspaceBytes;
  // A GEMM that is split along its sum must add the parts in FP32.
  const uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  cublasLtMatmulPreferenceInit(&preference);
  cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                       &workspace_bytes, sizeof(workspace_bytes));
  cublasLtMatmulPreferenceSetAttribute(&preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                       &reductions, sizeof(reductions));
  if (TakesSomeColumns(args)) {
    // cuBLASLt otherwise counts on 256 bytes.
    const uint32_t alignment = 16;
    for (const auto operand :
         {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
          CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
      cublasLtMatmulPreferenceSetAttribute(&preference, operand, &alignment, sizeof(alignment));
    }
  }
  std::array<cublasLtMatmulHeuristicResult_t, 16> results{};
  int found = 0;
  cublasLtMatmulAlgoGetHeuristic(handle_.get(), plan.operation.get(), plan.right.get(),
                                 plan.left.get(), plan.out.get(), plan.out.get(), &preference,
                                 results.size(), results.data(), &found);
  std::vector<Algorithm> algorithms(found);
  for (int i = 0; i < found; ++i) algorithms[i] = results[i].algo;
  if (!std::ranges::all_of(algorithms, HasLargeClusters))
    std::erase_if(algorithms, HasLargeClusters);
  return algorithms;
}

bool Gemms::CanRun(const Plan& plan, const Algorithm& algorithm) {
  cublasLtMatmulHeuristicResult_t result{};
  return cublasLtMatmulAlgoCheck(handle_.get(), plan.operation.get(), plan.right.get(),
                                 plan.left.get(), plan.out.get(), plan.out.get(), &algorithm,
                                 &result) == CUBLAS_STATUS_SUCCESS &&
         result.workspaceSize <= kGemmWorkspaceBytes;
}

Gemms::Algorithm Gemms::Fastest(const Plan& plan, ops::Gemm args,
                                const std::vector<Algorithm>& algorithms) {
  // All but the first of a step's weight gradients accumulate.
  if (args.role == ops::GemmRole::kWeightGradient) args.addend = args.out;
  const auto time = [&](size_t index, int repeats) {
    return stream_.Time([&] {
      for (int i = 0; i < repeats; ++i) Launch(plan, args, algorithms[index]);
    });
  };
  // The first launch of each loads its kernel.
  std::vector<std::pair<double, size_t>> field;
  for (size_t index = 0; index < algorithms.size(); ++index) {
    time(index, 1);
    field.emplace_back(0, index);
  }
  // The card's clock follows its power draw, so the candidates take turns, in rounds that drop the
  // slowest, with a few milliseconds each.
  const int repeats = 1 + static_cast<int>(4e-3 / std::max(time(0, 1), 1e-5));
  for (const size_t kept : {6, 4, 3, 2, 2, 1}) {
    for (auto& [seconds, index] : field) seconds += time(index, repeats);
    std::sort(field.begin(), field.end());
    field.resize(std::min(kept, field.size()));
  }
  return algorithms[field.front().second];
}

Gemms::Algorithm Gemms::Choose(const Plan& plan, const ops::Gemm& args) {
  const std::string kind = KindOf(args);
  Key shape = KeyOf(args);
  const int64_t tokens = std::exchange(shape[PlaceOfTokens(args)], 0);
  const bool is_fast = std::exchange(shape[kPlaceOfAccumulation], 0) != 0;
  auto& both = timed_[shape];
  Timed& timed = both[is_fast];
  const Algorithm* known = deterministic_ ? nullptr : cache_.Find(kind);
  // The cache outlasts releases, so it may have one that Suggestions leaves out.
  if (known != nullptr && HasLargeClusters(*known)) known = nullptr;
  if (known != nullptr && tokens > timed.tokens) timed = {tokens, *known};
  // Timing holds up training, so a shape is timed again only for over twice as many tokens.
  // That holds too where more tokens change how it accumulates.
  const bool is_settled =
      known != nullptr || tokens <= 2 * std::max(timed.tokens, both[!is_fast].tokens);
  if (known == nullptr && is_settled && timed.tokens > 0 && 2 * tokens >= timed.tokens)
    known = &timed.algorithm;
  if (!deterministic_ && known != nullptr && CanRun(plan, *known)) return *known;

  const std::vector<Algorithm> algorithms = Suggestions(plan, args);
  if (algorithms.empty()) {
    stream_.Fail("planning a GEMM",
                 absl::StrCat("cuBLASLt has no algorithm for ", args.out.rows, " x ", args.width(),
                              " x ", args.left.depth(), " in ", NameOf(args.left.matrix.dtype)));
    return {};
  }
  // Timing would destroy a sum that is kept in place.
  if (deterministic_ || is_settled || args.addend.data == args.out.data ||
      2.0 * args.out.rows * args.width() * args.left.depth() < kLeastTimedFlops) {
    return algorithms.front();
  }
  const Algorithm fastest = Fastest(plan, args, algorithms);
  if (stream_.status().ok()) cache_.Add(kind, fastest);
  timed = {tokens, fastest};
  return fastest;
}

void Gemms::Launch(const Plan& plan, const ops::Gemm& args, const Algorithm& algorithm) {
  if (!stream_.status().ok()) return;
  const float beta = args.addend ? 1 : 0;
  Check(cublasLtMatmul(handle_.get(), plan.operation.get(), &args.alpha,
                       StartOf(args.right.matrix, args.right.columns), plan.right.get(),
                       StartOf(args.left.matrix, args.left.columns), plan.left.get(), &beta,
                       StartOf(args.addend ? args.addend : args.out, args.columns), plan.out.get(),
                       StartOf(args.out, args.columns), plan.out.get(), &algorithm, workspace_,
                       kGemmWorkspaceBytes, stream_.get()),
        "running a GEMM");
}

void Gemms::Prepare(bool deterministic, void* workspace) {
  workspace_ = workspace;
  if (std::exchange(deterministic_, deterministic) != deterministic) plans_.clear();
}

void Gemms::Run(const ops::Gemm& args) {
  const auto [entry, is_new] = plans_.try_emplace(KeyOf(args));
  Plan& plan = entry->second;
  if (is_new) {
    plan = Describe(args);
    plan.algorithm = Choose(plan, args);
  }
  SetScales(plan, args);
  Launch(plan, args, plan.algorithm);
}

}  // namespace octet::cuda
