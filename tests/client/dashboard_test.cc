#include "client/watch/dashboard.h"

#include <gmock/gmock.h>

#include <cmath>

#include "absl/strings/str_join.h"
#include "client/text.h"
#include "tests/testing/messages.h"

namespace octet::client {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::Parse;

TEST(Curve, DrawsAStraightFallAndForgetsWhatIsRolledBack) {
  Curve curve;
  curve.Add(1, 4);
  curve.Add(2, NAN);
  curve.Add(5, 100);
  curve.Add(3, 2);
  // Of 38 dots across and 8 down, those from the 20th on are past half of the fall.
  EXPECT_THAT(curve.Draw(30, 4, {}),
              ElementsAre("        4 +**********         ", "        2 +         **********",
                          "          +-------------------", "          step 1             3"));
}

TEST(Curve, AveragesALongRun) {
  Curve curve;
  for (int step = 1; step <= 1 << 17; ++step) curve.Add(step, step % 2 == 0 ? 1 : 3);
  const std::vector<std::string> lines = curve.Draw(30, 5, {});
  EXPECT_EQ(lines[0], "        2 +                   ");
  EXPECT_EQ(lines[1], "          |*******************");
  EXPECT_EQ(lines[4], "          step 1       131,072");
}

TEST(Dashboard, ShowsTheJobAndFitsEveryTerminal) {
  Dashboard dashboard({.unicode = true});
  dashboard.Take(Parse<v1::WatchJobResponse>(R"(
      job { id: "abc" spec { name: "模型\x1b[2J" } state: JOB_STATE_RUNNING step: 2
            plan { total_steps: 8 } last_step { loss: 2.5 } tokens_per_second: 21000
            checkpoint_problem: "disk full" last_failure { message: "rank 1 died" }
            bottleneck { cause: "network" verdict: "try hybrid sharding or a larger batch" } }
      steps { step: 1 loss: 3 phase_seconds { compute: 1 network: 2 } }
      steps { step: 2 loss: 2.5 phase_seconds { compute: 1 network: 4 } })"));
  const std::string page = absl::StrJoin(dashboard.Draw({.columns = 79, .rows = 23}), "\n");
  for (const char* part :
       {"RUNNING", "  25%\n", "21,000 tokens/s", "3 ┤⠉", "network     75%", "compute     25%",
        "network (try hybrid sharding", "disk full", "rank 1 died"}) {
    EXPECT_THAT(page, HasSubstr(part));
  }
  for (const int columns : {0, 1, 29, 30, 31, 50, 500}) {
    for (const int rows : {1, 2, 14, 15, 16, 17, 18, 100}) {
      const std::vector<std::string> lines = dashboard.Draw({columns, rows});
      EXPECT_LE(std::ssize(lines), rows);
      for (const std::string& line : lines) EXPECT_EQ(FitWidth(PlainText(line), columns), line);
    }
  }
}

}  // namespace
}  // namespace octet::client
