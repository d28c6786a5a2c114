// Split engines against one rank's, which engine_test.cc holds to transformers.

#include "absl/strings/str_cat.h"
#include "tests/worker/distributed/in_process_group.h"
#include "tests/worker/engine/rig.h"
#include "worker/engine/initial_weights.h"

namespace octet::testing {
namespace {

// Five layers and fifteen heads in three groups, so that next to nothing divides evenly.
ModelConfig Odd(const std::string& family) {
  std::string changes =
      R"("num_hidden_layers": 5, "num_attention_heads": 15, "num_key_value_heads": 3,
      "initializer_range": 0.1, "layer_types": null, "sliding_window_pattern": 2)";
  if (family == "gpt2")
    changes = R"("n_layer": 5, "n_head": 5, "n_embd": 40, "initializer_range": 0.1)";
  if (family.starts_with("phi"))
    changes += R"(, "hidden_size": 120, "rope_parameters": {"partial_rotary_factor": 0.5})";
  if (family.starts_with("qwen3_5")) {
    // A delta rule's first outputs are near zero, where a norm magnifies their rounding.
    changes +=
        R"(, "rms_norm_eps": 1e-3, "linear_num_key_heads": 5, "linear_num_value_heads": 10, "layer_types":
        ["linear_attention", "full_attention", "linear_attention", "linear_attention", "full_attention"])";
  }
  if (family != "gpt2" && !family.starts_with("phi")) changes += R"(, "head_dim": 8)";
  return GoldenConfig(family, changes);
}

struct Case {
  ModelConfig config;
  TrainingOptions options;
  Layout layout = Small({});
  Samples samples = Samples::Random({60, 50, 7, 33, 14, 41, 22, 64, 9}, 61);
  StepNoise noise;

  Case With(const DeviceMesh& mesh, const Parallelism& parallelism,
            const std::string& strategy = "no_shard") const {
    Case split = *this;
    split.layout.mesh = mesh;
    split.layout.parallelism = parallelism;
    split.layout.sharding = StrategyChoices(strategy, {})[0].sharding;
    return split;
  }
};

struct Trained {
  std::vector<StepResult> steps;
  PassResult evaluation;
  // What the steps have added to the weights, end to end.
  std::vector<float> change;
};

// With a large epsilon, an update is nearly the gradient, and does not magnify its rounding.
Trained Train(const Case& given, int steps = 2) {
  const Graph graph = Trace(given.config, given.options).value();
  const ParameterTable& table = graph.parameters;
  Trained result;
  InProcessGroup(given.layout.mesh, [&](Backend& backend, ProcessGroup& world) {
    const auto engine =
        Engine::Create(backend, graph, given.layout, {{.epsilon = 1}}, &world).value();
    DrawWeights(backend, given.config, table, 1, *engine);
    if (table.has_adapters()) StartAdapters(backend, table, 1, nullptr, *engine);
    const auto weights = [&] {
      std::vector<float> all;
      for (ParameterId id = 0; id < std::ssize(table.all); ++id) {
        if (table.all[id].trained)
          std::ranges::copy(engine->CollectWeights(id).value(), std::back_inserter(all));
      }
      return all;
    };
    Trained own = {.change = weights()};
    EXPECT_EQ(engine->DropTransfers(), absl::OkStatus());
    for (int step = 0; step < steps; ++step)
      own.steps.push_back(
          engine->Step(given.samples, given.samples.All(), 0.5, given.noise).value());
    own.evaluation = engine->Evaluate(given.samples, given.samples.All()).value();
    std::ranges::transform(weights(), own.change, own.change.begin(), std::minus());
    if (world.rank() == 0) result = std::move(own);
  });
  return result;
}

void ExpectSameTraining(const Trained& actual, const Trained& expected, double tolerance = 2e-5) {
  for (size_t i = 0; i < expected.steps.size(); ++i) {
    const StepResult& step = actual.steps.at(i);
    EXPECT_NEAR(step.loss / expected.steps[i].loss, 1, tolerance);
    EXPECT_NEAR(step.gradient_norm / expected.steps[i].gradient_norm, 1, tolerance);
    EXPECT_NEAR(step.balance_loss, expected.steps[i].balance_loss, tolerance);
    EXPECT_EQ(step.expert_load, expected.steps[i].expert_load);
    EXPECT_EQ(step.tokens, expected.steps[i].tokens);
    EXPECT_EQ(step.targets, expected.steps[i].targets);
  }
  EXPECT_NEAR(actual.evaluation.loss / expected.evaluation.loss, 1, tolerance);
  EXPECT_EQ(actual.evaluation.hits, expected.evaluation.hits);
  EXPECT_LT(RelativeDistance(actual.change, expected.change), 5 * tolerance);
}

constexpr Parallelism kAll = {.tensor = 2, .context = 2, .pipeline = 2, .chunks = 2};

class OddFamily : public ::testing::TestWithParam<std::string> {};
INSTANTIATE_TEST_SUITE_P(SplitEngine, OddFamily, ::testing::ValuesIn(Architectures()),
                         [](const auto& info) { return info.param; });

TEST_P(OddFamily, TrainsAsOneRankInEachDimensionAndInAllTogether) {
  const Case whole = {Odd(GetParam()), GoldenOptions(GetParam())};
  const Trained alone = Train(whole);
  std::vector<Case> splits = {whole.With({4, 1}, {.tensor = 4}), whole.With({4, 1}, {.context = 4}),
                              whole.With({3, 1}, {.pipeline = 3}),
                              whole.With({4, 2}, kAll, "full_shard")};
  if (whole.config.balance_coefficient) {
    splits.push_back(whole.With({3, 1}, {.expert = 3}));
    splits.push_back(whole.With({4, 2}, {.tensor = 2, .pipeline = 2, .expert = 2}, "full_shard"));
  }
  for (const Case& split : splits) {
    SCOPED_TRACE(&split - splits.data());
    ExpectSameTraining(Train(split), alone);
  }
}

TEST(SplitEngine, EveryStrategyShardsWhatIsLeftOfTheRanks) {
  const Case whole = {Odd("qwen2")};
  ASSERT_TRUE(whole.config.tied_embeddings);
  const Trained alone = Train(whole);
  for (const Strategy& strategy : kStrategies) {
    const std::string name(strategy.name);
    SCOPED_TRACE(name);
    ExpectSameTraining(Train(whole.With({4, 2}, {.tensor = 2}, name)), alone);
    ExpectSameTraining(Train(whole.With({2, 3}, {.pipeline = 2, .chunks = 2}, name)), alone);
  }
}

TEST(SplitEngine, FrozenStagesNoiseAndDropoutChangeNothing) {
  for (const TrainingOptions& options :
       {TrainingOptions{.freeze = {"embed_tokens", "layers.[012]"}},
        {.freeze = {"k_proj", "layers.1.mlp.up_proj", "layers.[34]", "model.norm", "lm_head"}},
        {.neftune = true, .adapter = {3, 5, false, 0.3, {"all-linear"}}}}) {
    Case whole = {Odd("llama_biased"), options};
    whole.noise = StepNoise::ForStep(options.neftune ? 5 : 0, 1, 1, options.neftune);
    ExpectSameTraining(Train(whole.With({4, 2}, kAll)), Train(whole));
  }
}

TEST(SplitEngine, AQuantisedBaseHasTheSameValuesHoweverItIsSplit) {
  for (const CodeFormat codes : {CodeFormat::kFp8, CodeFormat::kInt8, CodeFormat::kNf4}) {
    SCOPED_TRACE(NameOf(codes));
    Case whole = {Odd("qwen3_moe"), {.adapter = {3, 5, false, 0, {"all-linear"}}}};
    whole.layout.precision.base = {codes};
    ExpectSameTraining(Train(whole.With({4, 1}, {.tensor = 2, .expert = 2}, "full_shard")),
                       Train(whole));
  }
}

TEST(SplitEngine, NarrowFormatsAreAsNearToFp32AsOnOneRank) {
  Case whole = {Odd("qwen2")};
  const Trained exact = Train(whole);
  Precision with_head = Fp8();
  with_head.recipe.head = true;
  for (const Precision& precision :
       {Bf16(), Fp8(), Fp8(/*delayed=*/false), with_head, WithFp8GluInputs(), O2()}) {
    whole.layout.precision = precision;
    const double alone = RelativeDistance(Train(whole).change, exact.change);
    const Trained split = Train(whole.With({4, 2}, kAll, "shard_grad_op"));
    EXPECT_LT(RelativeDistance(split.change, exact.change), 1.25 * alone);
    EXPECT_EQ(split.steps.back().fp8.size(), precision.fp8 ? 3 : 0);
  }
}

TEST(SplitEngine, MicroBatchesInFlightKeepTheirOwnFp8Scales) {
  Case whole = {Odd("mistral")};
  whole.layout.precision = Fp8(/*delayed=*/false);
  EXPECT_TRUE(Train(whole.With({3, 1}, {.pipeline = 3})).change == Train(whole).change);
}

TEST(SplitEngine, RecomputeAndOffloadChangeNoBit) {
  for (const char* family : {"qwen3_moe", "olmo2"}) {
    Case split = Case{Odd(family), GoldenOptions(family)}.With(
        {4, 2}, {.tensor = 2, .context = 2, .pipeline = 2}, "shard_optimizer");
    split.layout.precision = Fp8();
    split.layout.precision.communication = DType::kE4M3;
    const Trained plain = Train(split);
    split.layout.offload = {.optimizer = true, .weights = true};
    for (const MemoryPolicy& policy :
         {MemoryPolicy{.selective = true}, {true, 5}, {.offload_saving = 1 << 20}}) {
      split.layout.activations = policy;
      EXPECT_TRUE(Train(split).change == plain.change) << family << " " << policy.recomputed_layers;
    }
  }
}

// Six samples that each fill a micro-batch, through two layers that are 64 wide.
class Traffic : public ::testing::Test {
 protected:
  static constexpr int64_t kTokens = 6 * 64;
  static constexpr int64_t kWidth = 64;

  // By collective, in the second step.
  static std::map<Collective, int64_t> Sent(Dimension dimension, int ranks,
                                            const Parallelism& parallelism,
                                            const Precision& precision = {},
                                            const char* family = "llama3") {
    Case given = Case{GoldenConfig(family)}.With({ranks, 1}, parallelism);
    given.samples = Samples::Random(std::vector(6, 64), 61);
    given.layout.precision = precision;
    std::map<Collective, int64_t> bytes;
    const Trained trained = Train(given);
    for (const Transfer& transfer : trained.steps.back().timing.transfers) {
      if (transfer.dimension == dimension) bytes[transfer.collective] += transfer.bytes_sent;
    }
    return bytes;
  }
  using Bytes = std::map<Collective, int64_t>;
};

TEST_F(Traffic, ATensorGroupGathersAndScattersFourTimesInALayer) {
  // Half the rows go each way, also once for the embedding and once for the head. The loss adds
  // four floats for each row.
  const int64_t half = kTokens / 2 * kWidth;
  const int64_t summaries = kTokens * 16;
  EXPECT_EQ(Sent(Dimension::kTensor, 2, {.tensor = 2}),
            (Bytes{{Collective::kAllGather, 10 * half * 4 + summaries},
                   {Collective::kReduceScatter, 10 * half * 4}}));
  // The layers' gathers are all for GEMMs.
  EXPECT_EQ(Sent(Dimension::kTensor, 2, {.tensor = 2}, Fp8()),
            (Bytes{{Collective::kAllGather, 8 * half + 2 * half * 2 + summaries},
                   {Collective::kReduceScatter, 10 * half * 2}}));
}

TEST_F(Traffic, AContextGroupTradesHeadsForRowsAroundAttention) {
  // Half of each half goes, of queries, keys, values and results, in both directions of two layers.
  EXPECT_EQ(Sent(Dimension::kContext, 2, {.context = 2}),
            (Bytes{{Collective::kAllToAll, kTokens / 4 * (64 + 32 + 32 + 64) * 2 * 2 * 4}}));
}

TEST_F(Traffic, AStageSendsEachTokensActivationsOrTheirGradientsOnce) {
  EXPECT_EQ(Sent(Dimension::kPipeline, 2, {.pipeline = 2}),
            (Bytes{{Collective::kSendReceive, kTokens * kWidth * 4}}));
}

TEST_F(Traffic, AnExpertGroupGathersItsTokensAndScattersTheirResults) {
  const Graph graph = Trace(GoldenConfig("mixtral")).value();
  const int64_t width = graph.batch.embedding_width;
  const int64_t choices = graph.forward.experts.per_token;
  // Each rank has half the tokens. In each of two layers their inputs, choices and weights go out,
  // and their results' gradients; results and the gradients of inputs and weights come back.
  const int64_t each_value = kTokens / 2 * 2 * 4;
  EXPECT_EQ(Sent(Dimension::kExpert, 2, {.expert = 2}, {}, "mixtral"),
            (Bytes{{Collective::kAllGather, each_value * (2 * width + 2 * choices)},
                   {Collective::kReduceScatter, each_value * (2 * width + choices)}}));
}

}  // namespace
}  // namespace octet::testing
