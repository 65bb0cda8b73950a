#pragma once

#include <deque>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "formats/arrays/array_file.h"
#include "session/session.h"

namespace tensorsan {

// Sees a model's branches as part of the graph round them. A Loop is one node, since its body has many values
// for each name.
class FlatView {
 public:
  explicit FlatView(const Graph& graph) { Add(graph); }

  bool Shows(const Node& node) const { return nodes_.contains(&node); }

  // For a branch's capture, the value that it receives.
  const Value* Resolve(const Value* value) const;

  double noise() const { return noise_; }  // Of the coarsest float type in the graph.

 private:
  void Add(const Graph& graph);

  std::unordered_set<const Node*> nodes_;
  std::unordered_map<const Value*, const Value*> captured_;
  double noise_ = 0;
};

// Whether a node hands its operand on in another number format, as those do that converters insert.
bool OnlyRecodes(const Node& node);

// Whether it is a product of integers or with 4-bit weights, in the place of a MatMul, a Gemm or a Conv.
bool MultipliesCodes(const Node& node);

// A tensor of the first model, or of a dump.
struct Reference {
  std::string name;
  Tensor tensor;
  double peak = 0;

  // A dump has none of these.
  const Value* value = nullptr;
  std::vector<Tensor> operands;
  std::vector<std::string> weights;       // For each operand that is a constant, its name.
  Reference* source = nullptr;            // What it is a recoding of, or itself.
  std::vector<const Reference*> readers;  // Of a source: the results of the nodes that read it in any coding.

  const Node* node() const { return value != nullptr ? value->producer() : nullptr; }
};

class References {
 public:
  using List = std::vector<const Reference*>;

  // Runs the model, and keeps all that it computes. The session must outlive this.
  References(const Session& session, const std::vector<Tensor>& inputs);
  explicit References(const std::vector<NamedTensor>& dump);

  // A dump's names may have lost their punctuation on the way into file names.
  List Named(const std::string& name) const;
  List OfNode(const std::string& name) const { return Find(by_node_, name); }
  List OfSize(int64_t size) const { return Find(by_size_, size); }

  const List& inputs() const { return inputs_; }
  const List& outputs() const { return outputs_; }  // In the model's order. A dump has none.
  double noise() const { return noise_; }

 private:
  Reference& Add(const std::string& name, const Tensor& tensor);

  template <typename Key>
  static List Find(const std::unordered_map<Key, List>& index, const Key& key) {
    const auto found = index.find(key);
    return found != index.end() ? found->second : List();
  }

  std::deque<Reference> all_;
  std::unordered_map<std::string, List> by_name_;
  std::unordered_map<std::string, List> by_file_name_;
  std::unordered_map<std::string, List> by_node_;
  std::unordered_map<int64_t, List> by_size_;
  List inputs_;
  List outputs_;
  double noise_ = 0;
};

}  // namespace tensorsan
