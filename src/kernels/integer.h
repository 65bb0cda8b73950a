#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "kernels/conv.h"
#include "kernels/epilogue.h"
#include "kernels/window.h"

// Kernels on 8-bit codes. Making codes raises the overflow flag if QuantizeLinear might, and the invalid flag
// for a NaN, which gets the lowest code.
namespace tensorsan::kernels {

// Between these, a scale's reciprocal and its products with codes are normal numbers.
inline constexpr float kLeastScale = 1e-30F;
inline constexpr float kLargestScale = 1e30F;

// A code c stands for (c - zero) * scale.
struct Coding {
  float scale = 1;
  int32_t zero = 0;
  bool is_signed = false;
};

inline constexpr size_t kMaxDecodedInputs = 3;

// Element-wise work between codes. The heads of `floats` are the product, if there is one, and then the
// decoded inputs. Those have the output's shape, and lie between the kernel's own inputs and those of
// `floats`.
struct CodedEpilogue {
  std::optional<Coding> product_rounding;  // The product first becomes codes, and floats again.
  std::vector<Coding> decoded;
  Epilogue floats;
  std::optional<Coding> encoded;  // Without it, the output is float32.
};

// With neither a head nor an instruction, it encodes its one input.
KernelPtr MakeCodedElementwise(Isa isa, const Extents& shape, const CodedEpilogue& epilogue);

// The outputs are uint8 codes, their scale and their zero point, as of DynamicQuantizeLinear.
KernelPtr MakeDynamicEncoding(Isa isa, int64_t count);

// Every window must meet the input.
KernelPtr MakeCodeMaxPool(Isa isa, const Window& window, int64_t channels, bool is_signed);

// No sum of this many products of codes leaves int32.
inline constexpr int64_t kMaxIntegerDepth = 1 << 15;

inline constexpr int64_t kMaxDepthwiseTaps = 128;

// A matmul is a convolution of one tap over a line of pixels, its rows.
struct IntegerProductShape {
  ConvShape conv;
  Extents output;                  // As the epilogue sees it. The last axis has the channels.
  bool weights_by_column = false;  // A matmul's [k, n], and not a convolution's [n, k, taps].
  bool signed_data = false;
  bool signed_weights = true;
  bool scale_per_channel = false;
  bool zero_per_channel = false;
  bool gives_sums = false;    // As int32, with no scale, bias or epilogue.
  bool without_vnni = false;  // For tests of the other instructions.
};

// The kernel's own inputs. All but the data may be null: a scale then is one, and the others are zero.
enum IntegerInput : size_t { kData, kBias, kDataScale, kDataZero, kWeightScale, kWeightZero, kIntegerInputs };

PackedWeightsPtr PackIntegerWeights(Isa isa, const void* weights, const IntegerProductShape& shape,
                                    Workers& workers);

KernelPtr MakeIntegerProduct(Isa isa, const IntegerProductShape& shape, PackedWeightsPtr weights,
                             const CodedEpilogue& epilogue);

}  // namespace tensorsan::kernels
