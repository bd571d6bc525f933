// Element types and their constants, as a kernel spells them.
#pragma once

#include <string>

#include "ir/ops.h"

namespace ingot::cuda {

/// "half"
std::string storage_type(DType type);
/// The same, but for a coded type, which has a name of its own where instructions read or make it.
std::string operand_type(DType type);
/// The type that arithmetic on it is done in: "float".
std::string arithmetic_type(DType type);
std::string literal(DType type, double value);
/// The value that a reduction starts from.
std::string neutral(ir::Reduction reduction, DType type);
/// The scalar function that joins two partial results.
std::string joiner(ir::Reduction reduction, DType type);

/// A function of two operands as an argument for a template.
std::string as_lambda(const std::string& function);

}  // namespace ingot::cuda
