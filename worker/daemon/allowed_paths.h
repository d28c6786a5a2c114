#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "common/status.h"
#include "octet/v1/job_spec.pb.h"

namespace octet::worker {

// The folders that --allow-path confines jobs to. With none, every path is allowed.
class AllowedPaths {
 public:
  // Refuses what is not an existing folder.
  static absl::StatusOr<AllowedPaths> Create(const std::vector<std::string>& folders);

  // Refuses a spec that reaches outside: by a path, a glob, or a link in a folder that it names.
  // It judges the files as they are now.
  absl::Status Check(const v1::JobSpec& spec) const;

 private:
  absl::Status CheckPath(const std::filesystem::path& path) const;
  absl::Status CheckTree(const std::filesystem::path& root) const;
  absl::Status CheckSource(const std::string& path_or_name) const;
  absl::Status CheckData(std::vector<std::string> sources,
                         const std::filesystem::path& output_dir) const;

  std::vector<std::filesystem::path> folders_;
};

}  // namespace octet::worker
