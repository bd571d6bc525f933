#include "onnx/import.h"

#include <algorithm>

#include "ir/rewrite.h"
#include "onnx/errors.h"
#include "onnx/interface.h"

namespace ingot::onnx {
namespace {

void drop_if_plain(std::vector<ir::Port>& ports) {
  const auto is_plain = [](const ir::Port& port) { return port.kind == Kind::tensor && port.width() == 1; };
  if (std::all_of(ports.begin(), ports.end(), is_plain)) ports.clear();
}

struct Conversion {
  Conversion(const Model& model, const std::string& path, const ImportOptions& options, const ir::Evaluator& evaluator)
      // Opsets came with IR version 3.
      : scope{.opset = default_opset(model.opsets, model.ir_version < 3 ? 1 : 0)},
        importer(model, path, evaluator, options.operators) {
    if (model.graph->outputs.empty()) invalid("the graph has no outputs");
    importer.on_failure = options.on_failure;
    scope.add_initializers(*model.graph);
    inputs = add_inputs(model, options, importer, scope);
    outputs = importer.convert(*model.graph, scope);
    if (!importer.refusals.empty()) unsupported("{}", importer.refusals.to_string());
  }

  Scope scope;
  Importer importer;
  std::vector<ir::Port> inputs;
  Items outputs;
};

Imported imported_from(const Model& model, Conversion& done) {
  ir::Ports ports{.inputs = std::move(done.inputs)};
  if (done.importer.counts_runs()) ports.inputs.push_back({.name = "run number", .kind = Kind::run_number});
  for (std::size_t i = 0; i < done.outputs.size(); ++i) {
    ports.outputs.push_back(add_output(done.importer.graph(), model.graph->outputs[i].name, done.outputs[i]));
  }
  drop_if_plain(ports.inputs);
  drop_if_plain(ports.outputs);
  Imported imported{.graph = without_dead_nodes(done.importer.graph()), .ports = std::move(ports)};
  for (const Entry& entry : model.metadata) imported.metadata[entry.key] = entry.value;
  return imported;
}

Surveyed surveyed_from(const Model& /*model*/, Conversion& done) {
  Surveyed surveyed{.graph = std::move(done.importer.graph())};
  for (const auto& [name, binding] : done.scope.names) {
    const Item& item = binding.item;
    if (item && item.kind == Kind::tensor && !item.table && !item.present) surveyed.values.emplace(name, item.elements);
  }
  return surveyed;
}

std::string_view verdict(ErrorCode code, const ImportOptions& options) {
  if (code == ErrorCode::unsupported) {
    return "\nThe model may be valid, but this is unsupported: change or replace those parts, and export it again.";
  }
  if (code != ErrorCode::invalid_model) return "";
  return options.shapes.empty() ? "\nThe model is invalid: repair it, or export it again."
                                : "\nThe model is invalid with these shapes: check --shape, or export it again.";
}

template <class Result>
Result convert(const Model& model, const std::string& path, const ImportOptions& options,
               const ir::Evaluator& evaluator, Result (*finish)(const Model&, Conversion&)) {
  try {
    if (!model.graph) invalid("it has no graph");
    Conversion done(model, path, options, evaluator);
    return finish(model, done);
  } catch (const Error& error) {
    fail(error.code(), "{}: {}{}", path.empty() ? "the model" : path, error.what(), verdict(error.code(), options));
  }
}

}  // namespace

Imported import_model(const Model& model, const std::string& path, const ImportOptions& options,
                      const ir::Evaluator& evaluator) {
  return convert(model, path, options, evaluator, imported_from);
}

Surveyed survey_model(const Model& model, const std::string& path, const ImportOptions& options,
                      const ir::Evaluator& evaluator) {
  return convert(model, path, options, evaluator, surveyed_from);
}

Imported import_model(const Bytes& file, const std::string& path, const ImportOptions& options,
                      const ir::Evaluator& evaluator) {
  return import_model(read_model(file, path), path, options, evaluator);
}

}  // namespace ingot::onnx
