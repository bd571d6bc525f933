#pragma once

#include <string_view>
#include <vector>

namespace ingot {

/// The parts between the separators, empty ones too, so there is always one more of them. They refer to `text`.
std::vector<std::string_view> split(std::string_view text, std::string_view separator);

}  // namespace ingot
