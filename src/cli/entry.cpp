#include "cli/entry.h"

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "base/error.h"
#include "base/temporaries.h"
#include "cli/console.h"
#include "cli/failure.h"
#include "cli/verbs.h"

namespace ingot::cli {
namespace {

constexpr const char* kFooter = R"(Examples:
  ingot build model.onnx -o model.ingot --precision fp16 --shape batch=1..8..32
  ingot run model.ingot --input images=photo.npy --output-dir results
  ingot bench model.ingot --profile

`ingot VERB --help` lists a verb's options.
Exit status: 0 done, 1 verify found a difference, 2 bad usage or input, 3 the device or machine failed.)";

class Parser {
 public:
  Parser() {
    app_.set_version_flag("--version", "ingot " + version());
    app_.require_subcommand(0, 1);
    add_build();
    add_refit();
    add_emit();
    add_quantize();
    add_simplify();
    add_extract();
    add_reduce();
    add_run();
    add_bench();
    add_verify();
    add_inspect();
    add_verb("cache", cache, "Show the cache of kernels and tuning results")
        .add_flag("--clear", arguments_.clear, "Remove all its entries");
    add_verb("doctor", doctor, "Say which devices and libraries were found, and how to get the missing ones");
    app_.add_subcommand("trtexec", "Build and time a model with the flags of TensorRT's trtexec")->group("Verbs");
    // Last, or the verbs would inherit it.
    app_.footer(kFooter);
  }

  Status execute(int count, char** words) {
    if (count > 1 && std::string_view(words[1]) == "trtexec") return trtexec({words + 2, words + count});
    try {
      app_.parse(count, words);
    } catch (const CLI::Success& request) {
      app_.exit(request);
      return Status::done;
    } catch (const CLI::ParseError& error) {
      const auto verbs = app_.get_subcommands();
      const bool has_lists = !arguments_.first_tensors.empty() || !arguments_.last_tensors.empty();
      const bool may_be_listed = has_lists && arguments_.file.empty();
      fail(ErrorCode::invalid_argument, "{}{}; see `ingot {}--help`", error.what(),
           may_be_listed ? ". It goes before --inputs and --outputs, which take every name that follows them" : "",
           verbs.empty() ? "" : verbs.front()->get_name() + " ");
    }
    if (verb_ == nullptr) fail(ErrorCode::invalid_argument, "a verb is needed\n\n{}", app_.help());
    return verb_(arguments_);
  }

 private:
  using Verb = Status (*)(const Arguments&);

  CLI::App& add_verb(const char* name, Verb verb, const char* summary) {
    CLI::App& command = *app_.add_subcommand(name, summary)->group("Verbs");
    command.callback([this, verb] { verb_ = verb; });
    command.add_flag("--json", arguments_.json, "Print the result as JSON");
    return command;
  }

  void add_model_options(CLI::App& command, const char* name = "FILE",
                         const char* meaning = "An ONNX model or an engine") {
    command.add_option(name, arguments_.file, meaning)->required()->type_name("");
    command.add_option("--device", arguments_.device, "auto (the default), cuda, cuda:N, cpu or ref")->type_name("D");
    command
        .add_option("--threads", arguments_.threads,
                    "For one run on the CPU. The default is the cores that may be used")
        ->type_name("N");
    command.add_option("--precision", arguments_.precision, "fp32 (the default), tf32, fp16, bf16, int8 or fp8")
        ->type_name("P");
    command
        .add_option("--shape", arguments_.shapes,
                    "An input's shape (images=8x3x224x224) or a dimension's size (batch=8).\n"
                    "A size may be a range, least..usual..most (batch=1..8..32). Repeatable")
        ->type_name("NAME=SHAPE")
        ->allow_extra_args(false);
    command
        .add_option("--state", arguments_.state,
                    "Feed an output back as an input from run to run (stateN=state).\n"
                    "One * stands for the same text on both sides ('present.*=past.*'). Repeatable")
        ->type_name("OUTPUT=INPUT")
        ->allow_extra_args(false);
    command.add_flag("--skip-padding", arguments_.skip_padding,
                     "Do no work on the tokens that a mask marks as padding, whose outputs are zero");
    command.add_flag("--no-fallback", arguments_.no_fallback,
                     "Fail if a node would run on the host and not the device");
    command
        .add_option("--workspace", arguments_.workspace,
                    "The most scratch memory that one launch may take, such as 64MB")
        ->type_name("SIZE");
    command.add_option("--plugin", arguments_.plugins, "A shared library with further operators. Repeatable")
        ->type_name("FILE.so")
        ->allow_extra_args(false);
    if (std::string_view(name) == "FILE") {
      command.add_flag("--strict", arguments_.strict,
                       "Fail rather than plan an engine again, compile, or take a device that it was not built for");
    }
    add_precision_options(command);
    add_image_options(command);
    add_cut_options(command);
  }

  void add_cut_options(CLI::App& command) {
    command.add_option("--inputs", arguments_.first_tensors, "Cut the model, so that these tensors are its inputs")
        ->type_name("NAME");
    command.add_option("--outputs", arguments_.last_tensors, "Cut the model, so that these tensors are its outputs")
        ->type_name("NAME");
  }

  void add_image_options(CLI::App& command) {
    const auto add = [&](const char* name, auto& target, const char* value, const char* meaning) {
      return command.add_option(name, target, meaning)->type_name(value)->group("Images")->allow_extra_args(false);
    };
    add("--mean", arguments_.mean, "R,G,B", "An image becomes (pixel / 255 - mean) / std. The default is 0")
        ->delimiter(',');
    add("--std", arguments_.deviation, "R,G,B", "The default is 1")->delimiter(',');
    add("--resize", arguments_.resize, "RULE",
        "stretch, crop[=0.875], pad[=114] or none, then perhaps ,bicubic. The engine then takes uint8 pixels");
  }

  void add_precision_options(CLI::App& command) {
    const auto add = [&](const char* name, auto& target, const char* value, const char* meaning) {
      return command.add_option(name, target, meaning)->type_name(value)->group("Low precision");
    };
    const auto is_not_empty = [](const std::string& text) { return std::string(text.empty() ? "it is empty" : ""); };
    add("--calibrate", arguments_.calibrate, "PATH",
        "Sample inputs: a folder of .npz, .npy or image files, or one file")
        ->check(is_not_empty);
    add("--calibrator", arguments_.calibrator, "C", "auto (the default), minmax, percentile or entropy");
    add("--weights", arguments_.weights, "TYPE", "Store the weights as int8 or int4, which needs no samples");
    add("--keep-fp32", arguments_.keep_fp32, "PATTERN",
        "Keep nodes in fp32, by name or by an output's name. * stands for any text. Repeatable")
        ->allow_extra_args(false);
    add("--max-error", arguments_.max_error, "E",
        "Return layers to higher precision until the relative L2 error on the samples is at most E");
  }

  void add_input_options(CLI::App& command, const char* data_meaning = "A folder of input_K.pb, in graph order") {
    CLI::Option* input =
        command.add_option("--input", arguments_.inputs,
                           "An input from a .npy, .pb or image file, or a .npz file with no NAME. Repeatable");
    input->type_name("NAME=FILE")->allow_extra_args(false);
    command.add_option("--data", arguments_.data, data_meaning)->type_name("DIR")->excludes(input);
  }

  CLI::Option* add_targets(CLI::App& command) {
    return command
        .add_option("--target", arguments_.targets,
                    "Plan, with no timing, for a GPU that need not be here, such as sm_86; or for cpu. Repeatable")
        ->type_name("SM")
        ->allow_extra_args(false)
        ->excludes("--device");
  }

  void add_refit() {
    CLI::App& command = add_verb("refit", refit, "Build a retrained model with an old engine's options and choices");
    command.add_option("ENGINE", arguments_.old_engine, "The old engine")->required()->type_name("");
    add_model_options(command, "MODEL", "The retrained ONNX model");
    add_targets(command);
    command.add_option("-o,--output", arguments_.output, "The engine file to write")->required()->type_name("FILE");
  }

  void add_emit() {
    CLI::App& command = add_verb("emit", emit, "Write a model as one C function, with its engine as an object file");
    add_model_options(command);
    add_targets(command);
    command.add_option("-o,--output", arguments_.output, "The folder to write")->required()->type_name("DIR");
    command.add_option("--name", arguments_.name, "Names the files and the function NAME_run (default: after FILE)")
        ->type_name("NAME");
  }

  void add_build() {
    CLI::App& command = add_verb("build", build, "Compile an ONNX model into an engine");
    add_model_options(command, "MODEL", "An ONNX model");
    add_targets(command);
    command.add_option("-o,--output", arguments_.output, "The engine file to write")->required()->type_name("FILE");
  }

  void add_quantize() {
    CLI::App& command = add_verb("quantize", quantize, "Write an ONNX model with quantised weights and activations");
    add_model_options(command, "MODEL", "An ONNX model");
    command.add_option("-o,--output", arguments_.output, "The ONNX file to write")->required()->type_name("FILE");
    command.get_option("--precision")->description("int8 (the default, unless --weights is given) or fp8");
    for (const char* name : {"--threads", "--skip-padding", "--no-fallback", "--workspace", "--inputs", "--outputs"})
      command.remove_option(command.get_option(name));
  }

  CLI::App& add_editing_verb(const char* name, Verb verb, const char* summary) {
    CLI::App& command = add_verb(name, verb, summary);
    command.add_option("MODEL", arguments_.file, "An ONNX model")->required()->type_name("");
    command.add_option("-o,--output", arguments_.output, "The ONNX file to write")->required()->type_name("FILE");
    command
        .add_option("--shape", arguments_.shapes,
                    "Fix an input's shape (images=8x3x224x224) or a dimension's size (batch=8). Repeatable")
        ->type_name("NAME=SHAPE")
        ->allow_extra_args(false);
    command.add_option("--plugin", arguments_.plugins, "A shared library with further operators. Repeatable")
        ->type_name("FILE.so")
        ->allow_extra_args(false);
    return command;
  }

  void add_simplify() {
    add_editing_verb("simplify", simplify, "Write an ONNX model with constants folded, and no dead or repeated nodes")
        .add_option("--free", arguments_.free_axes, "Make an input's axis dynamic (images:0=batch). Repeatable")
        ->type_name("INPUT:AXIS=NAME")
        ->allow_extra_args(false);
  }

  void add_extract() { add_cut_options(add_editing_verb("extract", extract, "Write a part of an ONNX model")); }

  void add_reduce() {
    CLI::App& command = add_verb("reduce", reduce, "Shrink a model that fails to a smallest one that still does");
    add_model_options(command, "MODEL", "An ONNX model");
    add_input_options(command);
    add_tolerance(command);
    command.add_option("-o,--output", arguments_.output, "The folder for the small model and its inputs")
        ->required()
        ->type_name("DIR");
    command
        .add_option("--command", arguments_.command,
                    "A shell command that fails on the fault, in place of verify.\n"
                    "{model} and {data} stand for a candidate's file and the folder of its inputs")
        ->type_name("TEXT");
  }

  void add_tolerance(CLI::App& command) {
    command
        .add_option(
            "--tolerance", arguments_.tolerance,
            "The largest relative L2 error (default: 1e-4 in fp32, 1e-2 in fp16, 5e-2 in bf16, 0.1 if quantised)")
        ->type_name("E");
  }

  void add_run() {
    CLI::App& command = add_verb("run", run, "Run a model or an engine once");
    add_model_options(command);
    add_input_options(command);
    command.add_option("--output-dir", arguments_.output_dir, "Write output_K.npy there, in graph order")
        ->type_name("DIR");
    command.add_option("--top", arguments_.top, "Print the K highest scores of each row")->type_name("K");
    command.add_option("--labels", arguments_.labels, "The names of the classes, one to a line")->type_name("FILE");
  }

  void add_bench() {
    CLI::App& command = add_verb("bench", bench, "Measure latency and throughput");
    add_model_options(command);
    add_input_options(command);
    command.add_flag("--profile", arguments_.profile, "Also time each launch");
    command.add_option("--trace", arguments_.trace, "Write a timeline of the launches, which Perfetto opens")
        ->type_name("FILE");
    CLI::Option* callers =
        command.add_option("--concurrency", arguments_.concurrency, "Also time N callers, through a batching queue")
            ->type_name("N");
    command.add_option("--max-batch", arguments_.max_batch, "The most rows in one of the queue's batches")
        ->type_name("N")
        ->needs(callers);
    command.add_option("--max-delay-ms", arguments_.max_delay_ms, "How long a request waits for others (default: 1)")
        ->type_name("MS")
        ->needs(callers);
    command.footer("With no inputs given it makes seeded ones, at the usual shapes or those of --shape.");
  }

  void add_verify() {
    CLI::App& command = add_verb("verify", verify, "Compare the results with expected ones or with the reference");
    add_model_options(command);
    add_input_options(command, "A folder of input_K.pb and the expected output_K.pb, in graph order");
    add_tolerance(command);
    command.add_flag("--layers", arguments_.layers,
                     "Also compare each layer, and name the node where the error starts");
    command.footer(
        "With no inputs given it takes the first sample of --calibrate, or else makes seeded ones, at the usual "
        "shapes\n"
        "or those of --shape.");
  }

  void add_inspect() {
    CLI::App& command = add_verb("inspect", inspect, "Show the inputs, the outputs and every launch");
    add_model_options(command);
    add_targets(command)->expected(1)->description("Plan for a GPU that need not be here, such as sm_90a");
    command.add_flag("--graph", arguments_.graph, "Print the optimised graph");
    command.add_option("--html", arguments_.html, "Write a page that draws the engine, with each launch's time")
        ->type_name("REPORT");
    add_input_options(command);
  }

  CLI::App app_{"Ingot compiles an ONNX model for a GPU or a CPU, and runs it.", "ingot"};
  Arguments arguments_;
  Verb verb_ = nullptr;
};

}  // namespace
}  // namespace ingot::cli

int ingot_command_line(int count, char** arguments) noexcept {
  try {
    ingot::remove_temporaries_on_signals();
    const ingot::cli::Status status = ingot::cli::Parser().execute(count, arguments);
    ingot::cli::finish_output();
    return static_cast<int>(status);
  } catch (const std::exception&) {
    return static_cast<int>(ingot::cli::report_failure());
  }
}
