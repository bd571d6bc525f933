#include "plan/fuse.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "base/dtype.h"
#include "base/error.h"
#include "base/hash.h"
#include "ir/text.h"
#include "ir/traits.h"

namespace ingot::plan {
namespace {

using ir::Fn;
using ir::Node;
using ir::Value;
namespace op = ir::op;

// In operands read, which bounds both a kernel's parameters and its compile time.
constexpr std::size_t kLargestGroup = 96;
// Below this many elements a launch costs more than any repeated arithmetic.
constexpr std::int64_t kSmallKernel = 1 << 16;

/// Copies the members, and the views and scalars below them, into a region's graph.
class Extractor {
 public:
  Extractor(const std::vector<Role>& roles, Cut& cut, Region& region, bool reads_scales)
      : roles_(roles), cut_(cut), region_(region), reads_scales_(reads_scales) {}

  const Node& add_member(const Node& node, bool is_anchor) {
    members_.insert(node.id);
    return add(node, is_anchor);
  }

  void add_count(const Node& read_dim) { region_.graph.append(read_dim.op, {inner(read_dim.inputs[0], true)}); }

  ir::Origins origins() const { return {origins_.begin(), origins_.end()}; }

 private:
  const Node& add(const Node& node, bool for_anchor) {
    ir::Values inputs;
    for (const Value input : node.inputs) {
      const bool is_scale = reads_scales_ && node.is(Fn::mul) && input.constant() != nullptr && input.size() == 1;
      inputs.push_back(inner(input, for_anchor || is_scale));
    }
    origins_.insert(node.origins.begin(), node.origins.end());
    const Node& copy = region_.graph.append(node.op, std::move(inputs));
    if (!for_anchor || roles_[node.id] != Role::view) values_[node.first_value] = copy.result();
    return copy;
  }

  // Each operand of the region's anchor is an input of its own, so that a tactic can pack it without regard to other
  // readers.
  Value inner(Value value, bool for_anchor) {
    const auto found = values_.find(value.id());
    if (found != values_.end() && (!for_anchor || members_.contains(value.node().id))) return found->second;
    const Tensor* constant = value.constant();
    if (roles_[value.node().id] == Role::view || (constant != nullptr && constant->size() == 1 && !for_anchor)) {
      return add(value.node(), for_anchor).result();
    }
    const op::Input input{fmt::format("x{}", cut_.operands.size()), value.element(), value.shape()};
    cut_.operands.push_back(value);
    region_.is_weight.push_back(constant != nullptr);
    const Value operand = region_.graph.append(input, {}).result();
    if (!for_anchor) values_[value.id()] = operand;
    return operand;
  }

  const std::vector<Role>& roles_;
  Cut& cut_;
  Region& region_;
  bool reads_scales_;
  std::map<std::size_t, Value> values_;
  std::set<std::size_t> members_;
  std::set<std::int32_t> origins_;
};

bool is_cheap(const Node& node) {
  constexpr Fn kCheap[] = {Fn::cast, Fn::select, Fn::neg,  Fn::abs,        Fn::add,     Fn::sub,     Fn::mul,   Fn::min,
                           Fn::max,  Fn::equal,  Fn::less, Fn::less_equal, Fn::bit_not, Fn::bit_and, Fn::bit_or};
  return std::any_of(std::begin(kCheap), std::end(kCheap), [&](Fn function) { return node.is(function); });
}

struct Rows {
  Shape shape;
  ir::Axes axes;

  bool operator==(const Rows&) const = default;

  Shape reduced() const {
    Shape result = shape;
    for (const std::int64_t axis : axes) result[axis] = 1;
    return result;
  }
};

Rows rows_of(const Node& node) {
  const Shape& shape = node.inputs[0].shape();
  if (const auto* reduce = node.as<op::Reduce>()) return {shape, reduce->axes};
  if (const auto* softmax = node.as<op::Softmax>()) return {shape, softmax->axes};
  return {shape, node.as<op::Norm>()->axes};
}

}  // namespace

// Goes from the outputs up. A node joins the group of its readers if they are all in one, and all read it in one frame:
// at the same coordinates, so that a kernel computes it once for each element. Frame 0 is that of the group's result.
class Fuser::Grouping {
 public:
  explicit Grouping(const Fuser& fuser) : fuser_(fuser), seats_(fuser.graph_.nodes().size()) {}

  std::vector<std::vector<const Node*>> run(const std::vector<bool>& is_taken) {
    const auto& nodes = fuser_.graph_.nodes();
    for (std::size_t id = nodes.size(); id-- > 0;) {
      const Role role = fuser_.roles_[id];
      if (role == Role::view) {
        seats_[id] = seat_among_readers(*nodes[id]);
      } else if (role != Role::declined && !is_taken[id]) {
        add(*nodes[id], role);
      }
    }
    std::vector<std::vector<const Node*>> members;
    members.reserve(groups_.size());
    for (const Group& group : groups_) members.emplace_back(group.members.rbegin(), group.members.rend());
    return members;
  }

 private:
  struct Seat {
    std::size_t group = 0;
    std::size_t frame = 0;

    bool operator==(const Seat&) const = default;
  };

  struct Group {
    std::vector<const Node*> members;
    const Node* core = nullptr;  // The result, below any copy and reshapes.
    std::optional<Rows> rows;
    std::int64_t elements = 0;
    std::size_t operands = 0;
  };

  std::optional<Seat> seat_among_readers(const Node& node) const {
    std::optional<Seat> common;
    for (const Node* reader : fuser_.users_[node.first_value]) {
      std::optional<Seat> seat = seats_[reader->id];
      if (!seat) return std::nullopt;
      const bool keeps_frame = reader->is<op::Map>() || fuser_.roles_[reader->id] == Role::row ||
                               groups_[seat->group].core == &node || reaches_core(*reader, *seat);
      if (!keeps_frame) {
        if (std::count(reader->inputs.begin(), reader->inputs.end(), node.result()) > 1) return std::nullopt;
        seat->frame = reader->id + 1;
      }
      if (common && common != seat) return std::nullopt;
      common = seat;
    }
    return common;
  }

  bool reaches_core(const Node& reader, const Seat& seat) const {
    return seat.frame == 0 && reader.is<op::Reshape>() && reader.id > groups_[seat.group].core->id;
  }

  bool may_join(const Node& node, Role role, const Seat& seat) const {
    const Group& group = groups_[seat.group];
    if (fuser_.is_output_[node.first_value] || node.is(Fn::identity)) return false;
    if (group.operands + node.inputs.size() > kLargestGroup) return false;
    if (role == Role::row) {
      const Rows rows = rows_of(node);
      const Shape& result = group.core->results[0].shape;
      return seat.frame == 0 && group.rows.value_or(rows) == rows && (result == rows.shape || result == rows.reduced());
    }
    // Otherwise it is computed again for each element that it is broadcast to.
    return node.result().size().usual() * 2 > group.elements || group.elements <= kSmallKernel || is_cheap(node) ||
           node.is<op::Concat>() || node.is<op::Pad>() || (seat.frame == 0 && follows_reduction(node));
  }

  // What is computed from a row's sum is computed once for the row.
  bool follows_reduction(const Node& node) const {
    const Node* source = &node;
    while (source->is<op::Map>() && source->inputs[0].shape() == node.results[0].shape) {
      source = &source->inputs[0].node();
    }
    return source->is<op::Reduce>();
  }

  void add(const Node& node, Role role) {
    std::optional<Seat> seat = role == Role::alone ? std::nullopt : seat_among_readers(node);
    if (!seat || !may_join(node, role, *seat)) {
      const Node* core = node.is(Fn::identity) ? &node.inputs[0].node() : &node;
      while (core != &node && core->is<op::Reshape>()) core = &core->inputs[0].node();
      seat = Seat{groups_.size(), 0};
      groups_.push_back({.core = core, .elements = node.result().size().usual()});
    }
    Group& group = groups_[seat->group];
    group.members.push_back(&node);
    group.operands += node.inputs.size();
    if (role == Role::row) {
      group.rows = rows_of(node);
      group.elements = std::max(group.elements, node.inputs[0].size().usual());
    }
    if (role != Role::alone) seats_[node.id] = seat;
  }

  const Fuser& fuser_;
  std::vector<std::optional<Seat>> seats_;  // Empty for a node whose operands must be in memory.
  std::vector<Group> groups_;
};

Fuser::Fuser(const ir::Graph& graph, const Backend& backend)
    : graph_(graph), backend_(backend), users_(ir::users_of(graph)), is_output_(graph.value_count()) {
  for (const Node* node : graph.nodes()) {
    const bool is_work = !ir::is_one_of<op::Input, op::Constant, op::ReadDim>(node->op);
    roles_.push_back(is_work ? backend.role(*node) : Role::declined);
    if (const auto* read = node->as<op::ReadDim>()) counts_[read->symbol.symbol()->name] = node;
  }
  for (const ir::Output& output : graph.outputs()) is_output_[output.value.id()] = true;
  find_tails();
  leave_codes_to_tails();
}

std::vector<bool> Fuser::members_of(const std::vector<Cut>& cuts) const {
  std::vector<bool> is_member(graph_.nodes().size());
  for (const Cut& cut : cuts) {
    for (const Node* member : cut.members) is_member[member->id] = true;
  }
  return is_member;
}

std::vector<Fuser::Nodes> Fuser::group(const std::vector<bool>& is_taken) const {
  return Grouping(*this).run(is_taken);
}

/// Removes the groups that are not worth a launch, and gives roles in which their members are views. Their work is
/// exact, or nearly, so that all the readers see the same values.
std::vector<Role> Fuser::repeat_in_readers(std::vector<Nodes>& groups) const {
  std::vector<Role> roles = roles_;
  std::vector<std::size_t> group_of(roles.size(), groups.size());
  for (std::size_t index = 0; index < groups.size(); ++index) {
    const Nodes& members = groups[index];
    const auto is_pointwise = [&](const Node* node) { return roles[node->id] == Role::pointwise; };
    if (!std::all_of(members.begin(), members.end(), is_pointwise)) continue;
    if (members.back()->result().size().usual() > kSmallKernel) continue;
    for (const Node* member : members) group_of[member->id] = index;
  }
  std::vector<std::size_t> operands;  // Those that each group reads, with all that it repeats.
  for (const Nodes& members : groups) {
    operands.push_back(0);
    for (const Node* member : members) operands.back() += member->inputs.size();
  }

  const auto is_repeatable = [&](const Node* node) {
    return roles[node->id] == Role::pointwise && !node->is(Fn::identity) && !is_output_[node->first_value] &&
           (!node->is<op::Map>() || is_cheap(*node) || is_integer(node->results[0].element));
  };
  // The groups are in order from the outputs up.
  for (std::size_t index = groups.size(); index-- > 0;) {
    if (!std::all_of(groups[index].begin(), groups[index].end(), is_repeatable)) continue;
    std::map<std::size_t, std::size_t> added;
    for (Nodes read{groups[index].back()}; !read.empty() && !added.contains(groups.size());) {
      const Node* source = read.back();
      read.pop_back();
      for (const Node* user : users_[source->first_value]) {
        if (roles[user->id] == Role::view) {
          read.push_back(user);
        } else {
          added[group_of[user->id]] += operands[index];
        }
      }
    }
    const auto has_room = [&](const auto& entry) {
      return entry.first < groups.size() && operands[entry.first] + entry.second <= kLargestGroup;
    };
    if (added.empty() || !std::all_of(added.begin(), added.end(), has_room)) continue;
    for (const auto& [reader, count] : added) operands[reader] += count;
    for (const Node* member : std::exchange(groups[index], {})) roles[member->id] = Role::view;
  }
  std::erase(groups, Nodes{});
  return roles;
}

/// The node whose result the group quantises, if all else that it reads is constant.
const Node* Fuser::quantised_by(const Nodes& members) const {
  if (!members.back()->is(Fn::quantize)) return nullptr;
  const Node* source = nullptr;
  for (const Node* member : members) {
    if (!member->is<op::Map>()) return nullptr;
    for (const Value input : member->inputs) {
      if (input.constant() != nullptr || std::count(members.begin(), members.end(), &input.node()) != 0) continue;
      if ((source != nullptr && source != &input.node()) || input.shape() != members.back()->results[0].shape)
        return nullptr;
      source = &input.node();
    }
  }
  return source;
}

/// Removes the groups that only quantise the result of a group with rows, and gives them by that result. A norm that
/// feeds both a product and a residual sum is then one launch.
std::map<const Node*, Fuser::Nodes> Fuser::take_quantisers(std::vector<Nodes>& groups) const {
  std::map<const Node*, Nodes> quantisers;
  if (!backend_.device().rows_store_codes_too) return quantisers;
  std::set<const Node*> free_results;
  for (const Nodes& members : groups) {
    const auto spans_result = [&](const Node* node) {
      return roles_[node->id] == Role::row && node->inputs[0].shape() == members.back()->results[0].shape;
    };
    if (!members.back()->is(Fn::identity) && std::any_of(members.begin(), members.end(), spans_result))
      free_results.insert(members.back());
  }
  for (Nodes& members : groups) {
    const Node* source = quantised_by(members);
    if (free_results.erase(source) != 0) quantisers[source] = std::exchange(members, {});
  }
  std::erase(groups, Nodes{});
  return quantisers;
}

std::vector<Cut> Fuser::group_rest(const std::vector<Cut>& taken) const {
  std::vector<Nodes> groups = group(members_of(taken));
  std::map<const Node*, Nodes> quantisers = take_quantisers(groups);
  const std::vector<Role> roles = backend_.device().repeats_cheap_work ? repeat_in_readers(groups) : roles_;
  std::vector<Cut> cuts;
  cuts.reserve(groups.size());
  for (const Nodes& members : groups) cuts.push_back(cut(members, roles, false, quantisers[members.back()]));
  return cuts;
}

Cut Fuser::cut(Nodes members, const std::vector<Role>& roles, bool moves_result, const Nodes& second) const {
  Cut blank{.members = std::move(members)};
  const Node& last = *blank.members.back();
  for (int index = 0; index < std::ssize(last.results); ++index) blank.results.push_back(last.result(index));
  blank.members.insert(blank.members.end(), second.begin(), second.end());
  if (!second.empty()) blank.results.push_back(second.back()->result());

  Cut plain = extract(blank, roles, moves_result, {});
  if (counts_.empty()) return plain;
  Nodes read_dims;
  for (const Symbol& symbol : ir::symbols_of(plain.region->graph)) {
    if (const auto count = counts_.find(symbol.name); count != counts_.end()) read_dims.push_back(count->second);
  }
  return read_dims.empty() ? plain : extract(std::move(blank), roles, moves_result, read_dims);
}

Cut Fuser::extract(Cut cut, const std::vector<Role>& roles, bool moves_result, const Nodes& read_dims) const {
  auto region = std::make_shared<Region>();
  const auto has_codes = [](const Node* node) { return node->is(Fn::quantize) || ir::is_quantised(node->op); };
  Extractor extractor(roles, cut, *region,
                      backend_.device().reads_scales && std::any_of(cut.members.begin(), cut.members.end(), has_codes));
  for (const Node* read_dim : read_dims) extractor.add_count(*read_dim);
  for (const Node* member : cut.members) {
    const Role role = roles_[member->id];
    const Node& copy = extractor.add_member(*member, role == Role::anchor || role == Role::alone);
    for (const Value result : cut.results) {
      if (&result.node() != member) continue;
      region->graph.add_output(fmt::format("y{}", region->graph.outputs().size()),
                               copy.result(static_cast<int>(result.id() - member->first_value)));
    }
    if (role != Role::anchor && role != Role::alone) continue;
    region->anchor = &copy;
    region->has_head = member != cut.members.front();
  }
  region->moves_result = moves_result;
  std::string text = ir::to_text(region->graph);
  for (const bool is_weight : region->is_weight) text += is_weight ? 'w' : 'x';
  region->key = digest(moves_result ? text + " moved" : text);
  cut.origins = extractor.origins();
  cut.region = std::move(region);
  return cut;
}

}  // namespace ingot::plan
