#include <algorithm>

#include "absl/strings/str_format.h"
#include "tests/fuzz/target.h"
#include "worker/tokenizer/tokenizer.h"
#include "worker/tokenizer/unicode.h"

namespace octet::fuzz {
namespace {

using Ids = std::vector<int32_t>;

// Stands in an input for the 256 tokens of byte fallback, which would be most of its bytes.
constexpr std::string_view kByteTokens = "$BYTES";

std::string WithByteTokens(std::string json) {
  const size_t at = json.find(kByteTokens);
  if (at == std::string::npos) return json;
  std::string tokens;
  for (int byte = 0; byte < 256; ++byte)
    absl::StrAppendFormat(&tokens, R"("<0x%02X>":%d,)", byte, 10 + byte);
  return json.replace(at, kByteTokens.size(), tokens);
}

// An input is a tokenizer.json on one line, and then a text.
absl::Status Parse(std::string_view bytes, const std::filesystem::path& scratch) {
  const std::string_view json = bytes.substr(0, bytes.find('\n'));
  std::string_view text = bytes.substr(std::min(json.size() + 1, bytes.size()));
  text = text.substr(0, ValidUtf8Length(text));
  OCTET_ASSIGN_OR_RETURN(
      const auto tokenizer,
      Tokenizer::Load(Put(scratch / "a.json", WithByteTokens(std::string(json)))));
  Ids ids;
  OCTET_RETURN_IF_ERROR(tokenizer->Encode(text, Tokenizer::Part::kFirst, ids));
  OCTET_RETURN_IF_ERROR(
      Holds(std::ranges::all_of(ids, [](int32_t id) { return id >= 0; }), "no id is negative"));
  const size_t cut = tokenizer->FindCut(text);
  OCTET_RETURN_IF_ERROR(Holds(cut == 0 || cut < text.size(), "a cut is inside the text"));
  Ids again;
  OCTET_RETURN_IF_ERROR(tokenizer->Encode(text, Tokenizer::Part::kFirst, again));
  return Holds(again == ids, "remembered words give the same ids");
}

}  // namespace

Target Tokenizers() {
  const std::string text = "\nab  abb<s> a1 23 e\u0301 \u5ddd\U0001F642\n\n b ";
  const std::string added =
      R"({"added_tokens":[{"content":"<s>","lstrip":true,"rstrip":true,"special":true},)"
      R"({"content":"a1","single_word":true,"normalized":true}],)";
  const std::string byte_level =
      R"("normalizer":{"type":"NFC"},"pre_tokenizer":{"type":"Sequence","pretokenizers":[)"
      R"({"type":"Split","pattern":{"Regex":"\\s+(?!\\S)|\\p{N}{1,3}"},"behavior":"Isolated"},)"
      R"({"type":"Digits"},{"type":"ByteLevel"}]},"model":{"type":"BPE","ignore_merges":true,)"
      R"("unk_token":"a","vocab":{"a":0,"b":1,"ab":2,"abb":3},"merges":["a b",["ab","b"]]}})";
  const std::string byte_fallback =
      R"("normalizer":{"type":"Sequence","normalizers":[{"type":"Prepend","prepend":"_"},)"
      R"({"type":"Replace","pattern":{"String":"  "},"content":"_"}]},"pre_tokenizer":)"
      R"({"type":"Metaspace","replacement":"_","prepend_scheme":"first"},"post_processor":)"
      R"({"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"<s>"}}],)"
      R"("special_tokens":{"<s>":{"ids":[3]}}},"model":{"byte_fallback":true,)"
      R"("vocab":{$BYTES"a":0,"_":1,"_a":2},"merges":["_ a"]}})";
  return {{added + byte_level + text, added + byte_fallback + text}, Parse};
}

}  // namespace octet::fuzz
