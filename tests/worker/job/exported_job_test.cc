// What an export holds, also when the job's files change under it.

#include <sys/inotify.h>
#include <unistd.h>

#include <cstdlib>
#include <nlohmann/json.hpp>

#include "common/files.h"
#include "common/json_object.h"
#include "tests/testing/bytes.h"
#include "tests/testing/fixtures.h"
#include "tests/worker/job/outcome.h"
#include "worker/job/export_folder.h"

namespace octet::testing {
namespace {

namespace fs = std::filesystem;
using nlohmann::json;

constexpr const char* kTemplate = "{% for m in messages %}{{ m.content }}<end>{% endfor %}";
constexpr const char* kChat =
    R"({"messages": [{"role": "user", "content": "ab"}, {"role": "assistant", "content": "ba"}]})";
constexpr int kEos = 2;
constexpr int kEndOfTurn = 3;

// A golden model with a tokenizer of two letters, an EOS and a token that ends a turn.
class ExportedJob : public ::testing::Test {
 protected:
  ExportedJob() {
    setenv("OCTET_CACHE", Path("cache").c_str(), 1);
    fs::copy(SourcePath("tests/golden/llama2"), Path("base"));
    Patch("base/config.json", {{"eos_token_id", kEos}});
    scratch_.Write("base/generation_config.json", R"({"eos_token_id": 2, "top_k": 7})");
    scratch_.Write("base/tokenizer.json", R"({"model": {"merges": [], "vocab": {"a": 0, "b": 1}},
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
        "added_tokens": [{"content": "</s>", "special": true}, {"content": "<end>", "special": true}]})");
    scratch_.Write("base/chat_template.jinja", kTemplate);
    scratch_.Write("base/train.jsonl", kChat);
  }

  fs::path Path(const std::string& name) const { return scratch_.path() / name; }
  json Read(const std::string& name) const { return ReadJsonObject(Path(name)).value(); }
  void Patch(const std::string& name, const json& change) const {
    json object = Read(name);
    object.merge_patch(change);
    scratch_.Write(name, object.dump());
  }

  // `after_first_step` gets the rank's signals.
  absl::Status Run(std::vector<std::string> settings = {},
                   const std::function<void(Signals&)>& after_first_step = {}) {
    settings.insert(settings.begin(), {"output_dir=" + Path("out").string(), "training.steps=4"});
    const auto on_event = [&](const v1::RankEvent& event, Signals& signals) {
      if (after_first_step && event.step().step() == 1) after_first_step(signals);
    };
    return RunRanks(StartOf(Path("base/job.yaml"), settings), {.on_event = on_event}).status();
  }

  static void Stop(Signals& signals) { signals.AskToSave(/*stop=*/true); }

  ScratchFolder scratch_;
};

TEST_F(ExportedJob, StopsAtTheEndOfATrainedTurnAndAtTheEos) {
  ASSERT_OK(Run());
  EXPECT_EQ(Read("out/model/generation_config.json"),
            json({{"eos_token_id", {kEos, kEndOfTurn}}, {"top_k", 7}}));
  EXPECT_EQ(Read("out/model/config.json")["eos_token_id"], json({kEos, kEndOfTurn}));
}

TEST_F(ExportedJob, StopsAtTheEndOfATurnThatCameAsTokenIds) {
  scratch_.Write("base/train.jsonl", R"({"input_ids": [0, 3, 1, 3], "loss_mask": [0, 0, 1, 1]})");
  fs::remove(Path("base/generation_config.json"));
  ASSERT_OK(Run());
  EXPECT_EQ(Read("out/model/generation_config.json")["eos_token_id"], json({kEos, kEndOfTurn}));
}

TEST_F(ExportedJob, KeepsItsGenerationConfigIfNoTurnIsTrained) {
  scratch_.Write("base/train.jsonl", R"({"text": "abba"})");
  ASSERT_OK(Run());
  EXPECT_EQ(*ReadFile(Path("out/model/generation_config.json")),
            *ReadFile(Path("base/generation_config.json")));
}

TEST_F(ExportedJob, DoesNotStopAtAnIdThatAnotherTokenizerGivesToALetter) {
  Patch("base/generation_config.json", {{"eos_token_id", 1}});
  fs::copy(Path("base"), Path("other"));
  ASSERT_OK(Run({"model.tokenizer=" + Path("other").string()}));
  EXPECT_EQ(Read("out/model/generation_config.json")["eos_token_id"], json({kEos, kEndOfTurn}));
}

TEST_F(ExportedJob, HoldsTheFilesAsTheyWereAtTheStart) {
  const json epsilon = Read("base/config.json")["rms_norm_eps"];
  const std::string tokenizer = *ReadFile(Path("base/tokenizer.json"));
  ASSERT_OK(Run({}, [&](Signals&) { fs::remove_all(Path("base")); }));
  EXPECT_EQ(Read("out/model/config.json")["rms_norm_eps"], epsilon);
  EXPECT_EQ(Read("out/model/generation_config.json")["top_k"], 7);
  EXPECT_EQ(*ReadFile(Path("out/model/tokenizer.json")), tokenizer);
  EXPECT_EQ(*ReadFile(Path("out/model/chat_template.jinja")), kTemplate);
}

TEST_F(ExportedJob, GetsItsConfigLastInAFolderThatAClientNames) {
  fs::create_directory(Path("named"));
  const Descriptor arrivals(inotify_init1(IN_CLOEXEC | IN_NONBLOCK));
  ASSERT_GE(inotify_add_watch(arrivals.get(), Path("named").c_str(), IN_MOVED_TO), 0);
  const TaskFn task = [&](const Attempt& attempt,
                          Inputs& inputs) -> absl::StatusOr<v1::RankResult> {
    OCTET_ASSIGN_OR_RETURN(const auto trainer,
                           Trainer::Create(inputs, attempt.backend, attempt.progress));
    OCTET_RETURN_IF_ERROR(ExportTo(attempt, *trainer, Path("named")));
    return v1::RankResult();
  };
  const v1::RankStart start =
      StartOf(Path("base/job.yaml"), {"output_dir=" + Path("out").string()});
  Signals signals;
  ASSERT_FALSE(RunWithInputs(
                   start, start.spec(), task, [](const auto&) {}, nullptr, signals)
                   .has_failure());

  // Each event ends with a name and some zeros.
  std::string events(4096, '\0');
  ASSERT_GT(read(arrivals.get(), events.data(), events.size()), 0);
  events.resize(events.find_last_not_of('\0') + 1);
  EXPECT_EQ(events.substr(events.rfind('\0') + 1), "config.json");
}

TEST_F(ExportedJob, DoesNotResumeWithAnotherConfigTokenizerOrTemplate) {
  ASSERT_OK(Run({}, Stop));
  for (const std::string name : {"config.json", "tokenizer.json", "chat_template.jinja"}) {
    const std::string before = *ReadFile(Path("base/" + name));
    scratch_.Write("base/" + name, before + " ");
    EXPECT_REFUSED(Run(), name, "changed");
    scratch_.Write("base/" + name, before);
  }
  ASSERT_OK(Run());
  EXPECT_TRUE(fs::exists(Path("out/result.json")));
}

TEST_F(ExportedJob, ResumesARunThatRecordedOnlyItsData) {
  ASSERT_OK(Run({}, Stop));
  const std::string data = Path("base/train.jsonl");
  scratch_.Write("out/inputs.json", json({{data, Read("out/inputs.json").at(data)}}).dump());
  ASSERT_OK(Run());
  EXPECT_TRUE(fs::exists(Path("out/result.json")));
}

TEST_F(ExportedJob, FailsIfATokenFileChangesAndGoesOnOnceItIsRestored) {
  const std::string ids = Repeated(BytesOf<uint16_t>({5, 6, 7}), 400);
  const std::vector<std::string> data = {"data.train=" + scratch_.Write("a.bin", ids).string()};
  EXPECT_REFUSED(Run(data, [&](Signals&) { scratch_.Write("a.bin", ""); }), "a.bin", "changed");
  EXPECT_FALSE(fs::exists(Path("out/model")));
  scratch_.Write("a.bin", ids);
  ASSERT_OK(Run(data));
}

TEST_F(ExportedJob, FailsIfTheWeightsChangeWhileTheyAreLoaded) {
  const auto on_event = [&](const v1::RankEvent& event, Signals&) {
    if (event.progress().activity().find("weights") == std::string::npos) return;
    fs::last_write_time(Path("base/model.safetensors"), fs::file_time_type());
  };
  const v1::RankStart start =
      StartOf(Path("base/job.yaml"), {"output_dir=" + Path("out").string()});
  EXPECT_REFUSED(RunRanks(start, {.on_event = on_event}).status(), "model.safetensors", "changed");
}

}  // namespace
}  // namespace octet::testing
