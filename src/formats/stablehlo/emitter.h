#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ir/graph.h"

namespace tensorsan::stablehlo {

using Axes = std::vector<int64_t>;

// What a translation has cost so far, in nodes. Inlining lets a small file ask for any number.
class Budget {
 public:
  void Spend(int64_t nodes);
  int64_t spent() const { return spent_; }

 private:
  int64_t spent_ = 0;
};

// Makes nodes for one operation of the file. Every value has a static shape: operands that do not fit throw.
class Emitter {
 public:
  Emitter(Graph& graph, OriginPtr origin, Budget& budget)
      : graph_(graph), origin_(std::move(origin)), budget_(budget) {}

  // The same, in another graph or for another origin.
  Emitter In(Graph& graph) const { return {graph, origin_, budget_}; }
  Emitter For(OriginPtr origin) const { return {graph_, std::move(origin), budget_}; }

  // Arithmetic on known scalars is done at once, unless it is a fault.
  Value* Make(std::string_view op, const Values& operands, const Attributes& attributes = {});
  Values MakeSeveral(Op op, const Values& operands, size_t count, Regions regions = {});

  Value* Constant(Tensor value);
  Value* Integers(const std::vector<int64_t>& values) { return Constant(Tensor::Vector(values)); }
  Value* Integer(int64_t value, ElementType element = ElementType::kI64);  // Keeps the low bits.
  Value* Like(double number, const Value* like);
  Value* With(std::string_view op, Value* value, double number) {
    return Make(op, {value, Like(number, value)});
  }
  Value* Where(Value* condition, Value* yes, Value* no) { return Make("Where", {condition, yes, no}); }
  Value* Positions(int64_t count);                          // 0, 1, 2 and so on, as int64.
  Value* PositionsAlong(int64_t axis, const Shape& shape);  // The other axes have size 1.

  Value* Cast(Value* value, ElementType to);
  Value* BitCast(Value* value, ElementType to);

  // These make no node where nothing changes, and one where two would follow each other.
  Value* Reshape(Value* value, const Shape& shape);
  Value* Transpose(Value* value, Axes order);
  Value* Permute(Value* value, const Axes& order);  // A Reshape, if only axes of size 1 move.

  Value* WithRank(Value* value, int64_t rank);  // Adds axes of size 1 in front.
  Value* Expand(Value* value, const Shape& shape);

  // One axis for each group of axes. The groups hold each axis once.
  Value* Group(Value* value, std::vector<Axes> groups);

  Value* Slice(Value* value, int64_t axis, int64_t start, int64_t end, int64_t step = 1);
  Value* Reverse(Value* value, const Axes& axes);

  // Negative amounts crop. `between` goes between neighbouring elements.
  struct Padding {
    int64_t before = 0;
    int64_t after = 0;
    int64_t between = 0;
    bool operator==(const Padding&) const = default;
  };
  Value* Pad(Value* value, Value* fill, const std::vector<Padding>& paddings);

 private:
  Value* PadEnd(Value* value, Value* fill, int64_t axis, int64_t after);

  Graph& graph_;
  OriginPtr origin_;
  Budget& budget_;
};

Shape ShapeOf(const Value* value);
inline ElementType ElementOf(const Value* value) { return value->type.element; }

// The number, if the value is a constant of one element.
std::optional<double> KnownNumber(const Value* value);

// The producer, if its operator has this name.
Node* MadeBy(const Value* value, std::string_view op);

Axes OtherAxes(const Axes& axes, int64_t rank);
Axes Inverse(const Axes& order);
std::vector<int64_t> Joined(std::vector<int64_t> first, const std::vector<int64_t>& second);
std::vector<int64_t> Picked(const std::vector<int64_t>& list, const Axes& positions);

// Erases the nodes and the captures that no output needs, in regions too.
void EraseUnused(Graph& graph);

}  // namespace tensorsan::stablehlo
