// Jobs whose model is split, against what transformers, PEFT and TRL made of them.

#include "tests/worker/engine/rig.h"
#include "tests/worker/job/adapter_fixture.h"

namespace octet::testing {
namespace {

using nlohmann::json;
using ::testing::HasSubstr;

class SplitJob : public Adapters {
 protected:
  static Course Split(const std::string& nodes, std::initializer_list<const char*> dimensions,
                      Settings more = {}) {
    for (const char* dimension : dimensions) more.push_back(std::string("sharding.") + dimension);
    return {more, nodes};
  }

  // All that the golden model has enough heads for.
  static std::vector<Course> SplitsOf(const ModelConfig& config) {
    std::vector<Course> splits = {Split("ab", {"pipeline=2"})};
    if (config.heads >= 2) {
      splits.push_back(Split("aa", {"tensor=2"}));
      splits.push_back(Split("aa", {"context=2"}));
      splits.push_back(Split(
          "aaaabbbb", {"tensor=2", "pipeline=2", config.heads >= 4 ? "context=2" : "context=1",
                       "strategy=full_shard"}));
    }
    if (config.balance_coefficient) splits.push_back(Split("aaa", {"expert=3"}));
    return splits;
  }
  json Expected(const std::string& file) const {
    return ReadJsonObject(job_.parent_path() / file).value();
  }
};

class SplitFamily : public SplitJob, public ::testing::WithParamInterface<std::string> {};
INSTANTIATE_TEST_SUITE_P(SplitJob, SplitFamily, ::testing::ValuesIn(Families()),
                         [](const auto& info) { return info.param; });

TEST_P(SplitFamily, TenStepsAndTheExportMatchTransformers) {
  UseFamily(GetParam());
  const ModelConfig config = GoldenConfig(GetParam());
  const ParameterTable table = Trace(config)->parameters;
  const json expected = Expected("expected.json");
  for (const Course& course : SplitsOf(config)) {
    const std::string folder = std::to_string(attempts_);
    SCOPED_TRACE(course.settings.front() + " on " + course.nodes);
    ASSERT_NO_FATAL_FAILURE(ExpectSteps(Run(folder, course), expected));
    ASSERT_OK_AND_ASSIGN(const auto weights,
                         PretrainedWeights::Open(Path(folder) / "model", config, table));
    for (const Parameter& parameter : table.all) {
      for (const ParameterPart& part : parameter.parts) {
        std::vector<float> values(part.size());
        weights.Read(part, 0, values);
        const double norm =
            std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
        EXPECT_NEAR(norm / expected["final_weight_norms"][part.name].get<double>(), 1, 1e-4)
            << part.name;
      }
    }
  }
}

TEST_F(SplitJob, AdaptersMatchPeft) {
  for (const char* family : {"qwen2", "phi4", "gpt2", "olmo2", "mixtral", "qwen3_5"}) {
    UseFamily(family);
    settings_.push_back(GivenAdapter());
    for (const Course& course : SplitsOf(GoldenConfig(family))) {
      const std::string folder = std::to_string(attempts_);
      SCOPED_TRACE(family + (" " + course.settings.front()));
      ASSERT_NO_FATAL_FAILURE(ExpectSteps(Run(folder, course), Expected("lora/expected.json")));
      ExpectAdapter(folder, Expected("lora/expected.json"));
    }
  }
}

TEST_F(SplitJob, BertMatchesTransformers) {
  job_ = SourcePath("tests/worker/job/bert/job.json");
  settings_ = {"training.micro_batch_tokens=64"};
  const json expected = Expected("expected.json")["whole"];
  for (const Course& course :
       SplitsOf(ReadModelConfig(job_.parent_path() / "config.json").value())) {
    const std::string folder = std::to_string(attempts_);
    ASSERT_NO_FATAL_FAILURE(ExpectSteps(Run(folder, course), expected));
    ExpectWeights(Path(folder) / "model", expected["weights"], 1e-4);
  }
}

TEST_F(SplitJob, DpoMatchesTrl) {
  job_ = SourcePath("tests/worker/job/dpo/text/job.json");
  settings_ = {"training.micro_batch_tokens=80"};
  const json expected = Expected("expected.json")["whole"];
  for (const Course& course :
       {Split("aabb", {"context=2", "pipeline=2"}), Split("aaaa", {"tensor=2"})}) {
    const std::string folder = std::to_string(attempts_);
    const JobOutcome outcome = Run(folder, course);
    ASSERT_NO_FATAL_FAILURE(ExpectSteps(outcome, expected));
    EXPECT_NEAR(outcome.steps.back().eval_loss(), expected["eval"]["loss"], 1e-5);
    ExpectWeights(Path(folder) / "model", expected["weights"], 1e-4);
  }
}

TEST_F(SplitJob, AJobThatIsStoppedUnderOneLayoutResumesUnderTheNext) {
  for (const char* family : {"qwen2", "qwen3_moe"}) {
    UseFamily(family);
    ASSERT_OK(Run(std::string(family) + "-whole").status());
    const bool has_experts = GoldenConfig(family).balance_coefficient.has_value();
    std::vector<Course> courses = {Split("aaaa", {"tensor=2", "strategy=full_shard"}),
                                   Split("aaa", {has_experts ? "expert=3" : "tensor=3"}),
                                   Split("aabb", {"pipeline=2", "context=2"}),
                                   Split("aa", {"tensor=2"}),
                                   {}};
    const std::vector<json> whole = Metrics(std::string(family) + "-whole");
    for (int turn = 0; turn < std::ssize(courses); ++turn) {
      courses[turn].stop_at = 2 * turn + 2;
      const JobOutcome outcome = Run(family, courses[turn]);
      ASSERT_OK(outcome.status());
      for (const v1::StepReport& step : outcome.steps)
        EXPECT_NEAR(step.loss(), whole.at(step.step() - 1)["loss"].get<double>(), 1e-5)
            << step.step();
    }
    EXPECT_EQ(Metrics(family).size(), 10);
  }
}

TEST_F(SplitJob, NarrowStateResumesBitForBitUnderItsOwnLayoutAndNearlyUnderAnother) {
  settings_.insert(settings_.end(),
                   {"precision.compute=fp8", "precision.weights=bf16", "precision.moments=int8"});
  Course course = Split("aabb", {"tensor=2", "pipeline=2"});
  ASSERT_OK(Run("whole", course).status());
  course.stop_at = 5;
  ASSERT_OK(Run("parts", course).status());
  course.stop_at = -1;
  ASSERT_OK(Run("parts", course).status());
  ExpectSameRun("parts", "whole");
  // A hundredth of the loss.
  ExpectToContinue(Run("other", {{From("whole/checkpoints/step-8")}}), Metrics("whole"), 0.04);
}

TEST_F(SplitJob, ACheckpointOfFormatVersion4TrainsOnAsItDid) {
  const std::filesystem::path fixture = SourcePath("tests/worker/parallel/format_4");
  job_ = fixture / "job.yaml";
  settings_ = {From(fixture / "step-4"), "sharding.tensor=1"};
  const JobOutcome outcome = Run("out");
  EXPECT_EQ(outcome.plan.resumed_step(), 4);
  ExpectToContinue(outcome, Metrics(fixture));
}

TEST_F(SplitJob, AStepReportsEachDimensionAndTheBubble) {
  const JobOutcome outcome = Run("out", Split("aaaabbbb", {"tensor=2", "pipeline=2"}));
  ASSERT_OK(outcome.status());
  const v1::StepReport& step = outcome.steps.back();
  std::map<std::string, std::string> links;
  for (const v1::CollectiveReport& each : step.collectives()) links[each.dimension()] = each.link();
  EXPECT_EQ(links["tensor"], "intra_node");
  EXPECT_EQ(links["pipeline"], "inter_node");
  ASSERT_EQ(step.dimensions_size(), 3);
  for (const v1::DimensionReport& dimension : step.dimensions()) EXPECT_GT(dimension.bytes(), 0);
  EXPECT_GT(step.phase_seconds().bubble(), 0);
  EXPECT_THAT(log_.str(), HasSubstr("data 2 x tensor 2 x pipeline 2: as the spec says"));
}

TEST_F(SplitJob, RanksThatDoNotDivideAreRefused) {
  EXPECT_REFUSED(Run("out", Split("aaa", {"tensor=2"})).status(), "resources.ranks is 3",
                 "sharding.tensor 2");
}

}  // namespace
}  // namespace octet::testing
