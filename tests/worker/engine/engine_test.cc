#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "common/json_object.h"
#include "kernels/ops/cast.h"
#include "tests/worker/engine/rig.h"

namespace octet::testing {
namespace {

// `tokens` with the one at `position` as the only target.
Samples::Row OnlyTarget(const std::vector<int32_t>& tokens, size_t position) {
  Samples::Row row = {tokens, std::vector<int32_t>(tokens.size(), kIgnoredLabel)};
  row.labels[position] = tokens[position];
  return row;
}

TEST(Engine, TheLossIsTheMeanOverTargetsHoweverTheyFallOverMicroBatches) {
  for (const int64_t capacity : {10, 12}) {
    // With layers of zeros and embeddings of ones, the logits are the sums of the head's rows.
    ModelConfig config = GoldenConfig("llama2");
    config.initializer_range = 0;
    config.tied_embeddings = false;
    const Rig rig(Cpu(), config, Holding(capacity));
    const int64_t width = config.hidden_size;
    std::vector<float> head(rig.table.all[rig.table.head].size(), -40.0F / width);
    const double logits[] = {-4, -1, std::log(1 - std::exp(-4) - std::exp(-1))};
    for (int token = 0; token < 3; ++token)
      std::fill_n(&head[token * width], width, logits[token] / width);
    rig.Write(rig.table.head, head);
    rig.Write(rig.table.embedding, std::vector<float>(head.size(), 1));

    const StepResult step = rig.Step(Samples({{{7, 0}}, {std::vector<int32_t>(10, 1)}}));
    EXPECT_EQ(step.targets, 10);
    EXPECT_NEAR(step.loss, (4 + 9 * 1) / 10.0, 1e-4);
  }
}

TEST(Engine, OfEqualLogitsTheFirstIsTheLikeliest) {
  ModelConfig config = GoldenConfig("llama2");
  config.initializer_range = 0;
  EXPECT_EQ(Rig(Cpu(), config, Holding(8)).Evaluate(Samples({{{5, 0, 1, 0, 96}}})).hits, 2);
}

TEST(Engine, GradientsDoNotDependOnTheMicroBatch) {
  for (const std::string& family : Architectures()) {
    SCOPED_TRACE(family);
    const Samples samples = Samples::Golden(family);
    const Rig whole(Cpu(), family, Holding(2048));
    const Rig split(Cpu(), family, Holding(48));
    EXPECT_NEAR(split.Step(samples).loss, whole.Step(samples).loss, 1e-6);
    EXPECT_LT(RelativeDistance(split.Gradients(), whole.Gradients()), 1e-5);
  }
}

TEST(Engine, EvaluationDoesNotDependOnTheMicroBatch) {
  const Samples samples = Samples::Golden("mistral");
  const PassResult whole = Rig(Cpu(), "mistral", Holding(2048)).Evaluate(samples);
  for (const int64_t capacity : {48, 100}) {
    const PassResult split = Rig(Cpu(), "mistral", Holding(capacity)).Evaluate(samples);
    EXPECT_NEAR(split.loss, whole.loss, 1e-6);
    EXPECT_EQ(split.targets, whole.targets);
    EXPECT_EQ(split.hits, whole.hits);
    EXPECT_EQ(split.tokens, whole.tokens);
  }
}

TEST(Engine, LogitsAtTheLastPositionEqualThoseOfTransformers) {
  for (const std::string& family : Families()) {
    const Rig rig(Cpu(), family, Holding(64));
    const std::vector<double> logits = Golden(family, "first_sample_logits_last_position");
    double sum = 0;
    for (const double logit : logits) sum += std::exp(logit);
    std::vector<int32_t> tokens = Samples::Golden(family).row(0).input_ids;
    EXPECT_THAT(rig.engine->NextLogits(tokens).value(),
                ::testing::Pointwise(::testing::FloatNear(1e-4),
                                     std::vector<float>(logits.begin(), logits.end())))
        << family;
    tokens.push_back(0);
    // A next token's loss is its logit taken from the log of that sum.
    for (int32_t next = 0; next < std::ssize(logits); ++next) {
      tokens.back() = next;
      ASSERT_NEAR(rig.Evaluate(Samples({OnlyTarget(tokens, tokens.size() - 1)})).loss,
                  std::log(sum) - logits[next], 1e-4)
          << family;
    }
  }
}

TEST(Engine, EachTokensLossIsThatOfTransformersAloneAndAfterANeighbour) {
  for (const std::string& family : Families()) {
    const Rig rig(Cpu(), family, Holding(128));
    const Samples golden = Samples::Golden(family);
    const std::vector<double> losses = Golden(family, "first_sample_token_losses");
    const Samples::Row neighbour = OnlyTarget(golden.row(1).input_ids, 1);
    const double neighbours_loss = rig.Evaluate(Samples({neighbour})).loss;
    for (size_t position = 1; position <= losses.size(); ++position) {
      Samples::Row row = OnlyTarget(golden.row(0).input_ids, position);
      row.labels[0] = row.input_ids[0];
      const PassResult packed = rig.Evaluate(Samples({neighbour, row}));
      ASSERT_EQ(packed.targets, 2);
      ASSERT_NEAR(2 * packed.loss - neighbours_loss, losses[position - 1], 1e-4) << family;
      ASSERT_NEAR(rig.Evaluate(Samples({row})).loss, losses[position - 1], 1e-4) << family;
    }
  }
}

TEST(Engine, EachGradientIsThatOfTransformersAndAFrozenTensorHasNone) {
  for (const std::string& family : Families()) {
    const nlohmann::json expected =
        ReadJsonObject(SourcePath("tests/golden/" + family + "/expected.json"))
            ->at("first_step_gradients");
    const Rig rig(Cpu(), family, Holding(64));
    const int64_t targets = rig.engine->Step(Samples::Golden(family), {{0, 1, 2, 3}}, 0)->targets;
    for (ParameterId id = 0; id < std::ssize(rig.table.all); ++id) {
      const std::vector<float> gradient = rig.Read(rig.engine->gradient(id));
      for (const ParameterPart& part : rig.table.all[id].parts) {
        SCOPED_TRACE(family + " " + part.name);
        ASSERT_EQ(expected.contains(part.name), !gradient.empty());
        if (gradient.empty()) continue;
        double squares = 0;
        double along_wave = 0;
        for (int64_t i = 0; i < part.size(); ++i) {
          const double value = gradient[part.offset + i] / targets;
          squares += value * value;
          along_wave += value * std::cos(i);
        }
        const double norm = expected[part.name][0];
        EXPECT_NEAR(std::sqrt(squares), norm, 1e-4 * norm);
        EXPECT_NEAR(along_wave, expected[part.name][1].get<double>(), 1e-4 * norm);
      }
    }
  }
}

TEST(Engine, ANormThatMultipliesByOnePlusItsWeightStartsAtZero) {
  for (const auto& [family, value] : {std::pair("qwen3", 1.0F), {"gemma3", 0.0F}}) {
    const Rig rig(Cpu(), GoldenConfig(family), Holding(16));
    for (const char* name : {"input_layernorm", "k_norm"})
      EXPECT_THAT(rig.Read(rig.engine->weight(Find(rig.table, name))), ::testing::Each(value));
  }
}

TEST(Engine, Gpt2StartsTheProjectionsThatAddToTheResidualSmaller) {
  const Rig rig(Cpu(), GoldenConfig("gpt2"), Holding(16));
  const auto deviation = [&](ParameterId id) {
    const std::vector<float> values = rig.Read(rig.engine->weight(id));
    return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
                     values.size());
  };
  // Two layers add to it four times.
  EXPECT_NEAR(deviation(Find(rig.table, "h.1.mlp.c_fc")), 0.02, 0.001);
  EXPECT_NEAR(deviation(Find(rig.table, "h.1.mlp.c_proj")), 0.02 / std::sqrt(4), 0.001);
}

TEST(Engine, AnEosThatIsAlsoThePadTokenIsATarget) {
  ModelConfig config = GoldenConfig("llama2");
  config.pad_token_id = 2;
  config.eos_token_ids = {2};
  const Rig rig(Cpu(), config, Holding(16));
  const std::vector<int32_t> tokens = {5, 6, 2};
  const PassResult both = rig.Evaluate(Samples({{tokens}}));
  EXPECT_EQ(both.targets, 2);
  EXPECT_NEAR(2 * both.loss,
              rig.Evaluate(Samples({OnlyTarget(tokens, 1)})).loss +
                  rig.Evaluate(Samples({OnlyTarget(tokens, 2)})).loss,
              1e-5);
}

TEST(Engine, TokenIdsPast16BitsTrainTheirOwnRows) {
  ModelConfig config = GoldenConfig("llama2");
  config.vocab_size = 128'256;
  config.tied_embeddings = false;
  const Rig rig(Cpu(), config, Holding(16));
  rig.Step(Samples({{{128'000, 1}}}));
  const std::vector<float> gradient = rig.Read(rig.engine->gradient(rig.table.embedding));
  const auto is_set = [](float value) { return value != 0; };
  EXPECT_EQ(std::find_if(gradient.begin(), gradient.end(), is_set) - gradient.begin(),
            128'000 * config.hidden_size);
  EXPECT_EQ(std::count_if(gradient.begin(), gradient.end(), is_set), config.hidden_size);
}

TEST(Engine, EvaluationLeavesFp8TrainingAsItWas) {
  const Samples samples = Samples::Random({9, 30}, 100);
  const Rig plain(Cpu(), "qwen2", Holding(256, Fp8()));
  const Rig evaluated(Cpu(), "qwen2", Holding(256, Fp8()));
  for (int step = 0; step < 3; ++step) {
    EXPECT_EQ(plain.Step(samples, 1e-3).loss, evaluated.Step(samples, 1e-3).loss);
    evaluated.Evaluate(Samples::Golden("qwen2"));
  }
}

INSTANTIATE_TEST_SUITE_P(Engine, OnDevice, ::testing::Values("cpu", "cuda"),
                         [](const auto& info) { return info.param; });

TEST_P(OnDevice, GradientsInNarrowFormatsErrAtMostTwiceAsMuchAsPyTorchs) {
  for (const std::string& family : Architectures(backend())) {
    SCOPED_TRACE(family);
    const Samples samples = Samples::Golden(family);
    const Rig exact(Cpu(), family, Holding(512));
    const double loss = exact.Step(samples).loss;
    const std::vector<double> peers = Golden(family, "bf16_and_fp8_gradient_errors");
    for (const Precision& precision : {Bf16(), Fp8(false), Fp8(true)}) {
      const Rig rig(backend(), family, Holding(512, precision));
      for (int step = 0; step < 2; ++step) {
        EXPECT_NEAR(rig.Step(samples).loss, loss, 0.01 * loss);
        EXPECT_LT(RelativeDistance(rig.Gradients(), exact.Gradients()),
                  2 * peers[precision.fp8 ? 1 : 0]);
      }
    }
  }
}

TEST_P(OnDevice, GluInputsInFp8ChangeNoLossAndAddNoMoreErrorThanTheirFormatHas) {
  for (const char* family : {"qwen2", "gemma3"}) {
    SCOPED_TRACE(family);
    const Samples samples = Samples::Golden(family);
    const Rig plain(backend(), family, Holding(512, Fp8()));
    const Rig rig(backend(), family, Holding(512, WithFp8GluInputs()));
    const Rig exact(Cpu(), family, Holding(512));
    exact.Step(samples);
    EXPECT_EQ(rig.Step(samples).loss, plain.Step(samples).loss);
    EXPECT_NE(rig.Gradients(), plain.Gradients());
    // E4M3 rounds by at most a sixteenth.
    EXPECT_LT(RelativeDistance(rig.Gradients(), exact.Gradients()),
              std::hypot(RelativeDistance(plain.Gradients(), exact.Gradients()), 0.0625));
  }
}

Precision WithFp8Head() {
  Precision precision = Fp8();
  precision.recipe.head = true;
  return precision;
}

TEST_P(OnDevice, AnFp8HeadAddsNoMoreErrorThanItsFormatsHave) {
  // With a tied head, one of its own, and a frozen one.
  for (const char* family : {"qwen2", "mistral", "frozen_parts"}) {
    SCOPED_TRACE(family);
    const Samples samples = Samples::Golden(family);
    const Rig plain(backend(), family, Holding(512, Fp8()));
    const Rig rig(backend(), family, Holding(512, WithFp8Head()));
    const Rig exact(Cpu(), family, Holding(512));
    const double loss = exact.Step(samples).loss;
    const double own_loss = rig.Step(samples).loss;
    EXPECT_NE(own_loss, plain.Step(samples).loss);
    EXPECT_NEAR(own_loss, loss, 0.01 * loss);
    EXPECT_NEAR(rig.Evaluate(samples).loss, loss, 0.01 * loss);
    // E5M2 rounds by at most an eighth.
    EXPECT_LT(RelativeDistance(rig.Gradients(), exact.Gradients()),
              std::hypot(RelativeDistance(plain.Gradients(), exact.Gradients()), 0.125));
  }
}

TEST_P(OnDevice, AnFp8HeadsGradientKeepsItsRangeUnderAnyWeights) {
  const Samples samples = Samples::Golden("mistral");
  const auto gradients = [&](float weight) {
    const Rig rig(backend(), "mistral", Holding(512, WithFp8Head()));
    const Objective objective = {
        .weigh = [=](int64_t, std::span<const float>, std::span<float> weights) {
          std::ranges::fill(weights, weight);
        }};
    EXPECT_TRUE(rig.engine->AddGradients(samples, samples.All(), objective, {}, true).ok());
    EXPECT_TRUE(rig.engine->Update(0).ok());
    std::vector<float> values = rig.Gradients();
    for (float& value : values) value /= weight;
    return values;
  };
  // Powers of two change no rounding.
  for (const float weight : {0x1p20F, -0x1p-20F})
    EXPECT_LT(RelativeDistance(gradients(weight), gradients(1)), 1e-3);
}

TEST_P(OnDevice, DelayedScalingStartsFromMeasuredValues) {
  ModelConfig config = GoldenConfig("qwen2");
  config.initializer_range = 100 * 0.02;
  const Samples samples = Samples::Random(std::vector<int>(32, 64), config.vocab_size);
  const double loss = Rig(backend(), config, Holding(2048, Bf16())).Step(samples).loss;
  const StepResult step = Rig(backend(), config, Holding(2048, Fp8())).Step(samples);
  EXPECT_NEAR(step.loss, loss, 0.01 * loss);
  for (const auto& [role, health] : step.fp8) EXPECT_EQ(health.saturation_ratio, 0) << role;
}

TEST_P(OnDevice, WeightsThatGrowInAnUpdateDoNotSaturateInFp8) {
  const Samples samples = Samples::Golden("qwen2");
  const Rig rig(backend(), "qwen2", Holding(512, Fp8()));
  // Adam's first update moves every weight by the learning rate.
  ASSERT_FALSE(rig.Step(samples, 10).skipped);
  const auto [role, health] = rig.Step(samples).fp8.front();
  EXPECT_EQ(role, std::string("weight"));
  EXPECT_LT(health.smallest_scale, 448 / 10.0);
  EXPECT_EQ(health.saturation_ratio, 0);
}

TEST_P(OnDevice, StepsOfAnySizeTrainInFp8WithAnOddVocabulary) {
  ModelConfig config = GoldenConfig("qwen2");
  config.vocab_size = 32'001;
  config.initializer_range = 0.02;
  const Rig rig(backend(), config, Holding(514, Fp8()));
  for (const int targets : {1, 50, 513}) {
    const Samples samples = Samples::Random({targets + 1}, config.vocab_size);
    const StepResult step = rig.Step(samples, 1e-3);
    EXPECT_EQ(step.targets, targets);
    EXPECT_NEAR(step.loss, std::log(32'001), 0.5);
    EXPECT_LT(rig.Evaluate(samples).loss, step.loss);
  }
}

TEST_P(OnDevice, AStepThatIsNotFiniteChangesNothing) {
  const Samples samples = Samples::Golden("qwen2");
  for (const Precision& precision : {Bf16(), Fp8()}) {
    const Rig rig(backend(), "qwen2", Holding(512, precision));
    ASSERT_FALSE(rig.Step(samples, 1e-3).skipped);
    const ParameterId id = Find(rig.table, "gate_proj");
    const std::vector<float> sound = rig.Read(rig.engine->weight(id));
    std::vector<float> broken = sound;
    broken[5] = INFINITY;
    rig.Write(id, broken);
    const std::vector<float> before = rig.Weights();
    EXPECT_TRUE(rig.Step(samples, 1e-3).skipped);
    EXPECT_TRUE(rig.Step(samples, 1e-3).skipped);
    EXPECT_EQ(rig.Weights(), before);
  }
}

TEST(Fp8Scales, ADelayedScaleFitsTheLargestValueOfItsHistory) {
  const DeviceMemory memory = Cpu().Allocate(1 << 12).value();
  Arena arena(memory.get());
  Fp8Scales scales(Cpu(), arena, 1, DType::kE4M3, {.amax_history = 2, .margin = 1});
  scales.Restore();
  const Operand codes = {arena.Take(DType::kE4M3, 1, 2)};
  const auto step = [&](float large, float small) {
    float values[] = {large, small};
    Cpu().Run(ops::Cast{{values, DType::kF32, 1, 2}, scales.Bind(0, codes)});
    return scales.Advance(scales.Collect().value());
  };
  EXPECT_EQ(step(7, 0).smallest_scale, 224 / 7);
  const Fp8Health jump = step(28, 1e-6);
  EXPECT_EQ(jump.smallest_scale, 224 / 7);
  EXPECT_EQ(jump.saturation_ratio, 0.5);
  EXPECT_EQ(jump.underflow_ratio, 0.5);
  EXPECT_FALSE(step(INFINITY, 0).finite);
  EXPECT_EQ(step(1, 0).smallest_scale, 224 / 28);
  EXPECT_EQ(step(2, 0).smallest_scale, 224 / 28);
  EXPECT_EQ(step(1, 0).smallest_scale, 224 / 2);
}

}  // namespace
}  // namespace octet::testing
