#pragma once

#include <deque>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/onnx/refusals.h"
#include "formats/onnx/scope.h"

// What flows along TensorFlow's edges. Only tensors reach the IR: the importer resolves the rest.
namespace tensorsan::tf {

using onnx::Region;

// A tensor, and the region whose graph has it.
struct Held {
  Value* value = nullptr;
  const Region* owner = nullptr;

  bool operator==(const Held&) const = default;
};

// A tensor list, a tensor array or a stack. Its size is the length of `written`.
struct List {
  ElementType element = ElementType::kUnknown;
  Held buffer;           // A row for each item. Absent until the first write tells their shape.
  Held written;          // A bool for each item.
  Held item_shape;       // As declared, with -1 for a free size. It may be absent, or a scalar.
  bool is_full = false;  // Every item is known to be written.
  bool grows = false;    // A write past the end lengthens it.

  // How it came about, if by one write. A loop that only writes stacks its items, and copies no buffer.
  const List* before = nullptr;
  Held index;  // Absent for a push.
  Held item;
  mutable int uses = 0;
};

struct Variable;

struct Item {
  Held tensor;
  Variable* variable = nullptr;
  const List* list = nullptr;
  Held imaginary;  // Of complex numbers, whose real part is `tensor`.

  bool operator==(const Item&) const = default;
};

using Items = std::vector<Item>;

struct Variable {
  size_t number = 0;
  std::string name;
  TensorType type;  // A TFLite file tells it only by the first access.
  Tensor initial;
  bool is_reference = false;             // Of TensorFlow 1: whatever takes it as a tensor reads it.
  bool is_local = false;                 // It lives within one run.
  bool is_input = false;                 // The caller gives it, in place of an iterator.
  Variable* is_set = nullptr;            // A bool, for one with no initial value.
  Variable* keys = nullptr;              // Of a lookup table, whose values this holds.
  std::shared_ptr<const Error> failure;  // Why it could not be loaded.
  Value* argument = nullptr;             // Of the model's graph, from the first access on.
};

// The variables that have been written so far, by number.
using State = std::map<size_t, Item>;

// Where steps are being imported.
struct Frame {
  Region& region;
  State& state;
  onnx::Depth depth;
  std::string source;  // Of the call, for steps that have none.

  Value* Reach(const Held& held) const { return region.Reach({held.value, held.owner}); }
  Held Hold(Value* value) const { return {value, value != nullptr ? &region : nullptr}; }
};

// What lives as long as one import.
class Resources {
 public:
  // Makes it if it is new.
  Variable& Named(const std::string& name);
  Variable& NewLocal(const std::string& name);
  std::deque<Variable>& variables() { return variables_; }

  // Turns to another graph, in which no variable has been accessed yet.
  void Restart(Region& root);

  // The present value. Before any write, that is an argument of the model's graph.
  Item ValueOf(Variable& variable, const State& state);

  const List* Keep(const List& list) { return &lists_.emplace_back(list); }

 private:
  Region* root_ = nullptr;
  std::deque<Variable> variables_;
  std::unordered_map<std::string, Variable*> by_name_;
  std::deque<List> lists_;
};

}  // namespace tensorsan::tf
