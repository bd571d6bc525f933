// Turns a model into a standard one with QuantizeLinear and DequantizeLinear nodes. The passes then find its products
// on codes, as they do in a model that came quantised.
#pragma once

#include <map>
#include <optional>

#include <ingot/operator.h>
#include "onnx/model.h"
#include "passes/pipeline.h"

namespace ingot::quantize {

enum class Calibrator : std::uint8_t { automatic, minmax, percentile, entropy };

/// Throws `invalid_argument`, listing the choices.
Calibrator parse_calibrator(std::string_view name);

/// What it takes to import a model.
struct Origin {
  std::string path;  ///< Empty for a model that came from memory.
  std::map<std::string, std::string> shapes;
  const ir::Evaluator& evaluator;
  std::vector<Operator> operators = {};
};

struct Options {
  passes::Precision precision = passes::Precision::fp32;
  Calibrator calibrator = Calibrator::automatic;
  /// int8 or int4, for the layers that do not compute in 8 bits.
  std::optional<DType> weights = {};
  double max_error = 0;  ///< 0 for no limit.
  passes::Guidance guidance = {};
  Log log{};

  /// Those of the activations, if the precision has any.
  std::optional<DType> codes() const;
};

/// By a tensor's name, float32 factors for its channels, which broadcast from its last axis.
using Factors = std::map<std::string, Tensor>;

struct Quantized {
  /// May refer to the original's external data.
  onnx::Model model;
  /// Those of the guidance, and those that the error's limit keeps in FP32.
  std::set<std::string> kept_nodes;
  std::vector<std::string> remarks;
  Factors rescaled;  ///< The tensors that keep their names though smoothing has multiplied them.
};

Quantized quantized(onnx::Model model, const Origin& origin, const Options& options);

}  // namespace ingot::quantize
