#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "ir/model.h"

namespace tensorsan {

// The float32 values of a model and the places that choose their types, with its regions laid flat. A
// capture, and a cast from float32 to float32, are only other names of a value. Dead nodes are left out.
class FloatFlow {
 public:
  static constexpr size_t kNone = SIZE_MAX;

  enum class Reading {
    kOwn,      // In the type of the site.
    kFloat32,  // As a Resize reads its scales.
    kEither,   // In the type that the value has anyway.
  };

  struct Read {
    size_t site = 0;
    size_t value = 0;
    size_t operand = 0;
    Reading reading = Reading::kOwn;
  };

  // A node, an input, an output, or one result of an If or a Loop with all that must share its type.
  struct Site {
    enum class Kind { kNode, kPort, kInput, kOutput };
    Kind kind = Kind::kNode;
    const Node* node = nullptr;
    std::vector<Read> reads;
    std::vector<size_t> writes;
    bool has_type = false;      // Some operand or result follows it.
    bool only_float32 = false;  // The operator has no narrow form that runtimes load.
  };

  struct Float {
    const Value* value = nullptr;
    OriginPtr origin;
    size_t depth = 0;       // Of regions round it.
    size_t source = kNone;  // A constant has none.
    Tensor constant;
    std::vector<Read> reads;
  };

  FloatFlow(const Model& model, ElementType narrow);

  // Both are in the order of a run.
  const std::vector<Site>& sites() const { return sites_; }
  const std::vector<Float>& floats() const { return floats_; }

  size_t FloatOf(const Value* value) const;

  // For a node with regions, that of its first result. The others follow.
  size_t SiteOf(const Node* node) const;
  size_t SiteOfOutput(size_t output) const { return first_output_ + output; }

  // Also behind an operand of unknown rank, where the IR knows no type.
  ElementType ElementOf(const Value* value) const;

  static Reading ReadingOf(const Node& node, size_t operand);

 private:
  void AddGraph(const Graph& graph, size_t depth);
  void AddNode(const Node& node, size_t depth);
  void AddRegions(const Node& node, size_t depth);
  void AddIf(const Node& node, size_t depth);
  void AddLoop(const Node& node, size_t depth);
  void AddRead(size_t site, const Value* value, size_t operand = 0, Reading reading = Reading::kOwn);
  void AddFloat(const Value* value, OriginPtr origin, size_t depth, size_t source);
  void Alias(const Value* alias, const Value* value);
  ElementType GuessElement(const Node& node, size_t result) const;

  ElementType narrow_;
  std::vector<Site> sites_;
  std::vector<Float> floats_;
  size_t first_output_ = 0;
  std::unordered_map<const Value*, size_t> float_of_;
  std::unordered_map<const Node*, size_t> site_of_;
  std::unordered_map<const Value*, ElementType> guessed_;
};

// Whether the node's operator is among the names, which spaces separate.
bool IsNamed(const Node& node, std::string_view names);

}  // namespace tensorsan
