#include "ort/context_nodes.h"

#include <algorithm>
#include <filesystem>

#include "base/hash.h"
#include "onnx/save.h"
#include "runtime/open.h"

namespace ingot::ort {
namespace {

namespace fs = std::filesystem;

constexpr const char* kOperator = "EPContext";
constexpr const char* kDomain = "com.microsoft";
constexpr const char* kContents = "ep_cache_context";
constexpr const char* kIsEmbedded = "embed_mode";
constexpr const char* kSource = "source";

const onnx::AttributeProto* attribute_of(const onnx::NodeProto& node, std::string_view name) {
  const auto found = std::ranges::find(node.attributes, name, &onnx::AttributeProto::name);
  return found != node.attributes.end() ? &*found : nullptr;
}

std::string file_beside(const std::string& model_path, const fs::path& name) {
  if (model_path.empty()) {
    fail(ErrorCode::invalid_argument,
         "the model came from memory and its engine is in the file {}; open it by its path, or give that as the "
         "session's ep.context_file_path",
         name.string());
  }
  if (name.empty() || name.is_absolute() || std::find(name.begin(), name.end(), "..") != name.end()) {
    fail(ErrorCode::invalid_model, R"(an EPContext node names "{}", which is not in the model's folder)",
         name.string());
  }
  return fs::path(model_path).parent_path() / name;
}

std::string bytes_of(const runtime::Engine& engine) {
  std::string bytes;
  engine.write([&](runtime::ByteSpan part) {
    if (bytes.size() + part.size() > onnx::kMostInlineBytes) {
      fail(ErrorCode::invalid_argument, "the engine is too large for an ONNX file; set ep.context_embed_mode to 0");
    }
    bytes.append(Bytes{part}.text());
  });
  return bytes;
}

/// Returns the file's name, which follows from its contents, so that it never replaces the engine of another model.
std::string save_beside(const runtime::Engine& engine, const std::string& model_path, const Options& options) {
  const fs::path model = options.context_path.empty() ? model_path : options.context_path;
  if (model.empty()) {
    fail(ErrorCode::invalid_argument,
         "the engine has no folder to go to; give ep.context_file_path, or set ep.context_embed_mode to 1");
  }
  std::string digests;
  engine.write([&](runtime::ByteSpan part) { digests += digest(Bytes{part}.text()); });
  std::string name = fmt::format("{}_{:.16}.ingot", model.stem().string(), digest(digests));
  engine.save(model.parent_path() / name);
  return name;
}

std::vector<const char*> pointers_to(const std::vector<std::string>& names) {
  std::vector<const char*> pointers(names.size());
  std::ranges::transform(names, pointers.begin(), &std::string::c_str);
  return pointers;
}

}  // namespace

bool is_context_node(const onnx::NodeProto& node) {
  const onnx::AttributeProto* source = attribute_of(node, kSource);
  return node.op_type == kOperator && node.domain == kDomain && source != nullptr && source->text == kProviderName;
}

EnginePointer load_context_node(const onnx::NodeProto& node, const std::string& model_path, const Options& options,
                                const Log& log) {
  const onnx::AttributeProto* contents = attribute_of(node, kContents);
  if (contents == nullptr) fail(ErrorCode::invalid_model, R"(the EPContext node "{}" holds no engine)", node.name);
  const onnx::AttributeProto* is_embedded = attribute_of(node, kIsEmbedded);
  if (is_embedded == nullptr || is_embedded->integer != 0) {
    return load_engine(runtime::copy_of(std::as_bytes(std::span(contents->text))),
                       fmt::format(R"(what the EPContext node "{}" holds)", node.name), options, log);
  }
  const std::string path = file_beside(model_path.empty() ? options.context_path : model_path, contents->text);
  return load_engine(map_file(path), path, options, log);
}

Owned<OrtNode> make_context_node(const runtime::Engine& engine, const OrtNode* fused,
                                 const std::vector<std::string>& inputs, const std::vector<std::string>& outputs,
                                 const std::string& model_path, const Options& options) {
  const std::string name = options.context_prefix + get<const char*>(api().Node_GetName, fused);
  std::vector<Owned<OrtOpAttr>> attributes;
  const auto add = [&](const char* key, const void* data, std::size_t length, OrtOpAttrType type) {
    attributes.emplace_back(get<OrtOpAttr*>(api().CreateOpAttr, key, data, static_cast<int>(length), type),
                            api().ReleaseOpAttr);
  };
  const auto add_text = [&](const char* key, const std::string& text) {
    add(key, text.data(), text.size(), ORT_OP_ATTR_STRING);
  };
  const std::int64_t is_embedded = options.embeds_context ? 1 : 0;
  add(kIsEmbedded, &is_embedded, 1, ORT_OP_ATTR_INT);
  add_text(kContents, options.embeds_context ? bytes_of(engine) : save_beside(engine, model_path, options));
  add_text(kSource, kProviderName);
  add_text("partition_name", name);
  add_text("ep_sdk_version", version());
  add_text("hardware_architecture", engine.device().description);

  std::vector<OrtOpAttr*> handles(attributes.size());
  std::ranges::transform(attributes, handles.begin(), &Owned<OrtOpAttr>::get);
  Owned<OrtNode> node(
      get<OrtNode*>(api().GetModelEditorApi()->CreateNode, kOperator, kDomain, name.c_str(), pointers_to(inputs).data(),
                    inputs.size(), pointers_to(outputs).data(), outputs.size(), handles.data(), handles.size()),
      api().ReleaseNode);
  // It takes the attributes that it clears from the list.
  for (std::size_t i = 0; i < handles.size(); ++i) {
    if (handles[i] == nullptr) std::ignore = attributes[i].release();
  }
  return node;
}

}  // namespace ingot::ort
