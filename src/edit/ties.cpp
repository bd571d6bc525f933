#include "edit/ties.h"

#include <algorithm>

#include "base/error.h"

namespace ingot::edit {
namespace {

/// A requirement ties a symbol to its old size if no other size up to twice that meets it.
void refuse_tie(const Check& check, const Bindings& old_sizes) {
  std::vector<Symbol> symbols;
  check.left.collect_symbols(symbols);
  check.right.collect_symbols(symbols);
  if (symbols.size() != 1 || !old_sizes.contains(symbols[0].name)) return;
  const std::string& name = symbols[0].name;
  const std::int64_t old = old_sizes.at(name);
  for (std::int64_t step = 1; step <= std::min<std::int64_t>(old, 1 << 16); ++step) {
    if (check.holds({{name, old + step}}) || (step < old && check.holds({{name, old - step}}))) return;
  }
  fail(ErrorCode::invalid_argument,
       R"(--free: the model works only if "{}" is {}: {}; export it with that axis dynamic)", name, old, check.reason);
}

Shape::const_iterator first_with(const Shape& shape, const std::string& name) {
  return std::ranges::find_if(shape, [&](const Dim& dim) {
    std::vector<Symbol> symbols;
    dim.collect_symbols(symbols);
    return std::ranges::count(symbols, name, &Symbol::name) > 0;
  });
}

bool divides(const Shape& part, const Shape& whole) {
  const std::int64_t factor = product(part).known_factor();
  return factor == 0 || product(whole).known_factor() % factor == 0;
}

/// A -1 takes up whatever the other sizes of a target leave, also where the exporter computed one of those from the old
/// size. It did not if the symbol keeps its place in the order of the elements.
bool keeps_its_place(const Reshaping& reshaping, const std::string& name, std::int64_t old) {
  const auto from = first_with(reshaping.from, name);
  const auto to = first_with(reshaping.to, name);
  if (from == reshaping.from.end() || to == reshaping.to.end()) return true;
  if (first_with(reshaping.target, name) != reshaping.target.end()) return true;
  if (reshaping.target[to - reshaping.to.begin()] != -1) return true;

  const Shape before_from(reshaping.from.begin(), from);
  const Shape before_to(reshaping.to.begin(), to);
  if (!divides(before_to, before_from) || !divides({to + 1, reshaping.to.end()}, {from, reshaping.from.end()})) {
    return false;
  }
  // A 1 may be a factor of either neighbour.
  const bool is_outermost = before_to.empty() && product(before_from) == 1;
  return old != 1 || is_outermost || (before_from == before_to && *from == *to);
}

}  // namespace

void refuse_ties(const Survey& known, const Bindings& old_sizes) {
  for (const Reshaping& reshaping : known.reshapings) {
    for (const auto& [name, old] : old_sizes) {
      if (keeps_its_place(reshaping, name, old)) continue;
      fail(
          ErrorCode::invalid_argument,
          R"(--free: node "{}" (Reshape) would turn {} into {}, since its target {} may hold the old size of "{}", {}; )"
          "export the model with that axis dynamic",
          reshaping.node, to_string(reshaping.from), to_string(reshaping.to), to_string(reshaping.target), name, old);
    }
  }
  for (const Check& check : known.checks) refuse_tie(check, old_sizes);
}

}  // namespace ingot::edit
