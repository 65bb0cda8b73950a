#include "sanitize/screen.h"

#include <algorithm>
#include <cmath>

#include "kernels/reduce.h"
#include "sanitize/mask.h"
#include "tensor/tiny.h"

namespace tensorsan {
namespace {

bool AnyHalfAbove(const Tensor& tensor, uint16_t infinity) {
  const std::span halves(reinterpret_cast<const uint16_t*>(tensor.data()), tensor.size());
  return std::ranges::any_of(halves, [&](uint16_t bits) { return (bits & 0x7fff) > infinity; });
}

bool HoldsNan(const Attribute& attribute) {
  if (const auto* number = std::get_if<float>(&attribute.value)) return std::isnan(*number);
  const auto* tensor = std::get_if<Tensor>(&attribute.value);
  if (tensor == nullptr) return false;
  const bool found = tensorsan::HoldsNan(*tensor);
  tensor->ReleasePages();
  return found;
}

}  // namespace

bool HoldsNan(const Tensor& tensor) {
  switch (tensor.element()) {
    case ElementType::kF32:
      return kernels::HasNan(kernels::AvailableIsas().front(), tensor.data(), tensor.size());
    case ElementType::kF64:
      return std::ranges::any_of(tensor.values<double>(), [](double value) { return std::isnan(value); });
    case ElementType::kF16:
      return AnyHalfAbove(tensor, 0x7c00);
    case ElementType::kBF16:
      return AnyHalfAbove(tensor, 0x7f80);
    default:
      return IsFloat(tensor.element()) && std::ranges::any_of(tensor.bytes(), [&](char byte) {
               return std::isnan(DecodeTinyFloat(tensor.element(), byte));
             });
  }
}

bool HoldsNonFinite(const Tensor& tensor) {
  if (tensor.element() != ElementType::kF32) return HoldsNan(tensor) || Mask::OfInfinity(tensor);
  return kernels::HasNonFinite(kernels::AvailableIsas().front(), tensor.data(), tensor.size());
}

bool HoldsNan(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node* node) {
    return std::ranges::any_of(node->op().attributes(),
                               [](const Attribute& each) { return HoldsNan(each); }) ||
           std::ranges::any_of(node->regions(), [](const auto& region) { return HoldsNan(*region); });
  });
}

}  // namespace tensorsan
