#include "cli/reduce_trials.h"

#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "base/error.h"
#include "base/temporaries.h"
#include "cli/failure.h"
#include "cli/folders.h"
#include "onnx/save.h"
#include "onnx/tensors.h"

namespace ingot::cli {
namespace {

constexpr int kSignalled = 128;
constexpr const char* kPrintedFile = "/failure.txt";

std::string replaced(std::string_view text, std::string_view part, std::string_view by) {
  std::string result;
  for (std::size_t at = text.find(part); at != std::string_view::npos; at = text.find(part)) {
    result.append(text.substr(0, at)).append(by);
    text.remove_prefix(at + part.size());
  }
  return result.append(text);
}

std::string for_shell(const std::string& path) {
  const auto is_safe = [](unsigned char c) { return std::isalnum(c) != 0 || std::strchr("/._-", c) != nullptr; };
  return std::ranges::all_of(path, is_safe) ? path : "'" + replaced(path, "'", R"('\'')") + "'";
}

/// A candidate takes tensors as the model's nodes do, and is cut already.
Arguments for_verify(Arguments arguments, const std::string& folder, const edit::Shapes& shapes) {
  arguments.file = folder + "/model.onnx";
  arguments.data = folder;
  for (auto* list : {&arguments.inputs, &arguments.shapes, &arguments.first_tensors, &arguments.last_tensors}) {
    list->clear();
  }
  arguments.mean.clear();
  arguments.deviation.clear();
  arguments.resize.clear();
  arguments.json = false;
  for (const auto& [name, range] : shapes) arguments.shapes.push_back(name + '=' + range);
  return arguments;
}

}  // namespace

Trials::Trials(const Arguments& arguments)
    : arguments_(arguments), folder_(std::filesystem::absolute(arguments.output) / "trial") {}

Trials::~Trials() {
  std::error_code ignored;
  std::filesystem::remove_all(folder_, ignored);
  std::ranges::for_each(temporaries_, forget_temporary);
}

std::string Trials::temporary(const std::string& name) {
  std::string path = folder_ + name;
  if (temporaries_.insert(path).second) remember_temporary(path);
  return path;
}

int Trials::run(const edit::Candidate& candidate) {
  ++count_;
  std::filesystem::remove_all(folder_);
  make_folder(temporary(""));
  for (const char* name : {kPrintedFile, "/model.onnx.data"}) temporary(name);
  onnx::save_model(candidate.part.model, arguments_.file, temporary("/model.onnx"));
  for (std::size_t i = 0; i < candidate.inputs.size(); ++i) {
    FileWriter file(temporary(fmt::format("/input_{}.pb", i)));
    const std::string& name = candidate.part.model.graph->inputs[i].name;
    file.write(onnx::write_tensor_message(onnx::to_proto(name, candidate.inputs[i])));
    file.commit();
  }

  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) become_check(candidate.part.shapes);
  int status = 0;
  while (child < 0 || waitpid(child, &status, 0) < 0) {
    if (child < 0 || errno != EINTR) fail(ErrorCode::internal, "cannot run a process: {}", std::strerror(errno));
  }
  if (WIFSIGNALED(status) && WTERMSIG(status) == SIGINT) fail(ErrorCode::cancelled, "interrupted");
  return WIFSIGNALED(status) ? kSignalled + WTERMSIG(status) : WEXITSTATUS(status);
}

void Trials::become_check(const edit::Shapes& shapes) const {
  // A signal that ends only the check is a failure, whose files are to be kept.
  std::ranges::for_each(temporaries_, forget_temporary);
  const int printed = open((folder_ + kPrintedFile).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
  dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
  dup2(printed, STDOUT_FILENO);
  dup2(printed, STDERR_FILENO);
  Status status = Status::machine_failed;
  if (!arguments_.command.empty()) {
    const std::string command = replaced(replaced(arguments_.command, "{model}", for_shell(folder_ + "/model.onnx")),
                                         "{data}", for_shell(folder_));
    execl("/bin/sh", "sh", "-c", command.c_str(), nullptr);
  } else {
    try {
      status = verify(for_verify(arguments_, folder_, shapes));
    } catch (const std::exception&) {
      status = report_failure();
    }
  }
  std::fflush(nullptr);
  _exit(static_cast<int>(status));
}

std::string Trials::printed() const {
  const std::string path = folder_ + kPrintedFile;
  return exists(path) && !std::filesystem::is_empty(path) ? std::string(map_file(path).text()) : "";
}

void Trials::keep() {
  FileWriter file(folder_ + kPrintedFile);
  file.write(replaced(printed(), folder_, std::filesystem::path(folder_).parent_path().string()));
  file.commit();
  for (const std::string& path : std::exchange(kept_, {})) std::filesystem::remove_all(path);
  for (const auto& entry : std::filesystem::directory_iterator(folder_)) {
    std::filesystem::rename(entry.path(), kept_.emplace_back(arguments_.output / entry.path().filename()));
  }
}

}  // namespace ingot::cli
