#include "worker/planner/planner.h"

#include <google/protobuf/text_format.h>

#include <numeric>

#include "absl/strings/str_format.h"
#include "common/spec/size.h"
#include "common/spec/spec.h"
#include "tests/worker/engine/rig.h"
#include "worker/data/sampling/synthetic.h"
#include "worker/planner/budget.h"
#include "worker/planner/cards.h"
#include "worker/planner/layout_report.h"
#include "worker/planner/search.h"

namespace octet::testing {
namespace {

constexpr int64_t kGiB = int64_t{1} << 30;
const DeviceInfo kH100 = {"H100", 90, 78 * kGiB};
const DeviceInfo kA100 = {"A100", 80, 78 * kGiB};

ModelConfig Model(int64_t hidden, int64_t mlp, int layers, int head_dim = 128) {
  return GoldenConfig("llama2", absl::StrFormat(R"("vocab_size": 32000, "hidden_size": %d,
      "intermediate_size": %d, "num_hidden_layers": %d, "num_attention_heads": %d,
      "num_key_value_heads": 1, "head_dim": %d)",
                                                hidden, mlp, layers, hidden / 128, head_dim));
}

// For steps of `count` samples of 2,048 tokens, on a host with 128 GiB. `settings` is a JobSpec.
absl::StatusOr<Layout> Plan(const ModelConfig& config, const DeviceInfo& device,
                            const std::string& settings = "", int count = 32,
                            const DeviceMesh& mesh = {}, bool has_begun = false,
                            int longest = 2048) {
  v1::JobSpec spec;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(settings, &spec));
  spec = WithDefaults(spec);
  const SyntheticDataset dataset(count, 2048, config.vocab_size, 0);
  std::vector<int64_t> samples(count);
  std::iota(samples.begin(), samples.end(), 0);
  ImaginedGpu backend(Cpu(), device);
  const Graph graph =
      Trace(config,
            {.adapter = {spec.adapter().rank(),
                         1,
                         false,
                         0,
                         {spec.adapter().targets().begin(), spec.adapter().targets().end()}}})
          .value();
  const PlanRequest request = {config,
                               graph,
                               {dataset, samples, count * longest, count, longest},
                               backend,
                               {.mesh = mesh,
                                .host_free_bytes = 128 * kGiB,
                                .disk = {spec.memory().offload().has_dir() ? 999 * kGiB : 0, 2e9}},
                               has_begun};
  auto layout = PlanLayout(spec, request);
  if (layout.ok()) {
    const std::vector<Stage> stages = StagesOf(request, *layout);
    const Footprint needs =
        Budget(spec, request, stages.front().part.get()).Measure(stages, *layout);
    EXPECT_LE(Sum(needs.device),
              ParseSize(spec.memory().limit()).value_or(device.free_bytes + kContextBytes));
    EXPECT_LE(Sum(needs.host) * mesh.host_ranks,
              ParseSize(spec.memory().host_limit()).value_or(128 * kGiB));
  }
  return layout;
}

TEST(Planner, Fp8IsRefusedByNameOnACardWithoutIt) {
  EXPECT_REFUSED(Plan(Model(2048, 8192, 16), kA100, "precision { compute: 'fp8' }"), "A100", "FP8",
                 "bf16");
  EXPECT_FALSE(Plan(Model(2048, 8192, 16), kA100).value().precision.fp8);
}

TEST(Planner, AnAutomaticBaseIsAsItsGemmsReadItAndNarrowerOnlyWhereThatDoesNotFit) {
  // The layers' matrices have 5.9 GiB of values.
  const ModelConfig config = Model(4096, 14336, 30);
  const auto base = [&](const DeviceInfo& card, const std::string& limit) {
    const std::string memory = "memory { offload { weights: 'none' } limit: '" + limit + "' }";
    return Plan(config, card, "adapter { rank: 8 } " + memory).value().precision.base.codes;
  };
  EXPECT_EQ(base(kH100, "78GiB"), CodeFormat::kFp8);
  EXPECT_EQ(base(kH100, "7GiB"), CodeFormat::kNf4);
  EXPECT_EQ(base(kA100, "78GiB"), CodeFormat::kNone);
  EXPECT_EQ(base(kA100, "11GiB"), CodeFormat::kInt8);
  EXPECT_EQ(base(kA100, "7GiB"), CodeFormat::kNf4);
  EXPECT_FALSE(Plan(config, kH100, "adapter { base: 'bf16' }").value().precision.fp8);
  EXPECT_REFUSED(
      Plan(config, kH100, "adapter { base: 'bf16' } memory { limit: '7GiB' host_limit: '4GiB' }"),
      "remove adapter.base");
}

TEST(Planner, SizesThatTheGpuCannotRunAreRefusedByName) {
  EXPECT_REFUSED(Plan(Model(2048, 8200, 16), kH100, "precision { compute: 'fp8' }"),
                 "intermediate_size", "8200");
  EXPECT_FALSE(Plan(Model(2048, 8200, 16), kH100).value().precision.fp8);
  EXPECT_REFUSED(Plan(Model(2050, 8192, 16), kH100), "hidden_size", "2050");
}

TEST(Planner, DeltaNetIsRefusedOnAGpuOnlyAtSizesThatItsKernelsLack) {
  const auto plan = [](const std::string& change) {
    const std::string fitting = R"("head_dim": 64, "linear_num_value_heads": 16,
                                   "linear_key_head_dim": 128, "linear_value_head_dim": 8)";
    return Plan(GoldenConfig("qwen3_5", fitting + change), kH100);
  };
  EXPECT_TRUE(plan("").ok());
  EXPECT_REFUSED(plan(R"(, "linear_num_value_heads": 6)"), "linear_num_value_heads 6", "a GPU");
  EXPECT_REFUSED(plan(R"(, "linear_key_head_dim": 136)"), "linear_key_head_dim 136", "up to 128");
  EXPECT_REFUSED(plan(R"(, "linear_value_head_dim": 7)"), "linear_value_head_dim 7");
  EXPECT_REFUSED(plan(R"(, "linear_conv_kernel_dim": 5)"), "linear_conv_kernel_dim 5", "up to 4");
}

TEST(Planner, ASharedExpertOfAnOddWidthIsRefusedOnAGpu) {
  EXPECT_REFUSED(Plan(GoldenConfig("qwen3_5_moe", R"("moe_intermediate_size": 16)"), kH100),
                 "shared_expert_intermediate_size 20", "a GPU");
}

TEST(Planner, ExpertsOfAnOddWidthAreRefusedWhereTheyCannotRun) {
  EXPECT_REFUSED(Plan(GoldenConfig("qwen3_moe"), kH100), "moe_intermediate_size 20", "a GPU");
  const ModelConfig wider = GoldenConfig("qwen3_moe", R"("moe_intermediate_size": 24)");
  ASSERT_OK(Plan(wider, kH100));
  EXPECT_REFUSED(Plan(wider, kH100, "precision { compute: 'fp8' }"), "moe_intermediate_size 24");
}

TEST(Planner, HeadsOf256AndOddPartialRopeAreRefusedWhereTheyCannotRun) {
  ASSERT_OK(Plan(Model(1024, 4096, 4, 256), kH100));
  EXPECT_REFUSED(Plan(Model(1024, 4096, 4, 256), kA100), "head_dim 256", "up to 128");
  const ModelConfig partial =
      GoldenConfig("phi3", R"("rope_parameters": {"partial_rotary_factor": 0.25})");
  EXPECT_REFUSED(Plan(partial, kH100), "partial_rotary_factor 24");
}

TEST(Planner, TimeFollowsTheCardsRatesAndTheLinksBetweenRanks) {
  const ModelConfig config = Model(4096, 14336, 8);
  const Graph graph = Trace(config).value();
  const Samples samples = Samples::Random({2}, 100);
  const auto seconds = [&](const char* card, int64_t tokens, const DeviceMesh& mesh) {
    ImaginedGpu backend(Cpu(), CardNamed(card).value());
    const PlanRequest request = {config, graph, {samples}, backend, {mesh}};
    const Layout layout = {.precision = Bf16(), .mesh = mesh};
    const Stage stage = Stage::Of(graph, layout, 0).value();
    return StepCost(request, *stage.part, {}, {tokens}).Predict({&stage, 1}, layout, 1).seconds;
  };
  // Large GEMMs go by the data sheets' 989 and 312 TFLOP/s, and the rest by memory.
  EXPECT_NEAR(seconds("a100-80gb", 1 << 20, {}) / seconds("h100-80gb", 1 << 20, {}), 3.1, 0.15);
  // Two nodes each send half of a gradient in BF16 and get half back, at 25 GB/s.
  const double network = 2.0 * graph.parameters.Count() / 25e9;
  EXPECT_LT(seconds("h100-80gb", 16, {}), network / 2);
  EXPECT_GT(seconds("h100-80gb", 16, {1, 2}), network);
}

TEST(Planner, OnGpusAutoSplitsOnlyAModelThatWouldNotFit) {
  const ModelConfig config = Model(4096, 14336, 8);
  EXPECT_EQ(Plan(config, kH100, "", 32, {4, 2}).value().parallelism, Parallelism{});
  // Without sharding or offload, each rank would hold 1.9 billion parameters in 16 bytes.
  const std::string tight = R"(sharding { strategy: "no_shard" }
      precision { weights: "fp32" gradients: "fp32" moments: "fp32" }
      memory { limit: "20GiB" offload { optimizer: "none" weights: "none" } })";
  ASSERT_OK_AND_ASSIGN(const Layout split, Plan(config, kH100, tight, 32, {4, 2}));
  EXPECT_GE(split.parallelism.tensor * split.parallelism.pipeline, 2);
  EXPECT_LE(split.parallelism.tensor, 4);
}

TEST(Planner, APipelinesBubbleIsAMicroBatchForEachOtherStage) {
  const auto predict = [](int samples) {
    return Plan(Model(4096, 14336, 32), kH100,
                "sharding { pipeline: 4 pipeline_chunks: 1 } training { micro_batch_tokens: 2048 }",
                samples, {4, 1})
        .value()
        .prediction;
  };
  const auto [few, many] = std::pair(predict(13), predict(61));
  EXPECT_NEAR(few.bubble_seconds / many.bubble_seconds, 1, 0.01);
  // The other stages have at most one layer in eight less than the busiest.
  const double busiest = (many.seconds - few.seconds) / (61 - 13);
  EXPECT_LE(few.bubble_seconds, 3 * busiest);
  EXPECT_GE(few.bubble_seconds, 3 * busiest * 7 / 8);
}

TEST(Planner, NoGainInSpeedMakesAutoQuantiseABaseThatFits) {
  const ModelConfig config = Model(4096, 14336, 32);
  const auto is_quantised = [&](const char* chunks, int mebibytes) {
    const std::string settings = absl::StrFormat(R"(sharding { pipeline: 2 %s }
        adapter { rank: 16 } precision { compute: "bf16" }
        memory { limit: "%dMiB" offload { weights: "none" } })",
                                                 chunks, mebibytes);
    return Plan(config, kH100, settings, 4, {2, 1}).value().precision.base.codes !=
           CodeFormat::kNone;
  };
  // More chunks are faster, and need more memory.
  int least = 16384;
  for (int step = 4096; step > 0; step /= 2)
    least -= is_quantised("pipeline_chunks: 1", least - step) ? 0 : step;
  ASSERT_TRUE(is_quantised("pipeline_chunks: 4", least));
  EXPECT_FALSE(is_quantised("", least));
}

TEST(Planner, WhatWasTimedChangesNoLayoutThatIsToGiveTheSameBits) {
  const ModelConfig config = Model(1024, 4096, 8);
  const Graph graph = Trace(config).value();
  const SyntheticDataset dataset(16, 512, config.vocab_size, 0);
  std::vector<int64_t> samples(16);
  std::iota(samples.begin(), samples.end(), 0);
  const auto stages = [&](double link_bytes, bool deterministic) {
    v1::JobSpec spec;
    spec.mutable_training()->set_deterministic(deterministic);
    const Fleet fleet = {{1, 2}, 64 * kGiB, 64 * kGiB, {}, 0, link_bytes, CpuRates()};
    const PlanRequest request = {
        config, graph, {dataset, samples, 16 * 512, 16, 512}, Cpu(), fleet};
    return PlanLayout(WithDefaults(spec), request).value().parallelism.ranks();
  };
  EXPECT_EQ(stages(1e6, false), 2);
  EXPECT_EQ(stages(1e6, true), 1);
  EXPECT_EQ(stages(1e9, false), 1);
}

TEST(Planner, ARecordedSplitDividesTheSpecsNumbersOfRanks) {
  v1::JobSpec spec;
  spec.mutable_resources()->set_ranks(10);
  spec.mutable_resources()->set_min_ranks(3);
  RecordLayout({.parallelism = {.context = 4}}, spec);
  EXPECT_EQ(spec.resources().ranks(), 8);
  EXPECT_EQ(spec.resources().min_ranks(), 4);
}

TEST(Planner, ASliceThatAGpuCannotMultiplyIsRefusedByName) {
  EXPECT_REFUSED(Plan(Model(1024, 64, 2), kH100, "sharding { tensor: 8 }", 32, {8, 1}),
                 "sharding.tensor is 8", "down_proj", "multiples of 16");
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

TEST(Planner, AutoSparesNothingWhileThereIsRoom) {
  const Layout layout = Plan(Model(2048, 8192, 16), kH100).value();
  EXPECT_EQ(layout.activations, MemoryPolicy{});
  EXPECT_FALSE(layout.offload.optimizer || layout.offload.weights);
}

TEST(Planner, AutoDoesNotFillTheCardForNextToNoSpeed) {
  const ModelConfig model = Model(1536, 8960, 28);
  const std::string bf16 =
      "precision { compute: 'bf16' weights: 'bf16' gradients: 'bf16' moments: 'bf16' } ";
  const std::string large = bf16 + "training { micro_batch_tokens: 26624 }";
  const Layout fits = Plan(model, kH100, large, 64).value();
  EXPECT_EQ(fits.activations, MemoryPolicy{});
  EXPECT_LT(Plan(model, kH100, bf16, 64).value().tokens, fits.tokens);
}

TEST(Planner, EveryLimitFromTheLeastUpIsKept) {
  for (const int gibibytes : {3, 4, 6, 9, 12, 17, 24, 40}) {
    const std::string limit =
        "memory { limit: '" + std::to_string(gibibytes) + "GiB' host_limit: '32GiB' }";
    ASSERT_OK_AND_ASSIGN(const Layout layout, Plan(Model(3072, 8192, 32), kH100, limit));
    // Three billion weights in FP8 and their gradients in BF16 take 9 GB.
    if (gibibytes <= 9) {
      EXPECT_TRUE(layout.offload.weights);
    }
    EXPECT_NE(SizeOf(layout.precision.moments), 1);
  }
}

TEST(Planner, AutoTakesEightBitMomentsOnlyWhenNothingElseFits) {
  // Weights, gradients and BF16 moments take 56 GB, and with 8-bit moments 42.
  const std::string no_offload = "offload { optimizer: 'none' weights: 'none' } }";
  const ModelConfig model = Model(4096, 14336, 32);
  EXPECT_EQ(Plan(model, kH100, "memory { limit: '60GiB' " + no_offload).value().precision.moments,
            DType::kBF16);
  EXPECT_EQ(Plan(model, kH100, "memory { limit: '46GiB' " + no_offload).value().precision.moments,
            DType::kSquare8);
  EXPECT_EQ(Plan(model, kH100, "memory { limit: '46GiB' }").value().precision.moments,
            DType::kBF16);
}

TEST(Planner, AMicroBatchThatHoldsAWholeStepLeavesRoomForLongerOnes) {
  const auto tokens = [](int longest) {
    return Plan(Model(2048, 8192, 16), kH100, "", 4, {}, false, longest).value().tokens;
  };
  EXPECT_EQ(tokens(2048), 4 * 2048);
  EXPECT_EQ(tokens(8192), 4 * 2048 * 5 / 4);
}

TEST(Planner, AutoSavesGluInputsInFp8OnlyWhereMemoryIsShort) {
  const auto rounds = [](const DeviceInfo& card, const std::string& settings) {
    return Plan(Model(2048, 8192, 16), card, settings).value().precision.recipe.glu_inputs;
  };
  const std::string tight = "memory { limit: '14GiB' } ";
  const std::string automatic = "precision { fp8 { glu_inputs: 'auto' } }";
  EXPECT_FALSE(rounds(kH100, automatic));
  EXPECT_TRUE(rounds(kH100, tight + automatic));
  EXPECT_FALSE(rounds(kA100, tight + automatic));
  EXPECT_FALSE(rounds(kH100, tight));
  EXPECT_TRUE(rounds(kH100, "precision { fp8 { glu_inputs: 'fp8' } }"));
}

TEST(Planner, AutoStoresFp8GradientsThatAreNeverSummedInBf16) {
  const auto gradients = [](const std::string& settings, int count) {
    return Plan(Model(2048, 8192, 16), kH100, settings, count).value().precision.gradients;
  };
  EXPECT_EQ(gradients("", 4), DType::kBF16);
  EXPECT_EQ(gradients("training { micro_batch_tokens: 4096 }", 4), DType::kF32);
  EXPECT_EQ(gradients("precision { gradients: 'fp32' }", 4), DType::kF32);
  EXPECT_EQ(gradients("precision { compute: 'bf16' }", 4), DType::kF32);
  // Its client may add up any number of calls.
  EXPECT_EQ(gradients("session {}", 4), DType::kF32);
  // Nothing would be gained.
  EXPECT_EQ(gradients("adapter { rank: 8 }", 4), DType::kF32);
}

TEST(Planner, AutoDoesNotSumHundredsOfMicroBatchesInBf16) {
  const std::string settings = "training { micro_batch_tokens: 2048 } memory { limit: '60GiB' }";
  EXPECT_EQ(Plan(Model(4096, 14336, 32), kH100, settings, 16).value().precision.gradients,
            DType::kBF16);
  EXPECT_EQ(Plan(Model(4096, 14336, 32), kH100, settings, 256).value().precision.gradients,
            DType::kF32);
}

TEST(Planner, AutoSendsNoMoreToTheDiskThanItTakesDuringForward) {
  const ModelConfig model = Model(2048, 8192, 16);
  const auto settings = [](int mebibytes, const char* activations) {
    return "training { micro_batch_tokens: 32768 } precision { compute: 'bf16' weights: 'bf16' "
           "gradients: 'bf16' moments: 'bf16' } "
           "memory { limit: '" +
           std::to_string(mebibytes) +
           "MiB' host_limit: '2GiB' recompute: 'none' offload { dir: '/d' activations: '" +
           activations + "' } }";
  };
  const Layout plain = Plan(model, kH100, settings(79000, "none")).value();
  ImaginedGpu backend(Cpu(), kH100);
  const int64_t needed = PlannedBytes(backend, model, plain) >> 20;
  // Forward takes under 0.2 s, in which 2 GB a second hide under 400 MB.
  EXPECT_REFUSED(Plan(model, kH100, settings(needed, "auto")), "does not fit");
  const Layout named = Plan(model, kH100, settings(needed, "disk")).value();
  EXPECT_TRUE(named.activations.to_disk);
  EXPECT_GT(named.activations.offload_saving, kGiB);
}

TEST(Planner, ARefusalGivesThePartsAndAChangeThatFits) {
  const ModelConfig model = Model(4096, 14336, 32);
  EXPECT_REFUSED(Plan(Model(8192, 28672, 80), kH100), "needs", "GiB", "H100", "weights", "moments",
                 "activations", "such nodes");
  EXPECT_REFUSED(Plan(model, kH100, "memory { limit: '16GiB' offload { weights: 'none' } }"),
                 "remove memory.offload.weights from");

  const std::string refusal(Plan(model, kH100, "memory { limit: '1GiB' }").status().message());
  const size_t size = refusal.find("raise memory.limit to ");
  ASSERT_NE(size, std::string::npos) << refusal;
  ASSERT_OK(Plan(model, kH100, "memory { limit: '" + refusal.substr(size + 22) + "' }").status());
}

TEST(Planner, ARefusalNamesTheHostLimitThatOffloadNeeds) {
  const auto plan = [](const std::string& limit) {
    return Plan(Model(4096, 14336, 32), {"RTX", 86, 11 * kGiB},
                "memory { host_limit: '" + limit + "' }");
  };
  const std::string refusal(plan("8GiB").status().message());
  const size_t size = refusal.find("raise memory.host_limit to ");
  ASSERT_NE(size, std::string::npos) << refusal;
  ASSERT_OK(plan(refusal.substr(size + 27)).status());
}

TEST(Planner, ARefusalNamesTheLevelUnlessTheRunHasBegunWithIt) {
  // Seven billion parameters take 84 GB under O1, and 56 in BF16.
  const ModelConfig model = Model(4096, 14336, 32);
  const std::string settings =
      "precision { level: 'o1' } memory { limit: '64GiB' host_limit: '3GiB' }";
  EXPECT_REFUSED(Plan(model, kH100, settings), "remove precision.level from");
  const absl::Status begun = Plan(model, kH100, settings, 32, {}, /*has_begun=*/true).status();
  EXPECT_REFUSED(begun, "to fit");
  EXPECT_THAT(std::string(begun.message()), ::testing::Not(::testing::HasSubstr("precision.")));
}

TEST(Planner, RanksOfUnequalNodesStillShareTheirHost) {
  // FP32 state of seven billion parameters takes 84 GB, so 8 of 9 ranks need 75 GB.
  const auto plan = [](const DeviceMesh& mesh) {
    return Plan(Model(4096, 14336, 32), kH100,
                "precision { weights: 'fp32' moments: 'fp32' } "
                "memory { host_limit: '64GiB' offload { optimizer: 'host' } }",
                32, mesh);
  };
  ASSERT_OK(plan({1, 9}).status());
  EXPECT_REFUSED(plan({1, 9, 8}), "raise memory.host_limit");
}

}  // namespace
}  // namespace octet::testing
