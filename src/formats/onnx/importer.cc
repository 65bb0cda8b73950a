#include "formats/onnx/importer.h"

#include <algorithm>
#include <unordered_map>

#include "base/function_ref.h"
#include "formats/onnx/composites.h"
#include "formats/onnx/contrib.h"
#include "formats/onnx/foreign_node.h"
#include "formats/onnx/locations.h"
#include "formats/onnx/refusals.h"
#include "formats/onnx/scan.h"
#include "formats/onnx/scope.h"
#include "formats/onnx/upgrade.h"
#include "formats/unique_names.h"
#include "ir/builder.h"
#include "ops/control_flow.h"
#include "ops/indexing.h"
#include "ops/quantization.h"
#include "ops/random.h"
#include "tensor/strings.h"

namespace tensorsan::onnx {
namespace {

using Type = AttributeProto::Type;
using BoundAttributes = std::vector<BoundAttribute>;

// Inlining copies names and attributes, so a small file could otherwise fill the memory within the node
// limit.
constexpr size_t kMaxInlinedBytes = size_t{512} << 20;

// Where nodes are being imported.
struct Place {
  Region& region;
  Scope& scope;
  const Call* call = nullptr;
  std::optional<int64_t> opset;
  Depth depth;

  Site site() const { return {&scope, call, opset}; }
  void Define(std::string_view name, Value* value) const { scope.Define(name, {value, &region}); }
};

// Nested steps stay outside `step`, so that an error names only the innermost node.
void AtNode(const NodeProto& node, FunctionRef<void()> step) {
  try {
    step();
  } catch (const Error& error) {
    throw error.Within(Describe(node));
  }
}

Values FindOperands(const NodeProto& node, const Place& place) {
  Values operands;
  for (const std::string_view name : node.inputs) {
    const Binding* binding = name.empty() ? nullptr : place.scope.Find(name);
    if (binding == nullptr && !name.empty()) {
      Fail(ErrorKind::kInvalid,
           "it reads {}, which is undefined: no node, input or initializer has that name", Quoted(name));
    }
    operands.push_back(binding != nullptr ? place.region.Reach(*binding) : nullptr);
  }
  while (!operands.empty() && operands.back() == nullptr) operands.pop_back();
  return operands;
}

Values FindOutputs(const GraphProto& graph, const Place& place) {
  Values outputs;
  for (const ValueInfoProto& output : graph.outputs) {
    const Binding* binding = place.scope.Find(output.name);
    if (binding == nullptr || binding->value == nullptr) {
      Fail(ErrorKind::kInvalid, "the output {} is undefined: no node, input or initializer has that name",
           Quoted(output.name));
    }
    outputs.push_back(place.region.Reach(*binding));
  }
  return outputs;
}

// Optional outputs may be left off the end. The number of a Split's outputs has a meaning.
size_t ResultCount(const NodeProto& node) {
  size_t count = node.outputs.size();
  while (node.op.name != "Split" && count > 1 && node.outputs[count - 1].empty()) --count;
  return count;
}

const BoundAttribute& FindSubgraph(const BoundAttributes& attributes, std::string_view name) {
  const auto found = std::ranges::find(attributes, name, &BoundAttribute::name);
  Require(found != attributes.end() && found->proto->graph, "the subgraph '{}' is missing", name);
  return *found;
}

// A Constant has one attribute, in any of several forms.
Tensor ConstantValue(const Attributes& attributes) {
  Require(attributes.size() == 1, "it needs exactly one value attribute, not {}", attributes.size());
  const std::string& name = attributes[0].name;
  AttributeVisitor reader = AttributeVisitor::Reader(attributes);
  const auto read = [&](auto value) {
    reader(name, value);
    return value;
  };
  if (name == "value" || name == "sparse_value") return read(Tensor());
  if (name == "value_float") return Tensor::Scalar(read(float{}));
  if (name == "value_floats") return Tensor::Vector(read(std::vector<float>()));
  if (name == "value_string") return MakeStrings({}, std::vector<std::string_view>{read(std::string())});
  if (name == "value_strings") {
    const std::vector<std::string> texts = read(std::vector<std::string>());
    return MakeStrings({std::ssize(texts)}, std::vector<std::string_view>(texts.begin(), texts.end()));
  }
  if (name == "value_int") return Tensor::Scalar(read(int64_t{}));
  if (name == "value_ints") return Tensor::Vector(read(std::vector<int64_t>()));
  Fail(ErrorKind::kUnsupported, "the attribute {} is not supported", Quoted(name));
}

TensorType DeclaredInputType(const ValueInfoProto& input, const Tensor& default_value) {
  if (default_value) {
    const TensorType actual = TensorType::Of(default_value.element(), default_value.shape());
    const TensorType declared{actual.element, input.shape};
    return Conflict(declared, actual) ? actual : declared;
  }
  try {
    if (!input.container.empty()) {
      throw Error(ErrorKind::kUnsupported,
                  Format("it is {}, and only tensors are supported", input.container),
                  "export the model with tensors as its inputs");
    }
    return {ElementTypeOf(input.element), input.shape};
  } catch (const Error& error) {
    throw error.Within(Format("input {}", Quoted(input.name)));
  }
}

size_t CopiedBytes(const NodeProto& node, const BoundAttributes& attributes, const Origin& origin) {
  size_t bytes = origin.name.size() + origin.source.size() + origin.scope.size();
  for (const std::string_view name : node.inputs) bytes += sizeof(Use) + name.size();
  for (const std::string_view name : node.outputs) bytes += sizeof(Value) + name.size();
  for (const BoundAttribute& attribute : attributes) {
    const AttributeProto& proto = *attribute.proto;
    bytes += attribute.name.size() + sizeof(int64_t) * (1 + proto.integers.size() + proto.reals.size());
    if (proto.type == Type::kString) bytes += proto.bytes.size();
    for (const std::string_view text : proto.strings) bytes += sizeof(std::string) + text.size();
  }
  return bytes + node.attributes.size();
}

// To anything else, such as a quantiser's range, 8 bits would mean something other than 4.
void RequireOnlyDequantized(const Value& value, const std::string& weight) {
  for (const auto& [user, operand] : value.uses()) {
    if (user->As<DequantizeLinear>() != nullptr && operand != 1) continue;
    if (user->As<Gather>() != nullptr && operand == 0 && value.ProducerIf<Gather>() == nullptr) {
      RequireOnlyDequantized(*user->result(), weight);
      continue;
    }
    size_t region = user->regions().size();
    while (region > 0 && operand < user->FirstCapture(region - 1)) --region;
    if (region == 0) {
      throw Error(ErrorKind::kUnsupported,
                  Format("weight {}: int4 and uint4 are supported only for DequantizeLinear, not for {}",
                         Quoted(weight), user->op() ? Describe(*user) : "an output"),
                  "quantise activations to 8 bits or more");
    }
    RequireOnlyDequantized(*user->region(region - 1).captures()[operand - user->FirstCapture(region - 1)],
                           weight);
  }
}

class Importer {
 public:
  Importer(const ModelProto& proto, const Functions& functions, TensorReader& tensors)
      : proto_(proto), functions_(functions), tensors_(tensors) {}

  Model ImportModel() {
    const GraphProto& main = *proto_.graph;
    Model model{.graph = std::make_unique<Graph>()};
    Region region(*model.graph);
    Scope scope(main);
    const Place place{region, scope, nullptr, proto_.opset};
    const auto initializers = InputInitializers(main);
    for (const ValueInfoProto& input : main.inputs) {
      const TensorRef* initializer = initializers.at(input.name);
      // Before IR version 4, every weight had to be listed as an input.
      if (initializer != nullptr && proto_.ir_version < 4) continue;
      Port port{.name = std::string(input.name)};
      if (initializer != nullptr) port.default_value = ReadWeight(*initializer);
      port.declared = DeclaredInputType(input, port.default_value);
      place.Define(input.name, model.graph->AddArgument(port.name, port.declared));
      model.inputs.push_back(std::move(port));
    }
    for (const TensorRef& initializer : main.initializers) {
      if (scope.Find(initializer.name) == nullptr) ImportWeight(initializer, place);
    }
    ImportNodes(main, place);
    model.graph->SetOutputs(FindOutputs(main, place));
    for (const Value* weight : widened_) RequireOnlyDequantized(*weight, weight->name);
    for (const ValueInfoProto& output : main.outputs) {
      const ElementType element = ElementTypeNumbered(output.element).value_or(ElementType::kUnknown);
      model.outputs.push_back({std::string(output.name), {element, output.shape}});
    }
    return model;
  }

 private:
  // Each input's initializer, or null.
  static std::unordered_map<std::string_view, const TensorRef*> InputInitializers(const GraphProto& graph) {
    std::unordered_map<std::string_view, const TensorRef*> index;
    for (const ValueInfoProto& input : graph.inputs) index.emplace(input.name, nullptr);
    for (const TensorRef& initializer : graph.initializers) {
      if (const auto input = index.find(initializer.name); input != index.end()) input->second = &initializer;
    }
    return index;
  }

  // The calls of a function share its tensors.
  Tensor ReadTensor(std::string_view message, bool sparse) {
    Tensor& tensor = decoded_[message.data()];
    if (!tensor) tensor = sparse ? tensors_.ReadSparse(message) : tensors_.Read(message);
    return tensor;
  }

  Tensor ReadWeight(const TensorRef& weight, bool widens = false) {
    try {
      if (widens) {
        Tensor& tensor = decoded_[weight.message.data()];
        return tensor ? tensor : tensor = tensors_.ReadWidened(weight.message);
      }
      return ReadTensor(weight.message, weight.sparse);
    } catch (const Error& error) {
      throw error.Within(Format("weight {}", Quoted(weight.name)));
    }
  }

  // By its elements, which a subgraph's capture shares.
  bool IsWidened(const Value* value) const {
    return value != nullptr && value->type.constant &&
           std::ranges::any_of(widened_, [&](const Value* weight) {
             return weight->type.constant.stored_data() == value->type.constant.stored_data();
           });
  }

  void ImportWeight(const TensorRef& weight, const Place& place) {
    Charge(place, sizeof(Node) + sizeof(Value) + 2 * weight.name.size());
    const Origin origin{.kind = Origin::Kind::kWeight, .name = std::string(weight.name)};
    const bool widens = !weight.sparse && HasFourBits(weight.message);
    Value* value = Builder(place.region.graph(), {std::make_shared<Origin>(origin)})
                       .MakeConstant(ReadWeight(weight, widens));
    if (widens) widened_.push_back(value);
    value->name = weight.name;
    place.Define(weight.name, value);
  }

  void Charge(const Place& place, size_t bytes) {
    if (place.depth.calls > 0) inlined_bytes_ += bytes;
    if (inlined_bytes_ <= kMaxInlinedBytes) return;
    throw Error(ErrorKind::kLimit,
                Format("inlining the model's functions needs more memory than the limit of {}",
                       FormatBytes(kMaxInlinedBytes)),
                "split the model, or export repeated steps as a Loop");
  }

  void ImportNodes(const GraphProto& graph, const Place& place) {
    std::vector<Location>& locations = locations_[&graph];
    if (locations.empty()) locations = LocateNodes(graph);
    for (size_t i = 0; i < graph.nodes.size(); ++i) ImportNode(graph.nodes[i], locations[i], place);
  }

  void ImportNode(const NodeProto& node, const Location& location, const Place& place) {
    CheckNodeCount(++node_count_);
    Origin origin{Origin::Kind::kNode, std::string(NameOf(node)), std::string(node.op.name), location.source,
                  location.scope};
    if (!node.origin_name.empty()) origin.name = node.origin_name;
    if (!node.origin_op.empty()) origin.op = node.origin_op;
    if (!node.origin_source.empty()) origin.source = node.origin_source;
    if (!node.origin_scope.empty()) origin.scope = node.origin_scope;
    if (place.call != nullptr) {
      if (origin.source.empty()) origin.source = place.call->source;
      if (origin.scope.empty()) origin.scope = place.call->scope;
    }
    Values operands;
    BoundAttributes attributes;
    AtNode(node, [&] {
      operands = FindOperands(node, place);
      attributes = BindAttributes(node, place.site());
    });
    Charge(place, CopiedBytes(node, attributes, origin));

    const size_t first_new_value = place.region.graph().value_id_limit();
    Values results;
    if (const auto function = functions_.find(node.op); function != functions_.end()) {
      results = Inline(node, *function->second, origin, operands, attributes, place);
    } else {
      Builder builder(place.region.graph(), {std::make_shared<Origin>(std::move(origin))});
      if (node.op.name == "If" || node.op.name == "Loop") {
        results = BuildControlFlow(node, builder, std::move(operands), attributes, place);
      } else if (node.op.name == "Scan") {
        results = BuildScan(node, builder, std::move(operands), attributes, place);
      } else {
        AtNode(node, [&] { results = BuildPlain(node, builder, std::move(operands), attributes, place); });
      }
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      // A function may hand back one of its inputs, which keeps its name.
      if (results[i]->id() >= first_new_value) results[i]->name = node.outputs[i];
      place.Define(node.outputs[i], results[i]);
    }
  }

  AttributeValue ValueOf(const NodeProto& node, const BoundAttribute& attribute) {
    // Our passes add these to standard operators.
    if ((attribute.name == "channels_last" && !IsContrib(node.op)) || attribute.name == "transpose_b" ||
        attribute.name == kStreamAttribute || attribute.name == "from") {
      Fail(ErrorKind::kUnsupported, "the attribute {} is not known", Quoted(attribute.name));
    }
    const AttributeProto& proto = *attribute.proto;
    // clang-format off
    switch (proto.type) {
      case Type::kFloat: return proto.real;
      case Type::kInt: return proto.integer;
      case Type::kString: return std::string(proto.bytes);
      case Type::kFloats: return proto.reals;
      case Type::kInts: return proto.integers;
      case Type::kStrings: return std::vector<std::string>(proto.strings.begin(), proto.strings.end());
      case Type::kTensor: return ReadTensor(proto.bytes, /*sparse=*/false);
      case Type::kSparseTensor: return ReadTensor(proto.bytes, /*sparse=*/true);
      case Type::kGraph: case Type::kOther: break;
    }
    // clang-format on
    Fail(ErrorKind::kUnsupported, "the attribute {} has a type that this operator does not take",
         Quoted(attribute.name));
  }

  Values BuildPlain(const NodeProto& node, Builder& builder, Values operands,
                    const BoundAttributes& attributes, const Place& place) {
    const ForeignRule* foreign = FindForeignRule(node.op);
    if (!place.opset && foreign == nullptr) {
      throw Error(ErrorKind::kInvalid, "the model's opset import for the default domain is missing",
                  "the file may be cut short: download or export it again");
    }
    Draft draft{node.op.name, {}, std::move(operands), ResultCount(node)};
    for (const BoundAttribute& attribute : attributes) {
      draft.attributes.push_back({std::string(attribute.name), ValueOf(node, attribute)});
    }
    if (foreign != nullptr) return BuildForeign(*foreign, builder, std::move(draft), node.outputs);
    if (IsContrib(node.op)) {
      const bool is_widened = !draft.operands.empty() && IsWidened(draft.operands[0]);
      return BuildContrib(builder, std::move(draft), is_widened);
    }
    if (draft.op == "Constant") draft.attributes = {{"value", ConstantValue(draft.attributes)}};
    if (const OpDefinition* definition = FindOp(draft.op); definition != nullptr && definition->info->draws) {
      const std::string name =
          stream_names_.Claim(std::string(node.origin_name.empty() ? NameOf(node) : node.origin_name));
      draft.attributes.push_back({std::string(kStreamAttribute), StreamNamed(name)});
    }
    return BuildStandard(builder, std::move(draft), *place.opset);
  }

  Values BuildControlFlow(const NodeProto& node, Builder& builder, Values operands,
                          const BoundAttributes& attributes, const Place& place) {
    const bool is_loop = node.op.name == "Loop";
    BoundAttributes subgraphs;
    std::vector<TensorType> argument_types;
    AtNode(node, [&] {
      if (is_loop) {
        subgraphs = {FindSubgraph(attributes, "body")};
        operands.resize(std::max<size_t>(operands.size(), 2));
        argument_types = {TensorType::Of(ElementType::kI64, {}), TensorType::Of(ElementType::kBool, {})};
        for (size_t i = 2; i < operands.size(); ++i) {
          Require(operands[i] != nullptr, "a carried value may not be omitted");
          argument_types.push_back({operands[i]->type.element});  // A trip may change its shape.
        }
      } else {
        subgraphs = {FindSubgraph(attributes, "then_branch"), FindSubgraph(attributes, "else_branch")};
        Require(operands.size() == 1, "it takes one input, not {}", operands.size());
      }
      Require(attributes.size() == subgraphs.size(), "it takes no attributes but its subgraphs");
    });
    Regions regions;
    for (const BoundAttribute& subgraph : subgraphs) {
      Region region(*regions.emplace_back(std::make_unique<Graph>()), &place.region);
      ImportSubgraph(node, subgraph, argument_types, region, place.depth.InSubgraph());
      operands.insert(operands.end(), region.captured().begin(), region.captured().end());
    }
    Values results;
    AtNode(node, [&] {
      results =
          builder
              .MakeNode(is_loop ? Op(Loop()) : Op(If()), operands, node.outputs.size(), std::move(regions))
              ->results();
    });
    return results;
  }

  Values BuildScan(const NodeProto& node, Builder& builder, Values operands,
                   const BoundAttributes& attributes, const Place& place) {
    const BoundAttribute* subgraph = nullptr;
    std::optional<Scan> scan;
    std::vector<TensorType> argument_types;
    AtNode(node, [&] {
      subgraph = &FindSubgraph(attributes, "body");
      Draft draft{node.op.name, {}, std::move(operands), node.outputs.size()};
      for (const BoundAttribute& attribute : attributes) {
        if (&attribute != subgraph)
          draft.attributes.push_back({std::string(attribute.name), ValueOf(node, attribute)});
      }
      argument_types = scan.emplace(draft, place.opset.value_or(kNewestOpset)).ArgumentTypes();
    });
    Graph body;
    Region region(body, &place.region);
    const size_t widened = widened_.size();
    ImportSubgraph(node, *subgraph, argument_types, region, place.depth.InSubgraph());
    // The loop gets a copy of the body, which dies here.
    for (const Value* weight : std::span(widened_).subspan(widened))
      RequireOnlyDequantized(*weight, weight->name);
    widened_.resize(widened);
    Values results;
    AtNode(node, [&] { results = scan->Build(builder, body, region.captured()); });
    return results;
  }

  void ImportSubgraph(const NodeProto& owner, const BoundAttribute& subgraph,
                      const std::vector<TensorType>& argument_types, Region& region, Depth depth) {
    const GraphProto& graph = *subgraph.proto->graph;
    Scope scope(graph, subgraph.site.scope);
    const Place place{region, scope, subgraph.site.call, subgraph.site.opset, depth};
    for (const TensorRef& initializer : graph.initializers) ImportWeight(initializer, place);

    // Inputs beyond those that the operator passes are allowed if they have initializers.
    const auto initializers = InputInitializers(graph);
    size_t count = graph.inputs.size();
    while (count > argument_types.size() && initializers.at(graph.inputs[count - 1].name) != nullptr) --count;
    AtNode(owner, [&] {
      Require(count == argument_types.size(), "its subgraph '{}' takes {}, and must take {}", subgraph.name,
              Counted(count, "input"), argument_types.size());
    });
    for (size_t i = 0; i < count; ++i) {
      const std::string_view name = graph.inputs[i].name;
      Charge(place, sizeof(Value) + name.size());
      place.Define(name, region.graph().AddArgument(std::string(name), argument_types[i]));
    }
    ImportNodes(graph, place);
    AtNode(owner, [&] { region.graph().SetOutputs(FindOutputs(graph, place)); });
  }

  Values Inline(const NodeProto& node, const FunctionProto& function, const Origin& origin,
                const Values& operands, const BoundAttributes& attributes, const Place& caller) {
    const GraphProto& body = function.body;
    AtNode(node, [&] {
      Require(operands.size() <= body.inputs.size() && node.outputs.size() <= body.outputs.size(),
              "it has {} and {}, but the function has {} and {}", Counted(std::ssize(operands), "input"),
              Counted(std::ssize(node.outputs), "output"), body.inputs.size(), body.outputs.size());
    });
    Call call{.source = origin.source, .scope = origin.scope};
    if (!origin.name.starts_with('/')) call.scope += (call.scope.empty() ? "" : ".") + origin.name;
    Scope scope(body);
    const Place place{caller.region, scope, &call, function.opset ? function.opset : proto_.opset,
                      caller.depth.InCall()};
    Charge(place, sizeof(Binding) * (body.inputs.size() + body.outputs.size() + function.defaults.size()));
    for (const BoundAttribute& attribute : attributes) call.attributes.emplace(attribute.name, attribute);
    for (const AttributeProto& fallback : function.defaults) {
      call.attributes.emplace(fallback.name, BoundAttribute{fallback.name, &fallback, place.site()});
    }
    for (size_t i = 0; i < body.inputs.size(); ++i) {
      place.Define(body.inputs[i].name, i < operands.size() ? operands[i] : nullptr);
    }
    ImportNodes(body, place);
    Values results;
    AtNode(node, [&] { results = FindOutputs(body, place); });
    return results;
  }

  const ModelProto& proto_;
  const Functions& functions_;
  TensorReader& tensors_;
  std::unordered_map<const char*, Tensor> decoded_;
  std::unordered_map<const GraphProto*, std::vector<Location>> locations_;
  Values widened_;
  UniqueNames stream_names_;
  int64_t node_count_ = 0;
  size_t inlined_bytes_ = 0;
};

}  // namespace

Model Import(const ModelProto& proto, const Functions& functions, TensorReader& tensors) {
  return Importer(proto, functions, tensors).ImportModel();
}

}  // namespace tensorsan::onnx
