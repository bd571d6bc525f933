#include "cli/compare.h"

#include <algorithm>

#include "base/coded.h"
#include "base/dtype.h"
#include "base/error.h"
#include "runtime/inputs.h"
#include "runtime/ports.h"
#include "runtime/runner.h"

namespace ingot::cli {
namespace {

std::vector<Tensor> with_first_state(const runtime::PortableModel& model, std::vector<Tensor> inputs) {
  const ir::Values& all = model.graph.inputs();
  const Bindings bindings = runtime::bind_inputs(std::span(all).first(inputs.size()), inputs, {});
  for (const passes::State& state : model.states) {
    const Tensor& zeros = inputs.emplace_back(all[inputs.size()].element(), evaluate(state.first, bindings));
    std::fill_n(zeros.data<std::byte>(), zeros.bytes(), std::byte{});
  }
  return inputs;
}

bool differs(const Tensor& a, const Tensor& b, std::int64_t index) {
  if (a.type() == DType::string) return a.data<std::string>()[index] != b.data<std::string>()[index];
  return int_at(a, index) != int_at(b, index);
}

Comparison compare_tensors(const std::string& name, const Tensor& actual, const Tensor& expected, double tolerance) {
  Comparison comparison{.name = name, .actual = actual, .expected = expected};
  if (actual.type() != expected.type() || actual.shape() != expected.shape()) return comparison;
  if (is_float(actual.type()) || coded_float(actual.type())) {
    const double error = relative_l2(decoded(actual), decoded(expected));
    comparison.relative_l2 = error;
    comparison.passed = error <= tolerance;
  } else {
    std::int64_t mismatches = 0;
    for (std::int64_t i = 0; i < actual.size(); ++i) mismatches += differs(actual, expected, i) ? 1 : 0;
    comparison.mismatches = mismatches;
    comparison.passed = mismatches == 0;
  }
  return comparison;
}

}  // namespace

std::vector<AnyValue> reference_outputs(const runtime::PortableModel& model, const std::vector<Tensor>& inputs) {
  return runtime::decode_outputs(model, runtime::interpret(model.graph, with_first_state(model, inputs)));
}

std::vector<Comparison> compare(const TensorInfo& info, const AnyValue& actual, const AnyValue& expected,
                                double tolerance) {
  std::vector<Comparison> parts;
  const auto add = [&](const std::string& suffix, const Tensor& a, const Tensor& b) {
    parts.push_back(compare_tensors(info.name + suffix, a, b, tolerance));
  };
  const auto scalar = [](DType type, std::int64_t value) { return tensor_of_ints(type, {}, Ints{value}); };
  const bool has_actual = !std::holds_alternative<std::monostate>(actual);
  const bool has_expected = !std::holds_alternative<std::monostate>(expected);
  if (info.is_optional) {
    add(" (present)", scalar(DType::boolean, has_actual ? 1 : 0), scalar(DType::boolean, has_expected ? 1 : 0));
  }
  if (!has_actual || !has_expected) return parts;
  if (actual.index() != expected.index()) {
    fail(ErrorCode::invalid_argument, R"(the expected "{}" is not a SequenceProto; write it as one)", info.name);
  }
  if (!info.is_sequence) {
    add("", std::get<Tensor>(actual), std::get<Tensor>(expected));
    return parts;
  }
  const auto& a = std::get<std::vector<Tensor>>(actual);
  const auto& b = std::get<std::vector<Tensor>>(expected);
  add(" (length)", scalar(DType::int64, std::ssize(a)), scalar(DType::int64, std::ssize(b)));
  for (std::size_t i = 0; i < std::min(a.size(), b.size()); ++i) add(fmt::format("[{}]", i), a[i], b[i]);
  return parts;
}

}  // namespace ingot::cli
