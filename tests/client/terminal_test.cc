#include <fcntl.h>
#include <google/protobuf/text_format.h>
#include <sys/ioctl.h>

#include <sstream>

#include "client/console.h"
#include "client/render.h"
#include "client/text.h"
#include "common/files.h"
#include "tests/testing/fixtures.h"

namespace octet::client {
namespace {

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
