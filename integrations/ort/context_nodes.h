// EPContext nodes: ONNX Runtime's way to keep a compiled subgraph in a model. Ingot's holds an engine file, or names
// one beside the model. Its inputs and outputs are the engine's, in order.
#pragma once

#include "ort/engines.h"

namespace ingot::ort {

/// Whether it is an EPContext node that Ingot wrote.
bool is_context_node(const onnx::NodeProto& node);

/// `model_path` is empty for a model that came from memory.
EnginePointer load_context_node(const onnx::NodeProto& node, const std::string& model_path, const Options& options,
                                const Log& log);

/// The node that stands for `fused`, whose inputs and outputs go by `inputs` and `outputs`.
Owned<OrtNode> make_context_node(const runtime::Engine& engine, const OrtNode* fused,
                                 const std::vector<std::string>& inputs, const std::vector<std::string>& outputs,
                                 const std::string& model_path, const Options& options);

}  // namespace ingot::ort
