#include "ort/engines.h"

#include <filesystem>

#include "base/hash.h"
#include "onnx/save.h"
#include "runtime/open.h"
#include "runtime/options.h"
#include "runtime/prepare.h"

namespace ingot::ort {
namespace {

/// The folder is made if it is missing.
std::string path_in(const std::string& folder, const std::string& name) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) fail(ErrorCode::invalid_argument, "cannot create {}: {}", folder, error.message());
  return std::filesystem::path(folder) / name;
}

BuildOptions options_for(const Part& part, const Options& options) {
  BuildOptions chosen = options.build;
  chosen.shapes = part.shapes;
  return chosen;
}

/// A name for all that the part's engine depends on: its nodes, its weights, the options and Ingot's version.
std::string digest_of(const Part& part, const Options& options) {
  onnx::Model outline = part.model;
  std::string text = fmt::format("{}\n{}\n{}\n", version(), options.build.device, options.build.precision);
  for (const auto& [name, value] : runtime::record_options(options_for(part, options))) {
    text += fmt::format("{} {}\n", name, value);
  }
  for (onnx::TensorProto* tensor : onnx::tensors_in(outline)) {
    if (tensor->raw_data) text += digest(tensor->raw_data->text());
    tensor->raw_data.reset();
  }
  return digest(text + onnx::write_model(outline));
}

EnginePointer build(Part part, const Options& options, const Log& log) {
  for (onnx::TensorProto* tensor : onnx::tensors_in(part.model)) {
    if (tensor->raw_data) tensor->raw_data = runtime::copy_of(tensor->raw_data->data);
  }
  const BuildOptions chosen = options_for(part, options);
  runtime::Draft draft = runtime::draft_model(part.model, "", chosen, log);
  part = {};
  return runtime::Engine::create({.model = runtime::finish_draft(std::move(draft), chosen, log)},
                                 {.device = chosen.device, .log = log, .threads = chosen.threads});
}

EnginePointer from_cache(const std::string& path, const Options& options, const Log& log) {
  if (std::error_code ignored; !std::filesystem::exists(path, ignored)) return nullptr;
  try {
    EnginePointer engine = load_engine(map_file(path), path, options, log);
    log.progress(fmt::format("took the engine from {}", path));
    return engine;
  } catch (const Error& error) {
    if (error.code() != ErrorCode::invalid_model) throw;
    log.warning(fmt::format("building a cached engine again: {}", error.what()));
    return nullptr;
  }
}

}  // namespace

EnginePointer engine_for(Part part, const Options& options, const Log& log) {
  const bool is_named = !options.dump_subgraphs.empty() || !options.engine_cache.empty();
  const std::string name = is_named ? digest_of(part, options) : "";
  if (!options.dump_subgraphs.empty()) {
    const std::string path = path_in(options.dump_subgraphs, name + ".onnx");
    onnx::save_model(part.model, "", path);
    log.progress(fmt::format("wrote a subgraph of {} nodes to {}", part.model.graph->nodes.size(), path));
  }
  if (options.engine_cache.empty()) return build(std::move(part), options, log);

  const std::string file = name + ".ingot";
  EnginePointer engine = from_cache(std::filesystem::path(options.engine_cache) / file, options, log);
  if (engine && engine->plan().answers_missed == 0) return engine;
  if (!engine) engine = build(std::move(part), options, log);
  try {
    engine->save(path_in(options.engine_cache, file));
  } catch (const Error& error) {
    log.warning(fmt::format("the engine is not cached: {}", error.what()));
  }
  return engine;
}

EnginePointer load_engine(const Bytes& file, const std::string& path, const Options& options, const Log& log) {
  if (!runtime::is_engine_file(file)) fail(ErrorCode::invalid_model, "{} is not an Ingot engine", path);
  runtime::EngineFile contents = runtime::read_engine_file(file, path);
  const std::string_view precision = passes::name_of(contents.model.precision);
  if (options.build.precision != "fp32" && options.build.precision != precision) {
    log.warning(fmt::format("an EPContext model stays in {}, which it was made in, and does not become {}", precision,
                            options.build.precision));
  }
  return runtime::Engine::create(std::move(contents),
                                 {.device = options.build.device, .log = log, .threads = options.build.threads});
}

}  // namespace ingot::ort
