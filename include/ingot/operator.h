// Operators that Ingot lacks, for `BuildOptions::operators` and `LoadOptions::operators`.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include <ingot/network.h>

namespace ingot {

struct TensorType {
  DType type = DType::float32;
  std::vector<std::int64_t> shape;
};

/// Either `compose`, or `shapes` and `host` and perhaps `cuda`. The functions may be called from several threads at
/// once, must depend on nothing but their arguments, and report a failure by throwing.
struct Operator {
  using Inputs = std::vector<Tensor>;
  using Outputs = std::vector<Tensor>;

  /// "domain::Name", or a name alone, which matches in any domain.
  std::string name;
  /// The outputs for inputs of these sizes.
  std::function<std::vector<TensorType>(const std::vector<TensorType>& inputs, const NodeAttributes&)> shapes = {};
  std::function<void(const Inputs&, const Outputs&, const NodeAttributes&)> host = {};
  /// Queues its work on `stream`, a CUstream of the current context. All the tensors are on that GPU.
  std::function<void(const Inputs&, const Outputs&, const NodeAttributes&, void* stream)> cuda = {};
  /// Adds the nodes that stand for one of this operator, and returns their results. The engine then holds those nodes,
  /// and loads without the operator.
  std::function<std::vector<std::string>(Network&, const std::vector<std::string>& inputs, const NodeAttributes&)>
      compose = {};
};

/// The operators of a shared library written with <ingot/plugin.h> or <ingot/plugin_c.h>. It is never unloaded.
INGOT_API std::vector<Operator> load_plugin(const std::string& path);

}  // namespace ingot
