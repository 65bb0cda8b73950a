#include "formats/tensorflow/lowering.h"

#include <algorithm>
#include <numeric>

#include "formats/onnx/composites.h"
#include "formats/tensorflow/variables.h"
#include "ir/inference.h"
#include "ops/evaluator.h"
#include "tensor/strings.h"

namespace tensorsan::tf {
namespace {

constexpr int64_t kMostPermutedAxes = 4;

Origin OriginOf(const Frame& frame, const Step& step) {
  Origin origin = step.origin;
  if (origin.source.empty() && origin.kind == Origin::Kind::kNode) origin.source = frame.source;
  return origin;
}

// One operator of the file may be several steps, and each may be lowered several times.
OriginPtr Shared(Context& context, Origin origin) {
  OriginPtr& shared = context.origins[Format("{}\n{}\n{}", origin.name, origin.op, origin.source)];
  if (shared == nullptr) shared = std::make_shared<Origin>(std::move(origin));
  return shared;
}

bool IsRanked(const Value* value) { return value == nullptr || value->type.shape; }

bool IsSmall(const Value* value) {
  const std::optional<Shape> shape = value->type.StaticShape();
  return shape && std::ranges::all_of(*shape, [](int64_t size) { return size <= kMaxContents; }) &&
         shape->size() <= 2 && value->type.element != ElementType::kString;
}

// Only the types change, so a fault in such a node is still found where it is born.
void LearnConstants(Node& node) {
  if (!node.regions().empty() || node.As<Constant>() != nullptr || node.op().info().draws) return;
  if (!std::ranges::all_of(node.results(), IsSmall)) return;
  std::vector<Tensor> operands;
  for (const Value* operand : node.operands()) {
    if (operand != nullptr && !IsSmall(operand)) return;
    operands.push_back(operand != nullptr ? operand->type.KnownValue() : Tensor());
    if (operand != nullptr && !operands.back()) return;
  }
  try {
    const std::vector<Tensor> results = EvaluateNode(node, operands);
    for (size_t i = 0; i < results.size(); ++i) node.result(i)->type = TensorType::OfConstant(results[i]);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
  }
}

// Most shape rules say nothing of an operand of unknown rank. With the type of its result, a Reshape can.
void LearnElement(Node& node) {
  if (node.op().info().flow != Flow::kElementwise) return;
  std::vector<TensorType> scalars;
  for (const Value* operand : node.operands()) {
    if (operand != nullptr && !operand->type) return;
    scalars.push_back(operand != nullptr ? TensorType::Of(operand->type.element, {}) : TensorType());
  }
  std::vector<TensorType> types(node.results().size());
  node.op().Infer(scalars, types);
  node.result()->type = {types[0].element};
}

}  // namespace

Lowering::Lowering(Context& context, const Frame& frame, const Step& step, Items inputs)
    : StepBuilder(frame.region.graph(), {Shared(context, OriginOf(frame, step))}),
      Composer(static_cast<StepBuilder&>(*this)),
      context_(context),
      frame_(frame),
      step_(step),
      inputs_(std::move(inputs)) {}

Origin Lowering::origin() const { return OriginOf(frame_, step_); }

const Item& Lowering::ItemAt(size_t position) const {
  Require(position < inputs_.size() && inputs_[position] != Item(), "its input {} is missing", position);
  return inputs_[position];
}

Value* Lowering::In(size_t position) {
  const Item& item = ItemAt(position);
  if (item.variable != nullptr && item.variable->is_reference) return ReadVariable(*this, *item.variable);
  Require(item.tensor.value != nullptr, "its input {} is a {}, and must be a tensor", position,
          item.list != nullptr ? "list" : "resource");
  if (item.imaginary.value != nullptr)
    Fail(ErrorKind::kUnsupported, "it is not supported for complex numbers");
  return frame_.Reach(item.tensor);
}

Value* Lowering::Maybe(size_t position) {
  return position < inputs_.size() && inputs_[position] != Item() ? In(position) : nullptr;
}

Values Lowering::Ins(size_t first, size_t end) {
  Require(first < end && end <= inputs_.size(), "it has too few inputs");
  Values values;
  for (size_t i = first; i < end; ++i) values.push_back(In(i));
  return values;
}

Value* Lowering::Sizes(size_t position) {
  Value* given = In(position);
  const std::optional<Ints> known = KnownIntegers(given);
  return known ? Integers(*known) : Flat(Wide(given));
}

Ints Lowering::Fixed(size_t position) {
  if (std::optional<Ints> known = KnownIntegers(In(position))) return *std::move(known);
  throw Error(ErrorKind::kUnsupported,
              Format("its input {} must be integers that are known before a run", position),
              "export the model with a constant in its place");
}

int64_t Lowering::FixedScalar(size_t position) {
  const Ints values = Fixed(position);
  Require(values.size() == 1, "its input {} must be one integer", position);
  return values[0];
}

int64_t Lowering::Axis(size_t position, int64_t rank) {
  if (KnownIntegers(In(position))) return NormalizeAxis(FixedScalar(position), rank);
  NeedsConstant need(position);
  for (int64_t axis = -rank; axis < rank; ++axis) need.candidates.push_back(Tensor::Scalar(axis));
  throw std::move(need);
}

Ints Lowering::Permutation(size_t position, int64_t rank) {
  if (KnownIntegers(In(position)) || rank > kMostPermutedAxes) {
    Ints order = Fixed(position);
    for (int64_t& axis : order) axis = NormalizeAxis(axis, rank);
    return order;
  }
  NeedsConstant need(position);
  Ints order = Sequence(0, rank);
  for (bool more = true; more; more = std::ranges::next_permutation(order).found)
    need.candidates.push_back(Tensor::Vector(order));
  throw std::move(need);
}

std::string Lowering::Text(std::string_view name, std::string fallback) const {
  return step_.Attribute(name, std::move(fallback));
}

ElementType Lowering::Type(std::string_view name, ElementType fallback) const {
  const std::optional<ElementType> type = ElementTypeNumbered(Int(name, static_cast<int64_t>(fallback)));
  if (!type || *type == ElementType::kUnknown)
    Fail(ErrorKind::kUnsupported, "its attribute '{}' is missing, or is a type that is not supported", name);
  return *type;
}

const Dims& Lowering::DimsOf(const Value* value) const {
  if (value->type.shape) return *value->type.shape;
  RejectMisfits();
  throw Error(ErrorKind::kUnsupported, "the rank of an input is not known before a run",
              "export the model with a shape for each input, whose sizes may be None, and with axes for each "
              "tf.squeeze");
}

void Lowering::RequireRank(const Value* value, int64_t rank, std::string_view what) const {
  Require(Rank(value) == rank, "{} must have rank {}, and is {}", what, rank, Describe(value->type));
}

int64_t Lowering::Static(const Value* value, int64_t axis) const {
  const Dim& size = DimsOf(value)[NormalizeAxis(axis, Rank(value))];
  if (size.is_constant()) return size.constant();
  throw Error(
      ErrorKind::kUnsupported,
      Format("axis {} of {} must have a size that is known before a run", axis, Describe(value->type)),
      "export the model with that size fixed");
}

Values Lowering::MakeMany(std::string_view op, const Values& operands, const Attributes& attributes,
                          size_t count) {
  return onnx::BuildStandard(*this, {op, attributes, operands, count}, onnx::kNewestOpset);
}

Value* Lowering::ShapeOf(Value* value, int64_t first, int64_t end) {
  return Make("Shape", {value}, {{"start", first}, {"end", end}});
}

Value* Lowering::Reshape(Value* value, Value* sizes) {
  const std::optional<Ints> known = KnownIntegers(sizes);
  if (known && std::ranges::count(*known, 0) == 0) return Make("Reshape", {value, sizes});
  return Make("Reshape", {value, sizes}, {{"allowzero", int64_t{1}}});
}

Value* Lowering::Flat(Value* value) {
  return value->type.shape && value->type.rank() == 1 ? value : Reshape(value, Integers({-1}));
}

Value* Lowering::Zeros(ElementType element, Value* sizes) {
  if (element == ElementType::kString)
    return Filled(Constant(MakeStrings({}, std::vector<std::string_view>(1))), sizes);
  Require(element != ElementType::kUnknown, "the type of an input is not known before a run");
  return Make("ConstantOfShape", {sizes}, {{"value", Tensor::Zeros(element, {1})}});
}

Value* Lowering::Any(Value* bools) {
  if (bools->type.shape && bools->type.rank() == 0) return bools;
  Value* count = Make("ReduceSum", {Wide(bools)}, {{"keepdims", int64_t{0}}});
  return CastTo(count, ElementType::kBool);
}

Value* Lowering::MoveAxis(Value* value, int64_t from, int64_t to) {
  const int64_t rank = Rank(value);
  from = NormalizeAxis(from, rank);
  to = NormalizeAxis(to, rank);
  if (from == to) return value;
  Ints order = Sequence(0, rank);
  order.erase(order.begin() + from);
  order.insert(order.begin() + to, from);
  return Transpose(value, order);
}

Value* Lowering::Guarded(Value* value, Value* broken, const Guard& guard) {
  return StepBuilder::Make(guard, {value, broken});
}

Value* Lowering::Index(Value* indices) {
  const std::optional<Ints> known = KnownIntegers(indices);
  indices = Wide(indices);
  if (known && std::ranges::all_of(*known, [](int64_t index) { return index >= 0; })) return indices;
  return Guarded(indices, Make("Less", {indices, Integer(0)}),
                 {.stops = true,
                  .message = "is given a negative index",
                  .help = "TensorFlow does not count indices from the end: clip them, or mask padding",
                  .names_value = true});
}

void Lowering::RejectMisfits() const {
  for (const Node* node : made()) {
    if (!node->result()->type && node->regions().empty() && std::ranges::all_of(node->operands(), IsRanked))
      ApplyShapeRule(*node);
  }
}

void Lowering::Finish() {
  bool has_learnt = false;
  for (Node* node : made()) {
    if (has_learnt && node->regions().empty()) InferTypes(*node);
    if (node->result()->type.KnownValue()) continue;
    if (!node->result()->type && !std::ranges::all_of(node->operands(), IsRanked)) {
      LearnElement(*node);
      has_learnt = true;
    }
    LearnConstants(*node);
    has_learnt |= static_cast<bool>(node->result()->type.constant);
  }
  RejectMisfits();
}

std::optional<Ints> KnownIntegers(const Value* value) {
  if (!IsInteger(value->type.element) && value->type.element != ElementType::kBool) return std::nullopt;
  const Tensor known = value->type.KnownValue();
  return known ? std::optional(known.Integers()) : std::nullopt;
}

Ints Sequence(int64_t first, int64_t end) {
  Ints numbers(std::max<int64_t>(end - first, 0));
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

}  // namespace tensorsan::tf
