#include "formats/tensorflow/files/nodes.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "formats/onnx/wire.h"
#include "formats/tensorflow/files/tensors.h"

namespace tensorsan::tf {
namespace {

using onnx::Field;
using onnx::ForEachField;

// The fields of an AttrValue, and of its list.
enum : uint32_t {
  kList = 1,
  kText,
  kInteger,
  kFloat,
  kBoolean,
  kType,
  kShape,
  kTensor,
  kListedFunction,
  kFunction
};

std::string FunctionName(std::string_view message) {
  std::string name;
  ForEachField(message, [&](const Field& field) {
    if (field.number() == 1) name = field.Bytes();
  });
  return name;
}

class AttributeParser {
 public:
  AttributeParser(Step& step, const std::shared_ptr<const MappedFile>& file) : step_(step), file_(file) {}

  void Parse(std::string_view name, std::string_view message) {
    constexpr int64_t kComplex64 = 8;
    if (name.starts_with('_') && name != "_output_shapes") return;
    ForEachField(message, [&](const Field& field) {
      if (name == "DstT" && field.number() == kType && field.Integer() == kComplex64)
        Add("is_complex", int64_t{1});
      // clang-format off
      switch (field.number()) {
        case kList: return ParseList(name, field.Bytes());
        case kText: return Add(name, std::string(field.Bytes()));
        case kInteger: case kBoolean: return Add(name, field.Integer());
        case kFloat: return Add(name, field.Float());
        case kType: return Add(name, static_cast<int64_t>(ElementTypeOf(field.Integer())));
        case kShape: if (const auto shape = ParseShape(field.Bytes())) Add(name, *shape); return;
        case kTensor: return ParseValue(name, field.Bytes());
        case kFunction: functions_[name] = {FunctionName(field.Bytes())}; return;
        default: return;
      }
      // clang-format on
    });
  }

  // In the order that the importer expects.
  void ListCallees() {
    for (const std::string_view name : {"f", "cond", "body", "then_branch", "else_branch", "branches"})
      std::ranges::copy(functions_[name], std::back_inserter(step_.callees));
  }

 private:
  void Add(std::string_view name, AttributeValue value) {
    step_.attributes.push_back({std::string(name), std::move(value)});
  }

  void ParseValue(std::string_view name, std::string_view message) {
    if (step_.op != "Const" && step_.op != "HostConst") return;
    const StoredTensor stored = ParseTensor(message, file_);
    if (stored.value) Add(name, stored.value);
    if (stored.fills) Add("fills", *stored.fills);
  }

  void ParseList(std::string_view name, std::string_view message) {
    std::vector<int64_t> integers, types;
    std::string floats;
    std::vector<std::optional<Shape>> shapes;
    ForEachField(message, [&](const Field& field) {
      if (field.number() == kInteger || field.number() == kBoolean) field.AppendIntegers(integers);
      if (field.number() == kType) field.AppendIntegers(types);
      if (field.number() == kFloat) floats += field.FixedWidthBytes(sizeof(float));
      if (field.number() == kShape) shapes.push_back(ParseShape(field.Bytes()));
      if (field.number() == kListedFunction) functions_[name].push_back(FunctionName(field.Bytes()));
    });
    for (const int64_t type : types) integers.push_back(static_cast<int64_t>(ElementTypeOf(type)));
    if (name.ends_with("output_shapes") && !shapes.empty()) step_.hints = std::move(shapes);
    if (!integers.empty()) Add(name, std::move(integers));
    if (floats.empty()) return;
    std::vector<float> numbers(floats.size() / sizeof(float));
    std::memcpy(numbers.data(), floats.data(), floats.size());
    Add(name, std::move(numbers));
  }

  Step& step_;
  const std::shared_ptr<const MappedFile>& file_;
  std::map<std::string_view, std::vector<std::string>> functions_;
};

// The other inputs only make a message, or belong to the input pipeline, which the caller replaces.
size_t InputsThatMatter(std::string_view op) {
  if (op == "Assert" || op == "Print") return 1;
  return op == "PrintV2" || op.find("Iterator") != std::string_view::npos ? 0 : SIZE_MAX;
}

// "model/block_1/conv/BiasAdd" is in model.block_1.conv.
std::string ScopeOf(std::string_view name) {
  std::string scope(name.substr(0, name.rfind('/') == std::string_view::npos ? 0 : name.rfind('/')));
  std::ranges::replace(scope, '/', '.');
  return scope;
}

}  // namespace

NodeDef ParseNode(std::string_view message, const std::shared_ptr<const MappedFile>& file) {
  NodeDef node;
  std::vector<std::pair<std::string_view, std::string_view>> attributes;
  ForEachField(message, [&](const Field& field) {
    if (field.number() == 1) node.name = field.Bytes();
    if (field.number() == 2) node.step.op = field.Bytes();
    if (field.number() == 3) node.inputs.push_back(field.Bytes());
    if (field.number() == 5) attributes.push_back(ParseEntry(field.Bytes()));
    if (field.number() == 6) std::tie(node.original_name, node.original_function) = ParseEntry(field.Bytes());
  });
  Step& step = node.step;
  Require(!node.name.empty() && !step.op.empty(), "a node lacks its name or its operator");
  step.origin = {.name = std::string(node.name), .op = step.op, .scope = ScopeOf(node.name)};
  if (step.op == "Const") step.origin = {.kind = Origin::Kind::kWeight, .name = step.origin.name};
  // Our own operators' names are free for the TFLite reader alone.
  if (step.op.starts_with('_')) step.op.insert(0, "?");
  size_t position = 0;
  std::erase_if(node.inputs, [&](std::string_view input) {
    return !input.starts_with('^') && position++ >= InputsThatMatter(step.op);
  });
  try {
    AttributeParser parser(step, file);
    for (const auto& [name, value] : attributes) parser.Parse(name, value);
    parser.ListCallees();
  } catch (const Error& error) {
    throw error.Within(Format("node {}", Quoted(node.name)));
  }
  return node;
}

}  // namespace tensorsan::tf
