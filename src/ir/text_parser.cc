#include "ir/text_parser.h"

#include <map>
#include <tuple>
#include <unordered_map>

#include "base/limits.h"
#include "ir/inference.h"
#include "ir/text_attributes.h"
#include "ir/text_syntax.h"
#include "ir/text_types.h"
#include "ir/verifier.h"

namespace tensorsan {
namespace {

struct Label {
  size_t position = 0;
  std::string text;  // Of the name, or of an unnamed value's number.
  bool unnamed = false;
  int64_t copy = 0;

  std::string name() const { return unnamed ? "" : text; }
  std::string Spelled() const { return Quoted(copy == 0 ? "%" + text : Format("%{}#{}", text, copy)); }
  bool operator<(const Label& other) const {
    return std::tie(text, unnamed, copy) < std::tie(other.text, other.unnamed, other.copy);
  }
};

using Scope = std::map<Label, Value*>;

struct StatedType {
  size_t position = 0;
  TensorType type;
};

// Reads the whole structure first and finds the types afterwards, as a region's depend on its node's
// operands.
class Parser {
 public:
  Parser(std::string_view text, OpMaker make_op)
      : scanner_(text), types_(scanner_), attributes_(scanner_), make_op_(make_op) {}

  std::unique_ptr<Graph> Parse() {
    ReadVersion();
    scanner_.Consume("graph");
    auto graph = std::make_unique<Graph>();
    Scope scope;
    ReadArguments(*graph, scope, /*need_types=*/true);
    ReadBody(*graph, scope, 0);
    if (!scanner_.at_end()) scanner_.Expected("the end of the text");
    SettleTypes(*graph);
    return graph;
  }

 private:
  void ReadVersion() {
    if (!scanner_.Accept("version")) scanner_.Expected(Format("'version {}'", kTextVersion));
    const size_t start = scanner_.position();
    if (const int64_t version = scanner_.Integer(); version != kTextVersion) {
      scanner_.Reject(
          start, Error(ErrorKind::kUnsupported, Format("version {} of the text IR is not known", version),
                       Format("this tensorsan reads version {}", kTextVersion)));
    }
  }

  Label ReadLabel() {
    Label label{.position = scanner_.position()};
    if (!scanner_.Accept("%")) scanner_.Expected("a value such as %x");
    const bool quoted = scanner_.Peek() == '"';
    label.text = quoted ? scanner_.String() : std::string(scanner_.Word("a name"));
    label.unnamed = !quoted && IsDigits(label.text);
    if (scanner_.Accept("#")) label.copy = scanner_.Integer();
    return label;
  }

  void Define(const Label& label, Value* value, Scope& scope) const {
    value->name = label.name();
    if (!scope.emplace(label, value).second) {
      scanner_.Reject(label.position, Format("{} is defined twice", label.Spelled()));
    }
  }

  Value* Find(const Label& label, const Scope& scope) const {
    const auto found = scope.find(label);
    if (found == scope.end()) {
      scanner_.Reject(label.position, Format("{} is not defined", label.Spelled()),
                      "define a value before its use; a region must list an outer value in captures(...)");
    }
    return found->second;
  }

  StatedType ReadType() { return {scanner_.position(), types_.Read()}; }

  void ReadArguments(Graph& graph, Scope& scope, bool need_types) {
    scanner_.Consume("(");
    scanner_.List(")", [&] {
      Value* argument = graph.AddArgument({});
      Define(ReadLabel(), argument, scope);
      if (scanner_.Accept(":")) {
        stated_[argument] = ReadType();
      } else if (need_types) {
        scanner_.Expected("':' and the argument's type");
      }
    });
  }

  void ReadBody(Graph& graph, Scope& scope, int depth) {
    scanner_.Consume("{");
    while (scanner_.Peek() == '%') ReadNode(graph, scope, depth);
    if (!scanner_.Accept("return")) scanner_.Expected("a node or 'return'");
    Values outputs;
    scanner_.List("}", [&] { outputs.push_back(Find(ReadLabel(), scope)); });
    graph.SetOutputs(outputs);
  }

  void ReadNode(Graph& graph, Scope& scope, int depth) {
    if (++node_count_ > kMaxNodes) {
      scanner_.Reject(scanner_.position(),
                      Error(ErrorKind::kLimit, Format("there are more than {} nodes", kMaxNodes)));
    }
    std::vector<Label> labels;
    scanner_.List("=", [&] { labels.push_back(ReadLabel()); });
    const size_t start = scanner_.position();
    Values operands;
    const Op op = ReadOperation(scope, operands);
    std::vector<StatedType> types = ReadResultTypes(labels.size());
    Provenance origins = ReadOrigins(op, labels[0]);
    Regions regions;
    while (scanner_.Accept("region")) regions.push_back(ReadRegion(scope, operands, depth + 1));

    Node* node = graph.Insert(nullptr, op, operands, labels.size(), std::move(regions));
    node->origins = std::move(origins);
    scanner_.At(start, [&] {
      VerifyArity(op.info(), operands, labels.size());
      Require(op.has_regions() || node->regions().empty(), "{} takes no region", op.name());
      if (op.has_regions()) op.VerifyRegions(*node);
    });
    for (size_t i = 0; i < labels.size(); ++i) Define(labels[i], node->result(i), scope);
    for (size_t i = 0; i < types.size(); ++i) stated_[node->result(i)] = std::move(types[i]);
  }

  Op ReadOperation(const Scope& scope, Values& operands) {
    const size_t start = scanner_.position();
    const std::string_view name = scanner_.Word("an operator");
    if (name == Constant::kInfo.name && scanner_.Peek() != '(') return Constant{attributes_.ReadTensor()};
    scanner_.Consume("(");
    scanner_.List(")",
                  [&] { operands.push_back(scanner_.Accept("_") ? nullptr : Find(ReadLabel(), scope)); });
    const Attributes attributes = attributes_.ReadAttributes();
    return scanner_.At(start, [&] { return make_op_(name, attributes); });
  }

  std::vector<StatedType> ReadResultTypes(size_t result_count) {
    std::vector<StatedType> types;
    if (!scanner_.Accept(":")) return types;
    do {
      types.push_back(ReadType());
    } while (scanner_.Accept(","));
    if (types.size() != result_count) {
      scanner_.Reject(types[0].position, Format("the node has {}, but {}", Counted(result_count, "result"),
                                                Counted(std::ssize(types), "type")));
    }
    return types;
  }

  Provenance ReadOrigins(const Op& op, const Label& first_result) {
    if (!scanner_.Accept("from")) {
      if (op.As<Constant>() != nullptr) return {Share({Origin::Kind::kWeight, first_result.text})};
      return {Share({Origin::Kind::kNode, first_result.text, std::string(op.name())})};
    }
    Provenance origins;
    scanner_.Consume("(");
    if (scanner_.Peek() == ')') scanner_.Expected("an origin");
    scanner_.List(")", [&] { origins.push_back(Share(ReadOrigin(op))); });
    return origins;
  }

  Origin ReadOrigin(const Op& op) {
    Origin origin;
    if (scanner_.Accept("weight")) {
      origin.kind = Origin::Kind::kWeight;
    } else if (scanner_.Accept("input")) {
      origin.kind = Origin::Kind::kInput;
    } else {
      origin.op = op.name();
    }
    origin.name = scanner_.String();
    if (scanner_.Accept("op")) origin.op = scanner_.String();
    if (scanner_.Accept("source")) origin.source = scanner_.String();
    if (scanner_.Accept("scope")) origin.scope = scanner_.String();
    return origin;
  }

  // The nodes that stand for one thing in the user's file point at one Origin.
  OriginPtr Share(const Origin& origin) {
    OriginPtr& shared = origins_[{origin.kind, origin.name, origin.op, origin.source, origin.scope}];
    if (shared == nullptr) shared = std::make_shared<const Origin>(origin);
    return shared;
  }

  std::unique_ptr<Graph> ReadRegion(const Scope& outer, Values& operands, int depth) {
    if (depth > kMaxNesting) {
      scanner_.Reject(scanner_.position(),
                      Error(ErrorKind::kLimit, Format("regions are nested more than {} deep", kMaxNesting)));
    }
    auto region = std::make_unique<Graph>();
    Scope scope;
    ReadArguments(*region, scope, /*need_types=*/false);
    if (scanner_.Accept("captures")) {
      scanner_.Consume("(");
      scanner_.List(")", [&] {
        const Label label = ReadLabel();
        Value* capture = region->AddCapture({});
        Define(label, capture, scope);
        operands.push_back(Find(scanner_.Accept("=") ? ReadLabel() : label, outer));
        if (scanner_.Accept(":")) stated_[capture] = ReadType();
      });
    }
    ReadBody(*region, scope, depth);
    return region;
  }

  void SettleTypes(const Graph& graph) {
    for (Value* argument : graph.arguments()) ApplyStatedType(*argument);
    for (Node* node : graph.nodes()) {
      InferTypes(*node);
      for (const auto& region : node->regions()) SettleTypes(*region);
      for (Value* result : node->results()) ApplyStatedType(*result);
    }
  }

  void ApplyStatedType(Value& value) {
    const auto found = stated_.find(&value);
    if (found == stated_.end()) return;
    const auto& [position, type] = found->second;
    const Node* node = value.producer();
    if (type.shape && !value.type.shape && node != nullptr && node->regions().empty()) {
      // Inference hides why a node is impossible, and such a node may claim no shape.
      scanner_.At(position, [&] { ApplyShapeRule(*node); });
    }
    if (Conflict(type, value.type)) {
      scanner_.Reject(position,
                      Format("the type is stated as {}, but is {}", Describe(type), Describe(value.type)),
                      "correct the type, or leave it out");
    }
    if (type.element != value.type.element || type.shape != value.type.shape) value.type = type;
  }

  TextScanner scanner_;
  TypeReader types_;
  AttributeReader attributes_;
  OpMaker make_op_;
  int64_t node_count_ = 0;
  std::unordered_map<const Value*, StatedType> stated_;
  std::map<std::tuple<Origin::Kind, std::string, std::string, std::string, std::string>, OriginPtr> origins_;
};

}  // namespace

std::unique_ptr<Graph> ParseGraph(std::string_view text, OpMaker make_op) {
  return Parser(text, make_op).Parse();
}

bool LooksLikeTextIr(std::string_view bytes) {
  TextScanner scanner(bytes);
  if (scanner.Accept("graph")) return scanner.Peek() == '(';
  // A Git LFS pointer starts with "version" too, but a URL follows.
  return scanner.Accept("version") && IsDigits(scanner.PeekWord());
}

}  // namespace tensorsan
