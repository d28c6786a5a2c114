// What the passes make of the families' op lists.

#include <map>

#include "kernels/ops/glu_linear.h"
#include "kernels/ops/linear.h"
#include "tests/worker/engine/rig.h"
#include "worker/graph/listing.h"
#include "worker/nn/embedding.h"
#include "worker/nn/linear.h"

namespace octet::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

std::vector<std::string> OpsIn(const Program& program, int layer, Phase phase) {
  std::vector<std::string> names;
  for (const Node& node : program.list.nodes) {
    if (node.layer == layer && node.phase == phase) names.emplace_back(node.op.name());
  }
  return names;
}

Program Compiled(const ModelConfig& config, const Precision& precision,
                 const MemoryPolicy& policy = {}, const std::vector<std::string>& freeze = {}) {
  return CompileTraining(Trace(config, {freeze})->forward, precision, policy);
}

int64_t SavedBytesOfAToken(const Program& program, int layer) {
  int64_t bytes = 0;
  for (const Lifetime& lifetime : program.lifetimes) {
    const Symbol& symbol = program.list.symbols[lifetime.symbol];
    if (symbol.saved && lifetime.highest_layer == layer) bytes += symbol.Bytes({1, 1, 1});
  }
  return bytes;
}

TEST(Passes, ResidualsBiasesAndGlusGoIntoTheOpsBesideThem) {
  EXPECT_THAT(OpsIn(Compiled(Deep("qwen2"), Bf16()), 1, Phase::kForward),
              ElementsAre("norm", "linear", "rope", "attention", "linear", "norm", "linear, swiglu",
                          "linear"));
  EXPECT_THAT(OpsIn(Compiled(Deep("gemma3"), Bf16()), 1, Phase::kForward),
              ElementsAre("norm", "linear", "rope", "attention", "linear", "norm", "norm",
                          "linear, geglu", "linear", "norm"));
}

TEST(Passes, AGemmKeepsItsGatesOnlyIfBackwardReadsThem) {
  const auto keeps = [](const Program& program) {
    for (const Node& node : program.list.nodes) {
      if (const auto* op = node.op.As<ops::GluLinear>()) return op->keeps_gate_up;
    }
    ADD_FAILURE() << "nothing is fused";
    return false;
  };
  EXPECT_TRUE(keeps(Compiled(Deep("qwen2"), Bf16())));
  EXPECT_FALSE(keeps(Compiled(Deep("qwen2"), Bf16(), {.recomputed_layers = 5})));
  EXPECT_FALSE(keeps(CompileEvaluation(Trace(Deep("qwen2"))->forward, Bf16())));
}

TEST(Passes, AdaptersAddInsideTheGemmsOfTheirBase) {
  const auto backward = [](double dropout) {
    const TrainingOptions options = {.adapter = {4, 4, false, dropout, {"all-linear"}}};
    const Program program = CompileTraining(Trace(Deep("qwen2"), options)->forward, Fp8(), {});
    EXPECT_EQ(std::ranges::count(OpsIn(program, 1, Phase::kForward), "lora B"), 0);
    return OpsIn(program, 1, Phase::kBackward);
  };
  EXPECT_EQ(std::ranges::count(backward(0), "lora A input gradient"), 0);
  // That gradient must then pass the dropout first.
  EXPECT_EQ(std::ranges::count(backward(0.1), "lora A input gradient"), 4);
}

TEST(Passes, OnlyWhatIsAlsoReadInBf16GetsACastToFp8) {
  const Program program = Compiled(Deep("qwen2"), Fp8());
  // Attention's result, and the residual's gradient at both of its sums.
  EXPECT_EQ(std::ranges::count(OpsIn(program, 1, Phase::kForward), "cast"), 1);
  EXPECT_EQ(std::ranges::count(OpsIn(program, 1, Phase::kBackward), "cast"), 2);
}

TEST(Passes, ALayerSavesWhatItsBackwardReadsAndNoMore) {
  // Widths: 64 for the residual, queries and the MLP, and 32 for keys and for values.
  const ModelConfig config = Deep("qwen2");
  const int64_t statistics = 4 * (2 + 4);
  const int64_t always = 2 * (64 + 64 + (64 + 32 + 32) + 64 + 128) + statistics;
  EXPECT_EQ(SavedBytesOfAToken(Compiled(config, Bf16()), 1), always + 2 * 3 * 64);
  // The inputs of three GEMMs in one byte each. SwiGLU's backward writes that of the fourth.
  EXPECT_EQ(SavedBytesOfAToken(Compiled(config, Fp8()), 1), always + 3 * 64);
  // SwiGLU's input in one byte too, with one scale.
  EXPECT_EQ(SavedBytesOfAToken(Compiled(config, WithFp8GluInputs()), 1), always + 3 * 64 - 128 + 4);
  const Program selective = Compiled(config, Bf16(), {.selective = true});
  EXPECT_EQ(SavedBytesOfAToken(selective, 1), always);
  EXPECT_EQ(SavedBytesOfAToken(selective, 2), always - 2 * 128);
  EXPECT_EQ(SavedBytesOfAToken(Compiled(config, Bf16(), {.recomputed_layers = 5}), 1), 2 * 64);
}

TEST(Passes, AGlusCodesAreSavedOrRecomputedButItsWideInputIsNeverSaved) {
  // An adapter's gradient reads the GLU's result too.
  const TrainingOptions options = {.adapter = {4, 4, false, 0, {"all-linear"}}};
  const Program program = CompileTraining(Trace(Deep("qwen2"), options)->forward,
                                          WithFp8GluInputs(), {.selective = true});
  std::vector<bool> saves_codes;
  for (const Node& node : program.list.nodes) {
    const auto* glu = node.op.As<ops::GluLinear>();
    if (glu == nullptr || node.phase != Phase::kForward) continue;
    EXPECT_FALSE(glu->keeps_gate_up);
    saves_codes.push_back(program.list[glu->rounded.codes].saved);
    EXPECT_EQ(program.list[glu->rounded.scales].saved, saves_codes.back());
  }
  // Every fourth layer recomputes its widest GEMM.
  EXPECT_THAT(saves_codes, ElementsAre(true, true, false, true, true));
  EXPECT_THAT(OpsIn(program, 2, Phase::kRecompute), Contains("linear, swiglu"));
}

TEST(Passes, RecomputeRunsOnlyWhatBackwardReadsAndSparesTheLastLayer) {
  const Program program = Compiled(Deep("qwen2"), Bf16(), {.recomputed_layers = 5});
  EXPECT_THAT(OpsIn(program, 1, Phase::kRecompute),
              ElementsAre("norm", "linear", "rope", "attention", "linear", "norm", "linear"));
  EXPECT_THAT(OpsIn(program, 4, Phase::kRecompute), IsEmpty());
}

TEST(Passes, FrozenLayersBelowAllThatTrainsHaveNoBackwardAndSaveNothing) {
  const Program program = Compiled(Deep("qwen2"), Fp8(), {}, {"embed_tokens", "layers.[012]"});
  for (const int layer : {-1, 0, 1, 2}) {
    EXPECT_THAT(OpsIn(program, layer, Phase::kBackward), IsEmpty());
    EXPECT_EQ(SavedBytesOfAToken(program, layer), 0);
  }
  EXPECT_THAT(OpsIn(program, 3, Phase::kBackward), Contains("attention backward"));
}

TEST(Passes, AFrozenLinearAboveWhatTrainsKeepsOnlyItsInputGradient) {
  const Program program = Compiled(Deep("qwen2"), Fp8(), {}, {"layers.3"});
  const std::vector<std::string> names = OpsIn(program, 3, Phase::kBackward);
  EXPECT_EQ(std::ranges::count(names, "linear input gradient"), 3);
  EXPECT_THAT(names, Contains("linear, swiglu backward"));
  EXPECT_EQ(std::ranges::count(names, "linear weight gradient"), 0);
  EXPECT_EQ(SavedBytesOfAToken(program, 2) - SavedBytesOfAToken(program, 3), 3 * 64);
}

TEST(Passes, FlopsAreSixForEachWeightAndTwelveForEachAttendedPair) {
  const StepShape step = {100, 5050};
  // Of qwen2's five layers, and its head.
  const double layer = 64 * (128 + 64 + 128 + 64);
  const double head = 107 * 64;
  const double attention = 12.0 * 64 * 5050;
  const double all = 600 * (5 * layer + head) + 5 * attention;
  EXPECT_EQ(Compiled(Deep("qwen2"), Fp8(), {.recomputed_layers = 5}).cost.ModelFlops(step), all);
  // Three layers run forward alone, and the tied head has no weight gradient.
  EXPECT_EQ(
      Compiled(Deep("qwen2"), Bf16(), {}, {"embed_tokens", "layers.[012]"}).cost.ModelFlops(step),
      all - 3 * (400 * layer + attention * 2 / 3) - 200 * head);
}

TEST(Buffers, NoTwoTensorsThatAreAliveAtOnceShareAByte) {
  const RowCounts rows = {48, 48, 32, 256};
  for (const std::string& family : Architectures()) {
    for (const MemoryPolicy& policy :
         {MemoryPolicy{}, {.selective = true, .recomputed_layers = 2}}) {
      const Program program = Compiled(Deep(family), Fp8(), policy);
      const BufferPlan plan = PlanBuffers(program, rows, 0);
      const auto end = [&](const Lifetime& lifetime) {
        return plan.offsets[lifetime.symbol] + program.list.symbols[lifetime.symbol].Bytes(rows);
      };
      for (const Lifetime& a : program.lifetimes) {
        ASSERT_LE(end(a), plan.saved_bytes + plan.temporary_bytes);
        for (const Lifetime& b : program.lifetimes) {
          if (a.symbol >= b.symbol || a.last < b.first || b.last < a.first) continue;
          ASSERT_TRUE(end(a) <= plan.offsets[b.symbol] || end(b) <= plan.offsets[a.symbol]);
        }
      }
    }
  }
}

TEST(Listing, NamesParametersFormatsAndCopies) {
  const Graph graph = Trace(Deep("qwen2")).value();
  const Program program = CompileTraining(graph.forward, Fp8(), {.selective = true});
  const std::vector<std::string> lines =
      ListProgram(program, PlanBuffers(program, {16, 16, 16}, 1), graph.parameters);
  for (const char* text :
       {"layer 4, backward", "grad(model.layers.0.mlp.gate_proj.weight+up_proj.weight)",
        "norm again", "[e5m2 128 transposed]", "[bf16 64 saved]", "wait for prefetch"}) {
    EXPECT_THAT(lines, Contains(HasSubstr(text)));
  }
}

TEST(ProgramDeathTest, AWeightThatTwoOpsTrainIsRefused) {
  ModelConfig config = GoldenConfig("llama2");
  config.forward = [](Graph& graph, const ModelConfig&) {
    const nn::Value x = nn::TokenEmbedding(graph, "embed", {32, 16});
    const nn::Value once = nn::Linear("shared", x, 16);
    const nn::Value twice = x.New(16);
    graph.Add(ops::Linear{{once.tensor}, {graph.TensorOf(1)}, twice.tensor});
    return nn::LmHead("head", nn::TargetRows(twice), /*tied=*/true);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_DEATH(Compiled(config, {}), "only one op may write");
}

}  // namespace
}  // namespace octet::testing
