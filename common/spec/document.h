#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "common/status.h"

namespace octet {

// One value of a YAML or JSON document. An alias shares its anchor's node, so a document is no
// larger than its text, and it has no cycle.
struct DocumentNode {
  enum class Kind { kNull, kScalar, kList, kMap };

  Kind kind = Kind::kNull;
  // From 1.
  int line = 1;
  std::string text;
  // A list's items, or a map's keys and values in turn. Repeated keys are all there.
  std::vector<std::shared_ptr<const DocumentNode>> children;
};

// Parses the one document in `text`. Errors start with "`source`:line".
absl::StatusOr<DocumentNode> ParseDocument(std::string text, const std::string& source);

// The same for a file or a pipe of at most 1 MiB, in UTF-8 or UTF-16.
absl::StatusOr<DocumentNode> ReadDocument(const std::filesystem::path& path);

}  // namespace octet
