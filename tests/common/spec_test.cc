#include "common/spec/spec.h"

#include "common/spec/json.h"
#include "octet/v1/report.pb.h"
#include "tests/testing/fixtures.h"
#include "tests/testing/messages.h"

namespace octet {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

// The smallest valid spec, with `changes` in protobuf's text format merged in.
v1::JobSpec Spec(const std::string& changes = "") {
  v1::JobSpec spec;
  spec.set_output_dir("/runs/first");
  spec.mutable_model()->set_path("/models/tiny");
  spec.mutable_data()->add_train("/data/a.txt");
  return testing::Parse(changes, spec);
}

TEST(SpecValidation, NeedsOnlyAModelDataAndAnOutputFolder) {
  ASSERT_OK(ValidateSpec(Spec()));
  ASSERT_OK(ValidateSpec(WithDefaults(Spec())));
  EXPECT_REFUSED(ValidateSpec(Spec("model { path: '' }")), "model.path", "missing");
  EXPECT_REFUSED(ValidateSpec(Spec("output_dir: ''")), "output_dir", "missing");
  v1::JobSpec spec = Spec();
  spec.clear_data();
  EXPECT_REFUSED(ValidateSpec(spec), "data.train", "missing");
}

TEST(SpecValidation, NamesTheFieldAndTheValueAtFault) {
  const std::vector<std::array<std::string, 3>> faults = {
      {"output_dir: 'runs/x'", "output_dir", "absolute"},
      {"model { path: './tiny' }", "model.path", "Hub id"},
      {"model { path: 'a/b/c' }", "model.path", "a/b/c"},
      {"model { tokenizer: 'byte' }", "model.tokenizer", "bytes"},
      {"model { revision: '../x' }", "model.revision", "../x"},
      {"data { eval: 'b.txt' }", "data.eval", "absolute"},
      {"data { train: '/a\\000b' }", "data.train", "control"},
      {"name: 'a\\033[2J'", "name", "\\x1b"},
      {"data { eval: 'hf://owner/set' }", "data.eval", "hf://datasets/"},
      {"data { train_weights: [1, 2] }", "data.train_weights", "each entry"},
      {"data { train_weights: 0 }", "data.train_weights", "above 0"},
      {"data { columns { text: '' } }", "data.columns.text", "empty"},
      {"data { chat_template: 'a.jinja' }", "data.chat_template", "absolute"},
      {"data { seq_len: 1 }", "data.seq_len", "at least 2"},
      {"data { eval_fraction: 1 }", "data.eval_fraction", "below 1"},
      {"training { steps: 0 }", "training.steps", "at least 1"},
      {"training { batch_samples: -4 }", "training.batch_samples", "-4"},
      {"optimizer { learning_rate: nan }", "optimizer.learning_rate", "finite"},
      {"optimizer { learning_rate: -0.1 }", "optimizer.learning_rate", "-0.1"},
      {"optimizer { weight_decay: inf }", "optimizer.weight_decay", "finite"},
      {"optimizer { beta2: 1 }", "optimizer.beta2", "below 1"},
      {"optimizer { epsilon: 1e-60 }", "optimizer.epsilon", "above 0"},
      {"optimizer { schedule: 'step' }", "optimizer.schedule", "cosine"},
      {"precision { compute: 'fp64' }", "precision.compute", "fp64"},
      {"precision { moments: 'int4' }", "precision.moments", "int4"},
      {"precision { level: 'o2' compute: 'fp32' }", "precision.level", "fp32"},
      {"precision { level: 'o3' } sharding { strategy: 'no_shard' }", "precision.level", "o2"},
      {"precision { loss_scale { initial: 2 floor: 4 } }", "precision.loss_scale.floor", "initial"},
      {"memory { limit: '12' }", "memory.limit", "12GiB"},
      {"memory { host_limit: '-1GiB' }", "memory.host_limit", "12GiB"},
      {"memory { offload { weights: 'disk' } }", "memory.offload.weights", "host"},
      {"memory { offload { activations: 'disk' } }", "memory.offload.activations", "offload.dir"},
      {"precision { fp8 { amax_history: 0 } }", "precision.fp8.amax_history", "at least 1"},
      {"precision { compute: 'fp32' weights: 'bf16' }", "precision.weights", "fp32"},
      {"precision { compute: 'fp32' } resources { device: 'cuda' }", "precision.compute", "cuda"},
      {"resources { ranks: 1025 }", "resources.ranks", "at most 1024"},
      {"resources { priority: 1001 }", "resources.priority", "at most 1000"},
      {"resources { collective_timeout_seconds: 0 }", "resources.collective_timeout_seconds",
       "at least 1"},
      {"sharding { strategy: 'zero3' }", "sharding.strategy", "full_shard"},
      {"precision { compute: 'fp32' communication: 'fp8' }", "precision.communication",
       "only FP32"},
      {"training { epochs: 1 steps: 5 }", "training.steps", "training.epochs"},
      {"training { batch_samples: 1 batch_tokens: 5 }", "training.batch_tokens", "batch_samples"},
      {"optimizer { warmup_steps: 1 warmup_ratio: 0.1 }", "optimizer.warmup_ratio", "warmup_steps"},
      {"data { eval: '/b' eval_fraction: 0.1 }", "data.eval_fraction", "data.eval "},
      {"data { synthetic: true }", "data.synthetic", "data.train"},
  };
  for (const auto& [change, field, word] : faults) {
    EXPECT_REFUSED(ValidateSpec(Spec(change)), field, word) << change;
    EXPECT_EQ(FindProblem(Spec(change)).value_or(SpecProblem{}).field, field);
  }
}

TEST(SpecValidation, AcceptsHubIdsTheByteTokenizerAndZeroRates) {
  ASSERT_OK(ValidateSpec(Spec("model { path: 'Qwen/Qwen2.5-1.5B' tokenizer: 'bytes' }")));
  ASSERT_OK(ValidateSpec(Spec("optimizer { learning_rate: 0 max_grad_norm: 0 beta1: 0 }")));
}

TEST(SpecValidation, SyntheticDataNeedsANumberOfSteps) {
  v1::JobSpec spec = Spec("data { synthetic: true }");
  spec.mutable_data()->clear_train();
  EXPECT_REFUSED(ValidateSpec(spec), "training.steps");
  spec.mutable_training()->set_steps(3);
  ASSERT_OK(ValidateSpec(WithDefaults(spec)));
}

TEST(SpecValidation, SyntheticDataHasNoPairsForDpo) {
  const auto synthetic = [](const std::string& objective) {
    v1::JobSpec spec = Spec("data { synthetic: true } training { steps: 3 } " + objective);
    spec.mutable_data()->clear_train();
    return ValidateSpec(spec);
  };
  EXPECT_REFUSED(synthetic("objective { kind: 'dpo' }"), "objective.kind", "pairs");
  EXPECT_REFUSED(synthetic("objective { beta: 0.2 }"), "objective.beta", "pairs");
}

TEST(SpecDefaults, FillWhatIsUnsetAndLeaveAutoOpen) {
  const v1::JobSpec spec = WithDefaults(Spec());
  EXPECT_EQ(spec.name(), "first");
  EXPECT_EQ(spec.training().epochs(), 1);
  EXPECT_EQ(spec.training().batch_samples(), 32);
  EXPECT_EQ(spec.optimizer().learning_rate(), 1e-5);
  EXPECT_EQ(spec.optimizer().schedule(), "cosine");
  EXPECT_EQ(spec.precision().compute(), "auto");
  EXPECT_TRUE(spec.data().shuffle());
  EXPECT_FALSE(spec.data().has_seq_len());
  EXPECT_FALSE(spec.training().has_micro_batch_tokens());
  EXPECT_EQ(ToJson(WithDefaults(spec)), ToJson(spec));
}

TEST(SpecDefaults, PutFp32OnTheCpu) {
  EXPECT_EQ(WithDefaults(Spec("precision { compute: 'fp32' }")).resources().device(), "cpu");
  EXPECT_EQ(WithDefaults(Spec("precision { compute: 'bf16' }")).resources().device(), "auto");
}

TEST(SpecDefaults, KeepZeroAndFalse) {
  const v1::JobSpec spec =
      WithDefaults(Spec("data { shuffle: false } training { seed: 0 } optimizer { beta1: 0 }"));
  EXPECT_FALSE(spec.data().shuffle());
  EXPECT_EQ(spec.training().seed(), 0);
  EXPECT_EQ(spec.optimizer().beta1(), 0);
}

TEST(SpecDefaults, SetOnlyOneOfAnExclusivePair) {
  const v1::JobSpec spec =
      WithDefaults(Spec("training { steps: 5 batch_tokens: 64 } optimizer { warmup_ratio: 0.1 }"));
  EXPECT_FALSE(spec.training().has_epochs());
  EXPECT_FALSE(spec.training().has_batch_samples());
  EXPECT_FALSE(spec.optimizer().has_warmup_steps());
}

TEST(SpecDifferences, IgnoreWhereAndHowFastAJobRuns) {
  EXPECT_THAT(
      TrainingDifferences(Spec("training { micro_batch_tokens: 512 }"),
                          Spec("name: 'x' output_dir: '/moved' resources { device: 'cpu' } "
                               "training { micro_batch_tokens: 64 } eval { every_steps: 1 }")),
      IsEmpty());
}

TEST(SpecDifferences, MatchAutoToWhatItChose) {
  const v1::JobSpec recorded = WithDefaults(
      Spec("model { tokenizer: '/models/tiny' } data { seq_len: 128 } "
           "precision { compute: 'bf16' weights: 'fp32' fp8 { scaling: 'delayed' } }"));
  EXPECT_THAT(TrainingDifferences(recorded, Spec()), IsEmpty());
  EXPECT_THAT(
      TrainingDifferences(recorded, Spec("data { seq_len: 64 } precision { compute: 'fp8' }")),
      ElementsAre("data.seq_len", "precision.compute"));
}

TEST(SpecDifferences, HoldAnUnsetFieldToItsDefault) {
  const v1::JobSpec recorded =
      Spec("data { eval_fraction: 0.1 } training { steps: 5 } optimizer { learning_rate: 1e-3 }");
  EXPECT_THAT(TrainingDifferences(recorded, Spec()),
              ElementsAre("data.eval_fraction", "training.epochs", "training.steps",
                          "optimizer.learning_rate"));
  EXPECT_THAT(
      TrainingDifferences(Spec(), Spec("optimizer { learning_rate: 1e-5 warmup_ratio: 0 }")),
      IsEmpty());
}

TEST(SpecDifferences, NameOtherDataAndAnotherModel) {
  EXPECT_THAT(TrainingDifferences(Spec(), Spec("model { path: '/m' } data { train: '/b.txt' }")),
              ElementsAre("model.path", "data.train"));
}

TEST(Json, HasSnakeCaseKeysPlainNumbersAndShortEnumNames) {
  v1::JobSpec spec;
  spec.mutable_training()->set_batch_tokens(9007199254740993);
  spec.mutable_optimizer()->set_learning_rate(0.1);
  EXPECT_EQ(
      ToJson(spec, JsonLayout::kOneLine),
      R"({"training":{"batch_tokens":9007199254740993,"freeze":[]},"optimizer":{"learning_rate":0.1}})");
  v1::Failure failure;
  failure.set_code(v1::ERROR_CODE_INVALID_INPUT);
  EXPECT_EQ(ToJson(failure),
            "{\n  \"code\": \"INVALID_INPUT\",\n  \"message\": \"\",\n  \"node\": \"\"\n}");
}

TEST(Json, WritesEachKindOfMapInTheOrderOfItsKeys) {
  v1::StepReport step;
  step.mutable_expert_load()->insert({{10, 1.5}, {0, 2}, {2, 0}});
  EXPECT_THAT(ToJson(step, JsonLayout::kOneLine),
              ::testing::HasSubstr(R"("expert_load":{"0":2.0,"2":0.0,"10":1.5})"));
  v1::JobSpec spec;
  spec.mutable_labels()->insert({{"b", ""}, {"a", "1"}});
  EXPECT_EQ(ToJson(spec, JsonLayout::kOneLine), R"({"labels":{"a":"1","b":""}})");
}

TEST(Json, WritesNullForANumberThatIsNotFinite) {
  v1::StepReport step;
  step.set_loss(std::numeric_limits<double>::infinity());
  EXPECT_THAT(ToJson(step, JsonLayout::kOneLine),
              ::testing::StartsWith(R"({"step":0,"loss":null,)"));
}

}  // namespace
}  // namespace octet
