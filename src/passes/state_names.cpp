// From the names and patterns that the user gives to pairs of an output and an input.
#include <algorithm>
#include <optional>

#include "base/error.h"
#include "ir/text.h"
#include "passes/state.h"

namespace ingot::passes {
namespace {

using Ports = std::vector<ir::Port>;

const ir::Port* port_named(const Ports& ports, const std::string& name) {
  const auto found = std::find_if(ports.begin(), ports.end(), [&](const ir::Port& port) { return port.name == name; });
  return found == ports.end() ? nullptr : &*found;
}

std::string listing(const Ports& ports) {
  constexpr std::size_t kMostListed = 12;
  std::string text;
  for (std::size_t index = 0; index < std::min(ports.size(), kMostListed); ++index) {
    text += fmt::format("{}\"{}\"", index == 0 ? "" : ", ", ports[index].name);
  }
  if (ports.size() > kMostListed) text += fmt::format(" and {} more", ports.size() - kMostListed);
  return text.empty() ? "none" : text;
}

/// What the pattern's `*` stands for in `name`.
std::optional<std::string> match(std::string_view pattern, std::string_view name) {
  const std::string_view before = pattern.substr(0, pattern.find('*'));
  const std::string_view after = pattern.substr(before.size() + 1);
  if (!name.starts_with(before) || !name.substr(before.size()).ends_with(after)) return std::nullopt;
  return std::string(name.substr(before.size(), name.size() - before.size() - after.size()));
}

std::vector<Feedback> expand(const std::string& output, const std::string& input, const Ports& outputs) {
  if (port_named(outputs, output) != nullptr && output.find('*') != std::string::npos) return {{output, input}};
  const auto stars = std::count(output.begin(), output.end(), '*');
  if (stars > 1 || (stars == 1 && std::count(input.begin(), input.end(), '*') != 1)) {
    fail(ErrorCode::invalid_argument, "write one * on each side, or none");
  }
  std::vector<Feedback> pairs;
  for (const ir::Port& port : outputs) {
    if (stars == 0 && port.name == output) pairs.push_back({output, input});
    if (const std::optional<std::string> text = stars == 1 ? match(output, port.name) : std::nullopt) {
      pairs.push_back({port.name, std::string(input).replace(input.find('*'), 1, *text)});
    }
  }
  if (pairs.empty()) {
    fail(ErrorCode::invalid_argument, "no output is named \"{}\"; name the output first, from {}", output,
         listing(outputs));
  }
  return pairs;
}

void require_plain(const ir::Port& port, const char* kind) {
  if (port.kind == ir::Port::Kind::tensor && port.width() == 1) return;
  fail(ErrorCode::invalid_argument,
       "{} \"{}\" is a sequence, optional, of strings or of no fixed rank, which a state cannot be; feed it back "
       "yourself",
       kind, port.name);
}

void require_fit(const ir::Graph& graph, const ir::Ports& ports, const Feedback& pair) {
  const ir::Port* port = port_named(ports.inputs, pair.input);
  if (port == nullptr) {
    fail(ErrorCode::invalid_argument,
         R"(there is no input "{}" for output "{}"; the model's inputs, less any with an initializer, are {})",
         pair.input, pair.output, listing(ports.inputs));
  }
  require_plain(*port, "input");
  require_plain(*port_named(ports.outputs, pair.output), "output");
  const ir::Value input = input_named(graph, pair.input);
  const ir::Value output = output_named(graph, pair.output);
  bool fits = input.element() == output.element() && input.rank() == output.rank();
  for (std::int64_t axis = 0; fits && axis < input.rank(); ++axis) {
    const Dim& taken = input.dim(axis);
    const Dim& given = output.dim(axis);
    // The last is a fixed size to which every step adds.
    fits = given.least() <= taken.most() && taken.least() <= given.most() &&
           !(taken.is_constant() && (given - taken).symbol() != nullptr);
  }
  if (fits) return;
  fail(ErrorCode::invalid_argument,
       R"(output "{}" is {}, which input "{}" cannot take, being {}; pair tensors of one type and shape, and leave an )"
       "axis that grows dynamic",
       pair.output, ir::to_string(output.type()), pair.input, ir::to_string(input.type()));
}

/// Those that the user sees, with none left implicit.
ir::Ports spelt_out(const ir::Graph& graph, ir::Ports ports) {
  if (ports.inputs.empty()) {
    for (const ir::Value input : graph.inputs()) ports.inputs.push_back({input.as<ir::op::Input>()->name});
  }
  if (ports.outputs.empty()) {
    for (const ir::Output& output : graph.outputs()) ports.outputs.push_back({output.name});
  }
  std::erase_if(ports.inputs, [](const ir::Port& port) { return port.kind == ir::Port::Kind::run_number; });
  return ports;
}

void add(const Feedback& pair, std::vector<Feedback>& pairs) {
  for (const Feedback& other : pairs) {
    if (other.output == pair.output && other.input == pair.input) return;
    if (other.output != pair.output && other.input != pair.input) continue;
    fail(ErrorCode::invalid_argument, R"("{}" feeds "{}" already, so "{}" cannot feed "{}"; keep one)", other.output,
         other.input, pair.output, pair.input);
  }
  pairs.push_back(pair);
}

}  // namespace

ir::Value input_named(const ir::Graph& graph, const std::string& name) {
  for (const ir::Value input : graph.inputs()) {
    if (input.as<ir::op::Input>()->name == name) return input;
  }
  return {};
}

ir::Value output_named(const ir::Graph& graph, const std::string& name) {
  for (const ir::Output& output : graph.outputs()) {
    if (output.name == name) return output.value;
  }
  return {};
}

std::vector<Feedback> find_feedback(const ir::Graph& graph, const ir::Ports& ports,
                                    const std::map<std::string, std::string>& patterns) {
  if (patterns.empty()) return {};
  const ir::Ports all = spelt_out(graph, ports);
  std::vector<Feedback> pairs;
  for (const auto& [output, input] : patterns) {
    try {
      for (const Feedback& pair : expand(output, input, all.outputs)) {
        require_fit(graph, all, pair);
        add(pair, pairs);
      }
    } catch (const Error& error) {
      rethrow_in(fmt::format("--state {}={}", output, input), error);
    }
  }
  std::sort(pairs.begin(), pairs.end(), [&](const Feedback& a, const Feedback& b) {
    return port_named(all.outputs, a.output) < port_named(all.outputs, b.output);
  });
  set_first_shapes(graph, pairs);
  return pairs;
}

}  // namespace ingot::passes
