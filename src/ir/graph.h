#pragma once

#include <deque>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/op.h"
#include "ir/origin.h"
#include "ir/type.h"

namespace tensorsan {

class Graph;

struct Use {
  Node* user = nullptr;  // For a graph's output, this is its terminator, which has no operator.
  size_t operand = 0;
};

// An SSA value: an argument of a graph, or a result of a node.
class Value {
 public:
  std::string name;  // For people. It may be empty, and need not be unique.
  TensorType type;

  size_t id() const { return id_; }
  Node* producer() const { return producer_; }  // Null for an argument.
  const std::vector<Use>& uses() const { return uses_; }
  bool HasOneUse() const { return uses_.size() == 1; }

  template <typename T>
  Node* ProducerIf() const;

 private:
  friend class Graph;
  friend class Node;

  size_t id_ = 0;
  Node* producer_ = nullptr;
  std::vector<Use> uses_;
};

using Values = std::vector<Value*>;
using Regions = std::vector<std::unique_ptr<Graph>>;

class Node {
 public:
  Provenance origins;
  bool stale = true;  // An operand, or its type, has changed since the results' types were inferred.

  size_t id() const { return id_; }
  bool erased() const { return erased_; }
  const Op& op() const { return op_; }

  template <typename T>
  const T* As() const {
    return op_.As<T>();
  }
  template <typename... T>
  bool IsOneOf() const {
    return (... || (As<T>() != nullptr));
  }

  // An omitted operand is null. A node's own operands are followed by what each of its regions captures.
  const Values& operands() const { return operands_; }
  Value* operand(size_t position) const {
    return position < operands_.size() ? operands_[position] : nullptr;
  }
  void SetOperand(size_t position, Value* value);

  const Values& results() const { return results_; }
  Value* result(size_t position = 0) const { return results_[position]; }
  bool IsUnused() const;

  const Regions& regions() const { return regions_; }
  Graph& region(size_t position) const { return *regions_[position]; }

  // The position of the operand that a region's first capture receives.
  size_t FirstCapture(size_t region) const;

  // Drops the captures that nothing in their region reads.
  void RemoveUnusedCaptures();

 private:
  friend class Graph;

  void SetOperands(const Values& operands);

  size_t id_ = 0;
  bool erased_ = false;
  Op op_;
  Values operands_;
  std::vector<size_t>
      use_slots_;  // Where each operand lists this use, so that removing it takes constant time.
  Values results_;
  Regions regions_;
  Node* previous_ = nullptr;
  Node* next_ = nullptr;
};

// Nodes in topological order: a model, or a region of a node. A region is closed: what it needs from outside
// comes in through its last arguments, the captures. So every pass and plan treats a region as a graph of its
// own.
class Graph {
 public:
  Graph();
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  Value* AddArgument(std::string name, TensorType type = {});  // All of these come before the first capture.
  Value* AddCapture(std::string name, TensorType type = {});
  void RemoveArgument(size_t position);
  const Values& arguments() const { return arguments_; }
  size_t capture_count() const { return capture_count_; }
  std::span<Value* const> captures() const { return std::span(arguments_).last(capture_count_); }

  void SetOutputs(const Values& outputs) { terminator_->SetOperands(outputs); }
  const Values& outputs() const { return terminator_->operands(); }

  // A snapshot, so the graph may change while it is walked. A node that is erased meanwhile says so.
  std::vector<Node*> nodes() const;

  // Bounds for vectors that are indexed by id.
  size_t value_id_limit() const { return values_.size(); }
  size_t node_id_limit() const { return nodes_.size(); }

  // Inserts before `anchor`, or at the end if that is null. The results have no types yet: see Builder.
  Node* Insert(Node* anchor, Op op, const Values& operands, size_t result_count, Regions regions = {});
  void Erase(Node* node);  // Its results must be unused.
  void ReplaceUses(Value* old_value, Value* new_value);

  // Copies a node of any graph, with its regions, types, names and origins.
  Node* InsertCopy(Node* anchor, const Node& node, const Values& operands);

  // Copies the nodes of `source`, and returns the copies of its outputs.
  Values InsertBody(Node* anchor, const Graph& source, const Values& arguments);

  std::unique_ptr<Graph> Clone() const;

 private:
  Value* NewValue(Node* producer);

  std::deque<Value> values_;
  std::deque<Node> nodes_;
  Values arguments_;
  size_t capture_count_ = 0;
  Node* terminator_;  // Closes the ring of nodes.
};

template <typename T>
Node* Value::ProducerIf() const {
  return producer_ != nullptr && producer_->As<T>() != nullptr ? producer_ : nullptr;
}

// "node 'fc1' (Gemm)", for messages.
std::string Describe(const Node& node);

}  // namespace tensorsan
