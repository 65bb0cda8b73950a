#pragma once

#include "gradient/speller.h"
#include "ops/window.h"

namespace tensorsan {

// A window that slides over a large image, and has one place for each pixel of a small one. A convolution or
// a pool goes from the large to the small, and a transposed convolution the other way. Channels come first.
struct Sliding {
  // The padding before the large image is the stated one, or what `auto_pad` makes it.
  Sliding(const WindowAttributes& attributes, Integers kernel, Term large, Term small);

  int64_t rank() const { return std::ssize(kernel); }
  int64_t Span(int64_t axis) const { return (kernel[axis] - 1) * window.dilations[axis] + 1; }
  Term Reach(int64_t axis) const;  // The size that the windows cover, padding included.
  Term Overhang(int64_t axis) const { return Reach(axis) - before[axis] - SizeAlong(large, axis + 2); }

  // Pads an image of the large size, so that no window leaves it. Its spatial axes start at `first_axis`.
  Term Framed(Term image, int64_t first_axis = 2) const;

  // From the large size to the small, with weights [small channels, large channels / group, kernel...].
  Term Convolve(Term image, Term weights, int64_t group) const;

  // The transpose of Convolve in its image.
  Term Spread(Term image, Term weights, int64_t group) const;

  // The transpose of Convolve in its weights.
  Term Correlate(Term large_image, Term small_image, int64_t group) const;

  WindowAttributes window;  // With strides and dilations in full, and no padding.
  Integers kernel;
  Term large;
  Term small;
  Terms before;  // For each axis, a list of one.
};

}  // namespace tensorsan
