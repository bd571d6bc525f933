#include "backends/cuda/tactics/tiling.h"

#include <algorithm>
#include <cmath>
#include <istream>
#include <map>

#include "base/error.h"

namespace ingot::cuda {
namespace {

constexpr int kProcessorBytes = 228 << 10;
constexpr int kReservedBytes = 1 << 10;  // By the driver, for each block.
constexpr int kBarrierBytes = 320;
constexpr int kMostStages = 16;
constexpr int kMostOfAKind = 4;

// Fitted to timings on an H100. Rates are those of one processor in a microsecond; the rest are microseconds.
constexpr double kProducts = 3.9e6;
constexpr double kLoadedBytes = 1.4e5;  // While all processors load.
constexpr double kFinishedElements = 6e4;
constexpr double kHeadElements = 4.5e4;
constexpr double kLoadLatency = 0.66;
constexpr double kExchangePerColumn = 0.013;
constexpr double kSharingCost = 0.26;
constexpr double kCrowdingCost = 0.3;  // Of leaving the next kernel no room to start.

std::int64_t divided_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }

int stage_bytes(const Tiling& tiling, const ProductSize& size) {
  return ((size.has_head ? 0 : tiling.rows()) + tiling.width) * size.depth() * 2;
}

int inbox_bytes(const Tiling& tiling, const ProductSize& size) {
  const int piece = 32 * tiling.lanes(size);
  const auto owned = divided_up(tiling.rows() * tiling.width / piece, tiling.splits);
  return tiling.splits == 1 ? 0 : static_cast<int>(owned * tiling.splits * piece * sizeof(float));
}

std::int64_t all_blocks(const Tiling& tiling, const ProductSize& size) {
  return divided_up(size.rows, tiling.rows() * tiling.sharers) * divided_up(size.columns, tiling.width) *
         tiling.sharers * tiling.splits;
}

bool is_possible(const Tiling& tiling, const ProductSize& size) {
  const std::int64_t steps = size.steps() / tiling.splits;
  if (size.is_grouped && tiling.width != size.channels) return false;
  if (size.has_head && (tiling.groups > 1 || tiling.resident == 1)) return false;
  return size.columns % tiling.lanes(size) == 0 && steps >= 1 && tiling.stages(size) >= 2;
}

const std::vector<Tiling>& all_tilings() {
  static const std::vector<Tiling> tilings = [] {
    std::vector<Tiling> all;
    for (const int width : {16, 32, 48, 64, 96, 128}) {
      for (const int splits : {1, 2, 3, 4, 6, 8}) {
        for (const int resident : {2, 1}) all.push_back({.width = width, .splits = splits, .resident = resident});
      }
      if (width <= 96) all.push_back({.width = width, .resident = width <= 64 ? 4 : 3});
      if (width <= 64) all.push_back({.slabs = 2, .width = width, .resident = width <= 32 ? 4 : 2});
    }
    for (const int sharers : {2, 1}) {
      for (const int width : {64, 96, 128}) all.push_back({2, width, 2, true, sharers});
      for (const int width : {128, 192, 256}) all.push_back({1, width, 2, true, sharers});
      for (const int width : {64, 96, 128, 192, 256}) all.push_back({1, width, 2, false, sharers});
      for (const int width : {64, 96, 128}) all.push_back({2, width, 2, false, sharers});
    }
    return all;
  }();
  return tilings;
}

}  // namespace

int Tiling::lanes(const ProductSize& size) const {
  if (size.stores_bytes && width % 64 == 0 && size.columns % 64 == 0) return 16;
  return width % 32 == 0 ? 8 : 4;
}

std::int64_t Tiling::blocks(const ProductSize& size) const {
  const std::int64_t all = all_blocks(*this, size);
  return splits > 1 ? all : std::min<std::int64_t>(all, size.processors * resident / sharers * sharers);
}

int Tiling::stages(const ProductSize& size) const {
  const int room = kProcessorBytes / resident - kReservedBytes - kBarrierBytes - inbox_bytes(*this, size);
  const std::int64_t rounds = divided_up(all_blocks(*this, size), std::max<std::int64_t>(blocks(size), 1));
  const std::int64_t useful = std::max<std::int64_t>(divided_up(size.steps(), splits) * rounds, 2);
  return static_cast<int>(std::min<std::int64_t>({room / stage_bytes(*this, size), kMostStages, useful}));
}

// Each costs a thread up to 32 registers for each slab.
int Tiling::head_steps(const ProductSize& size) const {
  if (!size.has_head) return 0;
  const std::int64_t steps = divided_up(size.steps(), splits);
  const std::int64_t most = (resident > 2 || width > 64 ? 2 : 4) / slabs;
  return static_cast<int>(divided_up(steps, divided_up(steps, most)));
}

int Tiling::shared_bytes(const ProductSize& size) const {
  return stages(size) * stage_bytes(*this, size) + inbox_bytes(*this, size) + kBarrierBytes;
}

double Tiling::microseconds(const ProductSize& size) const {
  const auto rounds = static_cast<double>(divided_up(all_blocks(*this, size), size.processors));
  const auto steps = static_cast<double>(divided_up(size.steps(), splits));
  const double together = std::min<double>(rounds, resident);
  const double busy = std::min(1.0, static_cast<double>(all_blocks(*this, size)) / size.processors);
  // Both operands come from shared memory, which holds narrow products back.
  const double multiplying = rows() * (width + 24) * size.depth() / kProducts;
  const double bytes = (rows() + static_cast<double>(width) / sharers) * size.depth() * 2;
  const double in_flight = size.has_head ? head_steps(size) : stages(size);
  const double waiting = steps * rounds <= in_flight ? 0 : kLoadLatency / in_flight / together;
  const double computing = size.has_head ? rows() * size.depth() / kHeadElements : 0;
  const double main = steps * std::hypot(multiplying + computing, bytes / kLoadedBytes * (0.12 + 0.88 * busy), waiting);
  const double tail =
      64.0 * slabs * static_cast<double>(std::min<std::int64_t>(width, size.columns)) / kFinishedElements;
  const double fixed = (splits > 1 ? kExchangePerColumn * width * rounds : 0) + (sharers > 1 ? kSharingCost : 0) +
                       kCrowdingCost * busy * (shared_bytes(size) > kProcessorBytes / 2 ? 2 : 1);
  return fixed + rounds * main + tail * (alternates || together > 1 ? 1 : rounds);
}

std::string Tiling::text() const {
  return fmt::format("{} {} {} {:d} {} {} {}", slabs, width, groups, alternates, sharers, splits, resident);
}

std::optional<Tiling> Tiling::parse(std::istream& text, const ProductSize& size) {
  Tiling tiling;
  text >> tiling.slabs >> tiling.width >> tiling.groups >> tiling.alternates >> tiling.sharers >> tiling.splits >>
      tiling.resident;
  const bool is_known = text && std::find(all_tilings().begin(), all_tilings().end(), tiling) != all_tilings().end();
  return is_known && is_possible(tiling, size) ? std::optional(tiling) : std::nullopt;
}

std::vector<Tiling> promising_tilings(const ProductSize& size, bool whole_runs) {
  std::multimap<double, Tiling> ranked;
  for (const Tiling& tiling : all_tilings()) {
    if (is_possible(tiling, size) && (!whole_runs || tiling.lanes(size) == 8))
      ranked.emplace(tiling.microseconds(size), tiling);
  }
  // The estimate was fitted to 16 bits. With bytes the tail weighs more, and crowded processors may hide it best.
  const std::size_t most = size.reads_bytes ? 10 : 6;
  const double doubt = size.reads_bytes ? 1.8 : 1.4;
  std::vector<Tiling> chosen;
  for (const auto& [cost, tiling] : ranked) {
    if (chosen.size() == most || cost > doubt * ranked.begin()->first + 0.2) break;
    int alike = 0;
    for (Tiling other : chosen) {
      if (other.groups == tiling.groups && other.alternates == tiling.alternates &&
          (other.splits > 1) == (tiling.splits > 1))
        ++alike;
      const bool is_as_deep = other.stages(size) == tiling.stages(size) && other.blocks(size) == tiling.blocks(size);
      other.resident = tiling.resident;
      if (other == tiling && is_as_deep) alike = kMostOfAKind;
    }
    if (alike < (size.reads_bytes ? kMostOfAKind - 1 : kMostOfAKind)) chosen.push_back(tiling);
  }
  return chosen;
}

}  // namespace ingot::cuda
