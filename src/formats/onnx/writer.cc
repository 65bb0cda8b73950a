#include "formats/onnx/writer.h"

#include <algorithm>
#include <array>
#include <deque>
#include <filesystem>
#include <unordered_map>
#include <unordered_set>

#include "base/arithmetic.h"
#include "base/file.h"
#include "formats/containers.h"
#include "formats/onnx/bit_stream.h"
#include "formats/onnx/classical.h"
#include "formats/onnx/contrib.h"
#include "formats/onnx/downgrade.h"
#include "formats/onnx/guards.h"
#include "formats/onnx/locations.h"
#include "formats/onnx/message.h"
#include "formats/onnx/opset.h"
#include "formats/onnx/proto.h"
#include "formats/unique_names.h"
#include "ops/control_flow.h"
#include "ops/guard.h"
#include "tensor/strings.h"

// The field numbers are those of onnx.proto.
namespace tensorsan::onnx {
namespace {

using Type = AttributeProto::Type;

constexpr size_t kSmallestExternal = 1024;  // Shape inference reads small tensors, and only from the model.
constexpr int64_t kPageBytes = 4096;
constexpr int64_t kFirstIrVersionWithFunctions = 8;

Message Pair(std::string_view key, std::string_view value) { return Message().Text(1, key).Text(2, value); }

// Protobuf's strings are UTF-8.
std::string ValidText(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    const int length = Utf8Length(text);
    valid += length > 0 ? text.substr(0, length) : "_";
    text.remove_prefix(std::max(length, 1));
  }
  return valid;
}

Message ValueInfo(std::string_view name, ElementType element, const std::optional<Dims>& dims) {
  Message info;
  info.Text(1, name);
  if (element == ElementType::kUnknown) return info;
  Message type;
  type.Integer(1, static_cast<int64_t>(element));
  if (dims) {
    Message shape;
    for (const Dim& dim : *dims) {
      Message size;
      if (dim.is_constant()) size.Integer(1, dim.constant());
      if (dim.symbol()) size.Text(2, ValidText(*dim.symbol()));
      shape.Nest(1, size);
    }
    type.Nest(2, shape);
  }
  return info.Nest(2, Message().Nest(1, type));
}

// A sequence of maps to floats.
Message ZippedValueInfo(std::string_view name, ElementType key) {
  const Message floats = Message().Nest(1, Message().Integer(1, static_cast<int64_t>(ElementType::kF32)));
  const Message map = Message().Nest(5, Message().Integer(1, static_cast<int64_t>(key)).Nest(2, floats));
  return Message().Text(1, name).Nest(2, Message().Nest(4, Message().Nest(1, map)));
}

// Of the nodes that it stands for, the first with its operator.
const Origin& OriginOf(const Node& node) {
  static const Origin none;
  const auto twin = std::ranges::find(node.origins, node.op().name(), &Origin::op);
  if (twin != node.origins.end() && node.As<Constant>() == nullptr) return **twin;
  return node.origins.empty() ? none : *node.origins.front();
}

// A node that an upgrade or a pass added is named after the one that it serves.
std::string WantedName(const Node& node) {
  const Origin& origin = OriginOf(node);
  if (origin.name.empty()) return std::string(node.op().name());
  const bool is_original = origin.kind != Origin::Kind::kNode || origin.op == node.op().name();
  return ValidText(is_original ? origin.name : Format("{}/{}", origin.name, node.op().name()));
}

class Encoder {
 public:
  // With a `data_file`, large tensors go there.
  Encoder(const Model& model, const Graph& graph, const OnnxWriteOptions& options, std::string data_file)
      : model_(model),
        graph_(graph),
        options_(options),
        data_file_(std::move(data_file)),
        opset_(ChooseOpset(graph, options.compact ? model.notes.opset : 0)) {}

  Message EncodeModel() {
    const ModelNotes& notes = model_.notes;
    const Message graph = EncodeMainGraph();
    Message message;
    message.Integer(1, std::max(IrVersionFor(opset_), uses_guards_ ? kFirstIrVersionWithFunctions : 0));
    message.Text(2, "tensorsan");
    if (!notes.domain.empty()) message.Text(4, ValidText(notes.domain));
    if (notes.version != 0) message.Integer(5, notes.version);
    if (!notes.description.empty()) message.Text(6, ValidText(notes.description));
    message.Nest(7, graph).Nest(8, Message().Text(1, "").Integer(2, opset_));
    if (uses_contrib_) message.Nest(8, Message().Text(1, kContribDomain).Integer(2, 1));
    if (classical_opset_ != 0)
      message.Nest(8, Message().Text(1, kClassicalDomain).Integer(2, classical_opset_));
    for (const auto& [key, value] : notes.metadata) message.Nest(14, Pair(ValidText(key), ValidText(value)));
    if (uses_guards_)
      message.Nest(8, Message().Text(1, kGuardId.domain).Integer(2, 1)).Nest(25, GuardFunction(opset_));
    return message;
  }

  const std::vector<std::string_view>& data() const { return data_; }

 private:
  Message EncodeMainGraph() {
    const Graph& graph = graph_;
    Message message;
    message.Text(2, model_.notes.graph_name.empty() ? "main" : ValidText(model_.notes.graph_name));
    if (!model_.notes.graph_description.empty()) message.Text(10, ValidText(model_.notes.graph_description));
    for (size_t i = 0; i < model_.inputs.size(); ++i) {
      const Port& input = model_.inputs[i];
      const std::string& name = names_[graph.arguments()[i]] = value_names_.Claim(input.name);
      message.Nest(11, ValueInfo(name, input.declared.element, input.declared.shape));
      if (input.default_value) message.Nest(5, EncodeTensor(name, input.default_value));
    }
    std::vector<std::string> outputs;
    std::unordered_map<std::string_view, size_t> first_outputs;
    for (size_t i = 0; i < model_.outputs.size(); ++i) {
      const Value* value = graph.outputs()[i];
      const std::string& wanted = model_.outputs[i].name;
      const size_t first = first_outputs.emplace(wanted, i).first->second;
      if (IsZipped(i)) {
        outputs.push_back(first < i ? outputs[first] : value_names_.Claim(wanted));
      } else if (first < i && graph.outputs()[first] == value) {
        outputs.push_back(outputs[first]);
      } else if (value->producer() == nullptr && names_.at(value) == wanted) {
        outputs.push_back(wanted);
      } else {
        outputs.push_back(value_names_.Claim(wanted));
        names_.emplace(value, outputs.back());
      }
    }
    EncodeNodes(graph, message);
    if (!empty_name_.empty())
      message.Nest(5, EncodeTensor(empty_name_, Tensor::Zeros(ElementType::kF32, {0})));
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Value* value = graph.outputs()[i];
      const bool is_first =
          first_outputs.at(model_.outputs[i].name) == i || outputs[i] != model_.outputs[i].name;
      if (IsZipped(i)) {
        const Tensor& labels = model_.outputs[i].container->columns;
        if (is_first) EncodeZipMap(value, labels, outputs[i], message);
        message.Nest(12, ZippedValueInfo(outputs[i], labels.element()));
        continue;
      }
      if (is_first && names_.at(value) != outputs[i]) message.Nest(1, EncodeCopy(value, outputs[i]));
      message.Nest(12, EncodeOutput(outputs[i], model_.outputs[i].declared, value->type));
    }
    return message;
  }

  bool IsZipped(size_t output) const {
    return options_.compact && model_.outputs[output].container != nullptr;
  }

  void EncodeZipMap(const Value* scores, const Tensor& labels, const std::string& name, Message& graph) {
    std::string operand = names_.at(scores);
    // ZipMap takes only float32, and a conversion may have narrowed the outputs.
    if (scores->type && scores->type.element != ElementType::kF32) {
      const std::string wide = value_names_.Claim(name + "_scores");
      Message cast =
          Message().Text(1, operand).Text(2, wide).Text(3, node_names_.Claim(wide)).Text(4, "Cast");
      graph.Nest(1, cast.Nest(5, EncodeAttribute({"to", static_cast<int64_t>(ElementType::kF32)})));
      operand = wide;
    }
    std::vector<std::string> texts;
    for (int64_t i = 0; HoldsStrings(labels) && i < labels.size(); ++i)
      texts.emplace_back(StringAt(labels, i));
    const Attribute keys = HoldsStrings(labels) ? Attribute{"classlabels_strings", std::move(texts)}
                                                : Attribute{"classlabels_int64s", labels.Integers()};
    Message zip =
        Message().Text(1, operand).Text(2, name).Text(3, node_names_.Claim("ZipMap")).Text(4, "ZipMap");
    graph.Nest(1, zip.Nest(5, EncodeAttribute(keys)).Text(7, kClassicalDomain));
    classical_opset_ = std::max<int64_t>(classical_opset_, 1);
  }

  Message EncodeOutput(std::string_view name, const TensorType& declared, const TensorType& inferred) const {
    const ElementType element = inferred ? inferred.element : declared.element;
    const bool stale = Conflict({element, declared.shape}, {element, inferred.shape});
    const bool keeps = declared.shape && (options_.keep_declared_outputs || !stale);
    return ValueInfo(name, element, keeps ? declared.shape : inferred.shape);
  }

  // A capture is no input in ONNX: it has the name of the value outside.
  Message EncodeRegion(const Node& owner, size_t region, std::string_view role) {
    const Graph& graph = owner.region(region);
    Message message;
    message.Text(2, role);
    const size_t own = graph.arguments().size() - graph.capture_count();
    for (size_t i = 0; i < own; ++i) {
      const Value* argument = graph.arguments()[i];
      const std::string& name = NameValue(argument, "argument");
      message.Nest(11, ValueInfo(name, argument->type.element, argument->type.shape));
    }
    for (size_t i = 0; i < graph.capture_count(); ++i) {
      names_[graph.captures()[i]] = names_.at(owner.operand(owner.FirstCapture(region) + i));
    }
    EncodeNodes(graph, message);
    std::unordered_set<const Value*> yielded;
    for (const Value* output : graph.outputs()) {
      std::string name = names_.at(output);
      // Runtimes want a node of its own for each output of a subgraph.
      if (output->producer() == nullptr || IsInitializer(*output->producer()) ||
          !yielded.insert(output).second) {
        name = value_names_.Claim(name);
        message.Nest(1, EncodeCopy(output, name));
      }
      message.Nest(12, ValueInfo(name, output->type.element, std::nullopt));
    }
    return message;
  }

  bool IsInitializer(const Node& node) const {
    return node.As<Constant>() != nullptr && (options_.compact || OriginOf(node).op != Constant::kInfo.name);
  }

  // An older opset holds some constants as attributes.
  bool IsOnlyAnAttribute(const Value* constant) const {
    const auto is_attribute = [&](const Use& use) {
      if (!use.user->op()) return false;
      if (use.user->regions().empty()) return use.operand >= SpellIn(*use.user, opset_).operands.size();
      for (size_t region = 0; region < use.user->regions().size(); ++region) {
        const size_t first = use.user->FirstCapture(region);
        if (use.operand >= first && use.operand < first + use.user->region(region).capture_count())
          return IsOnlyAnAttribute(use.user->region(region).captures()[use.operand - first]);
      }
      return false;
    };
    return !constant->uses().empty() && std::ranges::all_of(constant->uses(), is_attribute);
  }

  const std::string& EmptyOperand() {
    if (empty_name_.empty()) empty_name_ = value_names_.Claim("empty");
    return empty_name_;
  }

  const std::string& NameValue(const Value* value, const std::string& fallback) {
    std::string& name = names_[value];
    if (name.empty()) name = value_names_.Claim(value->name.empty() ? fallback : ValidText(value->name));
    return name;
  }

  void EncodeNodes(const Graph& graph, Message& message) {
    // The file's own values choose first, so that nothing we added, or a subgraph holds, takes their names.
    const std::vector<Node*> nodes = graph.nodes();
    for (const Node* node : nodes) {
      if (IsInitializer(*node) && OriginOf(*node).kind == Origin::Kind::kNode) continue;
      for (const Value* result : node->results()) {
        if (!result->name.empty()) NameValue(result, {});
      }
    }
    for (const Node* node : nodes) {
      if (IsInitializer(*node)) {
        const std::string& name = NameValue(node->result(), WantedName(*node));
        if (!IsOnlyAnAttribute(node->result()))
          message.Nest(5, EncodeTensor(name, node->As<Constant>()->value));
      } else {
        message.Nest(1, EncodeNode(*node));
      }
    }
  }

  Message EncodeCopy(const Value* value, const std::string& name) {
    return Message()
        .Text(1, names_.at(value))
        .Text(2, name)
        .Text(3, node_names_.Claim(name))
        .Text(4, "Identity");
  }

  Message EncodeNode(const Node& node) {
    Message message;
    const std::string name = node_names_.Claim(WantedName(node));
    const Spelled spelled = SpellIn(node, opset_);
    for (const Value* operand : spelled.operands) {
      message.Text(1, operand != nullptr             ? names_.at(operand)
                      : spelled.needs_empty_operands ? EmptyOperand()
                                                     : "");
    }
    for (const Value* result : node.results()) message.Text(2, NameValue(result, name + "_output"));
    message.Text(3, name).Text(4, WrittenName(node.op()));
    if (node.As<Guard>() != nullptr) {
      message.Text(7, kGuardId.domain);
      uses_guards_ = true;
    } else if (const std::string_view domain = DomainOf(node.op().name()); !domain.empty()) {
      message.Text(7, domain);
      uses_contrib_ |= domain == kContribDomain;
      classical_opset_ = std::max(classical_opset_, ClassicalOpsetOf(node.op().name()));
    }
    for (const Attribute& attribute : spelled.attributes) message.Nest(5, EncodeAttribute(attribute));
    for (size_t i = 0; i < node.regions().size(); ++i) {
      const std::string_view role = node.As<Loop>() != nullptr ? "body"
                                    : i == 0                   ? "then_branch"
                                                               : "else_branch";
      message.Nest(5, StartAttribute(role, Type::kGraph).Nest(6, EncodeRegion(node, i, role)));
    }
    const auto note = [&](std::string_view key, const std::string& value, std::string_view evident) {
      if (!value.empty() && value != evident) message.Nest(9, Pair(key, ValidText(value)));
    };
    const Origin& origin = OriginOf(node);
    if (!options_.compact) {
      note(kOriginNameKey, origin.name, name);
      note(kOriginOpKey, origin.op, node.op().name());
    }
    note(kOriginSourceKey, origin.source, {});
    note(kOriginScopeKey, origin.scope, ScopeFromNodeName(name));
    return message;
  }

  static Message StartAttribute(std::string_view name, Type type) {
    return Message().Text(1, name).Integer(20, static_cast<int64_t>(type));
  }

  Message EncodeAttribute(const Attribute& attribute) {
    // In the order of AttributeValue's alternatives.
    constexpr auto kTypes = std::to_array(
        {Type::kInt, Type::kFloat, Type::kString, Type::kInts, Type::kFloats, Type::kStrings, Type::kTensor});
    static_assert(kTypes.size() == std::variant_size_v<AttributeValue>);
    const AttributeValue* value = &attribute.value;
    Message message = StartAttribute(attribute.name, kTypes[value->index()]);
    if (const auto* real = std::get_if<float>(value)) message.Float(2, *real);
    if (const auto* integer = std::get_if<int64_t>(value)) message.Integer(3, *integer);
    if (const auto* text = std::get_if<std::string>(value)) message.Text(4, *text);
    if (const auto* tensor = std::get_if<Tensor>(value)) message.Nest(5, EncodeTensor({}, *tensor));
    if (const auto* reals = std::get_if<std::vector<float>>(value)) {
      for (const float real : *reals) message.Float(7, real);
    }
    if (const auto* integers = std::get_if<std::vector<int64_t>>(value)) {
      for (const int64_t integer : *integers) message.Integer(8, integer);
    }
    if (const auto* texts = std::get_if<std::vector<std::string>>(value)) {
      for (const std::string& text : *texts) message.Text(9, text);
    }
    return message;
  }

  // The tensor's elements belong to the model or the encoder, which must outlive the message.
  Message EncodeTensor(std::string_view name, const Tensor& tensor) {
    Message message;
    for (const int64_t size : tensor.shape()) message.Integer(1, size);
    message.Integer(2, static_cast<int64_t>(tensor.element()));
    if (!name.empty()) message.Text(8, name);
    if (HoldsStrings(tensor)) {
      for (int64_t i = 0; i < tensor.size(); ++i) message.Borrow(6, StringAt(tensor, i));
      return message;
    }
    const std::string_view bytes =
        IsPacked(tensor.element()) ? packed_.emplace_back(PackBits(tensor)) : tensor.bytes();
    if (data_file_.empty() || bytes.size() < kSmallestExternal) return message.Borrow(9, bytes);

    static constexpr std::array<char, kPageBytes> kPadding{};
    const int64_t offset = RoundUp(data_bytes_, kPageBytes);
    data_.emplace_back(kPadding.data(), offset - data_bytes_);
    data_.push_back(bytes);
    data_bytes_ = offset + bytes.size();
    message.Nest(13, Pair("location", data_file_)).Nest(13, Pair("offset", std::to_string(offset)));
    return message.Nest(13, Pair("length", std::to_string(bytes.size()))).Integer(14, 1);
  }

  const Model& model_;
  const Graph& graph_;  // In place of the model's own.
  const OnnxWriteOptions& options_;
  std::string data_file_;
  int64_t opset_;
  bool uses_contrib_ = false;
  bool uses_guards_ = false;
  int64_t classical_opset_ = 0;
  std::string empty_name_;
  std::vector<std::string_view> data_;
  std::deque<std::string> packed_;
  int64_t data_bytes_ = 0;
  UniqueNames value_names_;
  UniqueNames node_names_;
  std::unordered_map<const Value*, std::string> names_;
};

}  // namespace
}  // namespace tensorsan::onnx

namespace tensorsan {

void RequireWritablePorts(const Model& model) {
  const auto require = [&](const WholePort& port, const std::vector<Port>& ports, std::string_view role) {
    if (port.container == nullptr || (port.Is(Container::Kind::kMapForEachRow) && !port.container->optional))
      return;
    throw Error(
        ErrorKind::kUnsupported,
        Format("{} cannot be written again: its {} {} has the type {}", Printable(model.path), role,
               Quoted(port.name), Printable(DescribeType(port, ports))),
        "export the model with tensors as its inputs and outputs; `run` and `check` take it as it is");
  };
  for (const WholePort& input : WholeInputs(model)) require(input, model.inputs, "input");
  for (const WholePort& output : WholeOutputs(model)) require(output, model.outputs, "output");
}

std::vector<std::string> WriteOnnxModel(const Model& model, const std::string& path,
                                        const OnnxWriteOptions& options) {
  if (options.compact) RequireWritablePorts(model);
  std::vector<std::string> paths = {path};
  const std::unique_ptr<Graph> unguarded = options.compact ? onnx::WithoutGuards(*model.graph) : nullptr;
  const Graph& graph = unguarded != nullptr ? *unguarded : *model.graph;
  std::optional<onnx::Encoder> encoder(std::in_place, model, graph, options, std::string());
  onnx::Message message = encoder->EncodeModel();
  if (message.ByteSize() > options.largest_file) {
    paths.push_back(path + ".data");
    encoder.emplace(model, graph, options, std::filesystem::path(paths.back()).filename().string());
    message = encoder->EncodeModel();
    if (message.ByteSize() > OnnxWriteOptions().largest_file) {
      throw Error(ErrorKind::kLimit, "even without its weights, the model is past ONNX's limit of 2 GiB",
                  "split the model");
    }
    WriteFileAtomically(paths.back(), encoder->data());
  }
  WriteFileAtomically(path, message.Parts());
  return paths;
}

}  // namespace tensorsan
