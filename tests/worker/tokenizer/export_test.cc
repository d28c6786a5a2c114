#include "worker/tokenizer/export.h"

#include <nlohmann/json.hpp>

#include "common/files.h"
#include "tests/testing/fixtures.h"
#include "worker/tokenizer/tokenizer.h"

namespace octet {
namespace {

namespace fs = std::filesystem;

using Ids = std::vector<int32_t>;
using Json = nlohmann::json;
using testing::ScratchFolder;

TEST(ExportTokenizer, WritesBytesAsATokenizerJsonWithTheSameIds) {
  ScratchFolder folder;
  ASSERT_OK(ExportTokenizer("bytes", folder.path()));
  ASSERT_OK_AND_ASSIGN(const auto exported, Tokenizer::Load(folder.path()));
  std::string text = "\u00a0\u00ad\u5ddd\U0001F642";
  for (int byte = 0; byte < 128; ++byte) text += static_cast<char>(byte);
  Ids bytes;
  for (const char byte : text) bytes.push_back(static_cast<uint8_t>(byte));
  Ids ids;
  ASSERT_OK(exported->Encode(text, Tokenizer::Part::kFirst, ids));
  EXPECT_EQ(ids, bytes);
  EXPECT_EQ(exported->special_tokens().eos, 256);
}

TEST(ExportTokenizer, CopiesTheTokenizersFilesAndNoOthers) {
  ScratchFolder source;
  ScratchFolder target;
  source.Write("config.json", "model");
  ASSERT_OK(ExportTokenizer(source.path(), target.path()));
  EXPECT_TRUE(fs::is_empty(target.path()));

  // The Hub's cache holds links, which must become files.
  fs::create_symlink(source.Write("blob", "tokens"), source.path() / "tokenizer.json");
  source.Write("tokenizer_config.json", "settings");
  ASSERT_OK(ExportTokenizer(source.path(), target.path()));
  EXPECT_EQ(*ReadFile(target.path() / "tokenizer.json"), "tokens");
  EXPECT_FALSE(fs::is_symlink(target.path() / "tokenizer.json"));
  EXPECT_EQ(*ReadFile(target.path() / "tokenizer_config.json"), "settings");
  EXPECT_FALSE(fs::exists(target.path() / "config.json"));
}

TEST(ExportTokenizer, GivesALoneFileTheStandardNameAndAConfig) {
  const fs::path file = testing::SourcePath("tests/worker/tokenizer/golden/qwen.json");
  ScratchFolder target;
  ASSERT_OK(ExportTokenizer(file, target.path()));
  EXPECT_EQ(*ReadFile(target.path() / "tokenizer.json"), *ReadFile(file));
  EXPECT_EQ(Json::parse(*ReadFile(target.path() / "tokenizer_config.json"))["tokenizer_class"],
            "PreTrainedTokenizerFast");
}

}  // namespace
}  // namespace octet
