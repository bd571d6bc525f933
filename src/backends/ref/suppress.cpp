#include <algorithm>
#include <cmath>

#include "backends/ref/ops.h"

namespace ingot::ref {

std::vector<Tensor> compute(const ir::op::NonMaxSuppression& selection, const Task& task) {
  const Ints& shape = task.operands[1].shape();
  const float* scores = task.operands[1].data<float>();
  const float threshold = *task.operands[2].data<float>();
  const std::int64_t most = selection.most.evaluate(*task.bindings);
  const std::int64_t limit = std::min(int_at(task.operands[3], 0), most);
  const auto box_at = [&](std::int64_t place) {
    return task.operands[0].data<float>() + 4 * (place / (shape[1] * shape[2]) * shape[2] + place % shape[2]);
  };

  Ints places;
  for (std::int64_t first = 0; first < task.operands[1].size(); first += shape[2]) {
    Ints candidates;
    for (std::int64_t place = first; place < first + shape[2]; ++place) {
      if (task.operands.size() < 5 || scores[place] > *task.operands[4].data<float>()) candidates.push_back(place);
    }
    std::stable_sort(candidates.begin(), candidates.end(), [&](std::int64_t a, std::int64_t b) {
      return scores[a] > scores[b] || (std::isnan(scores[a]) && !std::isnan(scores[b]));
    });
    Ints kept;
    for (const std::int64_t place : candidates) {
      const auto hides = [&](std::int64_t better) {
        return scalar::overlap(box_at(better), box_at(place)) > threshold;
      };
      if (std::ssize(kept) < limit && std::none_of(kept.begin(), kept.end(), hides)) kept.push_back(place);
    }
    places.insert(places.end(), kept.begin(), kept.end());
  }
  const Tensor count = tensor_of_ints(DType::int64, {}, Ints{std::ssize(places)});
  places.resize(shape[0] * shape[1] * most);
  return {count, tensor_of_ints(DType::int64, {std::ssize(places)}, places)};
}

}  // namespace ingot::ref
