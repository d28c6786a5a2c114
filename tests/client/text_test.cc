#include "client/text.h"

#include <gtest/gtest.h>

namespace octet::client {
namespace {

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

}  // namespace
}  // namespace octet::client
