// Between a model and the index of its file. The schema is engine_file.fbs.
#include "runtime/engine_file.h"

#include <algorithm>
#include <array>
#include <utility>

#include <engine_file_generated.h>

#include "base/coded.h"
#include "base/dtype.h"
#include "base/error.h"
#include "ir/attributes.h"
#include "ir/quantised.h"
#include "onnx/custom.h"
#include "runtime/engine_file_layout.h"
#include "runtime/ports.h"

namespace ingot::runtime {
namespace {

using flatbuffers::Offset;
using StoredString = flatbuffers::String;
using AttributeValue = decltype(ir::Attribute::value);

constexpr std::array<std::pair<Check::Relation, std::string_view>, 3> kRelations{
    {{Check::Relation::equal, "equal"},
     {Check::Relation::at_most, "at_most"},
     {Check::Relation::broadcasts_to, "broadcasts_to"}}};

/// In the order of ir::Port::Kind.
constexpr std::array<std::string_view, 4> kPortKinds{"tensor", "unranked", "sequence", "run_number"};

/// The parts of a table are made in statements of their own: as arguments their order, and so the file's bytes, would
/// be up to the compiler.
class IndexWriter {
 public:
  // Otherwise -0.0 would be left out, as equal to the default.
  IndexWriter() { builder_.ForceDefaults(true); }

  /// The result lives as long as this writer.
  ByteSpan finish(const PortableModel& model, const StoredEntries& entries, const std::string& built_for) {
    const auto release = text(INGOT_VERSION);
    const auto graph = store(model.graph, true);
    const auto precision = text(passes::name_of(model.precision));
    const auto property = [&](const auto& pair) {
      const auto key = text(pair.first);
      return schema::CreateProperty(builder_, key, text(pair.second));
    };
    const auto metadata = list(model.metadata, property);
    const auto remarks = list(model.remarks, [&](const std::string& remark) { return text(remark); });
    const auto stored = list(entries, [&](const auto& entry) {
      return schema::CreateEntry(builder_, text(entry.first), blob(std::as_bytes(std::span(entry.second))));
    });
    const auto device = text(built_for);
    const auto inputs = store(model.ports.inputs);
    const auto outputs = store(model.ports.outputs);
    const auto states = store(model.states);
    const auto options = model.options.empty() ? 0 : list(model.options, property);
    std::vector<schema::Blob> places;
    for (const BlobPlace& place : place_blobs(blobs_)) places.emplace_back(place.offset, place.size, place.checksum);
    builder_.Finish(schema::CreateIndex(builder_, release, builder_.CreateVectorOfStructs(places), graph, precision,
                                        metadata, remarks, stored, device, inputs, outputs, states, options));
    return std::as_bytes(std::span(builder_.GetBufferPointer(), builder_.GetSize()));
  }

  const std::vector<ByteSpan>& blobs() const { return blobs_; }
  bool has_pairs() const { return !paired_.empty(); }

 private:
  struct Member {
    schema::AttributeValue kind;
    Offset<void> table;
  };

  Offset<StoredString> text(std::string_view text) { return builder_.CreateSharedString(std::string(text)); }

  template <class Items, class Store, class Stored = std::invoke_result_t<Store, const typename Items::value_type&>>
  Offset<flatbuffers::Vector<Stored>> list(const Items& items, const Store& store) {
    std::vector<Stored> stored;
    stored.reserve(items.size());
    for (const auto& item : items) stored.push_back(store(item));
    return builder_.CreateVector(stored);
  }

  /// Bytes that share their memory are written once.
  std::uint32_t blob(ByteSpan bytes) {
    const auto [entry, is_new] =
        blob_numbers_.try_emplace({bytes.empty() ? nullptr : bytes.data(), bytes.size()}, blobs_.size());
    if (is_new) blobs_.push_back(bytes);
    return entry->second;
  }

  static schema::Value reference(ir::Value value) {
    return {static_cast<std::uint32_t>(value.node().id), static_cast<std::uint32_t>(value.index())};
  }

  template <class Table>
  static Member member(Offset<Table> table) {
    return {schema::AttributeValueTraits<Table>::enum_value, table.Union()};
  }

  Member store(std::int64_t value) { return member(schema::CreateInteger(builder_, value)); }
  Member store(double value) { return member(schema::CreateReal(builder_, value)); }
  Member store(const std::string& value) { return member(schema::CreateText(builder_, text(value))); }
  Member store(const Ints& values) { return member(schema::CreateIntegers(builder_, builder_.CreateVector(values))); }

  Member store(const Shape& dims) {
    return member(
        schema::CreateDimensions(builder_, list(dims, [&](const Dim& dim) { return text(dim.to_string()); })));
  }

  Member store(const Tensor& tensor) {
    ensure(tensor.location().on_host(), "a constant is not in host memory");
    const auto type = text(name_of(tensor.type()));
    const auto shape = builder_.CreateVector(tensor.shape());
    const bool is_paired = bits_of(tensor.type()) == 4 && tensor.size() > 1;
    if (is_paired && !paired_.contains({tensor.data(), tensor.size()})) {
      paired_[{tensor.data(), tensor.size()}] = ir::in_pairs(tensor);
    }
    const Tensor& stored = is_paired ? paired_.at({tensor.data(), tensor.size()}) : tensor;
    return member(
        schema::CreateTensor(builder_, type, shape, blob({stored.data<std::byte>(), stored.bytes()}), is_paired));
  }

  Member store(const ir::Subgraph& graph) { return member(store(*graph, false)); }

  Offset<schema::Node> store(const ir::Node& node) {
    const auto operation = text(ir::name_of(node.op));
    const auto attributes = list(ir::attributes_of(node.op), [&](const ir::Attribute& attribute) {
      const Member value = std::visit([&](const auto& alternative) { return store(alternative); }, attribute.value);
      return schema::CreateAttribute(builder_, text(attribute.name), value.kind, value.table);
    });
    std::vector<schema::Value> values(node.inputs.size());
    std::transform(node.inputs.begin(), node.inputs.end(), values.begin(), reference);
    const auto operands = builder_.CreateVectorOfStructs(values);
    return schema::CreateNode(builder_, operation, attributes, operands, builder_.CreateVector(node.origins));
  }

  Offset<schema::Check> store(const Check& check) {
    const auto* known = std::find_if(kRelations.begin(), kRelations.end(),
                                     [&](const auto& entry) { return entry.first == check.relation; });
    ensure(known != kRelations.end(), "a check's relation has no name");
    const auto left = text(check.left.to_string());
    const auto relation = text(known->second);
    const auto right = text(check.right.to_string());
    return schema::CreateCheck(builder_, left, relation, right, text(check.reason));
  }

  Offset<flatbuffers::Vector<Offset<schema::Port>>> store(const std::vector<ir::Port>& ports) {
    if (is_plain(ports)) return {};
    return list(ports, [&](const ir::Port& port) {
      const auto name = text(port.name);
      const auto kind = text(kPortKinds.at(static_cast<std::size_t>(port.kind)));
      return schema::CreatePort(builder_, name, kind, port.is_optional, port.has_strings);
    });
  }

  Offset<flatbuffers::Vector<Offset<schema::State>>> store(const std::vector<passes::State>& states) {
    if (states.empty()) return {};
    return list(states, [&](const passes::State& state) {
      const auto first = list(state.first, [&](const Dim& dim) { return text(dim.to_string()); });
      return schema::CreateState(builder_, first, state.growing_axis);
    });
  }

  Offset<schema::Graph> store(const ir::Graph& graph, bool with_sources) {
    const auto symbols = list(ir::symbols_of(graph), [&](const Symbol& symbol) {
      return schema::CreateSymbol(builder_, text(symbol.name), symbol.least, symbol.usual, symbol.most);
    });
    const auto nodes = list(graph.nodes(), [&](const ir::Node* node) { return store(*node); });
    const auto outputs = list(graph.outputs(), [&](const ir::Output& output) {
      const schema::Value value = reference(output.value);
      return schema::CreateOutput(builder_, text(output.name), &value);
    });
    const auto checks = list(graph.checks, [&](const Check& check) { return store(check); });
    if (!with_sources || graph.sources == nullptr)
      return schema::CreateGraph(builder_, symbols, nodes, outputs, checks);
    const auto sources = list(*graph.sources, [&](const ir::SourceNode& source) {
      const auto name = text(source.name);
      return schema::CreateSource(builder_, name, text(source.type));
    });
    return schema::CreateGraph(builder_, symbols, nodes, outputs, checks, sources);
  }

  flatbuffers::FlatBufferBuilder builder_;
  std::vector<ByteSpan> blobs_;
  std::map<std::pair<const std::byte*, std::size_t>, std::uint32_t> blob_numbers_;
  std::map<std::pair<const void*, std::int64_t>, Tensor> paired_;
};

const schema::Index& verified_index(ByteSpan bytes) {
  constexpr flatbuffers::uoffset_t kMostDepth = 256;
  const auto* start = reinterpret_cast<const std::uint8_t*>(bytes.data());
  if (bytes.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) fail_as_damaged("its index is too large");
  // No table is smaller than a byte, so this allows every graph but not one table that is used countless times.
  flatbuffers::Verifier verifier(start, bytes.size(), kMostDepth, static_cast<flatbuffers::uoffset_t>(bytes.size()));
  if (!schema::VerifyIndexBuffer(verifier)) fail_as_damaged("its index is malformed");
  return *schema::GetIndex(start);
}

/// FlatBuffers' verifier tests the alignment of a vector's length, but not that of 64-bit elements after it.
template <class T>
const flatbuffers::Vector<T>& aligned(const flatbuffers::Vector<T>* list) {
  if (list->size() != 0 && reinterpret_cast<std::uintptr_t>(list->Data()) % sizeof(std::int64_t) != 0) {
    fail_as_damaged("its index is malformed");
  }
  return *list;
}

Ints read_ints(const flatbuffers::Vector<std::int64_t>* list) { return {aligned(list).begin(), list->end()}; }

/// Checksums show only that the bytes are those that were written, so nothing in the index is taken on trust.
class IndexReader {
 public:
  IndexReader(const Bytes& file, const std::vector<Operator>& operators)
      : sections_(file), index_(&verified_index(sections_.index())), operators_(operators) {
    std::vector<BlobPlace> places;
    for (const schema::Blob* blob : aligned(index_->blobs()))
      places.push_back({blob->offset(), blob->size(), blob->checksum()});
    blobs_ = sections_.blobs(places);
  }

  EngineFile read() {
    EngineFile file{.built_for = index_->built_for()->str()};
    read_names(*index_->graph());
    file.model.graph = read_graph(*index_->graph());
    file.model.ports = {read_ports(index_->inputs()), read_ports(index_->outputs())};
    file.model.states = read_states();
    if (!passes::states_fit(file.model.graph, file.model.states)) fail_as_damaged("its states do not match its graph");
    if (!ports_fit(file.model)) fail_as_damaged("its inputs and outputs do not match those of its graph");
    file.model.precision = precision();
    for (const schema::Property* property : *index_->metadata()) {
      file.model.metadata.emplace(property->key()->str(), property->value()->str());
    }
    if (index_->options() != nullptr) {
      for (const schema::Property* option : *index_->options()) {
        file.model.options.emplace_back(option->key()->str(), option->value()->str());
      }
    }
    for (const StoredString* remark : *index_->remarks()) file.model.remarks.push_back(remark->str());
    for (const schema::Entry* entry : *index_->entries()) {
      file.entries.emplace(entry->key()->str(), Bytes{blob(entry->blob()), nullptr}.text());
    }
    return file;
  }

 private:
  [[noreturn]] void fail_as_unknown(std::string_view cause) const {
    fail(
        ErrorCode::unsupported,
        "{}: Ingot {} wrote this engine, and this is Ingot {}; upgrade Ingot, or build the engine again from the model",
        cause, index_->release()->str(), INGOT_VERSION);
  }

  /// Runs `step`, whose only way to fail is a graph that breaks its rules.
  template <class Step>
  static auto expecting_sound_graph(const Step& step) {
    try {
      return step();
    } catch (const Error& error) {
      fail_as_damaged(error.what());
    }
  }

  passes::Precision precision() const {
    try {
      return passes::parse_precision(index_->precision()->str());
    } catch (const Error&) {
      fail_as_unknown(fmt::format("unknown precision \"{}\"", index_->precision()->str()));
    }
  }

  ByteSpan blob(std::uint32_t number) const {
    if (number >= blobs_.size()) fail_as_damaged("its index refers to data that it does not have");
    return blobs_[number];
  }

  Dim read_dim(const StoredString* text) const {
    return expecting_sound_graph([&] { return Dim::parse(text->str(), symbols_); });
  }

  Tensor read_tensor(const schema::Tensor& stored) const {
    const std::optional<DType> type = dtype_named(stored.type()->str());
    if (!type || type == DType::string)
      fail_as_unknown(fmt::format("unknown tensor type \"{}\"", stored.type()->str()));
    const Ints shape = read_ints(stored.shape());
    const ByteSpan bytes = blob(stored.blob());
    Tensor tensor = expecting_sound_graph(
        [&] { return Tensor(*type, shape, const_cast<std::byte*>(bytes.data()), {}, sections_.owner()); });
    const bool is_paired = stored.is_paired() && bits_of(*type) == 4;
    if ((is_paired ? (tensor.bytes() + 1) / 2 : tensor.bytes()) != bytes.size()) {
      fail_as_damaged("a tensor's shape does not match its data");
    }
    return is_paired ? ir::from_pairs(tensor.data<std::uint8_t>(), *type, shape) : tensor;
  }

  AttributeValue read_value(const schema::Attribute& attribute) {
    if (const auto* integer = attribute.value_as_Integer()) return integer->value();
    if (const auto* real = attribute.value_as_Real()) return real->value();
    if (const auto* text = attribute.value_as_Text()) return text->value()->str();
    if (const auto* list = attribute.value_as_Integers()) return read_ints(list->values());
    if (const auto* tensor = attribute.value_as_Tensor()) return read_tensor(*tensor);
    if (const auto* graph = attribute.value_as_Graph()) return std::make_shared<const ir::Graph>(read_graph(*graph));
    const auto* dims = attribute.value_as_Dimensions();
    if (dims == nullptr) fail_as_unknown(fmt::format("unknown kind of attribute \"{}\"", attribute.name()->str()));
    Shape shape;
    for (const StoredString* text : *dims->values()) shape.push_back(read_dim(text));
    return shape;
  }

  ir::Op read_op(const schema::Node& node) {
    std::vector<ir::Attribute> attributes;
    for (const schema::Attribute* attribute : *node.attributes()) {
      attributes.push_back({attribute->name()->str(), read_value(*attribute)});
    }
    try {
      return ir::make_op(node.operation()->str(), attributes);
    } catch (const Error& error) {
      fail_as_unknown(error.what());
    }
  }

  static ir::Value value_in(const ir::Graph& graph, const schema::Value& value) {
    if (value.node() >= graph.nodes().size() || value.result() >= graph.nodes()[value.node()]->results.size()) {
      fail_as_damaged("its graph uses a value that no earlier node makes");
    }
    return graph.nodes()[value.node()]->result(static_cast<int>(value.result()));
  }

  Check read_check(const schema::Check& check) const {
    const std::string name = check.relation()->str();
    for (const auto& [relation, known] : kRelations) {
      if (known == name) return {read_dim(check.left()), relation, read_dim(check.right()), check.reason()->str()};
    }
    fail_as_unknown(fmt::format("unknown relation \"{}\"", name));
  }

  std::vector<ir::Port> read_ports(const flatbuffers::Vector<Offset<schema::Port>>* stored) const {
    std::vector<ir::Port> ports;
    if (stored == nullptr) return ports;
    for (const schema::Port* port : *stored) {
      const auto* kind = std::find(kPortKinds.begin(), kPortKinds.end(), port->kind()->str());
      if (kind == kPortKinds.end()) fail_as_unknown(fmt::format("unknown kind of value \"{}\"", port->kind()->str()));
      ports.push_back({port->name()->str(), static_cast<ir::Port::Kind>(kind - kPortKinds.begin()), port->is_optional(),
                       port->has_strings()});
    }
    return ports;
  }

  std::vector<passes::State> read_states() const {
    std::vector<passes::State> states;
    if (index_->states() == nullptr) return states;
    for (const schema::State* stored : *index_->states()) {
      passes::State& state = states.emplace_back(passes::State{.growing_axis = stored->growing_axis()});
      for (const StoredString* text : *stored->first()) state.first.push_back(read_dim(text));
    }
    return states;
  }

  /// Those of the outermost graph serve all the graphs inside it.
  void read_names(const schema::Graph& stored) {
    for (const schema::Symbol* symbol : *stored.symbols()) {
      symbols_.push_back({symbol->name()->str(), symbol->least(), symbol->usual(), symbol->most()});
    }
    if (stored.sources() == nullptr) return;
    std::vector<ir::SourceNode> sources;
    for (const schema::Source* source : *stored.sources()) {
      sources.push_back({source->name()->str(), source->type()->str()});
    }
    sources_ = std::make_shared<const std::vector<ir::SourceNode>>(std::move(sources));
  }

  ir::Graph read_graph(const schema::Graph& stored) {
    ir::Graph graph;
    graph.sources = sources_;
    for (const schema::Node* node : *stored.nodes()) {
      ir::Op op = read_op(*node);
      if (auto* custom = std::get_if<ir::op::Custom>(&op)) onnx::bind_custom(*custom, operators_);
      ir::Values operands;
      for (const schema::Value* operand : *node->operands()) operands.push_back(value_in(graph, *operand));
      graph.current_origins.assign(node->origins()->begin(), node->origins()->end());
      expecting_sound_graph([&] { graph.append(std::move(op), std::move(operands)); });
    }
    graph.current_origins.clear();
    for (const schema::Output* output : *stored.outputs()) {
      graph.add_output(output->name()->str(), value_in(graph, *output->value()));
    }
    for (const schema::Check* check : *stored.checks()) graph.checks.push_back(read_check(*check));
    try {
      ir::verify(graph);
    } catch (const Error&) {
      fail_as_damaged("its graph's origins or symbols are inconsistent");
    }
    return graph;
  }

  Sections sections_;
  const schema::Index* index_;
  const std::vector<Operator>& operators_;
  std::vector<ByteSpan> blobs_;
  std::vector<Symbol> symbols_;
  std::shared_ptr<const std::vector<ir::SourceNode>> sources_;
};

}  // namespace

EngineFile read_engine_file(const Bytes& file, const std::string& path, const std::vector<Operator>& operators) {
  onnx::check_operators(operators);
  try {
    return IndexReader(file, operators).read();
  } catch (const Error& error) {
    if (path.empty()) throw;
    rethrow_in(path, error);
  }
}

void write_engine_file(const ByteSink& write, const PortableModel& model, const StoredEntries& entries,
                       const std::string& built_for) {
  IndexWriter writer;
  const ByteSpan index = writer.finish(model, entries, built_for);
  // The oldest format that can say it all.
  const bool has_ports = !is_plain(model.ports.inputs) || !is_plain(model.ports.outputs);
  write_sections(write, !model.states.empty() || writer.has_pairs() ? 3 : has_ports ? 2 : 1, index, writer.blobs());
}

}  // namespace ingot::runtime
