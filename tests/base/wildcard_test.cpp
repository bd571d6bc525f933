#include "base/wildcard.h"

#include <gtest/gtest.h>

namespace ingot {
namespace {

TEST(Wildcards, MatchTheWholeText) {
  for (const char* pattern : {"/a/b.0/a", "*", "/a*", "*a", "/a/**/a", "*a*a", "/*/*/*", "/a/b.0/a*"}) {
    EXPECT_TRUE(matches_wildcard(pattern, "/a/b.0/a")) << pattern;
  }
  for (const char* pattern : {"", "/a", "a*", "*b", "*a*a*a", "/a/b.0/a*a", "/a/b.?/a", "/a/b../a"}) {
    EXPECT_FALSE(matches_wildcard(pattern, "/a/b.0/a")) << pattern;
  }
}

}  // namespace
}  // namespace ingot
