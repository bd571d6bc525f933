// From a subgraph to its engine, through the engine cache.
#pragma once

#include "ort/boundary.h"
#include "runtime/engine.h"

namespace ingot::ort {

using EnginePointer = std::shared_ptr<const runtime::Engine>;

/// It also dumps the part, if that is asked for. The engine does not refer to ONNX Runtime's memory.
EnginePointer engine_for(Part part, const Options& options, const Log& log);

EnginePointer load_engine(const Bytes& file, const std::string& path, const Options& options, const Log& log);

}  // namespace ingot::ort
