// Recompute, offload, narrow storage and loss scaling.

#include <sys/resource.h>

#include <cmath>
#include <csignal>
#include <numeric>

#include "kernels/transfer.h"
#include "tests/worker/engine/late_copies.h"
#include "tests/worker/engine/rig.h"

namespace octet::testing {
namespace {

using enum DType;

constexpr int64_t kEverything = int64_t{1} << 40;

ModelConfig Deep(const char* family) {
  ModelConfig config = GoldenConfig(family);
  config.layers = 5;
  return config;
}

// Three micro-batches, of which one leaves rows unused.
Samples Uneven() { return Samples::Random({60, 50, 7, 33, 14}, 100); }

Layout Small(const Precision& precision) {
  Layout layout = Holding(64, precision);
  layout.deterministic = true;
  return layout;
}

std::vector<Layout> ThriftyLayouts(const Precision& precision) {
  std::vector<Layout> layouts;
  const auto add = [&](const ActivationPlan& activations, const Offload& offload = {}) {
    Layout& layout = layouts.emplace_back(Small(precision));
    layout.activations = activations;
    layout.offload = offload;
  };
  add({.recomputed_layers = 2}, {.optimizer = true});
  add({.offload_saving = 1}, {.weights = true});
  add({.selective = true, .offload_saving = kEverything});
  add({.recomputed_layers = 5, .offload_saving = kEverything}, {true, true});
  add({.offload_saving = kEverything, .to_disk = true});
  return layouts;
}

// The losses and norms of two steps with an evaluation between, and then the weights.
std::vector<double> Trace(Backend& backend, const ModelConfig& config, const Layout& layout) {
  const ScratchFolder scratch;
  const Rig rig(backend, config, layout,
                {.loss_scale = {.initial = 256}, .offload_dir = scratch.path()});
  std::vector<double> trace;
  for (int step = 0; step < 2; ++step) {
    const StepResult result = rig.Step(Uneven(), 1e-3);
    EXPECT_FALSE(result.skipped);
    trace.insert(trace.end(), {result.loss, result.gradient_norm, rig.Evaluate(Uneven()).loss});
    for (const auto& [role, health] : result.fp8) trace.push_back(health.smallest_scale);
  }
  EXPECT_TRUE(is_empty(scratch.path()));
  for (const float weight : rig.Weights()) trace.push_back(weight);
  return trace;
}

void ExpectSameBits(Backend& backend, const char* family, const Precision& precision) {
  Layout roomy = Small(precision);
  roomy.transposed_layers = 5;
  const std::vector<double> expected = Trace(backend, Deep(family), roomy);
  int index = 0;
  for (const Layout& layout : ThriftyLayouts(precision)) {
    EXPECT_TRUE(Trace(backend, Deep(family), layout) == expected)
        << family << ", layout " << index++;
  }
}

TEST_P(OnDevice, RecomputeAndOffloadChangeNoBitInAnyFamily) {
  for (const char* family : kArchitectures) {
    for (const Precision& precision : {Bf16(), Fp8(true)})
      ExpectSameBits(backend(), family, precision);
  }
}

TEST_P(OnDevice, RecomputeAndOffloadChangeNoBitInAnyFormat) {
  for (const Precision& precision :
       {Fp8(false), O2(), Precision{kBF16, false, {}, kBF16, kBF16, kSquare8},
        Precision{kF16, false, {}, kF16, kBF16, kBF16}}) {
    ExpectSameBits(backend(), "qwen2", precision);
  }
}

TEST(Offload, ChangesNoBitWhenCopiesArriveAtTheLastMoment) {
  LateCopies late(Cpu());
  for (const Precision& precision : {Precision{}, O2()}) ExpectSameBits(late, "qwen3", precision);
}

TEST(Offload, OnlyActivationsThatAreWrittenOverTravelAndOnlyInTraining) {
  const ModelConfig config = Deep("qwen2");
  const ParameterTable table(config);
  Layout layout = Small({});
  const int64_t whole = Engine::PlannedBytes(Cpu(), config, table, layout);
  const int64_t largest = 64 * config.gate_up_width() * 4;
  layout.activations.offload_saving = 3 * largest;
  const int64_t saved = whole - Engine::PlannedBytes(Cpu(), config, table, layout);
  EXPECT_GE(saved, 3 * largest);

  LateCopies late(Cpu());
  const Rig rig(late, config, layout);
  const Samples samples = Samples::Random({64}, 100);
  rig.Evaluate(samples);
  EXPECT_EQ(late.bytes[0] + late.bytes[1], 0);
  rig.Step(samples);
  EXPECT_EQ(late.bytes[0], late.bytes[1]);
  EXPECT_GE(late.bytes[0], saved);
  EXPECT_LT(late.bytes[0], saved + largest);
}

// Writes past this size fail as on a full disk.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) {
    std::signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit limit = {bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &limit);
  }
  ~FileSizeLimit() { setrlimit(RLIMIT_FSIZE, &before_); }

 private:
  rlimit before_{};
};

TEST(Offload, AFullDiskEndsTheStepWithTheWeightsUntouchedAndNoFileLeft) {
  const ScratchFolder scratch;
  Layout layout = Small({});
  layout.activations = {.offload_saving = kEverything, .to_disk = true};
  const EngineSettings settings = {.offload_dir = scratch.path()};
  const Rig rig(Cpu(), Deep("qwen2"), layout, settings);
  const std::vector<float> before = rig.Weights();
  absl::Status at_start;
  absl::Status in_step;
  {
    const FileSizeLimit full(8192);
    at_start = Engine::Create(Cpu(), rig.config, rig.table, layout, settings).status();
    in_step = rig.engine->Step(Uneven(), Uneven().All(), 1e-3).status();
  }
  EXPECT_REFUSED(at_start, "memory.offload.dir", scratch.path().string());
  EXPECT_REFUSED(in_step, "memory.offload.dir", scratch.path().string());
  EXPECT_EQ(rig.Weights(), before);
  EXPECT_TRUE(is_empty(scratch.path()));
}

// One tensor with its optimizer.
struct LoneTensor {
  LoneTensor(Backend& backend, int64_t count, DType weights, DType gradients, DType moments)
      : ops(backend),
        memory(backend.Allocate(17 * count).value()),
        arenas{Arena(memory.get())},
        target{arenas.device.Take(weights, 1, count),
               IsFp8(gradients) ? arenas.device.TakeScaled(gradients, count)
                                : arenas.device.Take(gradients, 1, count)},
        timeline(backend),
        optimizer(backend, timeline, arenas, {target}, moments, false, {}) {
    optimizer.Start();
  }

  std::vector<float> Read(const Tensor& tensor) const {
    std::vector<float> values(tensor.size());
    EXPECT_EQ(DownloadFloats(ops, tensor, values), absl::OkStatus());
    return values;
  }

  Backend& ops;
  DeviceMemory memory;
  Arenas arenas;
  AdamW::Target target;
  Timeline timeline;
  AdamW optimizer;
};

double Mean(const std::vector<float>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / values.size();
}

TEST_P(OnDevice, UpdatesBelowALastPlaceAddUpInEveryStorageFormat) {
  constexpr int64_t kCount = 1 << 14;
  for (const auto& [weights, gradients, moments] :
       std::vector<std::array<DType, 3>>{{kF32, kF32, kF32},
                                         {kF32, kBF16, kBF16},
                                         {kBF16, kF32, kF32},
                                         {kBF16, kBF16, kBF16},
                                         {kF16, kE4M3, kF32},
                                         {kF16, kE4M3, kE4M3},
                                         {kBF16, kBF16, kSquare8}}) {
    LoneTensor lone(backend(), kCount, weights, gradients, moments);
    const std::vector<float> ones(kCount, 1);
    UploadFloats(backend(), ones, lone.target.weight);
    UploadFloats(backend(), ones, lone.target.gradient);
    for (int step = 0; step < 1000; ++step) lone.optimizer.Update(1e-6, 0.3, 1);
    // A BF16 weight falls by 2^-8 about 0.26 times, so the mean's deviation is 1.6e-5.
    EXPECT_NEAR(Mean(lone.Read(lone.target.weight)), 0.999, 6e-5)
        << NameOf(weights) << " " << NameOf(moments);
  }
}

TEST_P(OnDevice, NarrowMomentsOfSmallValuesDecayBesideALargeOneAndNeverBecomeZero) {
  constexpr int64_t kCount = 1 << 14;
  for (const DType moments : {kE4M3, kSquare8}) {
    LoneTensor lone(backend(), kCount, kF32, kF32, moments);
    std::vector<float> values(kCount);
    UploadFloats(backend(), values, lone.target.weight);
    // The first of each block stays at 1, and so keeps the scale where it is.
    for (int64_t i = 0; i < kCount; i += kBlockValues) values[i] = 1;
    UploadFloats(backend(), values, lone.target.gradient);
    for (int64_t i = 0; i < kCount; ++i) values[i] += i % kBlockValues > 1 ? 0.25F : 1e-30F;
    UploadFloats(backend(), values, lone.optimizer.second_moment(0));
    const double before = lone.Read(lone.optimizer.second_moment(0))[2];
    for (int step = 0; step < 300; ++step) lone.optimizer.Update(0, 1, 1);

    values = lone.Read(lone.optimizer.second_moment(0));
    EXPECT_GT(std::ranges::min(values), 0);
    const double expected = (1 + 254 * before * std::pow(0.999, 300)) / 256;
    EXPECT_NEAR(Mean(values) / expected, 1, 0.005) << NameOf(moments);
  }
}

TEST_P(OnDevice, SumsInFp8KeepTermsBelowALastPlaceAndShowAnInfinity) {
  constexpr int64_t kCount = 1 << 14;
  const LoneTensor lone(backend(), kCount, kF32, kE4M3, kF32);
  const Tensor term = lone.target.weight;
  const Tensor sum = lone.target.gradient;
  std::vector<float> values(kCount, 1);
  for (int64_t i = 0; i < kCount; i += kBlockValues) values[i] = 7;
  UploadFloats(backend(), values, sum);
  for (float& value : values) value = value == 7 ? 0 : 0.01F;
  UploadFloats(backend(), values, term);
  for (uint64_t key = 0; key < 50; ++key)
    backend().AddStored({term, sum, true, RandomBits(key, 0)});
  // Each sum walks in steps of 1/8, for a deviation of 0.24, and their mean's is 0.002.
  EXPECT_NEAR(Mean(lone.Read(sum)), (7 + 255 * 1.5) / 256, 0.008);

  values[300] = INFINITY;
  UploadFloats(backend(), values, term);
  backend().AddStored({term, sum, true});
  EXPECT_FALSE(std::isfinite(lone.Read(sum)[300]));
}

TEST_P(OnDevice, Fp8GradientsOfSeveralMicroBatchesErrAsTheirRoundingsAddUp) {
  Precision narrow = Bf16();
  narrow.gradients = kE4M3;
  const Rig wide(backend(), Deep("qwen2"), Small(Bf16()));
  const Rig rig(backend(), Deep("qwen2"), Small(narrow));
  EXPECT_NEAR(rig.Step(Uneven()).gradient_norm / wide.Step(Uneven()).gradient_norm, 1, 0.01);
  // One rounding of three bits errs by 4%.
  EXPECT_LT(RelativeDistance(rig.Gradients(), wide.Gradients()), 0.04 * std::sqrt(3));
}

TEST_P(OnDevice, Fp16GradientsAreCloserThanPyTorchsInBf16) {
  for (const char* family : kArchitectures) {
    const Samples samples = Samples::Golden(family);
    const Rig exact(Cpu(), family, Holding(512));
    const Rig rig(backend(), family, Holding(512, Fp16()));
    const StepResult expected = exact.Step(samples);
    StepResult step = rig.Step(samples);
    while (step.overflowed) step = rig.Step(samples);
    EXPECT_NEAR(step.loss / expected.loss, 1, 1e-3);
    EXPECT_NEAR(step.gradient_norm / expected.gradient_norm, 1, 1e-2);
    std::vector<float> gradients = rig.Gradients();
    const double factor = step.loss_scale / std::exp2(std::floor(std::log2(step.tokens)));
    for (float& value : gradients) value /= factor;
    // FP16 has three more bits.
    EXPECT_LT(RelativeDistance(gradients, exact.Gradients()),
              Golden(family, "bf16_and_fp8_gradient_errors")[0] / 2)
        << family;
  }
}

TEST_P(OnDevice, AnOverflowHalvesTheLossScaleAndChangesNothingElse) {
  const Rig rig(backend(), Deep("qwen2"), Small(Fp16()), {.loss_scale = {.initial = 0x1p30}});
  const std::vector<float> before = rig.Weights();
  double scale = 0x1p30;
  for (StepResult step = rig.Step(Uneven(), 1e-3); step.skipped; step = rig.Step(Uneven(), 1e-3)) {
    ASSERT_TRUE(step.overflowed);
    EXPECT_EQ(step.loss_scale, scale);
    EXPECT_EQ(rig.Weights(), before);
    scale /= 2;
  }
  // A label's own gradient is near 1, a step has 128 to 255 tokens, and FP16 ends below 2^16.
  EXPECT_LE(scale, 0x1p23);
  EXPECT_EQ(rig.engine->counters().updates, 1);
}

TEST(LossScale, FollowsItsWindowHysteresisAndFloor) {
  const LossScaleSettings settings = {.window = 2, .hysteresis = 2, .floor = 3};
  LossScaleState state = {8};
  std::vector<double> scales;
  for (const bool overflowed : {true, false, true, true, false, false, true, false, false}) {
    state = AdvanceLossScale(settings, state, overflowed);
    scales.push_back(state.scale);
  }
  EXPECT_THAT(scales, ::testing::ElementsAre(8, 8, 4, 3, 3, 6, 6, 6, 12));
}

}  // namespace
}  // namespace octet::testing
