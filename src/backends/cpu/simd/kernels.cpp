// Highway includes this file once for each instruction set, and with it the headers named -inl.h.
#include "backends/cpu/simd/kernels.h"

#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/kernels.cpp"
#include <hwy/foreach_target.h>

#include "backends/cpu/simd/compressed-inl.h"
#include "backends/cpu/simd/convert-inl.h"
#include "backends/cpu/simd/depthwise-inl.h"
#include "backends/cpu/simd/product-inl.h"
#include "backends/cpu/simd/recurrent-inl.h"
#include "backends/cpu/simd/rows-inl.h"
#include "backends/cpu/simd/window-inl.h"
#include "backends/cpu/simd/winograd-inl.h"

namespace ingot::cpu::HWY_NAMESPACE {

Kernels make_kernels() {
  return {.instruction_set = HWY_TARGET == HWY_AVX3 ? "AVX-512" : hwy::TargetName(HWY_TARGET),
          .lanes = kLanes,
          .tile_rows = kTileRows,
          .panel_width = kPanelWidth,
          .few_rows = kFewRows,
          .find_map = find_map,
          .find_cast = find_cast,
          .find_quantize = find_quantize,
          .multiply = multiply,
          .expand = expand,
          .multiply_few_rows = multiply_few_rows,
          .softmax = softmax,
          .norm = norm,
          .reduce_columns = reduce_columns,
          .copy_panel = copy_panel,
          .slide = slide,
          .find_depthwise = find_depthwise,
          .winograd = {transform_patch, transform_filters, restore_tile, is_even},
          .lstm_step = lstm_step,
          .gru_step = gru_step};
}

}  // namespace ingot::cpu::HWY_NAMESPACE

#if HWY_ONCE
namespace ingot::cpu {

HWY_EXPORT(make_kernels);

Kernels best_kernels() { return HWY_DYNAMIC_DISPATCH(make_kernels)(); }

float neutral_value(ir::Reduction reduction) {
  if (reduction == ir::Reduction::min) return std::numeric_limits<float>::infinity();
  if (reduction == ir::Reduction::max) return -std::numeric_limits<float>::infinity();
  return reduction == ir::Reduction::product ? 1 : 0;
}

}  // namespace ingot::cpu
#endif
