#include "precision/half_flow.h"

#include <algorithm>

#include "ops/generators.h"
#include "ops/interpreter.h"

namespace tensorsan {
namespace {

using enum ElementType;
using Kind = FloatFlow::Site::Kind;

bool IsQuantized(const Node& node) {
  const std::string_view name = node.op().name();
  const auto has = [&](std::string_view part) { return name.find(part) != std::string_view::npos; };
  return has("uantize") || has("QLinear") || has("NBits") || has("Integer");
}

// ONNX allows these in the narrow type only in its latest opsets, or never.
bool LacksNarrowForm(const Node& node, ElementType narrow) {
  if (node.op().info().draws || IsQuantized(node) || IsNamed(node, "Celu EyeLike IsInf OneHot Range"))
    return true;
  if (IsNamed(node, "BitCast CastFromString MelWeightMatrix NonMaxSuppression TfIdfVectorizer")) return true;
  if (IsNamed(node, "LabelEncoder SVMClassifier SVMRegressor TreeEnsemble TreeEnsembleRegressor"))
    return true;
  if (IsNamed(node, "LayerNormalization") && node.results().size() > 1) return true;  // They are float32.
  return narrow == kBF16 && IsNamed(node, "Compress Einsum ReverseSequence Shrink TopK");
}

ElementType DeclaredResult(const Node& node) {
  for (const Attribute& attribute : node.op().attributes()) {
    if (attribute.name == "dtype" || attribute.name == "output_dtype")
      return static_cast<ElementType>(std::get<int64_t>(attribute.value));
  }
  return kUnknown;
}

}  // namespace

bool IsNamed(const Node& node, std::string_view names) {
  const std::string_view name = node.op().name();
  for (size_t at = names.find(name); at != std::string_view::npos; at = names.find(name, at + 1)) {
    const size_t end = at + name.size();
    if ((at == 0 || names[at - 1] == ' ') && (end == names.size() || names[end] == ' ')) return true;
  }
  return false;
}

FloatFlow::FloatFlow(const Model& model, ElementType narrow) : narrow_(narrow) {
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const Port& port = model.inputs[i];
    const auto kind = port.default_value ? Origin::Kind::kWeight : Origin::Kind::kInput;
    sites_.push_back({Kind::kInput});
    AddFloat(model.graph->arguments()[i], std::make_shared<Origin>(Origin{kind, port.name}), 0, i);
  }
  AddGraph(*model.graph, 0);
  first_output_ = sites_.size();
  for (const Value* output : model.graph->outputs()) {
    sites_.push_back({Kind::kOutput});
    AddRead(sites_.size() - 1, output);
  }
}

size_t FloatFlow::FloatOf(const Value* value) const {
  const auto found = float_of_.find(value);
  return found != float_of_.end() ? found->second : kNone;
}

size_t FloatFlow::SiteOf(const Node* node) const {
  const auto found = site_of_.find(node);
  return found != site_of_.end() ? found->second : kNone;
}

ElementType FloatFlow::ElementOf(const Value* value) const {
  if (value == nullptr) return kUnknown;
  if (value->type) return value->type.element;
  const auto guess = guessed_.find(value);
  return guess != guessed_.end() ? guess->second : kUnknown;
}

FloatFlow::Reading FloatFlow::ReadingOf(const Node& node, size_t operand) {
  if (IsNamed(node, "Cast CastLike"))
    return node.operand(operand)->type.constant ? Reading::kFloat32 : Reading::kEither;
  if (IsNamed(node, "ArgMax ArgMin IsNaN NonZero Shape Size")) return Reading::kEither;
  const bool is_setting =
      (operand > 0 && IsNamed(node, "Dropout Resize")) || node.op().info().shape_operands.Contains(operand);
  return is_setting ? Reading::kFloat32 : Reading::kOwn;
}

ElementType FloatFlow::GuessElement(const Node& node, size_t result) const {
  if (IsNamed(node, "Equal Greater GreaterOrEqual IsInf IsNaN Less LessOrEqual")) return kBool;
  if (IsNamed(node, "ArgMax ArgMin Multinomial NonZero Shape Size")) return kI64;
  if (result == 1 && IsNamed(node, "Dropout MaxPool TopK")) return IsNamed(node, "Dropout") ? kBool : kI64;
  if (IsNamed(node, "DynamicQuantizeLinear")) return result == 1 ? kF32 : kU8;
  if (IsNamed(node, "QuantizeLinear")) return node.operand(2) != nullptr ? ElementOf(node.operand(2)) : kU8;
  if (const auto* filled = node.As<ConstantOfShape>()) return filled->value.element();
  if (const ElementType declared = DeclaredResult(node); declared != kUnknown) return declared;
  if (IsNamed(node, "CastLike DequantizeLinear Where")) return ElementOf(node.operand(1));
  return ElementOf(node.operand(IsNamed(node, "OneHot") ? 2 : 0));
}

void FloatFlow::AddFloat(const Value* value, OriginPtr origin, size_t depth, size_t source) {
  if (ElementOf(value) != kF32) return;
  float_of_[value] = floats_.size();
  if (source != kNone) {
    sites_[source].writes.push_back(floats_.size());
    sites_[source].has_type = true;
  }
  floats_.push_back(
      {value, std::move(origin), depth, source, source == kNone ? value->type.constant : Tensor()});
}

void FloatFlow::AddRead(size_t site, const Value* value, size_t operand, Reading reading) {
  const size_t index = FloatOf(value);
  if (index == kNone) return;
  const Read read{site, index, operand, reading};
  sites_[site].reads.push_back(read);
  sites_[site].has_type |= reading == Reading::kOwn;
  floats_[index].reads.push_back(read);
}

void FloatFlow::Alias(const Value* alias, const Value* value) {
  if (!alias->type) guessed_[alias] = ElementOf(value);
  if (const size_t index = FloatOf(value); index != kNone) float_of_[alias] = index;
}

void FloatFlow::AddGraph(const Graph& graph, size_t depth) {
  for (const Node* node : LiveNodes(graph)) {
    if (node->As<Constant>() != nullptr) {
      AddFloat(node->result(), node->origins.front(), depth, kNone);
    } else if (node->As<Loop>() != nullptr) {
      AddLoop(*node, depth);
    } else if (node->op().has_regions()) {
      AddIf(*node, depth);
    } else {
      AddNode(*node, depth);
    }
  }
}

void FloatFlow::AddNode(const Node& node, size_t depth) {
  for (size_t i = 0; i < node.results().size(); ++i) {
    if (!node.result(i)->type) guessed_[node.result(i)] = GuessElement(node, i);
  }
  const bool is_cast = IsNamed(node, "Cast CastLike");
  if (is_cast && ElementOf(node.operand(0)) == kF32 && ElementOf(node.result()) == kF32)
    return Alias(node.result(), node.operand(0));
  const auto is_float32 = [&](const Value* value) { return ElementOf(value) == kF32; };
  if (std::ranges::none_of(node.operands(), is_float32) && std::ranges::none_of(node.results(), is_float32))
    return;

  const size_t site = site_of_[&node] = sites_.size();
  sites_.push_back({Kind::kNode, &node});
  for (size_t i = 0; i < (is_cast ? 1 : node.operands().size()); ++i) {
    if (node.operand(i) != nullptr) AddRead(site, node.operand(i), i, ReadingOf(node, i));
  }
  for (const Value* result : node.results()) AddFloat(result, node.origins.front(), depth, site);
  const auto is_other_float = [&](const Value* value) {
    return IsFloat(ElementOf(value)) && !is_float32(value);
  };
  const bool is_mixed = std::ranges::any_of(node.operands(), is_other_float) ||
                        (IsNamed(node, "Pow") && !is_float32(node.operand(0)));
  sites_[site].only_float32 =
      sites_[site].has_type && !is_cast && (is_mixed || LacksNarrowForm(node, narrow_));
}

void FloatFlow::AddRegions(const Node& node, size_t depth) {
  for (size_t region = 0; region < node.regions().size(); ++region) {
    size_t position = node.FirstCapture(region);
    for (const Value* capture : node.region(region).captures()) Alias(capture, node.operand(position++));
    AddGraph(node.region(region), depth + 1);
  }
}

void FloatFlow::AddIf(const Node& node, size_t depth) {
  AddRegions(node, depth);
  site_of_[&node] = sites_.size();
  for (size_t i = 0; i < node.results().size(); ++i) {
    const size_t site = sites_.size();
    sites_.push_back({Kind::kPort, &node});
    for (const auto& region : node.regions()) AddRead(site, region->outputs()[i]);
    if (!node.result(i)->type) guessed_[node.result(i)] = ElementOf(node.region(0).outputs()[i]);
    AddFloat(node.result(i), node.origins.front(), depth, site);
  }
}

void FloatFlow::AddLoop(const Node& node, size_t depth) {
  const Graph& body = node.region(0);
  const size_t first = site_of_[&node] = sites_.size();
  sites_.resize(first + node.results().size(), {Kind::kPort, &node});
  for (size_t i = 0; i < Loop::CarriedCount(node); ++i) {
    const Value* argument = body.arguments()[2 + i];
    if (!argument->type) guessed_[argument] = ElementOf(node.operand(2 + i));
    AddRead(first + i, node.operand(2 + i));
    AddFloat(argument, node.origins.front(), depth + 1, first + i);
  }
  AddRegions(node, depth);
  for (size_t i = 0; i < node.results().size(); ++i) {
    AddRead(first + i, body.outputs()[1 + i]);
    if (!node.result(i)->type) guessed_[node.result(i)] = ElementOf(body.outputs()[1 + i]);
    AddFloat(node.result(i), node.origins.front(), depth, first + i);
  }
}

}  // namespace tensorsan
