#include "compile/twins.h"

#include <algorithm>
#include <unordered_map>

namespace tensorsan {
namespace {

// Attributes are not hashed, so this bounds the comparisons of nodes that differ only in those.
constexpr size_t kMostCandidates = 8;

// A value that is known without being a Constant may differ between twins, as any other does.
const Tensor* ConstantOf(const Value* value) {
  const Node* node = value != nullptr ? value->ProducerIf<Constant>() : nullptr;
  return node != nullptr ? &node->As<Constant>()->value : nullptr;
}

bool ContentsMatter(const Node& node, size_t operand) {
  return ConstantOf(node.operand(operand))->size() <= kMaxContents ||
         node.op().info().shape_operands.Contains(operand);
}

size_t Hash(const Node& node) {
  size_t hash = std::hash<const void*>()(&node.op().info());
  const auto mix = [&](size_t value) { hash = hash * 1000003 + value; };
  for (size_t i = 0; i < node.operands().size(); ++i) {
    const Tensor* constant = ConstantOf(node.operand(i));
    mix(constant == nullptr       ? 0
        : ContentsMatter(node, i) ? std::hash<std::string_view>()(constant->bytes())
                                  : constant->size());
  }
  for (const auto& region : node.regions()) mix(region->node_id_limit());
  return hash;
}

bool HaveOneBody(const Node& a, const Node& b) {
  if (a.operands().size() != b.operands().size() || a.results().size() != b.results().size() ||
      !Identical(a.op(), b.op()))
    return false;
  const auto id_of = [](const Value* value) { return value != nullptr ? value->id() + 1 : 0; };
  const auto same_place = [&](const Node* x, const Node* y) {
    return HaveOneBody(*x, *y) && std::ranges::equal(x->operands(), y->operands(), {}, id_of, id_of) &&
           std::ranges::equal(x->results(), y->results(), {}, id_of, id_of);
  };
  return std::ranges::equal(a.regions(), b.regions(), [&](const auto& x, const auto& y) {
    return std::ranges::equal(x->arguments(), y->arguments(), {}, id_of, id_of) &&
           std::ranges::equal(x->nodes(), y->nodes(), same_place);
  });
}

bool AreTwins(const Node& a, const Node& b) {
  if (!HaveOneBody(a, b)) return false;
  for (size_t i = 0; i < a.operands().size(); ++i) {
    const Tensor* x = ConstantOf(a.operand(i));
    const Tensor* y = ConstantOf(b.operand(i));
    if ((a.operand(i) == nullptr) != (b.operand(i) == nullptr) || (x == nullptr) != (y == nullptr))
      return false;
    if (x == nullptr) continue;
    if (x->element() != y->element() || x->shape() != y->shape() ||
        (ContentsMatter(a, i) && !Identical(*x, *y)))
      return false;
  }
  return true;
}

}  // namespace

std::vector<std::optional<size_t>> FindTwins(const std::vector<const Node*>& nodes) {
  std::vector<std::optional<size_t>> sets(nodes.size());
  std::unordered_map<size_t, std::vector<size_t>> firsts_by_hash;
  for (size_t i = 0; i < nodes.size(); ++i) {
    std::vector<size_t>& firsts = firsts_by_hash[Hash(*nodes[i])];
    const auto first =
        std::ranges::find_if(firsts, [&](size_t other) { return AreTwins(*nodes[other], *nodes[i]); });
    if (first != firsts.end()) {
      sets[i] = sets[*first] = *first;
    } else if (firsts.size() < kMostCandidates) {
      firsts.push_back(i);
    }
  }
  return sets;
}

}  // namespace tensorsan
