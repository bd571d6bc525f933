// Dimensions of which the host knows only some symbols.
#pragma once

#include <functional>
#include <set>
#include <string>

#include "shape/shape.h"

namespace ingot {

using SymbolNames = std::set<std::string, std::less<>>;

bool mentions(const Dim& dim, const SymbolNames& names);
bool mentions(const Shape& dims, const SymbolNames& names);

/// True only if raising any of these symbols never lowers `dim`.
bool never_falls(const Dim& dim, const SymbolNames& names);

/// `dim` as a C++ expression over the two-operand functions `min`, `max`, `floor_div`, `floor_mod` and `broadcast`.
/// `leaf` names each of these symbols, and each part that mentions none of them.
std::string to_source(const Dim& dim, const SymbolNames& names, const std::function<std::string(const Dim&)>& leaf);

}  // namespace ingot
