// docs/operators.md is written from the registry.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "base/files.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

constexpr std::string_view kIntroduction = R"(# Operators

Ingot converts these {} operators of ONNX's default domain, each in every version from the opset given to opset {}.
[ONNX models](onnx.md) says what is refused, and where implementations differ.

This page is written from the registry, by `INGOT_WRITE_DOCS=1 build/release/bin/onnx_tests`.

| Operator | From opset |
| --- | --- |
)";

TEST(OperatorsPage, IsCurrent) {
  // ONNX Runtime puts one operator of its own in the default domain.
  const auto is_default = [](const Operator& listed) {
    return is_default_domain(listed.domain) && listed.name != "SimplifiedLayerNormalization";
  };
  std::string page = fmt::format(
      kIntroduction, std::count_if(all_operators().begin(), all_operators().end(), is_default), kNewestOpset);
  std::string others =
      "\nBeyond the standard it converts these; [Graphs made for other engines](other-engines.md) has the details.\n\n"
      "| Operator | Domain |\n| --- | --- |\n";
  for (const Operator& listed : all_operators()) {
    if (is_default(listed)) {
      page += fmt::format("| {} | {} |\n", listed.name, listed.since);
    } else {
      others += fmt::format("| {} | {} |\n", listed.name, listed.domain);
    }
  }
  page += others;
  const std::string path = INGOT_SOURCE_DIR "/docs/operators.md";
  if (std::getenv("INGOT_WRITE_DOCS") != nullptr) {  // NOLINT(concurrency-mt-unsafe)
    FileWriter file(path);
    file.write(page);
    file.commit();
  }
  EXPECT_EQ(std::string(map_file(path).text()), page) << "run this test with INGOT_WRITE_DOCS=1";
}

}  // namespace
}  // namespace ingot::onnx
