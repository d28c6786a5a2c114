#include <cmath>
#include <limits>

#include "kernels/cpu/backend.h"
#include "kernels/device/transfer.h"
#include "tests/worker/distributed/in_process_group.h"
#include "tests/worker/engine/rig.h"
#include "worker/distributed/traffic.h"
#include "worker/engine/initial_weights.h"
#include "worker/engine/shares.h"

namespace octet::testing {
namespace {

Layout LayoutOf(const DeviceMesh& mesh, const Sharding& sharding, const Precision& precision = {}) {
  return {.precision = precision,
          .tokens = 48,
          .samples = 8,
          .longest_sample = 48,
          .mesh = mesh,
          .sharding = sharding};
}

Sharding Named(std::string_view name) { return StrategyChoices(name, {})[0].sharding; }

// One rank's engine, with weights from the seed.
struct Member {
  Member(Backend& backend, ProcessGroup& world, ModelConfig model, const Layout& layout,
         const TrainingOptions& options = {})
      : ops(backend),
        config(std::move(model)),
        graph(Trace(config, options).value()),
        engine(Engine::Create(backend, graph, layout, {}, &world).value()) {
    DrawWeights(backend, config, table, 1, *engine);
  }

  // Changes this rank's values of a parameter.
  void Edit(ParameterId id, const std::function<float(int64_t position, float value)>& edit) const {
    const Shard shard = engine->shard(id);
    std::vector<float> values = Read(id);
    for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = edit(shard.offset + i, values[i]);
    UploadFloats(ops, values, shard.values);
    engine->WeightsChanged();
  }
  std::vector<float> Read(ParameterId id) const {
    std::vector<float> values(engine->weight(id).size());
    EXPECT_EQ(DownloadFloats(ops, engine->weight(id), values), absl::OkStatus());
    return values;
  }
  // This rank's, of all parameters.
  std::vector<float> Gradients() const {
    std::vector<float> all;
    for (ParameterId id = 0; id < std::ssize(table.all); ++id) {
      const Tensor gradient = engine->gradient(id);
      all.resize(all.size() + gradient.size());
      EXPECT_EQ(DownloadFloats(ops, gradient, std::span(all).last(gradient.size())),
                absl::OkStatus());
    }
    return all;
  }
  StepResult Step(const Samples& samples, double learning_rate = 0) const {
    return engine->Step(samples, samples.All(), learning_rate).value();
  }

  Backend& ops;
  const ModelConfig config;
  const Graph graph;
  const ParameterTable& table = graph.parameters;
  const std::unique_ptr<Engine> engine;
};

TEST(ShardedEngine, OneTargetAtLossFourAndNineAtOneOnOtherRanksGiveTheirMean) {
  InProcessGroup({3, 1}, [](Backend& backend, ProcessGroup& world) {
    // With layers of zeros and embeddings of ones, the logits are the sums of the head's rows.
    ModelConfig config = GoldenConfig("llama2");
    config.initializer_range = 0;
    config.tied_embeddings = false;
    const Member member(backend, world, config, LayoutOf(world.mesh(), Named("full_shard")));
    const double logits[] = {-4, -1, std::log(1 - std::exp(-4) - std::exp(-1)), -40};
    member.Edit(member.table.head, [&](int64_t position, float) {
      return logits[std::min<int64_t>(3, position / config.hidden_size)] / config.hidden_size;
    });
    member.Edit(member.table.embedding, [](int64_t, float) { return 1; });
    const StepResult step = member.Step(Samples({{{7, 0}}, {std::vector<int32_t>(10, 1)}}));
    EXPECT_EQ(step.targets, 10);
    EXPECT_NEAR(step.loss, 1.3, 1e-4);
  });
}

TEST(ShardedEngine, TheNormCountsEachValueOnceUnderEveryStrategy) {
  const Samples samples = Samples::Golden("smollm2");
  const ModelConfig config = GoldenConfig("smollm2");
  ASSERT_TRUE(config.tied_embeddings);
  const std::unique_ptr<Backend> cpu = MakeCpuBackend(1);
  const Rig alone(*cpu, config, LayoutOf({}, {}));
  const int64_t targets = alone.Step(samples).targets;
  double squares = 0;
  for (const double value : alone.Gradients()) squares += value * value;

  for (const Strategy& strategy : kStrategies) {
    InProcessGroup({2, 2}, [&](Backend& backend, ProcessGroup& world) {
      const Member member(backend, world, config, LayoutOf(world.mesh(), strategy.sharding));
      EXPECT_NEAR(member.Step(samples).gradient_norm * targets / std::sqrt(squares), 1, 1e-6)
          << strategy.name;
    });
  }
}

// Cross-entropy, by way of an objective.
Objective MeanOver(int64_t targets, bool reads_logprobs) {
  return {[](int64_t, std::span<const float>, std::span<float> weights) {
            std::ranges::fill(weights, 1);
          },
          reads_logprobs, targets};
}

TEST(ShardedEngine, GradientsOfSeveralCallsWithScoringBetweenAreThoseOfOneStep) {
  const Samples samples = Samples::Golden("smollm2");
  const ModelConfig config = GoldenConfig("smollm2");
  const std::vector<int64_t> all = samples.All();
  const Precision narrow = {.activations = DType::kBF16, .gradients = DType::kE4M3};
  for (const Strategy& strategy : kStrategies) {
    // FP8 rounds each value by up to a sixteenth, and does so several times.
    for (const auto& [precision, tolerance] : {std::pair(Precision{}, 1e-5), {narrow, 0.15}}) {
      for (const bool offloads : {false, true}) {
        Layout layout = LayoutOf({2, 2}, strategy.sharding, precision);
        layout.offload = {.optimizer = offloads, .weights = offloads};
        InProcessGroup(layout.mesh, [&, most = tolerance](Backend& backend, ProcessGroup& world) {
          const Member whole(backend, world, config, layout);
          const Member parts(backend, world, config, layout);
          const StepResult expected = whole.Step(samples);
          Engine& engine = *parts.engine;
          const auto add = [&](std::span<const int64_t> some, bool reads_logprobs) {
            return engine
                .AddGradients(samples, some, MeanOver(expected.targets, reads_logprobs), {},
                              /*last=*/false)
                .value();
          };
          const Logprobs first = add(std::span(all).first(1), true);
          EXPECT_EQ(engine.Score(samples, std::span(all).first(1)).value(), first);
          EXPECT_EQ(add(std::span(all).subspan(1), false).size(), all.size() - 1);
          const StepResult step = engine.Update(0).value();
          EXPECT_NEAR(step.loss, expected.loss, 1e-2 * most);
          EXPECT_EQ(step.tokens, expected.tokens);
          EXPECT_LT(RelativeDistance(parts.Gradients(), whole.Gradients()), most)
              << strategy.name << " " << offloads;
        });
      }
    }
  }
}

TEST(ShardedEngine, ScoringWithinAStepMovesNoFp8Scale) {
  const Samples samples = Samples::Golden("qwen2");
  const Samples others = Samples::Random({40}, GoldenConfig("qwen2").vocab_size);
  const auto histories = [&](bool scores) {
    const Rig rig(Cpu(), "qwen2", LayoutOf({}, {}, Fp8()));
    EXPECT_TRUE(rig.engine->AddGradients(samples, {{0}}, MeanOver(1, false), {}, false).ok());
    EXPECT_TRUE(!scores || rig.engine->Score(others, {{0}}).ok());
    EXPECT_TRUE(rig.engine->Update(0).ok());
    return rig.engine->counters().amax_histories;
  };
  EXPECT_EQ(histories(true), histories(false));
}

TEST(ShardedEngine, AnInfinityOnOneRankMakesAllSkipTheStep) {
  // Only the first sample has the token 9.
  const Samples spoilt({{{9, 4, 5, 6}}, {{4, 5, 6}}, {{6, 5, 4}}});
  const Samples sound({{{4, 5, 6}}, {{6, 5, 4}}});
  const ModelConfig config = GoldenConfig("llama3");
  for (const Precision& precision :
       {Precision{},
        Precision{.activations = DType::kBF16, .fp8 = true, .communication = DType::kE4M3}}) {
    InProcessGroup({3, 1}, [&](Backend& backend, ProcessGroup& world) {
      const Layout layout = LayoutOf(world.mesh(), Named("full_shard"), precision);
      const Member member(backend, world, config, layout);
      const Member spared(backend, world, config, layout);
      member.Edit(member.table.embedding, [&](int64_t position, float value) {
        return position == 9 * config.hidden_size ? std::numeric_limits<float>::infinity() : value;
      });
      const ParameterId matrix = Find(member.table, "down_proj");
      EXPECT_TRUE(member.Step(spoilt, 0.01).skipped);
      EXPECT_EQ(member.Read(matrix), spared.Read(matrix));
      // An equal update shows that the moments were untouched too.
      EXPECT_FALSE(member.Step(sound, 0.01).skipped);
      EXPECT_FALSE(spared.Step(sound, 0.01).skipped);
      EXPECT_EQ(member.Read(matrix), spared.Read(matrix));
    });
  }
}

TEST(ShardedEngine, AnFp16OverflowOnOneRankHalvesTheScaleOnAll) {
  const ModelConfig config = GoldenConfig("llama3");
  InProcessGroup({3, 1}, [&](Backend& backend, ProcessGroup& world) {
    const Member member(backend, world, config,
                        LayoutOf(world.mesh(), Named("full_shard"), Fp16()));
    // Two tokens make the factor 2^15, and the ranks without a sample have gradients of zero.
    const std::vector<float> before = member.Read(Find(member.table, "down_proj"));
    EXPECT_TRUE(member.Step(Samples({{{4, 5}}}), 0.01).overflowed);
    EXPECT_EQ(member.Read(Find(member.table, "down_proj")), before);
    EXPECT_EQ(member.engine->counters().loss_scale.scale, 32768);
  });
}

class EveryStrategy : public ::testing::TestWithParam<Strategy> {};
INSTANTIATE_TEST_SUITE_P(ShardedEngine, EveryStrategy, ::testing::ValuesIn(kStrategies),
                         [](const auto& info) { return std::string(info.param.name); });

TEST_P(EveryStrategy, TrainsNarrowStateAsOneRankDoesAndOffloadChangesNoBit) {
  using enum DType;
  // Three micro-batches on each rank.
  const Samples samples = Samples::Random(std::vector<int>(12, 30), 100);
  const ModelConfig config = GoldenConfig("llama3");
  for (const Precision& precision :
       {O2(), Precision{kBF16, false, {}, kBF16, kBF16, kSquare8, kBF16},
        Precision{kF16, false, {}, kF16, kBF16, kF32, kE4M3}}) {
    SCOPED_TRACE(NameOf(precision.moments));
    const Rig alone(Cpu(), config, LayoutOf({}, {}, precision));
    const std::vector<StepResult> expected = {alone.Step(samples, 1e-3), alone.Step(samples, 1e-3),
                                              alone.Step(samples, 1e-3)};
    const double fall = expected[0].loss - expected[2].loss;
    ASSERT_GT(fall, 0.02 * expected[0].loss);

    InProcessGroup({2, 2}, [&](Backend& backend, ProcessGroup& world) {
      Layout layout = LayoutOf(world.mesh(), GetParam().sharding, precision);
      const Member member(backend, world, config, layout);
      std::vector<double> losses;
      for (const StepResult& one : expected) {
        const StepResult step = member.Step(samples, 1e-3);
        EXPECT_NEAR(step.loss, one.loss, 0.1 * fall);
        EXPECT_NEAR(step.gradient_norm / one.gradient_norm, 1, 0.05);
        losses.push_back(step.loss);
      }
      layout.offload = {true, true};
      const Member offloaded(backend, world, config, layout);
      for (const double loss : losses) EXPECT_EQ(offloaded.Step(samples, 1e-3).loss, loss);
      for (ParameterId id = 0; id < std::ssize(member.table.all); ++id)
        ASSERT_EQ(offloaded.Read(id), member.Read(id));
    });
  }
}

TEST_P(EveryStrategy, LeavesFrozenWeightsAloneAndTrainsTheRestAsOneRankDoes) {
  const Samples samples = Samples::Random(std::vector<int>(12, 30), 100);
  const ModelConfig config = GoldenConfig("frozen_parts");
  const TrainingOptions options = GoldenOptions("frozen_parts");
  for (const Precision& precision : {Fp8(), O2()}) {
    const Rig alone(Cpu(), config, LayoutOf({}, {}, precision), {}, options);
    const std::vector<StepResult> expected = {alone.Step(samples, 1e-3), alone.Step(samples, 1e-3),
                                              alone.Step(samples, 1e-3)};
    const double fall = expected[0].loss - expected[2].loss;
    ASSERT_GT(fall, 0.01 * expected[0].loss);
    InProcessGroup({2, 2}, [&](Backend& backend, ProcessGroup& world) {
      for (const Offload offload : {Offload{}, {true, true}}) {
        Layout layout = LayoutOf(world.mesh(), GetParam().sharding, precision);
        layout.offload = offload;
        const Member member(backend, world, config, layout, options);
        const ParameterId frozen = Find(member.table, "k_proj");
        const std::vector<float> before = member.Read(frozen);
        for (const StepResult& one : expected)
          EXPECT_NEAR(member.Step(samples, 1e-3).loss, one.loss, 0.1 * fall);
        EXPECT_EQ(member.Read(frozen), before);
      }
    });
  }
}

TEST_P(EveryStrategy, SendsThePlannedBytes) {
  const Samples samples = Samples::Random(std::vector<int>(8, 30), 100);
  ModelConfig config = GoldenConfig("llama3");
  config.layers = 16;
  InProcessGroup({2, 2}, [&](Backend& backend, ProcessGroup& world) {
    const Layout layout = LayoutOf(world.mesh(), GetParam().sharding, O2());
    const Member member(backend, world, config, layout);
    member.Step(samples);
    std::array<int64_t, 2> sent = {};
    for (const Transfer& transfer : member.Step(samples).timing.transfers)
      sent[transfer.group] += transfer.bytes_sent;
    const auto planned =
        StepTraffic({member.table, layout.precision, layout.sharding, layout.mesh, 0}, 2);
    // Of a pass's 64 matrices, four can be there already.
    for (const int group : {0, 1}) EXPECT_NEAR(sent[group], planned[group], planned[group] / 16.0);
  });
}

TEST(ShardedEngine, DelayedScalesComeFromTheLargestValueOnAnyRank) {
  const Samples samples = Samples::Random({40, 3, 31}, 100);
  const ModelConfig config = GoldenConfig("llama3");
  const std::unique_ptr<Backend> cpu = MakeCpuBackend(1);
  // Each sample is a micro-batch of its own in both.
  Layout layout = LayoutOf({}, {}, Fp8());
  layout.samples = 1;
  const Rig alone(*cpu, config, layout);
  alone.Step(samples);
  const StepResult expected = alone.Step(samples);

  layout.mesh = {4, 1};
  InProcessGroup(layout.mesh, [&](Backend& backend, ProcessGroup& world) {
    const Member member(backend, world, config, layout);
    member.Step(samples);
    const StepResult step = member.Step(samples);
    EXPECT_NEAR(step.loss, expected.loss, 1e-9);
    for (size_t role = 0; role < 3; ++role) {
      EXPECT_EQ(step.fp8.at(role).second.smallest_scale, expected.fp8[role].second.smallest_scale);
    }
  });
}

TEST(ShardedEngine, FullShardOnFourRanksHoldsAQuarterOfTheStateAndItsBuffers) {
  ModelConfig config = GoldenConfig("llama3");
  config.layers = 48;
  const ParameterTable table = Trace(config)->parameters;
  const std::unique_ptr<Backend> cpu = MakeCpuBackend(1);
  int64_t state = 0;
  for (const Parameter& parameter : table.all) state += 4 * sizeof(float) * parameter.size();
  const int64_t others = PlannedBytes(*cpu, config, LayoutOf({}, {})) - state;
  const int64_t sharded =
      PlannedBytes(*cpu, config, LayoutOf({4, 1}, Named("full_shard"))) - others;
  // Four matrices, three gradients and two messages; the embedding, the head and their gradients.
  const int64_t buffers = sizeof(float) * (9 * table.all[Find(table, "gate_proj")].size() +
                                           4 * table.all[table.embedding].size());
  EXPECT_GT(sharded, state / 4);
  EXPECT_LT(sharded, 0.26 * state + buffers);
  EXPECT_LT(sharded, 0.3 * state);
}

TEST(Shares, RanksGetEqualCountsOfMicroBatchesAndEachSampleGoesToOne) {
  const Samples samples = Samples::Golden("llama3");
  for (const int ranks : {2, 3, 7, 64}) {
    const Layout layout = LayoutOf({ranks, 1}, {});
    std::vector<int64_t> dealt;
    std::vector<int64_t> tokens(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      const auto share = ShareOf(rank, samples, samples.All(), layout);
      EXPECT_EQ(share.size(), ShareOf(0, samples, samples.All(), layout).size());
      for (const auto& [members, most_tokens] : share) {
        dealt.insert(dealt.end(), members.begin(), members.end());
        for (const int64_t sample : members) tokens[rank] += samples.Length(sample);
      }
    }
    EXPECT_THAT(dealt, ::testing::UnorderedElementsAreArray(samples.All()));
    EXPECT_LE(std::ranges::max(tokens) - std::ranges::min(tokens), layout.longest_sample);
  }
}

}  // namespace
}  // namespace octet::testing
