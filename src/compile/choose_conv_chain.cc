#include <algorithm>

#include "compile/kernel_choice.h"
#include "kernels/conv.h"
#include "ops/convolution.h"
#include "passes/passes.h"

namespace tensorsan {
namespace {

static_assert(kMostChainLinks <= kernels::kMaxChainLinks);

// A link's own parts, whose operands are numbered as the link's are.
std::vector<Part> PartsOfLink(const Part& link) {
  if (!link.inner.empty()) return link.inner;
  Part conv = link;
  for (size_t i = 0; i < conv.operands.size(); ++i) conv.operands[i] = {link.operands[i].type, false, i};
  return {conv};
}

}  // namespace

bool IsConvChain(std::span<const Part> parts) {
  const auto is_link = [](const Part& part) {
    return (part.inner.empty() ? part : part.inner[0]).node->As<Conv>() != nullptr;
  };
  return parts.size() > 1 && std::ranges::all_of(parts, is_link);
}

std::optional<KernelChoice> ChooseConvChain(std::span<const Part> parts, Target& target,
                                            kernels::Workers& workers) {
  // A smaller tensor stays in L2 anyway.
  constexpr int64_t kLargeElements = 160 << 10;
  const auto is_large = [](const Part& part) { return ElementCount(part.ResultShape()) >= kLargeElements; };
  if (std::ranges::none_of(parts.first(parts.size() - 1), is_large)) return std::nullopt;

  KernelChoice chain;
  std::vector<kernels::ChainLink> links;
  for (size_t i = 0; i < parts.size(); ++i) {
    std::optional<KernelChoice> link = ChooseKernel(*parts[i].node, PartsOfLink(parts[i]), target, workers);
    if (!link) return std::nullopt;
    for (size_t input = 0; input < link->inputs.size(); ++input) {
      const size_t* position = std::get_if<size_t>(&link->inputs[input]);
      if (position == nullptr) return std::nullopt;
      const Part::Operand& operand = parts[i].operands[*position];
      const bool is_previous = i > 0 && input == 0;
      if (operand.from_part != is_previous || (is_previous && operand.index != i - 1)) return std::nullopt;
      if (!is_previous) chain.inputs.emplace_back(operand.index);
    }
    links.push_back({std::move(link->kernel), link->inputs.size() - 1});
  }
  chain.kernel = MakeConvChain(std::move(links));
  if (chain.kernel == nullptr) return std::nullopt;
  return chain;
}

}  // namespace tensorsan
