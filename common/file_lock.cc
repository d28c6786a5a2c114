#include "common/file_lock.h"

#include <sys/file.h>

#include <cerrno>
#include <thread>

#include "common/files.h"
#include "common/work_count.h"

namespace octet {
namespace {

namespace fs = std::filesystem;

uintmax_t BytesOf(const Drafts& drafts) {
  uintmax_t bytes = 0;
  std::error_code error;
  for (fs::directory_iterator entry(drafts.folder, error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code ignored;
    if (entry->path().filename().string().starts_with(drafts.prefix)) {
      bytes += entry->file_size(ignored);
    }
  }
  return bytes;
}

}  // namespace

absl::Status AwaitLock(int descriptor, const Drafts& drafts, std::chrono::milliseconds patience) {
  constexpr std::chrono::milliseconds kPause(50);
  uintmax_t bytes = 0;
  std::chrono::milliseconds idle(0);
  while (flock(descriptor, LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK && errno != EINTR) return FileError("lock", drafts.folder);
    if (const uintmax_t now = BytesOf(drafts); now != bytes) {
      bytes = now;
      idle = {};
      NoteWork();
    } else if ((idle += kPause) >= patience) {
      return absl::DeadlineExceededError("another process holds a lock on " +
                                         drafts.folder.string() + " and does nothing; end it");
    }
    std::this_thread::sleep_for(kPause);
  }
  return absl::OkStatus();
}

}  // namespace octet
