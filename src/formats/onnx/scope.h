#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>

#include "formats/onnx/proto.h"
#include "formats/onnx/sequence.h"
#include "ir/graph.h"

// How the importer finds what a name stands for.
namespace tensorsan::onnx {

class Region;

struct Binding {
  Value* value = nullptr;  // Null for an input that a function's caller omits.
  const Region* owner = nullptr;
  std::shared_ptr<const Item> container;  // In place of the value.
};

Binding BindingOf(const Item& item, const Region& owner);

// A graph that is being built. ONNX's subgraphs read outer values by name, and ours capture them.
class Region {
 public:
  explicit Region(Graph& graph, Region* parent = nullptr) : graph_(graph), parent_(parent) {}

  Graph& graph() const { return graph_; }

  // The value as this graph sees it: captured on first use, by every region between here and its owner.
  Value* Reach(const Binding& binding);
  Item ReachItem(const Binding& binding);

  // The parent's value for each capture.
  const Values& captured() const { return captured_; }

 private:
  Graph& graph_;
  Region* parent_;
  std::unordered_map<const Value*, Value*> captures_;
  Values captured_;
};

// The names of a graph, or of one call of a function. A function's names have no parent.
class Scope {
 public:
  explicit Scope(const GraphProto& graph, const Scope* parent = nullptr) : parent_(parent) {
    bindings_.reserve(graph.inputs.size() + graph.initializers.size() + graph.nodes.size());
  }

  void Define(std::string_view name, Binding binding) { bindings_[name] = std::move(binding); }
  const Binding* Find(std::string_view name) const;

 private:
  const Scope* parent_;
  std::unordered_map<std::string_view, Binding> bindings_;
};

struct Call;

// Where a node or an attribute is written, which decides what its names mean.
struct Site {
  const Scope* scope = nullptr;
  const Call* call = nullptr;  // Null outside functions.
  std::optional<int64_t> opset;
};

struct BoundAttribute {
  std::string_view name;
  const AttributeProto* proto = nullptr;  // Never a reference.
  Site site;
};

struct Call {
  std::unordered_map<std::string_view, BoundAttribute> attributes;
  std::string source;
  std::string scope;
};

// A node's attributes, with references replaced by what the caller gives, and dropped if it gives nothing.
std::vector<BoundAttribute> BindAttributes(const NodeProto& node, const Site& site);

}  // namespace tensorsan::onnx
