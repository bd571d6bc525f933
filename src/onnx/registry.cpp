#include "onnx/registry.h"

#include <algorithm>

#include "onnx/ops/strings.h"

namespace ingot::onnx {
namespace {

std::vector<Operator> collect_operators() {
  std::vector<Operator> operators;
  for (const Operators family : {activation_operators(),
                                 attention_operators(),
                                 control_operators(),
                                 convolution_operators(),
                                 einsum_operators(),
                                 elementwise_operators(),
                                 generator_operators(),
                                 indexing_operators(),
                                 loss_operators(),
                                 matrix_operators(),
                                 normalization_operators(),
                                 pooling_operators(),
                                 quantization_operators(),
                                 reduction_operators(),
                                 resize_operators(),
                                 sampling_operators(),
                                 selection_operators(),
                                 shape_operators(),
                                 signal_operators(),
                                 slicing_operators(),
                                 linear_attention_operators(),
                                 ngram_operators(),
                                 recurrent_operators(),
                                 optional_operators(),
                                 random_operators(),
                                 sequence_operators(),
                                 string_operators(),
                                 microsoft_operators(),
                                 microsoft_attention_operators(),
                                 tensorrt_detection_operators(),
                                 tensorrt_layer_operators(),
                                 tensorrt_sampling_operators()}) {
    operators.insert(operators.end(), family.begin(), family.end());
  }
  std::ranges::sort(operators, {}, [](const Operator& each) { return std::pair(each.name, each.domain); });
  return operators;
}

}  // namespace

Items Operator::convert(Node& node) const {
  if (std::optional<Items> moved = convert_on_rows(*this, node)) return *moved;
  if (const auto* single = std::get_if<0>(&function)) return {Item{(*single)(node)}};
  if (const auto* general = std::get_if<2>(&function)) return (*general)(node);
  Items items;
  for (const Value value : std::get<1>(function)(node)) items.push_back({value});
  return items;
}

const std::vector<Operator>& all_operators() {
  static const std::vector<Operator> operators = collect_operators();
  return operators;
}

bool is_default_domain(std::string_view domain) { return domain.empty() || domain == kDefaultDomain; }

const Operator& find_operator(std::string_view domain, std::string_view name, std::int64_t opset) {
  if (domain.empty()) domain = kDefaultDomain;
  const auto named = std::ranges::equal_range(all_operators(), name, {}, &Operator::name);
  const auto found = std::ranges::find_if(
      named, [&](const Operator& each) { return each.domain == domain || each.domain == kAnyDomain; });
  if (found == named.end())
    unsupported("the operator {} of domain {} is not supported; a plugin can add it", name, domain);
  if (found->domain != kDefaultDomain) return *found;
  if (opset <= 0) invalid("the model imports no opset of domain ai.onnx");
  if (opset < found->since) {
    unsupported("the operator {} of domain ai.onnx is supported from opset {}, and the model uses opset {}", name,
                found->since, opset);
  }
  return *found;
}

}  // namespace ingot::onnx
