#include <algorithm>
#include <filesystem>

#include "formats/onnx/wire.h"
#include "formats/tensorflow/files/checkpoint.h"
#include "formats/tensorflow/files/graph_def.h"
#include "formats/tensorflow/files/tensors.h"
#include "formats/tensorflow/importer.h"
#include "formats/tensorflow/reader.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace tf {
namespace {

using onnx::Field;
using onnx::ForEachField;
using Entries = std::map<std::string_view, std::string_view>;

constexpr std::string_view kInitSignature = "__saved_model_init_op";

struct MetaGraph {
  std::string_view version;
  bool serves = false;
  std::string_view graph;
  std::string_view saver;
  Entries collections;
  Entries signatures;
};

MetaGraph ParseMetaGraph(std::string_view message) {
  MetaGraph meta{.graph = FieldNumbered(message, 2), .saver = FieldNumbered(message, 3)};
  const std::string_view info = FieldNumbered(message, 1);
  meta.version = FieldNumbered(info, 5);
  meta.serves = FieldsNumbered(info, 4) == std::vector<std::string_view>{"serve"};
  for (const std::string_view entry : FieldsNumbered(message, 4)) meta.collections.insert(ParseEntry(entry));
  for (const std::string_view entry : FieldsNumbered(message, 5)) meta.signatures.insert(ParseEntry(entry));
  return meta;
}

// The one that is tagged for serving on a CPU, or else the first.
MetaGraph ChooseMetaGraph(std::string_view saved_model) {
  std::optional<MetaGraph> chosen;
  for (const std::string_view message : FieldsNumbered(saved_model, 2)) {
    MetaGraph meta = ParseMetaGraph(message);
    if (!chosen || (meta.serves && !chosen->serves)) chosen = std::move(meta);
  }
  Require(chosen.has_value(), "it holds no graph");
  return *chosen;
}

// A signature's inputs (field 1) or outputs (field 2), by name.
std::vector<std::pair<Port, Edge>> PortsOf(std::string_view signature, uint32_t number,
                                           const GraphDef& graph) {
  Entries sorted;
  for (const std::string_view entry : FieldsNumbered(signature, number)) sorted.insert(ParseEntry(entry));
  std::vector<std::pair<Port, Edge>> ports;
  for (const auto& [name, info] : sorted) {
    Port port{std::string(name)};
    ForEachField(info, [&](const Field& field) {
      if (field.number() == 2) port.declared.element = ElementTypeOf(field.Integer());
      if (const auto shape = field.number() == 3 ? ParseShape(field.Bytes()) : std::nullopt)
        port.declared.shape = DimsOf(*shape);
    });
    if (FieldNumbered(info, 1).empty()) {
      throw Error(ErrorKind::kUnsupported, Format("{} is a sparse or ragged tensor", Quoted(name)),
                  "export the model with dense tensors in its signature");
    }
    ports.emplace_back(std::move(port), graph.Find(FieldNumbered(info, 1)));
  }
  return ports;
}

// The graph's own restore operator knows which tensor of the checkpoint belongs to which variable.
Function Restoration(const MetaGraph& meta, const GraphDef& graph) {
  Function function = graph.graph();
  function.effects = {graph.Find(FieldNumbered(meta.saver, 3)).step};
  const Tensor no_name = MakeStrings({}, std::vector<std::string_view>(1));
  function.steps[graph.Find(FieldNumbered(meta.saver, 1)).step] = {.op = "Const",
                                                                   .attributes = {{"value", no_name}}};
  return function;
}

Function Initialization(const MetaGraph& meta, const GraphDef& graph) {
  Function function = graph.graph();
  if (const auto signature = meta.signatures.find(kInitSignature); signature != meta.signatures.end()) {
    for (const auto& [port, edge] : PortsOf(signature->second, 2, graph))
      function.effects.push_back(edge.step);
  }
  for (const std::string_view key : {"saved_model_main_op", "legacy_init_op"}) {
    const auto collection = meta.collections.find(key);
    if (collection == meta.collections.end()) continue;
    for (const std::string_view node : FieldsNumbered(FieldNumbered(collection->second, 1), 1))
      function.effects.push_back(graph.Find(node).step);
  }
  return function;
}

SourceLines ReadSourceLines(const std::string& folder) {
  SourceLines lines;
  const std::string path = folder + "/debug/saved_model_debug_info.pb";
  std::error_code ignored;
  if (folder.empty() || !std::filesystem::is_regular_file(path, ignored)) return lines;
  try {
    lines.Add(MappedFile::Open(path)->bytes());
  } catch (const Error& error) {
    throw Error(error.kind(), Format("{}: {}", Printable(path), error.message()),
                "delete that file, or save the model again");
  }
  return lines;
}

}  // namespace
}  // namespace tf

// The schema's version, 1, and then a graph. An ONNX file of IR version 1 has no operator set that we read.
bool IsSavedModel(std::string_view bytes) { return bytes.starts_with("\x08\x01\x12"); }

Model ReadSavedModel(const std::shared_ptr<const MappedFile>& file, const std::string& folder,
                     const std::string& signature) {
  using namespace tf;  // NOLINT(google-build-using-namespace)
  const MetaGraph meta = ChooseMetaGraph(file->bytes());
  std::vector<std::string> offered;
  for (const auto& [name, message] : meta.signatures) {
    if (!name.starts_with("__saved_model_")) offered.emplace_back(name);
  }
  if (offered.empty()) {
    throw Error(ErrorKind::kInvalid, "it has no signatures",
                "save it with tf.saved_model.save(..., signatures=...), or with Keras's model.export");
  }
  const std::string_view chosen = meta.signatures.at(ChooseSignature(offered, signature));
  GraphDef graph(meta.graph, file, ReadSourceLines(folder));
  std::vector<std::pair<std::string, Edge>> fetched;
  for (const auto& [port, edge] : PortsOf(chosen, 2, graph)) fetched.emplace_back(port.name, edge);
  Program program = graph.Extract(PortsOf(chosen, 1, graph), fetched);

  std::optional<Checkpoint> checkpoint;
  program.restore = [&](std::string_view key) {
    if (folder.empty())
      throw Error(ErrorKind::kInvalid, "its variables lie in other files", "give the SavedModel's folder");
    if (!checkpoint) checkpoint.emplace(folder + "/variables/variables");
    return checkpoint->Read(key);
  };
  if (!meta.saver.empty()) program.initializers.push_back(Restoration(meta, graph));
  program.initializers.push_back(Initialization(meta, graph));

  Model model = Import(program);
  model.format = "TensorFlow SavedModel";
  model.producer = meta.version.empty() ? "" : Format("tensorflow {}", meta.version);
  model.signatures = std::move(offered);
  return model;
}

}  // namespace tensorsan
