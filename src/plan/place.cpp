#include "plan/place.h"

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "base/error.h"
#include "ir/builder.h"
#include "ir/custom.h"
#include "ir/nested.h"
#include "ir/text.h"
#include "plan/counts.h"

namespace ingot::plan {
namespace {

using ir::Node;
using ir::Value;
namespace op = ir::op;

bool is_source(const Node& node) { return node.is<op::Input>() || node.is<op::Constant>(); }

/// A nested node takes such an operand from the symbols, so that it need not wait for the device to compute it.
bool is_dimensions(Value value) {
  return value.as<op::Iota>() == nullptr && !is_source(value.node()) && contents(value);
}

/// By node id, whether a stage has to compute it.
std::vector<bool> computed_nodes(const ir::Graph& graph) {
  std::vector<bool> computed(graph.nodes().size());
  for (const ir::Output& output : graph.outputs()) computed[output.value.node().id] = true;
  for (std::size_t id = computed.size(); id-- > 0;) {
    const Node& node = *graph.nodes()[id];
    if (node.results.empty() || !is_dimensions(node.result())) computed[id] = true;
    if (!computed[id]) continue;
    for (const Value input : node.inputs) {
      if (!ir::is_nested(node.op)) computed[input.node().id] = true;
    }
  }
  return computed;
}

class Placement {
 public:
  Placement(const ir::Graph& graph, const PlanOptions& options, Plan& plan)
      : graph_(graph), options_(options), plan_(plan), policy_(graph), stage_of_(graph.nodes().size(), 0) {}

  std::vector<ir::Graph> run() {
    for (const Value input : graph_.inputs()) {
      plan_.input_slots.push_back(slots_[input.id()] = add_slot(input));
    }
    const std::vector<bool> computed = computed_nodes(graph_);
    for (const Node* node : graph_.nodes()) {
      if (node->is<op::ReadDim>()) {
        add_symbol(*node);
      } else if (!is_source(*node) && computed[node->id]) {
        add_node(*node);
      }
    }
    for (const ir::Output& output : graph_.outputs()) add_output(output.value);
    for (const Check& check : graph_.checks) add_check(check);
    read_needed_counts();
    if (options_.forbids_fallback && !plan_.fallbacks.empty()) refuse_fallbacks();
    return finish();
  }

 private:
  struct Piece {
    ir::Graph graph;
    std::unordered_map<std::size_t, Value> values;  // By their ids in the whole graph.
    bool is_nested = false;
  };

  std::size_t backend_for(const Node& node) {
    for (std::size_t index = 0;; ++index) {
      while (index == plan_.backends.size()) {
        ensure(fallbacks_opened_ < options_.fallbacks.size(), "no back end takes a node");
        if (auto backend = options_.fallbacks[fallbacks_opened_++]()) plan_.backends.push_back(std::move(backend));
      }
      if (plan_.backends[index]->role(node) == Role::declined) continue;
      if (index > 0) {
        plan_.fallbacks.push_back({graph_.describe(node.origins), plan_.backends[index]->device().name,
                                   fmt::format("{} has no kernel for {} giving {}", plan_.backends[0]->device().name,
                                               ir::name_of(node.op), ir::to_string(node.results[0]))});
      }
      return index;
    }
  }

  [[noreturn]] void refuse_fallbacks() const {
    std::string list;
    for (const Fallback& fallback : plan_.fallbacks) list += fmt::format("\n  {}: {}", fallback.node, fallback.reason);
    fail(ErrorCode::unsupported, "some nodes would run on another device, which --no-fallback forbids:{}", list);
  }

  std::size_t first_stage(std::size_t backend, std::size_t earliest) {
    for (std::size_t index = earliest; index < plan_.stages.size(); ++index) {
      if (plan_.stages[index].backend == backend && !pieces_[index]->is_nested) return index;
    }
    return add_stage(backend);
  }

  std::size_t add_stage(std::size_t backend) {
    plan_.stages.push_back({.backend = backend});
    pieces_.push_back(std::make_unique<Piece>());
    pieces_.back()->graph.sources = graph_.sources;
    return plan_.stages.size() - 1;
  }

  std::size_t first_stage_knowing(const std::vector<Symbol>& symbols) const {
    std::size_t earliest = 0;
    for (const Symbol& symbol : symbols) {
      if (const auto read = read_after_.find(symbol.name); read != read_after_.end()) {
        earliest = std::max(earliest, read->second + (counts_.contains(symbol.name) ? 0 : 1));
      }
    }
    return earliest;
  }

  std::size_t stage_for(const Node& node) {
    const bool is_gpu = !plan_.backends[0]->device().location.on_host();
    if (is_gpu && node.is<op::Text>()) {
      plan_.fallbacks.push_back({graph_.describe(node.origins), "ref", "strings are read and written on the host"});
    }
    if (const auto* custom = node.as<op::Custom>(); is_gpu && custom != nullptr && !custom->bound->definition.cuda) {
      plan_.fallbacks.push_back({graph_.describe(node.origins), "cpu", "its plugin has no CUDA function"});
    }
    if (ir::is_nested(node.op)) {
      const std::size_t stage = add_stage(0);
      pieces_[stage]->is_nested = true;
      for (const Symbol& symbol : ir::symbols_bound_by(node.op)) read_after_[symbol.name] = stage;
      return stage;
    }
    const std::vector<Symbol> symbols = read_after_.empty() ? std::vector<Symbol>{} : ir::symbols_of(node);
    std::size_t earliest = first_stage_knowing(symbols);
    for (const Value input : node.inputs) earliest = std::max(earliest, stage_of_[input.node().id]);
    const std::size_t backend = backend_for(node);
    const std::size_t stage = first_stage(backend, earliest);

    SymbolNames unknown;
    for (const Symbol& symbol : symbols) {
      if (counts_.contains(symbol.name) && read_after_.at(symbol.name) == stage) unknown.insert(symbol.name);
    }
    if (unknown.empty()) return stage;
    if (!policy_.allows(node, unknown, *plan_.backends[backend])) return first_stage(backend, stage + 1);
    for (const std::string& name : unknown) keep_on_device(*counts_.at(name), stage);
    return stage;
  }

  static const Symbol& symbol_of(const Node& read_dim) { return *read_dim.as<op::ReadDim>()->symbol.symbol(); }

  void keep_on_device(const Node& read_dim, std::size_t stage) {
    const Symbol& symbol = symbol_of(read_dim);
    if (!plan_.stages[stage].counts.try_emplace(symbol.name, symbol.most).second) return;
    const Value count = value_in(stage, read_dim.inputs[0]);
    pieces_[stage]->graph.current_origins = read_dim.origins;
    pieces_[stage]->graph.append(read_dim.op, {count});
  }

  void add_node(const Node& node) {
    const std::size_t stage = stage_of_[node.id] = stage_for(node);
    ir::Values inputs;
    for (const Value input : node.inputs) inputs.push_back(value_in(stage, input));
    Piece& piece = *pieces_[stage];
    piece.graph.current_origins = node.origins;
    const Node& copy = piece.graph.append(node.op, std::move(inputs));
    for (std::size_t index = 0; index < node.results.size(); ++index) {
      piece.values[node.first_value + index] = copy.result(static_cast<int>(index));
    }
  }

  Value value_in(std::size_t stage, Value value) {
    Piece& piece = *pieces_[stage];
    if (const auto found = piece.values.find(value.id()); found != piece.values.end()) return found->second;
    piece.graph.current_origins = {};
    if (value.constant() != nullptr) return piece.values[value.id()] = piece.graph.append(value.node().op, {}).result();
    if (piece.is_nested && is_dimensions(value)) {
      ir::Values operands = value.node().inputs;
      for (Value& operand : operands) operand = piece.graph.append(operand.node().op, {}).result();
      return piece.values[value.id()] = piece.graph.append(value.node().op, operands).result();
    }
    const std::size_t slot = slot_of(value);
    plan_.stages[stage].input_slots.push_back(slot);
    const op::Input input{fmt::format("slot{}", slot), value.element(), value.shape()};
    return piece.values[value.id()] = piece.graph.append(input, {}).result();
  }

  std::size_t add_slot(Value value) {
    plan_.slots.push_back(value.type());
    return plan_.slots.size() - 1;
  }

  std::size_t stage_giving(Value value) {
    return is_source(value.node()) ? first_stage(0, 0) : stage_of_[value.node().id];
  }

  std::size_t write_to_new_slot(Value value) {
    const std::size_t stage = stage_giving(value);
    const Value inner = value_in(stage, value);
    const std::size_t slot = add_slot(value);
    pieces_[stage]->graph.add_output(fmt::format("slot{}", slot), inner);
    plan_.stages[stage].output_slots.push_back(slot);
    return slot;
  }

  std::size_t slot_of(Value value) {
    if (const auto found = slots_.find(value.id()); found != slots_.end()) return found->second;
    const std::size_t slot = write_to_new_slot(value);
    return slots_[value.id()] = slot;
  }

  void add_symbol(const Node& read_dim) {
    if (!policy_.may_stay(read_dim)) return add_read(read_dim);
    counts_[symbol_of(read_dim).name] = &read_dim;
    read_after_[symbol_of(read_dim).name] = stage_giving(read_dim.inputs[0]);
  }

  // The host needs a count only for another stage, or for the size of a slot.
  void read_needed_counts() {
    if (counts_.empty()) return;
    std::vector<Symbol> needed;
    for (std::size_t stage = 0; stage < pieces_.size(); ++stage) {
      for (const Symbol& symbol : ir::symbols_of(pieces_[stage]->graph)) {
        if (!plan_.stages[stage].counts.contains(symbol.name)) needed.push_back(symbol);
      }
    }
    for (const ir::Type& slot : plan_.slots) {
      for (const Dim& dim : slot.shape) dim.collect_symbols(needed);
    }
    for (const Symbol& symbol : needed) {
      if (const auto count = counts_.extract(symbol.name)) add_read(*count.mapped());
    }
  }

  void add_read(const Node& node) {
    const Symbol& symbol = symbol_of(node);
    const Value size = node.inputs[0];
    const bool is_computed = !is_source(size.node()) && !ir::is_nested(size.node().op);
    const std::size_t slot = is_computed ? write_to_new_slot(size) : slot_of(size);
    const std::size_t stage = read_after_[symbol.name] = stage_giving(size);
    plan_.stages[stage].reads.push_back({symbol, slot, graph_.describe(node.origins), is_computed});
  }

  void add_output(Value value) {
    const bool needs_own_slot = is_source(value.node()) || !outputs_seen_.insert(value.id()).second;
    plan_.output_slots.push_back(needs_own_slot ? write_to_new_slot(value) : slot_of(value));
  }

  void add_check(const Check& check) {
    std::vector<Symbol> symbols;
    check.left.collect_symbols(symbols);
    check.right.collect_symbols(symbols);
    std::size_t stage = first_stage_knowing(symbols);
    if (stage == plan_.stages.size()) stage = first_stage(0, stage);
    plan_.stages[stage].checks.push_back(check);
    pieces_[stage]->graph.checks.push_back(check);
  }

  std::vector<ir::Graph> finish() {
    std::vector<ir::Graph> graphs;
    for (std::size_t stage = 0; stage < pieces_.size(); ++stage) {
      const ir::Graph& piece = pieces_[stage]->graph;
      for (const Symbol& symbol : pieces_[stage]->is_nested ? std::vector<Symbol>{} : ir::symbols_of(piece)) {
        if (!plan_.stages[stage].counts.contains(symbol.name)) plan_.stages[stage].symbols.push_back(symbol.name);
      }
      const SymbolNames counts = counts_in(piece);
      for (const std::size_t slot : plan_.stages[stage].output_slots) {
        plan_.stages[stage].has_count.push_back(mentions(plan_.slots[slot].shape, counts));
      }
      graphs.push_back(std::move(pieces_[stage]->graph));
    }
    return graphs;
  }

  const ir::Graph& graph_;
  const PlanOptions& options_;
  Plan& plan_;
  CountPolicy policy_;
  std::size_t fallbacks_opened_ = 0;
  std::vector<std::size_t> stage_of_;
  std::vector<std::unique_ptr<Piece>> pieces_;
  std::unordered_map<std::size_t, std::size_t> slots_;
  std::map<std::string, std::size_t> read_after_;
  std::map<std::string, const Node*> counts_;  // The ReadDims whose symbols may stay on the device.
  std::set<std::size_t> outputs_seen_;
};

}  // namespace

std::vector<ir::Graph> place(const ir::Graph& graph, const PlanOptions& options, Plan& plan) {
  return Placement(graph, options, plan).run();
}

}  // namespace ingot::plan
