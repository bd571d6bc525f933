#include "base/error.h"
#include "cli/console.h"
#include "cli/cutting.h"
#include "cli/destination.h"
#include "cli/source.h"
#include "edit/declarations.h"

namespace ingot::cli {
namespace {

std::string describe(const onnx::ValueInfoProto& info) {
  std::vector<std::string> sizes;
  if (!info.type || !info.type->tensor || !info.type->tensor->shape) return '"' + info.name + '"';
  for (const onnx::DimensionProto& dim : info.type->tensor->shape->dims) {
    sizes.push_back(dim.value ? std::to_string(*dim.value) : dim.param.empty() ? "?" : dim.param);
  }
  return fmt::format(R"("{}" [{}])", info.name, joined(sizes));
}

}  // namespace

Status extract(const Arguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  if (arguments.first_tensors.empty() && arguments.last_tensors.empty()) {
    fail(ErrorCode::invalid_argument, "say where to cut {}, with --inputs NAME, --outputs NAME or both",
         arguments.file);
  }
  const BuildOptions options = options_of(arguments);
  edit::refuse_ranges(options.shapes);
  const Bytes file = map_model(arguments);
  check_destination("-o", arguments.output, arguments);
  ModelPart part = read_part(file, arguments, options);
  std::erase_if(part.options.shapes, [&](const auto& entry) { return !options.shapes.contains(entry.first); });
  edit::fix_sizes(part.model, part.options.shapes, origin_of(arguments, options));

  const onnx::GraphProto& graph = *part.model.graph;
  const edit::NameSet constants = edit::initializer_names(graph);
  std::vector<std::string> remarks{counted(count_nodes(part.model), "node", "nodes")};
  for (const onnx::ValueInfoProto& input : graph.inputs) {
    if (!constants.contains(input.name)) remarks.push_back("input " + describe(input));
  }
  for (const onnx::ValueInfoProto& output : graph.outputs) {
    remarks.push_back("output " + describe(output) + (output.type ? "" : ", whose type is not known"));
  }
  for (const onnx::ValueInfoProto& output : graph.outputs) {
    if (output.type) continue;
    console_log().warning(fmt::format(
        R"(ONNX's checker will refuse the file, since output "{}" has no type; state it in the model's value_info, or )"
        "make the nodes before it known with --plugin",
        output.name));
  }
  save_edited(std::move(part.model), arguments, remarks, start);
  return Status::done;
}

}  // namespace ingot::cli
