#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "cli/verbs.h"
#include "runtime/engine.h"

namespace ingot::cli {

/// The FILE of a verb, read but not yet planned, so that a mistake in the inputs shows before the slow work.
struct Source {
  Bytes bytes;
  bool is_engine = false;
  BuildOptions options;  ///< From the flags that shape the portable graph.
  runtime::EngineFile contents;

  const runtime::PortableModel& model() const { return contents.model; }
  const ir::Graph& graph() const { return contents.model.graph; }
};

/// Each flag that was given replaces its part of `options`.
BuildOptions options_of(const Arguments& arguments, BuildOptions options = {});
Source open_source(const Arguments& arguments, const Log& log);

/// For the cases in which --shape would have no effect on an engine file.
void refuse_shapes_for_engine(const Source& source);

/// Takes `source.contents`.
std::shared_ptr<const runtime::Engine> make_engine(Source& source, const Arguments& arguments, const Log& log);

/// Of an input of the graph, which may be a part of one of the model's.
const std::string& input_name(const runtime::Engine& engine, std::size_t index);

/// "cuda:0: NVIDIA H100 (sm_90a), fp16"
std::string describe(const runtime::Engine& engine);
/// "float32[2, 16]"
std::string describe(const Tensor& tensor);
/// "fc (MatMul), relu (Relu) and 3 more"
std::string describe(const std::vector<ir::SourceNode>& nodes);

}  // namespace ingot::cli
