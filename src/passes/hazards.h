// Why a node must not be computed in 16 bits, by what the user said, what reads its result, or what the probe met.
#pragma once

#include <optional>
#include <string>

#include "passes/probe.h"

namespace ingot::passes {

inline constexpr float kLargestHalf = 65504;
inline constexpr float kSmallestNormalHalf = 0x1p-14F;

bool is_product(const Node& node);
bool is_periodic(const Node& node);
/// The name of a node that it comes from and that is among `kept_nodes`.
std::optional<std::string> kept_name(const Node& node, const std::set<std::string>& kept_nodes);

struct Hazard {
  std::string reason;        ///< To follow "since".
  bool is_of_range = false;  ///< Then TF32, which has float16's digits, will do.
};

class Hazards {
 public:
  /// `type` is float16 or bfloat16.
  Hazards(const Graph& graph, DType type, const Ranges& ranges, const std::set<std::string>& kept_nodes);

  std::optional<Hazard> of(const Node& node) const;
  /// For a node that reads its operands as they are, and only rounds its result.
  std::optional<Hazard> of_result(const Node& node) const;

 private:
  /// What a later node needs of a value. Where needs differ, the last of these wins.
  struct Need {
    enum Kind : std::uint8_t { none, small_numbers, digits } kind = none;
    const Node* reader = nullptr;
  };

  void pass_back(const Node& node);
  std::optional<Hazard> out_of_range(Value value, const char* what, bool minds_tiny) const;

  DType type_;
  const Ranges& ranges_;
  const std::set<std::string>& kept_nodes_;
  std::vector<Need> needs_;  // By value id.
};

}  // namespace ingot::passes
