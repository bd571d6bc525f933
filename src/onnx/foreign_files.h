#pragma once

#include <string>
#include <string_view>

namespace ingot::onnx {

/// What a file that failed to read as ONNX is, and what to do about it. `path` may be empty.
std::string what_it_is(std::string_view text, const std::string& path);

}  // namespace ingot::onnx
