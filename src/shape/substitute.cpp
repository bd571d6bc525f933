#include "shape/substitute.h"

#include <algorithm>

#include "shape/expression.h"

namespace ingot {
namespace {

using algebra::Factor;
using algebra::Kind;
using algebra::Term;

Dim substituted(const Factor& factor, const Substitution& substitution) {
  Dim whole = algebra::dim_of(factor);
  if (whole == substitution.from) return substitution.to;
  std::vector<Dim> operands = factor->operands;
  for (Dim& operand : operands) operand = substituted(operand, substitution);
  if (operands == factor->operands) return whole;
  whole = factor->kind == Kind::floor_div ? floor_div(operands[0], operands[1])
          : factor->kind == Kind::mod     ? mod(operands[0], operands[1])
                                          : algebra::combine(factor->kind, operands);
  return whole == substitution.from ? substitution.to : whole;
}

bool has_only_symbols(const Dim& dim) {
  const auto is_symbol = [](const Factor& factor) { return factor->kind == Kind::symbol; };
  const algebra::Terms terms = algebra::terms_of(dim);
  return std::all_of(terms.begin(), terms.end(), [&](const Term& term) {
    return std::all_of(term.factors.begin(), term.factors.end(), is_symbol);
  });
}

}  // namespace

Dim substituted(const Dim& dim, const Substitution& substitution) {
  if (dim.is_constant()) return dim;
  Dim sum = 0;
  for (const Term& term : dim.expression()->terms) {
    Dim part = term.coefficient;
    for (const Factor& factor : term.factors) part = part * substituted(factor, substitution);
    sum = sum + part;
  }
  return sum;
}

std::vector<Substitution> simpler_factors(const Dim& difference) {
  std::vector<Substitution> found;
  const algebra::Terms terms = algebra::terms_of(difference);
  for (const Term& term : terms) {
    for (const Factor& factor : term.factors) {
      if (factor->kind == Kind::symbol) continue;
      const Dim whole = algebra::dim_of(factor);
      if (factor->kind == Kind::broadcast) {
        for (const Dim& operand : factor->operands) found.push_back({whole, operand});
        continue;
      }
      const Dim own = algebra::sum_of({term});
      const std::optional<Dim> root = exact_div((own - difference) * whole, own);
      const bool clamps = factor->kind == Kind::min || factor->kind == Kind::max;
      if (root && (root->is_constant() || (clamps && has_only_symbols(*root)))) found.push_back({whole, *root});
    }
  }
  return found;
}

}  // namespace ingot
