#include "base/error.h"
#include "cli/console.h"
#include "cli/results.h"
#include "cli/verbs.h"
#include "runtime/cache_folder.h"

namespace ingot::cli {

Status cache(const Arguments& arguments) {
  const std::string path = runtime::cache_folder();
  if (path.empty()) fail(ErrorCode::invalid_argument, "there is no cache; set INGOT_CACHE_DIR or HOME");
  const std::size_t limit = runtime::cache_limit();
  const runtime::CacheFolder folder(path, limit);
  if (arguments.clear) folder.trim(0);
  const auto [entries, bytes] = folder.usage();
  if (arguments.json) {
    print_line(to_json(CacheResult{path, entries, bytes, limit}));
  } else {
    print_line(fmt::format("{}: {}, {} of at most {}", path, counted(entries, "entry", "entries"),
                           format_bytes(static_cast<double>(bytes)), format_bytes(static_cast<double>(limit))));
  }
  return Status::done;
}

}  // namespace ingot::cli
