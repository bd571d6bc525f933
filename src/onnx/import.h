#pragma once

#include <functional>
#include <map>
#include <string>

#include <ingot/operator.h>
#include "base/files.h"
#include "base/log.h"
#include "ir/evaluator.h"
#include "ir/ports.h"

namespace ingot::onnx {

struct Model;
struct NodeProto;

/// Hears of each node that could not be converted, in subgraphs too. An import may still succeed after that.
using FailureListener = std::function<void(const NodeProto&, const Error&)>;

struct ImportOptions {
  /// As `BuildOptions::shapes`. Every dimension of an imported Input is a constant or a bare symbol.
  std::map<std::string, std::string> shapes = {};
  Log log{};
  std::vector<ingot::Operator> operators = {};
  FailureListener on_failure = {};
};

struct Imported {
  ir::Graph graph;
  std::map<std::string, std::string> metadata;
  ir::Ports ports;
};

/// Reads a model and converts it. `path` names it in messages and locates external data; it is empty for a model that
/// came from memory. Constants may refer to `file`, whose owner they hold.
Imported import_model(const Bytes& file, const std::string& path, const ImportOptions& options,
                      const ir::Evaluator& evaluator);
/// The same for a model that has been read or made already.
Imported import_model(const Model& model, const std::string& path, const ImportOptions& options,
                      const ir::Evaluator& evaluator);

/// For a tool that edits a model, and needs the types and shapes of its tensors.
struct Surveyed {
  ir::Graph graph;  ///< Has no outputs.
  /// The main graph's tensors of numbers that have a rank and that an output depends on, without the initializers.
  std::map<std::string, ir::Value, std::less<>> values;
};

Surveyed survey_model(const Model& model, const std::string& path, const ImportOptions& options,
                      const ir::Evaluator& evaluator);

}  // namespace ingot::onnx
