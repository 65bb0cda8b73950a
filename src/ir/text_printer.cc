#include "ir/text_printer.h"

#include <algorithm>
#include <unordered_map>

#include "ir/text_attributes.h"
#include "ir/text_syntax.h"
#include "ir/text_types.h"

namespace tensorsan {
namespace {

bool SpellAlike(const TensorType& a, const TensorType& b) {
  return a.element == b.element && a.shape == b.shape;
}

std::string SpellOrigin(const Origin& origin, std::string_view node_op, OriginDetail detail) {
  if (detail == OriginDetail::kNames) return StringLiteral(origin.name);
  std::string text = origin.kind == Origin::Kind::kWeight  ? "weight "
                     : origin.kind == Origin::Kind::kInput ? "input "
                                                           : "";
  text += StringLiteral(origin.name);
  if (origin.op != (origin.kind == Origin::Kind::kNode ? node_op : ""))
    text += " op " + StringLiteral(origin.op);
  if (!origin.source.empty()) text += " source " + StringLiteral(origin.source);
  if (!origin.scope.empty()) text += " scope " + StringLiteral(origin.scope);
  return text;
}

// The labels of one graph's values.
class Labels {
 public:
  Labels(const Graph& graph, int64_t& unnamed_count)
      : labels_(graph.value_id_limit()), unnamed_(unnamed_count) {}

  const std::string& Define(const Value& value) { return labels_[value.id()] = "%" + Choose(value.name); }

  // Broken graphs are printed too, to debug them.
  std::string Of(const Value* value) const {
    if (value == nullptr) return "_";
    return value->id() < labels_.size() && !labels_[value->id()].empty() ? labels_[value->id()]
                                                                         : "<undefined>";
  }

  std::string List(std::span<Value* const> values) const {
    return Join(values, ", ", [&](const Value* value) { return Of(value); });
  }

 private:
  std::string Choose(const std::string& name) {
    if (name.empty()) return Format("{}", unnamed_++);
    const bool bare = std::ranges::all_of(name, IsIdentifierCharacter) && !IsDigits(name);
    const std::string label = bare ? name : StringLiteral(name);
    const int64_t earlier = counts_[name]++;
    return earlier == 0 ? label : Format("{}#{}", label, earlier);
  }

  std::vector<std::string> labels_;
  std::unordered_map<std::string_view, int64_t> counts_;
  int64_t& unnamed_;
};

class Printer {
 public:
  Printer(const PrintOptions& options, TypeWriter& types) : options_(options), types_(types) {}

  std::string Print(const Graph& graph) && {
    text_ = Format("version {}\ngraph", kTextVersion);
    Labels labels(graph, unnamed_count_);
    PrintArguments(graph.arguments(), labels);
    PrintBody(graph, labels, "");
    return std::move(text_);
  }

 private:
  void PrintArguments(std::span<Value* const> arguments, Labels& labels) {
    text_ += Format("({})", Join(arguments, ", ", [&](const Value* argument) {
                      return Format("{}: {}", labels.Define(*argument), types_.Spell(argument->type));
                    }));
  }

  void PrintBody(const Graph& graph, Labels& labels, const std::string& indent) {
    text_ += " {\n";
    for (const Node* node : graph.nodes()) PrintNode(*node, labels, indent + "  ");
    const std::string outputs = labels.List(graph.outputs());
    text_ += Format("{0}  return{1}{2}\n{0}}}\n", indent, outputs.empty() ? "" : " ", outputs);
  }

  void PrintNode(const Node& node, Labels& labels, const std::string& indent) {
    const std::string operands = labels.List(std::span(node.operands()).first(node.FirstCapture(0)));
    for (const Value* result : node.results()) labels.Define(*result);
    text_ += Format("{}{} = {}", indent, labels.List(node.results()), node.op().name());
    const auto* constant = node.As<Constant>();
    if (constant != nullptr) {
      text_ += ' ';
      AppendTensor(constant->value, options_.elide_large_constants, text_);
    } else {
      text_ += Format("({})", operands);
      AppendAttributes(node.op().attributes(), options_.elide_large_constants, text_);
    }
    if (constant == nullptr || !SpellAlike(node.result()->type, TensorType::OfConstant(constant->value))) {
      text_ +=
          " : " + Join(node.results(), ", ", [&](const Value* result) { return types_.Spell(result->type); });
    }
    if (options_.origins != OriginDetail::kNone) {
      text_ += Format(" from({})", Join(node.origins, ", ", [&](const OriginPtr& origin) {
                        return SpellOrigin(*origin, node.op().name(), options_.origins);
                      }));
    }
    text_ += '\n';
    for (size_t i = 0; i < node.regions().size(); ++i) PrintRegion(node, i, labels, indent + "  ");
  }

  void PrintRegion(const Node& node, size_t index, const Labels& outer, const std::string& indent) {
    const Graph& region = node.region(index);
    Labels labels(region, unnamed_count_);
    text_ += indent + "region";
    PrintArguments(std::span(region.arguments()).first(region.arguments().size() - region.capture_count()),
                   labels);
    size_t position = node.FirstCapture(index);
    const auto spell_capture = [&](const Value* capture) {
      const Value* operand = node.operand(position++);
      std::string text = labels.Define(*capture);
      if (text != outer.Of(operand)) text += " = " + outer.Of(operand);
      if (operand == nullptr || !SpellAlike(capture->type, operand->type))
        text += ": " + types_.Spell(capture->type);
      return text;
    };
    if (region.capture_count() > 0)
      text_ += Format(" captures({})", Join(region.captures(), ", ", spell_capture));
    PrintBody(region, labels, indent);
  }

  const PrintOptions& options_;
  TypeWriter& types_;
  std::string text_;
  int64_t unnamed_count_ = 0;
};

}  // namespace

std::string PrintGraph(const Graph& graph, const PrintOptions& options) {
  TypeWriter types;
  std::string text = Printer(options, types).Print(graph);
  if (types.NumberByAge()) text = Printer(options, types).Print(graph);
  return text;
}

}  // namespace tensorsan
