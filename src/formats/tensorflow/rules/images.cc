#include "formats/tensorflow/rules/layout.h"
#include "formats/tensorflow/rules/rules.h"

// Resizing, moving blocks of pixels, and choosing among boxes.
namespace tensorsan::tf {
namespace {

using enum ElementType;

Value* Resize(Lowering& c) {
  const bool corners = c.Flag("align_corners"), centres = c.Flag("half_pixel_centers");
  Attributes attributes = {{"coordinate_transformation_mode", std::string(corners   ? "align_corners"
                                                                          : centres ? "half_pixel"
                                                                                    : "asymmetric")}};
  Value* image = c.In(0);
  if (c.step().op == "ResizeNearestNeighbor") {
    attributes.push_back({"nearest_mode", std::string(corners || centres ? "round_prefer_ceil" : "floor")});
  } else {
    const bool is_cubic = c.step().op == "ResizeBicubic";
    image = c.CastTo(image, kF32);
    attributes.push_back({"mode", std::string(is_cubic ? "cubic" : "linear")});
    if (is_cubic && centres)
      attributes.insert(attributes.end(), {{"cubic_coeff_a", -0.5F}, {"exclude_outside", int64_t{1}}});
  }
  c.RequireRank(image, 4, "the images");
  Value* sizes = c.Join({c.Size(image, 0), c.Sizes(1), c.Size(image, 3)});
  return c.Make("Resize", {image, nullptr, nullptr, sizes}, attributes);
}

Value* MoveBetweenDepthAndSpace(Lowering& c) {
  const Layout layout(c, 4);
  return layout.Back(c.Make(c.step().op, {layout.ToFirst(c.In(0))}, {{"blocksize", c.Int("block_size")}}));
}

Ints Blocks(Lowering& c) {
  Ints blocks = c.Fixed(1);
  Require(std::ssize(blocks) < c.Rank(c.In(0)) && 2 * blocks.size() < kMaxRank,
          "it has too many block sizes");
  for (const int64_t block : blocks)
    Require(block > 0 && block < INT16_MAX, "a block cannot have the size {}", block);
  return blocks;
}

// Pads the spatial axes by the pairs of input 2, or crops them.
Value* PadSpatial(Lowering& c, Value* image, int64_t count, int64_t sign) {
  Value* amounts = nullptr;
  if (const std::optional<Ints> pairs = KnownIntegers(c.In(2)); pairs && std::ssize(*pairs) == 2 * count) {
    Ints known(pairs->size());
    for (int64_t i = 0; i < 2 * count; ++i)
      known[i / 2 + i % 2 * count] = sign * static_cast<int32_t>((*pairs)[i]);
    amounts = c.Integers(known);
  } else {
    amounts = c.Make("Mul", {c.Flat(c.Transpose(c.Wide(c.In(2)), {1, 0})), c.Integer(sign)});
  }
  return c.Make("Pad", {image, amounts, nullptr, c.Integers(Sequence(1, count + 1))});
}

Value* SpaceToBatch(Lowering& c) {
  const Ints blocks = Blocks(c);
  const int64_t count = std::ssize(blocks), rank = c.Rank(c.In(0));
  Value* image = PadSpatial(c, c.In(0), count, 1);
  Values split = {c.Size(image, 0)};
  Values joined = {c.Make("Mul", {split[0], c.Integers({ElementCount(blocks)})})};
  Ints order(2 * count + 1);
  for (int64_t i = 0; i < count; ++i) {
    joined.push_back(c.Make("Div", {c.Size(image, 1 + i), c.Integers({blocks[i]})}));
    split.insert(split.end(), {joined.back(), c.Integers({blocks[i]})});
    order[i] = 2 + 2 * i;
    order[count + 1 + i] = 1 + 2 * i;
  }
  for (int64_t axis = count + 1; axis < rank; ++axis) {
    split.push_back(joined.emplace_back(c.Size(image, axis)));
    order.push_back(axis + count);
  }
  return c.Reshape(c.Transpose(c.Reshape(image, c.Join(split)), order), c.Join(joined));
}

Value* BatchToSpace(Lowering& c) {
  const Ints blocks = Blocks(c);
  Value* image = c.In(0);
  const int64_t count = std::ssize(blocks), rank = c.Rank(image);
  Values joined = {c.Make("Div", {c.Size(image, 0), c.Integers({ElementCount(blocks)})})};
  Ints order = {count};
  for (int64_t i = 0; i < count; ++i) {
    joined.push_back(c.Make("Mul", {c.Size(image, 1 + i), c.Integers({blocks[i]})}));
    order.insert(order.end(), {count + 1 + i, i});
  }
  for (int64_t axis = count + 1; axis < rank; ++axis) {
    joined.push_back(c.Size(image, axis));
    order.push_back(axis + count);
  }
  Value* split = c.Reshape(image, c.Join({c.Integers(blocks), joined[0], c.ShapeOf(image, 1)}));
  return PadSpatial(c, c.Reshape(c.Transpose(split, order), c.Join(joined)), count, -1);
}

// Gives the chosen boxes' numbers, then their scores (V5), and then how many there are (V4 and V5).
Values SuppressBoxes(Lowering& c) {
  const bool has_scores = c.step().op.ends_with("V5");
  if (has_scores) {
    const Tensor sigma = c.In(5)->type.KnownValue();
    if (sigma.size() != 1 || sigma.FloatAt(0) != 0)
      Fail(ErrorKind::kUnsupported, "soft suppression is not supported");
  }
  Value* most = c.Sizes(2);
  Value* rows = c.Make("NonMaxSuppression",
                       {c.Unsqueeze(c.In(0), {0}), c.Unsqueeze(c.In(1), {0, 1}), most, c.In(3), c.Maybe(4)});
  Value* chosen = c.Make("Gather", {rows, c.Integer(2)}, {{"axis", int64_t{1}}});
  Value* count = c.ShapeOf(chosen);
  Values results = {c.CastTo(chosen, kI32)};
  if (has_scores) results.push_back(c.Make("Gather", {c.In(1), chosen}));
  if (c.Flag("pad_to_max_output_size")) {
    Value* amounts = c.Join({c.Integers({0}), c.Make("Sub", {most, count})});
    for (Value*& result : results) result = c.Reshape(c.Make("Pad", {result, amounts}), most);
  }
  results.push_back(c.CastTo(c.Scalar(count), kI32));
  return results;
}

}  // namespace

Rules ImageRules() {
  return {{"ResizeBilinear", Resize},
          {"ResizeBicubic", Resize},
          {"ResizeNearestNeighbor", Resize},
          {"DepthToSpace", MoveBetweenDepthAndSpace},
          {"SpaceToDepth", MoveBetweenDepthAndSpace},
          {"SpaceToBatchND", SpaceToBatch},
          {"BatchToSpaceND", BatchToSpace},
          {"NonMaxSuppressionV2", SuppressBoxes},
          {"NonMaxSuppressionV3", SuppressBoxes},
          {"NonMaxSuppressionV4", SuppressBoxes},
          {"NonMaxSuppressionV5", SuppressBoxes}};
}

}  // namespace tensorsan::tf
