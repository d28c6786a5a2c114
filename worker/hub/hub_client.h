#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>

#include "common/status.h"
#include "worker/hub/http.h"
#include "worker/hub/hub_settings.h"

namespace octet {

// What the Hub says about one file at one revision.
struct RemoteFile {
  std::string name;
  bool exists = false;
  // May be empty if the file does not exist.
  std::string commit;
  // Names the content and is safe as a file name: a SHA-256 for a large file, else Git's object id.
  std::string etag;
  int64_t size = 0;
};

bool IsCommitHash(const std::string& revision);

// One model repository on the Hub. Requests that fail for a passing reason are tried again. The
// token goes to the endpoint's own scheme, host and port only, whatever the redirects.
class HubClient {
 public:
  HubClient(HubSettings settings, std::string repo)
      : settings_(std::move(settings)), repo_(std::move(repo)) {}

  absl::StatusOr<RemoteFile> LookUp(const std::string& revision, const std::string& name,
                                    bool retry) const;

  // Completes `partial`, which is missing or holds the start of the file, then checks its hash and
  // syncs it. `on_progress` is told how many bytes it has.
  absl::Status Download(const RemoteFile& file, const std::filesystem::path& partial,
                        const std::function<void(int64_t)>& on_progress) const;

 private:
  absl::StatusOr<HttpResponse> Send(const std::string& revision, const std::string& name,
                                    HttpRequest request) const;
  absl::Status ErrorOf(const HttpResponse& response, const std::string& revision) const;
  absl::StatusOr<RemoteFile> LookUpOnce(const std::string& revision, const std::string& name) const;
  absl::Status DownloadRest(const RemoteFile& file, const std::filesystem::path& partial,
                            const std::function<void(int64_t)>& on_progress) const;
  // Waits and returns true if a request that has failed `failures` times in a row gets another try.
  bool WaitToRetry(const absl::Status& status, int failures) const;

  HubSettings settings_;
  std::string repo_;
};

}  // namespace octet
