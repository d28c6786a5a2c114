#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "common/files.h"

namespace octet {

// The folder of claims, inside an output folder.
inline constexpr const char* kClaimsFolder = ".claims";

struct Claimant {
  std::string job_id;
  int attempt = 0;
};

// Whether the status says that another claim has replaced, or outranks, the caller's.
bool IsSuperseded(const absl::Status& status);

// The right to change an output folder, which one process has at a time.
//
// A claim is a numbered folder with a stage inside. Every change to the output folder is a rename
// into or out of that stage, and the next claim takes the stage away. So the check and the change
// are one system call, and a process that wakes up superseded fails in whatever it was doing.
// All methods may be called from any thread.
class Claim {
 public:
  // Supersedes an earlier attempt of the same job, and any job that has ended. Another job that is
  // alive is refused with AlreadyExists.
  static absl::StatusOr<Claim> Make(const std::filesystem::path& folder, const Claimant& claimant);

  Claim(Claim&&) = default;
  // Removes the stage. The record stays, so that an earlier attempt cannot follow a later one.
  ~Claim();

  // For drafts. It must never be made again, as MakeFolders on a path inside it would.
  const std::filesystem::path& stage() const { return stage_; }
  // Fails once superseded.
  absl::Status Check() const;

  // Moves a draft from the stage to `target`, durably. A file replaces an older one.
  absl::Status Publish(const std::filesystem::path& draft,
                       const std::filesystem::path& target) const;
  absl::Status WriteFile(const std::filesystem::path& target, std::string_view bytes) const;
  absl::Status Rename(const std::filesystem::path& source,
                      const std::filesystem::path& target) const;
  // Removes a file or a tree, if it is there. It disappears as a whole.
  absl::Status Discard(const std::filesystem::path& target) const;

  // Removes the record too, for a folder in which nothing was written.
  void Withdraw() const;

 private:
  Claim(std::filesystem::path folder, std::filesystem::path stage, Descriptor record)
      : folder_(std::move(folder)), stage_(std::move(stage)), record_(std::move(record)) {}

  // NotFound if another process got in the way.
  static absl::StatusOr<Claim> Enter(const std::filesystem::path& folder, const Claimant& claimant,
                                     int64_t number);
  absl::Status DiscardOthers(int64_t number) const;

  std::filesystem::path folder_;
  std::filesystem::path stage_;
  // Locked, which tells other jobs that this one is alive.
  Descriptor record_;
};

}  // namespace octet
