#include "client/console.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/ioctl.h>

#include <sstream>

#include "common/files.h"

namespace octet::client {
namespace {

using namespace std::chrono_literals;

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

}  // namespace
}  // namespace octet::client
