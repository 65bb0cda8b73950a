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

}  // namespace

Model ReadOnnxModel(const std::shared_ptr<const MappedFile>& file, const std::string& path) {
  onnx::ModelProto proto = onnx::ParseModel(file->bytes());
  if (!proto.graph) {
    throw Error(ErrorKind::kInvalid, "it holds no graph: the file is cut short, or is not an ONNX model",
                "download it again; if it is a TensorFlow or Core ML model, convert it to ONNX");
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
  return model;
}

}  // namespace tensorsan
