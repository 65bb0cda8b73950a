#include <limits>

#include "formats/tensorflow/rules/rules.h"

// Reductions, running sums, rankings and segments.
namespace tensorsan::tf {
namespace {

using enum ElementType;

// No axes means no reduction, and an axis may come twice.
Value* Reduce(Lowering& c, std::string_view op, Value* data) {
  Attributes attributes = {{"keepdims", c.Int("keep_dims")}};
  std::optional<Ints> axes = KnownIntegers(c.In(1));
  if (!axes || !data->type.shape) {
    attributes.push_back({"noop_with_empty_axes", int64_t{1}});
    const std::optional<Shape> count = c.In(1)->type.StaticShape();
    if (!data->type.shape || !count || ElementCount(*count) != 1)
      return c.Make(op, {data, c.Sizes(1)}, attributes);
    axes = {c.Axis(1, c.Rank(data))};  // So that the result's rank is known.
  }
  for (int64_t& axis : *axes) axis = NormalizeAxis(axis, c.Rank(data));
  std::ranges::sort(*axes);
  axes->erase(std::ranges::unique(*axes).begin(), axes->end());
  return axes->empty() ? data : c.Make(op, {data, c.Integers(*axes)}, attributes);
}

Value* AnyOf(Lowering& c, Value* bools) { return c.CastTo(Reduce(c, "ReduceSum", c.Wide(bools)), kBool); }

Value* PositionOfExtreme(Lowering& c) {
  Value* data = c.In(0)->type.element == kBool ? c.CastTo(c.In(0), kI32) : c.In(0);
  Value* positions =
      c.Make(c.step().op, {data}, {{"axis", c.Axis(1, c.Rank(data))}, {"keepdims", int64_t{0}}});
  return c.CastTo(positions, c.Type("output_type", kI64));
}

Value* Accumulate(Lowering& c) {
  return c.Make(c.step().op == "Cumsum" ? "CumSum" : "CumProd", c.Ins(0, 2),
                {{"exclusive", c.Int("exclusive")}, {"reverse", c.Int("reverse")}});
}

Values Greatest(Lowering& c) {
  Value* count = c.input_count() > 1 ? c.Sizes(1) : c.Integers({c.Int("k")});
  const Values found = c.MakeMany("TopK", {c.In(0), count}, {}, 2);
  return {found[0], c.CastTo(found[1], c.Type("index_type", kI32))};
}

Values Distinct(Lowering& c) {
  const Values found = c.MakeMany("Unique", {c.In(0)}, {{"sorted", int64_t{0}}}, 4);
  const ElementType type = c.Type("out_idx", kI32);
  return {found[0], c.CastTo(found[2], type), c.CastTo(found[3], type)};
}

Value* Neutral(Lowering& c, std::string_view reduction, Value* like) {
  if (reduction == "add" || reduction == "mul") return c.ScalarLike(reduction == "mul" ? 1 : 0, like);
  const ElementType type = like->type.element;
  Require(IsFloat(type) || IsInteger(type), "it takes numbers");
  if (IsFloat(type))
    return c.ScalarLike(reduction == "max" ? -LargestFinite(type) : LargestFinite(type), like);
  const uint64_t highest =
      std::numeric_limits<uint64_t>::max() >> (64 - BitWidth(type) + (IsSignedInteger(type) ? 1 : 0));
  const uint64_t lowest = IsSignedInteger(type) ? ~highest : 0;
  return c.CastLike(c.Integer(static_cast<int64_t>(reduction == "max" ? lowest : highest)), like);
}

// Items with a negative id are dropped. They go to a spare first row.
Value* Segments(Lowering& c, Value* data, Value* ids, Value* count, std::string_view reduction) {
  Value* rows = c.Make("Add", {count, c.Integers({1})});
  Value* blank = c.Filled(Neutral(c, reduction, data), c.Join({rows, c.ShapeOf(data, c.Rank(ids))}));
  Value* places = c.Make("Max", {c.Make("Add", {c.Wide(ids), c.Integer(1)}), c.Integer(0)});
  Value* gathered =
      c.Make("ScatterND", {blank, c.Unsqueeze(places, {-1}), data}, {{"reduction", std::string(reduction)}});
  return c.Slice(gathered, 0, c.Integers({1}));
}

std::string_view SegmentReduction(std::string_view op) {
  return op.ends_with("Prod") ? "mul" : op.ends_with("Max") ? "max" : op.ends_with("Min") ? "min" : "add";
}

Value* UnsortedSegments(Lowering& c) {
  return Segments(c, c.In(0), c.In(1), c.Sizes(2), SegmentReduction(c.step().op));
}

// An empty segment of a maximum, a minimum or a mean is zero.
Value* SortedSegments(Lowering& c) {
  const std::string& op = c.step().op;
  const bool is_sparse = op.starts_with("Sparse");
  Value* data = is_sparse ? c.Make("Gather", {c.In(0), c.Index(c.In(1))}) : c.In(0);
  Value* ids = c.Index(c.In(is_sparse ? 2 : 1));
  Value* last = c.Make("ReduceMax", {c.Join({c.Integers({-1}), ids})});
  Value* count = c.Make("Add", {last, c.Integers({1})});
  Value* reduced = Segments(c, data, ids, count, SegmentReduction(op));
  if (op.ends_with("Sum") || op.ends_with("Prod")) return reduced;
  Value* one = c.ScalarLike(1, data);
  Value* sizes = Segments(c, c.Filled(one, c.ShapeOf(ids)), ids, count, "add");
  if (c.Rank(data) > 1) sizes = c.Unsqueeze(sizes, Sequence(1, c.Rank(data)));
  if (op.ends_with("Max") || op.ends_with("Min"))
    return c.Make("Where", {c.CastTo(sizes, kBool), reduced, c.ScalarLike(0, data)});
  sizes = c.Make("Max", {sizes, one});
  return c.Make("Div", {reduced, op.ends_with("SqrtN") ? c.Make("Sqrt", {sizes}) : sizes});
}

}  // namespace

Rules ReductionRules() {
  Rules rules = {{"ArgMax", PositionOfExtreme},
                 {"ArgMin", PositionOfExtreme},
                 {"Cumsum", Accumulate},
                 {"Cumprod", Accumulate},
                 {"TopK", Greatest},
                 {"TopKV2", Greatest},
                 {"Unique", Distinct},
                 {"UniqueWithCounts", Distinct}};
  rules["Sum"] = [](Lowering& c) { return Reduce(c, "ReduceSum", c.In(0)); };
  rules["Mean"] = [](Lowering& c) { return Reduce(c, "ReduceMean", c.In(0)); };
  rules["Prod"] = [](Lowering& c) { return Reduce(c, "ReduceProd", c.In(0)); };
  rules["Max"] = [](Lowering& c) { return Reduce(c, "ReduceMax", c.In(0)); };
  rules["Min"] = [](Lowering& c) { return Reduce(c, "ReduceMin", c.In(0)); };
  rules["EuclideanNorm"] = [](Lowering& c) { return Reduce(c, "ReduceL2", c.In(0)); };
  rules["Any"] = [](Lowering& c) { return AnyOf(c, c.In(0)); };
  rules["All"] = [](Lowering& c) { return c.Make("Not", {AnyOf(c, c.Make("Not", {c.In(0)}))}); };
  rules["L2Loss"] = [](Lowering& c) {
    Value* sum = c.Make("ReduceSumSquare", {c.In(0)}, {{"keepdims", int64_t{0}}});
    return c.Make("Mul", {sum, c.ScalarLike(0.5, sum)});
  };
  for (const auto* op :
       {"UnsortedSegmentSum", "UnsortedSegmentProd", "UnsortedSegmentMax", "UnsortedSegmentMin"})
    rules[op] = UnsortedSegments;
  for (const auto* op : {"SegmentSum", "SegmentProd", "SegmentMax", "SegmentMin", "SegmentMean",
                         "SparseSegmentSum", "SparseSegmentMean", "SparseSegmentSqrtN"})
    rules[op] = SortedSegments;
  return rules;
}

}  // namespace tensorsan::tf
