#include <algorithm>
#include <cmath>
#include <limits>

#include "compile/kernel_choice.h"
#include "kernels/rounding.h"
#include "ops/elementwise.h"
#include "ops/rounding.h"
#include "passes/passes.h"

namespace tensorsan {
namespace {

using kernels::Instruction;
using kernels::Opcode;
using kernels::Source;

static_assert(kMostEpilogueNodes + 1 <= kernels::kMaxInstructions, "a convolution's bias takes one more");

constexpr float kInfinity = std::numeric_limits<float>::infinity();

constexpr std::pair<const OpInfo*, Opcode> kPlainOpcodes[] = {
    {&Neg::kInfo, Opcode::kNeg},
    {&Abs::kInfo, Opcode::kAbs},
    {&Sqrt::kInfo, Opcode::kSqrt},
    {&Reciprocal::kInfo, Opcode::kReciprocal},
    {&Exp::kInfo, Opcode::kExp},
    {&Log::kInfo, Opcode::kLog},
    {&Erf::kInfo, Opcode::kErf},
    {&Sin::kInfo, Opcode::kSin},
    {&Cos::kInfo, Opcode::kCos},
    {&Tanh::kInfo, Opcode::kTanh},
    {&Sigmoid::kInfo, Opcode::kSigmoid},
    {&Relu::kInfo, Opcode::kRelu},
    {&HardSwish::kInfo, Opcode::kHardSwish},
    {&Add::kInfo, Opcode::kAdd},
    {&Sub::kInfo, Opcode::kSub},
    {&Mul::kInfo, Opcode::kMul},
    {&Div::kInfo, Opcode::kDiv},
    {&Maximum::kInfo, Opcode::kMax},
    {&Minimum::kInfo, Opcode::kMin},
    {&PRelu::kInfo, Opcode::kPRelu},
};

size_t Arity(Opcode opcode) { return opcode >= Opcode::kAdd ? 2 : 1; }

std::optional<Instruction> ClipInstruction(const Part& part) {
  if ((part.Has(1) && !part.Known(1)) || (part.Has(2) && !part.Known(2))) return std::nullopt;
  const float low = part.Has(1) ? part.Known(1).values<float>()[0] : -kInfinity;
  const float high = part.Has(2) ? part.Known(2).values<float>()[0] : kInfinity;
  if (!std::islessequal(low, high)) return std::nullopt;
  return Instruction{.opcode = Opcode::kClip, .alpha = low, .beta = high};
}

std::optional<Instruction> InstructionOf(const Part& part) {
  const Node& node = *part.node;
  for (const auto& [info, opcode] : kPlainOpcodes) {
    if (info == &node.op().info() && part.operands.size() == Arity(opcode)) return Instruction{opcode};
  }
  if (const auto* op = node.As<LeakyRelu>())
    return Instruction{.opcode = Opcode::kLeakyRelu, .alpha = op->alpha};
  if (const auto* op = node.As<HardSigmoid>()) {
    return Instruction{.opcode = Opcode::kHardSigmoid, .alpha = op->alpha, .beta = op->beta};
  }
  if (const auto* op = node.As<Gelu>()) {
    return Instruction{op->approximate == Gelu::Approximate::kTanh ? Opcode::kGeluTanh : Opcode::kGelu};
  }
  return node.As<Clip>() != nullptr ? ClipInstruction(part) : std::nullopt;
}

class Translator {
 public:
  explicit Translator(std::vector<KernelChoice::Input>& inputs, std::vector<Source> earlier = {})
      : inputs_(inputs), first_input_(inputs.size()), results_(std::move(earlier)) {}

  void AddHead(const Part& head) {
    results_.push_back({Source::Kind::kHead});
    if (head.Has(2)) results_[0] = Append({Opcode::kAdd, {results_[0], SourceOf(head.operands[2])}});
  }

  bool AddPart(const Part& part) {
    std::optional<Instruction> instruction = InstructionOf(part);
    if (!instruction || epilogue_.instructions.size() == kernels::kMaxInstructions) return false;
    for (size_t i = 0; i < Arity(instruction->opcode); ++i)
      instruction->operands[i] = SourceOf(part.operands[i]);
    results_.push_back(Append(*instruction));
    return true;
  }

  kernels::Epilogue Take() { return std::move(epilogue_); }

 private:
  Source Append(const Instruction& instruction) {
    epilogue_.instructions.push_back(instruction);
    return {Source::Kind::kInstruction, static_cast<int>(epilogue_.instructions.size() - 1)};
  }

  Source SourceOf(const Part::Operand& operand) {
    if (operand.from_part) return results_[operand.index];
    const Tensor& known = operand.type.constant;
    if (known && known.size() == 1)
      return {.kind = Source::Kind::kImmediate, .immediate = known.values<float>()[0]};
    size_t position = first_input_;
    while (position < inputs_.size() && std::get<size_t>(inputs_[position]) != operand.index) ++position;
    if (position == inputs_.size()) {
      inputs_.emplace_back(operand.index);
      epilogue_.input_shapes.push_back(*operand.type.StaticShape());
    }
    return {Source::Kind::kInput, static_cast<int>(position - first_input_)};
  }

  std::vector<KernelChoice::Input>& inputs_;
  size_t first_input_;
  kernels::Epilogue epilogue_;
  std::vector<Source> results_;  // One for each part.
};

void ReadInPlace(std::span<const Part> parts, std::vector<KernelChoice::Input>& inputs,
                 kernels::Epilogue& epilogue) {
  for (const Part& part : parts) {
    for (const Part::Operand& operand : part.operands) {
      if (!operand.layout) continue;
      const auto input = std::ranges::find_if(inputs, [&](const KernelChoice::Input& each) {
        return std::holds_alternative<size_t>(each) && std::get<size_t>(each) == operand.index;
      });
      // An operand that was expanded along its rows is one value for each.
      const bool repeats = operand.layout->runs().back().stride == 0;
      const auto strides =
          repeats ? operand.layout->StridesFor(*operand.type.StaticShape()) : operand.StridesWithDenseRows();
      if (input == inputs.end() || !strides) continue;
      *input = InPlace{operand.index};
      epilogue.input_strides.resize(inputs.size());
      epilogue.input_strides[input - inputs.begin()] = *strides;
    }
  }
}

}  // namespace

std::optional<kernels::Epilogue> TranslateEpilogue(std::span<const Part> parts, bool head,
                                                   std::vector<KernelChoice::Input>& inputs) {
  Translator translator(inputs);
  if (head) translator.AddHead(parts.front());
  for (const Part& part : parts.subspan(head ? 1 : 0)) {
    if (!translator.AddPart(part)) return std::nullopt;
  }
  return translator.Take();
}

std::optional<kernels::Epilogue> TranslateInstructions(std::span<const Part> parts,
                                                       std::vector<Source> earlier,
                                                       std::vector<KernelChoice::Input>& inputs) {
  Translator translator(inputs, std::move(earlier));
  for (const Part& part : parts) {
    if (part.results[0].element != ElementType::kF32 || !translator.AddPart(part)) return std::nullopt;
  }
  return translator.Take();
}

std::optional<KernelChoice> ChooseElementwise(std::span<const Part> parts, kernels::Isa isa) {
  if (const auto* op = parts[0].node->As<RoundTo>(); op != nullptr && op->dropped_bits() > 0) {
    const kernels::NarrowFormat format{op->dropped_bits(), op->least_normal(),
                                       static_cast<float>(LargestFinite(op->to)), op->clamp};
    return KernelChoice{MakeRounding(isa, ElementCount(parts[0].ResultShape()), format), FirstOperands(1),
                        true};
  }
  KernelChoice choice{.may_overwrite_input = true};
  std::optional<kernels::Epilogue> epilogue = TranslateEpilogue(parts, false, choice.inputs);
  if (!epilogue) return std::nullopt;
  ReadInPlace(parts, choice.inputs, *epilogue);
  choice.kernel = kernels::MakeElementwise(isa, parts.back().ResultShape(), *epilogue);
  return choice;
}

}  // namespace tensorsan
