#include "formats/onnx/reader.h"

#include "formats/onnx/importer.h"
#include "formats/onnx/order.h"
#include "formats/text.h"

namespace tensorsan {
namespace {

void SortAllNodes(onnx::ModelProto& proto) {
  onnx::SortNodes(*proto.graph);
  for (onnx::FunctionProto& function : proto.functions) {
    onnx::SortNodes(function.body);
    for (const onnx::AttributeProto& fallback : function.defaults) {
      if (fallback.graph) onnx::SortNodes(*fallback.graph);
    }
  }
}

ModelNotes NotesOf(const onnx::ModelProto& proto) {
  ModelNotes notes{.opset = proto.opset.value_or(0),
                   .version = proto.model_version,
                   .producer_name = std::string(proto.producer_name),
                   .domain = std::string(proto.domain),
                   .description = std::string(proto.doc_string),
                   .graph_name = std::string(proto.graph->name),
                   .graph_description = std::string(proto.graph->doc_string)};
  for (const auto& [key, value] : proto.metadata) notes.metadata.emplace_back(key, value);
  return notes;
}

}  // namespace

Model ReadOnnxModel(const std::shared_ptr<const MappedFile>& file, const std::string& path) {
  onnx::ModelProto proto = onnx::ParseModel(file->bytes());
  if (!proto.graph) {
    throw Error(ErrorKind::kInvalid, "it holds no graph: the file is cut short, or is not an ONNX model",
                "download it again; if it is a Core ML model, convert it to ONNX");
  }
  const onnx::Functions functions = onnx::IndexFunctions(proto);
  onnx::Survey(proto, functions);
  Require(!proto.graph->outputs.empty(), "its graph has no outputs");
  SortAllNodes(proto);

  onnx::TensorReader tensors(file, path);
  Model model = onnx::Import(proto, functions, tensors);
  model.path = path;
  model.format = proto.opset ? Format("ONNX, opset {}", *proto.opset) : "ONNX";
  model.producer = Trim(Format("{} {}", proto.producer_name, proto.producer_version));
  model.notes = NotesOf(proto);
  return model;
}

}  // namespace tensorsan
