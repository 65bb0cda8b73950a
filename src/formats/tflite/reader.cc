#include "formats/tflite/reader.h"

#include <map>

#include "formats/tensorflow/importer.h"
#include "formats/tflite/subgraph.h"
#include "formats/unique_names.h"

namespace tensorsan {
namespace tflite {
namespace {

enum ModelField { kVersion, kDescription = 3, kSignatures = 7 };
enum SignatureField { kSignatureInputs, kSignatureOutputs, kKey, kSubgraph = 4 };
constexpr uint32_t kSchemaVersion = 3;

// Absent if the file has none. The first subgraph is the model then.
Table ChooseSignature(const File& file, const std::string& wanted, std::vector<std::string>& offered) {
  std::map<std::string, Table> signatures;
  for (int64_t i = 0; i < file.model.Count(kSignatures); ++i) {
    const Table signature = file.model.At(kSignatures, i, "signature");
    if (signatures.emplace(signature.Text(kKey), signature).second) offered.push_back(signature.Text(kKey));
  }
  return offered.empty() && wanted.empty() ? Table() : signatures[tf::ChooseSignature(offered, wanted)];
}

// In the subgraph's order, under the signature's names.
std::vector<Port> PortsOf(const Table& subgraph, const Table& signature, bool are_inputs) {
  const int listed = are_inputs ? kSignatureInputs : kSignatureOutputs;
  std::multimap<int64_t, std::string> aliases;
  for (int64_t i = 0; i < signature.Count(listed); ++i) {
    const Table alias = signature.At(listed, i, "name");
    aliases.emplace(alias.Number<uint32_t>(1), alias.Text(0));
  }
  UniqueNames names;
  std::vector<Port> ports;
  for (const int64_t tensor : subgraph.List<int32_t>(are_inputs ? kInputs : kOutputs)) {
    TensorInfo info = ReadTensorInfo(subgraph.At(kTensors, tensor, "tensor"), tensor);
    if (const auto alias = aliases.lower_bound(tensor); alias != aliases.end() && alias->first == tensor)
      info.name = aliases.extract(alias).mapped();
    if (are_inputs && info.element == ElementType::kUnknown) {
      throw Error(ErrorKind::kUnsupported,
                  Format("the input {} has a type that is not supported", Quoted(info.name)),
                  "convert the model with tensors of real numbers, bools or text as its inputs");
    }
    ports.push_back({names.Claim(info.name), {info.element, tf::DimsOf(info.free_shape)}});
  }
  return ports;
}

}  // namespace
}  // namespace tflite

// The root table lies near the start. The zeros keep a name inside an ONNX file from matching.
bool IsTfLite(std::string_view bytes) {
  return bytes.size() >= 8 && bytes.substr(3, 5) == std::string_view("\0TFL3", 5);
}

Model ReadTfLiteModel(const std::shared_ptr<const MappedFile>& file, const std::string& signature) {
  const tflite::File lite(file);
  const auto version = lite.model.Number<uint32_t>(tflite::kVersion);
  Require(version == tflite::kSchemaVersion,
          "the file is damaged, or too old: its schema has version {}, not {}", version,
          tflite::kSchemaVersion);
  std::vector<std::string> offered;
  const tflite::Table chosen = tflite::ChooseSignature(lite, signature, offered);
  const auto number = chosen.Number<uint32_t>(tflite::kSubgraph);

  std::map<std::string, tf::Function> subgraphs;
  tf::Program program{
      .main = tflite::Translate(lite, number),
      .inputs = tflite::PortsOf(tflite::SubgraphOf(lite, number), chosen, true),
      .remedy = "convert the model with TFLITE_BUILTINS alone, or give the SavedModel that it came from"};
  program.find_function = [&](const std::string& name) -> const tf::Function& {
    const auto known = subgraphs.find(name);
    return known != subgraphs.end() ? known->second
                                    : subgraphs[name] = tflite::Translate(lite, std::stoll(name));
  };
  for (const Port& port : tflite::PortsOf(tflite::SubgraphOf(lite, number), chosen, false))
    program.outputs.push_back(port.name);
  for (const tf::Step& step : program.main.steps) {
    if (step.op == "NoOp" && !subgraphs.contains(step.callees[0]))
      program.initializers.push_back(program.find_function(step.callees[0]));
  }

  Model model = tf::Import(program);
  model.format = "TFLite";
  model.producer = lite.model.Text(tflite::kDescription);
  model.signatures = std::move(offered);
  return model;
}

}  // namespace tensorsan
