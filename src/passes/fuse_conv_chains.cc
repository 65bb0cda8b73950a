#include <algorithm>
#include <optional>

#include "ops/control_flow.h"
#include "ops/convolution.h"
#include "passes/fusion.h"
#include "passes/passes.h"

// Hides no fault: each link does the same arithmetic as it would alone.
namespace tensorsan {
namespace {

// A convolution, with its epilogue if it has one, that does little work for each byte that it moves.
struct Link {
  Node* node;
  Value* image;
  bool is_grouped;
  double growth;  // The size of its result over that of its image.
};

std::optional<Link> AsLink(Node& node) {
  const bool has_epilogue = node.As<Fused>() != nullptr;
  const Node& head = has_epilogue ? *node.region(0).nodes().front() : node;
  const auto* conv = head.As<Conv>();
  if (conv == nullptr || !conv->channels_last) return std::nullopt;
  const Tensor& weight = head.operand(1)->type.constant;
  if (!weight || weight.rank() != 4 || weight.size() == 0) return std::nullopt;
  const Shape& shape = weight.shape();
  constexpr int64_t kColours = 4;
  if (shape[2] * shape[3] > 1 && conv->group == 1 && shape[1] > kColours) return std::nullopt;

  double growth =
      static_cast<double>(shape[0]) / static_cast<double>(shape[1]) / static_cast<double>(conv->group);
  for (const int64_t stride : conv->strides) growth /= static_cast<double>(stride);
  // A region's first capture is the first operand of its first node.
  return Link{&node, node.operand(0), conv->group > 1, growth};
}

// The link that alone reads the result of `link`, and only as its image.
std::optional<Link> NextLink(const Link& link) {
  const Value* result = link.node->result();
  if (result->uses().size() != 1 || !result->uses()[0].user->op()) return std::nullopt;
  const std::optional<Link> next = AsLink(*result->uses()[0].user);
  if (!next || next->image != result) return std::nullopt;
  if (next->node->As<Fused>() != nullptr && next->node->region(0).arguments()[0]->uses().size() != 1)
    return std::nullopt;
  return next;
}

}  // namespace

void FuseConvChains(Graph& graph) {
  for (Node* node : std::vector<Node*>(graph.nodes())) {
    if (node->erased()) continue;
    if (node->As<Fused>() == nullptr) {
      for (const auto& region : node->regions()) FuseConvChains(*region);
    }
    std::vector<Node*> chain;
    bool has_groups = false;
    // A chain ends before a link that widens, so that the small tensors are the ones that go to memory.
    for (auto link = AsLink(*node); link && chain.size() < kMostChainLinks; link = NextLink(*link)) {
      if (link->growth > 1 && has_groups && chain.size() > 1) break;
      chain.push_back(link->node);
      has_groups = has_groups || link->is_grouped;
    }
    if (chain.size() < 2 || !has_groups) continue;
    Node& last = *chain.back();
    chain.pop_back();
    FuseNodes(graph, last, std::move(chain));
  }
}

}  // namespace tensorsan
