#include "worker/data/rows.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "worker/data/dataset.h"
#include "worker/tokenizer/unicode.h"

namespace octet {
namespace {

using Json = nlohmann::json;

template <typename... Parts>
absl::Status Refuse(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

constexpr absl::string_view kRowForms =
    R"(each line must be one object, such as {"text": "..."} or {"input_ids": [5, 6, 2]})";

// The value under `name`, or else under it in another letter case. Null counts as absent.
Json* Find(Json& row, const char* name) {
  if (const auto exact = row.find(name); exact != row.end()) {
    return exact->is_null() ? nullptr : &*exact;
  }
  for (auto& [key, value] : row.get_ref<Json::object_t&>()) {
    if (absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(key), name) && !value.is_null()) {
      return &value;
    }
  }
  return nullptr;
}

// A list of whole numbers below `limit`. `range` says what they must be.
absl::StatusOr<std::vector<int32_t>> ReadList(const Json& list, const char* name, int64_t limit,
                                              const std::string& range) {
  if (!list.is_array()) {
    return Refuse("`", name, "` is a JSON ", list.type_name(), "; it must be a list of numbers");
  }
  const bool may_ignore = std::string_view(name) == "labels";
  std::vector<int32_t> values;
  values.reserve(list.size());
  for (const Json& item : list) {
    if (!item.is_number()) {
      return Refuse(name, "[", values.size(), "] is a JSON ", item.type_name(),
                    "; give a flat list of whole numbers");
    }
    const auto value = item.get<double>();
    const bool in_range = value >= 0 && value < static_cast<double>(limit);
    if (value != std::floor(value) || !(in_range || (may_ignore && value == kIgnoredLabel))) {
      return Refuse(name, "[", values.size(), "] is ", item.dump(), ", ", range);
    }
    values.push_back(static_cast<int32_t>(value));
  }
  return values;
}

absl::StatusOr<Row> ReadSample(Json& object, const Json& input_ids, int64_t vocab_size) {
  const std::string vocabulary =
      absl::StrCat("outside the model's vocabulary (0 to ", vocab_size - 1,
                   "); tokenise with this model's tokenizer, and mask labels with -100");
  Row row;
  OCTET_ASSIGN_OR_RETURN(row.input_ids, ReadList(input_ids, "input_ids", vocab_size, vocabulary));
  const auto read_beside = [&](const char* name, int64_t limit, const std::string& range,
                               std::vector<int32_t>& values) {
    const Json* list = Find(object, name);
    if (list == nullptr) return absl::OkStatus();
    OCTET_ASSIGN_OR_RETURN(values, ReadList(*list, name, limit, range));
    if (values.size() == row.input_ids.size()) return absl::OkStatus();
    return Refuse("`", name, "` has ", values.size(), " values and `input_ids` has ",
                  row.input_ids.size(), "; give one for each token, unshifted");
  };
  std::vector<int32_t> mask;
  OCTET_RETURN_IF_ERROR(read_beside("labels", vocab_size, vocabulary, row.labels));
  OCTET_RETURN_IF_ERROR(read_beside("attention_mask", 2, "but must be 0 or 1", mask));

  for (std::vector<int32_t>* values : {&row.input_ids, &row.labels}) {
    if (mask.empty() || values->empty()) continue;
    size_t kept = 0;
    for (size_t i = 0; i < mask.size(); ++i) {
      if (mask[i] != 0) (*values)[kept++] = (*values)[i];
    }
    values->resize(kept);
    row.had_padding = kept < mask.size();
  }
  return row;
}

absl::Status RefuseKeys(const Json& object) {
  for (const char* name : {"text", "input_ids"}) {
    if (object.contains(name)) return Refuse("`", name, "` is null; mend or remove the line");
  }
  constexpr size_t kShown = 8;
  std::string keys;
  size_t count = 0;
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    if (++count > kShown) break;
    absl::StrAppend(&keys, count > 1 ? ", `" : "`", key, "`");
  }
  return Refuse("the row has neither `text` nor `input_ids`", keys.empty() ? "" : ", only " + keys,
                "; ", kRowForms);
}

// `at` is the byte where parsing stopped.
absl::Status RefuseSyntax(std::string_view line, size_t at) {
  const absl::string_view bare = absl::StripAsciiWhitespace({line.data(), line.size()});
  if (absl::StartsWith(bare, "[") || bare == "{") {
    return Refuse("this is a JSON ", bare == "{" ? "object over several lines" : "array",
                  ", not JSONL; convert the file with `jq -c ", bare == "{" ? "." : "'.[]'", "`");
  }
  constexpr size_t kAround = 20;
  const size_t begin = CharacterStart(line, at - std::min(at, kAround));
  const size_t end = at + kAround < line.size() ? CharacterStart(line, at + kAround) : line.size();
  std::string excerpt(line.substr(begin, end - begin));
  std::replace_if(excerpt.begin(), excerpt.end(), absl::ascii_iscntrl, '?');
  return Refuse("not valid JSON ",
                at < line.size() ? absl::StrCat("at column ", at + 1) : "as it ends too early",
                ", near `", excerpt, "`; mend or remove the line: ", kRowForms);
}

// Python writes NaN and Infinity, which JSON lacks. Here they become null.
std::string WithoutNonFiniteNumbers(std::string_view line) {
  std::string result;
  bool in_string = false;
  while (!line.empty()) {
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (in_string || !line.starts_with(word)) continue;
      line.remove_prefix(word.size());
      result += "null";
    }
    if (line.starts_with('"')) in_string = !in_string;
    const std::string_view next = line.substr(0, line.starts_with('\\') ? 2 : 1);
    result += next;
    line.remove_prefix(next.size());
  }
  return result;
}

absl::StatusOr<Json> ParseJson(std::string_view line) {
  Json value = Json::parse(line, nullptr, /*allow_exceptions=*/false);
  if (!value.is_discarded()) return value;
  const std::string plain = WithoutNonFiniteNumbers(line);
  try {
    return Json::parse(plain);
  } catch (const Json::parse_error& error) {
    return RefuseSyntax(plain, std::clamp<size_t>(error.byte, 1, plain.size() + 1) - 1);
  } catch (const Json::out_of_range&) {
    return Refuse("a number is too large to read; mend or remove the line");
  }
}

}  // namespace

absl::StatusOr<Row> ParseRow(std::string_view line, int64_t vocab_size) {
  OCTET_ASSIGN_OR_RETURN(Json object, ParseJson(line));
  if (!object.is_object()) return Refuse("this is a JSON ", object.type_name(), "; ", kRowForms);
  if (const Json* ids = Find(object, "input_ids")) return ReadSample(object, *ids, vocab_size);
  Json* text = Find(object, "text");
  if (text == nullptr) return RefuseKeys(object);
  if (!text->is_string()) {
    return Refuse("`text` is a JSON ", text->type_name(), "; it must be a string");
  }
  return Row{.text = std::move(text->get_ref<std::string&>())};
}

bool IsJsonObject(std::string_view line) {
  const absl::StatusOr<Json> value = ParseJson(line);
  return value.ok() && value->is_object();
}

}  // namespace octet
