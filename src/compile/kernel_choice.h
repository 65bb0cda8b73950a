#pragma once

#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "compile/layout.h"
#include "compile/target.h"
#include "ir/graph.h"
#include "kernels/epilogue.h"

namespace tensorsan {

// A node with all its shapes known. A step has one part, or one for each node in the region of a Fused.
struct Part {
  struct Operand {
    TensorType type;
    bool from_part = false;  // `index` is that of an earlier part, or else of one of the step's operands.
    size_t index = 0;
    std::optional<Layout> layout;  // Absent if it is dense.

    // Its strides, if it is not dense but its rows are, and they are long enough to read where they lie.
    std::optional<std::vector<int64_t>> StridesWithDenseRows() const;
  };

  const Node* node = nullptr;
  std::vector<Operand> operands;
  std::vector<TensorType> results;
  double flops = 0;
  std::vector<Part> inner;  // The parts of a Fused within a Fused.

  std::vector<TensorType> OperandTypes() const;
  bool Has(size_t operand) const { return operand < operands.size() && operands[operand].type; }
  Shape ShapeOf(size_t operand) const { return *operands[operand].type.StaticShape(); }
  Shape ResultShape(size_t result = 0) const { return *results[result].StaticShape(); }

  // Absent unless the operand's value is known while binding.
  Tensor Known(size_t operand) const { return Has(operand) ? operands[operand].type.constant : Tensor(); }

  // A constant of the graph, as opposed to one of this binding: only that may be packed for good.
  Tensor StoredWeight(size_t operand) const;
};

// Whether a type with a static shape has no elements.
bool IsEmpty(const TensorType& type);

// An operand that the kernel reads by the strides of its layout, from its first element.
struct InPlace {
  size_t operand;
};

struct KernelChoice {
  // One of the step's operands, dense or in place, a constant of the kernel's own, or nothing.
  using Input = std::variant<std::monostate, size_t, InPlace, Tensor>;

  kernels::KernelPtr kernel;
  std::vector<Input> inputs;
  bool may_overwrite_input = false;  // The result may take the place of an input of its size.
};

// The step's first `count` operands.
std::vector<KernelChoice::Input> FirstOperands(size_t count);

// Nothing if the step has no tuned kernel. `workers` pack the weights.
std::optional<KernelChoice> ChooseKernel(std::span<const Part> parts, Target& target,
                                         kernels::Workers& workers);

// The families that ChooseKernel asks. Each may count on tensors that are not empty.
std::optional<KernelChoice> ChooseMatMul(std::span<const Part> parts, Target& target,
                                         kernels::Workers& workers);
std::optional<KernelChoice> ChooseConv(std::span<const Part> parts, Target& target,
                                       kernels::Workers& workers);
bool IsConvChain(std::span<const Part> parts);
std::optional<KernelChoice> ChooseConvChain(std::span<const Part> parts, Target& target,
                                            kernels::Workers& workers);
std::optional<KernelChoice> ChooseRecurrent(const Part& part, Target& target, kernels::Workers& workers);
std::optional<KernelChoice> ChooseResize(const Part& part, kernels::Isa isa);
std::optional<KernelChoice> ChooseAttention(std::span<const Part> parts, kernels::Isa isa);
std::optional<KernelChoice> ChooseElementwise(std::span<const Part> parts, kernels::Isa isa);
std::optional<KernelChoice> ChooseDiscrete(const Part& part);
std::optional<KernelChoice> ChooseRotary(const Part& part, kernels::Isa isa);
std::optional<KernelChoice> ChooseReduction(const Part& part, kernels::Isa isa);
std::optional<KernelChoice> ChooseMovement(const Part& part, kernels::Isa isa);

// Translates the parts, and appends what they read to `inputs`. If the first is the `head`, a matmul or a
// convolution, then only its bias is translated.
std::optional<kernels::Epilogue> TranslateEpilogue(std::span<const Part> parts, bool head,
                                                   std::vector<KernelChoice::Input>& inputs);

}  // namespace tensorsan
