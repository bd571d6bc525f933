#include "backends/case.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "base/dtype.h"

namespace ingot::testing {
namespace {

std::vector<double> normal_numbers(const Ints& shape, std::uint64_t seed) {
  const Tensor numbers = random_tensor(DType::float64, shape, seed);
  return {numbers.data<double>(), numbers.data<double>() + numbers.size()};
}

Tensor random_elements(DType type, const Ints& shape, std::uint64_t seed, double scale = 1) {
  if (type == DType::boolean) return random_tensor(type, shape, seed);
  std::vector<double> numbers = normal_numbers(shape, seed);
  for (double& number : numbers) number *= is_float(type) ? scale : 30;
  return converted(tensor_of_floats(DType::float64, shape, numbers), type);
}

}  // namespace

Dim Model::dim(const std::string& name, const Ints& sizes) {
  sizes_.push_back({name, sizes});
  return Dim(Symbol{.name = name, .least = *std::min_element(sizes.begin(), sizes.end()), .usual = sizes.front()});
}

Dim Model::ranged_dim(const std::string& name, const Ints& sizes) {
  Symbol symbol = *dim(name, sizes).symbol();
  symbol.most = *std::max_element(sizes.begin(), sizes.end());
  return Dim(symbol);
}

ir::Value Model::input_of(DType type, const Shape& shape) {
  return input_of(type, shape, [type](const Ints& sizes, const Bindings&, std::uint64_t seed) {
    return random_elements(type, sizes, seed);
  });
}

ir::Value Model::input_of(DType type, const Shape& shape, Fill fill) {
  fills_.push_back(std::move(fill));
  return ir::input(graph, "x" + std::to_string(fills_.size() - 1), type, shape);
}

ir::Value Model::fixed_input(const Tensor& elements) {
  return input_of(elements.type(), shape_of(elements.shape()),
                  [elements](const Ints&, const Bindings&, std::uint64_t) { return elements; });
}

ir::Value Model::indices(const Shape& shape, const Dim& limit, DType type) {
  return input_of(type, shape, [=](const Ints& sizes, const Bindings& bindings, std::uint64_t seed) {
    const std::int64_t end = limit.evaluate(bindings);
    Ints values;
    for (const double number : normal_numbers(sizes, seed)) {
      values.push_back(static_cast<std::int64_t>(std::abs(number) * 1e9) % (2 * end) - end);
    }
    return tensor_of_ints(type, sizes, values);
  });
}

ir::Value Model::weight(const Ints& shape, double scale) {
  return ir::constant(graph, random_elements(type_, shape, weight_seed_++, scale));
}

void Model::output(ir::Value value, const std::string& name) {
  graph.add_output(name.empty() ? "y" + std::to_string(graph.outputs().size()) : name, value);
}

// The last run has the first one's sizes again, so that what was recorded is replayed on other buffers.
std::size_t Model::run_count() const {
  std::size_t count = 1;
  for (const Sizes& sizes : sizes_) count = std::max(count, sizes.values.size());
  return count + 1;
}

std::vector<Tensor> Model::inputs_of_run(std::size_t run) const {
  Bindings bindings;
  for (const Sizes& sizes : sizes_) bindings[sizes.name] = sizes.values[run % (run_count() - 1) % sizes.values.size()];
  std::vector<Tensor> inputs;
  inputs.reserve(fills_.size());
  for (std::size_t i = 0; i < fills_.size(); ++i) {
    inputs.push_back(fills_[i](evaluate(graph.inputs()[i].shape(), bindings), bindings, 1 + run * fills_.size() + i));
  }
  return inputs;
}

Model Case::model() const {
  Model model(type);
  define(model);
  return model;
}

void Cases::add(const std::string& name, std::span<const DType> types, const Definition& define) {
  for (const DType type : types) list.push_back({name + "_" + std::string(name_of(type)), type, define});
}

std::vector<Case> all_cases() {
  Cases cases;
  add_map_cases(cases);
  add_movement_cases(cases);
  add_reduction_cases(cases);
  add_selection_cases(cases);
  add_counted_cases(cases);
  add_recurrent_cases(cases);
  add_matmul_cases(cases);
  add_convolution_cases(cases);
  add_attention_cases(cases);
  add_fusion_cases(cases);
  add_quantised_cases(cases);
  add_block_cases(cases);
  return std::move(cases.list);
}

ir::Window window(const Ints& size, std::int64_t stride, std::int64_t padding, std::int64_t dilation) {
  const std::size_t rank = size.size();
  return {size, Ints(rank, stride), Ints(rank, dilation), Shape(rank, padding), Shape(rank, padding)};
}

Tensor with_non_finite(const Tensor& x) {
  std::vector<double> numbers(x.size());
  for (std::int64_t i = 0; i < x.size(); ++i) numbers[i] = float_at(x, i);
  numbers[x.size() / 7] = std::numeric_limits<double>::quiet_NaN();
  numbers[x.size() / 2] = std::numeric_limits<double>::infinity();
  numbers.back() = -std::numeric_limits<double>::infinity();
  return tensor_of_floats(x.type(), x.shape(), numbers);
}

}  // namespace ingot::testing
