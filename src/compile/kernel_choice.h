#pragma once

#include <functional>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "compile/part.h"
#include "compile/target.h"
#include "ir/graph.h"
#include "kernels/epilogue.h"

namespace tensorsan {

// An operand that the kernel reads by the strides of its layout, from its first element.
struct InPlace {
  size_t operand;
};

using SharedKernel = std::shared_ptr<const kernels::Kernel>;

struct KernelChoice {
  // One of the step's operands, dense or in place, a constant of the kernel's own, or nothing.
  using Input = std::variant<std::monostate, size_t, InPlace, Tensor>;

  SharedKernel kernel;
  std::vector<Input> inputs;
  bool may_overwrite_input = false;  // The result may take the place of an input of its size.

  // If set, gives the kernel for a twin (compile/twins.h) on operands of the same types. The rest stays as it
  // is.
  std::function<SharedKernel(const SharedKernel& kernel, const Node& twin)> for_twin;
};

inline SharedKernel SameKernel(const SharedKernel& kernel, const Node& /*twin*/) { return kernel; }

// The step's first `count` operands.
std::vector<KernelChoice::Input> FirstOperands(size_t count);

// Nothing if the step has no tuned kernel. `workers` pack the weights.
std::optional<KernelChoice> ChooseKernel(const Node& node, std::span<const Part> parts, Target& target,
                                         kernels::Workers& workers);

// The families that ChooseKernel asks. Each may count on tensors that are not empty.
std::optional<KernelChoice> ChooseMatMul(const Node& node, std::span<const Part> parts, Target& target,
                                         kernels::Workers& workers);
std::optional<KernelChoice> ChooseConv(std::span<const Part> parts, Target& target,
                                       kernels::Workers& workers);
std::optional<KernelChoice> ChooseInteger(std::span<const Part> parts, Target& target,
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

// Likewise, for parts that follow others, whose results are `earlier`.
std::optional<kernels::Epilogue> TranslateInstructions(std::span<const Part> parts,
                                                       std::vector<kernels::Source> earlier,
                                                       std::vector<KernelChoice::Input>& inputs);

}  // namespace tensorsan
