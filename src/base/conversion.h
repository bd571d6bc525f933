#pragma once

#include <string>
#include <string_view>

namespace ingot {

/// "this is <what>; convert it ...", with the command to type. `path` is empty for a model given as bytes.
std::string how_to_convert(std::string_view what, const std::string& path);

}  // namespace ingot
