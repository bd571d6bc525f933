#include <chrono>

#include "base/error.h"
#include "cli/console.h"
#include "cli/results.h"
#include "cli/source.h"
#include "runtime/prepare.h"

namespace ingot::cli {

Status quantize(const Arguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  BuildOptions options = options_of(arguments);
  if (arguments.precision.empty() && arguments.weights.empty()) options.precision = "int8";
  const Log log = console_log(/*always_show_progress=*/true);
  const std::vector<std::string> remarks =
      runtime::save_quantized(map_file(arguments.file), arguments.file, arguments.output, options, log);

  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  if (arguments.json) {
    print_line(to_json(BuildResult{.file = arguments.output, .seconds = elapsed.count()}, remarks));
    return Status::done;
  }
  print_line(fmt::format("wrote {} in {:.1f} s", arguments.output, elapsed.count()));
  for (const std::string& remark : remarks) print_line("  " + remark);
  return Status::done;
}

}  // namespace ingot::cli
