#include "support/text.h"

#include <gtest/gtest.h>

namespace ws {
namespace {

TEST(Format, FillsHolesInOrderAndLeavesOtherBraces) {
  EXPECT_EQ(format("{ {} = {}; }", "x", 3), "{ x = 3; }");
  EXPECT_EQ(format("{} {}", "{}", 0.1), "{} 0.1");
}

TEST(CString, KeepsUsersTextInsideTheQuotes) {
  EXPECT_EQ(c_string("a\"b\\\n\0011"), R"("a\"b\\\n\0011")");
}

TEST(Closest, SuggestsOnlyNearWords) {
  EXPECT_EQ(closest("globl", {"shared", "global"}), "global");
  EXPECT_EQ(closest("texture", {"shared", "global"}), "");
}

}  // namespace
}  // namespace ws
