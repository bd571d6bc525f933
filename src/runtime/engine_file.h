#pragma once

#include <map>
#include <string>
#include <vector>

#include <ingot/operator.h>
#include "base/files.h"
#include "ir/graph.h"
#include "ir/ports.h"
#include "passes/pipeline.h"
#include "passes/state.h"
#include "runtime/engine_file_layout.h"

namespace ingot::runtime {

/// Names and values; see runtime/options.h.
using OptionTexts = std::vector<std::pair<std::string, std::string>>;

/// All that is known of a model before a device is named.
struct PortableModel {
  ir::Graph graph;
  passes::Precision precision = passes::Precision::fp32;
  std::map<std::string, std::string> metadata;
  std::vector<std::string> remarks;
  ir::Ports ports;
  std::vector<passes::State> states;  ///< The graph's last inputs and outputs, which have no ports.
  OptionTexts options;                ///< Those that it was built with.
};

/// Entries of a plan::Store: the tuner's answers and the compiled kernels.
using StoredEntries = std::map<std::string, std::string>;

struct EngineFile {
  PortableModel model;  ///< Its constants refer to the mapped file.
  StoredEntries entries;
  std::string built_for;  ///< The devices that the entries were made for, a line each.
};

bool is_engine_file(const Bytes& file);

/// Verifies the checksums. `path` is for messages.
EngineFile read_engine_file(const Bytes& file, const std::string& path, const std::vector<Operator>& operators = {});

void write_engine_file(const ByteSink& write, const PortableModel& model, const StoredEntries& entries,
                       const std::string& built_for);

}  // namespace ingot::runtime
