#pragma once

#include <optional>

#include "gradient/speller.h"

namespace tensorsan {

// What a rule works with: one forward node and its results' cotangents. A rule runs only if some operand is
// wanted and some result has a cotangent.
class Backward : public Speller {
 public:
  Backward(Graph& graph, const Node& node, Values cotangents, std::vector<bool> wanted, bool lenient)
      : Speller(graph, node.origins),
        node_(node),
        cotangents_(std::move(cotangents)),
        wanted_(std::move(wanted)),
        gradients_(wanted_.size()),
        lenient_(lenient) {}

  using Builder::graph;
  const Node& node() const { return node_; }
  template <typename T>
  const T& op() const {
    return *node_.As<T>();
  }
  template <typename T>
  T AttributeOr(std::string_view name, T fallback) const {  // For an operator that has no header.
    for (const Attribute& attribute : node_.op().attributes()) {
      if (attribute.name == name) return std::get<T>(attribute.value);
    }
    return fallback;
  }
  size_t operand_count() const { return wanted_.size(); }
  size_t result_count() const { return cotangents_.size(); }
  bool lenient() const { return lenient_; }

  Term x(size_t operand = 0) { return Of(node_.operand(operand)); }  // Null if it is omitted.
  Term y(size_t result = 0) { return Of(node_.result(result)); }
  bool Has(size_t result) const { return result < cotangents_.size() && cotangents_[result] != nullptr; }
  Term dy(size_t result = 0) { return Has(result) ? Of(cotangents_[result]) : ZerosLike(y(result)); }

  // The elements of an integer operand, or none if it is omitted. Throws unless they are known.
  Integers Known(size_t operand, std::string_view role) const;

  bool Wants(size_t operand) const { return operand < wanted_.size() && wanted_[operand]; }
  void Give(size_t operand, Term gradient);  // Gradients of one operand add up.
  void GiveBroadcast(size_t operand, Term gradient) { Give(operand, SumAs(gradient, x(operand))); }
  const Values& gradients() const { return gradients_; }

  // Throws if one of these is wanted: the rule has no gradient for `what`.
  void Refuse(std::initializer_list<size_t> operands, std::string_view what) const;

 private:
  const Node& node_;
  Values cotangents_;
  std::vector<bool> wanted_;
  Values gradients_;
  bool lenient_;
};

[[noreturn]] void FailWithoutRule(std::string_view what);

// For an operator that copies elements of operand 0, or gives zeros: it is run on their positions, and the
// cotangents are added up there. `fill` is an operand that gives the value of the other elements.
void GiveByPositions(Backward& b, std::optional<size_t> fill = std::nullopt);

}  // namespace tensorsan
