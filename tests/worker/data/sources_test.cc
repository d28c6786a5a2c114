// Which files a job reads.

#include <cstdlib>

#include "tests/worker/data/data_fixture.h"
#include "tests/worker/hub/mock_hub.h"

namespace octet {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

using Sources = DataFixture;

TEST_F(Sources, FindsFilesInFoldersAndGlobsInOrderAndOnce) {
  const std::string root = folder_.path();
  folder_.Write("set/b.txt", "b");
  folder_.Write("set/a.txt", "a");
  folder_.Write("set/deep/c[1].jsonl", R"({"text": "c"})");
  folder_.Write("set/README.md", "x");
  folder_.Write("set/.hidden", "x");
  spec_.set_output_dir(folder_.Write("set/run/metrics.jsonl", "{}").parent_path());
  const auto letters = [&](const std::vector<std::string>& sources) {
    std::string found;
    const TrainingData data = PrepareFrom(sources).value();
    for (const Ids& ids : IdsOf(*data.train)) found += static_cast<char>(ids[0]);
    return found;
  };
  EXPECT_EQ(letters({root + "/set"}), "abc");
  EXPECT_EQ(letters({root + "/set/b.txt", root + "/set/*.txt"}), "ba");
  EXPECT_EQ(letters({root + "/**/*.{txt,jsonl}"}), "abc");
  EXPECT_EQ(letters({root + "/set/deep/c[1].jsonl"}), "c");
  EXPECT_REFUSED(PrepareFrom({root + "/set/*.tex"}), "data.train", "*.tex");
  EXPECT_REFUSED(PrepareFrom({root + "/absent.txt"}), "data.train", "absent.txt");
  EXPECT_REFUSED(PrepareFrom({"/dev/null"}), "device");
}

TEST_F(Sources, ListsTrainingAndEvaluationFilesWithTheirHashes) {
  data_.add_eval(folder_.Write("eval.txt", "e"));
  data_.add_eval(folder_.Write("empty.txt", ""));
  ASSERT_OK_AND_ASSIGN(const auto data, Prepare("train.txt", "t"));
  EXPECT_EQ(IdsOf(*data.eval), (Rows{{'e', kEos}}));
  ASSERT_EQ(data.files.size(), 3);
  EXPECT_EQ(data.files[0].path, folder_.path() / "train.txt");
  EXPECT_NE(data.files[0].hash, data.files[1].hash);
  // XXH128 of no bytes.
  EXPECT_EQ(data.files[2].hash, "99aa06d3014798d86001c324468d497f");
  EXPECT_THAT(Prepare("train.txt", "e")->notices, Contains(HasSubstr("eval.txt is also trained")));
}

TEST_F(Sources, TrainsOnADataSetOfTheHub) {
  testing::MockHub hub;
  hub.Commit({{"README.md", "x"},
              {"data/train.jsonl", JsonLines("a", 1)},
              {"data/test.jsonl", JsonLines("b", 1)}});
  setenv("no_proxy", "127.0.0.1", 1);
  setenv("HF_ENDPOINT", hub.hub().url().c_str(), 1);
  for (const char* name : {"HF_HOME", "HF_HUB_CACHE"}) setenv(name, folder_.path().c_str(), 1);
  for (const char* name : {"HF_HUB_OFFLINE", "HF_TOKEN"}) unsetenv(name);
  data_.add_eval("hf://datasets/owner/set");
  ASSERT_OK_AND_ASSIGN(const auto data, PrepareFrom({"hf://datasets/owner/set"}));
  EXPECT_THAT(TextsOf(*data.train), ElementsAre("a0"));
  EXPECT_THAT(TextsOf(*data.eval), ElementsAre("b0"));
}

}  // namespace
}  // namespace octet
