#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/status.h"

namespace octet {

// One line of JSONL: a document in `text`, or else a sample as it stands.
struct Row {
  std::optional<std::string> text;
  std::vector<int32_t> input_ids;
  // Empty when every token is a target.
  std::vector<int32_t> labels;
  // Whether positions were removed because `attention_mask` calls them padding.
  bool had_padding = false;
};

// `line` is valid UTF-8. The message of a refusal names the column or position; the caller adds the
// file and line.
absl::StatusOr<Row> ParseRow(std::string_view line, int64_t vocab_size);

// Whether `line` is a JSON object.
bool IsJsonObject(std::string_view line);

}  // namespace octet
