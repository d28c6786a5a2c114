// Times single ops on the GPU at the shapes of Llama-3.1-8B, Qwen2.5-1.5B and Qwen3.5-9B, for work
// on kernels.
//
//   time_ops [linear] [glu] [attention] [delta]

#include <cstdio>
#include <numeric>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "kernels/device/cuda_plugin.h"
#include "kernels/ops/attention.h"
#include "kernels/ops/cast.h"
#include "kernels/ops/causal_conv.h"
#include "kernels/ops/delta_rule.h"
#include "kernels/ops/dequantize.h"
#include "kernels/ops/fill.h"
#include "kernels/ops/gates.h"
#include "kernels/ops/glu_linear.h"
#include "kernels/ops/lora.h"

namespace octet {
namespace {

using enum DType;

constexpr int64_t kRank = 16;

// Its tensors hold random values, since a card runs faster on zeros.
class Bench {
 public:
  Bench(Backend& backend, const OpLimits& limits) : backend_(backend), tokens_(limits.rows) {
    backend.Prepare(limits, Allocate(backend.WorkspaceBytes(limits)));
  }

  void* Allocate(int64_t bytes) {
    return memory_.emplace_back(backend_.Allocate(bytes).value()).get();
  }

  template <typename T>
  T* Copy(const std::vector<T>& values) {
    void* memory = Allocate(values.size() * sizeof(T));
    backend_.Upload(values.data(), values.size() * sizeof(T), memory);
    return static_cast<T*>(memory);
  }

  Tensor Normal(int64_t rows, int64_t cols, DType dtype = kBF16) {
    const Tensor tensor = {Allocate(rows * cols * SizeOf(dtype)), dtype, rows, cols};
    backend_.Run(ops::FillNormal{tensor, 1, memory_.size()});
    return tensor;
  }

  Operand Factor(DType dtype, int64_t rows, int64_t cols) {
    if (!IsFp8(dtype)) return {Normal(rows, cols)};
    const Operand codes = {{Allocate(rows * cols), dtype, rows, cols},
                           {Allocate(rows * cols), dtype, cols, rows},
                           Copy<Fp8Scale>({{1.0F / 64, 64}})};
    backend_.Run(ops::Cast{Normal(rows, cols), codes});
    return codes;
  }

  // Runs the op for long enough that the clock settles at the card's power limit.
  template <typename Op>
  void Time(const char* label, const Op& op) {
    const auto seconds = [&](int repeats) {
      backend_.Mark();
      for (int i = 0; i < repeats; ++i) backend_.Run(op);
      backend_.Mark();
      return backend_.TakeIntervals().value().front() / repeats;
    };
    seconds(1);
    const int repeats = 1 + static_cast<int>(0.06 / seconds(3));
    seconds(3 * repeats);
    std::printf("  %s %.1f", label, seconds(repeats) * 1e9 / tokens_);
  }

 private:
  Backend& backend_;
  int64_t tokens_;
  std::vector<DeviceMemory> memory_;
};

void TimeLinear(Backend& backend, int64_t tokens, bool fp8, int64_t inputs,
                const std::vector<int64_t>& projections) {
  const int64_t outputs = std::reduce(projections.begin(), projections.end());
  const int64_t ranks = kRank * std::ssize(projections);
  OpLimits limits = {tokens, 1, 1};
  limits.AllowThinGemms(std::max(inputs, outputs), ranks);
  Bench bench(backend, limits);
  const Operand x = bench.Factor(fp8 ? kE4M3 : kBF16, tokens, inputs);
  const Operand weight = bench.Factor(fp8 ? kE4M3 : kBF16, outputs, inputs);
  const Operand d_out = bench.Factor(fp8 ? kE5M2 : kBF16, tokens, outputs);
  const Tensor a = bench.Normal(ranks, inputs);
  const Tensor hidden = bench.Normal(tokens, ranks);
  ops::LoraUpBackward up = {d_out, {hidden}, bench.Normal(tokens, ranks)};
  for (int64_t i = 0, first = 0; i < std::ssize(projections); first += projections[i++]) {
    up.term.parts[i] = {
        bench.Normal(kRank, projections[i]), {i * kRank, kRank}, {first, projections[i]}};
    up.d_b[i] = {bench.Normal(kRank, projections[i], kF32)};
  }
  // As in a model, the layers that narrow their input add the residual.
  ops::Linear forward = {x, weight, bench.Normal(tokens, outputs),
                         outputs <= inputs ? bench.Normal(tokens, outputs) : Tensor{}};
  ops::LinearInputGradient backward = {d_out, weight, {bench.Normal(tokens, inputs)}};

  std::printf("%s", absl::StrCat(fp8 ? "fp8 " : "bf16 ", inputs, " to ", outputs, ":").c_str());
  bench.Time("forward", forward);
  forward.low_rank = up.term;
  bench.Time("with adapters", forward);
  bench.Time("input gradient", backward);
  backward.low_rank = ops::LoraDownInputGradient{hidden, a}.term();
  bench.Time("with adapters", backward);
  bench.Time("A", ops::LoraDown{x, a, up.d_hidden});
  bench.Time("A's gradient",
             ops::LoraDownWeightGradient{hidden, x, {bench.Normal(ranks, inputs, kF32)}});
  bench.Time("B's backward", up);
  if (fp8) {
    QuantizedMatrix nf4 = {CodeFormat::kNf4, outputs, inputs, kNf4Block};
    nf4.data = bench.Normal(1, nf4.bytes() / 4, kF32).data;
    bench.Time("from NF4", ops::Dequantize{nf4, {weight.values, {}, weight.scale}});
    bench.Time("transposed", ops::Dequantize{nf4, {{}, weight.transposed, weight.scale}});
  }
  std::puts("");
}

void TimeGlu(Backend& backend, int64_t tokens, bool fp8, int64_t hidden, int64_t width) {
  Bench bench(backend, {tokens, 1, 1});
  const DType forward = fp8 ? kE4M3 : kBF16;
  const DType backward = fp8 ? kE5M2 : kBF16;
  const ops::Linear linear = {bench.Factor(forward, tokens, hidden),
                              bench.Factor(forward, 2 * width, hidden),
                              bench.Normal(tokens, 2 * width)};
  const ops::LinearInputGradient gradient = {bench.Factor(backward, tokens, hidden),
                                             bench.Factor(forward, hidden, width),
                                             {bench.Normal(tokens, width)}};
  // These scales saturate nothing, which would take a slower path.
  Operand out = bench.Factor(forward, tokens, width);
  Operand d_gate_up = bench.Factor(backward, tokens, 2 * width);
  if (fp8) out.scale = d_gate_up.scale = bench.Copy<Fp8Scale>({{256, 1.0F / 256}});
  const Operand again = {{}, std::exchange(out.transposed, {}), out.scale};

  std::printf("%s",
              absl::StrCat(fp8 ? "fp8" : "bf16", " GLU ", hidden, " to ", width, ":").c_str());
  bench.Time("GEMM", linear);
  bench.Time("GLU", ops::Glu{linear.out, out});
  bench.Time("both", ops::GluLinear{linear, out});
  bench.Time("backward GEMM", gradient);
  bench.Time("GLU", ops::GluBackward{gradient.d_x.tensor, linear.out, d_gate_up, again});
  bench.Time("both", ops::GluLinearBackward{gradient, linear.out, d_gate_up, again});
  if (fp8) {
    const ops::GateUpCodes rounded = {
        bench.Factor(kE4M3, tokens, 2 * width).values,
        bench.Normal(DivideUp(width, ops::GateUpCodes::kBlock), tokens, kF32)};
    bench.Time(
        "both with the input saved in FP8",
        ops::GluLinear{.linear = linear, .out = out, .keeps_gate_up = false, .rounded = rounded});
    bench.Time("backward",
               ops::GluLinearBackward{
                   .linear = gradient, .d_gate_up = d_gate_up, .out = again, .rounded = rounded});
  }
  std::puts("");
}

// The samples' lengths take turns.
std::vector<int32_t> StartsOf(int64_t tokens, const std::vector<int>& lengths) {
  std::vector<int32_t> starts = {0};
  for (size_t i = 0; starts.back() < tokens; ++i)
    starts.push_back(std::min<int64_t>(tokens, starts.back() + lengths[i % lengths.size()]));
  return starts;
}

ops::Packing PackingOf(Bench& bench, const std::vector<int32_t>& starts) {
  const int samples = static_cast<int>(starts.size()) - 1;
  return {starts.back(), samples, {bench.Copy(starts), kI32, samples + 1, 1}, {}, starts.data()};
}

// In a job whose longest sample has `longest` tokens.
void TimeAttention(Backend& backend, int64_t tokens, const AttentionShape& shape,
                   const std::vector<int>& lengths, int longest) {
  const std::vector<int32_t> starts = StartsOf(tokens, lengths);
  OpLimits limits = {tokens, 1024, longest};
  limits.AllowAttention(shape);
  Bench bench(backend, limits);
  const auto qkv = [&]() -> ops::Qkv {
    return {bench.Normal(tokens, shape.query_width()), bench.Normal(tokens, shape.kv_width()),
            bench.Normal(tokens, shape.kv_width())};
  };
  const ops::Attention op = {{shape, 0, 0.09F},
                             PackingOf(bench, starts),
                             qkv(),
                             bench.Normal(tokens, shape.query_width()),
                             bench.Normal(tokens, shape.heads, kF32)};
  std::printf("attention of %d heads of %d, %d samples, longest %d:", shape.heads, shape.head_dim,
              op.packing.samples, longest);
  bench.Time("forward", op);
  bench.Time("backward",
             ops::AttentionBackward{op, bench.Normal(tokens, shape.query_width()), qkv()});
  std::puts("");
}

void TimeDeltaNet(Backend& backend, int64_t tokens, int length) {
  const ops::DeltaShape shape = {16, 32, 128, 128};
  const std::vector<int32_t> starts = StartsOf(tokens, {length});
  Bench bench(backend, {.rows = tokens, .samples = 1, .sample_length = 1, .delta_heads = 32});
  const auto wide = [&] { return bench.Normal(tokens, shape.qkv_width()); };
  const auto values = [&] { return bench.Normal(tokens, shape.value_width()); };
  const auto vector = [&](int64_t size) { return bench.Normal(1, size, kF32); };
  const ops::DeltaRuleInputs in = {
      shape, PackingOf(bench, starts), wide(), bench.Normal(tokens, 64), vector(32), vector(32)};
  const Tensor filters = vector(4 * shape.qkv_width());
  std::printf("Gated DeltaNet, samples of %d:", length);
  bench.Time("convolution", ops::CausalConv{in.packing, in.qkv, filters, wide()});
  bench.Time("backward", ops::CausalConvBackward{in.packing, in.qkv, filters, wide(), wide()});
  bench.Time("delta rule", ops::DeltaRule{in, values()});
  bench.Time("backward", ops::DeltaRuleBackward{in, values(), wide(), bench.Normal(tokens, 64)});
  bench.Time("norm", ops::GatedNorm{values(), vector(128), 1e-6F, values(), {values()}});
  bench.Time("backward", ops::GatedNormBackward{values(), vector(128), 1e-6F, values(), values(),
                                                values(), values()});
  std::puts("");
}

void TimeParts(Backend& backend, const std::set<std::string>& parts) {
  constexpr int64_t kTokens = 16384;
  const auto wants = [&](const char* part) { return parts.empty() || parts.contains(part); };
  std::puts("Nanoseconds a token");
  for (const bool fp8 : {true, false}) {
    if (wants("linear")) {
      TimeLinear(backend, kTokens, fp8, 4096, {4096, 1024, 1024});
      TimeLinear(backend, kTokens, fp8, 4096, {4096});
      TimeLinear(backend, kTokens, fp8, 4096, {14336, 14336});
      TimeLinear(backend, kTokens, fp8, 14336, {4096});
    }
    if (wants("glu")) {
      TimeGlu(backend, kTokens, fp8, 1536, 8960);
      TimeGlu(backend, kTokens, fp8, 4096, 14336);
    }
  }
  if (wants("delta")) {
    for (const int length : {200, 2048, 16384}) TimeDeltaNet(backend, kTokens, length);
  }
  if (!wants("attention")) return;
  for (const AttentionShape shape :
       {AttentionShape{32, 8, 128}, {12, 2, 128}, {9, 3, 64}, {16, 16, 128}}) {
    TimeAttention(backend, kTokens, shape, {2048}, 2048);
    TimeAttention(backend, kTokens, shape, {kTokens}, kTokens);
    TimeAttention(backend, kTokens, shape, {90, 330, 150, 60, 610, 120, 210, 70}, 2048);
  }
}

}  // namespace
}  // namespace octet

int main(int argc, char** argv) {
  const auto backend = octet::OpenCudaBackend({});
  if (!backend.ok()) {
    std::fprintf(stderr, "%s\n", backend.status().ToString().c_str());
    return 1;
  }
  octet::TimeParts(**backend, {argv + 1, argv + argc});
}
