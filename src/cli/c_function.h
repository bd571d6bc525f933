// The C source that `emit` writes around an engine.
#pragma once

#include <string>
#include <vector>

#include <ingot/ingot.h>
#include "runtime/engine_file.h"

namespace ingot::cli {

/// `text` with whatever C does not allow in a name replaced.
std::string identifier(const std::string& text);

class CFunction {
 public:
  /// Throws for a model that one such function cannot run.
  CFunction(const runtime::PortableModel& model, std::string name);

  std::string header() const;
  /// `options` are names and values for ingot_options_set.
  std::string source(std::size_t engine_bytes, const runtime::OptionTexts& options) const;
  std::string cmake_lists() const;

 private:
  struct Parameter {
    std::string declaration;
    std::string meaning;
  };

  std::string unique(const std::string& text);
  void add_input(const TensorInfo& info);
  void add_output(const TensorInfo& info, bool is_sized_by_data);
  std::string prototype() const;

  std::string name_;
  std::vector<std::string> taken_;
  std::map<std::string, std::string> sizes_;  // From a dimension's name to its parameter's.
  std::vector<Parameter> parameters_;
  std::string inputs_;  // Rows of the source's two tables.
  std::string outputs_;
};

}  // namespace ingot::cli
