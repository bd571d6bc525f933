#include "cli/inputs.h"

#include <algorithm>

#include "base/dtype.h"
#include "base/error.h"
#include "cli/console.h"
#include "cli/folders.h"
#include "cli/seeded.h"
#include "onnx/tensor_file.h"
#include "runtime/image.h"
#include "runtime/image_input.h"
#include "runtime/npy.h"
#include "runtime/options.h"
#include "runtime/ports.h"
#include "runtime/zip.h"

namespace ingot::cli {
namespace {

std::string list_inputs(const std::vector<TensorInfo>& infos) {
  std::vector<std::string> inputs;
  inputs.reserve(infos.size());
  for (const TensorInfo& info : infos) inputs.push_back(fmt::format(R"("{}" {})", info.name, runtime::type_text(info)));
  return inputs.empty() ? "no inputs" : joined(inputs);
}

// The bytes do not tell which message they are.
AnyValue read_proto(const Bytes& file, const std::string& path, const TensorInfo& expected) {
  const std::optional<Bytes> content =
      expected.is_optional ? onnx::read_optional_proto(file, path, expected.is_sequence) : file;
  if (!content) return {};
  if (expected.is_sequence) return onnx::read_sequence_proto(*content, path);
  return onnx::read_tensor_proto(*content, path);
}

AnyValue read_value(const std::string& path, const TensorInfo& expected) {
  const Bytes file = map_file(path);
  if (runtime::is_zip(file)) {
    fail(ErrorCode::invalid_argument, "{} is an archive, whose arrays have their own names; write --input {}", path,
         path);
  }
  if (runtime::is_npy(file) || path.ends_with(".npy")) return runtime::read_npy(file, path);
  if (path.ends_with(".pb")) return read_proto(file, path, expected);
  fail(ErrorCode::invalid_argument,
       "{} is not a .npy or .pb file, nor a .jpg, .png or .bmp image; write the input with numpy.save, or convert the "
       "image",
       path);
}

Tensor read_image_for(const TensorInfo& info, const std::string& path, const Source& source,
                      const Arguments& arguments) {
  if (info.is_sequence || !info.has_rank || info.type == DType::string) {
    fail(ErrorCode::invalid_argument, R"({} is an image, but input "{}" is {}; give it as a .npy or .pb file)", path,
         info.name, runtime::type_text(info));
  }
  const ir::Value input = passes::input_named(source.graph(), info.name);
  BuildOptions options = runtime::recorded_options(source.model());
  const runtime::ImageForm form = runtime::image_form(input, path);
  if (!runtime::was_built_for_pixels(source.model())) {
    if (!arguments.mean.empty()) options.image_mean = arguments.mean;
    if (!arguments.deviation.empty()) options.image_std = arguments.deviation;
    if (!arguments.resize.empty()) options.image_resize = arguments.resize;
    runtime::check_image_options(options);
    if (source.is_engine) runtime::warn_of_mean_in_levels(options, console_log());
  } else if (const std::optional<runtime::ImageForm> pixels = runtime::pixel_form(input)) {
    return runtime::read_pixels(path, *pixels, runtime::parse_resize_rule(options.image_resize));
  } else {
    // Such as a mask, which must line up with the image but is not normalised.
    options = {.image_resize = options.image_resize};
  }
  return runtime::read_images(std::vector(runtime::least_batch(form), path), form, options);
}

void add_input(AnyValues& inputs, const std::string& name, const AnyValue& value) {
  if (!inputs.emplace(name, value).second) {
    fail(ErrorCode::invalid_argument, R"(input "{}" is given twice; keep one)", name);
  }
}

// Both a name and a path may contain '=', so the model's names decide where NAME=FILE is split.
const TensorInfo* named_input(const std::string& flag, const std::vector<TensorInfo>& expected) {
  const TensorInfo* longest = nullptr;
  for (const TensorInfo& info : expected) {
    if (flag.starts_with(info.name + "=") && (longest == nullptr || info.name.size() > longest->name.size())) {
      longest = &info;
    }
  }
  return longest;
}

AnyValues read_flags(const Source& source, const Arguments& arguments, const std::vector<TensorInfo>& expected) {
  AnyValues inputs;
  for (const std::string& flag : arguments.inputs) {
    if (const TensorInfo* info = named_input(flag, expected)) {
      const std::string path = flag.substr(info->name.size() + 1);
      add_input(
          inputs, info->name,
          runtime::is_image_name(path) ? read_image_for(*info, path, source, arguments) : read_value(path, *info));
    } else if (flag.ends_with(".npz")) {
      for (const auto& [name, tensor] : runtime::read_npz(map_file(flag), flag)) add_input(inputs, name, tensor);
    } else {
      fail(ErrorCode::invalid_argument, "--input {} names no input; write NAME=FILE, where the model takes {}", flag,
           list_inputs(expected));
    }
  }
  return inputs;
}

std::string data_path(const std::string& folder, const char* kind, std::size_t index) {
  return fmt::format("{}/{}_{}.pb", folder, kind, index);
}

std::vector<AnyValue> read_data(const std::string& folder, const char* kind, const std::vector<TensorInfo>& expected) {
  const std::size_t count = expected.size();
  if (!is_folder(folder)) {
    fail(ErrorCode::invalid_argument, "--data {} is not a folder; give the one that holds input_0.pb", folder);
  }
  std::size_t found = 0;
  while (exists(data_path(folder, kind, found))) ++found;
  if (found != count) {
    fail(ErrorCode::invalid_argument,
         "--data {0} holds {1} of {2}_0.pb, {2}_1.pb and so on, but the model has {3}; give a folder with one for each",
         folder, found, kind, counted(count, kind, fmt::format("{}s", kind)));
  }
  std::vector<AnyValue> values(count);
  for (std::size_t i = 0; i < count; ++i) values[i] = read_value(data_path(folder, kind, i), expected[i]);
  return values;
}

void refuse_numbers_for_pixels(const Source& source, const AnyValues& inputs) {
  if (!runtime::was_built_for_pixels(source.model())) return;
  for (const ir::Value input : source.graph().inputs()) {
    const auto given = inputs.find(input.as<ir::op::Input>()->name);
    const Tensor* tensor = given != inputs.end() ? std::get_if<Tensor>(&given->second) : nullptr;
    if (tensor == nullptr || !is_float(tensor->type()) || !runtime::pixel_form(input)) continue;
    fail(ErrorCode::invalid_argument,
         R"(input "{}" is {}, but --mean, --std and --resize make it take uint8 pixels in NHWC; give an image or such )"
         "an array, or build without them",
         given->first, name_of(tensor->type()));
  }
}

bool has_inputs(const Arguments& arguments) { return !arguments.inputs.empty() || !arguments.data.empty(); }

}  // namespace

std::vector<Tensor> given_inputs(const Source& source, const Arguments& arguments) {
  refuse_shapes_for_engine(source);
  const std::vector<TensorInfo> expected = runtime::inputs_of(source.model());
  const auto is_needed = [](const TensorInfo& info) { return !info.is_optional; };
  if (!has_inputs(arguments) && std::any_of(expected.begin(), expected.end(), is_needed)) {
    fail(ErrorCode::invalid_argument,
         "the model takes {}; give each with --input NAME=FILE.npy, or all with --input FILE.npz or --data DIR",
         list_inputs(expected));
  }
  AnyValues inputs = read_flags(source, arguments, expected);
  if (!arguments.data.empty()) {
    const std::vector<AnyValue> values = read_data(arguments.data, "input", expected);
    for (std::size_t i = 0; i < values.size(); ++i) add_input(inputs, expected[i].name, values[i]);
  }
  refuse_numbers_for_pixels(source, inputs);
  return runtime::encode_inputs(source.model(), inputs);
}

std::vector<Tensor> given_or_seeded_inputs(const Source& source, const Arguments& arguments) {
  const std::vector<TensorInfo> expected = runtime::inputs_of(source.model());
  if (has_inputs(arguments) || !runtime::can_seed(source.model())) return given_inputs(source, arguments);
  // A model has taken --shape in already.
  const Tensors seeded =
      source.is_engine ? seeded_inputs(source.graph(), source.options.shapes) : seeded_inputs(source.graph(), {});
  AnyValues inputs;
  for (const TensorInfo& info : expected) {
    if (const auto found = seeded.find(info.name); found != seeded.end()) inputs.insert(*found);
  }
  return runtime::encode_inputs(source.model(), inputs);
}

std::vector<AnyValue> expected_outputs(const Source& source, const Arguments& arguments) {
  if (arguments.data.empty() || !exists(data_path(arguments.data, "output", 0))) return {};
  return read_data(arguments.data, "output", runtime::outputs_of(source.model()));
}

}  // namespace ingot::cli
