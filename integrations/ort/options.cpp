#include "ort/options.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>

#include "base/error.h"
#include "base/split.h"
#include "base/tensors.h"
#include "passes/pipeline.h"
#include "runtime/options.h"

namespace ingot::ort {
namespace {

constexpr std::string_view kPrefix = "ep.ingotexecutionprovider.";

std::string trimmed(std::string_view text) {
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  return first == std::string_view::npos
             ? ""
             : std::string(text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first));
}

std::vector<std::string> split_at_commas(const std::string& text) {
  std::vector<std::string> parts;
  for (const std::string_view each : split(text, ",")) {
    if (std::string part = trimmed(each); !part.empty()) parts.push_back(std::move(part));
  }
  return parts;
}

void set_shapes(Options& options, const std::string& text) {
  for (const std::string& entry : split_at_commas(text)) {
    const std::size_t split = entry.rfind('=');
    if (split == std::string::npos) {
      fail(ErrorCode::invalid_argument,
           "write NAME=SHAPE, as in images=1..8..32x3x224x224 or batch=1..8..32,length=128");
    }
    const std::string name = trimmed(entry.substr(0, split));
    if (!options.build.shapes.emplace(name, trimmed(entry.substr(split + 1))).second) {
      fail(ErrorCode::invalid_argument, R"("{}" is given twice; keep one)", name);
    }
  }
}

void set_precision(Options& options, const std::string& text) {
  if (text == "int8" || text == "fp8") {
    fail(ErrorCode::invalid_argument,
         "the provider takes no samples; open the model that `ingot quantize` writes, in fp16 or fp32");
  }
  passes::parse_precision(text);
  options.build.precision = text;
}

void set_least_size(Options& options, const std::string& text) {
  const char* end = text.data() + text.size();
  const auto [last, error] = std::from_chars(text.data(), end, options.min_subgraph_size);
  if (error != std::errc() || last != end) fail(ErrorCode::invalid_argument, "give a number of nodes");
}

using Text = const std::string&;

constexpr std::pair<std::string_view, void (*)(Options&, Text)> kSetters[] = {
    {"device", [](Options& options, Text text) { options.build.device = text; }},
    {"precision", set_precision},
    {"workspace", [](Options& options, Text text) { options.build.workspace = parse_bytes("it", text); }},
    {"threads", [](Options& options, Text text) { runtime::set_option(options.build, "threads", text); }},
    {"shapes", set_shapes},
    {"min_subgraph_size", set_least_size},
    {"exclude_operators",
     [](Options& options, Text text) {
       for (const std::string& name : split_at_commas(text)) options.exclude_operators.insert(name);
     }},
    {"engine_cache", [](Options& options, Text text) { options.engine_cache = text; }},
    {"dump_subgraphs", [](Options& options, Text text) { options.dump_subgraphs = text; }},
};

void refuse_unknown(const std::map<std::string, std::string>& entries) {
  for (const auto& entry : entries) {
    if (!entry.first.starts_with(kPrefix)) continue;
    const std::string name = entry.first.substr(kPrefix.size());
    if (std::ranges::any_of(kSetters, [&](const auto& setter) { return setter.first == name; })) continue;
    std::string names;
    for (const auto& setter : kSetters) names.append(names.empty() ? "" : ", ").append(setter.first);
    fail(ErrorCode::invalid_argument, R"(there is no option "{}"; choose from {})", name, names);
  }
}

std::string variable_for(std::string_view option) {
  std::string name = "INGOT_";
  for (const char letter : option) name += static_cast<char>(std::toupper(letter));
  return name;
}

// ONNX Runtime hands a GPU's provider its tensors in that GPU's memory. The host's may compute anywhere.
void settle_device(std::string& device, int gpu) {
  if (gpu < 0) return;
  const std::string own = fmt::format("cuda:{}", gpu);
  if (device != "auto" && device != "cuda" && device != own) {
    fail(ErrorCode::invalid_argument,
         R"(the option device (or INGOT_DEVICE) is "{}", but the session was given the provider's device for {}; )"
         R"(choose the one whose metadata has that "device")",
         device, own);
  }
  device = own;
}

}  // namespace

Options read_options(const std::map<std::string, std::string>& entries, int gpu) {
  refuse_unknown(entries);
  const auto entry = [&](const std::string& key) {
    const auto found = entries.find(key);
    return found != entries.end() ? found->second : "";
  };
  Options options{.build = {.device = gpu < 0 ? "cpu" : "cuda"},
                  .shapes_are_shared = entry("ingot.intercepted") == "1",  // See python/ingot/ort.py.
                  .writes_context = entry("ep.context_enable") == "1",
                  .embeds_context = entry("ep.context_embed_mode") == "1",
                  .context_path = entry("ep.context_file_path"),
                  .context_prefix = entry("ep.context_node_name_prefix")};
  for (const auto& [name, set] : kSetters) {
    std::string text = entry(fmt::format("{}{}", kPrefix, name));
    std::string source = fmt::format("the option {}", name);
    if (text.empty()) {
      source = variable_for(name);
      const char* value = std::getenv(source.c_str());  // NOLINT(concurrency-mt-unsafe)
      text = value != nullptr ? value : "";
      if (name == "shapes") options.shapes_are_shared = true;
    }
    try {
      if (!text.empty()) set(options, text);
    } catch (const Error& error) {
      rethrow_in(fmt::format(R"({} is "{}")", source, text), error);
    }
  }
  settle_device(options.build.device, gpu);
  return options;
}

}  // namespace ingot::ort
