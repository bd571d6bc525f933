#include "shape/partial.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "shape/expression.h"

namespace ingot {
namespace {

using algebra::Kind;

bool atom_never_falls(const algebra::Atom& atom, const SymbolNames& names) {
  const auto rises = [&](const Dim& operand) { return never_falls(operand, names); };
  switch (atom.kind) {
    case Kind::symbol:
    case Kind::min:
    case Kind::max:
      return std::all_of(atom.operands.begin(), atom.operands.end(), rises);
    case Kind::floor_div:
      return rises(atom.operands[0]) && !mentions(atom.operands[1], names) && atom.operands[1].least() >= 0;
    default:
      return false;
  }
}

}  // namespace

bool mentions(const Dim& dim, const SymbolNames& names) {
  std::vector<Symbol> symbols;
  dim.collect_symbols(symbols);
  return std::any_of(symbols.begin(), symbols.end(), [&](const Symbol& symbol) { return names.contains(symbol.name); });
}

bool mentions(const Shape& dims, const SymbolNames& names) {
  return std::any_of(dims.begin(), dims.end(), [&](const Dim& dim) { return mentions(dim, names); });
}

bool never_falls(const Dim& dim, const SymbolNames& names) {
  for (const algebra::Term& term : algebra::terms_of(dim)) {
    if (!mentions(algebra::sum_of({term}), names)) continue;
    if (term.coefficient < 0) return false;
    for (const algebra::Factor& factor : term.factors) {
      const Dim value = algebra::dim_of(factor);
      if (term.factors.size() > 1 && value.least() < 0) return false;
      if (mentions(value, names) && !atom_never_falls(*factor, names)) return false;
    }
  }
  return true;
}

std::string to_source(const Dim& dim, const SymbolNames& names, const std::function<std::string(const Dim&)>& leaf) {
  constexpr std::array kFunctions{"", "floor_div", "floor_mod", "min", "max", "broadcast"};
  if (dim.symbol() != nullptr || !mentions(dim, names)) return leaf(dim);
  const auto of_atom = [&](const algebra::Factor& atom) {
    if (const Dim value = algebra::dim_of(atom); atom->kind == Kind::symbol || !mentions(value, names))
      return leaf(value);
    std::string text = to_source(atom->operands[0], names, leaf);
    for (const Dim& operand : std::span(atom->operands).subspan(1)) {
      text = fmt::format("{}({}, {})", kFunctions.at(static_cast<std::size_t>(atom->kind)), text,
                         to_source(operand, names, leaf));
    }
    return text;
  };
  std::string sum;
  for (const algebra::Term& term : algebra::terms_of(dim)) {
    sum += (sum.empty() ? "" : " + ") + leaf(term.coefficient);
    for (const algebra::Factor& factor : term.factors) sum += " * " + of_atom(factor);
  }
  return "(" + sum + ")";
}

}  // namespace ingot
