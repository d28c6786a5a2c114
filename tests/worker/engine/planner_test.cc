#include "worker/engine/planner.h"

#include <numeric>

#include "common/spec/spec.h"
#include "kernels/cpu/backend.h"
#include "kernels/profiler.h"
#include "tests/worker/engine/rig.h"
#include "worker/data/synthetic.h"

namespace octet::testing {
namespace {

const DeviceInfo kH100 = {"H100", 90, int64_t{78} << 30};
const DeviceInfo kA100 = {"A100", 80, int64_t{78} << 30};

// The CPU, claiming to be a GPU. Planning runs no op.
class Pretender final : public Profiler {
 public:
  Pretender(Backend& cpu, DeviceInfo device) : Profiler(cpu), device_(std::move(device)) {}
  const DeviceInfo& device() const override { return device_; }

 private:
  DeviceInfo device_;
};

ModelConfig Model(int64_t hidden, int64_t mlp, int layers) {
  return {.vocab_size = 32000,
          .hidden_size = hidden,
          .intermediate_size = mlp,
          .layers = layers,
          .heads = static_cast<int>(hidden / 128),
          .kv_heads = 1,
          .head_dim = 128};
}

// For steps of 32 samples of 2,048 tokens.
absl::StatusOr<Layout> Plan(const ModelConfig& config, const DeviceInfo& device,
                            const std::string& compute = "auto") {
  v1::JobSpec spec;
  spec.mutable_precision()->set_compute(compute);
  const SyntheticDataset dataset(32, 2048, config.vocab_size, 0);
  std::vector<int64_t> samples(32);
  std::iota(samples.begin(), samples.end(), 0);
  const std::unique_ptr<Backend> cpu = MakeCpuBackend(1);
  Pretender backend(*cpu, device);
  const ParameterTable table(config);
  auto layout =
      PlanLayout(WithDefaults(spec), config, table, {dataset, samples, 65536, 32, 2048}, backend);
  if (layout.ok()) {
    EXPECT_LE(Engine::PlannedBytes(backend, config, table, *layout), device.free_bytes);
  }
  return layout;
}

TEST(Planner, Fp8IsRefusedByNameOnACardWithoutIt) {
  EXPECT_REFUSED(Plan(Model(2048, 8192, 16), kA100, "fp8"), "A100", "FP8", "bf16");
  EXPECT_FALSE(Plan(Model(2048, 8192, 16), kA100).value().precision.fp8);
}

TEST(Planner, SizesThatTheGpuCannotRunAreRefusedByName) {
  EXPECT_REFUSED(Plan(Model(2048, 8200, 16), kH100, "fp8"), "intermediate_size", "8200");
  EXPECT_FALSE(Plan(Model(2048, 8200, 16), kH100).value().precision.fp8);
  EXPECT_REFUSED(Plan(Model(2050, 8192, 16), kH100), "hidden_size", "2050");
}

TEST(Planner, AutoTakesFp8ForWideModelsOnly) {
  EXPECT_TRUE(Plan(Model(2048, 8192, 16), kH100).value().precision.fp8);
  EXPECT_FALSE(Plan(Model(128, 384, 4), kH100).value().precision.fp8);
}

TEST(Planner, AutoKeepsFp32StateWhileThereIsRoom) {
  // A billion parameters take 16 GB in FP32, and seven billion take 112.
  const Precision small = Plan(Model(2048, 8192, 16), kH100).value().precision;
  EXPECT_EQ(small.weights, DType::kF32);
  EXPECT_EQ(small.moments, DType::kF32);
  const Precision large = Plan(Model(4096, 14336, 32), kH100).value().precision;
  EXPECT_EQ(large.weights, DType::kBF16);
  EXPECT_EQ(large.moments, DType::kBF16);
}

TEST(Planner, AJobThatCannotFitIsRefusedWithItsNeed) {
  EXPECT_REFUSED(Plan(Model(8192, 28672, 80), kH100), "needs", "GiB", "H100");
}

}  // namespace
}  // namespace octet::testing
