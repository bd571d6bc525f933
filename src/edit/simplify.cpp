#include "edit/simplify.h"

#include <algorithm>

#include "base/error.h"
#include "edit/declarations.h"
#include "edit/rewrites.h"
#include "onnx/save.h"

namespace ingot::edit {
namespace {

// Folding may add this much to the constants.
constexpr double kRoomShare = 0.1;
constexpr double kRoomBytes = 1 << 20;
/// Before it, operands broadcast by other rules.
constexpr std::int64_t kLeastOpsetForMerging = 7;

constexpr std::array kMerges{
    drop_neutral_operand, fix_reshape_target, merge_reshapes, merge_transposes, merge_slices,
    merge_concats,        absorb_unsqueeze,   absorb_padding, make_gemm,        fold_into_convolution};

/// Nodes are merged only once nothing folds, since until then a tensor seems to have more readers than it will.
enum class Stage : std::uint8_t { folding, merging };

void sweep(GraphProto& graph, Stage stage, Survey& known, Workshop& workshop, const Editor* outer) {
  Editor editor(graph, known.graphs[&graph], workshop, outer);
  Repeats repeats;
  for (NodeProto& node : graph.nodes) {
    if (node.outputs.empty() || is_any(&node, {"Identity"})) continue;
    editor.look_through_identities(node);
    if (inline_branch(editor, node)) continue;
    for_each_subgraph(node, [&](GraphProto& inner) { sweep(inner, stage, known, workshop, &editor); });
    if (stage == Stage::folding) {
      if (!repeats.merge(editor, node)) fold_constants(editor, node);
    } else if (has_input(node, 0)) {
      for (const auto merge : kMerges) {
        if (merge(editor, node)) break;
      }
    }
  }
  editor.finish();
}

double constant_bytes(onnx::Model& model) {
  double bytes = 0;
  for (const TensorProto* tensor : onnx::tensors_in(model)) bytes += bytes_of(*tensor);
  return bytes;
}

/// Inner graphs come first, since what they no longer read may go too.
void tidy(GraphProto& graph) {
  for (NodeProto& node : graph.nodes) for_each_subgraph(node, tidy);
  prune(graph);
  remove_identities(graph);
  prune(graph);
}

bool rewrite(onnx::Model& model, const Origin& origin, double most_bytes) {
  Survey known = survey(model, origin, Defaults::may_change);
  if (known.fault) {
    fail(ErrorCode::invalid_model, "{}\nThe model is invalid: repair it, check any --shape, or export it again.",
         known.fault->what());
  }
  Workshop workshop(model, origin);
  workshop.room = most_bytes - constant_bytes(model);
  sweep(*model.graph, Stage::folding, known, workshop, nullptr);
  if (!workshop.has_changed && workshop.opset >= kLeastOpsetForMerging) {
    sweep(*model.graph, Stage::merging, known, workshop, nullptr);
  }
  return workshop.has_changed;
}

}  // namespace

std::vector<std::string> simplify(onnx::Model& model, const Origin& origin, const Shapes& shapes,
                                  const std::vector<std::string>& free_axes) {
  check_editable(model);
  allow_initializers(model);
  GraphProto& graph = *model.graph;
  Names names(graph);
  remove_shadows(graph, names);
  tidy(graph);

  std::vector<std::string> remarks;
  if (const std::size_t count = free_sizes(model, free_axes, origin)) {
    remarks.push_back(fmt::format("Reshape nodes that now take their first size from their operand: {}", count));
  }
  fix_sizes(model, shapes, origin);
  const double most_bytes = constant_bytes(model) * (1 + kRoomShare) + kRoomBytes;
  while (rewrite(model, origin, most_bytes)) {
  }

  if (const std::size_t count = count_defaults(graph)) {
    remarks.push_back(fmt::format("initializers that are inputs too, and so were not folded: {}", count));
  }
  return remarks;
}

}  // namespace ingot::edit
