// Each file of ops/ converts one family of operators and lists them.
#pragma once

#include <span>
#include <string_view>
#include <variant>

#include "onnx/node.h"

namespace ingot::onnx {

inline constexpr std::int64_t kNewestOpset = 28;
inline constexpr std::string_view kDefaultDomain = "ai.onnx";
inline constexpr std::string_view kMicrosoft = "com.microsoft";
/// TensorRT finds a plugin by its name alone, so exporters put its nodes in whatever domain they like.
inline constexpr std::string_view kAnyDomain = "any";

struct Operator {
  std::string_view name;
  /// The first opset whose definition the function follows. It follows all the later ones.
  std::int64_t since = 1;
  std::variant<Value (*)(Node&), Values (*)(Node&), Items (*)(Node&)> function;
  std::string_view domain = kDefaultDomain;

  Items convert(Node& node) const;
};

using Operators = std::span<const Operator>;

Operators activation_operators();
Operators attention_operators();
Operators control_operators();
Operators convolution_operators();
Operators einsum_operators();
Operators elementwise_operators();
Operators generator_operators();
Operators indexing_operators();
Operators linear_attention_operators();
Operators loss_operators();
Operators matrix_operators();
Operators microsoft_operators();
Operators microsoft_attention_operators();
Operators ngram_operators();
Operators normalization_operators();
Operators optional_operators();
Operators pooling_operators();
Operators quantization_operators();
Operators random_operators();
Operators recurrent_operators();
Operators reduction_operators();
Operators resize_operators();
Operators sampling_operators();
Operators selection_operators();
Operators sequence_operators();
Operators shape_operators();
Operators signal_operators();
Operators slicing_operators();
Operators string_operators();
Operators tensorrt_detection_operators();
Operators tensorrt_layer_operators();
Operators tensorrt_sampling_operators();

/// Sorted by name and domain.
const std::vector<Operator>& all_operators();

bool is_default_domain(std::string_view domain);

/// `opset` is that of the default domain. Throws `unsupported`, saying why, if there is none.
const Operator& find_operator(std::string_view domain, std::string_view name, std::int64_t opset);

}  // namespace ingot::onnx
