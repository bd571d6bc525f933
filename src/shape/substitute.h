#pragma once

#include <vector>

#include "shape/dim.h"

namespace ingot {

/// `from` is a bare symbol, or one quotient, minimum, maximum or broadcast.
struct Substitution {
  Dim from;
  Dim to;
};

Dim substituted(const Dim& dim, const Substitution& substitution);

/// Simpler forms that the factors in `difference` may have if it is 0: for a broadcast, each of its operands; for a
/// minimum or a maximum, the polynomial in symbols that makes it 0; for a quotient, the constant that does.
std::vector<Substitution> simpler_factors(const Dim& difference);

}  // namespace ingot
