// Takes the place of this folder in a build that had no CUDA headers.
#include "base/error.h"
#include "plan/backends.h"

namespace ingot::plan {
namespace {

constexpr const char* kCause = "this copy of Ingot was built without the headers of CUDA 13 and cuDNN 9";
constexpr const char* kRemedy = "install them and build Ingot again, as docs/building.md describes";

}  // namespace

std::shared_ptr<Backend> open_cuda(int /*ordinal*/, const BackendOptions& /*options*/) {
  fail(ErrorCode::device, "{}; {}", kCause, kRemedy);
}

std::shared_ptr<Backend> open_cuda_target(const std::string& /*architecture*/, const BackendOptions& options) {
  return open_cuda(0, options);
}

std::vector<Finding> examine_cuda() { return {{.name = "cuda back end", .detail = kCause, .remedy = kRemedy}}; }

std::vector<Finding> list_gpus() { return {}; }

}  // namespace ingot::plan
