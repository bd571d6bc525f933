#include "cli/c_function.h"

#include <algorithm>
#include <cctype>

#include <ingot/ingot_c.h>
#include "base/error.h"
#include "cli/console.h"
#include "runtime/c_boundary.h"
#include "runtime/ports.h"
#include "runtime/report.h"

namespace ingot::cli {
namespace {

// Keywords of C and C++, and macros of the headers that the source includes.
constexpr std::string_view kReserved =
    " alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class "
    "compl "
    "concept const const_cast consteval constexpr constinit continue co_await co_return co_yield decltype default "
    "delete "
    "do double dynamic_cast else enum errno explicit export extern false float for friend goto if inline int linux "
    "long "
    "mutable namespace new noexcept not not_eq nullptr NULL operator or or_eq private protected public register "
    "reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch "
    "template this thread_local throw true try typedef typeid typename typeof union unix unsigned using virtual void "
    "volatile while xor xor_eq ";

constexpr const char* kHeader = R"(/* Written by `ingot emit`. */
#ifndef INGOT_EMITTED_{name}_H
#define INGOT_EMITTED_{name}_H

#include <ingot/ingot_c.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* Runs the model on dense row-major arrays in host memory, and waits. Any number of threads may call it. After a
 * failure, ingot_last_error() says why.
 *
 * The first call loads the engine, on the device that $INGOT_DEVICE names: auto (the default), cuda, cuda:N or cpu.
 *
{meanings} */
{prototype};

#ifdef __cplusplus
}}
#endif

#endif
)";

constexpr const char* kSource = R"(/* Written by `ingot emit`. */
#include "{name}.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

extern const unsigned char {name}_engine[];

/* A list of these ends with a name of NULL. */
typedef struct {{
  const char* name;
  ingot_tensor tensor;
}} ingot_argument;

/* Each has either `data`, or `made` and `shape`. */
typedef struct {{
  const char* name;
  void* data;
  void* made;
  int64_t* shape;
}} ingot_result;

static ingot_status ingot_open(ingot_context** context) {{
  static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
  static ingot_engine* engine;
  ingot_status status = INGOT_OK;
  pthread_mutex_lock(&mutex);
  if (engine == NULL) {{
    const char* device = getenv("INGOT_DEVICE");
    ingot_options* options = NULL;
    status = ingot_options_create(&options);
    if (status == INGOT_OK && device != NULL && *device != '\0') status = ingot_options_set(options, "device", device);
{options}    if (status == INGOT_OK) status = ingot_load_memory({name}_engine, {bytes}u, options, &engine);
    ingot_options_free(options);
  }}
  pthread_mutex_unlock(&mutex);
  return status == INGOT_OK ? ingot_context_create(engine, context) : status;
}}

static void ingot_place(void* user, const char* name, size_t bytes, ingot_tensor* output) {{
  ingot_result* result = user;
  while (strcmp(result->name, name) != 0) ++result;
  if (result->made != NULL) {{
    result->data = malloc(bytes);
    if (result->shape != NULL) memcpy(result->shape, output->shape, (size_t)output->rank * sizeof(int64_t));
  }}
  output->data = result->data;
}}

static ingot_status ingot_call(const ingot_argument* input, ingot_result* result) {{
  ingot_context* context = NULL;
  ingot_status status = ingot_open(&context);
  for (; status == INGOT_OK && input->name != NULL; ++input) {{
    status = ingot_context_set_input(context, input->name, &input->tensor);
  }}
  if (status == INGOT_OK) status = ingot_context_set_allocator(context, ingot_place, result);
  if (status == INGOT_OK) status = ingot_context_run(context);
  ingot_context_free(context);
  for (; result->name != NULL; ++result) {{
    if (result->made == NULL) continue;
    if (status != INGOT_OK) {{
      free(result->data);
      result->data = NULL;
    }}
    memcpy(result->made, &result->data, sizeof(void*));
  }}
  return status;
}}

{prototype} {{
  const ingot_argument ingot_inputs[] = {{
{inputs}      {{.name = NULL}}}};
  ingot_result ingot_outputs[] = {{
{outputs}      {{.name = NULL}}}};
  return ingot_call(ingot_inputs, ingot_outputs);
}}
)";

constexpr const char* kCMakeLists = R"(# Written by `ingot emit`. Use it with add_subdirectory, and link to {name}.
cmake_minimum_required(VERSION 3.16)
project({name} LANGUAGES C)

find_package(ingot {version} REQUIRED)
find_package(Threads REQUIRED)

add_library({name} STATIC {name}.c {name}_engine.o)
set_target_properties({name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_compile_features({name} PRIVATE c_std_99)
target_include_directories({name} PUBLIC ${{CMAKE_CURRENT_SOURCE_DIR}})
target_link_libraries({name} PUBLIC ingot::ingot PRIVATE Threads::Threads)
)";

bool is_word(char letter) { return std::isalnum(static_cast<unsigned char>(letter)) != 0 && letter > 0; }

/// Escapes all that could end a string or a comment.
std::string literal(const std::string& text) {
  std::string result = "\"";
  for (const char letter : text) {
    const bool is_safe = is_word(letter) || std::string_view("_./:- ").find(letter) != std::string_view::npos;
    result += is_safe ? std::string(1, letter) : fmt::format("\\{:03o}", static_cast<unsigned char>(letter));
  }
  return result + '"';
}

/// One that C lacks goes as its bits.
std::string c_type(DType type) {
  const std::string name(name_of(type));
  if (type == DType::float32) return "float";
  if (type == DType::float64) return "double";
  const std::string integer = fmt::format("int{}", 8 * size_of(type));
  return (name == integer ? "" : "u") + integer + "_t";
}

std::string comment_on(const TensorInfo& info) {
  std::string text = runtime::type_text(info);
  std::ranges::replace_if(text, [](char letter) { return letter < ' ' || letter == '\\' || letter == '?'; }, '_');
  for (const char* mark : {"*/", "/*"}) {
    for (std::size_t at = 0; (at = text.find(mark, at)) != std::string::npos;) text.insert(at + 1, " ");
  }
  return text;
}

}  // namespace

std::string identifier(const std::string& text) {
  std::string name = text;
  std::ranges::replace_if(name, std::not_fn(is_word), '_');
  const bool is_ours = name.starts_with("ingot_") || name.starts_with("INGOT_");
  if (name.empty() || std::isalpha(static_cast<unsigned char>(name[0])) == 0 || is_ours) name.insert(0, "v");
  return kReserved.find(" " + name + " ") != std::string_view::npos || name.ends_with("_t") ? name + "_" : name;
}

CFunction::CFunction(const runtime::PortableModel& model, std::string name) : name_(std::move(name)) {
  if (!model.states.empty()) {
    fail(ErrorCode::unsupported, "a function cannot hold state; leave --state out, or use a context of the C ABI");
  }
  const std::vector<TensorInfo> outputs = runtime::outputs_of(model);
  for (const TensorInfo& info : runtime::inputs_of(model)) add_input(info);
  std::ranges::for_each(outputs, runtime::require_plain);
  const std::vector<Symbol> given = runtime::input_symbols(model.graph);
  for (std::size_t index = 0; index < outputs.size(); ++index) {
    // A model may list one output twice.
    if (std::ranges::find(outputs, outputs[index].name, &TensorInfo::name) !=
        outputs.begin() + static_cast<std::ptrdiff_t>(index))
      continue;
    std::vector<Symbol> symbols = given;
    for (const Dim& dim : model.graph.outputs()[index].value.shape()) dim.collect_symbols(symbols);
    add_output(outputs[index], symbols.size() > given.size());
  }
}

std::string CFunction::unique(const std::string& text) {
  std::string name = identifier(text);
  while (std::ranges::count(taken_, name) > 0) name += '_';
  return taken_.emplace_back(name);
}

void CFunction::add_input(const TensorInfo& info) {
  runtime::require_plain(info);
  if (info.shape.size() > INGOT_MAX_RANK) fail(ErrorCode::unsupported, R"("{}" has too many axes for C)", info.name);
  const std::string name = unique(info.name);
  parameters_.push_back({fmt::format("const {}* {}", c_type(info.type), name), name + ": " + comment_on(info)});
  std::vector<std::string> sizes;
  for (const Dimension& dim : info.shape) {
    if (dim.size < 0 && !sizes_.contains(dim.name)) {
      parameters_.push_back({"int64_t " + (sizes_[dim.name] = unique(dim.name)), ""});
    }
    sizes.push_back(dim.size < 0 ? sizes_[dim.name] : std::to_string(dim.size));
  }
  inputs_ += fmt::format("      {{{}, {{(void*){}, {}, {}, {{{}}}, 0}}}},\n", literal(info.name), name,
                         static_cast<int>(info.type), sizes.size(), sizes.empty() ? "0" : joined(sizes));
}

void CFunction::add_output(const TensorInfo& info, bool is_sized_by_data) {
  const std::string name = unique(info.name);
  if (!is_sized_by_data) {
    parameters_.push_back({fmt::format("{}* {}", c_type(info.type), name), name + ": room for " + comment_on(info)});
    outputs_ += fmt::format("      {{{}, {}, NULL, NULL}},\n", literal(info.name), name);
    return;
  }
  const std::string shape = unique(name + "_shape");
  parameters_.push_back({fmt::format("{}** {}", c_type(info.type), name),
                         fmt::format("{}: gets {}, which the caller frees with free()", name, comment_on(info))});
  parameters_.push_back({fmt::format("int64_t {}[{}]", shape, info.shape.size()), shape + ": gets its sizes"});
  outputs_ += fmt::format("      {{{}, NULL, {}, {}}},\n", literal(info.name), name, shape);
}

std::string CFunction::prototype() const {
  std::vector<std::string> declarations(parameters_.size());
  std::ranges::transform(parameters_, declarations.begin(), &Parameter::declaration);
  return fmt::format("ingot_status {}_run({})", name_, joined(declarations));
}

std::string CFunction::header() const {
  std::string meanings;
  for (const Parameter& parameter : parameters_) {
    if (!parameter.meaning.empty()) meanings += " *   " + parameter.meaning + '\n';
  }
  return fmt::format(kHeader, fmt::arg("name", name_), fmt::arg("meanings", meanings),
                     fmt::arg("prototype", prototype()));
}

std::string CFunction::source(std::size_t engine_bytes, const runtime::OptionTexts& options) const {
  std::string lines;
  for (const auto& [name, value] : options) {
    lines += fmt::format("    if (status == INGOT_OK) status = ingot_options_set(options, {}, {});\n", literal(name),
                         literal(value));
  }
  return fmt::format(kSource, fmt::arg("name", name_), fmt::arg("options", lines), fmt::arg("bytes", engine_bytes),
                     fmt::arg("prototype", prototype()), fmt::arg("inputs", inputs_), fmt::arg("outputs", outputs_));
}

std::string CFunction::cmake_lists() const {
  return fmt::format(kCMakeLists, fmt::arg("name", name_), fmt::arg("version", version()));
}

}  // namespace ingot::cli
