// The Loop of onnx/nesting.h. The body is first written for the states as they start. Where it gives back another
// size or form, that is made more general and the body is written again, until what goes in holds what comes out.
// Each pass may give its strings in another table, so those that are collected pile up in a further state.
#include <algorithm>

#include "onnx/importer.h"
#include "onnx/nesting.h"
#include "onnx/ops/common.h"

namespace ingot::onnx {
namespace {

/// States that hand a change on to each other could take one attempt each. After this many, all sizes vary.
constexpr int kCarefulAttempts = 6;

class LoopWriter {
 public:
  LoopWriter(Importer& importer, const Repetition& loop)
      : importer_(importer), loop_(loop), first_states_(loop.states) {
    for (const Item& state : loop.states) forms_.push_back(form_of(state));
    if (loop.identity != nullptr) varying_ = importer.varying_axes[loop.identity];
  }

  Items write(const std::function<Pass(Value, Items)>& write_pass) {
    for (int attempt = 1;; ++attempt) {
      all_vary_ = attempt > kCarefulAttempts;
      const Items states = open_body();
      {
        const Importer::Inside inside(importer_, *body_);
        pass_ = write_pass(body_->pass, {states.begin(), states.begin() + std::ssize(loop_.states)});
      }
      if (!all_given(pass_.states) || !all_given(pass_.collected)) return {};
      if (!pile_up_strings(states)) continue;
      if (!fill_blanks() && !generalise(states)) break;
    }
    if (loop_.identity != nullptr) importer_.varying_axes[loop_.identity] = varying_;
    return close_body();
  }

 private:
  bool varies(std::size_t state, Value part, std::int64_t axis, bool is_elements) const {
    if (forms_[state].kind != Kind::tensor || !is_elements || all_vary_) return true;
    return varying_.contains({state, part.rank(), axis});
  }

  Items open_body() {
    body_ = importer_.inner_frame();
    body_->pass = input(body_->graph, "pass", DType::int64, {});
    first_parts_.clear();
    state_symbols_.clear();
    Items states;
    for (std::size_t state = 0; state < forms_.size(); ++state) {
      Form& form = forms_[state];
      Values inputs;
      for (const Value part : encode(first_states_[state], form)) {
        const bool is_elements = std::ssize(inputs) == (form.is_optional ? 1 : 0);
        Shape shape = part.shape();
        for (std::int64_t axis = 0; axis < part.rank(); ++axis) {
          if (!varies(state, part, axis, is_elements)) continue;
          shape[axis] = importer_.fresh_size("state_size", shape[axis].usual());
          state_symbols_.insert(shape[axis].symbol()->name);
          if (is_elements && form.kind == Kind::tensor) (*form.sizes)[axis] = kAnySize;
        }
        inputs.push_back(input(body_->graph, fmt::format("state{}", first_parts_.size()), part.element(), shape));
        first_parts_.push_back(part);
      }
      std::span<const Value> parts(inputs);
      states.push_back(decode(parts, form));
    }
    return states;
  }

  /// Leaves, of the collected strings, their places in the pile. False if the body has no pile yet, and needs one.
  bool pile_up_strings(const Items& states) {
    const bool has_pile = states.size() > loop_.states.size();
    if (has_pile) pass_.states.push_back(states.back());
    for (Item& item : pass_.collected) {
      if (item.kind == Kind::sequence) invalid("a scan output is a sequence, but must be a tensor");
      if (!item.table) continue;
      if (!has_pile) {
        varying_.insert({forms_.size(), 1, 0});
        first_states_.push_back(blank(importer_.graph(), {.element = DType::int64, .has_strings = true}));
        first_states_.back().is_blank = false;
        forms_.push_back(form_of(first_states_.back()));
        return false;
      }
      Item& pile = pass_.states.back();
      const Value places = iota(body_->graph, item.elements.size()) + number(body_->graph, pile.elements.size());
      const Items both = in_one_table({pile, item});
      pile = {.elements = ir::concat({both[0].elements, flattened(both[1].elements)}, 0), .table = both[0].table};
      item.elements = reshape(places, item.elements.shape());
    }
    return true;
  }

  // What the body made of a blank state says nothing about the other states, so blanks come first.
  bool fill_blanks() {
    bool changed = false;
    for (std::size_t state = 0; state < forms_.size(); ++state) {
      if (!forms_[state].is_blank || pass_.states[state].is_blank) continue;
      forms_[state] = either(forms_[state], form_of(pass_.states[state]));
      changed = true;
    }
    return changed;
  }

  bool generalise(const Items& states) {
    bool changed = false;
    for (std::size_t state = 0; state < forms_.size(); ++state) {
      const Form wider = either(forms_[state], form_of(pass_.states[state]));
      changed = std::exchange(forms_[state], wider) != wider || changed;
      if (wider.kind != Kind::tensor) continue;
      const Value before = states[state].elements;
      const Value after = encode(pass_.states[state], wider)[wider.is_optional ? 1 : 0];
      for (std::int64_t axis = 0; axis < before.rank(); ++axis) {
        if (before.dim(axis) == after.dim(axis) || varies(state, before, axis, true)) continue;
        varying_.insert({state, before.rank(), axis});
        changed = true;
      }
    }
    return changed;
  }

  /// What a type inside the body is outside it.
  ir::Type outside(ir::Type type) {
    for (Dim& dim : type.shape) {
      std::vector<Symbol> symbols;
      dim.collect_symbols(symbols);
      const auto is_of_state = [&](const Symbol& symbol) { return state_symbols_.contains(symbol.name); };
      if (!body_->binds(dim) && std::none_of(symbols.begin(), symbols.end(), is_of_state)) continue;
      dim = fresh_.emplace_back(importer_.fresh_size("loop_size", dim.usual()));
    }
    return type;
  }

  Dim count_passes(Value most, Value starts, Value goes_on) {
    Frame& frame = importer_.frame();
    if (frame.decided(starts) == true && body_->decided(goes_on) == true) {
      if (!loop_.most) invalid("it has no count and its condition is always true, so it never ends");
      if (const std::optional<Shape> count = frame.known.dims(most)) return max(count->front(), 0);
    }
    if (pass_.collected.empty()) return 0;
    return fresh_.emplace_back(importer_.fresh_size("passes", 1));
  }

  static Value flag(ir::Graph& graph, Value given) {
    return given ? reshape(cast(given, DType::boolean), {}) : scalar(graph, DType::boolean, 1);
  }

  Items close_body() {
    ir::Graph& graph = importer_.graph();
    Values operands{loop_.most ? reshape(cast(loop_.most, DType::int64), {}) : number(graph, kUnbounded),
                    flag(graph, loop_.starts)};
    operands.insert(operands.end(), first_parts_.begin(), first_parts_.end());
    operands.insert(operands.end(), body_->captured().begin(), body_->captured().end());

    Values outputs{flag(body_->graph, pass_.goes_on)};
    const Dim passes = count_passes(operands[0], operands[1], outputs[0]);
    std::vector<ir::Type> types;
    for (std::size_t state = 0; state < forms_.size(); ++state) {
      for (const Value part : encode(pass_.states[state], forms_[state])) {
        types.push_back(outside(body_->graph.inputs()[outputs.size()].type()));
        outputs.push_back(part);
      }
    }
    std::vector<Form> forms = forms_;
    for (const Item& item : pass_.collected) {
      for (const Value part :
           encode({item.elements, item.kind, item.shapes}, forms.emplace_back(Form{.kind = item.kind}))) {
        Shape& shape = types.emplace_back(outside(part.type())).shape;
        shape.insert(shape.begin(), passes);
        outputs.push_back(part);
      }
    }
    const ir::op::Loop loop{body_->finish(outputs), std::ssize(first_parts_), {types, fresh_}};
    return with_collected_strings(results_of(graph.add(loop, std::move(operands)), forms));
  }

  Items results_of(const Values& results, const std::vector<Form>& forms) const {
    std::span<const Value> parts(results);
    Items items;
    for (const Form& form : forms) {
      if (items.size() < forms_.size() || form.kind == Kind::tensor) {
        items.push_back(decode(parts, form));
        continue;
      }
      const Value count = with_axes(number(importer_.graph(), parts[0].dim(0)), {0});
      const Value shape = max(flattened(reduce(parts[1], Reduction::max, {0})), 0);
      items.push_back({flattened(parts[0]), Kind::unranked, ir::concat({count, shape}, 0)});
      parts = parts.subspan(2);
    }
    return items;
  }

  Items with_collected_strings(Items results) const {
    const std::size_t count = loop_.states.size();
    if (forms_.size() == count) return results;
    const Item pile = results[count];
    results.erase(results.begin() + std::ssize(loop_.states));
    for (std::size_t i = 0; i < pass_.collected.size(); ++i) {
      if (!pass_.collected[i].table) continue;
      Item& result = results[count + i];
      result.elements = gather(pile.elements, {result.elements}, 0);
      result.table = pile.table;
    }
    return results;
  }

  Importer& importer_;
  const Repetition& loop_;
  Items first_states_;  ///< The loop's own, and then the pile of strings if there is one.
  std::vector<Form> forms_;
  VaryingAxes varying_;
  bool all_vary_ = false;

  // Of the latest attempt.
  std::unique_ptr<Frame> body_;
  Values first_parts_;
  std::unordered_set<std::string> state_symbols_;
  Pass pass_;
  Shape fresh_;
};

}  // namespace

Items repeat(Importer& importer, const Repetition& loop, const std::function<Pass(Value, Items)>& write) {
  return LoopWriter(importer, loop).write(write);
}

}  // namespace ingot::onnx
