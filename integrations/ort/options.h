#pragma once

#include <map>
#include <set>
#include <string>

#include <ingot/ingot.h>

namespace ingot::ort {

/// What a session asks of the provider. docs/onnxruntime.md describes each.
struct Options {
  BuildOptions build;  ///< Its shapes are those of the whole model.
  /// Whether they are meant for several models, as the variable is, so that they may name what this one lacks.
  bool shapes_are_shared = false;
  std::size_t min_subgraph_size = 1;
  std::set<std::string> exclude_operators;
  std::string engine_cache;
  std::string dump_subgraphs;

  // ONNX Runtime's own settings for EPContext models.
  bool writes_context = false;
  bool embeds_context = false;
  std::string context_path;
  std::string context_prefix;
};

/// `entries` are all of the session's. `gpu` is that of the provider's device, or -1 for the host.
Options read_options(const std::map<std::string, std::string>& entries, int gpu);

}  // namespace ingot::ort
