#include <algorithm>
#include <array>
#include <utility>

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
  if (op.coordinate_transformation_mode == Resize::Coordinates::kTfCropAndResize) return false;
  if (op.mode != Resize::Mode::kNearest) return op.ChangedAxes(part.OperandTypes()).empty();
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

// Between an image and its squares of pixels laid out as channels. Each column of a square is a copy of its
// own, so that the inner loops are as long as the image is wide.
Copies SquareCopies(const BlockAttributes& op, const Part& part, bool to_image) {
  const Shape image = to_image ? part.ResultShape() : part.ShapeOf(0);
  const int64_t side = op.blocksize;
  const Shape shape = {image[0], image[1], image[2] / side, side, image[3] / side};
  const int64_t plane = shape[2] * shape[4];
  const int64_t area = side * side * plane;
  const bool channels_inside = op.mode == BlockAttributes::Mode::kDepthColumnRow;
  const int64_t channel_stride = channels_inside ? plane : area;
  const int64_t column_stride = channels_inside ? image[1] * plane : plane;
  Copies copies;
  for (int64_t column = 0; column < side; ++column) {
    const kernels::Placement pixels{0, column, {image[1] * area, area, side * image[3], image[3], side}};
    const kernels::Placement channels{
        0, column * column_stride, {image[1] * area, channel_stride, shape[4], side * column_stride, 1}};
    copies.blocks.push_back({shape, to_image ? channels : pixels, to_image ? pixels : channels});
  }
  return copies;
}

// A stretch of a padded axis, which reads the data at even steps.
struct Stretch {
  int64_t count;
  int64_t first;
  int64_t step;
};

// Nothing if the padding goes over the data more than once.
std::optional<std::array<Stretch, 3>> StretchesOf(Pad::Mode mode, int64_t size, const PadAxis& pad) {
  const Stretch middle = {size, 0, 1};
  const int64_t longest = std::max(pad.before, pad.after);
  if (mode == Pad::Mode::kEdge) return {{{{pad.before, 0, 0}, middle, {pad.after, size - 1, 0}}}};
  if (mode == Pad::Mode::kReflect && longest < size)
    return {{{{pad.before, pad.before, -1}, middle, {pad.after, size - 2, -1}}}};
  if (mode == Pad::Mode::kWrap && longest <= size)
    return {{{{pad.before, size - pad.before, 1}, middle, {pad.after, 0, 1}}}};
  return std::nullopt;
}

// Padding with the data's own elements: each padded axis cuts every block in three.
std::optional<Copies> SelfPadCopies(Pad::Mode mode, const std::vector<PadAxis>& amounts, const Part& part) {
  constexpr size_t kMostBlocks = 81;
  const Shape data = part.ShapeOf(0);
  if (ElementCount(data) == 0) return std::nullopt;
  Copies copies;
  const std::vector<int64_t> source = ReadOperand(part, 0, copies);
  const std::vector<int64_t> target = Strides(part.ResultShape());
  copies.blocks.push_back({data, {0, 0, source}, {0, 0, target}});
  for (size_t axis = 0; axis < data.size(); ++axis) {
    const auto stretches = StretchesOf(mode, data[axis], amounts[axis]);
    if (!stretches || copies.blocks.size() > kMostBlocks) return std::nullopt;
    for (BlockCopy& block : std::exchange(copies.blocks, {})) {
      const int64_t corner = block.from.offset;
      for (const Stretch& stretch : *stretches) {
        block.shape[axis] = stretch.count;
        block.from.offset = corner + stretch.first * source[axis];
        block.from.strides[axis] = stretch.step * source[axis];
        if (stretch.count > 0) copies.blocks.push_back(block);
        block.to.offset += stretch.count * target[axis];
      }
    }
  }
  return copies;
}

// The data goes in the middle, and the constant in the slabs before and after it on each axis.
std::optional<Copies> PadCopies(const Pad& op, const Part& part) {
  const std::vector<PadAxis> amounts = Pad::Resolve(part.OperandTypes());
  const auto crops = [](const PadAxis& axis) { return axis.before < 0 || axis.after < 0; };
  const bool has_value = part.Has(2) && ElementCount(part.ShapeOf(2)) > 0;
  if (std::ranges::any_of(amounts, crops)) return std::nullopt;
  if (op.mode != Pad::Mode::kConstant) return SelfPadCopies(op.mode, amounts, part);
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
  if (const auto* op = node.As<DepthToSpace>()) return SquareCopies(*op, part, true);
  if (const auto* op = node.As<SpaceToDepth>()) return SquareCopies(*op, part, false);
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

std::optional<KernelChoice> ChooseGatherElements(const GatherElements& op, const Part& part) {
  const ElementType index = part.operands[1].type.element;
  if (index != ElementType::kI32 && index != ElementType::kI64) return std::nullopt;
  Shape shape = part.ShapeOf(1);
  const int64_t axis = NormalizeAxis(op.axis, std::ssize(shape));
  const int64_t count = std::exchange(shape[axis], part.ShapeOf(0)[axis]);
  if (shape != part.ShapeOf(0) || ByteWidth(part.results[0].element) != 4) return std::nullopt;
  const AxisSplit table = SplitAround(shape, axis);
  return KernelChoice{
      kernels::MakeGatherElements({table.outer, table.extent, table.inner * 4, count, ByteWidth(index)}),
      FirstOperands(2)};
}

}  // namespace

std::optional<KernelChoice> ChooseMovement(const Part& part, kernels::Isa isa) {
  if (const auto* op = part.node->As<Gather>()) return ChooseGather(*op, part);
  if (const auto* op = part.node->As<GatherElements>()) return ChooseGatherElements(*op, part);
  std::optional<Copies> copies = CopiesOf(part);
  if (!copies) return std::nullopt;
  return KernelChoice{MakeCopy(isa, ByteWidth(part.results[0].element), copies->blocks),
                      std::move(copies->inputs)};
}

}  // namespace tensorsan
