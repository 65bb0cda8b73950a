#include <algorithm>

#include "compile/kernel_choice.h"
#include "kernels/copy.h"
#include "kernels/gather.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/resize.h"

namespace tensorsan {
namespace {

using kernels::BlockCopy;

struct Copies {
  std::vector<BlockCopy> blocks;
  std::vector<KernelChoice::Input> inputs = FirstOperands(1);
};

// Fills the whole result, in row-major order over `shape`.
Copies Read(const Shape& shape, std::vector<int64_t> strides) {
  return {{{shape, {0, 0, std::move(strides)}, {0, 0, Strides(shape)}}}};
}

// The operand's strides. It is read in place if it has any.
std::vector<int64_t> ReadOperand(const Part& part, size_t operand, Copies& copies) {
  const Shape shape = part.ShapeOf(operand);
  const std::optional<Layout>& layout = part.operands[operand].layout;
  const auto strides = layout ? layout->StridesFor(shape) : std::nullopt;
  if (strides) copies.inputs[operand] = InPlace{operand};
  return strides.value_or(Strides(shape));
}

Copies ConcatCopies(const Concat& op, const Part& part) {
  const std::vector<int64_t> strides = Strides(part.ResultShape());
  const int64_t axis = NormalizeAxis(op.axis, std::ssize(strides));
  Copies copies{.inputs = FirstOperands(part.operands.size())};
  int64_t offset = 0;
  for (int i = 0; i < std::ssize(part.operands); ++i) {
    const Shape shape = part.ShapeOf(i);
    if (ElementCount(shape) == 0) continue;
    copies.blocks.push_back({shape, {i, 0, ReadOperand(part, i, copies)}, {0, offset, strides}});
    offset += shape[axis] * strides[axis];
  }
  return copies;
}

Copies SplitCopies(const Split& op, const Part& part) {
  const std::vector<int64_t> strides = Strides(part.ShapeOf(0));
  const int64_t axis = NormalizeAxis(op.axis, std::ssize(strides));
  Copies copies;
  int64_t offset = 0;
  for (int i = 0; i < std::ssize(part.results); ++i) {
    const Shape shape = part.ResultShape(i);
    copies.blocks.push_back({shape, {0, offset, strides}, {i, 0, Strides(shape)}});
    offset += shape[axis] * strides[axis];
  }
  return copies;
}

// Each axis grows by a whole factor: by repeating each element, or else the whole axis.
Copies RepeatCopies(const Part& part, bool each_element) {
  const Shape data = part.ShapeOf(0);
  const Shape result = part.ResultShape();
  const std::vector<int64_t> source = Strides(data);
  Shape shape;
  std::vector<int64_t> strides;
  for (size_t i = 0; i < data.size(); ++i) {
    const int64_t factor = result[i] / data[i];
    shape.insert(shape.end(), {each_element ? data[i] : factor, each_element ? factor : data[i]});
    strides.insert(strides.end(), {each_element ? source[i] : 0, each_element ? 0 : source[i]});
  }
  return Read(shape, strides);
}

bool RepeatsEachElement(const Resize& op, const Part& part) {
  if (op.mode != Resize::Mode::kNearest) return false;
  if (op.coordinate_transformation_mode == Resize::Coordinates::kTfCropAndResize) return false;
  const Shape data = part.ShapeOf(0);
  const std::vector<std::vector<int64_t>> sources = op.NearestSources(part.OperandTypes());
  for (size_t axis = 0; axis < data.size(); ++axis) {
    const int64_t size = std::ssize(sources[axis]);
    if (size % data[axis] != 0) return false;
    for (int64_t i = 0; i < size; ++i) {
      if (sources[axis][i] != i / (size / data[axis])) return false;
    }
  }
  return true;
}

// The data goes in the middle, and the constant in the slabs before and after it on each axis.
std::optional<Copies> PadCopies(const Pad& op, const Part& part) {
  const std::vector<PadAxis> amounts = Pad::Resolve(part.OperandTypes());
  const auto crops = [](const PadAxis& axis) { return axis.before < 0 || axis.after < 0; };
  const bool has_value = part.Has(2) && ElementCount(part.ShapeOf(2)) > 0;
  if (op.mode != Pad::Mode::kConstant || std::ranges::any_of(amounts, crops)) return std::nullopt;
  Copies copies;
  copies.inputs.push_back(has_value ? KernelChoice::Input(size_t{2})
                                    : Tensor::Zeros(part.results[0].element, {}));
  const Shape data = part.ShapeOf(0);
  Shape box = part.ResultShape();
  const std::vector<int64_t> strides = Strides(box);
  const kernels::Placement constant{1, 0, Shape(box.size())};
  int64_t corner = 0;
  for (size_t axis = 0; axis < box.size(); ++axis) {
    box[axis] = amounts[axis].before;
    copies.blocks.push_back({box, constant, {0, corner, strides}});
    corner += amounts[axis].before * strides[axis];
    box[axis] = amounts[axis].after;
    copies.blocks.push_back({box, constant, {0, corner + data[axis] * strides[axis], strides}});
    box[axis] = data[axis];
  }
  copies.blocks.push_back({data, {0, 0, ReadOperand(part, 0, copies)}, {0, corner, strides}});
  return copies;
}

std::optional<Copies> CopiesOf(const Part& part) {
  const Node& node = *part.node;
  if (const auto* op = node.As<Concat>()) return ConcatCopies(*op, part);
  if (const auto* op = node.As<Split>()) return SplitCopies(*op, part);
  if (const auto* op = node.As<Pad>()) return PadCopies(*op, part);
  if (node.As<Tile>() != nullptr) return RepeatCopies(part, false);
  if (const auto* op = node.As<Resize>(); op != nullptr && RepeatsEachElement(*op, part)) {
    return RepeatCopies(part, true);
  }
  return std::nullopt;
}

std::optional<KernelChoice> ChooseGather(const Gather& op, const Part& part) {
  const ElementType index = part.operands[1].type.element;
  if (index != ElementType::kI32 && index != ElementType::kI64) return std::nullopt;
  const AxisSplit table = SplitAround(part.ShapeOf(0), op.axis);
  KernelChoice choice{
      kernels::MakeGather({table.outer, table.extent, table.inner * ByteWidth(part.results[0].element),
                           ElementCount(part.ShapeOf(1)), ByteWidth(index)}),
      FirstOperands(2)};
  // The kernel copies bytes, so a misaligned table can stay in its file.
  if (const Tensor stored = part.StoredWeight(0)) {
    choice.inputs[0] = Tensor::Borrow(ElementType::kU8, {std::ssize(stored.bytes())}, stored.stored_data());
  }
  return choice;
}

}  // namespace

std::optional<KernelChoice> ChooseMovement(const Part& part, kernels::Isa isa) {
  if (const auto* op = part.node->As<Gather>()) return ChooseGather(*op, part);
  std::optional<Copies> copies = CopiesOf(part);
  if (!copies) return std::nullopt;
  return KernelChoice{MakeCopy(isa, ByteWidth(part.results[0].element), copies->blocks),
                      std::move(copies->inputs)};
}

}  // namespace tensorsan
