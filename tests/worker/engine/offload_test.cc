// Recompute and offload.

#include "tests/worker/engine/file_size_limit.h"
#include "tests/worker/engine/late_copies.h"
#include "tests/worker/engine/rig.h"

namespace octet::testing {
namespace {

using enum DType;

constexpr int64_t kEverything = int64_t{1} << 40;

std::vector<Layout> LayoutsThatSaveMemory(const Precision& precision) {
  std::vector<Layout> layouts;
  const auto add = [&](const MemoryPolicy& activations, const Offload& offload = {}) {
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
std::vector<double> History(Backend& backend, const ModelConfig& config, const Layout& layout) {
  const ScratchFolder scratch;
  const Rig rig(backend, config, layout,
                {.loss_scale = {.initial = 256}, .offload_dir = scratch.path()});
  std::vector<double> history;
  for (int step = 0; step < 2; ++step) {
    const StepResult result = rig.Step(Uneven(), 1e-3);
    EXPECT_FALSE(result.skipped);
    history.insert(history.end(), {result.loss, result.gradient_norm, rig.Evaluate(Uneven()).loss});
    for (const auto& [role, health] : result.fp8) history.push_back(health.smallest_scale);
  }
  EXPECT_TRUE(is_empty(scratch.path()));
  for (const float weight : rig.Weights()) history.push_back(weight);
  return history;
}

void ExpectSameBits(Backend& backend, const ModelConfig& config, const Precision& precision) {
  Layout roomy = Small(precision);
  roomy.transposed_layers = 5;
  const std::vector<double> expected = History(backend, config, roomy);
  int index = 0;
  for (const Layout& layout : LayoutsThatSaveMemory(precision)) {
    EXPECT_TRUE(History(backend, config, layout) == expected)
        << config.model_type << ", layout " << index++;
  }
}

TEST_P(OnDevice, RecomputeAndOffloadChangeNoBitInAnyFamily) {
  for (const std::string& family : Architectures(backend())) {
    for (const Precision& precision : {Bf16(), Fp8(true)})
      ExpectSameBits(backend(), Deep(family), precision);
  }
}

TEST_P(OnDevice, RecomputeAndOffloadChangeNoBitOfExperts) {
  const ModelConfig config =
      GoldenConfig("mixtral", R"("num_hidden_layers": 5, "intermediate_size": 48)");
  for (const Precision& precision : {Bf16(), Fp8(true)})
    ExpectSameBits(backend(), config, precision);
}

TEST_P(OnDevice, RecomputeAndOffloadChangeNoBitInAnyFormat) {
  for (const Precision& precision :
       {Fp8(false), WithFp8GluInputs(), O2(), Precision{kBF16, false, {}, kBF16, kBF16, kSquare8},
        Precision{kF16, false, {}, kF16, kBF16, kBF16}}) {
    ExpectSameBits(backend(), Deep("qwen2"), precision);
  }
}

TEST(Offload, ChangesNoBitWhenCopiesArriveAtTheLastMoment) {
  LateCopies late(Cpu());
  for (const Precision& precision : {Precision{}, O2()})
    ExpectSameBits(late, Deep("qwen3"), precision);
}

TEST(Offload, OnlyActivationsThatAreWrittenOverTravelAndOnlyInTraining) {
  const ModelConfig config = Deep("qwen2");

  Layout layout = Small({});
  const int64_t whole = PlannedBytes(Cpu(), config, layout);
  const int64_t largest = 64 * 2 * config.intermediate_size * 4;
  layout.activations.offload_saving = 3 * largest;
  const int64_t saved = whole - PlannedBytes(Cpu(), config, layout);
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

TEST(Offload, TheScratchFileStillHasItsNameWhenTheBackEndOpensIt) {
  struct Watcher final : ForwardingBackend {
    using ForwardingBackend::ForwardingBackend;
    absl::StatusOr<std::unique_ptr<DeviceFile>> OpenFile(int descriptor) override {
      named = exists(std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(descriptor)));
      return ForwardingBackend::OpenFile(descriptor);
    }
    bool named = false;
  } backend(Cpu());
  const ScratchFolder scratch;
  Timeline timeline(backend);
  const auto store = OpenDiskStore(backend, timeline, scratch.path(), DeviceFile::kAlignment);
  ASSERT_OK(store);
  EXPECT_TRUE(backend.named);
  EXPECT_TRUE(is_empty(scratch.path()));
}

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
    at_start = Engine::Create(Cpu(), rig.graph, layout, settings).status();
    in_step = rig.engine->Step(Uneven(), Uneven().All(), 1e-3).status();
  }
  EXPECT_REFUSED(at_start, "memory.offload.dir", scratch.path().string());
  EXPECT_REFUSED(in_step, "memory.offload.dir", scratch.path().string());
  EXPECT_EQ(rig.Weights(), before);
  EXPECT_TRUE(is_empty(scratch.path()));
}

}  // namespace
}  // namespace octet::testing
