// Fusion, written once for all back ends.
//
// An anchor's region has a head, which computes its first operand, and a tail. Either may be empty, and the tuner
// chooses among their lengths. What the anchors leave is gathered into groups.
//
// A fused region has one result, and nothing outside reads its inner values, so it is convex and can run where its last
// node stands. It may also give a second that needs nothing but the first: a norm's codes, or a reduction after an
// anchor. Views belong to no region: each reader repeats them.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "plan/backend.h"

namespace ingot::plan {

/// A region, with where it sits in the graph that it was cut from.
struct Cut {
  std::shared_ptr<const Region> region;
  std::vector<const ir::Node*> members;  ///< In order, without views.
  ir::Values operands;
  ir::Values results;  ///< The region runs where the first one's node stands.
  ir::Origins origins;
};

/// Works on a graph that has been through `insert_copies`.
class Fuser {
 public:
  Fuser(const ir::Graph& graph, const Backend& backend);

  /// For each anchor whose head could take in other anchors, the regions that could hold it, from the longest to the
  /// anchor alone. Those of different anchors never overlap.
  std::vector<std::vector<Cut>> propose_chains() const;
  /// The same for all the anchors that `taken` leaves.
  std::vector<std::vector<Cut>> propose_anchors(const std::vector<Cut>& taken) const;

  /// Covers all that `taken` leaves.
  std::vector<Cut> group_rest(const std::vector<Cut>& taken) const;

 private:
  class Grouping;
  using Nodes = std::vector<const ir::Node*>;

  /// An anchor with all that could follow it in its region.
  struct Tail {
    Nodes members;
    std::vector<std::size_t> lengths;  ///< Those at which it has one result, in rising order.
    const ir::Node* move = nullptr;    ///< The copy or cast that could come after the whole of it.
  };

  // In anchors.cpp.
  bool meets_floats(const ir::Node& node, const Nodes& members) const;
  void find_tails();
  Nodes dequantising(ir::Value value) const;
  void leave_codes_to_tails();
  bool extends_anchor(const ir::Node& node, const ir::Node& anchor) const;
  const ir::Node* only_reader(const ir::Node& node) const;
  const ir::Node* move_after(const ir::Node& last) const;
  const ir::Node* only_source(const ir::Node& reader) const;
  const Tail* tail_before(const ir::Node& anchor) const;
  Nodes chain_before(const ir::Node& anchor) const;
  const ir::Node* reduction_after(const Tail& tail) const;
  std::vector<Cut> propose(Nodes head, const Tail& tail) const;

  std::vector<bool> members_of(const std::vector<Cut>& cuts) const;
  std::vector<Nodes> group(const std::vector<bool>& is_taken) const;
  std::vector<Role> repeat_in_readers(std::vector<Nodes>& groups) const;
  const ir::Node* quantised_by(const Nodes& members) const;
  std::map<const ir::Node*, Nodes> take_quantisers(std::vector<Nodes>& groups) const;
  Cut cut(Nodes members, const std::vector<Role>& roles, bool moves_result = false, const Nodes& second = {}) const;
  Cut extract(Cut cut, const std::vector<Role>& roles, bool moves_result, const Nodes& read_dims) const;

  const ir::Graph& graph_;
  const Backend& backend_;
  std::vector<Role> roles_;  // Inputs, Constants and ReadDims count as declined.
  std::vector<std::vector<const ir::Node*>> users_;
  std::vector<bool> is_output_;
  std::map<std::string, const ir::Node*> counts_;  // Their ReadDims.
  std::map<std::size_t, Tail> tails_;              // By the id of the last member.
  std::vector<bool> is_in_tail_;
};

}  // namespace ingot::plan
