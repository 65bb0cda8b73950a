// dot_general and convolution.

#include <algorithm>

#include "formats/stablehlo/rules.h"

namespace tensorsan::stablehlo {
namespace {

using enum ElementType;

// Sums are made in the result's type, unless that is narrower than the operands'.
ElementType ProductType(const Step& step) {
  const ElementType operand = step.OperandType(0).element, result = step.ResultType().element;
  if (result == kBool) return kI64;
  if (IsFloat(operand) && (!IsFloat(result) || BitWidth(operand) > BitWidth(result))) return operand;
  return !IsTiny(result) ? result : IsFloat(result) ? kF32 : kI32;
}

struct Factor {
  Value* value = nullptr;
  Axes batch;
  Axes contracted;
  Axes free;

  Shape Sizes(const Axes& axes) const { return Picked(ShapeOf(value), axes); }
};

// The pretty form says `key = [0] x [1]`.
Axes AxesOfSide(const Step& step, size_t side, std::string_view pretty, std::string_view generic) {
  const Attr* pair = step.Find({pretty});
  if (pair == nullptr)
    return step.AxesOf({Format("{}_{}", side == 0 ? "lhs" : "rhs", generic)}, step.Rank(side));
  Require(pair->items.size() == 2, "its attribute '{}' needs two lists", pretty);
  return pair->items[side].Integers();
}

Factor ReadFactor(Step& step, size_t side) {
  Factor factor{step.Cast(step.Whole(side), ProductType(step)),
                AxesOfSide(step, side, "batching_dims", "batching_dimensions"),
                AxesOfSide(step, side, "contracting_dims", "contracting_dimensions")};
  if (step.op().name == "stablehlo.dot") factor.contracted = {side == 0 ? step.Rank(0) - 1 : 0};
  RequireAxes(Joined(factor.batch, factor.contracted), step.Rank(side));
  factor.free = OtherAxes(Joined(factor.batch, factor.contracted), step.Rank(side));
  return factor;
}

// Gives the batch axes, then the free ones of `left`, and then those of `right`.
Value* Multiply(Step& step, const Factor& left, const Factor& right) {
  std::vector<Axes> rows, columns;
  for (size_t i = 0; i < left.batch.size(); ++i) {
    rows.push_back({left.batch[i]});
    columns.push_back({right.batch[i]});
  }
  if (left.batch.empty() && !left.free.empty()) {
    for (const int64_t axis : left.free) rows.push_back({axis});
  } else {
    rows.push_back(left.free);
  }
  rows.push_back(left.contracted);
  columns.insert(columns.end(), {right.contracted, right.free});
  Value* product = step.Make("MatMul", {step.Group(left.value, rows), step.Group(right.value, columns)});
  return step.Reshape(product, Joined(left.Sizes(Joined(left.batch, left.free)), right.Sizes(right.free)));
}

bool IsSoftmax(const Value* value) {
  const Node* view = MadeBy(value, "Reshape");
  return MadeBy(view != nullptr ? view->operand(0) : value, "Softmax") != nullptr;
}

Values DotGeneral(Step& step) {
  Factor left = ReadFactor(step, 0), right = ReadFactor(step, 1);
  Require(left.Sizes(left.batch) == right.Sizes(right.batch) &&
              left.Sizes(left.contracted) == right.Sizes(right.contracted),
          "the axes that it pairs in {} and {} differ", Quoted(step.OperandType(0).text),
          Quoted(step.OperandType(1).text));
  // The sum may go in any order, so it takes the one in which the operand that is no weight lies.
  const Axes& lying = (left.value->type.constant ? right : left).contracted;
  Axes pairs = OtherAxes({}, std::ssize(lying));
  std::ranges::sort(pairs, {}, [&](int64_t pair) { return lying[pair]; });
  left.contracted = Picked(left.contracted, pairs);
  right.contracted = Picked(right.contracted, pairs);
  // The kernels want attention's weights on the left, and a stored matrix on the right. jnp.einsum takes any
  // order.
  const bool swaps = IsSoftmax(right.value) || (left.value->type.constant && right.free.empty());
  Value* product = swaps ? Multiply(step, right, left) : Multiply(step, left, right);
  if (swaps) {
    Axes order = OtherAxes({}, product->type.rank());
    std::rotate(order.begin() + std::ssize(left.batch), order.end() - std::ssize(left.free), order.end());
    product = step.Transpose(product, order);
  }
  return {step.Cast(product, step.ResultType().element)};
}

// The axes of one tensor in ONNX's order, from a list such as [b, 0, 1, f].
Axes ReadLayout(const Attr& list, std::string_view first, std::string_view second, int64_t rank) {
  Axes places;
  for (const Attr& item : list.items)
    places.push_back(item.text == first    ? 0
                     : item.text == second ? 1
                                           : std::clamp<int64_t>(item.Integer(), -3, rank) + 2);
  Require(std::ssize(places) == rank && rank >= 2,
          "its dimension numbers do not fit the rank of its operands");
  RequireAxes(places, rank);
  return Inverse(places);
}

struct ConvolutionWindow {
  std::vector<int64_t> strides;
  std::vector<int64_t> pads;  // Before and after, axis by axis.
  std::vector<int64_t> data_dilations;
  std::vector<int64_t> kernel_dilations;
  int64_t groups = 1;
};

// Spreading the data out is what ConvTranspose does, without the zeros. Null if it cannot.
Value* AsTransposedConvolution(Step& step, Value* data, Value* kernel, const ConvolutionWindow& window) {
  const size_t count = window.strides.size();
  const std::vector<int64_t> ones(count, 1);
  if (window.data_dilations == ones || window.strides != ones || window.groups != 1) return nullptr;
  std::vector<int64_t> pads(2 * count), extra(count);
  for (size_t i = 0; i < count; ++i) {
    const int64_t reach = (ShapeOf(kernel)[2 + i] - 1) * window.kernel_dilations[i];
    pads[i] = reach - window.pads[2 * i];
    pads[count + i] = std::max<int64_t>(reach - window.pads[2 * i + 1], 0);
    extra[i] = std::max<int64_t>(window.pads[2 * i + 1] - reach, 0);
    if (pads[i] < 0 || extra[i] >= window.data_dilations[i]) return nullptr;
  }
  const Axes spatial = OtherAxes({0, 1}, kernel->type.rank());
  kernel = step.Transpose(step.Reverse(kernel, spatial), Joined({1, 0}, spatial));
  return step.Make("ConvTranspose", {data, kernel},
                   {{"strides", window.data_dilations},
                    {"dilations", window.kernel_dilations},
                    {"pads", pads},
                    {"output_padding", extra}});
}

Value* Convolve(Step& step, Value* data, Value* kernel, const ConvolutionWindow& window) {
  const size_t count = window.strides.size();
  if (count == 0) {
    Value* result = step.Make(
        "Conv",
        {step.Reshape(data, Joined(ShapeOf(data), {1})), step.Reshape(kernel, Joined(ShapeOf(kernel), {1}))},
        {{"group", window.groups}});
    return step.Reshape(result, Picked(ShapeOf(result), {0, 1}));
  }
  if (Value* result = AsTransposedConvolution(step, data, kernel, window)) return result;
  std::vector<Emitter::Padding> explicit_pads(2 + count);
  std::vector<int64_t> pads(2 * count);
  for (size_t i = 0; i < count; ++i) {
    const int64_t before = window.pads[2 * i], after = window.pads[2 * i + 1];
    if (before < 0 || after < 0 || window.data_dilations[i] > 1) {
      explicit_pads[2 + i] = {before, after, window.data_dilations[i] - 1};
    } else {
      pads[i] = before;
      pads[count + i] = after;
    }
  }
  return step.Make("Conv", {step.Pad(data, step.Like(0, data), explicit_pads), kernel},
                   {{"strides", window.strides},
                    {"dilations", window.kernel_dilations},
                    {"pads", pads},
                    {"group", window.groups}});
}

constexpr int kDigitBits = 16;

// In float64, from the lowest. Each has the sign of the number, so a small number has zeros for its high
// ones.
Values Digits(Step& step, Value* number, int bits) {
  Value* base = step.Integer(1 << kDigitBits);
  Values digits;
  for (; bits > kDigitBits; bits -= kDigitBits) {
    Value* rest = step.Make("Div", {number, base});
    digits.push_back(step.Cast(step.Make("Sub", {number, step.Make("Mul", {rest, base})}), kF64));
    number = rest;
  }
  digits.push_back(step.Cast(number, kF64));
  return digits;
}

// There is no convolution of integers, but float64 holds a sum of 2^21 products of digits exactly.
Value* ConvolveIntegers(Step& step, Value* data, Value* kernel, const ConvolutionWindow& window) {
  const Values left = Digits(step, data, BitWidth(step.OperandType(0).element));
  const Values right = Digits(step, kernel, BitWidth(step.OperandType(1).element));
  Value* sum = nullptr;
  for (size_t i = 0; i < left.size(); ++i) {
    for (size_t j = 0; j < right.size() && (i + j) * kDigitBits < 64; ++j) {
      Value* term = step.Cast(Convolve(step, left[i], right[j], window), kI64);
      if (i + j > 0) term = step.Make("Mul", {term, step.Integer(int64_t{1} << ((i + j) * kDigitBits))});
      sum = sum == nullptr ? term : step.Make("Add", {sum, term});
    }
  }
  return sum;
}

// Each part of the batch has its own kernels, as it would if it were a group of channels.
Value* BatchGroupsAsChannels(Step& step, Value* data, int64_t groups) {
  const Shape shape = ShapeOf(data);
  Require(shape[0] % groups == 0, "its batch of {} does not split into {} groups", shape[0], groups);
  std::vector<Axes> axes = {{1}, {0, 2}};
  for (int64_t axis = 3; axis <= std::ssize(shape); ++axis) axes.push_back({axis});
  return step.Group(step.Reshape(data, Joined({groups, shape[0] / groups}, {shape.begin() + 1, shape.end()})),
                    axes);
}

Values Convolution(Step& step) {
  const Attr* layouts = step.Find({"dim_numbers", "dimension_numbers"});
  if (layouts != nullptr && layouts->items.size() == 1) layouts = layouts->items.data();
  Require(layouts != nullptr && layouts->items.size() == 3, "its dimension numbers are missing");
  const int64_t rank = step.Rank(0);
  Require(step.Rank(1) == rank, "its operands differ in rank");
  const ElementType type = IsFloat(ProductType(step)) ? ProductType(step) : kI64;
  Value* data = step.Transpose(step.Cast(step.Whole(0), type), ReadLayout(layouts->items[0], "b", "f", rank));
  Value* kernel =
      step.Transpose(step.Cast(step.Whole(1), type), ReadLayout(layouts->items[1], "o", "i", rank));
  const Axes result_order = Inverse(ReadLayout(layouts->items[2], "b", "f", rank));

  const size_t count = rank - 2;
  ConvolutionWindow window{
      step.Positives({"stride", "window_strides"}, count), step.Numbers({"pad", "padding"}, 2 * count, 0),
      step.Positives({"lhs_dilate", "lhs_dilation"}, count),
      step.Positives({"rhs_dilate", "rhs_dilation"}, count), step.Positives({"feature_group_count"}, 1)[0]};
  const std::vector<int64_t> reversed = step.Numbers({"reverse", "window_reversal"}, count, 0);
  for (int64_t i = 0; i < std::ssize(reversed); ++i)
    kernel = reversed[i] != 0 ? step.Reverse(kernel, {2 + i}) : kernel;
  if (const int64_t groups = step.Positives({"batch_group_count"}, 1)[0]; groups > 1) {
    Require(window.groups == 1, "it has groups of both the batch and the features");
    data = BatchGroupsAsChannels(step, data, window.groups = groups);
  }
  if (ElementCount(step.ResultType().shape) == 0 || ElementCount(ShapeOf(data)) == 0)
    return {
        step.Expand(step.Constant(Tensor::Zeros(step.ResultType().element, {})), step.ResultType().shape)};

  Value* result =
      IsFloat(type) ? Convolve(step, data, kernel, window) : ConvolveIntegers(step, data, kernel, window);
  return {step.Cast(step.Transpose(result, result_order), step.ResultType().element)};
}

constexpr Rule kProductRules[] = {
    {"stablehlo.convolution", 2, Rule::Form::kWhole, Convolution},
    {"stablehlo.dot", 2, Rule::Form::kWhole, DotGeneral},
    {"stablehlo.dot_general", 2, Rule::Form::kWhole, DotGeneral},
};

}  // namespace

Rules ProductRules() { return kProductRules; }

}  // namespace tensorsan::stablehlo
