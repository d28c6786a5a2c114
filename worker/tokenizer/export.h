#pragma once

#include <filesystem>

#include "common/status.h"

namespace octet {

// Writes the files from which transformers' AutoTokenizer loads `tokenizer` (a folder, a
// tokenizer.json or "bytes") into `folder`. A source with no tokenizer files exports nothing.
// A `chat_template` file, if there is one, takes the place of the tokenizer's own.
absl::Status ExportTokenizer(const std::filesystem::path& tokenizer,
                             const std::filesystem::path& folder,
                             const std::filesystem::path& chat_template = {});

}  // namespace octet
