// What is quantised, and how. It is decided once; a model is then written with any subset of the layers quantised.
#pragma once

#include "quantize/quantize.h"
#include "quantize/statistics.h"
#include "quantize/weights.h"

namespace ingot::quantize {

struct Coding {
  DType type = DType::int8;
  float scale = 1;
  int zero = 0;
};

/// A tensor that goes through a QuantizeLinear and a DequantizeLinear.
struct Activation {
  std::string name;
  DType element = DType::float32;
  bool channels_first = false;      ///< Whether its channels are on axis 1, and not the last.
  std::vector<std::size_t> layers;  ///< Those that compute on its codes.
  /// If set, its other readers on the trunk take it from the codes too, so that it is mostly stored only in 8 bits.
  bool is_shared = false;
  /// For the result of a shortcut's convolution, which no layer reads: it is quantised if these layers all are.
  std::vector<std::size_t> needs;
  /// For what a pool makes of another activation: that one, whose coding it has.
  std::optional<std::size_t> pooled_from;

  Floats smoothing;  ///< What each channel is divided by first. May be empty.
  Floats means;
  Coding coding;

  std::int64_t axis() const { return channels_first ? 1 : -1; }
};

struct Recipe {
  std::vector<Layer> layers;
  /// By layer; nothing for one that stays in float. Equal codes share their memory.
  std::vector<std::optional<CodedWeights>> weights;
  std::vector<Activation> activations;
};

/// Chooses the layers that gain by computing in 8 bits, and gives the activations that this takes, with no coding yet.
std::vector<Activation> place_activations(const Survey& survey, const std::vector<Layer>& layers, DType type);

/// The nodes that may read a rounded operand: those whose results reach nothing but layers or `quantised` tensors, and
/// only through sums, pools, moves and gentle activations. A logarithm or an output needs the value as it was.
std::set<const NodeProto*> trunk_of(const Survey& survey, const std::set<std::string>& quantised);

/// Runs the samples, and settles each activation's smoothing, means and coding.
void calibrate(Recipe& recipe, const Survey& survey, const Options& options);

struct Choice {
  std::vector<bool> layers;  ///< Which are quantised.
  std::set<std::string> kept_nodes;
};

onnx::Model write_pairs(const Survey& survey, const Recipe& recipe, const Choice& choice, Factors* rescaled = nullptr);

}  // namespace ingot::quantize
