#include "tests/fuzz/target.h"
#include "worker/chat/template_source.h"
#include "worker/tokenizer/export.h"

namespace octet::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kTokenizer = R"({"pre_tokenizer": {"type": "ByteLevel"},
  "added_tokens": [{"content": "<s>"}], "model": {"vocab": {"a": 0, "b": 1}, "merges": []}})";

// An input has a line for each of the files beside tokenizer.json.
absl::Status Parse(std::string_view bytes, const fs::path& scratch) {
  const fs::path source = scratch / "source";
  const fs::path exported = scratch / "export";
  for (const fs::path& folder : {source, exported}) fs::create_directory(folder);
  Put(source / "tokenizer.json", kTokenizer);
  for (const char* name :
       {"tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"}) {
    const std::string_view line = bytes.substr(0, bytes.find('\n'));
    Put(source / name, line);
    bytes.remove_prefix(std::min(line.size() + 1, bytes.size()));
  }
  OCTET_RETURN_IF_ERROR(FindTemplate(source, "").status());
  OCTET_ASSIGN_OR_RETURN(const auto tokenizer, Tokenizer::Load(source));
  OCTET_ASSIGN_OR_RETURN(const TokenizerExport result, ExportTokenizer({source, tokenizer.get()}));
  for (const auto& [name, content] : result.files) Put(exported / name, content);
  const auto again = Tokenizer::Load(exported);
  return Holds(again.ok() && (*again)->special_tokens().eos == tokenizer->special_tokens().eos,
               "an export loads, and has the same EOS");
}

}  // namespace

Target TokenizerConfigs() {
  return {
      {R"({"eos_token": {"content": "</s>"}, "added_tokens_decoder": {"3": {"content": "<a>", )"
       R"("lstrip": true}}, "extra_special_tokens": ["<b>"], "tokenizer_class": "GPT2Tokenizer", )"
       R"("chat_template": [{"name": "default", "template": "x"}], "model_max_length": 1e30})"
       "\n"
       R"({"pad_token": "<p>", "extra_special_tokens": [{"content": "<c>"}]})"
       "\n"
       R"({"<d>": 9})"},
      Parse};
}

}  // namespace octet::fuzz
