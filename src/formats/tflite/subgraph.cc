#include "formats/tflite/subgraph.h"

#include <algorithm>
#include <unordered_map>

#include "formats/onnx/refusals.h"
#include "formats/stored_tensor.h"
#include "formats/tflite/builtins.h"
#include "tensor/convert.h"

namespace tensorsan::tflite {
namespace {

using tf::Edge;
using tf::Step;
using Ints = std::vector<int64_t>;

enum ModelTableField { kOperatorCodes = 1, kSubgraphs };
enum CodeField { kOldBuiltinCode, kCustomCode, kBuiltinCode = 3 };
enum OperatorField { kCode, kOperatorInputs, kOperatorOutputs, kOptions = 4, kLaterOptions = 12 };
constexpr size_t kLstmState = 18;  // This input and the next are variables.

// The order of axes that the IR wants a filter in.
Ints FilterOrder(std::string_view builtin) {
  if (builtin == "CONV_2D") return {0, 3, 1, 2};
  if (builtin == "DEPTHWISE_CONV_2D" || builtin == "TRANSPOSE_CONV") return {3, 0, 1, 2};
  return builtin == "FULLY_CONNECTED" ? Ints{1, 0} : Ints();
}

// What TensorFlow's operators have as attributes, and TFLite's know from their results or by their nature.
void AddImplied(std::string_view builtin, const std::vector<const TensorInfo*>& results, Step& step) {
  const auto add = [&](const char* name, int64_t value) { step.attributes.push_back({name, value}); };
  if (!results.empty() && builtin != "VAR_HANDLE") {
    const auto first = static_cast<int64_t>(results[0]->element),
               last = static_cast<int64_t>(results.back()->element);
    for (const char* name : {"DstT", "type", "dtype", "out_type", "output_type", "output_dtype"})
      add(name, first);
    for (const char* name : {"out_idx", "index_type"}) add(name, last);
  }
  if (!FilterOrder(builtin).empty()) add("is_laid_out", 1);
  if (builtin == "IF" || builtin == "WHILE") add("takes_one_bool", 1);
  if (builtin.starts_with("NON_MAX")) add("pad_to_max_output_size", 1);
  if (builtin == "RESHAPE")
    add("has_new_shape", step.Attribute("new_shape", Ints{INT64_MIN}) != Ints{INT64_MIN} ? 1 : 0);
  if (builtin == "READ_VARIABLE" && !results.empty()) step.hints = {results[0]->free_shape};
  if (step.Attribute("is_shuffled", false))
    Fail(ErrorKind::kUnsupported, "shuffled weights are not supported");
}

// "model/conv/Relu;model/conv/Conv2D" names all that was fused. The first is the last to run.
Origin OriginOf(std::string_view op, std::string name) {
  name.resize(std::min(name.size(), name.find(';', 1)));
  std::string scope = name.substr(0, name.rfind('/') == std::string::npos ? 0 : name.rfind('/'));
  std::ranges::replace(scope, '/', '.');
  return {.name = std::move(name), .op = std::string(op), .scope = std::move(scope)};
}

class Translator {
 public:
  Translator(const File& file, int64_t number)
      : file_(file), number_(number), subgraph_(SubgraphOf(file, number)) {}

  tf::Function Translate() {
    function_.in_order = true;
    for (const int64_t input : subgraph_.List<int32_t>(kInputs)) {
      origin_ = {.kind = Origin::Kind::kInput, .name = Info(input).name};
      edges_[input] = Add(tf::kArgument, {}, {{"index", std::ssize(function_.steps)}});
    }
    for (int64_t i = 0; i < subgraph_.Count(kOperators); ++i) {
      origin_ = {.name = Format("operator_{}", i)};
      try {
        TranslateOperator(subgraph_.At(kOperators, i, "operator"));
      } catch (const Error& error) {
        throw error.Within(origin_.op.empty()
                               ? origin_.name
                               : Format("node {} ({})", Quoted(origin_.name), Printable(origin_.op)));
      }
    }
    for (const int64_t output : subgraph_.List<int32_t>(kOutputs))
      function_.outputs.push_back(Stored(output));
    return std::move(function_);
  }

 private:
  const TensorInfo& Info(int64_t tensor) {
    const auto known = infos_.find(tensor);
    return known != infos_.end()
               ? known->second
               : infos_[tensor] = ReadTensorInfo(subgraph_.At(kTensors, tensor, "tensor"), tensor);
  }

  Edge Add(Step step) {
    if (step.origin.kind == Origin::Kind::kNode) step.names.emplace();
    onnx::CheckNodeCount(std::ssize(function_.steps) / 4);
    file_.buffer.Charge(step.origin.name.size() + 16 * step.inputs.size() + 16);
    function_.steps.push_back(std::move(step));
    return {static_cast<int>(function_.steps.size()) - 1};
  }
  Edge Add(std::string_view op, std::vector<Edge> inputs, Attributes attributes = {}) {
    return Add({.op = std::string(op),
                .origin = origin_,
                .inputs = std::move(inputs),
                .attributes = std::move(attributes)});
  }
  Edge Literal(Tensor value) { return Add("Const", {}, {{"value", std::move(value)}}); }

  // A variable tensor starts as zeros.
  Edge Handle(int64_t tensor) {
    const TensorInfo& info = Info(tensor);
    Require(info.is_variable && info.element != ElementType::kUnknown, "its state {} is not a variable",
            Quoted(info.name));
    file_.buffer.Charge(StoredByteSize(info.element, info.shape));
    const double zero = info.coding ? info.coding.zero_point.FloatAt(0) : 0;
    return Add(
        "VarHandleOp", {},
        {{"shared_name", Format("{}.{}.{}", info.name, number_, tensor)},
         {"dtype", static_cast<int64_t>(info.element)},
         {"shape", info.shape},
         {"initial",
          info.element == ElementType::kString ? Tensor() : Tensor::Filled(info.element, info.shape, zero)}});
  }

  // As the file has it: codes, if it is quantised.
  Edge Stored(int64_t tensor) {
    if (tensor == -1) return {};
    if (const auto known = edges_.find(tensor); known != edges_.end()) return known->second;
    const TensorInfo& info = Info(tensor);
    if (info.is_variable) return Add("ReadVariableOp", {Handle(tensor)});
    const Tensor value = ReadConstant(file_, subgraph_.At(kTensors, tensor, "tensor"), info);
    Require(static_cast<bool>(value), "the tensor {} is read before any operator writes it",
            Quoted(info.name));
    return edges_[tensor] = Add({.op = "Const",
                                 .origin = {.kind = Origin::Kind::kWeight, .name = info.name},
                                 .attributes = {{"value", value}}});
  }

  Edge Recode(std::string_view op, Edge edge, const Coding& coding, int64_t axis) {
    return Add(op, {edge}, {{"scale", coding.scale}, {"zero_point", coding.zero_point}, {"axis", axis}});
  }

  // The codes are transposed, and not the numbers, so that an integer kernel can take them.
  Edge Real(int64_t tensor, const Ints& order = {}) {
    Edge edge = Stored(tensor);
    if (tensor == -1) return edge;
    const TensorInfo& info = Info(tensor);
    if (!order.empty()) edge = Add("Transpose", {edge, Literal(Tensor::Vector(order))});
    if (!info.coding) return edge;
    if (info.element == ElementType::kI64) {  // A bias, which the IR cannot decode.
      edge = Add("Cast", {edge}, {{"DstT", static_cast<int64_t>(ElementType::kF32)}});
      return Add("Mul", {edge, Literal(info.coding.scale)});
    }
    const int64_t axis =
        order.empty() ? info.coding.axis : std::ranges::find(order, info.coding.axis) - order.begin();
    return Recode("_Dequantize", edge, info.coding, axis);
  }

  Edge Encoded(Edge edge, int64_t tensor) {
    const Coding& coding = Info(tensor).coding;
    return coding ? Recode("_Quantize", edge, coding, coding.axis) : edge;
  }

  bool ShareCoding(const Ints& inputs, const Ints& outputs) {
    if (outputs.empty()) return false;
    const TensorInfo& first = Info(outputs[0]);
    const auto agrees = [&](int64_t tensor) {
      if (tensor == -1) return true;
      const TensorInfo& other = Info(tensor);
      return other.element != first.element || first.coding.IsSameScalar(other.coding);
    };
    return first.coding && std::ranges::all_of(inputs, agrees) && std::ranges::all_of(outputs, agrees);
  }

  void TranslateOperator(const Table& op) {
    const Table code = file_.model.At(kOperatorCodes, op.Number<uint32_t>(kCode), "operator code");
    const int64_t number =
        std::max<int64_t>(code.Number<int8_t>(kOldBuiltinCode), code.Number<int32_t>(kBuiltinCode));
    const Builtin* builtin = FindBuiltin(number);
    Ints inputs = op.List<int32_t>(kOperatorInputs);
    const Ints outputs = op.List<int32_t>(kOperatorOutputs);
    std::vector<const TensorInfo*> results;
    for (const int64_t output : outputs) results.push_back(&Info(output));
    std::string name = builtin == nullptr ? Format("builtin {}", number) : std::string(builtin->name);
    if (name == "CUSTOM") name = code.Text(kCustomCode);
    origin_ = OriginOf(name, results.empty() ? origin_.name : results[0]->name);
    if (builtin == nullptr || builtin->op.empty()) {  // The importer lists all such operators at once.
      const Edge unknown = Add("?", {});
      function_.effects.push_back(unknown.step);
      for (const int64_t output : outputs) edges_[output] = unknown;
      return;
    }

    Step step{.op = std::string(builtin->op), .origin = origin_};
    ReadOptions(*builtin, op.Child(op.Has(kOptions) ? kOptions : kLaterOptions), step);
    AddImplied(name, results, step);
    const bool is_lstm = step.op == "_Lstm";
    const std::string activation = is_lstm ? "" : step.Attribute("activation", std::string());
    const bool keeps_codes =
        builtin->codes == Codes::kKept ||
        (builtin->codes == Codes::kMoved && activation.empty() && ShareCoding(inputs, outputs));
    if (name == "EMBEDDING_LOOKUP") std::ranges::reverse(inputs);
    for (size_t i = 0; i < inputs.size(); ++i)
      step.inputs.push_back(keeps_codes ? Stored(inputs[i])
                                        : Real(inputs[i], i == 1 ? FilterOrder(name) : Ints()));
    if (name == "PAD" && keeps_codes && inputs.size() == 2)
      step.inputs.push_back(Literal(results[0]->coding.zero_point));
    const int made = Add(std::move(step)).step;
    function_.effects.push_back(made);

    for (size_t i = 0; i < outputs.size(); ++i) {
      Edge result{made, static_cast<int>(i)};
      if (!activation.empty()) result = Add(activation, {result});
      // The real numbers bear the tensor's name, so that `diff` pairs them with those of a float model.
      const bool is_real = !keeps_codes || !results[i]->coding;
      function_.steps[result.step].names->push_back(is_real ? OriginOf({}, results[i]->name).name : "");
      edges_[outputs[i]] = keeps_codes ? result : Encoded(result, outputs[i]);
    }
    for (int i = 0; is_lstm && i < 2; ++i) {
      Require(inputs.size() > kLstmState + 1, "it has too few inputs");
      const int64_t state = inputs[kLstmState + i];
      function_.effects.push_back(
          Add("AssignVariableOp", {Handle(state), Encoded({made, 1 + i}, state)}).step);
    }
  }

  const File& file_;
  int64_t number_;
  Table subgraph_;
  tf::Function function_;
  std::unordered_map<int64_t, TensorInfo> infos_;
  std::unordered_map<int64_t, Edge> edges_;
  Origin origin_;  // Of the operator at hand.
};

}  // namespace

Table SubgraphOf(const File& file, int64_t number) { return file.model.At(kSubgraphs, number, "subgraph"); }

tf::Function Translate(const File& file, int64_t subgraph) { return Translator(file, subgraph).Translate(); }

}  // namespace tensorsan::tflite
