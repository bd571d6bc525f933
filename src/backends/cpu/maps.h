#pragma once

#include "backends/cpu/simd/kernels.h"

namespace ingot::cpu {

/// For any function but `cast`, `identity` and `quantize`, on operands of `type`. Null for a rare type, which is left
/// to `ref`.
MapKernel find_map(const Kernels& kernels, ir::Fn function, DType type);

/// A 16-bit float is cast only from and to float32.
MapKernel find_cast(const Kernels& kernels, DType from, DType to);

}  // namespace ingot::cpu
