#include <bit>

#include "ops/families.h"
#include "ops/rules.h"
#include "ops/wide.h"

// Operators that work on how numbers are stored.
namespace tensorsan {
namespace {

struct BitCast {
  static constexpr OpInfo kInfo{.name = "BitCast"};
  ElementType to = ElementType::kF32;

  // Not in ONNX: the operand's type in the file, since passes and simulations hold 16-bit floats in float32.
  std::optional<ElementType> from;

  void Describe(AttributeVisitor& attributes) {
    attributes.Required("to", to);
    attributes("from", from);
  }

  TensorType Infer(Types in) const {
    const ElementType source = from.value_or(in[0].element);
    Require(BitWidth(source) == BitWidth(to) && source != ElementType::kString && to != ElementType::kString,
            "the bits of {} cannot be read as {}", source, to);
    return {to, in[0].shape};
  }

  void Evaluate(Tensors in, Tensor& out) const {
    const Tensor source = Convert(in[0], from.value_or(in[0].element()));
    // Any byte but 0 is true.
    ConvertInto(Tensor::Borrow(to == ElementType::kBool ? ElementType::kU8 : to, out.shape(), source.data()),
                out);
  }

  Tensor Spread(Tensors /*in*/, const Tensor& mask) const { return mask; }
};

// Codes along an axis, in groups. A group is a number with the codes as its digits, the lowest first, and the
// groups' bits follow one another through the words.
struct Packing {
  std::optional<int64_t> bits;
  std::optional<int64_t> radix;
  std::optional<int64_t> group_size;
  int64_t axis = -1;

  void Describe(AttributeVisitor& attributes) {
    attributes("bits", bits);
    attributes("radix", radix);
    attributes("group_size", group_size);
    attributes("axis", axis);
    if (!attributes.reading()) return;
    Require(bits ? !radix && !group_size && *bits >= 1 && *bits <= 8
                 : radix && group_size && *radix >= 2 && *radix <= 256 && *group_size > 0,
            "it needs either 'bits' from 1 to 8, or 'radix' from 2 to 256 and a positive 'group_size'");
    GroupBits();
  }

  uint64_t base() const { return bits ? 1 << *bits : *radix; }
  int64_t digits() const { return group_size.value_or(1); }

  int64_t GroupBits() const {
    uint64_t count = 1;
    for (int64_t i = 0; i < digits(); ++i, count *= base())
      Require(count <= INT64_MAX / base(), "a group of {} codes does not fit in 63 bits", digits());
    return static_cast<int64_t>(std::bit_width(count - 1));
  }

  Dim Words(const Dim& codes, ElementType word) const {
    Require(word == ElementType::kU8 || word == ElementType::kU32,
            "the words must be uint8 or uint32, not {}", word);
    return CeilDiv(CeilDiv(codes, digits()) * GroupBits(), 8 * ByteWidth(word));
  }
};

struct Pack : Packing {
  static constexpr OpInfo kInfo{.name = "Pack"};
  ElementType output_type = ElementType::kU8;

  void Describe(AttributeVisitor& attributes) {
    Packing::Describe(attributes);
    attributes("output_type", output_type);
  }

  TensorType Infer(Types in) const {
    Require(in[0].element == ElementType::kU8, "the codes must be uint8, not {}", in[0].element);
    Dims dims = in[0].dims();
    dims[NormalizeAxis(axis, in[0].rank())] = Words(in[0].dim(axis), output_type);
    return {output_type, dims};
  }

  void Evaluate(Tensors in, Tensor& out) const {
    if (out.size() == 0) return;
    const AxisSplit from = SplitAround(in[0].shape(), axis), to = SplitAround(out.shape(), axis);
    const int64_t group_bits = GroupBits(), word_bits = 8 * ByteWidth(output_type);
    const Scratch<uint64_t> all(out.shape());
    for (int64_t lane = 0; lane < from.outer * from.inner; ++lane) {
      const Lane<const uint8_t> codes(in[0].values<uint8_t>(), from, lane);
      const Lane<uint64_t> words(all, to, lane);
      for (int64_t first = 0, bit = 0; first < from.extent; first += digits()) {
        uint64_t group = 0;
        for (int64_t i = std::min(first + digits(), from.extent); i-- > first;) {
          if (codes[i] >= base()) Fail(ErrorKind::kInvalid, "the code {} is not below {}", codes[i], base());
          group = group * base() + codes[i];
        }
        for (int64_t i = 0; i < group_bits; ++i, ++bit)
          words[bit / word_bits] |= (group >> i & 1) << bit % word_bits;
      }
    }
    all.RoundInto(out);
  }
};

// Unpack(words, number of codes).
struct Unpack : Packing {
  static constexpr OpInfo kInfo{
      .name = "Unpack", .min_operands = 2, .max_operands = 2, .shape_operands = {1}};

  TensorType Infer(Types in) const {
    const Dim count = AsSize(IntegerScalar(in[1], "the count"), "the count");
    Dims dims = in[0].dims();
    Dim& extent = dims[NormalizeAxis(axis, in[0].rank())] = Words(count, in[0].element);
    RequireShape(in[0], dims, "the words");
    extent = count;
    return {ElementType::kU8, dims};
  }

  void Evaluate(Tensors in, Tensor& out) const {
    if (out.size() == 0) return;
    const AxisSplit from = SplitAround(in[0].shape(), axis), to = SplitAround(out.shape(), axis);
    const int64_t group_bits = GroupBits(), word_bits = 8 * ByteWidth(in[0].element());
    const Wide<uint64_t> all(in[0]);
    for (int64_t lane = 0; lane < to.outer * to.inner; ++lane) {
      const Lane<const uint64_t> words(all, from, lane);
      const Lane<uint8_t> codes(out.mutable_values<uint8_t>(), to, lane);
      for (int64_t first = 0, bit = 0; first < to.extent; first += digits()) {
        uint64_t group = 0;
        for (int64_t i = 0; i < group_bits; ++i, ++bit)
          group |= (words[bit / word_bits] >> bit % word_bits & 1) << i;
        for (int64_t i = first; i < std::min(first + digits(), to.extent); ++i, group /= base())
          codes[i] = group % base();
      }
    }
  }
};

}  // namespace

void AddBitOps(OpList& list) { list.Add<BitCast, Pack, Unpack>(); }

}  // namespace tensorsan
