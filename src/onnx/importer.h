// Walks a model's graph, subgraphs and functions, and hands each node to its operator. Operators see it through
// onnx/node.h.
#pragma once

#include <list>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>

#include "onnx/custom.h"
#include "onnx/external_data.h"
#include "onnx/frame.h"
#include "onnx/functions.h"
#include "onnx/import.h"
#include "onnx/order.h"
#include "onnx/refusals.h"
#include "onnx/symbol_names.h"

namespace ingot::onnx {

class Node;

using Attributes = std::map<std::string_view, const AttributeProto*>;

/// What a name stands for. With nothing set, an optional input that was left out.
struct Binding {
  Item item;
  /// An initializer is read when it is first used.
  const TensorProto* dense = nullptr;
  const SparseTensorProto* sparse = nullptr;
  /// It comes from something unsupported, so the nodes that read it cannot be tried.
  bool refused = false;
};

/// The names of one graph or of one call of a function.
struct Scope {
  const Scope* outer = nullptr;
  std::int64_t opset = 0;  ///< Of the default domain; 0 if there is none.
  std::string prefix;      ///< For the names of nodes: the calls that led here.
  Attributes arguments;    ///< Those of the call.
  std::unordered_map<std::string_view, Binding> names;

  const Binding* find(std::string_view name) const;
  void add_initializers(const GraphProto& graph);
  /// With no names of its own yet.
  Scope inner() const { return {.outer = this, .opset = opset, .prefix = prefix, .arguments = arguments}; }
};

/// The axes of a loop's states that change their sizes: the state, its rank and the axis.
using VaryingAxes = std::set<std::tuple<std::size_t, std::int64_t, std::int64_t>>;

class Importer {
 public:
  /// How many decisions may be open at once. Each doubles the nodes that depend on it.
  static constexpr int kMostForks = 5;

  /// Makes a frame the current one while it lives.
  class Inside {
   public:
    Inside(Importer& importer, Frame& frame, int forks = 0);
    Inside(const Inside&) = delete;
    Inside& operator=(const Inside&) = delete;
    ~Inside();

   private:
    Importer& importer_;
    Frame* frame_;
    int forks_;
  };

  Importer(const Model& model, const std::string& path, const ir::Evaluator& evaluator, CustomOperators custom = {});

  /// Converts the graph's nodes and returns its outputs, with an empty item for each that was refused.
  Items convert(const GraphProto& body, Scope& scope);
  Items convert(const std::vector<NodeProto>& nodes, const std::vector<std::string_view>& outputs, Scope& scope);

  /// Converts the graph of a model that was made for the node `caller`, in that node's place.
  Items call_model(Model body, const Items& inputs, const std::string& caller);

  Frame& frame() const { return *frame_; }
  ir::Graph& graph() const { return frame_->graph; }
  std::unique_ptr<Frame> inner_frame() const { return std::make_unique<Frame>(evaluator_, *frame_); }
  ir::Value local(ir::Value x) const { return frame_->local(x); }

  /// For a boolean of one element on which a rank depends. Unless it is known, this gives up the current node, which is
  /// then converted for both values, together with the nodes that depend on it. It returns nothing if that would make
  /// the graph too large.
  std::optional<bool> decide(ir::Value condition) const;

  /// Reads an integer of one element at run time as a new symbol, which is named after `range.name`.
  Dim read_dim(ir::Value x, Symbol range);
  Dim read_count(ir::Value x, const std::string& name, const Dim& bound);
  /// Makes it an error if a boolean of one element is false. That may take reading it at run time.
  void require(ir::Value holds, const std::string& reason);
  /// A new symbol for a size.
  Dim fresh_size(std::string_view hint, std::int64_t usual);
  /// A new symbol for a size that equals one of these.
  Dim fresh_dim(std::string_view hint, const Shape& candidates);
  /// A tensor with the rank and the sizes that it is expected to have. If it has others, that is an error.
  Item ranked(const Item& tensor, const Ints& sizes);

  /// The int64 scalars that tell this execution of a node from all its others: the numbers of the run and of the
  /// passes.
  ir::Values occasion();
  bool counts_runs() const { return static_cast<bool>(run_number_); }

  ExternalData external;
  SymbolNames symbol_names;
  Refusals refusals;
  FailureListener on_failure;
  /// Hears of each Reshape whose target is known, and of the shape that it gives.
  std::function<void(const Node&, const Shape& target, const Shape& result)> on_reshape;
  /// What is known of each loop from earlier conversions, without which nested loops would take exponential time.
  std::map<const void*, VaryingAxes> varying_axes;

 private:
  using Nodes = std::span<const NodeProto* const>;
  using Names = std::vector<std::string_view>;

  Items convert_nodes(Nodes nodes, const Order& order, const Names& outputs, Scope& scope);
  /// Returns the condition instead, if the node asks for a decision.
  ir::Value convert_node(const NodeProto& node, const Order& order, Scope& scope);
  Items fork(ir::Value condition, Nodes nodes, const Order& order, const Names& outputs, Scope& scope);
  Items call(const FunctionProto& function, const NodeProto& node, const Scope& scope);
  Items try_operator(const NodeProto& node, const Scope& scope, const Order& order);
  Items apply_operator(const NodeProto& node, const Scope& scope, const Order& order);
  Items outputs_of(const Names& names, const Scope& scope);
  Item load(const Binding& binding);

  const ir::Evaluator& evaluator_;
  Functions functions_;
  CustomOperators custom_;
  std::list<Model> called_models_;
  int call_depth_ = 0;
  std::shared_ptr<std::vector<ir::SourceNode>> sources_;
  Frame root_;
  Frame* frame_ = &root_;
  /// These are in the root frame.
  std::unordered_map<const TensorProto*, Item> initializers_;
  ir::Value run_number_;
  int forks_ = 0;
};

/// Whether none is empty.
bool all_given(const Items& items);

/// The version of the default domain among `opsets`, or `otherwise`. Throws if it is newer than Ingot.
std::int64_t default_opset(const std::vector<OpsetProto>& opsets, std::int64_t otherwise);

/// Holds a value, at the least size that it can have, to the limits in onnx/tensors.h.
void check_limits(const ir::Type& type);

}  // namespace ingot::onnx
