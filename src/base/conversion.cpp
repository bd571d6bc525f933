#include "base/conversion.h"

#include <fmt/core.h>

#include <algorithm>

namespace ingot {
namespace {

bool is_plain(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') || (letter >= '0' && letter <= '9') ||
         std::string_view("+,-./:@_").find(letter) != std::string_view::npos;
}

std::string shell_word(const std::string& path) {
  if (path.starts_with('-')) return shell_word("./" + path);
  if (std::ranges::all_of(path, is_plain)) return path;
  std::string word = "'";
  for (const char letter : path) word += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
  return word + "'";
}

}  // namespace

std::string how_to_convert(std::string_view what, const std::string& path) {
  return fmt::format("this is {}; convert it to ONNX first: python -m ingot.convert {} -o model.onnx", what,
                     path.empty() ? "FILE" : shell_word(path));
}

}  // namespace ingot
