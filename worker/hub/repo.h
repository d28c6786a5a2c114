#pragma once

#include <string>

namespace octet {

enum class RepoKind { kModel, kDataset };

// Whether `id` is `name` or `owner/name`, as the Hub allows them.
bool IsRepoId(const std::string& id);

// Whether a revision or a file's name stays inside the folder that it is put in.
bool IsPlainPath(const std::string& path);

}  // namespace octet
