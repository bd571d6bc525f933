#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <vector>

#include "backends/cuda/codegen/program.h"
#include "backends/cuda/target.h"
#include "plan/backend.h"

namespace ingot::cuda {

class Gpu;

/// What the tactics of one back end share.
struct Environment {
  Target target;
  std::shared_ptr<const Gpu> gpu;  ///< Null for a target that is not there.
  plan::BackendOptions options;
};

/// Tactics of one kind. Thread-safe, and it outlives them.
class Family {
 public:
  explicit Family(const Environment& environment) : environment_(environment) {}
  virtual ~Family() = default;
  /// The first word of its recipes.
  virtual std::string_view name() const = 0;
  /// Whether it is shown the regions that are not plain.
  virtual bool fuses_freely() const { return false; }
  /// Whether it is shown the regions that hold a quantised contraction.
  virtual bool takes_codes() const { return false; }
  /// Bids, whose recipes lack that word.
  virtual std::vector<plan::Bid> bid(const plan::Region& region) = 0;
  virtual std::unique_ptr<plan::Tactic> make(const plan::Region& region, std::istream& recipe) = 0;

 protected:
  const Environment& environment() const { return environment_; }

 private:
  const Environment& environment_;
};

std::unique_ptr<Family> generated_family(const Environment& environment);
std::unique_ptr<Family> append_family(const Environment& environment);
std::unique_ptr<Family> attention_family(const Environment& environment);
std::unique_ptr<Family> wgmma_family(const Environment& environment);
std::unique_ptr<Family> mma_family(const Environment& environment);
std::unique_ptr<Family> excite_family(const Environment& environment);
std::unique_ptr<Family> cublaslt_family(const Environment& environment);
std::unique_ptr<Family> cudnn_family(const Environment& environment);
std::unique_ptr<Family> positions_family(const Environment& environment);
std::unique_ptr<Family> recurrent_family(const Environment& environment);
std::unique_ptr<Family> scan_family(const Environment& environment);
std::unique_ptr<Family> scatter_family(const Environment& environment);
std::unique_ptr<Family> sort_family(const Environment& environment);
std::unique_ptr<Family> suppress_family(const Environment& environment);

/// Whether the fused attention kernel takes this node, and this operand of it in place.
bool attention_takes(const ir::Node& node, const Target& target);
bool attention_reads(std::size_t operand, const plan::Strided& view);

/// Whether the wgmma kernel may take this anchor with a head, or move its result.
bool wgmma_fuses_freely(const ir::Node& node, const Target& target);
/// Whether it takes this MatMul with its rows counted on the device.
bool wgmma_counts_rows(const ir::Node& node, const SymbolNames& counts, const Target& target);

/// Whether the mma kernel takes this quantised contraction, with any head, tail and move.
bool mma_takes(const ir::Node& node, const Target& target);
/// The terms in one element of a convolution or a pooling, if they are few enough to be written out.
std::optional<std::int64_t> window_terms(const ir::Node& node);
/// Whether it is a product by compressed weights with so few rows that each is best summed on its own.
bool has_lone_rows(const ir::Node& node);

plan::Finding examine_cublaslt();
plan::Finding examine_cudnn();

/// "p.x2": where a kernel finds this operand of the anchor, which is dense.
std::string operand(const plan::Region& region, std::size_t index);

/// A shape as [outer, length, inner] around one axis.
struct Lines {
  Lines(const Shape& shape, std::int64_t axis)
      : length(shape[axis]),
        inner(product(std::span(shape).subspan(axis + 1))),
        count(product(std::span(shape).first(axis)) * inner) {}

  Dim length;
  Dim inner;
  Dim count;
};

/// The kernels that one launch runs, for concrete sizes.
struct Schedule {
  struct Pass {
    std::size_t program = 0;
    std::array<std::int64_t, kPassNumbers> numbers{};
    std::optional<std::int64_t> blocks;  ///< In place of the program's.
  };

  std::vector<Pass> passes;
  std::size_t workspace_bytes = 0;
};

/// Compiles and loads programs. Only the first may pack weights, and does so for all.
std::unique_ptr<plan::Tactic> compiled_tactic(std::vector<Program> programs,
                                              std::function<Schedule(const Bindings&)> schedule,
                                              const Environment& environment);
std::unique_ptr<plan::Tactic> compiled_tactic(Program program, const Environment& environment);

/// A library may refuse some sizes of a dynamic region, for which `library` then binds to null. The result serves those
/// with a generated kernel.
std::unique_ptr<plan::Tactic> serving_all_sizes(std::unique_ptr<plan::Tactic> library, const plan::Region& region,
                                                const Environment& environment);

}  // namespace ingot::cuda
