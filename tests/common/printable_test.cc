#include "common/printable.h"

#include <gtest/gtest.h>

namespace octet {
namespace {

TEST(Printable, SpellsOutControlCharactersAndInvalidBytes) {
  EXPECT_EQ(Printable("caf\xc3\xa9\tok\n"), "caf\xc3\xa9\tok\n");
  EXPECT_EQ(Printable("\x1b[2J\r caf\xe9 \xc2\x9b \xe2\x82"),
            R"(\x1b[2J\x0d caf\xe9 \xc2\x9b \xe2\x82)");
}

}  // namespace
}  // namespace octet
