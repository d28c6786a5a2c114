#pragma once

#include <filesystem>

#include "common/status.h"

namespace octet {

// Writes the files from which transformers' AutoTokenizer loads `tokenizer` (a folder, a
// tokenizer.json or "bytes") into `folder`. A source with no tokenizer files exports nothing.
absl::Status ExportTokenizer(const std::filesystem::path& tokenizer,
                             const std::filesystem::path& folder);

}  // namespace octet
