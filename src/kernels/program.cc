#include "kernels/program.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>
#include <span>

#include "base/error.h"

namespace tensorsan::kernels {
namespace {

using Kind = Source::Kind;

// Slots 0 and 1 hold the gathered operands of the current instruction.
constexpr int kFirstResultSlot = 2;

size_t Arity(const Instruction& instruction) { return IsBinary(instruction.opcode) ? 2 : 1; }

std::span<const Source> Operands(const Instruction& instruction) {
  return {instruction.operands.data(), Arity(instruction)};
}

// The head counts as instruction -1.
bool IsResult(const Source& source) {
  return source.kind == Kind::kHead || source.kind == Kind::kInstruction;
}
int ResultIndex(const Source& source) { return source.kind == Kind::kHead ? -1 : source.index; }

bool IsResultBefore(const Source& source, size_t position) {
  return IsResult(source) && ResultIndex(source) == static_cast<int>(position) - 1;
}

// The number by which the instruction at `position` multiplies, or which it adds to, the result before it.
std::optional<float> ImmediateOperand(const Instruction& instruction, size_t position) {
  if (instruction.opcode != Opcode::kMul && instruction.opcode != Opcode::kAdd) return std::nullopt;
  const size_t side = instruction.operands[0].kind == Kind::kImmediate ? 0 : 1;
  const Source& number = instruction.operands[side];
  if (number.kind != Kind::kImmediate || !IsResultBefore(instruction.operands[1 - side], position))
    return std::nullopt;
  return number.immediate;
}

// Whether anything after `position` needs a result from before it.
bool IsBypassed(const std::vector<Instruction>& instructions, size_t position) {
  for (size_t i = position + 1; i < instructions.size(); ++i) {
    for (const Source& source : Operands(instructions[i])) {
      if (IsResult(source) && ResultIndex(source) < static_cast<int>(position)) return true;
    }
  }
  return false;
}

void Validate(const Epilogue& epilogue) {
  Expect(epilogue.instructions.size() <= kMaxInstructions, "an epilogue is too long");
  for (size_t i = 0; i < epilogue.instructions.size(); ++i) {
    for (const Source& source : Operands(epilogue.instructions[i])) {
      if (source.kind != Kind::kInput && source.kind != Kind::kInstruction) continue;
      const size_t limit = source.kind == Kind::kInput ? epilogue.input_shapes.size() : i;
      Expect(source.index >= 0 && source.index < limit, "an epilogue reads an operand that it does not have");
    }
  }
}

double CyclesPerVector(Opcode opcode) {
  using enum Opcode;
  constexpr std::array kSlow = {kSqrt, kReciprocal, kDiv,  kExp,      kLog, kErf, kTanh,
                                kSilu, kSigmoid,    kGelu, kGeluTanh, kSin, kCos};
  return std::find(kSlow.begin(), kSlow.end(), opcode) == kSlow.end() ? 3 : 12;
}

// Whether the rows of a tile can be read as one long row.
bool IsFlat(const MapOperand& operand, int64_t columns) {
  return operand.row_stride == (operand.splat ? 0 : columns);
}

void Expand(const MapOperand& from, int64_t rows, int64_t columns, float* to) {
  if (from.splat) {
    // Each row spills into the next, which then overwrites that. The gap between slots takes the last one's.
    for (int64_t r = 0; r < rows; ++r) {
      const float value = from.data[r * from.row_stride];
      for (int64_t c = 0; c < columns; c += 4) std::fill_n(to + r * columns + c, 4, value);
    }
  } else if (from.row_stride == 0) {
    std::copy_n(from.data, columns, to);
    for (int64_t done = columns; done < rows * columns; done *= 2) {
      std::copy_n(to, std::min(done, rows * columns - done), to + done);
    }
  } else {
    for (int64_t r = 0; r < rows; ++r)
      std::copy_n(from.data + r * from.row_stride, columns, to + r * columns);
  }
}

// One instruction that does the work of two, of which the second reads the first, at `position`.
std::optional<Instruction> Joined(const Instruction& first, const Instruction& second, int position) {
  const auto is_first = [&](const Source& source) {
    return source.kind == Kind::kInstruction && source.index == position;
  };
  if (!IsBinary(second.opcode) || is_first(second.operands[0]) == is_first(second.operands[1]))
    return std::nullopt;
  const Source& other = second.operands[is_first(second.operands[0]) ? 1 : 0];
  const Source& x = first.operands[0];
  if (first.opcode == Opcode::kSigmoid && second.opcode == Opcode::kMul) {
    const bool same = x.kind == other.kind && x.kind != Kind::kImmediate && x.index == other.index;
    return same ? std::optional(Instruction{Opcode::kSilu, {x}}) : std::nullopt;
  }
  const size_t factor = x.kind == Kind::kImmediate ? 0 : 1;
  if (first.opcode != Opcode::kMul || second.opcode != Opcode::kAdd || other.kind != Kind::kImmediate ||
      first.operands[factor].kind != Kind::kImmediate) {
    return std::nullopt;
  }
  return Instruction{
      Opcode::kAffine, {first.operands[1 - factor]}, first.operands[factor].immediate, other.immediate};
}

}  // namespace

std::vector<Extents> InputStrides(const Epilogue& epilogue, const Extents& shape) {
  std::vector<Extents> all;
  for (const Extents& input : epilogue.input_shapes) {
    const size_t index = all.size();
    Extents& strides = all.emplace_back(BroadcastStrides(input, shape));
    if (index >= epilogue.input_strides.size()) continue;
    const Extents& own = epilogue.input_strides[index];
    for (size_t i = 1; i <= std::min(own.size(), strides.size()); ++i) {
      if (strides[strides.size() - i] != 0) strides[strides.size() - i] = own[own.size() - i];
    }
  }
  return all;
}

Program::Program(const Loops& loops, const Epilogue& epilogue, const Extents& shape, const Layout& layout)
    : loops_(loops) {
  Validate(epilogue);
  if (ElementCount(shape) == 0) return;
  const size_t row_axes = shape.size() - layout.column_axes;
  const auto row_shape = std::span(shape).first(row_axes);
  rows_ = ElementCount(row_shape);
  columns_ = ElementCount(std::span(shape).subspan(row_axes));
  for (const Extents& strides : InputStrides(epilogue, shape)) {
    const StridedIndex rows(row_shape, strides);
    const bool constant =
        std::all_of(strides.begin() + row_axes, strides.end(), [](int64_t s) { return s == 0; });
    inputs_.push_back({layout.first_input + inputs_.size(), rows, constant && columns_ > 1});
  }

  const size_t taken = layout.with_finish ? TakeFinish(epilogue.instructions) : 0;
  for (Instruction instruction : std::span(epilogue.instructions).subspan(taken)) {
    for (Source& source : instruction.operands) {
      if (source.kind != Kind::kInstruction) continue;
      source.index -= static_cast<int>(taken);
      if (source.index < 0) source = {Kind::kHead};
    }
    steps_.push_back({instruction});
    cycles_per_element_ += CyclesPerVector(instruction.opcode) / static_cast<double>(loops.lanes);
  }
  JoinPairs();
  AssignSlots();
}

size_t Program::TakeFinish(const std::vector<Instruction>& instructions) {
  size_t taken = 0;
  while (taken < instructions.size() && !IsBypassed(instructions, taken) &&
         TryFinish(instructions[taken], taken)) {
    ++taken;
  }
  return taken;
}

// A Finish has a fixed order: bias, residual, clamp or hard swish, scale, shift.
bool Program::TryFinish(const Instruction& instruction, size_t position) {
  const auto& [first, second] = instruction.operands;
  if (const std::optional<float> number = ImmediateOperand(instruction, position)) {
    const bool scales = instruction.opcode == Opcode::kMul;
    if (finish_.affine && (scales || finish_.shift != 0 || !std::signbit(finish_.shift))) return false;
    (scales ? finish_.scale : finish_.shift) = *number;
    return finish_.affine = true;
  }
  if (finish_.clamp || finish_.hard_swish || finish_.affine) return false;
  if (instruction.opcode == Opcode::kHardSwish) return finish_.hard_swish = IsResultBefore(first, position);
  if (instruction.opcode == Opcode::kRelu || instruction.opcode == Opcode::kClip) {
    if (!IsResultBefore(first, position)) return false;
    const bool relu = instruction.opcode == Opcode::kRelu;
    finish_ = {.clamp = true,
               .low = relu ? 0 : instruction.alpha,
               .high = relu ? std::numeric_limits<float>::infinity() : instruction.beta};
    return true;
  }
  if (instruction.opcode != Opcode::kAdd || residual_ >= 0) return false;
  const Source& addend = IsResultBefore(first, position) ? second : first;
  if (addend.kind != Kind::kInput || !(IsResultBefore(first, position) || IsResultBefore(second, position))) {
    return false;
  }
  const Input& input = inputs_[addend.index];
  if (input.splat || !input.rows.is_linear()) return false;
  if (input.rows.step() == 0 && bias_ < 0) {
    bias_ = static_cast<int>(input.tensor);
  } else if (input.rows.step() == columns_ || rows_ == 1) {
    residual_ = static_cast<int>(input.tensor);
  } else {
    return false;
  }
  return true;
}

void Program::JoinPairs() {
  for (int i = 0; i + 1 < std::ssize(steps_); ++i) {
    const auto reads_it = [&](const Step& step) {
      return std::ranges::any_of(Operands(step.instruction), [&](const Source& source) {
        return source.kind == Kind::kInstruction && source.index == i;
      });
    };
    const std::optional<Instruction> joined = Joined(steps_[i].instruction, steps_[i + 1].instruction, i);
    if (!joined || std::any_of(steps_.begin() + i + 2, steps_.end(), reads_it)) continue;
    steps_[i].instruction = *joined;
    steps_.erase(steps_.begin() + i + 1);
    for (Step& step : steps_) {
      for (Source& source : step.instruction.operands) {
        if (source.kind == Kind::kInstruction && source.index > i) --source.index;
      }
    }
  }
}

// Slots are reused as soon as they are dead, so that a long chain stays in L1.
void Program::AssignSlots() {
  std::array<size_t, kMaxInstructions> last_use{};
  for (size_t i = 0; i < steps_.size(); ++i) {
    for (const Source& source : Operands(steps_[i].instruction)) {
      if (source.kind == Kind::kInstruction) last_use[source.index] = i;
    }
  }
  std::array<size_t, kMaxInstructions> busy_until{};
  for (size_t i = 0; i < steps_.size(); ++i) {
    const auto free =
        std::find_if(busy_until.begin(), busy_until.end(), [&](size_t use) { return use <= i; });
    *free = last_use[i];
    steps_[i].slot = kFirstResultSlot + static_cast<int>(free - busy_until.begin());
  }
}

Finish Program::BindFinish(const Call& call) const {
  Finish finish = finish_;
  if (bias_ >= 0) finish.bias = FloatInput(call, bias_);
  if (residual_ >= 0) finish.residual = FloatInput(call, residual_);
  return finish;
}

// Reads an input in place if its rows are evenly spaced and long enough to be worth a loop each, and else
// gathers it into `spare`.
MapOperand Program::ReadInput(const Call& call, const Input& input, Range rows, Range columns,
                              float* spare) const {
  const float* data = FloatInput(call, input.tensor) + (input.splat ? 0 : columns.begin);
  const int64_t width = columns.size();
  const int64_t step = input.rows.step();
  const auto view = [&](int64_t row) {
    return MapOperand{data + input.rows.Offset(row), step, input.splat || (width == 1 && step == 0)};
  };
  if (input.rows.is_linear() || input.rows.RunFrom(rows.begin) >= rows.size()) {
    const MapOperand whole = view(rows.begin);
    const bool narrow = width == columns_ && width < 4 * loops_.lanes && width % loops_.lanes != 0;
    if (!narrow || rows.size() == 1 || IsFlat(whole, width)) return whole;
  }
  for (int64_t row = rows.begin; row < rows.end;) {
    const int64_t run = std::min(input.rows.RunFrom(row), rows.end - row);
    Expand(view(row), run, width, spare + (row - rows.begin) * width);
    row += run;
  }
  return {spare, width};
}

void Program::ApplyToTile(const Call& call, Range rows, Range columns, Heads heads, float* slots) const {
  const int64_t width = columns.size();
  for (const Step& step : steps_) {
    const Instruction& instruction = step.instruction;
    const bool last = &step == &steps_.back();
    MapTile tile = {.output = last ? heads.data : slots + step.slot * kSlotElements,
                    .output_stride = last ? heads.stride : width,
                    .rows = rows.size(),
                    .columns = width,
                    .alpha = instruction.alpha,
                    .beta = instruction.beta};
    bool flat = tile.output_stride == width;
    for (size_t i = 0; i < Arity(instruction); ++i) {
      const Source& source = instruction.operands[i];
      MapOperand& operand = tile.operands[i];
      switch (source.kind) {
        case Kind::kHead:
          operand = {heads.data + source.index * kSlotElements, heads.stride};
          break;
        case Kind::kInput:
          operand = ReadInput(call, inputs_[source.index], rows, columns, slots + i * kSlotElements);
          break;
        case Kind::kInstruction:
          operand = {slots + steps_[source.index].slot * kSlotElements, width};
          break;
        case Kind::kImmediate:
          operand = {&source.immediate, 0, true};
          break;
      }
      flat = flat && IsFlat(operand, width);
    }
    if (flat) tile.columns *= std::exchange(tile.rows, 1);
    loops_.map[static_cast<size_t>(instruction.opcode)](tile);
  }
}

void Program::Apply(const Call& call, Range rows, Range columns, std::byte* scratch) const {
  if (steps_.empty()) return;
  const int64_t width = std::min(columns.size(), kTileElements);
  const int64_t height = kTileElements / width;
  for (int64_t row = rows.begin; row < rows.end; row += height) {
    for (int64_t column = columns.begin; column < columns.end; column += width) {
      ApplyToTile(call, {row, std::min(row + height, rows.end)},
                  {column, std::min(column + width, columns.end)},
                  {FloatOutput(call) + row * columns_ + column, columns_}, reinterpret_cast<float*>(scratch));
    }
  }
}

}  // namespace tensorsan::kernels
