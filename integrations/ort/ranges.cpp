#include "ort/ranges.h"

#include <algorithm>
#include <optional>
#include <sstream>

#include "base/error.h"

namespace ingot::ort {
namespace {

/// A line for each range: its three sizes, the number of axes that it holds for, an input and an axis for each of
/// those, and its name.
constexpr const char* kKey = "ingot.ort.ranges";

std::string entry_text(const Symbol& range) { return fmt::format("{}={}", range.name, range_text(range)); }

}  // namespace

std::string range_text(const Symbol& range) {
  return range.least == range.most ? std::to_string(range.least)
                                   : fmt::format("{}..{}..{}", range.least, range.usual, range.most);
}

void record_ranges(onnx::Model& model, const Ranges& ranges) {
  std::string lines;
  for (const auto& [name, range] : ranges) {
    std::string places;
    int count = 0;
    for (std::size_t input = 0; input < model.graph->inputs.size(); ++input) {
      const std::vector<onnx::DimensionProto>& dims = model.graph->inputs[input].type->tensor->shape->dims;
      for (std::size_t axis = 0; axis < dims.size(); ++axis) {
        if (dims[axis].param != name) continue;
        places += fmt::format(" {} {}", input, axis);
        ++count;
      }
    }
    lines += fmt::format("{} {} {} {}{} {}\n", range.least, range.usual, range.most, count, places, name);
  }
  if (!lines.empty()) model.metadata.push_back({.key = kKey, .value = lines});
}

std::string explain_refusal(const std::string& message, const std::map<std::string, std::string>& metadata,
                            const std::vector<Tensor>& inputs, bool is_from_context) {
  const auto recorded = metadata.find(kKey);
  if (recorded == metadata.end()) return message;
  std::string faults;
  std::string remedy;
  std::istringstream lines(recorded->second);
  Symbol stated;
  for (int count = 0; lines >> stated.least >> stated.usual >> stated.most >> count;) {
    std::optional<std::int64_t> outside;
    for (std::size_t input = 0, axis = 0; count > 0 && lines >> input >> axis; --count) {
      if (input >= inputs.size() || axis >= inputs[input].shape().size()) continue;
      const std::int64_t size = inputs[input].shape()[axis];
      if (size < stated.least || size > stated.most) outside = size;
    }
    std::getline(lines.ignore(), stated.name);
    Symbol wider = stated;
    if (outside) {
      wider.least = std::min(wider.least, *outside);
      wider.most = std::max(wider.most, *outside);
      faults += fmt::format("{}{} is {}, but the option shapes has {}", faults.empty() ? "" : "; ", stated.name,
                            *outside, entry_text(stated));
    }
    remedy += (remedy.empty() ? "" : ",") + entry_text(wider);
  }
  // A subgraph may see only a size that follows from a stated one.
  if (faults.empty()) return fmt::format(R"({} (the option shapes is "{}"))", message, remedy);
  return fmt::format(R"({}. Make {} with shapes (or INGOT_SHAPES) set to "{}")", faults,
                     is_from_context ? "the EPContext model again, from the original," : "the session", remedy);
}

}  // namespace ingot::ort
