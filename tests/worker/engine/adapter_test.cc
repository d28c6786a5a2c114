// Adapters in each format and memory policy. tests/worker/job holds them to PEFT in FP32.

#include <cmath>

#include "kernels/ops/dropout.h"
#include "tests/worker/engine/rig.h"

namespace octet::testing {
namespace {

using enum CodeFormat;

TrainingOptions Lora(double dropout = 0) {
  return {.adapter = {.rank = 5, .alpha = 8, .dropout = dropout, .targets = {"all-linear"}}};
}

Precision Over(CodeFormat base, Precision precision) {
  precision.base = {base};
  return precision;
}

// A and B both get values, so that both get gradients.
void FillAdapters(const Rig& rig) {
  for (ParameterId id = 0; id < std::ssize(rig.table.all); ++id) {
    const Parameter& parameter = rig.table.all[id];
    if (!parameter.is_adapter()) continue;
    std::vector<float> values(parameter.size());
    for (const ParameterPart& part : parameter.parts) {
      for (int64_t i = part.offset; i < part.offset + part.size(); ++i)
        values[i] = 0.05F * RandomNormal(id, i);
    }
    rig.Write(id, values);
  }
}

std::vector<float> GoldenGradients(Backend& backend, const std::string& family,
                                   const Precision& precision) {
  const Rig rig(backend, family, Holding(512, precision), Lora());
  FillAdapters(rig);
  // The second step uses the scales that the first left.
  for (int step = 0; step < 2; ++step) EXPECT_FALSE(rig.Step(Samples::Golden(family)).skipped);
  return rig.Gradients();
}

TEST_P(OnDevice, NarrowAdapterGradientsErrNoMoreThanTwiceAsMuchAsPyTorchsOfTheWholeModel) {
  for (const char* family : {"qwen2", "gemma3", "gpt2"}) {
    const std::vector<double> peers = Golden(family, "bf16_and_fp8_gradient_errors");
    for (const CodeFormat base : {kNone, kFp8, kInt8, kNf4}) {
      const std::vector<float> exact = GoldenGradients(Cpu(), family, Over(base, {}));
      for (const Precision& precision : {Bf16(), Fp8()}) {
        EXPECT_LT(
            RelativeDistance(GoldenGradients(backend(), family, Over(base, precision)), exact),
            2 * peers[precision.fp8 ? 1 : 0])
            << family << " over " << NameOf(base) << (precision.fp8 ? " in FP8" : " in BF16");
      }
    }
  }
}

TEST_P(OnDevice, RecomputeAndOffloadChangeNoBitOfAdaptersOverAnyBase) {
  const auto train = [&](const Layout& layout) {
    const Rig rig(backend(), Deep("qwen2"), layout, {}, Lora(0.25));
    FillAdapters(rig);
    for (int step = 1; step <= 2; ++step) {
      const StepNoise noise = StepNoise::ForStep(0, 1, step, /*dropout=*/true);
      EXPECT_FALSE(rig.engine->Step(Uneven(), Uneven().All(), 0.01, noise)->skipped);
    }
    return rig.Gradients();
  };
  for (const Precision& precision : {Over(kNone, Bf16()), Over(kNone, Fp8()), Over(kFp8, Fp8()),
                                     Over(kInt8, Bf16()), Over(kNf4, Fp8())}) {
    SCOPED_TRACE(NameOf(precision.base.codes));
    const std::vector<float> plain = train(Small(precision));
    Layout selective = Small(precision);
    selective.activations = {.selective = true, .offload_saving = 20'000};
    selective.transposed_layers = 3;
    EXPECT_TRUE(train(selective) == plain);
    Layout lean = Small(precision);
    lean.activations = {.selective = true, .recomputed_layers = 5};
    lean.offload = {.optimizer = true, .weights = true};
    EXPECT_TRUE(train(lean) == plain);
  }
}

TEST(Adapters, TheGradientUnderDropoutIsTheSlopeOfTheLoss) {
  const Rig rig(Cpu(), "qwen2", Holding(512), Lora(0.5));
  FillAdapters(rig);
  const auto loss = [&] {
    return rig.engine->Step(Uneven(), Uneven().All(), 0, StepNoise::ForStep(0, 1, 1, true)).value();
  };
  const int64_t targets = loss().targets;
  // The first layer's, to which the gradient comes through every other dropout.
  const ParameterId id = Find(rig.table, "layers.0.self_attn.q_proj.lora_A");
  const std::vector<float> start = rig.Read(rig.engine->weight(id));
  const std::vector<float> gradient = rig.Read(rig.engine->gradient(id));
  double squares = 0;
  for (const double value : gradient) squares += value * value;
  const auto loss_at = [&](double distance) {
    std::vector<float> moved = start;
    for (size_t i = 0; i < moved.size(); ++i)
      moved[i] += distance * gradient[i] / std::sqrt(squares);
    rig.Write(id, moved);
    return loss().loss;
  };
  EXPECT_NEAR((loss_at(0.01) - loss_at(-0.01)) / 0.02 / (std::sqrt(squares) / targets), 1, 2e-3);
}

TEST(Adapters, DropoutZeroesItsShareOfEachPlaceAndScalesTheRest) {
  constexpr int64_t kWidth = 40'000;
  std::vector<float> ones(2 * kWidth, 1);
  ops::RowNoise noise = {7};
  const auto dropped = [&](uint64_t place) {
    std::vector<float> out(ones.size());
    Cpu().Run(ops::Dropout{{{.data = &noise, .rows = 1}, 0.2F, place},
                           {ones.data(), DType::kF32, 2, kWidth},
                           {out.data(), DType::kF32, 2, kWidth}});
    return out;
  };
  const std::vector<float> out = dropped(0);
  const int64_t zeros = std::ranges::count(out, 0.0F);
  // Five deviations of the binomial distribution.
  EXPECT_NEAR(zeros, 0.2 * kWidth, 400);
  EXPECT_EQ(std::ranges::count(out, 1.25F), kWidth - zeros);
  EXPECT_EQ(std::count(out.begin() + kWidth, out.end(), 1.0F), kWidth);
  EXPECT_NE(dropped(1), out);
}

TEST(Adapters, ABaseIsHeldOnceInItsOwnFormat) {
  const auto bytes = [](int layers, const Precision& precision) {
    const ModelConfig config = GoldenConfig(
        "llama3", R"("hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": )" +
                      std::to_string(layers));
    const Graph graph =
        Trace(config, {.adapter = {1, 1, false, 0, {"layers.0.mlp.up_proj"}}}).value();
    return StateBytesOf(graph.parameters, Holding(16, precision));
  };
  const double values = 1024 * (64 + 32 + 32 + 64 + 3 * 4096);
  const auto each = [&](const Precision& precision) {
    return (bytes(2, precision) - bytes(1, precision)) / values;
  };
  EXPECT_NEAR(each(Over(kNone, Fp8())), 2, 0.005);
  EXPECT_NEAR(each(Over(kFp8, Fp8())), 1, 0.005);
  EXPECT_NEAR(each(Over(kInt8, Bf16())), 1, 0.005);
  EXPECT_NEAR(each(Over(kNf4, Bf16())), 0.5 + 4.0 / 64, 0.005);
}

}  // namespace
}  // namespace octet::testing
