#include "common/file_lock.h"

#include <fcntl.h>

#include "common/files.h"
#include "common/work_count.h"
#include "tests/testing/fixtures.h"

namespace octet {
namespace {

using namespace std::chrono_literals;

TEST(FileLock, AWaiterSharesTheHoldersWorkAndGivesUpWhenThatStops) {
  const testing::ScratchFolder folder;
  const auto open = [&] { return Descriptor::Open(folder.Write("lock", ""), O_RDWR).value(); };
  const Drafts drafts = {folder.path(), "key"};
  Descriptor holder = open();
  ASSERT_OK(AwaitLock(holder.get(), drafts, 100ms));
  const int64_t before = work_count;
  folder.Write("other.draft", "bytes");
  EXPECT_TRUE(absl::IsDeadlineExceeded(AwaitLock(open().get(), drafts, 100ms)));
  EXPECT_EQ(work_count, before);
  folder.Write("key.draft", "bytes");
  EXPECT_TRUE(absl::IsDeadlineExceeded(AwaitLock(open().get(), drafts, 100ms)));
  EXPECT_EQ(work_count, before + 1);
  holder = Descriptor();
  ASSERT_OK(AwaitLock(open().get(), drafts, 100ms));
}

}  // namespace
}  // namespace octet
