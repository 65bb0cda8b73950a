#include "formats/onnx/importer.h"

#include <algorithm>
#include <unordered_map>

#include "base/function_ref.h"
#include "formats/onnx/boundary.h"
#include "formats/onnx/composites.h"
#include "formats/onnx/contrib.h"
#include "formats/onnx/control_flow.h"
#include "formats/onnx/foreign_node.h"
#include "formats/onnx/guards.h"
#include "formats/onnx/locations.h"
#include "formats/onnx/maps.h"
#include "formats/onnx/optionals.h"
#include "formats/onnx/refusals.h"
#include "formats/onnx/scan.h"
#include "formats/onnx/scope.h"
#include "formats/onnx/upgrade.h"
#include "formats/unique_names.h"
#include "ir/builder.h"
#include "ops/random.h"
#include "tensor/strings.h"

namespace tensorsan::onnx {
namespace {

using Type = AttributeProto::Type;

// Inlining copies names and attributes, so a small file could otherwise fill the memory within the node
// limit.
constexpr size_t kMaxInlinedBytes = size_t{512} << 20;

// What sequences count for, towards the limit on nodes.
constexpr int64_t kListedPerNode = 32;
constexpr int64_t kNodesPerHeapedTensor = 20;

// Where nodes are being imported.
struct Place {
  Region& region;
  Scope& scope;
  const Call* call = nullptr;
  std::optional<int64_t> opset;
  Depth depth;

  Site site() const { return {&scope, call, opset}; }
  void Define(std::string_view name, Value* value) const { scope.Define(name, {value, &region}); }
  void Define(std::string_view name, const Item& item) const { scope.Define(name, BindingOf(item, region)); }
};

Items FindOperands(const NodeProto& node, const Place& place) {
  Items operands;
  operands.reserve(node.inputs.size());
  for (const std::string_view name : node.inputs) {
    const Binding* binding = name.empty() ? nullptr : place.scope.Find(name);
    if (binding == nullptr && !name.empty()) {
      Fail(ErrorKind::kInvalid,
           "it reads {}, which is undefined: no node, input or initializer has that name", Quoted(name));
    }
    operands.push_back(binding != nullptr ? place.region.ReachItem(*binding) : Item());
  }
  while (!operands.empty() && operands.back().tensor == nullptr && !operands.back().sequence)
    operands.pop_back();
  return operands;
}

Items FindOutputs(const GraphProto& graph, const Place& place) {
  Items outputs;
  for (const ValueInfoProto& output : graph.outputs) {
    const Binding* binding = place.scope.Find(output.name);
    if (binding == nullptr || (binding->value == nullptr && binding->container == nullptr)) {
      Fail(ErrorKind::kInvalid, "the output {} is undefined: no node, input or initializer has that name",
           Quoted(output.name));
    }
    outputs.push_back(place.region.ReachItem(*binding));
  }
  return outputs;
}

// Optional outputs may be left off the end. The number of a Split's outputs has a meaning.
size_t ResultCount(const NodeProto& node) {
  size_t count = node.outputs.size();
  while (node.op.name != "Split" && count > 1 && node.outputs[count - 1].empty()) --count;
  return count;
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

size_t CopiedBytes(const NodeProto& node, const BoundAttributes& attributes, const Origin& origin) {
  size_t bytes = origin.name.size() + origin.source.size() + origin.scope.size();
  for (const std::string_view name : node.inputs) bytes += sizeof(Use) + name.size();
  for (const std::string_view name : node.outputs) bytes += sizeof(Value) + name.size();
  for (const BoundAttribute& attribute : attributes) {
    const AttributeProto& proto = *attribute.proto;
    bytes += attribute.name.size() + sizeof(int64_t) * (1 + proto.integers.size() + proto.reals.size());
    if (proto.type == Type::kString || proto.type == Type::kTypeProto) bytes += proto.bytes.size();
    for (const std::string_view text : proto.strings) bytes += sizeof(std::string) + text.size();
  }
  return bytes + node.attributes.size();
}

// Where a node reads a wider copy instead, the original would only take up memory.
void EraseUnusedTinyWeights(Graph& graph) {
  for (Node* node : graph.nodes()) {
    if (node->As<Constant>() != nullptr && IsTiny(node->result()->type.element) &&
        node->result()->uses().empty())
      graph.Erase(node);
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
    Boundary boundary(main, model);
    const auto initializers = InputInitializers(main);
    for (const ValueInfoProto& input : main.inputs) {
      const TensorRef* initializer = initializers.at(input.name);
      // Before IR version 4, every weight had to be listed as an input.
      if (initializer != nullptr && proto_.ir_version < 4) continue;
      place.Define(input.name,
                   boundary.AddInput(input, initializer != nullptr ? ReadWeight(*initializer) : Tensor()));
    }
    for (const TensorRef& initializer : main.initializers) {
      if (scope.Find(initializer.name) == nullptr) ImportWeight(initializer, place);
    }
    ImportNodes(main, place);
    boundary.SetOutputs(FindOutputs(main, place));
    EraseUnusedTinyWeights(*model.graph);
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

  Tensor ReadWeight(const TensorRef& weight) {
    try {
      return ReadTensor(weight.message, weight.sparse);
    } catch (const Error& error) {
      throw error.Within(Format("weight {}", Quoted(weight.name)));
    }
  }

  void ImportWeight(const TensorRef& weight, const Place& place) {
    Charge(place, sizeof(Node) + sizeof(Value) + 2 * weight.name.size());
    const Origin origin{.kind = Origin::Kind::kWeight, .name = std::string(weight.name)};
    Value* value =
        Builder(place.region.graph(), {std::make_shared<Origin>(origin)}).MakeConstant(ReadWeight(weight));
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
    const Graph& graph = place.region.graph();
    const size_t values_before = graph.value_id_limit();
    Items operands;
    BoundAttributes attributes;
    AtNode(node, [&] {
      operands = FindOperands(node, place);
      attributes = BindAttributes(node, place.site());
    });
    Charge(place, CopiedBytes(node, attributes, origin));

    const size_t first_new_value = graph.value_id_limit();
    const int64_t listed = SequenceValueCount(operands);
    Items results;
    if (const auto function = functions_.find(node.op); function != functions_.end()) {
      results = Inline(node, *function->second, origin, operands, attributes, place);
    } else {
      results =
          Build(node, {std::make_shared<Origin>(std::move(origin))}, std::move(operands), attributes, place);
    }
    // One node on sequences may become thousands, and copies its lists.
    if (const int64_t all = listed + SequenceValueCount(results); all > 0 && !functions_.contains(node.op))
      CheckNodeCount(node_count_ +=
                     static_cast<int64_t>(graph.value_id_limit() - values_before) + all / kListedPerNode);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i].empty()) continue;
      // A function may hand back one of its inputs, which keeps its name.
      if (Value* tensor = results[i].tensor; tensor != nullptr && tensor->id() >= first_new_value)
        tensor->name = node.outputs[i];
      place.Define(node.outputs[i], results[i]);
    }
  }

  Items Build(const NodeProto& node, const Provenance& origins, Items items,
              const BoundAttributes& attributes, const Place& place) {
    if (IsControlOp(node.op)) {
      const Depth depth = place.depth.InSubgraph();
      const auto import = [&](const BoundAttribute& subgraph, const Items& arguments, Region& region) {
        return ImportSubgraph(node, subgraph, arguments, region, depth);
      };
      return BuildControlOp({node, origins, attributes, place.region, depth.subgraphs, import},
                            std::move(items));
    }
    if (node.op.name == "Identity" && items.size() == 1 && node.outputs.size() == 1 && IsContainer(items[0]))
      return items;
    Builder builder(place.region.graph(), origins);
    if (IsSequenceOp(node.op) || IsOptionalOp(node.op) || IsMapOp(node.op)) {
      AtNode(node, [&] { items = {BuildContainerOp(node, builder, items, attributes)}; });
      return items;
    }
    Values operands;
    AtNode(node, [&] { operands = OnlyTensors(items, "input"); });
    if (node.op.name == "Scan")
      return AsItems(BuildScan(node, builder, std::move(operands), attributes, place));
    AtNode(node, [&] {
      if (IsFlexAttention(node.op)) {
        items = {{BuildFlex(node, builder, std::move(operands), attributes, place)}};
      } else {
        items = AsItems(BuildPlain(node, builder, std::move(operands), attributes, place));
      }
    });
    return items;
  }

  Item BuildContainerOp(const NodeProto& node, Builder& builder, const Items& items,
                        const BoundAttributes& attributes) {
    if (IsSequenceOp(node.op)) return BuildSequenceOp(builder, DraftOf(node, {}, attributes), items);
    if (IsMapOp(node.op)) return BuildMapOp(builder, DraftOf(node, {}, attributes), items);
    const auto attribute = std::ranges::find(attributes, "type", &BoundAttribute::name);
    if (attribute == attributes.end() || attribute->proto->type != Type::kTypeProto)
      return BuildOptionalOp(builder, DraftOf(node, {}, attributes), items, nullptr);
    const TypeProto type = ParseType(attribute->proto->bytes);
    return BuildOptionalOp(builder, DraftOf(node, {}, attributes, {"type"}), items, &type);
  }

  // Without the attributes named in `left_out`.
  Draft DraftOf(const NodeProto& node, Values operands, const BoundAttributes& attributes,
                std::initializer_list<std::string_view> left_out = {}) {
    Draft draft{node.op.name, {}, std::move(operands), node.outputs.size()};
    for (const BoundAttribute& attribute : attributes) {
      if (std::ranges::count(left_out, attribute.name) == 0)
        draft.attributes.push_back({std::string(attribute.name), ValueOf(node, attribute)});
    }
    return draft;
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
      case Type::kGraph: case Type::kTypeProto: case Type::kOther: break;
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
    Draft draft = DraftOf(node, std::move(operands), attributes);
    draft.result_count = ResultCount(node);
    if (foreign != nullptr) return BuildForeign(*foreign, builder, std::move(draft), node.outputs);
    if (node.op == kGuardId)
      return builder.MakeNode(MakeOp(draft.op, draft.attributes), draft.operands, draft.result_count)
          ->results();
    if (IsContrib(node.op)) return BuildContrib(builder, std::move(draft));
    if (draft.op == "Constant") draft.attributes = {{"value", ConstantValue(draft.attributes)}};
    if (const OpDefinition* definition = FindOp(draft.op); definition != nullptr && definition->info->draws) {
      const std::string name =
          stream_names_.Claim(std::string(node.origin_name.empty() ? NameOf(node) : node.origin_name));
      draft.attributes.push_back({std::string(kStreamAttribute), StreamNamed(name)});
    }
    return BuildStandard(builder, std::move(draft), *place.opset);
  }

  Values BuildScan(const NodeProto& node, Builder& builder, Values operands,
                   const BoundAttributes& attributes, const Place& place) {
    const BoundAttribute* subgraph = nullptr;
    std::optional<Scan> scan;
    Graph body;
    AtNode(node, [&] {
      subgraph = &FindSubgraph(attributes, "body");
      scan.emplace(DraftOf(node, std::move(operands), attributes, {"body"}),
                   place.opset.value_or(kNewestOpset));
      for (const TensorType& type : scan->ArgumentTypes()) body.AddArgument({}, type);
    });
    Region region(body, &place.region);
    const Items outputs =
        ImportSubgraph(node, *subgraph, AsItems(body.arguments()), region, place.depth.InSubgraph());
    Values results;
    AtNode(node, [&] {
      body.SetOutputs(OnlyTensors(outputs, "output"));
      results = scan->Build(builder, body, region.captured());
    });
    return results;
  }

  Value* BuildFlex(const NodeProto& node, Builder& builder, Values operands,
                   const BoundAttributes& attributes, const Place& place) {
    // Each subgraph runs once, so its nodes join the graph around it.
    const auto modify = [&](std::string_view name, Value* value) {
      if (std::ranges::count(attributes, name, &BoundAttribute::name) == 0) return value;
      const BoundAttribute& subgraph = FindSubgraph(attributes, name);
      const GraphProto& graph = *subgraph.proto->graph;
      Require(graph.inputs.size() == 1 && graph.outputs.size() == 1,
              "its subgraph '{}' must have one input and one output", name);
      Scope scope(graph, subgraph.site.scope);
      const Place inside{place.region, scope, subgraph.site.call, subgraph.site.opset,
                         place.depth.InSubgraph()};
      for (const TensorRef& initializer : graph.initializers) ImportWeight(initializer, inside);
      inside.Define(graph.inputs[0].name, value);
      ImportNodes(graph, inside);
      return OnlyTensors(FindOutputs(graph, inside), "output")[0];
    };
    return BuildFlexAttention(
        builder, DraftOf(node, std::move(operands), attributes, {"score_mod", "prob_mod"}), modify);
  }

  // `arguments` are those of the region's graph. Returns the outputs, which the caller sets.
  Items ImportSubgraph(const NodeProto& owner, const BoundAttribute& subgraph, const Items& arguments,
                       Region& region, Depth depth) {
    const GraphProto& graph = *subgraph.proto->graph;
    Scope scope(graph, subgraph.site.scope);
    const Place place{region, scope, subgraph.site.call, subgraph.site.opset, depth};
    for (const TensorRef& initializer : graph.initializers) ImportWeight(initializer, place);

    // Inputs beyond those that the operator passes are allowed if they have initializers.
    const auto initializers = InputInitializers(graph);
    size_t count = graph.inputs.size();
    while (count > arguments.size() && initializers.at(graph.inputs[count - 1].name) != nullptr) --count;
    AtNode(owner, [&] {
      Require(count == arguments.size(), "its subgraph '{}' takes {}, and must take {}", subgraph.name,
              Counted(count, "input"), arguments.size());
    });
    for (size_t i = 0; i < count; ++i) {
      const std::string_view name = graph.inputs[i].name;
      Charge(place, sizeof(Value) + name.size());
      if (arguments[i].tensor != nullptr) arguments[i].tensor->name = name;
      place.Define(name, arguments[i]);
    }
    ImportNodes(graph, place);
    Items outputs;
    AtNode(owner, [&] { outputs = FindOutputs(graph, place); });
    CheckNodeCount(node_count_ += kNodesPerHeapedTensor * SequenceValueCount(outputs));
    return outputs;
  }

  Items Inline(const NodeProto& node, const FunctionProto& function, const Origin& origin,
               const Items& operands, const BoundAttributes& attributes, const Place& caller) {
    const GraphProto& body = function.body;
    AtNode(node, [&] {
      Require(operands.size() <= body.inputs.size() && node.outputs.size() <= body.outputs.size(),
              "it has {} and {}, but the function has {} and {}", Counted(std::ssize(operands), "input"),
              Counted(std::ssize(node.outputs), "output"), body.inputs.size(), body.outputs.size());
    });
    Call call{.source = origin.source, .scope = origin.scope};
    if (!origin.name.starts_with('/')) call.scope += (call.scope.empty() ? "" : ".") + origin.name;
    CheckNodeCount(node_count_ += SequenceValueCount(operands) / kListedPerNode);
    Scope scope(body);
    const Place place{caller.region, scope, &call, function.opset ? function.opset : proto_.opset,
                      caller.depth.InCall()};
    Charge(place, sizeof(Binding) * (body.inputs.size() + body.outputs.size() + function.defaults.size()));
    for (const BoundAttribute& attribute : attributes) call.attributes.emplace(attribute.name, attribute);
    for (const AttributeProto& fallback : function.defaults) {
      call.attributes.emplace(fallback.name, BoundAttribute{fallback.name, &fallback, place.site()});
    }
    for (size_t i = 0; i < body.inputs.size(); ++i) {
      place.Define(body.inputs[i].name, i < operands.size() ? operands[i] : Item());
    }
    ImportNodes(body, place);
    Items results;
    AtNode(node, [&] { results = FindOutputs(body, place); });
    return results;
  }

  const ModelProto& proto_;
  const Functions& functions_;
  TensorReader& tensors_;
  std::unordered_map<const char*, Tensor> decoded_;
  std::unordered_map<const GraphProto*, std::vector<Location>> locations_;
  UniqueNames stream_names_;
  int64_t node_count_ = 0;
  size_t inlined_bytes_ = 0;
};

}  // namespace

Model Import(const ModelProto& proto, const Functions& functions, TensorReader& tensors) {
  return Importer(proto, functions, tensors).ImportModel();
}

}  // namespace tensorsan::onnx
