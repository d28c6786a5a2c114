#pragma once

#include <filesystem>
#include <string>

namespace octet {

// The value of the spec's field `name` as the workers need it: a path has `~` expanded and is made
// absolute from the folder `base`. Hub ids, `bytes` and fields that hold no path are unchanged.
std::string ResolvePath(const std::string& name, const std::string& value,
                        const std::filesystem::path& base);

// The folder that the relative paths in a spec file start from: its own, or for a pipe or standard
// input the working directory.
std::filesystem::path BaseFolder(const std::filesystem::path& spec_file);

}  // namespace octet
