#include "runtime/inputs.h"

#include <algorithm>

#include "base/error.h"
#include "runtime/context.h"
#include "runtime/image_input.h"

namespace ingot::runtime {
namespace {

const std::string& input_name(ir::Value input) { return input.as<ir::op::Input>()->name; }

std::string list_names(const std::vector<TensorInfo>& tensors) {
  std::string names;
  for (const TensorInfo& info : tensors) names += fmt::format("{}\"{}\"", names.empty() ? "" : ", ", info.name);
  return names.empty() ? "none" : names;
}

[[noreturn]] void refuse_shape(ir::Value input, const Tensor& tensor, const std::string& why) {
  fail(ErrorCode::invalid_argument, "input \"{}\" has shape {}, but the engine takes {}: {}", input_name(input),
       to_string(tensor.shape()), to_string(input.shape()), why);
}

std::string first_input_with(const ir::Graph& graph, const Dim& dim) {
  for (const ir::Value input : graph.inputs()) {
    if (std::find(input.shape().begin(), input.shape().end(), dim) != input.shape().end()) return input_name(input);
  }
  return {};
}

bool has_channels_elsewhere(const Tensor& tensor, ir::Value input) {
  return pixel_form(input) && input.dim(3) == tensor.shape()[1] && input.dim(3) != tensor.shape()[3];
}

void bind_shape(ir::Value input, const Tensor& tensor, Bindings& bindings) {
  if (tensor.shape().size() != input.shape().size()) {
    refuse_shape(input, tensor, fmt::format("give it {} dimensions", input.rank()));
  }
  for (std::int64_t axis = 0; axis < input.rank(); ++axis) {
    const std::int64_t size = tensor.shape()[axis];
    const Symbol* symbol = input.dim(axis).symbol();
    if (symbol == nullptr) {
      if (input.dim(axis) == size) continue;
      if (has_channels_elsewhere(tensor, input)) {
        refuse_shape(input, tensor, "it takes pixels with their channels last; transpose NCHW to NHWC");
      }
      refuse_shape(input, tensor,
                   fmt::format("axis {} must be {}. For other sizes, export the model with that axis dynamic and build "
                               "with a range, such as --shape NAME=1..8..32",
                               axis, input.dim(axis).to_string()));
    }
    if (size < symbol->least || size > symbol->most) {
      refuse_shape(input, tensor,
                   fmt::format("{} is {}, outside the range {}..{} that it was built for. Build again with a range "
                               "that holds it (--shape)",
                               symbol->name, size, symbol->least, symbol->most));
    }
    if (const std::int64_t bound = bindings.try_emplace(symbol->name, size).first->second; bound != size) {
      refuse_shape(input, tensor,
                   fmt::format("{} is {} here and {} in \"{}\", and they must be equal", symbol->name, size, bound,
                               first_input_with(input.graph(), input.dim(axis))));
    }
  }
}

}  // namespace

void check_place(const Tensor& tensor, const char* kind, const std::string& name, Location device) {
  if (tensor.data() == nullptr && tensor.size() > 0) {
    fail(ErrorCode::invalid_argument, "{} \"{}\" has no memory; give it a buffer", kind, name);
  }
  if (tensor.location().on_host() || tensor.location() == device) return;
  fail(ErrorCode::invalid_argument, "{} \"{}\" is on cuda:{}, but the engine runs on {}; move it there", kind, name,
       tensor.location().gpu, device.on_host() ? "the host" : fmt::format("cuda:{}", device.gpu));
}

Bindings bind_inputs(std::span<const ir::Value> expected, const std::vector<Tensor>& inputs, Location device) {
  if (inputs.size() != expected.size()) {
    fail(ErrorCode::invalid_argument, "the engine takes {} inputs, not {}", expected.size(), inputs.size());
  }
  Bindings bindings;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    const ir::Value input = expected[index];
    if (inputs[index].type() != input.element()) {
      fail(ErrorCode::invalid_argument, "input \"{0}\" is {1}, but the engine takes {2}; convert it to {2}",
           input_name(input), name_of(inputs[index].type()), name_of(input.element()));
    }
    check_place(inputs[index], "input", input_name(input), device);
    bind_shape(input, inputs[index], bindings);
  }
  return bindings;
}

std::string describe_inputs(const ir::Graph& graph, const std::vector<Tensor>& inputs) {
  std::string text;
  for (std::size_t index = 0; index < inputs.size(); ++index) {
    text += fmt::format("{}\"{}\" {}", index == 0 ? "" : ", ", input_name(graph.inputs()[index]),
                        to_string(inputs[index].shape()));
  }
  return text;
}

std::vector<Tensor> in_order(const Tensors& tensors, const std::vector<TensorInfo>& expected, const char* kind) {
  std::vector<Tensor> ordered;
  ordered.reserve(expected.size());
  const TensorInfo* missing = nullptr;
  for (const TensorInfo& info : expected) {
    if (const auto found = tensors.find(info.name); found != tensors.end()) {
      ordered.push_back(found->second);
    } else if (missing == nullptr) {
      missing = &info;
    }
  }
  if (missing == nullptr && ordered.size() == tensors.size()) return ordered;
  for (const auto& entry : tensors) {
    if (std::none_of(expected.begin(), expected.end(), [&](const auto& info) { return info.name == entry.first; })) {
      fail(ErrorCode::invalid_argument, "there is no {0} \"{1}\"; the model's {0}s are {2}", kind, entry.first,
           list_names(expected));
    }
  }
  if (missing == nullptr) return ordered;  // A model may list one output twice.
  fail(ErrorCode::invalid_argument, "{0} \"{1}\" is missing; the model's {0}s are {2}", kind, missing->name,
       list_names(expected));
}

}  // namespace ingot::runtime
