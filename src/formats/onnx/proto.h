#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/dim.h"

// The parts of ONNX's messages that we use. Every view points into the file.
namespace tensorsan::onnx {

using Names = std::vector<std::string_view>;

// The keys of the node metadata that carries an Origin.
inline constexpr std::string_view kOriginNameKey = "tensorsan.node";
inline constexpr std::string_view kOriginOpKey = "tensorsan.op";
inline constexpr std::string_view kOriginSourceKey = "tensorsan.source";
inline constexpr std::string_view kOriginScopeKey = "tensorsan.module";

struct GraphProto;

struct KeyValue {
  std::string_view key;
  std::string_view value;
};

// An encoded TensorProto or SparseTensorProto, which TensorReader decodes.
struct TensorRef {
  std::string_view name;
  std::string_view message;
  bool sparse = false;
};

struct AttributeProto {
  // The numbers are those of AttributeProto.AttributeType.
  enum class Type : uint8_t {
    kOther = 0,
    kFloat = 1,
    kInt = 2,
    kString = 3,
    kTensor = 4,
    kGraph = 5,
    kFloats = 6,
    kInts = 7,
    kStrings = 8,
    kSparseTensor = 11,
    kTypeProto = 13,
  };

  std::string_view name;
  std::string_view reference;  // In a function's body: the caller's attribute that gives the value.
  Type type = Type::kOther;
  float real = 0;
  int64_t integer = 0;
  std::string_view bytes;  // A string, or an encoded tensor or type.
  std::vector<float> reals;
  std::vector<int64_t> integers;
  Names strings;
  std::unique_ptr<GraphProto> graph;
};

// Identifies an operator or a local function. The default domain is empty.
struct OperatorId {
  std::string_view domain;
  std::string_view name;
  std::string_view overload;

  auto operator<=>(const OperatorId&) const = default;
};

struct NodeProto {
  std::string_view name;
  OperatorId op;
  Names inputs;  // An omitted input or output is empty.
  Names outputs;
  std::vector<AttributeProto> attributes;

  // What exporters note of the node's origin.
  std::string_view doc_string;
  std::string_view stack_trace;
  std::string_view name_scopes;

  // What our own writer notes of it.
  std::string_view origin_name;
  std::string_view origin_op;
  std::string_view origin_source;
  std::string_view origin_scope;
};

// A tensor, a sequence of them or a map, or an optional one of those.
struct TypeProto {
  int64_t element = 0;
  std::optional<Dims> shape;
  bool is_optional = false;
  bool is_sequence = false;
  std::optional<int64_t> key;    // Of a map.
  std::string_view unsupported;  // What it is instead: "a sparse tensor", for example.
};

struct ValueInfoProto {
  std::string_view name;
  TypeProto type;
};

struct GraphProto {
  std::vector<NodeProto> nodes;
  std::vector<TensorRef> initializers;
  std::vector<ValueInfoProto> inputs;
  std::vector<ValueInfoProto> outputs;
  std::string_view name;
  std::string_view doc_string;
};

struct FunctionProto {
  OperatorId id;
  GraphProto body;
  std::vector<AttributeProto> defaults;
  std::optional<int64_t> opset;  // Of the default domain.
};

struct ModelProto {
  int64_t ir_version = 0;
  std::string_view producer_name;
  std::string_view producer_version;
  std::string_view domain;
  int64_t model_version = 0;
  std::string_view doc_string;
  std::vector<KeyValue> metadata;
  std::optional<int64_t> opset;  // Of the default domain.
  std::optional<GraphProto> graph;
  std::vector<FunctionProto> functions;
};

ModelProto ParseModel(std::string_view message);
KeyValue ParseKeyValue(std::string_view message);
TypeProto ParseType(std::string_view message);

// An unnamed node goes by its first output.
std::string_view NameOf(const NodeProto& node);

// "Relu", or "com.example.Fancy".
std::string Spelling(const OperatorId& op);

// "node 'fc1' (Gemm)".
std::string Describe(const NodeProto& node);

}  // namespace tensorsan::onnx
