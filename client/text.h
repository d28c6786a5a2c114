#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

// Text and numbers as a terminal shows them.

namespace octet::client {

// One line that a terminal cannot take for a command.
std::string PlainText(std::string_view text);

// The start of plain text that fits in `columns`.
std::string FitWidth(std::string_view text, int columns);

// Rows in aligned columns, each cell as plain text and each row with a line end.
using Row = std::vector<std::string>;
std::string FormatTable(const std::vector<Row>& rows);

// 1,234,567
std::string FormatCount(int64_t count);
// 1.5 GiB
std::string FormatBytes(int64_t bytes);
// 42s, 3m05s, 2h07m or 4d01h
std::string FormatDuration(double seconds);

}  // namespace octet::client
