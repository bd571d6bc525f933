// A case is a small graph with its inputs. Each runs on every back end, against the interpreter.
//
//   cases.add("scaled_rows", kFloats, [](Model& m) {
//     const Dim rows = m.dim("rows", {7, 1, 0});
//     m.output(m.input({rows, 33}) * m.weight({33}));
//   });
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ir/builder.h"

namespace ingot::testing {

/// Makes an input's elements from its shape, the run's sizes and a seed.
using Fill = std::function<Tensor(const Ints&, const Bindings&, std::uint64_t)>;

class Model {
 public:
  explicit Model(DType type) : type_(type) {}

  /// The element type that the case is being run in.
  DType type() const { return type_; }

  /// A dynamic dimension, which takes `sizes` in turn, one for each run. The first is its usual size.
  Dim dim(const std::string& name, const Ints& sizes);
  /// The same, with the largest size as the end of its range.
  Dim ranged_dim(const std::string& name, const Ints& sizes);

  /// Floats are standard normal, and integers spread over about -100 to 100.
  ir::Value input(const Shape& shape) { return input_of(type_, shape); }
  ir::Value input_of(DType type, const Shape& shape);
  ir::Value input_of(DType type, const Shape& shape, Fill fill);
  ir::Value fixed_input(const Tensor& elements);
  /// From -limit to limit - 1.
  ir::Value indices(const Shape& shape, const Dim& limit, DType type = DType::int64);
  ir::Value weight(const Ints& shape, double scale = 1);

  void output(ir::Value value, const std::string& name = "");

  std::size_t run_count() const;
  std::vector<Tensor> inputs_of_run(std::size_t run) const;

  ir::Graph graph;
  /// Replaces the relative tolerance of the types.
  std::optional<double> tolerance;
  /// If set, floats are compared one by one, signs of zeros included, with this much absolute tolerance.
  std::optional<double> each_within;
  /// If set, floats are compared one by one against the result's typical size or this, since a sum may cancel.
  std::optional<double> least_scale;
  /// Whether `cpu` may leave some of it to `ref`. A GPU must take every case whole.
  bool may_fall_back = false;
  /// Whether its sizes that depend on the data must stay on a Hopper GPU, so that it is one stage.
  bool has_no_stop = false;

 private:
  struct Sizes {
    std::string name;
    Ints values;
  };

  DType type_;
  std::vector<Sizes> sizes_;
  std::vector<Fill> fills_;
  std::uint64_t weight_seed_ = 1000;
};

using Definition = std::function<void(Model&)>;

struct Case {
  std::string name;
  DType type = DType::float32;
  Definition define;

  Model model() const;
};

inline constexpr std::array kFloat32{DType::float32};
inline constexpr std::array kFloats{DType::float32, DType::float16};
inline constexpr std::array kMixed{DType::float32, DType::float16, DType::int64};

struct Cases {
  /// One case for each type.
  void add(const std::string& name, std::span<const DType> types, const Definition& define);

  std::vector<Case> list;
};

void add_map_cases(Cases& cases);
void add_movement_cases(Cases& cases);
void add_reduction_cases(Cases& cases);
void add_selection_cases(Cases& cases);
void add_counted_cases(Cases& cases);
void add_recurrent_cases(Cases& cases);
void add_matmul_cases(Cases& cases);
void add_convolution_cases(Cases& cases);
void add_fusion_cases(Cases& cases);
void add_attention_cases(Cases& cases);
void add_quantised_cases(Cases& cases);
/// Whole layers of networks, named "block_...".
void add_block_cases(Cases& cases);
/// Not among `all_cases`: they fill a GPU, so that its tilings for large sizes bid.
void add_large_cases(Cases& cases);
void add_large_quantised_cases(Cases& cases);

std::vector<Case> all_cases();

/// The same stride, dilation and padding on every axis.
ir::Window window(const Ints& size, std::int64_t stride = 1, std::int64_t padding = 0, std::int64_t dilation = 1);

/// A copy of `x` with NaN, infinity and minus infinity at three places.
Tensor with_non_finite(const Tensor& x);

}  // namespace ingot::testing
