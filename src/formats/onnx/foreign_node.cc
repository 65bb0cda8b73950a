#include "formats/onnx/foreign_node.h"

#include "base/float_flags.h"
#include "ops/registry.h"
#include "tensor/convert.h"

namespace tensorsan::onnx {

ForeignNode::ForeignNode(Builder& builder, Draft draft, Names outputs)
    : builder_(builder), draft_(std::move(draft)), outputs_(std::move(outputs)), is_read_(operand_count()) {}

Value* ForeignNode::Optional(size_t position) {
  if (position >= operand_count()) return nullptr;
  is_read_[position] = true;
  return draft_.operands[position];
}

Value* ForeignNode::Operand(size_t position) {
  Require(Optional(position) != nullptr, "its input {} is missing", position);
  return Optional(position);
}

bool ForeignNode::Has(std::string_view name) const {
  return std::ranges::count(draft_.attributes, name, &Attribute::name) > 0;
}

void ForeignNode::Drop(std::string_view name) {
  std::erase_if(draft_.attributes, [&](const Attribute& attribute) { return attribute.name == name; });
}

int64_t ForeignNode::TakeCount(std::string_view name) {
  Require(Has(name), "the attribute '{}' is missing", name);
  const auto count = Take<int64_t>(name, 0);
  Require(count > 0 && count <= INT32_MAX, "the attribute '{}' must be from 1 to {}, not {}", name, INT32_MAX,
          count);
  return count;
}

Attributes ForeignNode::TakeRest() { return std::exchange(draft_.attributes, {}); }

void ForeignNode::Refuse(std::string_view what) {
  throw Error(ErrorKind::kUnsupported, Format("{} is not supported", what),
              "export the model without that option, or before any runtime's optimiser");
}

void ForeignNode::Finish(const Values& results) const {
  if (!draft_.attributes.empty()) Refuse(Format("the attribute {}", Quoted(draft_.attributes[0].name)));
  for (size_t i = 0; i < operand_count(); ++i) {
    if (draft_.operands[i] != nullptr && !is_read_[i]) Refuse(Format("its input {}", i));
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (Wants(i) && (i >= results.size() || results[i] == nullptr)) Refuse(Format("its output {}", i));
  }
}

Value* ForeignNode::Make(std::string_view op, Values operands, const Attributes& attributes) {
  while (operands.back() == nullptr) operands.pop_back();
  return builder_.Make(MakeOp(op, attributes), operands);
}

Values ForeignNode::MakeSeveral(std::string_view op, const Values& operands, const Attributes& attributes,
                                size_t count) {
  return builder_.MakeNode(MakeOp(op, attributes), operands, count)->results();
}

Value* ForeignNode::Like(Value* like, const Tensor& tensor) {
  const ElementType element = like->type.element;
  if (!IsFloat(element) && !IsInteger(element)) return Make("CastLike", {Known(tensor), like});
  Tensor converted;
  FaultFlagsOf([&] { converted = Convert(tensor, element); });
  return Known(converted);
}

Value* ForeignNode::To(ElementType element, Value* value) {
  return value->type.element == element ? value
                                        : Make("Cast", {value}, {{"to", static_cast<int64_t>(element)}});
}

Value* ForeignNode::Plus(Value* value, Value* optional) {
  return optional != nullptr ? Make("Add", {value, optional}) : value;
}

Value* ForeignNode::Scaled(Value* value, double factor) {
  return factor == 1 ? value : Make("Mul", {value, Like(value, factor)});
}

Value* ForeignNode::Unsqueeze(Value* value, const std::vector<int64_t>& axes) {
  return Make("Unsqueeze", {value, Integers(axes)});
}

Value* ForeignNode::Transpose(Value* value, std::vector<int64_t> order) {
  return Make("Transpose", {value}, {{"perm", std::move(order)}});
}

Value* ForeignNode::Concat(const Values& parts, int64_t axis) {
  return Make("Concat", parts, {{"axis", axis}});
}

Value* ForeignNode::Slice(Value* value, int64_t axis, int64_t start, int64_t end, int64_t step) {
  return Make("Slice", {value, Integers({start}), Integers({end}), Integers({axis}), Integers({step})});
}

Value* ForeignNode::Slice(Value* value, int64_t axis, Value* start, Value* end) {
  return Make("Slice", {value, Unsqueeze(start, {0}), Unsqueeze(end, {0}), Integers({axis})});
}

Value* ForeignNode::SizeOf(Value* value, int64_t axis) {
  const int64_t size = KnownSize(value, axis);
  return size > 0 ? Integer(size) : Make("Gather", {Make("Shape", {value}), Integer(axis)});
}

Value* ForeignNode::ShapeFrom(Values sizes) {
  for (Value*& size : sizes) size = Unsqueeze(size, {0});
  return Concat(sizes, 0);
}

Value* ForeignNode::Count(Value* end) { return Make("Range", {Integer(0), end, Integer(1)}); }

int64_t KnownSize(const Value* value, int64_t axis) {
  const TensorType& type = value->type;
  if (!type.shape || axis >= type.rank() || axis < -type.rank()) return 0;
  return type.dim(axis).is_constant() ? type.dim(axis).constant() : 0;
}

int64_t RankOf(const Value* value, std::string_view role) {
  if (value->type.shape) return value->type.rank();
  throw Error(ErrorKind::kUnsupported, Format("the rank of {} is not known before a run", role),
              "declare the ranks of the model's inputs, and check that the shapes before this node fit");
}

const ForeignRule* FindForeignRule(const OperatorId& op) {
  // ONNX Runtime also puts one of its own operators in the default domain.
  if (op.domain.empty() && !op.name.starts_with("Simplified")) return nullptr;
  for (const std::span<const ForeignRule> rules : {AttentionRules(), FusionRules(), ClassicalRules()}) {
    for (const ForeignRule& rule : rules) {
      if (rule.op == op.name && rule.domain == op.domain) return &rule;
    }
  }
  return nullptr;
}

Values BuildForeign(const ForeignRule& rule, Builder& builder, Draft draft, const Names& outputs) {
  ForeignNode node(builder, std::move(draft), outputs);
  Values results = rule.spell(node);
  node.Finish(results);
  return results;
}

}  // namespace tensorsan::onnx
