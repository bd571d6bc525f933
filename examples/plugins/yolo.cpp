// YOLOv3's post-processing as a plugin.
//
//   g++ -std=c++17 -O2 -shared -fPIC -I PREFIX/include yolo.cpp -o libyolo.so
//
// Each input is a head, [batch, 3 * (5 + classes), height, width]. The attributes are `strides`, one for each head;
// `anchors`, three widths and heights in pixels for each; `score_threshold`, `iou_threshold` and `max_boxes`. The
// outputs are [batch, max_boxes, 6], best first, as left, top, right, bottom, score and class, then zeros; and the
// int64 counts.
#include <algorithm>
#include <cmath>

#include <ingot/plugin.h>

namespace {

using ingot::plugin::Call;
using ingot::plugin::require;

constexpr std::int64_t kAnchors = 3;
constexpr std::int64_t kBoxFields = 5;

struct Box {
  float left, top, right, bottom, score, label;

  float area() const { return (right - left) * (bottom - top); }
};

float sigmoid(float x) { return 1 / (1 + std::exp(-x)); }

float overlap(const Box& a, const Box& b) {
  const float width = std::max(0.0F, std::min(a.right, b.right) - std::max(a.left, b.left));
  const float height = std::max(0.0F, std::min(a.bottom, b.bottom) - std::max(a.top, b.top));
  return width * height / (a.area() + b.area() - width * height);
}

void shapes(const Call& call) {
  const std::size_t heads = call.input_count();
  require(heads > 0 && call.integers("strides").size() == heads && call.reals("anchors").size() == 2 * kAnchors * heads,
          "it needs a stride and three anchors for each head");
  for (std::size_t head = 0; head < heads; ++head) {
    const std::vector<std::int64_t> shape = call.shape(head);
    require(call.type(head) == INGOT_FLOAT32 && shape.size() == 4 && shape[0] == call.shape(0)[0] &&
                shape[1] % kAnchors == 0 && shape[1] / kAnchors > kBoxFields,
            "each head must be float32[batch, 3 * (5 + classes), height, width]");
  }
  call.declare(0, INGOT_FLOAT32, {call.shape(0)[0], call.integer("max_boxes", 100), 6});
  call.declare(1, INGOT_INT64, {call.shape(0)[0]});
}

void add_candidates(const Call& call, std::size_t head, std::int64_t image, std::vector<Box>& boxes) {
  const std::vector<std::int64_t> shape = call.shape(head);
  const std::int64_t fields = shape[1] / kAnchors;
  const std::int64_t cells = shape[2] * shape[3];
  const auto stride = static_cast<float>(call.integers("strides")[head]);
  const std::vector<float> anchors = call.reals("anchors");
  const float least = call.real("score_threshold", 0.25F);
  for (std::int64_t anchor = 0; anchor < kAnchors; ++anchor) {
    const float* planes = call.input<float>(head) + (image * kAnchors + anchor) * fields * cells;
    const float* size = &anchors[2 * (head * kAnchors + anchor)];
    for (std::int64_t cell = 0; cell < cells; ++cell) {
      const auto field = [&](std::int64_t index) { return planes[index * cells + cell]; };
      const float objectness = sigmoid(field(4));
      if (!(objectness > least)) continue;
      const std::int64_t row = cell / shape[3];
      const float x = (static_cast<float>(cell % shape[3]) + sigmoid(field(0))) * stride;
      const float y = (static_cast<float>(row) + sigmoid(field(1))) * stride;
      const float across = size[0] * std::exp(field(2)) / 2;
      const float down = size[1] * std::exp(field(3)) / 2;
      for (std::int64_t label = 0; label < fields - kBoxFields; ++label) {
        const float score = objectness * sigmoid(field(kBoxFields + label));
        if (score > least)
          boxes.push_back({x - across, y - down, x + across, y + down, score, static_cast<float>(label)});
      }
    }
  }
}

void host(const Call& call) {
  const std::int64_t most = call.integer("max_boxes", 100);
  const float limit = call.real("iou_threshold", 0.45F);
  for (std::int64_t image = 0; image < call.shape(0)[0]; ++image) {
    std::vector<Box> candidates;
    for (std::size_t head = 0; head < call.input_count(); ++head) add_candidates(call, head, image, candidates);
    std::stable_sort(candidates.begin(), candidates.end(),
                     [](const Box& a, const Box& b) { return a.score > b.score; });
    Box* kept = call.output<Box>(0) + image * most;
    std::int64_t count = 0;
    for (const Box& box : candidates) {
      const auto hides = [&](const Box& better) { return better.label == box.label && overlap(better, box) > limit; };
      if (count < most && std::none_of(kept, kept + count, hides)) kept[count++] = box;
    }
    std::fill(kept + count, kept + most, Box{});
    call.output<std::int64_t>(1)[image] = count;
  }
}

}  // namespace

INGOT_PLUGIN(ingot::plugin::define<shapes, host>("com.example::YoloV3", 2))
