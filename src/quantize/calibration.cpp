// The samples run twice: for each channel's range and moments, and then for a histogram of the smoothed tensor.
#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/parallel.h"
#include "quantize/recipe.h"
#include "quantize/smoothing.h"

namespace ingot::quantize {
namespace {

/// A zero point must shrink the step to this share.
constexpr float kMostStepWithZero = 0.75F;
/// Smoothing brings many channels near the end of the range, so that other inputs would pass it far more often.
constexpr float kHeadroom = 1.25F;

bool pads(const Layer& layer) {
  const AttributeProto* given = find_attribute(*layer.node, "pads");
  if (text_of(*layer.node, "auto_pad", "").starts_with("SAME")) return layer.taps() > 1;
  return given != nullptr && given->integers != Ints(given->integers.size(), 0);
}

/// Which codes an activation takes, given its whole range.
class Coder {
 public:
  // A window's own padding is the code 0, so any other zero point costs a padded convolution a copy of its operand.
  Coder(const Activation& activation, const std::vector<const Layer*>& layers, DType type)
      : element_(activation.element),
        type_(type),
        may_shift_(!layers.empty() &&
                   std::none_of(layers.begin(), layers.end(), [](const Layer* layer) { return pads(*layer); })) {}

  Coding operator()(Range range) const {
    if (type_ != DType::int8) return {type_, representable(range.size() / 448, element_)};
    const float symmetric = range.size() / 127;
    const float shifted = range.most / 255 - range.least / 255;
    if (range.least < 0 && (!may_shift_ || shifted > kMostStepWithZero * symmetric)) {
      return {DType::int8, representable(symmetric, element_)};
    }
    const float scale = representable(shifted, element_);
    return {DType::uint8, scale, static_cast<int>(std::lround(-range.least / scale))};
  }

 private:
  DType element_;
  DType type_;
  bool may_shift_;
};

class Calibration {
 public:
  Calibration(Recipe& recipe, const Survey& survey, const Options& options)
      : recipe_(recipe), survey_(survey), options_(options), type_(*options.codes()) {}

  void run() {
    Calibrator calibrator = options_.calibrator;
    std::vector<Activation>& activations = recipe_.activations;
    const std::vector<Channels> channels = measure_channels();
    std::vector<Coder> coders;
    std::vector<Histogram> histograms;
    for (std::size_t i = 0; i < activations.size(); ++i) {
      Activation& activation = activations[i];
      const Coder& coder = coders.emplace_back(activation, layers_of(activation), type_);
      activation.means = channels[i].means();
      if (type_ == DType::int8 && !activation.channels_first) {
        activation.smoothing =
            smoothing_for(channels[i], layers_of(activation), [&](Range range) { return coder(range).scale; });
      }
      histograms.emplace_back(channels[i].range(activation.smoothing));
    }
    // A float's step grows with its size, so clipping gains it next to nothing.
    if (calibrator == Calibrator::automatic && type_ != DType::int8) calibrator = Calibrator::minmax;
    if (calibrator != Calibrator::minmax) {
      for_each_tensor("measuring distributions", [&](std::size_t i, const Tensor& tensor, const std::string&) {
        histograms[i].add(tensor, activations[i].axis(), activations[i].smoothing);
      });
    }
    for (std::size_t i = 0; i < activations.size(); ++i) {
      // FP8 has no one step; a search over its ranges takes that of as many even ones.
      const auto step_for = [&](Range range) {
        return type_ == DType::int8 ? coders[i](range).scale : range.size() / 127;
      };
      Activation& activation = activations[i];
      const Range range = histograms[i].clipped(calibrator, step_for);
      const float room = calibrator == Calibrator::automatic && !activation.smoothing.empty() ? kHeadroom : 1;
      activation.coding = coders[i]({range.least * room, range.most * room});
      if (activation.pooled_from) {
        const Coding& given = activations[*activation.pooled_from].coding;
        if (*activation.pooled_from < i && given.zero == 0) activation.coding = given;
      }
    }
  }

 private:
  std::vector<const Layer*> layers_of(const Activation& activation) const {
    std::vector<const Layer*> layers;
    layers.reserve(activation.layers.size());
    for (const std::size_t index : activation.layers) layers.push_back(&recipe_.layers[index]);
    return layers;
  }

  void for_each_tensor(std::string_view doing,
                       const std::function<void(std::size_t, const Tensor&, const std::string&)>& visit) const {
    const std::span<const ir::Sample> samples = options_.guidance.samples;
    options_.log.progress(fmt::format("{} on {} samples", doing, samples.size()));
    ir::Values values;
    for (const Activation& activation : recipe_.activations) values.push_back(survey_.value(activation.name));
    run_graph(ir::with_outputs(survey_.graph(), values), passes::Precision::fp32, options_.guidance, survey_.origin(),
              [&](std::size_t sample, const std::vector<Tensor>& tensors) {
                parallel_for(tensors.size(), [&](std::size_t i) {
                  visit(i, converted(tensors[i], DType::float32), samples[sample].name);
                });
              });
  }

  std::vector<Channels> measure_channels() const {
    const std::vector<Activation>& activations = recipe_.activations;
    std::vector<Channels> channels(activations.size());
    for_each_tensor("measuring ranges", [&](std::size_t i, const Tensor& tensor, const std::string& sample) {
      if (channels[i].add(tensor, activations[i].axis())) return;
      fail(ErrorCode::invalid_argument,
           "{}: with this sample the tensor \"{}\" is not finite even in fp32, so it has no range; leave the sample "
           "out, or keep the layers that read the tensor with --keep-fp32",
           sample, activations[i].name);
    });
    for (std::size_t i = 0; i < activations.size(); ++i) {
      if (!channels[i].is_empty() && channels[i].range(Floats()).size() == 0) {
        options_.log.warning(fmt::format(
            R"(the tensor "{}" is 0 for every sample, so its scale is a guess; give samples like the real inputs)",
            activations[i].name));
      }
      if (!channels[i].is_empty()) continue;
      fail(ErrorCode::invalid_argument,
           "the tensor \"{}\" is empty for every sample, so it has no range; add samples that reach it, or keep the "
           "layers that read it with --keep-fp32",
           activations[i].name);
    }
    return channels;
  }

  Recipe& recipe_;
  const Survey& survey_;
  const Options& options_;
  DType type_;
};

}  // namespace

void calibrate(Recipe& recipe, const Survey& survey, const Options& options) {
  if (!recipe.activations.empty()) Calibration(recipe, survey, options).run();
}

}  // namespace ingot::quantize
