#include "gradient/window.h"

#include <algorithm>

#include "gradient/backward.h"
#include "ops/convolution.h"

namespace tensorsan {
namespace {

std::optional<Integers> KnownList(const Terms& parts) {
  Integers values;
  for (const Term part : parts) {
    const Tensor known = part.type().KnownValue();
    if (!known) return std::nullopt;
    values.push_back(known.IntegerAt(0));
  }
  return values;
}

// The paddings before and then after the large image. Where windows stop short of its end, the latter is
// negative.
Terms Paddings(const Sliding& sliding) {
  Terms pads = sliding.before;
  for (int64_t axis = 0; axis < sliding.rank(); ++axis) pads.push_back(sliding.Overhang(axis));
  return pads;
}

// With strides of 1, the transpose is a convolution too, and those have the faster methods.
Term SpreadByConv(const Sliding& sliding, Term image, Term weights, int64_t group, Integers pads) {
  Speller& s = *image.speller;
  const Term kernel = s.List(sliding.kernel);
  const Term rows = SizeAlong(weights, 0) / static_cast<double>(group);
  const Term columns = SizeAlong(weights, 1);
  if (group == 1) {
    weights = MoveAxis(weights, 0, 1);
  } else {
    weights = MoveAxis(Reshaped(weights, Join({s.List({group}), rows, columns, kernel})), 1, 2);
    weights = Reshaped(weights, Join({columns * static_cast<double>(group), rows, kernel}));
  }
  Conv conv{sliding.window, group};
  conv.pads = std::move(pads);
  return s(conv, {image, Flipped(weights, AxesFrom(2, weights.rank()))});
}

// [batch, places, taps, channels].
Term Patches(const Sliding& sliding, Term image) {
  Speller& s = *image.speller;
  const int64_t rank = sliding.rank();
  const Term framed = sliding.Framed(MoveAxis(image, 1, -1), 1);
  const Term pixels = Reshaped(
      framed,
      Join({SizeAlong(image, 0), ProductOfSizes(framed, AxesFrom(1, rank + 1)), SizeAlong(image, 1)}));
  const auto is_pointwise = [&](int64_t axis) {
    return sliding.kernel[axis] == 1 && sliding.window.strides[axis] == 1 &&
           framed.dim(axis + 1) == sliding.small.dim(axis + 2);
  };
  if (std::ranges::all_of(AxesFrom(0, rank), is_pointwise)) return Unsqueezed(pixels, {2});
  Term places = s.List({0});
  Term taps = s.List({0});
  for (int64_t axis = 0; axis < rank; ++axis) {
    const auto extend = [&](Term offsets, Term count, int64_t step) {
      const Term grid =
          Unsqueezed(offsets * SizeAlong(framed, axis + 1), {1}) + Iota(count) * static_cast<double>(step);
      return Reshaped(grid, s.List({-1}));
    };
    places = extend(places, SizeAlong(sliding.small, axis + 2), sliding.window.strides[axis]);
    taps = extend(taps, s.List({sliding.kernel[axis]}), sliding.window.dilations[axis]);
  }
  return Pick(pixels, Unsqueezed(places, {1}) + taps, 1);
}

}  // namespace

Sliding::Sliding(const WindowAttributes& attributes, Integers kernel_sizes, Term large_image,
                 Term small_image)
    : kernel(std::move(kernel_sizes)), large(large_image), small(small_image) {
  if (attributes.channels_last) FailWithoutRule("a window over channels-last images");
  Require(!kernel.empty(), "its window has no axis");
  attributes.CheckRank(kernel.size());
  for (int64_t axis = 0; axis < rank(); ++axis) {
    const SpatialAxis stated = attributes.Stated(axis);
    window.strides.push_back(stated.stride);
    window.dilations.push_back(stated.dilation);
    before.push_back(large.speller->List({stated.pad_before}));
    if (!attributes.pads_to_same()) continue;
    const Term total = Apply("Max", Overhang(axis), 0);
    before[axis] = attributes.auto_pad == AutoPad::kSameUpper ? total / 2 : (total + 1) / 2;
  }
}

Term Sliding::Reach(int64_t axis) const {
  return (SizeAlong(small, axis + 2) - 1) * static_cast<double>(window.strides[axis]) +
         static_cast<double>(Span(axis));
}

Term Sliding::Framed(Term image, int64_t first_axis) const {
  Speller& s = *image.speller;
  Terms pads = Paddings(*this);
  for (Term& pad : pads) pad = Apply("Max", pad, 0);
  if (KnownList(pads) == Integers(pads.size())) return image;
  const Term leading = s.List(Integers(first_axis));
  const Term trailing = s.List(Integers(image.rank() - first_axis - rank()));
  pads.insert(pads.begin() + rank(), {trailing, leading});
  return Apply("Pad", image, Join({leading, Join(pads), trailing}));
}

Term Sliding::Convolve(Term image, Term weights, int64_t group) const {
  Speller& s = *image.speller;
  Term result = s(Conv{window, group}, {Framed(image), weights});
  for (int64_t axis = 2; axis < rank() + 2; ++axis) {
    if (result.dim(axis) != small.dim(axis))
      result = Sliced(result, axis, s.List({0}), SizeAlong(small, axis));
  }
  return result;
}

Term Sliding::Spread(Term image, Term weights, int64_t group) const {
  Speller& s = *image.speller;
  ConvTranspose conv{window, group};
  if (const std::optional<Integers> pads = KnownList(Paddings(*this))) {
    Integers opposite;
    for (int64_t i = 0; i < 2 * rank(); ++i) {
      opposite.push_back(Span(i % rank()) - 1 - (*pads)[i]);
      conv.pads.push_back(std::max<int64_t>((*pads)[i], 0));
      if (i >= rank()) conv.output_padding.push_back(std::max<int64_t>(-(*pads)[i], 0));
    }
    if (window.strides == Integers(rank(), 1) && std::ranges::min(opposite) >= 0)
      return SpreadByConv(*this, image, weights, group, opposite);
    return s(conv, {image, weights});
  }
  for (const int64_t stride : window.strides) conv.output_padding.push_back(stride - 1);
  Term result = s(conv, {image, weights});
  for (int64_t axis = 0; axis < rank(); ++axis)
    result = Sliced(result, axis + 2, before[axis], before[axis] + SizeAlong(large, axis + 2));
  return result;
}

// A product with the channels last, as the kernels keep images.
Term Sliding::Correlate(Term large_image, Term small_image, int64_t group) const {
  Speller& s = *large_image.speller;
  const Term patches = Patches(*this, large_image);
  const Term count = ProductOfSizes(patches, {0, 1});
  const Term taps = s.List({ElementCount(kernel)});
  const Term filters = SizeAlong(small_image, 1);
  const Term depth = SizeAlong(large_image, 1) / static_cast<double>(group);
  const Term rows = Reshaped(MoveAxis(small_image, 1, -1), Join({count, filters}));
  const Term sizes = Join({filters, depth, s.List(kernel)});
  if (large_image.dim(1) == group && small_image.dim(1) == group) {
    const Term products = Reshaped(patches, Join({count, taps, filters})) * Unsqueezed(rows, {1});
    return Reshaped(SwapLast(SumOver(products, {0}, false)), sizes);
  }
  Term left = SwapLast(rows);
  Term right = Reshaped(patches, Join({count, taps * depth}));
  if (group > 1) {
    const Term groups = s.List({group});
    left = Reshaped(left, Join({groups, filters / groups, count}));
    right = MoveAxis(Reshaped(patches, Join({count, taps, groups, depth})), 2, 0);
    right = Reshaped(right, Join({groups, count, taps * depth}));
  }
  const Term product = Apply("MatMul", left, right);
  if (ElementCount(kernel) == 1) return Reshaped(product, sizes);
  return Reshaped(SwapLast(Reshaped(product, Join({filters, taps, depth}))), sizes);
}

}  // namespace tensorsan
