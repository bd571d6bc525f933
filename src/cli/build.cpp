#include "cli/building.h"
#include "cli/console.h"

namespace ingot::cli {

Status build(const Arguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  check_paths(arguments);
  const Log log = console_log(/*always_show_progress=*/true);
  Source source = open_source(arguments, log);
  print_built(*plan_and_save(source, arguments, arguments.output, log), arguments, start);
  return Status::done;
}

}  // namespace ingot::cli
