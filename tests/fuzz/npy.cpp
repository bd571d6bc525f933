// .npy and .npz files.
#include "runtime/npy.h"

#include "fuzz/target.h"
#include "runtime/zip.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return ingot::testing::feed(data, size, [](const ingot::Bytes& file) {
    namespace runtime = ingot::runtime;
    const auto members =
        runtime::is_zip(file) ? runtime::read_zip(file, "file") : std::vector<runtime::ZipMember>{{"file", file}};
    for (const runtime::ZipMember& member : members) {
      if (runtime::is_npy(member.contents)) runtime::read_npy(member.contents, member.name);
    }
  });
}
