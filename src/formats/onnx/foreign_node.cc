#include "formats/onnx/foreign_node.h"

#include "base/float_flags.h"
#include "ops/registry.h"
#include "tensor/convert.h"

namespace tensorsan::onnx {

ForeignNode::ForeignNode(Builder& builder, Draft draft, Names outputs)
    : Composer(builder, std::move(draft)), outputs_(std::move(outputs)), is_read_(operand_count()) {}

Value* ForeignNode::Optional(size_t position) {
  if (position >= operand_count()) return nullptr;
  is_read_[position] = true;
  return draft().operands[position];
}

Value* ForeignNode::Operand(size_t position) {
  Optional(position);
  return Composer::Operand(position);
}

bool ForeignNode::Has(std::string_view name) const {
  return std::ranges::count(draft().attributes, name, &Attribute::name) > 0;
}

int64_t ForeignNode::TakeCount(std::string_view name) {
  Require(Has(name), "the attribute '{}' is missing", name);
  const auto count = Take<int64_t>(name, 0);
  Require(count > 0 && count <= INT32_MAX, "the attribute '{}' must be from 1 to {}, not {}", name, INT32_MAX,
          count);
  return count;
}

void ForeignNode::Refuse(std::string_view what) {
  throw Error(ErrorKind::kUnsupported, Format("{} is not supported", what),
              "export the model without that option, or before any runtime's optimiser");
}

void ForeignNode::Finish(const Values& results) const {
  if (!draft().attributes.empty()) Refuse(Format("the attribute {}", Quoted(draft().attributes[0].name)));
  for (size_t i = 0; i < operand_count(); ++i) {
    if (draft().operands[i] != nullptr && !is_read_[i]) Refuse(Format("its input {}", i));
  }
  for (size_t i = 0; i < outputs_.size(); ++i) {
    if (Wants(i) && (i >= results.size() || results[i] == nullptr)) Refuse(Format("its output {}", i));
  }
}

Values ForeignNode::MakeSeveral(std::string_view op, const Values& operands, const Attributes& attributes,
                                size_t count) {
  return builder().MakeNode(MakeOp(op, attributes), operands, count)->results();
}

Value* ForeignNode::Like(Value* like, const Tensor& tensor) {
  const ElementType element = like->type.element;
  if (!IsFloat(element) && !IsInteger(element)) return Make("CastLike", {Constant(tensor), like});
  Tensor converted;
  FaultFlagsOf([&] { converted = Convert(tensor, element); });
  return Constant(converted);
}

Value* ForeignNode::Plus(Value* value, Value* optional) {
  return optional != nullptr ? Make("Add", {value, optional}) : value;
}

Value* ForeignNode::Scaled(Value* value, double factor) {
  return factor == 1 ? value : Make("Mul", {value, Like(value, factor)});
}

Value* ForeignNode::Slice(Value* value, int64_t axis, int64_t start, int64_t end, int64_t step) {
  return Composer::Slice(value, axis, Integers({start}), Integers({end}), step);
}

Value* ForeignNode::Slice(Value* value, int64_t axis, Value* start, Value* end) {
  return Composer::Slice(value, axis, Unsqueeze(start, {0}), Unsqueeze(end, {0}));
}

Value* ForeignNode::SizeOf(Value* value, int64_t axis) {
  const int64_t size = KnownSize(value, axis);
  return size > 0 ? Integer(size) : Make("Gather", {Make("Shape", {value}), Integer(axis)});
}

Value* ForeignNode::ShapeFrom(Values sizes) {
  for (Value*& size : sizes) size = Unsqueeze(size, {0});
  return Join(sizes);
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
