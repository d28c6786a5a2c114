// Output folders that damage, a kill or an earlier version left.

#include <fcntl.h>
#include <sys/file.h>

#include "absl/strings/str_replace.h"
#include "common/json_object.h"
#include "tests/worker/job/resume_fixture.h"

namespace octet::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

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
    absl::StrReplaceAll({{"\"format_version\": 1", "\"format_version\": 5"}}, &text);
  });
  EXPECT_REFUSED(Run("newer").status(), "step-8", "format version 5");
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

    const JobOutcome outcome = Run(folder);
    ASSERT_OK(outcome.status());
    EXPECT_EQ(outcome.steps.size(), steps_to_run);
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
  EXPECT_THAT(Run("old").result().summary(), HasSubstr("already finished"));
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

}  // namespace
}  // namespace octet::testing
