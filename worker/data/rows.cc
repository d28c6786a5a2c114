#include "worker/data/rows.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "worker/data/dataset.h"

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
  constexpr size_t kShown = 8;
  std::string keys;
  size_t count = 0;
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    if (++count > kShown) break;
    absl::StrAppend(&keys, count > 1 ? ", `" : "`", key, value.is_null() ? "` (null)" : "`");
  }
  return Refuse("the row has neither `text` nor `input_ids`", keys.empty() ? "" : ", only " + keys,
                "; ", kRowForms);
}

absl::Status RefuseSyntax(std::string_view line, const Json::exception& error) {
  const absl::string_view bare = absl::StripAsciiWhitespace({line.data(), line.size()});
  if (absl::StartsWith(bare, "[") || bare == "{") {
    return Refuse("this is a JSON ", bare == "{" ? "object over several lines" : "array",
                  ", not JSONL; convert the file with `jq -c ", bare == "{" ? "." : "'.[]'", "`");
  }
  // The library's message goes "[number] parse error at line 1, column C: cause; last read: ...".
  std::string what = error.what();
  what = what.substr(0, what.find("; last read"));
  const size_t column = what.find("column ");
  return Refuse("not valid JSON (",
                what.substr(column == std::string::npos ? what.find("] ") + 2 : column, 200),
                "); mend or remove the line: ", kRowForms);
}

}  // namespace

absl::StatusOr<Row> ParseRow(std::string_view line, int64_t vocab_size) {
  Json object;
  try {
    object = Json::parse(line);
  } catch (const Json::exception& error) {
    return RefuseSyntax(line, error);
  }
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
  return Json::parse(line, nullptr, /*allow_exceptions=*/false).is_object();
}

}  // namespace octet
