#include "worker/tokenizer/export.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/substitute.h"
#include "common/files.h"
#include "worker/tokenizer/tokenizer.h"
#include "worker/tokenizer/unicode.h"

namespace octet {
namespace {

namespace fs = std::filesystem;

// Byte-level BPE with no merges. $0 is the vocabulary and $1 the EOS's id.
constexpr absl::string_view kBytesTokenizerJson = R"({
  "version": "1.0",
  "added_tokens": [{"id": $1, "content": "<|endoftext|>", "special": true, "normalized": false,
                    "single_word": false, "lstrip": false, "rstrip": false}],
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false,
                    "use_regex": false},
  "decoder": {"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false,
              "use_regex": false},
  "model": {"type": "BPE", "merges": [], "vocab": {$0"<|endoftext|>": $1}}
}
)";

// With `split_special_tokens`, the EOS's name in a text is bytes like any other.
constexpr std::string_view kBytesConfig = R"({
  "tokenizer_class": "PreTrainedTokenizerFast",
  "eos_token": "<|endoftext|>",
  "split_special_tokens": true,
  "clean_up_tokenization_spaces": false,
  "model_input_names": ["input_ids", "attention_mask"]
}
)";

// With no config, transformers would rebuild the tokenizer in the way of the model's family.
constexpr std::string_view kPlainConfig = R"({
  "tokenizer_class": "PreTrainedTokenizerFast",
  "model_input_names": ["input_ids", "attention_mask"]
}
)";

std::string BytesTokenizerJson() {
  std::string vocabulary;
  for (int byte = 0; byte < 256; ++byte) {
    vocabulary += byte == '"' || byte == '\\' ? "\"\\" : "\"";
    AppendUtf8(ByteLevelCharacter(byte), vocabulary);
    absl::StrAppend(&vocabulary, "\": ", byte, ", ");
  }
  return absl::Substitute(kBytesTokenizerJson, vocabulary, kBytesEos);
}

absl::Status ExportFiles(const fs::path& tokenizer, const fs::path& folder) {
  const fs::path config = folder / "tokenizer_config.json";
  if (tokenizer == kBytesTokenizer) {
    OCTET_RETURN_IF_ERROR(MakeFolder(folder));
    OCTET_RETURN_IF_ERROR(WriteFileAtomically(folder / "tokenizer.json", BytesTokenizerJson()));
    return WriteFileAtomically(config, kBytesConfig);
  }
  const std::vector<TokenizerFile> files = FindTokenizerFiles(tokenizer);
  if (files.empty()) return absl::OkStatus();
  OCTET_RETURN_IF_ERROR(MakeFolder(folder));
  for (const TokenizerFile& file : files) {
    OCTET_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(file.path));
    OCTET_RETURN_IF_ERROR(WriteFileAtomically(folder / file.name, bytes));
  }
  const auto has = [&](std::string_view name) {
    return std::ranges::count(files, name, &TokenizerFile::name) > 0;
  };
  if (has("tokenizer_config.json") || !has("tokenizer.json")) return absl::OkStatus();
  return WriteFileAtomically(config, kPlainConfig);
}

}  // namespace

absl::Status ExportTokenizer(const fs::path& tokenizer, const fs::path& folder,
                             const fs::path& chat_template) {
  OCTET_RETURN_IF_ERROR(ExportFiles(tokenizer, folder));
  if (chat_template.empty()) return absl::OkStatus();
  OCTET_ASSIGN_OR_RETURN(const std::string text, ReadFile(chat_template));
  return WriteFileAtomically(folder / "chat_template.jinja", text);
}

}  // namespace octet
