#pragma once

#include <functional>
#include <map>
#include <string>

#include "backends/cuda/codegen/code.h"
#include "backends/cuda/driver/tensor_map.h"
#include "backends/cuda/jit/compiler.h"

namespace ingot::cuda {

/// How many numbers a launch can give each run of a kernel, as `p.pass`.
inline constexpr std::size_t kPassNumbers = 3;

/// A whole kernel, named "region", with all that is needed to launch it.
struct Program {
  Source source;
  Shape sizes;  ///< The last fields of its parameter; see KernelLaunch.
  Dim blocks;
  int threads = 0;
  int shared_bytes = 0;
  std::map<std::size_t, std::function<Tensor(const Tensor&)>> packers;  ///< Of the weights that have one, by operand.
  std::function<std::vector<TensorView>(const Bindings&)> views;        ///< Empty unless it has maps.
};

struct KernelTraits {
  int maps = 0;      ///< In its second parameter, as `maps.at`.
  int resident = 0;  ///< Blocks whose registers must fit on one processor; 0 leaves that to the compiler.
  int cluster = 1;
};

/// Wraps `code` as the body of a kernel whose parameter `p` has the graph's inputs as x0, x1, ... and its outputs as y,
/// y1, ... `header` is the file in kernels/ that it needs. If the graph has counts, the kernel first works out its
/// true sizes, and blocks past the true `blocks` leave; 0 stands for a grid that the launch chooses.
Program make_program(const ir::Graph& graph, Code code, const std::string& header, const Dim& blocks, int threads,
                     KernelTraits traits = {});

std::string result_name(std::size_t index);

/// Whether the graph's result is rounded to 16 bits or fewer, which allows quicker functions on the way.
bool is_low_precision(const ir::Graph& graph);

/// Opens a kernel of `count` threads that do not cooperate, in blocks of `threads`, and returns the thread's number.
Index start_threads(Code& code, const Dim& count, int threads);

}  // namespace ingot::cuda
