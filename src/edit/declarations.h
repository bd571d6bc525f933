// The types and shapes that a model states for its inputs and outputs.
#pragma once

#include "edit/facts.h"

namespace ingot::edit {

/// A dimension that is not fixed is named by its formula.
ValueInfoProto declaration(const std::string& name, const ir::Type& type);
/// Among the inputs, the outputs and `value_info`. Null if none of them gives it a type.
const ValueInfoProto* find_declaration(const GraphProto& graph, const std::string& name);

/// Keeps only the fixed sizes that are known still to hold.
void forget_sizes(std::span<ValueInfoProto> infos, const Facts& facts);

/// Whether that key of `Shapes` names an input or a dimension of one.
bool takes_shape(const GraphProto& graph, const std::string& key);

void refuse_ranges(const Shapes& shapes);
/// Writes these sizes into the inputs, and what follows from them into the outputs. Throws for a range.
void fix_sizes(onnx::Model& model, const Shapes& shapes, const Origin& origin);

/// Each of `axes` is "INPUT:AXIS=NAME". Throws if the model's nodes hold for the old size alone. Returns how many
/// Reshape nodes had that size as the first of their target, and now copy it.
std::size_t free_sizes(onnx::Model& model, const std::vector<std::string>& axes, const Origin& origin);

}  // namespace ingot::edit
