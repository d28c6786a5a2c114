// Jobs that save, stop and go on, held to the same jobs undisturbed.

#include <fcntl.h>
#include <spdlog/sinks/ostream_sink.h>
#include <spdlog/spdlog.h>
#include <sys/file.h>
#include <sys/resource.h>

#include <csignal>
#include <sstream>

#include "absl/strings/str_replace.h"
#include "common/json_object.h"
#include "tests/worker/job/resumable.h"
#include "tests/worker/sharding/ranks.h"
#include "worker/job/job.h"

namespace octet::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

struct Ending {
  std::vector<v1::RankResult> results;
  v1::TrainingPlan plan;
  std::vector<v1::StepReport> steps;
  std::vector<v1::CheckpointReport> saves;

  // Of rank 0.
  absl::Status status() const {
    const v1::Failure& failure = results.front().failure();
    if (failure.code() == v1::ERROR_CODE_UNSPECIFIED) return absl::OkStatus();
    if (failure.code() != v1::ERROR_CODE_INVALID_INPUT)
      return absl::UnknownError(failure.message());
    return absl::InvalidArgumentError(failure.message());
  }
};

struct Course {
  std::vector<std::string> settings;
  // A letter for each rank: the name of its node.
  std::string nodes = "a";
  // The last rank alone is asked to stop during this step, or before the job begins if it is 0.
  int64_t stop_at = -1;
  // Called between steps with the one that comes next, and the last rank's signals.
  std::function<void(int64_t, Signals&)> before_step;
};

class Resume : public Resumable {
 protected:
  Resume() { spdlog::default_logger()->sinks() = {std::make_shared<LogSink>(log_)}; }
  ~Resume() override { spdlog::default_logger()->sinks() = sinks_; }

  Ending Run(const std::string& folder, const Course& course = {}) {
    v1::RankStart start = NextStart(folder, course.settings);
    for (const char node : course.nodes) start.add_nodes(std::string(1, node));
    start.set_world_size(start.nodes_size());
    Ending ending = {std::vector<v1::RankResult>(start.world_size())};
    std::vector<Signals> signals(start.world_size());
    if (course.stop_at == 0) signals.back().AskToSave(/*stop=*/true);
    const EventFn emit = [&](const v1::RankEvent& event) {
      if (event.has_checkpoint()) ending.saves.push_back(event.checkpoint());
      if (event.has_plan()) ending.plan = event.plan();
      if (event.has_step()) ending.steps.push_back(event.step());
      if (!event.has_plan() && !event.has_step()) return;
      const int64_t next = event.plan().resumed_step() + event.step().step() + 1;
      if (next == course.stop_at) signals.back().AskToSave(/*stop=*/true);
      if (course.before_step) course.before_step(next, signals.back());
    };
    OnEachRank(start.world_size(), [&](int rank, Store& store) {
      v1::RankStart own = start;
      own.set_rank(rank);
      ending.results[rank] = RunJob(own, emit, &store, &signals[rank]);
    });
    return ending;
  }

  std::string From(const std::string& checkpoint) const {
    return "resume_from=" + Path(checkpoint).string();
  }
  void Copy(const std::string& from, const std::string& to) const {
    fs::copy(Path(from), Path(to), fs::copy_options::recursive);
  }
  void Edit(const std::string& file, const std::function<void(std::string&)>& edit) const {
    std::string bytes = ReadFile(Path(file)).value();
    edit(bytes);
    scratch_.Write(file, bytes);
  }
  static void FlipLastBit(std::string& bytes) { bytes.back() ^= 1; }

  // The same samples, and the same losses up to rounding.
  static void ExpectToContinue(const Ending& ending, const std::vector<nlohmann::json>& whole,
                               double tolerance = 1e-5) {
    ASSERT_OK(ending.status());
    ASSERT_EQ(ending.plan.resumed_step() + ending.steps.size(), whole.size());
    for (const v1::StepReport& step : ending.steps) {
      const nlohmann::json& line = whole.at(step.step() - 1);
      EXPECT_EQ(step.target_tokens(), line["target_tokens"]);
      EXPECT_NEAR(step.loss(), line["loss"].get<double>(), tolerance) << step.step();
    }
  }

  using LogSink = spdlog::sinks::ostream_sink_mt;
  std::ostringstream log_;
  std::vector<spdlog::sink_ptr> sinks_ = spdlog::default_logger()->sinks();
};

TEST_F(Resume, TwentyFp8StepsEqualTenARestartAndTenAndOneInTheSecondEpoch) {
  // An epoch has ten steps.
  settings_.insert(settings_.end(),
                   {"precision.compute=fp8", "training.steps=20", "training.neftune_alpha=2",
                    "precision.weights=bf16", "precision.fp8.amax_history=4"});
  for (const std::string nodes : {"a", "aa"}) {
    ASSERT_OK(Run(nodes + "-whole", {.nodes = nodes}).status());
    int64_t last = 0;
    for (const int64_t stop : {10, 13, -1}) {
      const Ending ending = Run(nodes, {.nodes = nodes, .stop_at = stop});
      EXPECT_EQ(ending.plan.resumed_step(), last);
      for (const v1::RankResult& result : ending.results) EXPECT_EQ(result.stopped(), stop > 0);
      last = ending.saves.back().step();
    }
    ExpectSameRun(nodes, nodes + "-whole");
  }
}

TEST_F(Resume, EachStorageFormatGoesOnBitForBit) {
  settings_.insert(settings_.end(), {"precision.compute=auto", "sharding.strategy=full_shard"});
  const Settings formats[] = {{"precision.level=o2"},
                              {"precision.compute=bf16", "precision.moments=int8",
                               "memory.offload.optimizer=host", "memory.offload.weights=host"},
                              // The scale moves on both sides of the restart.
                              {"precision.compute=fp16", "precision.loss_scale.window=2"}};
  for (const Settings& format : formats) {
    SCOPED_TRACE(format.front());
    const std::string folder = std::to_string(attempts_);
    ASSERT_OK(Run(folder + "-whole", {format, "aa"}).status());
    ASSERT_OK(Run(folder, {format, "aa", 5}).status());
    EXPECT_EQ(Run(folder, {format, "aa"}).plan.resumed_step(), 5);
    ExpectSameRun(folder, folder + "-whole");
  }
}

TEST_F(Resume, WithNoRoomForASnapshotItSavesTheSame) {
  settings_.emplace_back("memory.recompute=none");
  ASSERT_OK(Run("whole").status());
  const auto limit = [](int kibibytes) {
    return Settings{"memory.host_limit=" + std::to_string(kibibytes) + "KiB"};
  };
  int too_little = 1;
  int enough = 8 << 20;
  while (enough - too_little > 64) {
    const int middle = (too_little + enough) / 2;
    (Run(std::to_string(middle), {limit(middle), "a", 1}).status().ok() ? enough : too_little) =
        middle;
  }
  log_.str("");
  ASSERT_OK(Run("out", {limit(enough), "a", 5}).status());
  EXPECT_THAT(log_.str(), HasSubstr("training waits"));
  EXPECT_THAT(Saved("out"), ElementsAre(4, 5));
  ASSERT_OK(Run("out", {limit(enough)}).status());
  ExpectSameRun("out", "whole");
}

TEST_F(Resume, SavedOnFourRanksItGoesOnUnderAnyStrategyOnThreeAndOnOne) {
  // A smaller one magnifies the rounding of gradients that nearly cancel.
  settings_.emplace_back("optimizer.epsilon=1e-5");
  ASSERT_OK(Run("whole").status());
  ASSERT_OK(Run("four", {{"sharding.strategy=hybrid_shard"}, "aabb", 5}).status());
  for (const auto& [nodes, strategy] :
       {std::pair{"aaa", "full_shard"}, {"ab", "no_shard"}, {"a", "auto"}}) {
    Copy("four", nodes);
    const Ending ending = Run(nodes, {{std::string("sharding.strategy=") + strategy}, nodes});
    EXPECT_EQ(ending.plan.resumed_step(), 5);
    ExpectToContinue(ending, Metrics("whole"));
  }
}

TEST_F(Resume, ItSavesAtEachIntervalWhenAskedAndAtTheEnd) {
  const Ending ending = Run("out", {.nodes = "aa", .before_step = [](int64_t step, Signals& rank) {
                                      if (step == 6) rank.AskToSave(/*stop=*/false);
                                    }});
  std::vector<int64_t> saved;
  saved.reserve(ending.saves.size());
  for (const v1::CheckpointReport& save : ending.saves) saved.push_back(save.step());
  EXPECT_THAT(saved, ElementsAre(4, 6, 8, 10));
  EXPECT_EQ(ending.saves.back().path(), Path("out/checkpoints/step-10"));
  for (const v1::StepReport& step : ending.steps) {
    EXPECT_EQ(step.phase_seconds().checkpoint() > 0, std::ranges::count(saved, step.step()) > 0);
  }
  EXPECT_THAT(Saved("out"), ElementsAre(8, 10));
}

TEST_F(Resume, ASaveIsCommittedLongBeforeTheNext) {
  settings_.insert(settings_.end(), {"training.steps=1000000", "checkpoint.every_steps=1000000"});
  const Ending ending = Run("out", {.nodes = "aa", .before_step = [&](int64_t step, Signals& rank) {
                                      const bool committed = !Saved("out").empty();
                                      if (step == 1 || committed)
                                        rank.AskToSave(/*stop=*/committed);
                                    }});
  EXPECT_TRUE(ending.results[0].stopped());
  EXPECT_EQ(ending.saves.front().step(), 1);
}

TEST_F(Resume, TheBestCheckpointByEvaluationLossOutlastsRotationAndRestarts) {
  // At this rate the model soon fits its samples, and the held-out ones ever worse.
  settings_.insert(settings_.end(),
                   {"data.eval_fraction=0.3", "eval.every_steps=4", "checkpoint.keep=1",
                    "training.steps=60", "optimizer.learning_rate=0.02"});
  ASSERT_OK(Run("out", {.stop_at = 50}).status());
  ASSERT_OK(Run("out").status());
  const auto loss = [](const nlohmann::json& line) { return line.value("eval_loss", 1e9); };
  const int64_t best = std::ranges::min(Metrics("out"), {}, loss)["step"];
  EXPECT_THAT(Saved("out"), ElementsAre(best, 60));
}

TEST_F(Resume, WithoutCheckpointsASaveIsRefusedAndAStoppedJobStartsAgain) {
  const auto ask = [](int64_t step, Signals& rank) {
    if (step == 2) rank.AskToSave(/*stop=*/false);
  };
  const Settings synthetic = {"data.synthetic=true", "data.train="};
  for (const auto& [word, settings] :
       {std::pair("every_steps", Settings{"checkpoint.every_steps=0"}), {"synthetic", synthetic}}) {
    const Ending stopped = Run(word, {settings, "a", 5, ask});
    EXPECT_TRUE(stopped.results[0].stopped());
    ASSERT_EQ(stopped.saves.size(), 1);
    EXPECT_THAT(stopped.saves[0].problem(), HasSubstr(word));
    EXPECT_EQ(Run(word, {settings}).steps.size(), 10);
    EXPECT_EQ(Metrics(word).size(), 10);
    EXPECT_THAT(Saved(word), IsEmpty());
  }
}

TEST_F(Resume, AStopBeforeTrainingEndsEveryRankAndLeavesNothing) {
  const Ending ending = Run("out", {.nodes = "aab", .stop_at = 0});
  for (const v1::RankResult& result : ending.results) EXPECT_TRUE(result.stopped());
  EXPECT_FALSE(fs::exists(Path("out")));
}

TEST_F(Resume, AFullDiskIsReportedAndCostsNoStepAndNoLine) {
  ASSERT_OK(Run("whole").status());
  const auto previous = std::signal(SIGXFSZ, SIG_IGN);
  rlimit roomy{};
  getrlimit(RLIMIT_FSIZE, &roomy);
  // It ends inside the second line of metrics.jsonl.
  const rlimit full = {300, roomy.rlim_max};
  const Ending ending = Run("out", {.nodes = "a", .before_step = [&](int64_t step, Signals&) {
                                      setrlimit(RLIMIT_FSIZE, step < 9 ? &full : &roomy);
                                    }});
  setrlimit(RLIMIT_FSIZE, &roomy);
  std::signal(SIGXFSZ, previous);
  ASSERT_OK(ending.status());
  EXPECT_EQ(ending.saves.front().step(), 4);
  EXPECT_THAT(ending.saves.front().problem(), HasSubstr("rank-00000.safetensors"));
  EXPECT_THAT(log_.str(), HasSubstr("metrics.jsonl"));
  ExpectSameRun("out", "whole");
}

TEST_F(Resume, ADamagedCheckpointIsNamedAndTheOneBeforeIsUsed) {
  ASSERT_OK(Run("whole", {.nodes = "aa"}).status());
  ASSERT_OK(Run("stopped", {.nodes = "aa", .stop_at = 8}).status());
  const std::pair<const char*, std::function<void(std::string&)>> faults[] = {
      {"rank-00001.safetensors", FlipLastBit},
      {"rank-00000.safetensors", [](std::string& bytes) { bytes.resize(bytes.size() / 2); }},
      {"rank-00001.safetensors", nullptr},
      {"manifest.json", [](std::string& text) { text[text.find("\"updates\": 8") + 11] = '9'; }},
      {"manifest.json", nullptr}};
  for (const auto& [name, edit] : faults) {
    const std::string folder = std::to_string(attempts_);
    const std::string file = folder + "/checkpoints/step-8/" + name;
    Copy("stopped", folder);
    edit ? Edit(file, edit) : void(fs::remove(Path(file)));
    EXPECT_EQ(Run(folder, {.nodes = "aa"}).plan.resumed_step(), 4);
    EXPECT_THAT(log_.str(), HasSubstr(file));
    EXPECT_THAT(Saved(folder), ElementsAre(8, 10));
    EXPECT_TRUE(fs::exists(Path(folder + "/checkpoints/step-8.damaged")));
    ExpectSameRun(folder, "whole");
  }
}

TEST_F(Resume, AFolderWithNoUsableCheckpointOrANewerOneIsRefusedAndKept) {
  ASSERT_OK(Run("damaged", {.stop_at = 8}).status());
  Copy("damaged", "newer");
  Edit("damaged/checkpoints/step-4/rank-00000.safetensors", FlipLastBit);
  Edit("damaged/checkpoints/step-8/rank-00000.safetensors", FlipLastBit);
  EXPECT_REFUSED(Run("damaged").status(), "step-4/rank", "step-8/rank", "start again");
  Edit("newer/checkpoints/step-8/manifest.json", [](std::string& text) {
    absl::StrReplaceAll({{"\"format_version\": 1", "\"format_version\": 2"}}, &text);
  });
  EXPECT_REFUSED(Run("newer").status(), "step-8", "format version 2");
  for (const char* folder : {"damaged", "newer"}) {
    EXPECT_THAT(Saved(folder), ElementsAre(4, 8));
    EXPECT_EQ(Metrics(folder).size(), 8);
  }
}

TEST_F(Resume, ItGoesOnFromWhateverAKillLeaves) {
  ASSERT_OK(Run("whole").status());
  struct Remains {
    std::vector<std::string> missing;
    size_t steps_to_run;
  };
  const Remains kills[] = {
      {{"result.json"}, 0},
      {{"result.json", "model"}, 0},
      {{"result.json", "model", "checkpoints/step-10"}, 2},
      {{"result.json", "model", "checkpoints"}, 10},
      {{"result.json", "model", "checkpoints", "metrics.jsonl", "inputs.json"}, 10}};
  for (const auto& [missing, steps_to_run] : kills) {
    const std::string folder = std::to_string(attempts_);
    Copy("whole", folder);
    if (steps_to_run > 0)
      Edit(folder + "/metrics.jsonl", [](auto& text) { text.resize(text.size() - 9); });
    for (const std::string& name : missing) fs::remove_all(Path(folder) / name);
    const fs::path draft =
        scratch_.Write(folder + "/.claims/1/a/step-10/rank-00000.safetensors", "");

    const Ending ending = Run(folder);
    ASSERT_OK(ending.status());
    EXPECT_EQ(ending.steps.size(), steps_to_run);
    EXPECT_EQ(ReadJsonObject(Path(folder) / "result.json")->at("loss"),
              Metrics("whole")[9]["loss"]);
    EXPECT_FALSE(fs::exists(draft));
    ExpectSameRun(folder, "whole");
  }
  scratch_.Write("first/.claims/new-a/claim.json", "{\"job");
  scratch_.Write("first/job.json.tmp-77", "{\"na");
  EXPECT_EQ(Run("first").steps.size(), 10);
}

TEST_F(Resume, AFolderOfAVersionWithoutCheckpointsIsRecognised) {
  ASSERT_OK(Run("old").status());
  for (const char* name : {".claims", "checkpoints"}) fs::remove_all(Path("old") / name);
  Edit("old/job.json", [](std::string& text) {
    nlohmann::json spec = nlohmann::json::parse(text);
    for (const char* section : {"checkpoint", "memory"}) spec.erase(section);
    spec["precision"].erase("loss_scale");
    spec["training"].erase("deterministic");
    text = spec.dump();
  });
  EXPECT_THAT(Run("old").results[0].summary(), HasSubstr("already finished"));
  EXPECT_FALSE(fs::exists(Path("old/.claims")));

  fs::rename(Path("old/model"), Path("old/model.partial"));
  fs::remove(Path("old/result.json"));
  {
    ASSERT_OK_AND_ASSIGN(const Descriptor running, Descriptor::Open(Path("old"), O_RDONLY));
    ASSERT_EQ(flock(running.get(), LOCK_EX), 0);
    EXPECT_REFUSED(Run("old").status(), "in use");
  }
  ASSERT_OK(Run("old").status());
  EXPECT_EQ(Metrics("old").size(), 10);
  EXPECT_FALSE(fs::exists(Path("old/model.partial")));
}

TEST_F(Resume, ItKeepsThePrecisionAndRefusesOtherTrainingOrData) {
  fs::copy(SourcePath("tests/golden/qwen2/train.jsonl"), Path("data.jsonl"));
  settings_.push_back("data.train=" + Path("data.jsonl").string());
  ASSERT_OK(Run("out", {.settings = {"precision.compute=fp8"}, .stop_at = 2}).status());
  settings_.emplace_back("precision.compute=auto");
  const Ending again = Run("out", {.settings = {"training.micro_batch_tokens=99"}, .stop_at = 3});
  EXPECT_EQ(again.plan.spec().precision().compute(), "fp8");
  EXPECT_EQ(again.plan.spec().training().micro_batch_tokens(), 99);

  EXPECT_REFUSED(Run("out", {{"training.seed=1", "optimizer.beta1=0.5"}}).status(), "training.seed",
                 "optimizer.beta1", "resume_from");
  Edit("data.jsonl", [](std::string& rows) { rows += "{\"input_ids\": [1, 2]}\n"; });
  EXPECT_REFUSED(Run("out").status(), "data.jsonl");
  EXPECT_EQ(Metrics("out").size(), 3);
}

TEST_F(Resume, ItStaysOnItsHubCommitWhenTheBranchMoves) {
  setenv("HF_HUB_OFFLINE", "1", 1);
  setenv("HF_HUB_CACHE", Path("hub").c_str(), 1);
  const std::string repo = "hub/models--owner--name/";
  const std::string first(40, 'a');
  scratch_.Write(repo + "refs/main", first);
  fs::create_directory(Path(repo + "snapshots"));
  Copy(job_.parent_path(), repo + "snapshots/" + first);
  settings_.emplace_back("model.path=owner/name");
  ASSERT_OK(Run("out", {.stop_at = 2}).status());

  scratch_.Write(repo + "refs/main", std::string(40, 'b'));
  const Ending ending = Run("out");
  ASSERT_OK(ending.status());
  EXPECT_EQ(ending.plan.resumed_step(), 2);
  EXPECT_EQ(ending.plan.spec().model().revision(), "main");
}

TEST_F(Resume, ADivergingJobKeepsItsGoodCheckpointAndCountsSkipsAcrossARestart) {
  // The first update has a rate of 0, and the second ruins the weights.
  settings_.insert(settings_.end(), {"optimizer.learning_rate=1e30", "training.steps=40",
                                     "checkpoint.every_steps=1"});
  EXPECT_EQ(Run("out").results[0].failure().code(), v1::ERROR_CODE_DIVERGED);
  EXPECT_THAT(Saved("out"), ElementsAre(1, 2));

  EXPECT_TRUE(Run("split", {.stop_at = 6}).results[0].stopped());
  EXPECT_THAT(Run("split").results[0].failure().message(), HasSubstr("steps 3 to 12"));
}

TEST_F(Resume, ResumeFromCarriesWeightsMomentsAndTheStepIntoANewFolder) {
  settings_.emplace_back("checkpoint.keep=3");
  ASSERT_OK(Run("whole").status());
  const std::string from = From("whole/checkpoints/step-4");
  ExpectToContinue(Run("same", {{from}}), Metrics("whole"), 0);
  EXPECT_EQ(Metrics("same").front()["step"], 5);

  const Settings other = {from, "optimizer.schedule=constant", "optimizer.learning_rate=0.5",
                          "training.batch_samples=2"};
  EXPECT_EQ(Run("other", {.settings = other, .stop_at = 6}).steps.front().learning_rate(), 0.5);
  EXPECT_THAT(log_.str(), HasSubstr("had used 16 samples"));
  fs::remove_all(Path("whole"));
  EXPECT_EQ(Run("other", {other}).plan.resumed_step(), 6);
}

TEST_F(Resume, ResumeFromConvertsBetweenStorageFormats) {
  settings_.insert(settings_.end(), {"precision.compute=bf16", "checkpoint.keep=3"});
  const Settings formats[] = {{"precision.weights=fp32", "precision.moments=fp32"},
                              {"precision.weights=fp16", "precision.moments=fp8"},
                              {"precision.weights=bf16", "precision.moments=int8"}};
  for (const Settings& saved : formats) {
    const std::string source = std::to_string(attempts_);
    ASSERT_OK(Run(source, {saved, "aa"}).status());
    for (Settings wanted : formats) {
      SCOPED_TRACE(saved.back() + " to " + wanted.back());
      wanted.push_back(From(source + "/checkpoints/step-4"));
      ExpectToContinue(Run(std::to_string(attempts_), {wanted}), Metrics(source), 0.02);
    }
  }
}

// Never write these files again: they are what users have on their disks.
TEST_F(Resume, CheckpointsOfFormatVersion1TrainOnAsTheyDid) {
  const fs::path fixtures = SourcePath("tests/worker/job/format_1");
  // Narrow formats magnify the differences between processors.
  for (const auto& [name, tolerance] : {std::pair("fp32", 1e-5), {"fp8", 0.02}, {"int8", 0.02}}) {
    job_ = fixtures / name / "job.yaml";
    settings_ = {From(fixtures / name / "step-4")};
    const Ending ending = Run(name);
    EXPECT_EQ(ending.plan.resumed_step(), 4);
    ExpectToContinue(ending, Metrics(fixtures / name), tolerance);
  }
}

TEST_F(Resume, ResumeFromAtTheLastStepOnlyExports) {
  ASSERT_OK(Run("whole").status());
  EXPECT_THAT(Run("out", {{From("whole/checkpoints/step-10")}}).steps, IsEmpty());
  EXPECT_TRUE(ReadFile(Path("out/model/model.safetensors")).value() ==
              ReadFile(Path("whole/model/model.safetensors")).value());
  EXPECT_EQ(ReadJsonObject(Path("out/result.json"))->at("step"), 10);
}

TEST_F(Resume, ResumeFromRefusesWhatItCannotContinue) {
  ASSERT_OK(Run("first").status());
  const std::string from = From("first/checkpoints/step-8");
  Copy(job_.parent_path(), "wider");
  Edit("wider/config.json", [](std::string& text) {
    absl::StrReplaceAll({{"\"intermediate_size\": 64", "\"intermediate_size\": 80"}}, &text);
  });
  const Settings wider = {from, "model.from_scratch=true", "model.path=" + Path("wider").string()};
  EXPECT_REFUSED(Run("out", {wider}).status(), "down_proj.weight", "[64, 64]", "[64, 80]");
  EXPECT_REFUSED(Run("out", {{from, "training.steps=7"}}).status(), "step 8", "training.steps");
  EXPECT_REFUSED(Run("out", {{From("first")}}).status(), "resume_from", "checkpoints/step-10");
  Edit("first/checkpoints/step-8/rank-00000.safetensors", FlipLastBit);
  EXPECT_REFUSED(Run("out", {{from}}).status(), "resume_from", "rank-00000.safetensors");
  EXPECT_FALSE(fs::exists(Path("out")));
}

}  // namespace
}  // namespace octet::testing
