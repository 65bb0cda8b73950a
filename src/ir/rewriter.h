#pragma once

#include <array>
#include <functional>
#include <utility>
#include <vector>

#include "ir/builder.h"

namespace tensorsan {

// Replaces one node. What it makes stands for all the nodes that were matched, so no pass can forget an
// origin. Unless it is committed, it leaves no trace.
class Patch : public Builder {
 public:
  // `absorbed` are earlier nodes of the pattern, in order. New nodes go before `root`.
  Patch(Graph& graph, Node& root, const std::vector<Node*>& absorbed = {});
  Patch(const Patch&) = delete;
  Patch& operator=(const Patch&) = delete;
  ~Patch();

  // Redirects the uses of the root's results, and erases it and whatever only it kept alive. Returns true, so
  // that a rule can end with it.
  bool Commit(const Values& replacements);
  bool Commit(Value* replacement) { return Commit(Values{replacement}); }

 private:
  Node& root_;
};

// Erases a node in favour of an earlier one that computes the same, and now stands for both.
void MergeInto(Graph& graph, Node& duplicate, Node& survivor);

// Erases `node` if nothing uses it, and then the producers that this leaves unused.
void EraseIfUnused(Graph& graph, Node* node);

// Calls `visit` on a graph and then on the regions that it has by then, outermost first.
void ForEachGraph(Graph& graph, const std::function<void(Graph&)>& visit);

// A rule changes the graph only through a Patch, and says whether it did.
using Rule = std::function<bool(Graph&, Node&)>;

// Offers each node to the rule once, in order, in regions too. A node's types are refreshed first, so what
// one rewrite learns reaches the next. Returns whether anything changed.
bool RewriteEach(Graph& graph, const Rule& rule);

// The operands of a commutative node, both ways round.
inline std::array<std::pair<Value*, Value*>, 2> BothOrders(const Node& node) {
  return {{{node.operand(0), node.operand(1)}, {node.operand(1), node.operand(0)}}};
}

// The producer of `value`, if it is a T and nothing else reads the value.
template <typename T>
Node* SoleProducer(const Value* value) {
  return value->HasOneUse() ? value->ProducerIf<T>() : nullptr;
}

}  // namespace tensorsan
