#pragma once

#include <string_view>

namespace ingot {

/// Whether the pattern is all of `text`. Each `*` stands for any text, and every other character for itself.
bool matches_wildcard(std::string_view pattern, std::string_view text);

}  // namespace ingot
