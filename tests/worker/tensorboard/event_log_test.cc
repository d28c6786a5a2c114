// tests/deploy/tensorboard_test.py holds the files' content to TensorBoard's own reader.

#include "worker/tensorboard/event_log.h"

#include "absl/strings/str_split.h"
#include "tests/testing/fixtures.h"

namespace octet::tensorboard {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;

constexpr const char* kLine = "{\"step\": 1, \"loss\": null}\n";

// How many steps each file holds, in the order of their names.
std::vector<int> Steps(const fs::path& folder) {
  std::vector<std::string> names = ListFolder(folder).value();
  std::ranges::sort(names);
  std::vector<int> counts;
  for (const std::string& name : names) {
    const std::vector<std::string> parts =
        absl::StrSplit(ReadFile(folder / name).value(), "grad_norm");
    counts.push_back(std::ssize(parts) - 1);
  }
  return counts;
}

TEST(EventLog, ASupersededAttemptChangesNothingWhetherOrNotItHadOpenedItsFile) {
  for (const bool had_opened : {false, true}) {
    const testing::ScratchFolder output;
    const fs::path folder =
        output.Write("tensorboard/events.out.tfevents.1.other", "").parent_path();
    ASSERT_OK_AND_ASSIGN(const Claim first, Claim::Make(output.path(), {"job", 1}));
    EventLog superseded(first, folder, "");
    if (had_opened) {
      ASSERT_OK(superseded.Append(kLine));
    }
    ASSERT_OK_AND_ASSIGN(const Claim second, Claim::Make(output.path(), {"job", 2}));
    ASSERT_OK(EventLog(second, folder, kLine).Append(kLine));
    EXPECT_EQ(superseded.Append(kLine).ok(), had_opened);
    EXPECT_EQ(Steps(folder), (had_opened ? std::vector{0, 0, 2} : std::vector{0, 2}));
  }
}

TEST(EventLog, WritesWhatItOwesOnceItCanAndSkipsLinesThatAreNotSteps) {
  const testing::ScratchFolder output;
  const fs::path blocked = output.Write("tensorboard", "");
  ASSERT_OK_AND_ASSIGN(const Claim claim, Claim::Make(output.path(), {"job", 1}));
  EventLog log(claim, blocked, std::string(kLine) + "[]\n{\"step\": \"x\"}\n{\"st");
  EXPECT_FALSE(log.Append(kLine).ok());
  fs::remove(blocked);
  ASSERT_OK(log.Append(kLine));
  EXPECT_THAT(Steps(blocked), ElementsAre(3));
}

}  // namespace
}  // namespace octet::tensorboard
