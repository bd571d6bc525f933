// Highway includes this file once for each instruction set, as it does kernels.cpp.
#include "backends/cpu/simd/integer_kernels.h"

#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/integer_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/integer-inl.h"
#include "backends/cpu/simd/tail-inl.h"

namespace ingot::cpu::HWY_NAMESPACE {

IntegerKernels make_integer_kernels() {
  return {
      .vnni = vnni_multiplier(), .widening = multiplier<Widening>(), .finish = finish_patch, .slide = slide_over_codes};
}

}  // namespace ingot::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(make_integer_kernels);

IntegerKernels best_integer_kernels() { return HWY_DYNAMIC_DISPATCH(make_integer_kernels)(); }

}  // namespace ingot::cpu
#endif
