// A plugin with a CUDA kernel: y = x * sigmoid(beta * x).
//
//   nvcc -std=c++17 -shared -Xcompiler -fPIC -I PREFIX/include swish.cu -o libswish.so
//
// As plain C++ it has only its host function.
#include <cmath>

#include <ingot/plugin.h>

namespace {

using ingot::plugin::Call;
using ingot::plugin::require;

void shapes(const Call& call) {
  require(call.input_count() == 1 && call.type(0) == INGOT_FLOAT32, "it takes one float32 input");
  call.declare(0, INGOT_FLOAT32, call.shape(0));
}

void host(const Call& call) {
  const float beta = call.real("beta", 1);
  const float* x = call.input<float>(0);
  float* y = call.output<float>(0);
  for (std::int64_t i = 0, size = call.size(0); i < size; ++i) y[i] = x[i] / (1 + std::exp(-beta * x[i]));
}

#ifdef __CUDACC__
__global__ void swish(const float* x, float* y, std::int64_t size, float beta) {
  const std::int64_t i = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < size) y[i] = x[i] / (1 + expf(-beta * x[i]));
}

void cuda(const Call& call) {
  constexpr int kThreads = 256;
  const std::int64_t size = call.size(0);
  swish<<<(size + kThreads - 1) / kThreads, kThreads, 0, static_cast<cudaStream_t>(call.stream())>>>(
      call.input<float>(0), call.output<float>(0), size, call.real("beta", 1));
  const cudaError_t error = cudaGetLastError();
  require(error == cudaSuccess, cudaGetErrorString(error));
}

constexpr ingot_operator kSwish = ingot::plugin::define<shapes, host, cuda>("com.example::Swish");
#else
constexpr ingot_operator kSwish = ingot::plugin::define<shapes, host>("com.example::Swish");
#endif

}  // namespace

INGOT_PLUGIN(kSwish)
