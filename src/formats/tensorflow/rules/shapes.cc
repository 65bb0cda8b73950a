#include "formats/tensorflow/rules/rules.h"

// Operators that make tensors, or that rearrange them whole.
namespace tensorsan::tf {
namespace {

using enum ElementType;

constexpr int64_t kMostParts = 1 << 16;

Items PassOn(Lowering& c) {
  Items items;
  for (size_t i = 0; i < c.input_count(); ++i) {
    const Item& item = c.ItemAt(i);
    const bool reads = item.variable != nullptr && item.variable->is_reference;
    items.push_back(reads ? Item{c.frame().Hold(c.In(i))} : item);
  }
  return items;
}

Items StopGradient(Lowering& c) {
  Items items = PassOn(c);
  for (Item& item : items) {
    for (Held* part : {&item.tensor, &item.imaginary}) {
      if (part->value == nullptr || !IsFloat(part->value->type.element)) continue;
      *part = c.frame().Hold(c.Make("StopGradient", {c.frame().Reach(*part)}));
    }
  }
  return items;
}

Value* Literal(Lowering& c) {
  const Tensor value = c.step().Attribute("value", Tensor());
  if (!value)
    Fail(ErrorKind::kUnsupported,
         "its value is missing, or is complex or of another type that is not supported");
  const Ints shape = c.IntList("fills");
  return shape.empty() ? c.Constant(value) : c.Filled(c.Constant(value), c.Integers(shape));
}

Values ShapesOf(Lowering& c) {
  Values shapes;
  for (size_t i = 0; i < c.input_count(); ++i) {
    const Held& real = c.ItemAt(i).tensor;
    Value* tensor = real.value != nullptr ? c.frame().Reach(real) : c.In(i);
    shapes.push_back(c.CastTo(c.ShapeOf(tensor), c.Type("out_type", kI32)));
  }
  return shapes;
}

// With a shape of known length, the result's rank is known too.
Value* Reshape(Lowering& c) {
  const Value* given = c.Maybe(1);
  const bool is_list = given != nullptr && (!c.Flag("has_new_shape") || c.Rank(given) == 1);
  return c.Reshape(c.In(0), is_list ? c.Sizes(1) : c.Integers(c.IntList("new_shape")));
}

Value* Squeeze(Lowering& c) {
  const Ints axes = c.IntList("squeeze_dims");
  return axes.empty() ? c.Make("Squeeze", {c.In(0)}) : c.Squeeze(c.In(0), axes);
}

Value* ExpandDims(Lowering& c) {
  Value* data = c.In(0);
  return data->type.shape ? c.Unsqueeze(data, {c.Axis(1, c.Rank(data) + 1)})
                          : c.Make("Unsqueeze", {data, c.Sizes(1)});
}

Value* Concatenate(Lowering& c) {
  const size_t count = c.input_count();
  if (c.step().op == "_Concat") return c.Join(c.Ins(), c.Int("axis"));
  const bool axis_is_last = c.step().op == "ConcatV2";
  const Values parts = axis_is_last ? c.Ins(0, count - 1) : c.Ins(1, count);
  const size_t axis = axis_is_last ? count - 1 : 0;
  return c.Join(parts, KnownIntegers(c.In(axis)) ? c.FixedScalar(axis) : c.Axis(axis, c.Rank(parts[0])));
}

Value* Stack(Lowering& c) {
  Values parts = c.Ins();
  for (Value*& part : parts) part = c.Unsqueeze(part, {c.Int("axis")});
  return parts.size() == 1 ? parts[0] : c.Join(parts, c.Int("axis"));
}

size_t PartCount(const Lowering& c, std::string_view attribute, int64_t least) {
  const int64_t count = c.Int(attribute);
  Require(count >= least && count <= kMostParts, "it cannot give {} parts", count);
  return count;
}

Values Unstack(Lowering& c) {
  const size_t count = PartCount(c, "num", 0);
  if (count == 0) return {};
  const int64_t axis = c.Int("axis");
  Values parts = c.MakeMany("Split", {c.In(0), c.Integers(Ints(count, 1))}, {{"axis", axis}}, count);
  for (Value*& part : parts) part = c.Squeeze(part, {axis});
  return parts;
}

Values SplitEvenly(Lowering& c) {
  const size_t count = PartCount(c, "num_split", 1);
  Value* data = c.In(1);
  const int64_t axis = c.Axis(0, c.Rank(data));
  const auto parts = static_cast<int64_t>(count);
  Value* sizes = nullptr;
  if (const std::optional<int64_t> whole = onnx::FixedSize(data, axis)) {
    sizes = c.Integers(Ints(count, *whole / parts));
  } else {
    sizes = c.Join(Values(count, c.Make("Div", {c.Size(data, axis), c.Integers({parts})})));
  }
  return c.MakeMany("Split", {data, sizes}, {{"axis", axis}}, count);
}

// One size may be -1, for the rest.
Values SplitBySizes(Lowering& c) {
  const size_t count = PartCount(c, "num_split", 1);
  Value *data = c.In(0), *sizes = c.Sizes(1);
  const int64_t axis = c.Axis(2, c.Rank(data));
  const std::optional<Ints> known = KnownIntegers(c.In(1));
  if (!known || std::ranges::count(*known, -1) > 0) {
    Value* rest =
        c.Make("Sub", {c.Size(data, axis), c.Make("Add", {c.Make("ReduceSum", {sizes}), c.Integer(1)})});
    sizes = c.Make("Where", {c.Make("Equal", {sizes, c.Integer(-1)}), rest, sizes});
  }
  return c.MakeMany("Split", {data, sizes}, {{"axis", axis}}, count);
}

// From a pair for each axis to all the befores, and then all the afters.
Value* PadAmounts(Lowering& c, size_t position) {
  const std::optional<Ints> pairs = KnownIntegers(c.In(position));
  if (!pairs) return c.Flat(c.Transpose(c.Wide(c.In(position)), {1, 0}));
  Require(pairs->size() % 2 == 0, "its paddings are not pairs");
  Ints amounts(pairs->size());
  for (size_t i = 0; i < amounts.size(); ++i) amounts[i / 2 + i % 2 * amounts.size() / 2] = (*pairs)[i];
  return c.Integers(amounts);
}

Value* Pad(Lowering& c) {
  Value* filler = c.Maybe(2);
  if (filler != nullptr && c.Rank(filler) > 0) filler = c.Scalar(filler);
  return c.Make("Pad", {c.In(0), PadAmounts(c, 1), filler});
}

Value* MirrorPad(Lowering& c) {
  Value *data = c.In(0), *amounts = PadAmounts(c, 1);
  if (c.Text("mode") == "REFLECT") return c.Make("Pad", {data, amounts}, {{"mode", std::string("reflect")}});
  const int64_t rank = c.Rank(data);
  const std::optional<Ints> known = KnownIntegers(amounts);
  Require(!known || std::ssize(*known) == 2 * rank, "it needs a pair of paddings for each axis");
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (known && (*known)[axis] == 0 && (*known)[axis + rank] == 0) continue;
    const auto amount = [&](int64_t position) { return c.Make("Gather", {amounts, c.Integers({position})}); };
    Value* mirrored = c.Slice(data, axis, c.Integers({-1}), nullptr, -1);
    Value* before = c.Slice(mirrored, axis, c.Make("Sub", {c.Size(data, axis), amount(axis)}));
    data = c.Join({before, data, c.Slice(mirrored, axis, c.Integers({0}), amount(axis + rank))}, axis);
  }
  return data;
}

Value* Reverse(Lowering& c) {
  Value *data = c.In(0), *axes = c.Sizes(1);
  const auto count = static_cast<size_t>(c.Static(axes, 0));
  Require(count <= kMaxRank, "it has too many axes");
  if (count == 0) return data;
  Value* backwards = c.Integers(Ints(count, -1));
  return c.Make("Slice", {data, backwards, c.Integers(Ints(count, INT64_MIN)), axes, backwards});
}

Value* ReverseSequence(Lowering& c) {
  const int64_t rank = c.Rank(c.In(0));
  Ints order = {NormalizeAxis(c.Int("batch_dim"), rank), NormalizeAxis(c.Int("seq_dim"), rank)};
  Require(order[0] != order[1], "its batch and its sequence lie on one axis");
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (axis != order[0] && axis != order[1]) order.push_back(axis);
  }
  Ints back(rank);
  for (int64_t axis = 0; axis < rank; ++axis) back[order[axis]] = axis;
  const Attributes axes = {{"batch_axis", int64_t{0}}, {"time_axis", int64_t{1}}};
  return c.Transpose(c.Make("ReverseSequence", {c.Transpose(c.In(0), order), c.Sizes(1)}, axes), back);
}

Value* Roll(Lowering& c) {
  Value* data = c.In(0);
  const Ints axes = c.Fixed(2);
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const int64_t axis = NormalizeAxis(axes[i], c.Rank(data));
    Value* size = c.Size(data, axis);
    Value* shift = c.Make("Gather", {c.Sizes(1), c.Integers({i})});
    Value* sources = c.Make("Mod", {c.Make("Sub", {c.Positions(size), shift}), size});
    data = c.Make("Gather", {data, sources}, {{"axis", axis}});
  }
  return data;
}

// An index outside the depth turns nothing on.
Value* OneHot(Lowering& c) {
  Value* indices = c.Wide(c.In(0));
  const int64_t rank = c.Rank(indices) + 1;
  const int64_t axis = NormalizeAxis(c.Int("axis", -1), rank);
  Value* classes = c.Positions(c.Sizes(1));
  if (axis < rank - 1) classes = c.Unsqueeze(classes, Sequence(1, rank - axis));
  return c.Make("Where", {c.Make("Equal", {c.Unsqueeze(indices, {axis}), classes}), c.In(2), c.In(3)});
}

Value* OnDiagonal(Lowering& c, Value* diagonal, Value* rows, Value* columns, Value* rest) {
  Value* is_on = c.Make("Equal", {c.Unsqueeze(c.Positions(rows), {1}), c.Positions(columns)});
  Value* missing = c.Make("Sub", {columns, c.Size(diagonal, c.Rank(diagonal) - 1)});
  diagonal = c.Make("Pad", {diagonal, c.Join({c.Integers({0}), missing}), nullptr, c.Integers({-1})});
  return c.Make("Where", {is_on, c.Unsqueeze(diagonal, {-2}), rest});
}

void RequireMainDiagonal(Lowering& c, size_t position) {
  if (c.Maybe(position) == nullptr) return;
  const Ints offsets = c.Fixed(position);
  if (std::ranges::count(offsets, 0) != std::ssize(offsets))
    Fail(ErrorKind::kUnsupported, "only the main diagonal is supported");
}

Value* MatrixDiag(Lowering& c) {
  RequireMainDiagonal(c, 1);
  Value* diagonal = c.In(0);
  Value* size = c.Size(diagonal, c.Rank(diagonal) - 1);
  if (c.input_count() == 1) return OnDiagonal(c, diagonal, size, size, c.ScalarLike(0, diagonal));
  return OnDiagonal(c, diagonal, c.Make("Max", {size, c.Sizes(2)}), c.Make("Max", {size, c.Sizes(3)}),
                    c.In(4));
}

Value* MatrixSetDiag(Lowering& c) {
  RequireMainDiagonal(c, 2);
  Value* data = c.In(0);
  return OnDiagonal(c, c.In(1), c.Size(data, c.Rank(data) - 2), c.Size(data, c.Rank(data) - 1), data);
}

Value* MatrixDiagPart(Lowering& c) {
  RequireMainDiagonal(c, 1);
  Value* data = c.In(0);
  const int64_t rank = c.Rank(data);
  Value *rows = c.Size(data, rank - 2), *columns = c.Size(data, rank - 1);
  Value* flat = c.Reshape(data, c.Join({c.ShapeOf(data, 0, -2), c.Make("Mul", {rows, columns})}));
  Value* places =
      c.Make("Mul", {c.Positions(c.Make("Min", {rows, columns})), c.Make("Add", {columns, c.Integer(1)})});
  return c.Make("Gather", {flat, places}, {{"axis", int64_t{-1}}});
}

Value* BroadcastShape(Lowering& c) {
  Value *first = c.Sizes(0), *second = c.Sizes(1);
  const int64_t rank = std::max(c.Static(first, 0), c.Static(second, 0));
  Require(rank <= kMaxRank, "a shape has too many axes");
  for (Value** shape : {&first, &second})
    *shape = c.Join({c.Integers(Ints(rank - c.Static(*shape, 0), 1)), *shape});
  return c.CastLike(c.Make("Where", {c.Make("Equal", {first, c.Integer(1)}), second, first}), c.In(0));
}

// TensorFlow counts the numbers in their own type. In a wider one, 1 / 0.01F is more than 100.
Value* Range(Lowering& c) {
  Value *start = c.In(0), *step = c.In(2);
  if (!IsFloat(start->type.element)) return c.Make("Range", {start, c.In(1), step});
  Value* count = c.Wide(c.Make("Ceil", {c.Make("Div", {c.Make("Sub", {c.In(1), start}), step})}));
  return c.Make("Add", {c.Make("Mul", {c.CastLike(c.Positions(count), start), step}), start});
}

// What the types prove costs nothing.
Value* EnsureShape(Lowering& c) {
  Value* data = c.In(0);
  const Ints wanted = c.step().Attribute("shape", Ints{INT64_MIN});
  if (wanted == Ints{INT64_MIN}) return data;
  const auto rank = std::ssize(wanted);
  const TensorType ensured{data->type.element, DimsOf(wanted)};
  const Guard guard{.kind = Guard::Kind::kShape,
                    .stops = true,
                    .message = Format("is given a tensor whose shape is not {}", ToString(ensured.dims())),
                    .help = "give inputs of the sizes that the model was exported for"};
  const bool has_rank = data->type.shape && data->type.rank() == rank;
  Ints open;
  Ints sizes;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (wanted[axis] < 0 || (has_rank && data->type.dim(axis) == wanted[axis])) continue;
    open.push_back(axis);
    sizes.push_back(wanted[axis]);
  }
  if (has_rank && open.empty()) return data;
  // The actual sizes, and then the rank. Padding keeps a wrong rank from reading past the end.
  Value* shape = c.ShapeOf(data);
  Value* padded =
      c.Make("Gather", {c.Join({shape, c.Integers(Ints(rank + 1, 0))}), c.Integers(Sequence(0, rank))});
  Value* actual = c.Join({c.Make("Gather", {padded, c.Integers(open)}), c.ShapeOf(shape)});
  sizes.push_back(rank);
  data = c.Guarded(data, c.Any(c.Make("Not", {c.Make("Equal", {actual, c.Integers(sizes)})})), guard);
  if (data->type.shape && !has_rank) return data;
  Values refined = {c.Integers({})};
  for (int64_t axis = 0; axis < rank; ++axis)
    refined.push_back(wanted[axis] >= 0 ? c.Integers({wanted[axis]})
                                        : c.Make("Gather", {padded, c.Integers({axis})}));
  return c.Reshape(data, c.Join(refined));
}

}  // namespace

Rules ShapeRules() {
  Rules rules = {
      {"Const", Literal},
      {"HostConst", Literal},
      {"Shape", ShapesOf},
      {"ShapeN", ShapesOf},
      {"Reshape", Reshape},
      {"Squeeze", Squeeze},
      {"ExpandDims", ExpandDims},
      {"Concat", Concatenate},
      {"ConcatV2", Concatenate},
      {"_Concat", Concatenate},
      {"Pack", Stack},
      {"Unpack", Unstack},
      {"Split", SplitEvenly},
      {"SplitV", SplitBySizes},
      {"Pad", Pad},
      {"PadV2", Pad},
      {"MirrorPad", MirrorPad},
      {"ReverseV2", Reverse},
      {"ReverseSequence", ReverseSequence},
      {"Roll", Roll},
      {"OneHot", OneHot},
      {"MatrixDiag", MatrixDiag},
      {"MatrixDiagV3", MatrixDiag},
      {"MatrixSetDiag", MatrixSetDiag},
      {"MatrixSetDiagV3", MatrixSetDiag},
      {"MatrixDiagPart", MatrixDiagPart},
      {"MatrixDiagPartV3", MatrixDiagPart},
      {"BroadcastArgs", BroadcastShape},
      {"EnsureShape", EnsureShape},
      {"Range", Range},
  };
  for (const auto* op :
       {"Identity", "IdentityN", "Snapshot", "PreventGradient", "CheckNumerics", "CheckNumericsV2",
        "PlaceholderWithDefault", "DeepCopy", "Print", "NoOp", "PrintV2", "MakeIterator", "DeleteIterator"})
    rules[op] = PassOn;
  rules["StopGradient"] = StopGradient;
  rules["Size"] = [](Lowering& c) { return c.CastTo(c.Make("Size", {c.In(0)}), c.Type("out_type", kI32)); };
  rules["Rank"] = [](Lowering& c) { return c.CastTo(c.Make("Size", {c.ShapeOf(c.In(0))}), kI32); };
  rules["Transpose"] = [](Lowering& c) { return c.Transpose(c.In(0), c.Permutation(1, c.Rank(c.In(0)))); };
  rules["Tile"] = [](Lowering& c) { return c.Make("Tile", {c.In(0), c.Sizes(1)}); };
  rules["BroadcastTo"] = [](Lowering& c) { return c.Filled(c.In(0), c.Sizes(1)); };
  rules["Fill"] = [](Lowering& c) { return c.Filled(c.Scalar(c.In(1)), c.Sizes(0)); };
  rules["Empty"] = [](Lowering& c) { return c.Zeros(c.Type("dtype"), c.Sizes(0)); };
  rules["ZerosLike"] = [](Lowering& c) { return c.Zeros(c.In(0)->type.element, c.ShapeOf(c.In(0))); };
  rules["OnesLike"] = [](Lowering& c) { return c.Filled(c.ScalarLike(1, c.In(0)), c.ShapeOf(c.In(0))); };
  return rules;
}

}  // namespace tensorsan::tf
