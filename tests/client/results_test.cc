// `octet eval`, `export` and `generate`, against what transformers made of the same training.
// tests/oracle/make_results_golden.py writes the job and what is expected of it.

#include <nlohmann/json.hpp>

#include "common/files.h"
#include "common/json_object.h"
#include "tests/client/invocation.h"

namespace octet::client {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;
using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using Words = std::vector<std::string>;

// Of the job's evaluations, every fourth step's. The lowest loss is that of step 12.
const json& Expected(int step) {
  static const json kAll =
      ReadJsonObject(testing::SourcePath("tests/client/results/expected.json")).value();
  return kAll["evaluations"].at(step / 4);
}

class OctetResults : public ::testing::Test {
 protected:
  Outcome Octet(const std::string& verb, Words more) const {
    more.insert(more.begin(), {verb, testing::SourcePath("tests/client/results/job.json"), "--set",
                               "output_dir=" + Path("out")});
    return Invocation(more).Finish();
  }
  json Answer(const std::string& verb, Words more) const {
    more.emplace_back("--json");
    const Outcome outcome = Octet(verb, more);
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return ParseJsonObject(outcome.out).value_or(json::object());
  }
  void ExpectRefusal(const std::string& verb, const Words& more, const std::string& words) const {
    const Outcome outcome = Octet(verb, more);
    EXPECT_EQ(outcome.status, 2) << words;
    EXPECT_THAT(outcome.err, HasSubstr(words));
  }
  std::string Path(const std::string& name) const { return scratch_.path() / name; }

  static void ExpectSets(json actual, int step) {
    const json& sets = Expected(step)["sets"];
    ASSERT_EQ(actual["sets"].size(), sets.size());
    for (size_t i = 0; i < sets.size(); ++i) {
      const json& set = actual["sets"][i];
      EXPECT_THAT(set.at("name"), ::testing::EndsWith(i == 0 ? "others.jsonl" : "animals.jsonl"));
      EXPECT_NEAR(set.at("loss").get<double>(), sets[i]["loss"].get<double>(), 1e-4) << step;
      EXPECT_EQ(set.at("accuracy"), sets[i]["accuracy"]) << step;
      EXPECT_EQ(set.at("target_tokens"), sets[i]["target_tokens"]);
    }
  }
  static void ExpectAnswer(json actual, int step, const char* form) {
    for (const auto& entry : Expected(step)["answers"][form].items()) {
      EXPECT_EQ(actual[entry.key()], entry.value()) << form << " at step " << step;
    }
  }

  testing::ScratchFolder scratch_;
};

TEST_F(OctetResults, EachCheckpointOfAShardedRunIsAsTransformersFindsIt) {
  ASSERT_EQ(
      Octet("run", {"--set", "resources.ranks=3", "--set", "sharding.strategy=full_shard"}).status,
      0);
  const std::pair<std::string, int> choices[] = {
      {"start", 0}, {"best", 12}, {Path("out/checkpoints/step-28"), 28}, {"last", 32}};
  for (const auto& [choice, step] : choices) {
    json evaluation = Answer("eval", {"--checkpoint", choice});
    EXPECT_EQ(evaluation["checkpoint"]["step"], step);
    ExpectSets(evaluation, step);
    ExpectAnswer(
        Answer("generate", {"--checkpoint", choice, "--prompt", "dog", "--max-tokens", "12"}), step,
        "chat");
  }
  EXPECT_THAT(Octet("eval", {}).out, ContainsRegex("step 32 .*others.jsonl +4.59.. +0.2727 +11\n"));
  EXPECT_EQ(Octet("generate", {"--prompt", "dog"}).out, "barks\n");

  const Words sharded = {"--set",        "resources.ranks=2",
                         "--set",        "sharding.strategy=full_shard",
                         "--checkpoint", "best"};
  const auto with = [&](Words more) {
    more.insert(more.end(), sharded.begin(), sharded.end());
    return more;
  };
  ExpectSets(Answer("eval", sharded), 12);
  ExpectAnswer(Answer("generate", with({"--prompt", "dog", "--system", "Hi"})), 12, "system");
  ExpectAnswer(Answer("generate", with({"--prompt", "dog", "--raw", "--max-tokens", "12"})), 12,
               "raw");
  EXPECT_EQ(Answer("export", with({"--to", Path("best")}))["folder"], Path("best"));
  ExpectSets(Answer("eval", {"--checkpoint", "start", "--set", "model.path=" + Path("best")}), 12);

  fs::create_directory(Path("last"));
  Answer("export", {"--to", Path("last"), "--merge"});
  const std::vector<std::string> names = ListFolder(Path("out/model")).value();
  EXPECT_THAT(ListFolder(Path("last")).value(), ::testing::UnorderedElementsAreArray(names));
  for (const std::string& name : names) {
    EXPECT_TRUE(ReadFile(Path("last/" + name)) == ReadFile(Path("out/model/" + name))) << name;
  }
  ExpectRefusal("export", {"--to", Path("last")}, "is not empty");
  ExpectRefusal("eval", {"--set", "model.path=" + Path("best")}, "differs in model.path");
  ExpectRefusal("eval", {"--checkpoint", Path("out")},
                "such as " + Path("out/checkpoints/step-32"));
}

TEST_F(OctetResults, AnAnswerNeedsNoRoomForTheJobsOwnSamples) {
  const std::string model = testing::SourcePath("examples/tiny-llama");
  scratch_.Write("long.txt", std::string(2000, 'a'));
  const std::string job = scratch_.Write("long.yaml", "model: {path: " + model + R"(,
  from_scratch: true, tokenizer: bytes}
data: {train: [long.txt], seq_len: 512}
training: {steps: 1}
resources: {device: cpu}
memory: {limit: 144MiB}
output_dir: out)");
  EXPECT_THAT(Invocation({"plan", job}).Finish().err, HasSubstr("does not fit"));
  const Outcome answer =
      Invocation({"generate", job, "--checkpoint=start", "--raw", "--prompt=a", "--max-tokens=2"})
          .Finish();
  EXPECT_EQ(answer.status, 0) << answer.err;
}

TEST_F(OctetResults, SamplingFollowsItsSeedAndAnAnswerEndsWithTheModelsPositions) {
  const auto sample = [&](const char* temperature, const char* seed) {
    return Answer("generate", {"--checkpoint", "start", "--prompt", "dog", "--raw", "--max-tokens",
                               "12", "--temperature", temperature, "--seed", seed});
  };
  const json first = sample("1", "1");
  EXPECT_EQ(sample("1", "1"), first);
  EXPECT_NE(sample("1", "2"), first);
  ExpectAnswer(sample("1e-5", "1"), 0, "raw");

  json cut =
      Answer("generate", {"--checkpoint", "start", "--raw", "--prompt", std::string(62, 'a')});
  EXPECT_EQ(cut["token_ids"].size(), 1);
  EXPECT_EQ(cut["finish_reason"], "length");
}

TEST_F(OctetResults, AnExportOfDpoIsJudgedByTheJobsOwnReference) {
  const Words job = {testing::SourcePath("tests/worker/job/dpo/text/job.json"), "--set",
                     "output_dir=" + Path("out"), "--json"};
  const auto run = [&](const std::string& verb, Words more) {
    more.insert(more.begin(), job.begin(), job.end());
    more.insert(more.begin(), verb);
    return Invocation(more).Finish();
  };
  ASSERT_EQ(run("run", {}).status, 0);
  const double trl = ReadJsonObject(testing::SourcePath("tests/worker/job/dpo/text/expected.json"))
                         .value()["whole"]["eval"]["loss"];
  for (const Words& which :
       {Words{}, {"--checkpoint", "start", "--set", "model.path=" + Path("out/model")}}) {
    EXPECT_NEAR(ParseJsonObject(run("eval", which).out).value().at("loss").get<double>(), trl,
                1e-5);
  }
}

TEST_F(OctetResults, AnAdapterIsJudgedOverTheRunsBaseUnlessAnotherIsAskedFor) {
  ASSERT_EQ(Octet("run", {"--set", "adapter.base=nf4", "--set", "training.steps=4"}).status, 0);
  const auto loss = [&](const std::string& base, const std::string& compute) {
    const Words settings = {"--set", "adapter.base=" + base, "--set",
                            "precision.compute=" + compute};
    return Answer("eval", settings).at("sets").at(0).at("loss").get<double>();
  };
  EXPECT_EQ(loss("auto", "fp32"), loss("nf4", "fp32"));
  EXPECT_NE(loss("auto", "fp32"), loss("int8", "fp32"));
  EXPECT_EQ(loss("auto", "bf16"), loss("nf4", "bf16"));
}

TEST_F(OctetResults, AnAdapterWithOnlyDefaultsIsMergedOnRequest) {
  Answer("export", {"--set", "adapter={}", "--checkpoint", "start", "--to", Path("m"), "--merge"});
  EXPECT_TRUE(fs::exists(Path("m/model.safetensors")));
}

TEST_F(OctetResults, AnotherSplitThanTheRunsIsNamed) {
  Words split = {"--set", "data.eval=",      "--set", "data.eval_fraction=0.25",
                 "--set", "training.steps=1"};
  ASSERT_EQ(Octet("run", split).status, 0);
  EXPECT_THAT(Octet("eval", split).err, ::testing::Not(HasSubstr("has changed")));
  split.insert(split.end(), {"--set", "training.seed=7"});
  EXPECT_THAT(Octet("eval", split).err, HasSubstr("training.seed; samples that are held out now"));
}

TEST_F(OctetResults, WhatCannotBeDoneIsRefusedAndWritesNothing) {
  ExpectRefusal("eval", {}, "holds no checkpoint");
  ExpectRefusal("export", {"--checkpoint", "best", "--to", Path("to")}, "no best checkpoint");
  ExpectRefusal("export", {"--checkpoint", "start", "--to", Path("out/model")}, "the job itself");
  ExpectRefusal("export", {"--checkpoint", "start", "--to", Path("out/checkpoints/step-7")},
                "the job itself");
  ExpectRefusal("eval", {"--set", "data.eval="}, "set data.eval");
  ExpectRefusal("generate", {"--prompt", std::string(64, 'a')}, "give one of 1 to 63");
  ExpectRefusal("generate", {"--prompt", "\xff"}, "--prompt must be UTF-8");
  ExpectRefusal("generate", {"--prompt", "a", "--temperature", "nan"}, "temperature");
  ExpectRefusal("generate",
                {"--prompt", "a", "--system", "b", "--set", "model.tokenizer=bytes", "--set",
                 "data.eval=", "--set", "data.train=" + scratch_.Write("a.txt", "words").string()},
                "needs a chat template");
  EXPECT_THAT(ListFolder(scratch_.path()).value(), ::testing::ElementsAre("a.txt"));
}

}  // namespace
}  // namespace octet::client
