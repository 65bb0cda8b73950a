#include <algorithm>
#include <map>

#include "ops/control_flow.h"
#include "ops/convolution.h"
#include "ops/elementwise.h"
#include "ops/matmul.h"
#include "passes/fusion.h"
#include "passes/match.h"
#include "passes/passes.h"

// Hides no fault: the kernel does the same float32 arithmetic, and so raises the same flags.
namespace tensorsan {
namespace {

bool IsInstruction(const Node& node) {
  if (!IsRankedFloat32(node.result())) return false;
  if (node.As<Clip>() != nullptr) {
    const auto is_fixed = [](const Value* bound) { return bound == nullptr || bound->type.constant; };
    return is_fixed(node.operand(1)) && is_fixed(node.operand(2));
  }
  return node.IsOneOf<Neg, Abs, Sqrt, Reciprocal, Exp, Log, Erf, Tanh, Sigmoid, Relu, LeakyRelu, HardSigmoid,
                      HardSwish, Gelu>() ||
         (node.IsOneOf<Add, Sub, Mul, Div, Maximum, Minimum, PRelu>() && node.operands().size() == 2);
}

bool IsHead(const Node& node) {
  return node.IsOneOf<MatMul, Conv, ConvTranspose>() && IsRankedFloat32(node.result());
}

// Such a value would be computed again for each element that it is broadcast to.
bool IsBroadcastTo(const TensorType& part, const TensorType& whole) {
  return !std::ranges::equal(part.dims(), whole.dims(),
                             [](const Dim& a, const Dim& b) { return a != 1 || b == 1; });
}

// The nodes whose results only `root` needs, the head first and the others in order, without the root.
std::vector<Node*> GroupBefore(Node& root, const std::vector<size_t>& positions) {
  std::vector<Node*> instructions = {&root};
  Node* head = nullptr;
  std::map<size_t, Node*> candidates;
  const auto offer_operands = [&](const Node& node) {
    for (const Value* operand : node.operands()) {
      Node* producer = operand != nullptr ? operand->producer() : nullptr;
      if (producer != nullptr) candidates[positions[producer->id()]] = producer;
    }
  };
  const auto is_inside = [&](const Use& use) { return std::ranges::count(instructions, use.user) > 0; };
  // The latest goes first, so that all its users have been decided.
  for (offer_operands(root); !candidates.empty();) {
    Node* node = candidates.extract(std::prev(candidates.end())).mapped();
    const bool fits =
        IsHead(*node) ? head == nullptr : IsInstruction(*node) && instructions.size() < kMostEpilogueNodes;
    if (!fits || IsBroadcastTo(node->result()->type, root.result()->type)) continue;
    if (!std::ranges::all_of(node->result()->uses(), is_inside)) continue;
    if (IsHead(*node)) {
      head = node;
    } else {
      instructions.push_back(node);
      offer_operands(*node);
    }
  }
  if (head != nullptr) instructions.push_back(head);
  return {instructions.rbegin(), instructions.rend() - 1};
}

}  // namespace

void FuseEpilogues(Graph& graph) {
  const std::vector<Node*> nodes = graph.nodes();
  std::vector<size_t> positions(graph.node_id_limit());
  for (size_t i = 0; i < nodes.size(); ++i) positions[nodes[i]->id()] = i;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if ((*node)->erased() || (*node)->As<Fused>() != nullptr) continue;
    for (const auto& region : (*node)->regions()) FuseEpilogues(*region);
    if (!IsInstruction(**node)) continue;
    std::vector<Node*> group = GroupBefore(**node, positions);
    if (!group.empty()) FuseNodes(graph, **node, std::move(group));
  }
}

}  // namespace tensorsan
