#include "runtime/ports.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "base/elements.h"
#include "base/error.h"
#include "ir/string_table.h"
#include "runtime/api_boundary.h"
#include "runtime/context.h"
#include "runtime/inputs.h"

namespace ingot::runtime {
namespace {

using Kind = ir::Port::Kind;

/// A port, with the positions of its parts among the graph's inputs or outputs.
struct Placed {
  ir::Port port;
  std::size_t first = 0;

  std::size_t elements() const { return first + (port.is_optional ? 1 : 0); }
  std::size_t shapes() const { return elements() + 1; }
  std::size_t table() const { return end() - 1; }
  std::size_t end() const { return first + port.width(); }
  bool has_shapes() const { return port.kind == Kind::unranked || port.kind == Kind::sequence; }
};

/// The inputs or the outputs.
struct Side {
  std::vector<Placed> ports;
  ir::Values values;

  void place(const ir::Port& port) { ports.push_back({port, ports.empty() ? 0 : ports.back().end()}); }
};

Side input_side(const PortableModel& model) {
  Side side{.values = model.graph.inputs()};
  side.values.resize(side.values.size() - model.states.size());
  for (const ir::Port& port : model.ports.inputs) side.place(port);
  if (!side.ports.empty()) return side;
  for (const ir::Value input : side.values) side.place({input.as<ir::op::Input>()->name});
  return side;
}

Side output_side(const PortableModel& model) {
  Side side;
  for (const ir::Port& port : model.ports.outputs) side.place(port);
  const std::vector<ir::Output>& outputs = model.graph.outputs();
  for (const ir::Output& output : std::span(outputs).first(outputs.size() - model.states.size())) {
    side.values.push_back(output.value);
    if (model.ports.outputs.empty()) side.place({output.name});
  }
  return side;
}

bool fits(const Side& side) {
  if ((side.ports.empty() ? 0 : side.ports.back().end()) != side.values.size()) return false;
  const auto is = [&](std::size_t index, DType type, std::int64_t rank) {
    return side.values[index].element() == type && side.values[index].rank() == rank;
  };
  return std::all_of(side.ports.begin(), side.ports.end(), [&](const Placed& at) {
    const ir::Value elements = side.values[at.elements()];
    if (at.port.kind == Kind::run_number) return at.port.width() == 1 && is(at.first, DType::int64, 0);
    return (!at.port.is_optional || is(at.first, DType::boolean, 0)) &&
           (!at.has_shapes() ||
            (elements.rank() == 1 && is(at.shapes(), DType::int64, at.port.kind == Kind::sequence ? 2 : 1))) &&
           (!at.port.has_strings || (elements.element() == DType::int64 && is(at.table(), DType::uint16, 2)));
  });
}

TensorInfo describe(const Placed& at, const ir::Values& values) {
  const ir::Value elements = values[at.elements()];
  TensorInfo info{.name = at.port.name,
                  .type = at.port.has_strings ? DType::string : elements.element(),
                  .has_rank = !at.has_shapes(),
                  .is_sequence = at.port.kind == Kind::sequence,
                  .is_optional = at.port.is_optional};
  if (!info.has_rank) return info;
  for (const Dim& dim : elements.shape()) {
    if (dim.is_constant()) {
      info.shape.push_back({.size = dim.constant()});
    } else {
      info.shape.push_back({.name = dim.symbol() != nullptr ? dim.symbol()->name : dim.to_string()});
    }
  }
  return info;
}

std::vector<TensorInfo> describe(const Side& side) {
  std::vector<TensorInfo> infos;
  for (const Placed& at : side.ports) {
    if (at.port.kind != Kind::run_number) infos.push_back(describe(at, side.values));
  }
  return infos;
}

Tensor scalar(DType type, std::int64_t value) { return tensor_of_ints(type, {}, Ints{value}); }

/// Stands for a part of an optional input that is absent.
Tensor filler(ir::Value input) {
  Ints shape;
  for (const Dim& dim : input.shape()) shape.push_back(dim.least());
  Tensor zeros(input.element(), shape);
  std::memset(zeros.data(), 0, zeros.bytes());
  return zeros;
}

/// The elements of all the tensors, and their shapes.
std::pair<Tensor, Tensor> packed(std::vector<Tensor> tensors, const TensorInfo& info) {
  std::int64_t count = 0;
  std::int64_t width = 0;
  for (Tensor& tensor : tensors) {
    if (!tensor.location().on_host()) {
      fail(ErrorCode::invalid_argument, R"(input "{}" is a {}, which is packed on the host; move it there)", info.name,
           type_text(info));
    }
    tensor = in_expected_type(tensor, info);
    check_place(tensor, "input", info.name, {});
    count += tensor.size();
    width = std::max(width, std::ssize(tensor.shape()));
  }
  const Tensor elements(info.type, {count});
  const Tensor shapes(DType::int64, {std::ssize(tensors), width});
  auto* row = shapes.data<std::int64_t>();
  std::fill_n(row, shapes.size(), -1);
  count = 0;
  for (const Tensor& tensor : tensors) {
    if (info.type == DType::string) {
      std::copy_n(tensor.data<std::string>(), tensor.size(), elements.data<std::string>() + count);
    } else {
      std::copy_n(tensor.data<std::byte>(), tensor.bytes(), element_address(elements, count));
    }
    std::copy(tensor.shape().begin(), tensor.shape().end(), row);
    count += tensor.size();
    row += width;
  }
  return {elements, shapes};
}

void encode(const Placed& at, const TensorInfo& info, const AnyValue& value, std::vector<Tensor>& parts) {
  const auto* tensor = std::get_if<Tensor>(&value);
  const auto* sequence = std::get_if<std::vector<Tensor>>(&value);
  if (info.is_sequence ? sequence == nullptr : tensor == nullptr) {
    fail(ErrorCode::invalid_argument, R"(input "{}" is {}, but the model takes {}; give it that)", info.name,
         tensor != nullptr     ? "a tensor"
         : sequence != nullptr ? "a sequence"
                               : "absent",
         type_text(info));
  }
  Tensor& elements = parts[at.elements()];
  if (at.has_shapes()) {
    Tensor& shapes = parts[at.shapes()];
    std::tie(elements, shapes) = packed(info.is_sequence ? *sequence : std::vector{*tensor}, info);
    if (!info.is_sequence) shapes = shapes.reshaped({shapes.size()});
  } else {
    elements = in_expected_type(*tensor, info);
  }
  if (!at.port.has_strings) return;
  check_place(elements, "input", info.name, {});
  parts[at.table()] = ir::table_of(elements);
  elements = ir::consecutive_rows(elements.shape());
}

/// The tensors share the memory of `elements`.
std::vector<Tensor> unpacked(const Tensor& elements, const Tensor& shapes, const std::string& name) {
  const auto owner = std::make_shared<const Tensor>(elements);
  const std::int64_t width = shapes.shape()[1];
  std::vector<Tensor> tensors;
  std::int64_t used = 0;
  for (std::int64_t index = 0; index < shapes.shape()[0]; ++index) {
    const auto* row = shapes.data<const std::int64_t>() + index * width;
    const Ints shape(row, std::find(row, row + width, -1));
    if (element_count(shape) > elements.size() - used) {
      fail(ErrorCode::invalid_model, R"(output "{}" has fewer elements than its shapes need; build the engine again)",
           name);
    }
    used += tensors.emplace_back(elements.type(), shape, element_address(elements, used), elements.location(), owner)
                .size();
  }
  return tensors;
}

}  // namespace

bool is_plain(const std::vector<ir::Port>& ports) {
  return std::all_of(ports.begin(), ports.end(),
                     [](const ir::Port& port) { return port.kind == Kind::tensor && port.width() == 1; });
}

bool ports_fit(const PortableModel& model) {
  const auto is_hidden = [](const ir::Port& port) { return port.kind == Kind::run_number; };
  return fits(input_side(model)) && fits(output_side(model)) &&
         std::none_of(model.ports.outputs.begin(), model.ports.outputs.end(), is_hidden);
}

bool can_seed(const PortableModel& model) {
  const std::vector<TensorInfo> inputs = inputs_of(model);
  return std::all_of(inputs.begin(), inputs.end(),
                     [](const TensorInfo& info) { return info.has_rank && info.type != DType::string; });
}

std::vector<TensorInfo> inputs_of(const PortableModel& model) { return describe(input_side(model)); }
std::vector<TensorInfo> outputs_of(const PortableModel& model) { return describe(output_side(model)); }

TensorInfo state_info(const PortableModel& model, std::size_t index) {
  const ir::Value input = std::span(model.graph.inputs()).last(model.states.size())[index];
  TensorInfo info = describe({{input.as<ir::op::Input>()->name}}, {input});
  if (const passes::State& state = model.states[index]; state.grows_in_place()) {
    std::rotate(info.shape.begin(), info.shape.begin() + 1, info.shape.begin() + state.growing_axis + 1);
  }
  return info;
}

std::vector<Tensor> encode_inputs(const PortableModel& model, const AnyValues& inputs, std::int64_t run_number) {
  const Side side = input_side(model);
  const std::vector<TensorInfo> infos = describe(side);
  // Only for its account of names that are unknown or missing.
  Tensors names;
  for (const auto& entry : inputs) names[entry.first];
  for (const TensorInfo& info : infos) {
    if (info.is_optional) names[info.name];
  }
  in_order(names, infos, "input");

  std::vector<Tensor> parts(side.values.size());
  auto info = infos.begin();
  for (const Placed& at : side.ports) {
    if (at.port.kind == Kind::run_number) {
      parts[at.first] = scalar(DType::int64, run_number);
      continue;
    }
    const auto given = inputs.find(at.port.name);
    if (at.port.is_optional && (given == inputs.end() || std::holds_alternative<std::monostate>(given->second))) {
      for (std::size_t index = at.first; index < at.end(); ++index) parts[index] = filler(side.values[index]);
    } else {
      if (at.port.is_optional) parts[at.first] = scalar(DType::boolean, 1);
      encode(at, *info, given->second, parts);
    }
    ++info;
  }
  return parts;
}

std::vector<AnyValue> decode_outputs(const PortableModel& model, const std::vector<Tensor>& outputs,
                                     const std::function<Tensor(const Tensor&)>& to_host) {
  const auto read = [&](std::size_t index) {
    return outputs[index].location().on_host() ? outputs[index] : to_host(outputs[index]);
  };
  std::vector<AnyValue> values;
  for (const Placed& at : output_side(model).ports) {
    AnyValue& value = values.emplace_back();
    if (at.port.is_optional && int_at(read(at.first), 0) == 0) continue;
    const Tensor elements =
        at.port.has_strings ? ir::strings_at(read(at.elements()), read(at.table())) : outputs[at.elements()];
    if (at.port.kind == Kind::sequence) {
      value = unpacked(elements, read(at.shapes()), at.port.name);
    } else if (at.port.kind == Kind::unranked) {
      const Tensor shape = read(at.shapes());
      value = unpacked(elements, shape.reshaped({1, shape.size()}), at.port.name).front();
    } else {
      value = elements;
    }
  }
  return values;
}

std::string type_text(const TensorInfo& info) {
  std::string sizes = info.has_rank ? "" : "...";
  for (const Dimension& dim : info.shape) {
    sizes += (&dim == info.shape.data() ? "" : ", ") + (dim.size < 0 ? dim.name : std::to_string(dim.size));
  }
  const std::string_view optional = info.is_optional ? "optional " : "";
  if (info.is_sequence) return fmt::format("{}sequence of {}", optional, name_of(info.type));
  return fmt::format("{}{}[{}]", optional, name_of(info.type), sizes);
}

}  // namespace ingot::runtime
