#pragma once

#include <atomic>
#include <cstddef>
#include <optional>

#include "kernels/integer.h"
#include "kernels/integer_loops.h"
#include "kernels/program.h"

namespace tensorsan::kernels {

inline int32_t FlipOf(bool is_signed) { return is_signed ? 0x80 : 0; }

// The scale must lie from kLeastScale to kLargestScale.
Encoding EncodingOf(const Coding& coding);

// Raises the overflow flag if so few codes are in use that the scale may have collapsed. With the floats that
// they came from, it also asks whether any were lost.
void ScreenCollapse(const uint8_t* codes, int64_t count, int32_t zero, const float* floats = nullptr);

// A CodedEpilogue bound to the shape of an output, which it sees as a matrix.
class IntegerTail {
 public:
  // The first head's tile starts this scratch.
  static constexpr size_t kScratchBytes =
      (kMaxDecodedInputs + 1) * Program::kSlotElements * sizeof(float) + Program::kScratchBytes;

  // What the tasks of one run find out together.
  struct Notes {
    std::atomic<bool> product_is_varied = false;
  };

  // A product's rows are its channels, and its own inputs come first.
  IntegerTail(Isa isa, const CodedEpilogue& epilogue, const Extents& shape, bool has_product);

  int64_t rows() const { return program_.rows(); }
  int64_t columns() const { return program_.columns(); }
  double cycles_per_element() const;

  // Writes a part of the output. Rows are `stride` apart in the heads' tiles, which hold kTileElements.
  void Apply(const Call& call, Range rows, Range columns, int64_t stride, std::byte* scratch,
             Notes& notes) const;

  // Whether it only encodes the product, which a loop can then do itself, in place of Apply.
  bool is_direct() const { return is_direct_; }
  CodeTarget TargetAt(const Call& call, int64_t row, int64_t column, bool& alarm) const;

  // Asks for the codes that Apply will read and write for these rows, from that column on.
  void Prefetch(const Call& call, Range rows, int64_t column) const;

  // After the last tile.
  void Finish(const Call& call, const Notes& notes) const;

 private:
  void ApplySum(const CodeSum& sum, const Call& call, const Block& block, int64_t offset, float* product,
                Notes& notes) const;

  const Loops& float_loops_;
  const IntegerLoops& loops_;
  bool has_product_;
  std::optional<Encoding> product_rounding_;
  std::vector<Coding> decoded_;
  std::optional<Encoding> encoded_;
  bool only_encodes_;
  bool is_direct_;
  Program program_;
  std::optional<CodeSum> sum_;  // If the tail is no more than that.
};

}  // namespace tensorsan::kernels
