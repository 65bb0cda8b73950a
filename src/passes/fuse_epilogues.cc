#include <algorithm>
#include <map>

#include "ir/rewriter.h"
#include "ops/control_flow.h"
#include "ops/convolution.h"
#include "ops/elementwise.h"
#include "ops/integer_product.h"
#include "ops/matmul.h"
#include "ops/quantized_products.h"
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
  return node.IsOneOf<Neg, Abs, Sqrt, Reciprocal, Exp, Log, Erf, Sin, Cos, Tanh, Sigmoid, Relu, LeakyRelu,
                      HardSigmoid, HardSwish, Gelu>() ||
         (node.IsOneOf<Add, Sub, Mul, Div, Maximum, Minimum, PRelu>() && node.operands().size() == 2);
}

bool IsIntegerHead(const Node& node) {
  return node.IsOneOf<IntegerMatMul, IntegerConv>() && IsRankedFloat32(node.result());
}

bool IsHead(const Node& node) {
  return IsIntegerHead(node) ||
         (node.IsOneOf<MatMul, MatMulNBits, Conv, ConvTranspose>() && IsRankedFloat32(node.result()));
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

// The integer product and the Encode from which alone a Decode gets its codes, or nothing.
std::vector<Node*> RoundedProduct(const Node& decode) {
  Node* encode = SoleProducer<Encode>(decode.operand(0));
  if (encode == nullptr || !encode->As<Encode>()->operator==(*decode.As<Decode>())) return {};
  Node* product = encode->operand(0)->HasOneUse() ? encode->operand(0)->producer() : nullptr;
  return product != nullptr && IsIntegerHead(*product) ? std::vector{product, encode} : std::vector<Node*>();
}

// Puts the Decodes that only the group reads after its head. Without a head, one of them may bring its own.
void TakeDecodes(std::vector<Node*>& group) {
  const auto is_inside = [&](const Use& use) { return std::ranges::count(group, use.user) > 0; };
  const bool has_head = IsHead(*group.front());
  std::vector<Node*> heads;
  std::vector<Node*> decodes;
  for (const Node* node : std::span(group).subspan(has_head ? 1 : 0)) {
    for (const Value* operand : node->operands()) {
      Node* decode = operand != nullptr && operand->type.shape ? operand->ProducerIf<Decode>() : nullptr;
      if (decode == nullptr || std::ranges::count(decodes, decode) + std::ranges::count(heads, decode) > 0)
        continue;
      if (IsBroadcastTo(operand->type, group.back()->result()->type) ||
          !std::ranges::all_of(operand->uses(), is_inside))
        continue;
      const bool seeks_head = !has_head && heads.empty();
      if (seeks_head) heads = RoundedProduct(*decode);
      if (seeks_head && !heads.empty()) {
        heads.push_back(decode);
      } else if (decodes.size() < kMostDecodedInputs) {
        decodes.push_back(decode);
      }
    }
  }
  heads.insert(heads.end(), decodes.begin(), decodes.end());
  group.insert(group.begin() + (has_head ? 1 : 0), heads.begin(), heads.end());
}

// With the root last.
std::vector<Node*> GroupOf(Node& root, const std::vector<size_t>& positions) {
  const bool encodes = root.As<Encode>() != nullptr && root.result()->type.shape;
  if (!encodes && !IsInstruction(root)) return {};
  Node* last = !encodes ? &root : root.operand(0)->HasOneUse() ? root.operand(0)->producer() : nullptr;
  std::vector<Node*> group;
  if (last != nullptr && IsInstruction(*last)) group = GroupBefore(*last, positions);
  if (last != nullptr && (IsInstruction(*last) || IsIntegerHead(*last))) group.push_back(last);
  const bool has_float_head = !group.empty() && IsHead(*group[0]) && !IsIntegerHead(*group[0]);
  if (has_float_head) return encodes ? std::vector<Node*>() : group;
  if (encodes) group.push_back(&root);
  TakeDecodes(group);
  return group;
}

}  // namespace

void FuseEpilogues(Graph& graph) {
  const std::vector<Node*> nodes = graph.nodes();
  std::vector<size_t> positions(graph.node_id_limit());
  for (size_t i = 0; i < nodes.size(); ++i) positions[nodes[i]->id()] = i;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if ((*node)->erased() || (*node)->As<Fused>() != nullptr) continue;
    for (const auto& region : (*node)->regions()) FuseEpilogues(*region);
    std::vector<Node*> group = GroupOf(**node, positions);
    if (group.size() < 2) continue;
    group.pop_back();
    FuseNodes(graph, **node, std::move(group));
  }
}

}  // namespace tensorsan
