// Weights that a model stores as integer codes stay so where only floats meet them, which folding would undo.
#include <algorithm>

#include "base/coded.h"
#include "base/dtype.h"
#include "ir/quantised.h"
#include "ir/traits.h"
#include "passes/dequantised.h"

namespace ingot::passes {
namespace {

/// Constants as a quantised contraction takes them.
struct Compressed {
  Value codes;
  Value scales;
};

/// The codes less their zero points, as int4 or else as int8, if either holds them.
Value centred(const Dequantised& given, const ir::Evaluator& evaluator) {
  const DType type = given.codes.element();
  if (!given.zero && (type == DType::int8 || type == DType::int4)) return given.codes;
  Value numbers = ir::constant(given.codes.graph(), converted(decoded(*given.codes.constant()), DType::int16));
  if (given.zero) numbers = known(ir::map_blocks(Fn::sub, numbers, ir::cast(given.zero, DType::int16)), evaluator);
  const Tensor* tensor = numbers.constant();
  if (tensor == nullptr) return {};
  const auto [least, most] = std::ranges::minmax(std::span(tensor->data<std::int16_t>(), tensor->size()));
  if (least < -128 || most > 127) return {};
  Tensor codes(least < -8 || most > 7 ? DType::int8 : DType::int4, tensor->shape());
  const int mask = (1 << bits_of(codes.type())) - 1;
  std::transform(tensor->data<std::int16_t>(), tensor->data<std::int16_t>() + tensor->size(),
                 codes.data<std::uint8_t>(), [&](int number) { return number & mask; });
  return ir::constant(numbers.graph(), codes);
}

std::optional<Compressed> as_compressed(Value weights, const ir::Evaluator& evaluator) {
  if (!is_float(weights.element()) || weights.element() == DType::float64 || weights.size() == 0) return std::nullopt;
  std::optional<Dequantised> given = as_dequantised(weights, evaluator);
  if (!given || coded_float(given->codes.element()) || !given->scale) return std::nullopt;
  given->codes = known(given->codes, evaluator);
  if (given->codes.constant() == nullptr || given->scale.constant() == nullptr) return std::nullopt;
  const Value codes = centred(*given, evaluator);
  if (!codes) return std::nullopt;
  const Value scales = given->scale.rank() == 0 ? ir::reshape(given->scale, Shape(codes.rank(), 1)) : given->scale;
  return Compressed{codes, known(ir::cast(scales, weights.element()), evaluator)};
}

Value rows_of(const Compressed& table, Value indices) {
  const Value codes = ir::gather(table.codes, {indices}, 0);
  Value scales = table.scales;
  if (scales.dim(0) == 1) {
    Shape shape = scales.shape();
    shape.erase(shape.begin());
    shape.insert(shape.begin(), indices.rank(), 1);
    scales = ir::reshape(scales, shape);
  } else {
    scales = ir::gather(scales, {indices}, 0);
  }
  return ir::map_blocks(Fn::mul, ir::cast(ir::decoded(codes), scales.element()), scales);
}

}  // namespace

Value with_compressed_weights(const Site& site) {
  const ir::Evaluator& evaluator = site.context.evaluator;
  if (const auto* gather = site.old.as<op::Gather>()) {
    if (gather->axis != 0 || site.inputs.size() != 2) return {};
    const std::optional<Compressed> table = as_compressed(site.inputs[0], evaluator);
    const bool has_whole_rows = table && (table->scales.dim(0) == 1 || table->scales.dim(0) == table->codes.dim(0));
    return has_whole_rows ? rows_of(*table, site.inputs[1]) : Value();
  }
  const bool is_product = site.old.is<op::Conv>() || (site.old.is<op::MatMul>() && site.inputs[1].rank() == 2);
  if (!is_product || ir::is_quantised(site.old.op)) return {};
  const std::optional<Compressed> weights = as_compressed(site.inputs[1], evaluator);
  if (!weights) return {};
  return ir::build(site.graph, ir::with_codes(site.old.op, true), {site.inputs[0], weights->codes, weights->scales})[0];
}

}  // namespace ingot::passes
