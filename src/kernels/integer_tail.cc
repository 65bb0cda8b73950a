#include "kernels/integer_tail.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/float_flags.h"

namespace tensorsan::kernels {
namespace {

// As in QuantizeLinear's rule.
constexpr int kMostCodesOfACollapse = 3;

constexpr float kNever = std::numeric_limits<float>::infinity();

int32_t LowestCode(const Coding& coding) { return coding.is_signed ? -128 : 0; }

template <typename T>
bool IsVaried(const T* values, int64_t rows, int64_t columns, int64_t stride) {
  std::array<T, kMostCodesOfACollapse> seen;
  seen.fill(values[0]);
  size_t count = 1;
  for (int64_t row = 0; row < rows; ++row) {
    for (const T value : std::span(values + row * stride, columns)) {
      if (std::ranges::count(seen, value) > 0) continue;
      if (count == seen.size()) return true;
      seen[count++] = value;
    }
  }
  return false;
}

// The bounds of a last Relu or Clip, if the encoding, which clamps anyway, can take its place.
std::optional<std::pair<float, float>> AbsorbedBounds(const CodedEpilogue& epilogue) {
  const std::vector<Instruction>& instructions = epilogue.floats.instructions;
  if (!epilogue.encoded || instructions.empty()) return std::nullopt;
  const Instruction& last = instructions.back();
  const Source& source = last.operands[0];
  const auto before = static_cast<int>(instructions.size()) - 2;
  const bool follows = before < 0 ? source.kind == Source::Kind::kHead && source.index == 0
                                  : source.kind == Source::Kind::kInstruction && source.index == before;
  if (!follows || (last.opcode != Opcode::kRelu && last.opcode != Opcode::kClip)) return std::nullopt;
  const auto [low, high] =
      last.opcode == Opcode::kRelu ? std::pair(0.0F, kNever) : std::pair(last.alpha, last.beta);
  if (!std::islessequal(low, 0) || !std::isgreaterequal(high, 0))
    return std::nullopt;  // Every coding has zero.
  return std::pair(low, high);
}

Epilogue FloatsOf(const CodedEpilogue& epilogue) {
  Epilogue floats = epilogue.floats;
  if (AbsorbedBounds(epilogue)) floats.instructions.pop_back();
  return floats;
}

std::optional<Encoding> LastEncoding(const CodedEpilogue& epilogue) {
  if (!epilogue.encoded) return std::nullopt;
  Encoding encoding = EncodingOf(*epilogue.encoded);
  const auto [low, high] = AbsorbedBounds(epilogue).value_or(std::pair(-kNever, kNever));
  encoding.lowest = std::max(encoding.lowest, low);
  encoding.highest = std::min(encoding.highest, high);
  if (low >= encoding.alarm_below) encoding.alarm_below = -kNever;
  if (high <= encoding.alarm_above) encoding.alarm_above = kNever;
  return encoding;
}

Program::Layout LayoutOf(const CodedEpilogue& epilogue, const Extents& shape, bool has_product) {
  if (has_product) return {.first_input = kIntegerInputs + epilogue.decoded.size()};
  return {.first_input = epilogue.decoded.size(),
          .column_axes = ColumnAxes(shape, InputStrides(epilogue.floats, shape))};
}

std::optional<Encoding> EncodingIfAny(const std::optional<Coding>& coding) {
  return coding ? std::optional(EncodingOf(*coding)) : std::nullopt;
}

std::optional<CodeSum> AsCodeSum(const CodedEpilogue& epilogue) {
  if (!epilogue.product_rounding || !epilogue.encoded || epilogue.decoded.size() != 1) return std::nullopt;
  const std::vector<Instruction> instructions = FloatsOf(epilogue).instructions;
  if (instructions.size() != 1 || instructions[0].opcode != Opcode::kAdd) return std::nullopt;
  const auto& [a, b] = instructions[0].operands;
  if (a.kind != Source::Kind::kHead || b.kind != a.kind || a.index == b.index) return std::nullopt;
  const Coding& addend = epilogue.decoded[0];
  return CodeSum{EncodingOf(*epilogue.product_rounding), addend.scale, addend.zero, FlipOf(addend.is_signed),
                 *LastEncoding(epilogue)};
}

}  // namespace

const IntegerLoops& IntegerLoopsFor(Isa isa) {
  LoopsFor(isa);
#if defined(__x86_64__)
  if (isa == Isa::kAvx512) return kAvx512IntegerLoops;
  if (isa == Isa::kAvx2) return kAvx2IntegerLoops;
#elif defined(__aarch64__)
  if (isa == Isa::kNeon) return kNeonIntegerLoops;
#endif
  return kPortableIntegerLoops;
}

bool HasVnni([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  if (isa == Isa::kAvx512) return __builtin_cpu_supports("avx512vnni");
  if (isa == Isa::kAvx2) return __builtin_cpu_supports("avxvnni");
#endif
  return false;
}

Encoding EncodingOf(const Coding& coding) {
  const auto lowest = static_cast<float>(LowestCode(coding) - coding.zero);
  const float highest = lowest + 255;
  // Quantisers drop a Relu or a Relu6 whose bounds are the ends of the range.
  const bool is_relu = lowest == 0;
  const bool is_relu6 = is_relu && std::abs(highest * coding.scale - 6) < coding.scale;
  return {.scale = coding.scale,
          .reciprocal = 1 / coding.scale,
          .zero = coding.zero,
          .lowest = lowest * coding.scale,
          .highest = highest * coding.scale,
          .alarm_below = is_relu ? -kNever : (lowest - 0.99F) * coding.scale,
          .alarm_above = is_relu6 ? kNever : (highest + 0.99F) * coding.scale};
}

void ScreenCollapse(const uint8_t* codes, int64_t count, int32_t zero, const float* floats) {
  if (count == 0 || IsVaried(codes, 1, count, 0)) return;
  int lost = 0;
  for (int64_t i = 0; i < count && lost < kMostCodesOfACollapse; ++i)
    lost += codes[i] == static_cast<uint8_t>(zero) && (floats == nullptr || floats[i] != 0) ? 1 : 0;
  if (lost == kMostCodesOfACollapse) RaiseFaultFlags(FE_OVERFLOW);
}

IntegerTail::IntegerTail(Isa isa, const CodedEpilogue& epilogue, const Extents& shape, bool has_product)
    : float_loops_(LoopsFor(isa)),
      loops_(IntegerLoopsFor(isa)),
      has_product_(has_product),
      product_rounding_(EncodingIfAny(epilogue.product_rounding)),
      decoded_(epilogue.decoded),
      encoded_(LastEncoding(epilogue)),
      only_encodes_(!has_product && decoded_.empty() && epilogue.floats.instructions.empty()),
      is_direct_(has_product && encoded_ && !product_rounding_ && decoded_.empty() &&
                 FloatsOf(epilogue).instructions.empty()),
      program_(float_loops_, FloatsOf(epilogue), shape, LayoutOf(epilogue, shape, has_product)),
      sum_(AsCodeSum(epilogue)) {
  Expect(decoded_.size() <= kMaxDecodedInputs, "an epilogue decodes too many inputs");
}

double IntegerTail::cycles_per_element() const {
  const size_t passes = decoded_.size() + (product_rounding_ ? 2 : 0) + (encoded_ ? 2 : 1);
  return program_.cycles_per_element() + 2 * static_cast<double>(passes) / static_cast<double>(loops_.lanes);
}

void IntegerTail::Apply(const Call& call, Range rows, Range columns, int64_t stride, std::byte* scratch,
                        Notes& notes) const {
  auto* const heads = reinterpret_cast<float*>(scratch);
  const int64_t offset = rows.begin * this->columns() + columns.begin;
  const Block block = {rows.size(), columns.size(), stride, this->columns()};
  if (sum_) return ApplySum(*sum_, call, block, offset, heads, notes);
  bool alarm = false;
  if (product_rounding_) {
    alarm = loops_.round_to_codes(*product_rounding_, block, heads);
    if (!notes.product_is_varied && IsVaried(heads, block.rows, block.columns, stride))
      notes.product_is_varied = true;
  }
  for (size_t i = 0; i < decoded_.size(); ++i) {
    const auto* codes =
        static_cast<const uint8_t*>(call.inputs[(has_product_ ? kIntegerInputs : size_t{0}) + i]);
    loops_.decode(decoded_[i].scale, decoded_[i].zero, FlipOf(decoded_[i].is_signed), block, codes + offset,
                  heads + (i + (has_product_ ? 1 : 0)) * Program::kSlotElements);
  }
  program_.ApplyToTile(call, rows, columns, {heads, stride},
                       heads + (kMaxDecodedInputs + 1) * Program::kSlotElements);
  if (encoded_) {
    // After a product, which way a tie falls is rounding noise.
    const auto encode = has_product_ ? loops_.encode_quickly : loops_.encode;
    alarm |= encode(*encoded_, block, only_encodes_ ? FloatInput(call, 0) + offset : heads,
                    static_cast<uint8_t*>(call.outputs[0]) + offset);
  } else {
    float_loops_.copy_rows(scratch, stride, block.rows, block.columns,
                           reinterpret_cast<std::byte*>(FloatOutput(call) + offset), block.code_stride);
  }
  if (alarm) RaiseFaultFlags(FE_OVERFLOW);
}

void IntegerTail::ApplySum(const CodeSum& sum, const Call& call, const Block& block, int64_t offset,
                           float* product, Notes& notes) const {
  const auto* addend = static_cast<const uint8_t*>(call.inputs[kIntegerInputs]) + offset;
  if (loops_.encode_sum(sum, block, product, addend, static_cast<uint8_t*>(call.outputs[0]) + offset))
    RaiseFaultFlags(FE_OVERFLOW);
  if (notes.product_is_varied) return;
  loops_.round_to_codes(sum.product, block, product);
  if (IsVaried(product, block.rows, block.columns, block.float_stride)) notes.product_is_varied = true;
}

CodeTarget IntegerTail::TargetAt(const Call& call, int64_t row, int64_t column, bool& alarm) const {
  return {&encoded_.value(), static_cast<uint8_t*>(call.outputs[0]) + row * columns() + column, columns(),
          &alarm};
}

void IntegerTail::Prefetch(const Call& call, Range rows, int64_t column) const {
  if (!encoded_) return;
  const auto* output = static_cast<const uint8_t*>(call.outputs[0]);
  const auto* addend = sum_ ? static_cast<const uint8_t*>(call.inputs[kIntegerInputs]) : output;
  const int64_t stride = columns();
  for (int64_t at = rows.begin * stride + column; at < rows.end * stride; at += stride) {
    __builtin_prefetch(output + at, 1);
    __builtin_prefetch(addend + at);
  }
}

void IntegerTail::Finish(const Call& call, const Notes& notes) const {
  const int64_t count = rows() * columns();
  if (product_rounding_ && !notes.product_is_varied && count >= kMostCodesOfACollapse)
    RaiseFaultFlags(FE_OVERFLOW);
  if (!encoded_) return;
  ScreenCollapse(static_cast<const uint8_t*>(call.outputs[0]), count, encoded_->zero,
                 only_encodes_ ? FloatInput(call, 0) : nullptr);
}

}  // namespace tensorsan::kernels
