#pragma once

#include <initializer_list>
#include <optional>
#include <string>

#include "formats/stablehlo/emitter.h"
#include "formats/stablehlo/translator.h"

namespace tensorsan::stablehlo {

// One operation that is being translated.
//
// A value may be *compact*: smaller than the file says, in a shape that broadcasts to that one. So the file's
// broadcasts make no nodes, unless an operation needs all the elements.
class Step : public Emitter {
 public:
  using Keys = std::initializer_list<std::string_view>;

  Step(Translator& translator, const Operation& op, const Place& place, const OriginPtr& origin)
      : Emitter(place.region.graph(), origin, translator.budget()),
        translator_(translator),
        op_(op),
        place_(place),
        origin_(origin) {}

  Translator& translator() const { return translator_; }
  const Operation& op() const { return op_; }
  const Place& place() const { return place_; }
  const Origin& origin() const { return *origin_; }

  size_t operand_count() const { return op_.operands.size(); }
  const Type& TypeOf(Slot slot) const { return place_.frame.function.types[slot]; }
  const Type& OperandType(size_t position) const;
  const Type& ResultType(size_t position = 0) const;
  int64_t Rank(size_t operand) const { return std::ssize(OperandType(operand).shape); }

  Value* Compact(size_t operand);
  Value* Whole(size_t operand) { return Expand(Compact(operand), OperandType(operand).shape); }
  Value* Scalar(size_t operand);
  Values Wholes(size_t first, size_t count);  // They must have one shape.

  // Attributes. Each key is the name in one form of the operation. Integers fit 32 bits.
  const Attr* Find(Keys keys) const { return op_.attributes.Find(keys); }
  bool HasWord(std::string_view word) const;
  int64_t Number(Keys keys, std::optional<int64_t> fallback = std::nullopt) const;
  int64_t Axis(Keys keys, int64_t rank) const;
  std::vector<int64_t> Numbers(Keys keys, size_t count, std::optional<int64_t> fallback = std::nullopt) const;
  std::vector<int64_t> Positives(Keys keys, size_t count) const;  // Ones, if it is absent.
  Axes AxesOf(Keys keys, int64_t rank) const;                     // None, if it is absent.

  // Runs a region of scalar operations on all elements of its arguments at once. The results are compact.
  Values Apply(size_t region, const Values& arguments) { return Apply(region, arguments, place_); }
  Values Apply(size_t region, const Values& arguments, Place place);

  // What a region returns, as "select(GT(a,b),a,b)" with its arguments as letters. Empty if that is long.
  std::string Formula(size_t region) const;

  const Block& Region(size_t region) const;

 private:
  Translator& translator_;
  const Operation& op_;
  const Place& place_;
  OriginPtr origin_;
};

// A region of ours that is being built inside another.
class InnerRegion {
 public:
  InnerRegion(Step& step, const Place& outer)
      : region_(*graph_, &outer.region), place_{region_, outer.frame}, emitter_(step.In(*graph_)) {}

  Graph& graph() const { return *graph_; }
  Place& place() { return place_; }
  Emitter& emitter() { return emitter_; }

  // Adds it to what a node is made of.
  void Finish(Values& operands, Regions& regions) {
    operands.insert(operands.end(), region_.captured().begin(), region_.captured().end());
    regions.push_back(std::move(graph_));
  }

 private:
  std::unique_ptr<Graph> graph_ = std::make_unique<Graph>();
  onnx::Region region_;
  Place place_;
  Emitter emitter_;
};

// Throws unless they are distinct axes of this rank.
void RequireAxes(const Axes& axes, int64_t rank);

// Throws "`role` has the type ..., but must have ...".
void RequireType(const Type& found, const Type& expected, std::string_view role);

}  // namespace tensorsan::stablehlo
