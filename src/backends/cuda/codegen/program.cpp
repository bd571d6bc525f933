#include "backends/cuda/codegen/program.h"

#include <algorithm>

#include "backends/cuda/codegen/types.h"
#include "base/dtype.h"
#include "base/error.h"
#include "ir/traits.h"
#include "plan/region.h"

namespace ingot::cuda {
namespace {

// Half of what an int holds leaves room for the padding and the idle threads past a tensor's end.
constexpr std::int64_t kMostNarrowElements = std::int64_t{1} << 30;

bool needs_wide_indices(const ir::Graph& graph) {
  return std::any_of(graph.nodes().begin(), graph.nodes().end(), [](const ir::Node* node) {
    return std::any_of(node->results.begin(), node->results.end(),
                       [](const ir::Type& type) { return product(type.shape).most() > kMostNarrowElements; });
  });
}

/// The statements that replace the host's bounds in `p` by the true sizes.
std::string read_counts(const ir::Graph& graph, const SymbolNames& counts, const Dim& blocks, Code& code) {
  std::string text = "  Parameters p = given;\n  follow_previous_kernel();\n";
  std::map<std::string, std::string> variables;
  for (const ir::Node* node : graph.nodes()) {
    const auto* read = node->as<ir::op::ReadDim>();
    if (read == nullptr) continue;
    const auto operand =
        std::find(graph.inputs().begin(), graph.inputs().end(), node->inputs[0]) - graph.inputs().begin();
    text += fmt::format("  const long long count{0} = *p.x{0};\n", operand);
    variables[read->symbol.symbol()->name] = fmt::format("count{}", operand);
  }
  const auto source = [&](const Dim& dim) {
    return to_source(dim, counts, [&](const Dim& leaf) {
      return mentions(leaf, counts) ? variables.at(leaf.symbol()->name) : code.size(leaf);
    });
  };
  const Shape fields = code.size_fields();
  for (std::size_t field = 0; field < fields.size(); ++field) {
    if (mentions(fields[field], counts)) text += fmt::format("  p.size{} = {};\n", field, source(fields[field]));
  }
  Dim elements = 0;
  for (const ir::Output& output : graph.outputs()) elements = elements + output.value.size();
  text += fmt::format("  if ({} == 0) return;\n", source(elements));
  if (blocks != 0) text += fmt::format("  if (blockIdx.x >= {}) return;\n", source(blocks));
  return text;
}

}  // namespace

// An integer on the way could come out differently by a whole step. So could a code, which is allowed where the order
// of a sum already moves it.
bool is_low_precision(const ir::Graph& graph) {
  const auto holds = [&](const auto& test) { return std::any_of(graph.nodes().begin(), graph.nodes().end(), test); };
  const auto any_result = [&](const auto& test) {
    return std::any_of(graph.outputs().begin(), graph.outputs().end(),
                       [&](const ir::Output& output) { return test(output.value); });
  };
  const auto reads_halves = [](const ir::Node* node) {
    return node->is<ir::op::Input>() && is_half(node->result().element());
  };
  const auto averages = [](const ir::Node* node) {
    return node->is<ir::op::Reduce>() && node->as<ir::op::Reduce>()->reduction == ir::Reduction::mean;
  };
  const bool has_loose_codes = holds([](const ir::Node* node) { return ir::is_quantised(node->op); }) ||
                               (holds(averages) && holds(reads_halves));
  const auto is_exact = [&](ir::Value result) {
    return !is_half(result.element()) && !(has_loose_codes && result.node().is(ir::Fn::quantize));
  };
  return !any_result(is_exact) && !holds([&](const ir::Node* node) {
    if (node->is(ir::Fn::quantize)) return !any_result([&](ir::Value result) { return &result.node() == node; });
    return node->is(ir::Fn::floor) || node->is(ir::Fn::ceil) || node->is(ir::Fn::round) ||
           (node->is(ir::Fn::cast) && !is_float(node->results[0].element));
  });
}

Program make_program(const ir::Graph& graph, Code code, const std::string& header, const Dim& blocks, int threads,
                     KernelTraits traits) {
  const SymbolNames counts = plan::counts_in(graph);
  const std::string start = counts.empty() ? "" : read_counts(graph, counts, blocks, code);
  std::string fields;
  for (std::size_t index = 0; index < graph.inputs().size(); ++index) {
    fields += fmt::format("  const {}* x{};\n", storage_type(graph.inputs()[index].element()), index);
  }
  for (std::size_t index = 0; index < graph.outputs().size(); ++index) {
    fields += fmt::format("  {}* {};\n", storage_type(graph.outputs()[index].value.element()), result_name(index));
  }
  fields +=
      fmt::format("  long long* error;\n  long long label;\n  void* workspace;\n  long long pass[{}];\n", kPassNumbers);
  for (std::size_t index = 0; index < code.size_fields().size(); ++index)
    fields += fmt::format("  long long size{};\n", index);

  std::string attributes =
      fmt::format("__launch_bounds__({}{})", threads, traits.resident > 0 ? fmt::format(", {}", traits.resident) : "");
  if (traits.cluster > 1) attributes += fmt::format(" __cluster_dims__({})", traits.cluster);
  const std::string maps =
      traits.maps > 0 ? fmt::format(", const __grid_constant__ TensorMaps<{}> maps", traits.maps) : "";
  const std::string text = fmt::format(
      "#include \"counts.cuh\"\n#include \"{0}\"\nusing namespace ingot;\nusing namespace counts;\n"
      "using index_t = {1};\nusing uindex_t = unsigned {1};\n"
      "struct Parameters {{\n{2}}};\n"
      "extern \"C\" __global__ void {3} region(const Parameters {6}{5}) {{\n{4}}}\n",
      header, needs_wide_indices(graph) ? "long long" : "int", fields, attributes, start + code.body(), maps,
      counts.empty() ? "p" : "given");
  return {.source = {text, is_low_precision(graph)}, .sizes = code.size_fields(), .blocks = blocks, .threads = threads};
}

std::string result_name(std::size_t index) { return index == 0 ? "y" : fmt::format("y{}", index); }

Index start_threads(Code& code, const Dim& count, int threads) {
  const std::string thread = code.let("index_t", fmt::format("index_t(blockIdx.x) * {} + threadIdx.x", threads));
  code.line("follow_previous_kernel();");
  code.line(fmt::format("if ({} >= {}) return;", thread, code.text(Index(count))));
  return code.variable(thread, count);
}

}  // namespace ingot::cuda
