#include "runtime/own_constants.h"

#include <map>
#include <tuple>

#include "base/paging.h"
#include "ir/builder.h"
#include "ir/nested.h"
#include "ir/rewrite.h"
#include "ir/weights.h"

namespace ingot::runtime {
namespace {

struct Copies {
  bool prefers_disk = false;
  /// Constants that shared their memory still do.
  std::map<std::tuple<const void*, DType, std::int64_t>, Tensor> made = {};
};

Tensor copy_of(const Tensor& tensor, Copies& copies) {
  const auto [entry, is_new] = copies.made.try_emplace({tensor.data(), tensor.type(), tensor.size()});
  if (is_new) entry->second = detached(tensor, copies.prefers_disk);
  return entry->second.reshaped(tensor.shape());
}

ir::Graph copy_of(const ir::Graph& graph, Copies& copies) {
  return ir::rewrite(graph, [&](ir::Graph& into, const ir::Node& old, const ir::Values& inputs) -> ir::Values {
    if (const auto* constant = old.as<ir::op::Constant>())
      return {ir::constant(into, copy_of(constant->value, copies))};
    return ir::build_with_subgraphs(into, old.op, inputs,
                                    [&](const ir::Graph& inner) { return copy_of(inner, copies); });
  });
}

}  // namespace

ir::Graph with_own_constants(const ir::Graph& graph, bool runs_on_cpu) {
  constexpr std::size_t kWorthAFile = std::size_t{1} << 27;
  Copies copies{.prefers_disk = runs_on_cpu && ir::constant_bytes(graph) >= kWorthAFile};
  return copy_of(graph, copies);
}

}  // namespace ingot::runtime
