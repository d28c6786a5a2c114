#include <fcntl.h>
#include <google/protobuf/text_format.h>
#include <sys/ioctl.h>

#include <cmath>
#include <sstream>

#include "absl/strings/str_join.h"
#include "client/console.h"
#include "client/render.h"
#include "client/text.h"
#include "client/watch/dashboard.h"
#include "common/files.h"
#include "tests/testing/fixtures.h"

namespace octet::client {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using namespace std::chrono_literals;

template <typename Message>
Message Parse(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

TEST(Text, CannotCommandTheTerminal) {
  EXPECT_EQ(PlainText("a\x1b[2J\r\nc\td"), R"(a\x1b[2J\x0d c d)");
  EXPECT_EQ(PlainText("\xC2\x9B|\xFF"), R"(\xc2\x9b|\xff)");
  EXPECT_EQ(PlainText("größe 模型"), "größe 模型");
}

TEST(Text, IsAlignedAndCutByColumnsAndNotByBytes) {
  EXPECT_EQ(FormatTable({{"模型", "x"}, {"é", "y"}}), "模型  x\né     y\n");
  EXPECT_EQ(FitWidth("é模型", 4), "é模");
}

TEST(Text, ShowsNumbersInTheirUnits) {
  EXPECT_EQ(FormatCount(999), "999");
  EXPECT_EQ(FormatCount(1'543'714'304), "1,543,714,304");
  EXPECT_EQ(FormatBytes(1023), "1023 B");
  EXPECT_EQ(FormatBytes(int64_t{3} << 29), "1.5 GiB");
  EXPECT_EQ(FormatDuration(59.7), "1m00s");
  EXPECT_EQ(FormatDuration(2 * 3600 + 7 * 60), "2h07m");
  EXPECT_EQ(FormatDuration(-5), "0s");
}

TEST(Console, OffATerminalPrintsTheLiveLineNowAndThen) {
  std::ostringstream out;
  const Console::Clock::time_point start;
  Console console(out, std::nullopt, start);
  for (int second = 1; second <= 12; ++second) {
    console.ShowLive("step " + std::to_string(second), start + second * 1s);
  }
  console.Print("done");
  console.ClearLive();
  EXPECT_EQ(out.str(), "step 5\nstep 10\ndone\n");
}

TEST(Console, OnATerminalRedrawsOneLineThatFitsUnderTheLog) {
  const Descriptor terminal(posix_openpt(O_RDWR | O_NOCTTY));
  if (terminal.get() < 0) GTEST_SKIP() << "this machine has no pseudo-terminals";
  const winsize size{.ws_row = 24, .ws_col = 7};
  ASSERT_EQ(ioctl(terminal.get(), TIOCSWINSZ, &size), 0);
  std::ostringstream out;
  Console console(out, terminal.get(), {});
  console.ShowLive("step 1 of many");
  console.Print("a log line");
  console.ClearLive();
  EXPECT_EQ(out.str(), "\r\x1b[Kstep 1\r\x1b[Ka log line\nstep 1\r\x1b[K");
}

TEST(Console, DrawsEachFrameOverTheLastAndLeavesTheFinalOne) {
  const Descriptor terminal(posix_openpt(O_RDWR | O_NOCTTY));
  if (terminal.get() < 0) GTEST_SKIP() << "this machine has no pseudo-terminals";
  std::ostringstream out;
  Console console(out, terminal.get(), {});
  console.ShowFrame({"a", "b"});
  console.ShowFrame({"c"});
  console.Print("notice");
  console.ClearLive();
  console.Print("done");
  EXPECT_EQ(out.str(),
            "\ra\x1b[K\nb\x1b[K\n\x1b[J"
            "\r\x1b[2Ac\x1b[K\n\x1b[J"
            "\r\x1b[1A\x1b[Jnotice\nc\x1b[K\n\x1b[J"
            "done\n");
}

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

TEST(LiveLine, SaysWhatTheJobIsDoing) {
  EXPECT_EQ(RenderLiveLine(Parse<v1::Job>("state: JOB_STATE_QUEUED reason: 'no worker'")),
            "queued: no worker");
  EXPECT_EQ(RenderLiveLine(Parse<v1::Job>(R"(state: JOB_STATE_PREPARING
      progress { activity: "downloading" done: 1048576 total: 4194304 unit: "bytes" })")),
            "downloading  1.0 MiB of 4.0 MiB (25%)");
  EXPECT_EQ(RenderLiveLine(Parse<v1::Job>(R"(state: JOB_STATE_RUNNING step: 40
      plan { total_steps: 200 } last_step { loss: 2.31 } tokens_per_second: 21000.4
      seconds_left: 75)")),
            "step 40/200  loss 2.3100  21,000 tokens/s  1m15s left");
}

TEST(Drain, SaysWhatBecomesOfEachJob) {
  v1::Node node;
  node.set_name("n");
  node.set_drained(true);
  node.add_job_ids("a");
  node.add_job_ids("b");
  node.add_requeued_job_ids("b");
  EXPECT_EQ(RenderDraining(node),
            "n takes no new jobs; it still runs a, b\na runs on\nb saves and is queued again\n");
}

TEST(Doctor, SaysWhatEachGpuCanDoAndHowToMendAProblem) {
  const std::string gpus = R"(
      gpus { ordinal: 0 name: "H100" compute_capability: 90 }
      gpus { ordinal: 1 name: "A100" compute_capability: 80 })";
  const std::string healthy = RenderProbe(Parse<v1::Probe>(gpus));
  EXPECT_THAT(healthy, HasSubstr("9.0; has FP8"));
  EXPECT_THAT(healthy, HasSubstr("8.0; no FP8"));
  EXPECT_THAT(healthy, HasSubstr("can train on a GPU"));

  const std::string broken = RenderProbe(Parse<v1::Probe>(gpus + R"(
      components { name: "cuDNN" version: "9.14.0" problem: "too old" advice: "install 9.19" })"));
  EXPECT_THAT(broken, HasSubstr("cuDNN: too old\n  install 9.19\n"));
  EXPECT_THAT(broken, HasSubstr("only on the CPU"));
}

}  // namespace
}  // namespace octet::client
