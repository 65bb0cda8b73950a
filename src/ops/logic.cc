#include "ops/logic.h"

#include <array>

#include "ops/strided.h"
#include "tensor/strings.h"

namespace tensorsan {

void Equal::Evaluate(Tensors in, Tensor& out) const {
  if (!HoldsStrings(in[0])) return Elementwise::Evaluate(in, out);
  const Tensor a = Broadcasted(in[0], out.shape(), ElementType::kString);
  const Tensor b = Broadcasted(in[1], out.shape(), ElementType::kString);
  for (int64_t i = 0; i < out.size(); ++i) out.mutable_values<bool>()[i] = StringAt(a, i) == StringAt(b, i);
}

std::optional<Dim> Equal::Contents(const Dims& x) {
  if (x[0] == x[1]) return 1;
  return Conflict(x[0], x[1]) || IsNegative(x[0] - x[1]) || IsNegative(x[1] - x[0]) ? 0 : Dim::Unknown();
}

std::optional<Dim> Less::Contents(const Dims& x) {
  const Dim difference = x[0] - x[1];
  if (IsNegative(difference)) return 1;
  return difference.IsNonNegative() ? 0 : Dim::Unknown();
}

void IsInf::Describe(AttributeVisitor& attributes) {
  attributes("detect_negative", detect_negative);
  attributes("detect_positive", detect_positive);
}

void BitShift::Describe(AttributeVisitor& attributes) {
  attributes.Required("direction", direction);
  Require(direction == "LEFT" || direction == "RIGHT", "the direction must be LEFT or RIGHT, not {}",
          Quoted(direction));
}

void BitShift::Evaluate(Tensors in, Tensor& out) const {
  const bool left = direction == "LEFT";
  const bool is_signed = IsSignedInteger(out.element());
  MapBlocks(in, ElementType::kU64, ElementType::kU64, out, [&](MapBlock block) {
    for (int64_t i = 0; i < block.count; ++i) {
      const uint64_t bits = block.in<uint64_t>(0)[i];
      const uint64_t count = block.in<uint64_t>(1)[i];
      uint64_t& result = block.out<uint64_t>()[i];
      if (!left && is_signed) {
        result = static_cast<int64_t>(bits) >> std::min<uint64_t>(count, 63);
      } else if (count >= 64) {
        result = 0;
      } else {
        result = left ? bits << count : bits >> count;
      }
    }
  });
}

TensorType Where::Infer(Types in) const {
  RequireElement(in[0], Accepts::kBools, "the condition");
  RequireSameElement(in[1], in[2]);
  TensorType result{in[1].element,
                    BroadcastShapes(BroadcastShapes(in[0].dims(), in[1].dims()), in[2].dims())};
  return MapContents(std::move(result), in, [](const Dims& x) -> std::optional<Dim> {
    if (x[0].is_constant()) return x[0] == 0 ? x[2] : x[1];
    return x[1] == x[2] ? x[1] : Dim::UnknownInteger();
  });
}

void Where::Evaluate(Tensors in, Tensor& out) const {
  StridedReader conditions = StridedReader::Broadcasting(in[0], out.shape());
  StridedReader if_true = StridedReader::Broadcasting(in[1], out.shape());
  StridedReader if_false = StridedReader::Broadcasting(in[2], out.shape());
  WithSameWidth(out.element(), [&]<typename Word>(Word) {
    constexpr int64_t kBlock = 512;
    std::array<uint8_t, kBlock> condition;
    std::array<Word, kBlock> other;
    for (int64_t first = 0; first < out.size(); first += kBlock) {
      const int64_t count = std::min(kBlock, out.size() - first);
      Word* chosen = reinterpret_cast<Word*>(out.mutable_data()) + first;
      conditions.Read(ElementType::kBool, condition.data(), count);
      if_true.Read(out.element(), chosen, count);
      if_false.Read(out.element(), other.data(), count);
      for (int64_t i = 0; i < count; ++i) chosen[i] = condition[i] != 0 ? chosen[i] : other[i];
    }
  });
}

void AddLogicOps(OpList& list) {
  list.Add<Equal, Less, Greater, LessOrEqual, GreaterOrEqual, IsNaN, IsInf, Not, And, Or, Xor, BitwiseNot,
           BitwiseAnd, BitwiseOr, BitwiseXor, BitShift, Where>();
}

}  // namespace tensorsan
