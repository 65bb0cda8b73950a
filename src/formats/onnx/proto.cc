#include "formats/onnx/proto.h"

#include <algorithm>
#include <cstring>

#include "formats/onnx/refusals.h"
#include "formats/onnx/wire.h"

// The field numbers are those of onnx.proto.
namespace tensorsan::onnx {
namespace {

using Type = AttributeProto::Type;

std::string_view Domain(std::string_view domain) { return domain == "ai.onnx" ? "" : domain; }

std::string_view BytesOfField(std::string_view message, uint32_t number) {
  std::string_view bytes;
  ForEachField(message, [&](const Field& field) {
    if (field.number() == number) bytes = field.Bytes();
  });
  return bytes;
}

void ParseOpsetImport(std::string_view message, std::optional<int64_t>& default_opset) {
  if (!Domain(BytesOfField(message, 1)).empty()) return;
  ForEachField(message, [&](const Field& field) {
    if (field.number() == 2) default_opset = field.Integer();
  });
}

Dim ParseDim(std::string_view message) {
  int64_t size = -1;
  std::string_view name;
  ForEachField(message, [&](const Field& field) {
    if (field.number() == 1) size = field.Integer();
    if (field.number() == 2) name = field.Bytes();
  });
  if (size >= 0) return size;
  return name.empty() || name == "?" ? Dim::Unknown() : Dim::Symbol(name);
}

void ParseTensorType(std::string_view message, TypeProto& value) {
  ForEachField(message, [&](const Field& field) {
    if (field.number() == 1) value.element = field.Integer();
    if (field.number() != 2) return;
    Dims& dims = value.shape.emplace();
    ForEachField(field.Bytes(), [&](const Field& dim) {
      if (dim.number() != 1) return;
      if (dims.size() == kMaxRank) {
        Fail(ErrorKind::kLimit, "it has more axes than the limit of {}", kMaxRank);
      }
      dims.push_back(ParseDim(dim.Bytes()));
    });
  });
}

// Each level must be of a later kind than those round it, so the recursion is shallow.
void ParseTypeInto(std::string_view message, TypeProto& type) {
  const bool is_held = type.is_sequence || type.key;
  ForEachField(message, [&](const Field& field) {
    const uint32_t kind = field.number();
    if (kind == 1) ParseTensorType(field.Bytes(), type);
    if (kind == 7) type.unsupported = "an opaque value";
    if (kind == 8) type.unsupported = "a sparse tensor";
    if (kind != 4 && kind != 5 && kind != 9) return;
    if (is_held || (kind == 9 && type.is_optional)) {
      type.unsupported = "a container of containers";
      return;
    }
    type.is_sequence |= kind == 4;
    type.is_optional |= kind == 9;
    if (kind == 5) {
      type.key = 0;
      ForEachField(field.Bytes(), [&](const Field& inner) {
        if (inner.number() == 1) type.key = inner.Integer();
      });
    }
    ParseTypeInto(BytesOfField(field.Bytes(), kind == 5 ? 2 : 1), type);
  });
}

ValueInfoProto ParseValueInfo(std::string_view message) {
  const std::string_view name = BytesOfField(message, 1);
  Require(!name.empty(), "an input or output of a graph has no name");
  try {
    return {name, ParseType(BytesOfField(message, 2))};
  } catch (const Error& error) {
    throw error.Within(Quoted(name));
  }
}

TensorRef ParseInitializer(std::string_view message, bool sparse) {
  const std::string_view name = BytesOfField(sparse ? BytesOfField(message, 1) : message, 8);
  Require(!name.empty(), "an initializer has no name");
  return {name, message, sparse};
}

void AppendFloats(const Field& field, std::vector<float>& floats) {
  const std::string_view bytes = field.FixedWidthBytes(sizeof(float));
  if (bytes.empty()) return;
  const size_t old_size = floats.size();
  floats.resize(old_size + bytes.size() / sizeof(float));
  std::memcpy(&floats[old_size], bytes.data(), bytes.size());
}

Type TypeNumbered(int64_t number) {
  return (number >= 1 && number <= 8) || number == 11 || number == 13 ? static_cast<Type>(number)
                                                                      : Type::kOther;
}

class Parser {
 public:
  ModelProto ParseModel(std::string_view message) {
    ModelProto model;
    ForEachField(message, [&](const Field& field) {
      // clang-format off
      switch (field.number()) {
        case 1: model.ir_version = field.Integer(); break;
        case 2: model.producer_name = field.Bytes(); break;
        case 3: model.producer_version = field.Bytes(); break;
        case 4: model.domain = field.Bytes(); break;
        case 5: model.model_version = field.Integer(); break;
        case 6: model.doc_string = field.Bytes(); break;
        case 7: ParseGraph(field.Bytes(), model.graph ? *model.graph : model.graph.emplace(), {}); break;
        case 8: ParseOpsetImport(field.Bytes(), model.opset); break;
        case 14: model.metadata.push_back(ParseKeyValue(field.Bytes())); break;
        case 25: model.functions.push_back(ParseFunction(field.Bytes())); break;
        default: break;
      }
      // clang-format on
    });
    return model;
  }

 private:
  FunctionProto ParseFunction(std::string_view message) {
    FunctionProto function;
    ForEachField(message, [&](const Field& field) {
      // clang-format off
      switch (field.number()) {
        case 1: function.id.name = field.Bytes(); break;
        case 4: function.body.inputs.push_back({.name = field.Bytes()}); break;
        case 5: function.body.outputs.push_back({.name = field.Bytes()}); break;
        case 7: function.body.nodes.push_back(ParseNode(field.Bytes(), {})); break;
        case 9: ParseOpsetImport(field.Bytes(), function.opset); break;
        case 10: function.id.domain = Domain(field.Bytes()); break;
        case 11: function.defaults.push_back(ParseAttribute(field.Bytes(), {})); break;
        case 13: function.id.overload = field.Bytes(); break;
        default: break;
      }
      // clang-format on
    });
    Require(!function.id.name.empty(), "a function has no name");
    return function;
  }

  void ParseGraph(std::string_view message, GraphProto& graph, Depth depth) {
    ForEachField(message, [&](const Field& field) {
      // clang-format off
      switch (field.number()) {
        case 1: graph.nodes.push_back(ParseNode(field.Bytes(), depth)); break;
        case 2: graph.name = field.Bytes(); break;
        case 5: graph.initializers.push_back(ParseInitializer(field.Bytes(), /*sparse=*/false)); break;
        case 10: graph.doc_string = field.Bytes(); break;
        case 11: graph.inputs.push_back(ParseValueInfo(field.Bytes())); break;
        case 12: graph.outputs.push_back(ParseValueInfo(field.Bytes())); break;
        case 15: graph.initializers.push_back(ParseInitializer(field.Bytes(), /*sparse=*/true)); break;
        default: break;
      }
      // clang-format on
    });
  }

  NodeProto ParseNode(std::string_view message, Depth depth) {
    CheckNodeCount(++node_count_);
    NodeProto node;
    ForEachField(message, [&](const Field& field) {
      // clang-format off
      switch (field.number()) {
        case 1: node.inputs.push_back(field.Bytes()); break;
        case 2: node.outputs.push_back(field.Bytes()); break;
        case 3: node.name = field.Bytes(); break;
        case 4: node.op.name = field.Bytes(); break;
        case 5: node.attributes.push_back(ParseAttribute(field.Bytes(), depth)); break;
        case 6: node.doc_string = field.Bytes(); break;
        case 7: node.op.domain = Domain(field.Bytes()); break;
        case 8: node.op.overload = field.Bytes(); break;
        case 9: ParseNodeMetadata(field.Bytes(), node); break;
        default: break;
      }
      // clang-format on
    });
    if (node.op.name.empty()) Fail(ErrorKind::kInvalid, "node {} names no operator", Quoted(NameOf(node)));
    return node;
  }

  static void ParseNodeMetadata(std::string_view message, NodeProto& node) {
    const auto [key, value] = ParseKeyValue(message);
    if (key == "pkg.torch.onnx.stack_trace") node.stack_trace = value;
    if (key == "pkg.torch.onnx.name_scopes") node.name_scopes = value;
    if (key == kOriginNameKey) node.origin_name = value;
    if (key == kOriginOpKey) node.origin_op = value;
    if (key == kOriginSourceKey) node.origin_source = value;
    if (key == kOriginScopeKey) node.origin_scope = value;
  }

  AttributeProto ParseAttribute(std::string_view message, Depth depth) {
    AttributeProto attribute;
    int64_t declared = 0;
    Type seen = Type::kOther;  // The oldest files declare no type.
    ForEachField(message, [&](const Field& field) {
      // clang-format off
      switch (field.number()) {
        case 1: attribute.name = field.Bytes(); break;
        case 2: seen = Type::kFloat; attribute.real = field.Float(); break;
        case 3: seen = Type::kInt; attribute.integer = field.Integer(); break;
        case 4: seen = Type::kString; attribute.bytes = field.Bytes(); break;
        case 5: seen = Type::kTensor; attribute.bytes = field.Bytes(); break;
        case 6:
          seen = Type::kGraph;
          if (!attribute.graph) attribute.graph = std::make_unique<GraphProto>();
          ParseGraph(field.Bytes(), *attribute.graph, depth.InSubgraph());
          break;
        case 7: seen = Type::kFloats; AppendFloats(field, attribute.reals); break;
        case 8: seen = Type::kInts; field.AppendIntegers(attribute.integers); break;
        case 9: seen = Type::kStrings; attribute.strings.push_back(field.Bytes()); break;
        case 14: seen = Type::kTypeProto; attribute.bytes = field.Bytes(); break;
        case 20: declared = field.Integer(); break;
        case 21: attribute.reference = field.Bytes(); break;
        case 22: seen = Type::kSparseTensor; attribute.bytes = field.Bytes(); break;
        default: break;
      }
      // clang-format on
    });
    Require(!attribute.name.empty(), "an attribute has no name");
    attribute.type = declared != 0 ? TypeNumbered(declared) : seen;
    if (attribute.type != seen && seen != Type::kOther) {
      Fail(ErrorKind::kInvalid, "the attribute {} holds another type than it declares",
           Quoted(attribute.name));
    }
    return attribute;
  }

  int64_t node_count_ = 0;
};

}  // namespace

ModelProto ParseModel(std::string_view message) { return Parser().ParseModel(message); }

KeyValue ParseKeyValue(std::string_view message) {
  return {BytesOfField(message, 1), BytesOfField(message, 2)};
}

TypeProto ParseType(std::string_view message) {
  TypeProto type;
  ParseTypeInto(message, type);
  return type;
}

std::string_view NameOf(const NodeProto& node) {
  if (!node.name.empty()) return node.name;
  const auto named = std::ranges::find_if_not(node.outputs, &std::string_view::empty);
  return named != node.outputs.end() ? *named : node.op.name;
}

std::string Spelling(const OperatorId& op) {
  return op.domain.empty() ? std::string(op.name) : Format("{}.{}", op.domain, op.name);
}

std::string Describe(const NodeProto& node) {
  return Format("node {} ({})", Quoted(NameOf(node)), Printable(node.op.name));
}

}  // namespace tensorsan::onnx
