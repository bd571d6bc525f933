#include "runtime/image.h"

#include <algorithm>
#include <cctype>
#include <climits>
#include <cmath>
#include <memory>

#define STB_IMAGE_IMPLEMENTATION
#define STB_IMAGE_STATIC
#define STBI_NO_STDIO
#define STBI_ONLY_BMP
#define STBI_ONLY_JPEG
#define STBI_ONLY_PNG
#include <stb/stb_image.h>

#define STB_IMAGE_RESIZE_IMPLEMENTATION
#define STB_IMAGE_RESIZE_STATIC
#if __has_include(<stb/stb_image_resize.h>)
#include <stb/stb_image_resize.h>
#else
#include <stb/stb_image_resize2.h>
#endif

#include "base/dtype.h"
#include "base/error.h"
#include "base/files.h"
#include "ir/text.h"

namespace ingot::runtime {
namespace {

/// As uint8 [height, width, channels].
Tensor decode(const std::string& path, int channels) {
  const Bytes file = map_file(path);
  int width = 0;
  int height = 0;
  stbi_uc* pixels = stbi_load_from_memory(reinterpret_cast<const stbi_uc*>(file.data.data()),
                                          static_cast<int>(std::min<std::size_t>(file.data.size(), INT_MAX)), &width,
                                          &height, nullptr, channels);
  const std::shared_ptr<void> owner(pixels, stbi_image_free);
  if (pixels == nullptr || width <= 0 || height <= 0) {
    fail(ErrorCode::invalid_argument, "{} is not a whole JPEG, PNG or BMP image; replace it or take it out", path);
  }
  return {DType::uint8, {height, width, channels}, pixels, {}, owner};
}

void resize(const Tensor& image, std::uint8_t* target, int height, int width) {
  const int old_height = static_cast<int>(image.shape()[0]);
  const int old_width = static_cast<int>(image.shape()[1]);
  const int channels = static_cast<int>(image.shape()[2]);
  const auto* source = image.data<std::uint8_t>();
  if (height == old_height && width == old_width) {
    std::copy_n(source, image.size(), target);
    return;
  }
#if __has_include(<stb/stb_image_resize.h>)
  const bool is_done = stbir_resize_uint8(source, old_width, old_height, 0, target, width, height, 0, channels) != 0;
#else
  const bool is_done = stbir_resize_uint8_linear(source, old_width, old_height, 0, target, width, height, 0,
                                                 static_cast<stbir_pixel_layout>(channels)) != nullptr;
#endif
  if (!is_done) throw std::bad_alloc();
}

bool counts_channels(const Dim& dim) { return dim == 1 || dim == 3 || dim == 4; }

std::int64_t side_of(const Dim& dim, std::int64_t own) {
  return dim.most() == kUnbounded ? std::max(own, dim.least()) : dim.usual();
}

std::vector<double> for_each_channel(const std::vector<double>& given, double otherwise, std::size_t channels,
                                     const char* option) {
  if (given.size() == channels) return given;
  if (given.size() > 1) {
    fail(ErrorCode::invalid_argument, "{} has {} numbers; give one, or one for each of the {} channels", option,
         given.size(), channels);
  }
  return std::vector(channels, given.empty() ? otherwise : given[0]);
}

Tensor normalised(const Tensor& pixels, const Normalisation& normalisation) {
  const std::int64_t channels = pixels.shape().back();
  const std::vector<double> mean = for_each_channel(normalisation.mean, 0, channels, "--mean");
  const std::vector<double> deviation = for_each_channel(normalisation.deviation, 1, channels, "--std");
  const Tensor result(DType::float32, pixels.shape());
  for (std::int64_t index = 0; index < pixels.size(); ++index) {
    const double level = pixels.data<std::uint8_t>()[index] / 255.0;
    result.data<float>()[index] = static_cast<float>((level - mean[index % channels]) / deviation[index % channels]);
  }
  return result;
}

}  // namespace

bool is_image_name(const std::string& path) {
  std::string ending = path.substr(std::min(path.rfind('.'), path.size()));
  for (char& letter : ending) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return ending == ".jpg" || ending == ".jpeg" || ending == ".png" || ending == ".bmp";
}

Tensor read_images(std::span<const std::string> paths, ir::Value input, const Normalisation& normalisation) {
  const std::string& name = input.as<ir::op::Input>()->name;
  const bool takes_bytes = input.element() == DType::uint8;
  if (input.rank() != 4 || !(counts_channels(input.dim(1)) || counts_channels(input.dim(3))) ||
      !(takes_bytes || is_float(input.element()))) {
    fail(ErrorCode::invalid_argument,
         R"({} is an image, but input "{}" is {}, not floats or uint8 in NCHW or NHWC with 1, 3 or 4 channels; )"
         "prepare the input yourself, and give it as a .npy file",
         paths[0], name, ir::to_string(input.type()));
  }
  if (takes_bytes && !(normalisation.mean.empty() && normalisation.deviation.empty())) {
    fail(ErrorCode::invalid_argument, R"(input "{}" takes pixels as they are, in uint8; leave --mean and --std out)",
         name);
  }
  const bool is_planar = counts_channels(input.dim(1));
  const std::int64_t channels = input.dim(is_planar ? 1 : 3).constant();
  Tensor pixels;
  for (std::size_t index = 0; index < paths.size(); ++index) {
    const Tensor image = decode(paths[index], static_cast<int>(channels));
    if (index == 0) {
      pixels = Tensor(DType::uint8, {std::ssize(paths), side_of(input.dim(is_planar ? 2 : 1), image.shape()[0]),
                                     side_of(input.dim(is_planar ? 3 : 2), image.shape()[1]), channels});
    }
    if (pixels.size() == 0) break;
    resize(image, pixels.data<std::uint8_t>() + pixels.bytes() / paths.size() * index,
           static_cast<int>(pixels.shape()[1]), static_cast<int>(pixels.shape()[2]));
  }
  if (!takes_bytes) pixels = converted(normalised(pixels, normalisation), input.element());
  return is_planar ? transposed(pixels, Ints{0, 3, 1, 2}) : pixels;
}

}  // namespace ingot::runtime
