#include <algorithm>

#include "compile/kernel_choice.h"
#include "kernels/recurrent.h"
#include "ops/recurrent.h"

namespace tensorsan {
namespace {

using kernels::Cell;
using kernels::RecurrentOperand;

constexpr size_t kPeepholes = 7;

bool HasActivations(const RecurrentAttributes& op, std::initializer_list<std::string_view> defaults) {
  for (size_t i = 0; i < op.activations.size(); ++i) {
    if (op.activations[i] != defaults.begin()[i % defaults.size()]) return false;
  }
  return true;
}

std::optional<KernelChoice> Choose(const RecurrentAttributes& op, Cell cell, const Part& part, Target& target,
                                   kernels::Workers& workers) {
  using enum RecurrentOperand;
  if (op.clip || part.operands[kSequence].type.element != ElementType::kF32) return std::nullopt;
  const ElementType length = part.Has(kLengths) ? part.operands[kLengths].type.element : ElementType::kI32;
  if (length != ElementType::kI32 && length != ElementType::kI64) return std::nullopt;
  const Shape x = part.ShapeOf(kSequence);
  if (ElementCount(x) == 0) return std::nullopt;
  for (const RecurrentOperand operand : {kInputWeights, kHiddenWeights, kGateBias}) {
    if (part.Has(operand) && !part.StoredWeight(operand)) return std::nullopt;
  }

  const kernels::RecurrentShape shape = {.cell = cell,
                                         .inputs = x[2],
                                         .hidden = part.ShapeOf(kHiddenWeights)[2],
                                         .directions = op.direction_count(),
                                         .reverse = op.direction == RecurrentAttributes::Direction::kReverse,
                                         .steps = x[op.layout ? 1 : 0],
                                         .batch = x[op.layout ? 0 : 1],
                                         .batch_first = op.layout,
                                         .length_bytes = static_cast<int>(ByteWidth(length))};
  const auto packed = [&](RecurrentOperand operand) {
    const Tensor weight = part.StoredWeight(operand);
    const auto pack = [&] {
      return PackRecurrentWeights(target.isa(), shape, operand, weight.stored_data(), workers);
    };
    constexpr int64_t kFamily = -1;  // No other kernel's form starts with this.
    return weight ? target.Packed(weight,
                                  {kFamily, static_cast<int64_t>(cell), static_cast<int64_t>(operand)}, pack)
                  : pack();
  };
  KernelChoice choice{
      MakeRecurrent(target.isa(), shape, {packed(kInputWeights), packed(kHiddenWeights), packed(kGateBias)})};
  for (const size_t operand : {kSequence, kLengths, kInitialHidden, kInitialCell}) {
    choice.inputs.push_back(part.Has(operand) ? KernelChoice::Input(operand) : KernelChoice::Input());
  }
  return choice;
}

}  // namespace

std::optional<KernelChoice> ChooseRecurrent(const Part& part, Target& target, kernels::Workers& workers) {
  const Node& node = *part.node;
  if (const auto* op = node.As<LSTM>()) {
    if (op->input_forget || part.Has(kPeepholes) || !HasActivations(*op, {"Sigmoid", "Tanh", "Tanh"}))
      return std::nullopt;
    return Choose(*op, Cell::kLstm, part, target, workers);
  }
  if (const auto* op = node.As<GRU>(); op != nullptr && HasActivations(*op, {"Sigmoid", "Tanh"})) {
    return Choose(*op, op->linear_before_reset ? Cell::kGruLinearFirst : Cell::kGru, part, target, workers);
  }
  if (const auto* op = node.As<RNN>(); op != nullptr && HasActivations(*op, {"Tanh"})) {
    return Choose(*op, Cell::kRnn, part, target, workers);
  }
  return std::nullopt;
}

}  // namespace tensorsan
