// gather, scatter and the dynamic slices. All of them read or write windows of an operand. The axes along
// which a window can lie in several places are joined into one, so that each row of a window has one linear
// index.

#include <algorithm>

#include "formats/stablehlo/progression.h"
#include "formats/stablehlo/reducers.h"
#include "formats/stablehlo/rules.h"
#include "ops/control_flow.h"

namespace tensorsan::stablehlo {
namespace {

using enum ElementType;

class Windows {
 public:
  // There is one window for each element of `batch`.
  Windows(Step& step, Shape sizes, Shape batch)
      : step_(step),
        shape_(step.OperandType(0).shape),
        sizes_(std::move(sizes)),
        batch_(std::move(batch)),
        starts_(shape_.size()) {
    Require(sizes_.size() == shape_.size(), "its window has another rank than its operand");
    for (size_t axis = 0; axis < shape_.size(); ++axis) {
      Require(sizes_[axis] >= 0 && sizes_[axis] <= shape_[axis],
              "its window {} does not fit in its operand {}", ToString(sizes_), ToString(shape_));
    }
  }

  bool AreEmpty() const { return ElementCount(sizes_) == 0 || ElementCount(batch_) == 0; }
  int64_t LastStart(int64_t axis) const { return shape_[axis] - sizes_[axis]; }

  // An int64 that broadcasts to the batch, and lets the window fit. Without one, windows start at zero.
  void SetStart(int64_t axis, Value* start) { starts_[axis] = KnownNumber(start) == 0.0 ? nullptr : start; }

  // Gives the batch's axes, and then the window's.
  Value* Read(Value* operand) {
    for (int64_t axis = 0; axis < std::ssize(shape_); ++axis) {
      if (starts_[axis] != nullptr && (!batch_.empty() || !KnownNumber(starts_[axis]))) continue;
      const int64_t start = starts_[axis] != nullptr ? starts_[axis]->type.constant.IntegerAt(0) : 0;
      operand = step_.Slice(operand, axis, start, start + sizes_[axis]);
      shape_[axis] = sizes_[axis];
      starts_[axis] = nullptr;
    }
    const Axes moving = Moving(), fixed = OtherAxes(moving, std::ssize(shape_));
    if (moving.empty()) return step_.Expand(operand, Joined(batch_, sizes_));
    // Neighbouring axes are joined where they are, which copies nothing.
    const int64_t ahead = moving.back() - moving.front() + 1 == std::ssize(moving) ? moving.front() : 0;
    const Axes before(fixed.begin(), fixed.begin() + ahead), after(fixed.begin() + ahead, fixed.end());
    std::vector<Axes> groups;
    for (const int64_t axis : fixed) groups.push_back({axis});
    groups.insert(groups.begin() + ahead, moving);
    Value* read = step_.Make("Gather", {step_.Group(operand, groups), Rows()}, {{"axis", ahead}});

    const Shape windowed = Joined(batch_, sizes_);
    const Axes order =
        Joined(Joined(Shifted(before), OtherAxes({}, std::ssize(batch_))), Shifted(Joined(moving, after)));
    return Arranged(read, Picked(windowed, order), Inverse(order));
  }

  // The operand with one row for each linear index, and back.
  Value* AsRows(Value* operand) {
    return step_.Reshape(step_.Group(operand, {Moving(), Fixed()}), RowsOf(RowCount()));
  }
  Value* FromRows(Value* rows) {
    const Axes order = Joined(Moving(), Fixed());
    return Arranged(rows, Picked(shape_, order), Inverse(order));
  }
  int64_t RowCount() const { return ElementCount(Picked(shape_, Moving())); }

  // The same for updates, which have the batch's axes and then the window's.
  Value* UpdatesAsRows(Value* updates) {
    updates = step_.Group(updates,
                          {Joined(OtherAxes({}, std::ssize(batch_)), Shifted(Moving())), Shifted(Fixed())});
    return step_.Reshape(updates, RowsOf(ShapeOf(updates)[0]));
  }

  // Has the batch's axes, and then one for each moving axis on which a window is longer than 1.
  Value* Rows() {
    Shape shape = batch_;
    for (const int64_t axis : Moving()) {
      if (sizes_[axis] > 1) shape.push_back(sizes_[axis]);
    }
    Value* rows = nullptr;
    int64_t next = std::ssize(batch_);
    const auto add = [&](Value* term) { rows = rows != nullptr ? step_.Make("Add", {rows, term}) : term; };
    for (const int64_t axis : Moving()) {
      if (rows != nullptr) rows = step_.Make("Mul", {rows, step_.Integer(shape_[axis])});
      if (starts_[axis] != nullptr) add(AlongBatch(starts_[axis], std::ssize(shape)));
      if (sizes_[axis] > 1) add(step_.PositionsAlong(next++, shape));
    }
    return step_.Expand(rows != nullptr ? rows : step_.Integer(0), shape);
  }

  Value* AlongBatch(Value* value, int64_t rank) {
    if (value->type.rank() == 0) return value;
    return step_.Reshape(value, Joined(ShapeOf(value), Shape(rank - std::ssize(batch_), 1)));
  }

 private:
  Axes Moving() const {
    Axes axes;
    for (int64_t axis = 0; axis < std::ssize(shape_); ++axis) {
      if (starts_[axis] != nullptr || sizes_[axis] != shape_[axis]) axes.push_back(axis);
    }
    return axes;
  }
  Axes Fixed() const { return OtherAxes(Moving(), std::ssize(shape_)); }
  Shape RowsOf(int64_t count) const { return Joined({count}, Picked(shape_, Fixed())); }

  Axes Shifted(Axes axes) const {
    for (int64_t& axis : axes) axis += std::ssize(batch_);
    return axes;
  }

  Value* Arranged(Value* value, const Shape& shape, const Axes& order) {
    return step_.Permute(step_.Reshape(value, shape), order);
  }

  Step& step_;
  Shape shape_;
  Shape sizes_;
  Shape batch_;
  Values starts_;
};

Value* Guarded(Step& step, Value* value, Value* broken, std::string message, std::string help,
               bool is_index) {
  return step.Make(
      "Guard", {value, broken},
      {{"message", std::move(message)}, {"help", std::move(help)}, {"names_value", int64_t{is_index}}});
}

Value* AsIndex(Step& step, Value* index) {
  Require(IsInteger(ElementOf(index)), "its indices must be integers, not {}", ElementOf(index));
  if (ElementOf(index) == kU64) index = step.Make("Min", {index, step.Integer(INT64_MAX, kU64)});
  return step.Cast(index, kI64);
}

Value* Clipped(Step& step, Value* index, int64_t last) {
  return step.Make("Min", {step.Make("Max", {index, step.Integer(0)}), step.Integer(last)});
}

// StableHLO moves a window back inside its operand without a word. A check reports that.
Value* ClampedStart(Step& step, Value* index, int64_t axis, int64_t last) {
  const Trips& trips = step.place().trips;
  if (const auto known = ProgressionOf(index, trips); known && known->StaysWithin(0, last, trips.count))
    return known->Make(step, trips);
  Value* wide = AsIndex(step, index);
  wide->name = wide->name.empty() ? "index" : wide->name;
  Value* outside =
      step.Make("Or", {step.With("Less", wide, 0), step.Make("Greater", {wide, step.Integer(last)})});
  return Clipped(
      step,
      Guarded(step, wide, outside, Format("clamps an index for axis {} into the range 0 to {}", axis, last),
              "keep the index in range; if the clamp is meant, write it with jnp.clip", true),
      last);
}

Windows OneWindow(Step& step, const Shape& sizes, size_t first_start) {
  Windows windows(step, sizes, {});
  Require(step.operand_count() == first_start + sizes.size(), "it needs one start for each axis");
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis)
    windows.SetStart(axis,
                     ClampedStart(step, step.Scalar(first_start + axis), axis, windows.LastStart(axis)));
  return windows;
}

Value* Nothing(Step& step, const Shape& shape) {
  return step.Expand(step.Constant(Tensor::Zeros(step.OperandType(0).element, {})), shape);
}

Values DynamicSlice(Step& step) {
  const Shape sizes = step.Numbers({"sizes", "slice_sizes"}, step.Rank(0));
  Windows windows = OneWindow(step, sizes, 1);
  return {windows.AreEmpty() ? Nothing(step, sizes) : windows.Read(step.Whole(0))};
}

Values DynamicUpdateSlice(Step& step) {
  Windows windows = OneWindow(step, step.OperandType(1).shape, 2);
  if (windows.AreEmpty()) return {step.Whole(0)};
  Value* updates = windows.UpdatesAsRows(step.Whole(1));
  Value* rows = step.Reshape(windows.Rows(), {ShapeOf(updates)[0], 1});
  return {windows.FromRows(step.Make("ScatterND", {windows.AsRows(step.Whole(0)), rows, updates}))};
}

// What gather and scatter say alike, under different names.
struct Indexing {
  Axes window;   // Among the axes of the result or the updates. The others are the batch's.
  Axes spanned;  // The operand's axes that those stand for.
  Shape batch;
  std::vector<std::pair<int64_t, Value*>> indexed;  // An axis of the operand, and the file's starts on it.
  std::vector<std::pair<int64_t, Value*>> paired;   // Likewise, where the start is a position in the batch.
};

struct IndexingKeys {
  std::string_view window, collapsed, indexed, operand_batch, index_batch;
};

Indexing ReadIndexing(Step& step, size_t index_operand, const Shape& windowed, const IndexingKeys& keys) {
  const int64_t rank = step.Rank(0);
  Shape shape = step.OperandType(index_operand).shape;
  const int64_t vector_axis = step.Number({"index_vector_dim"}, 0);
  RequireAxes({vector_axis}, std::ssize(shape) + 1);
  const Axes index_batch = step.AxesOf({keys.index_batch}, std::ssize(shape));
  if (vector_axis == std::ssize(shape)) shape.push_back(1);
  const Axes indexed = step.AxesOf({keys.indexed}, rank),
             operand_batch = step.AxesOf({keys.operand_batch}, rank);
  const Axes absent = Joined(step.AxesOf({keys.collapsed}, rank), operand_batch);
  RequireAxes(absent, rank);
  RequireAxes(Joined(indexed, operand_batch), rank);
  RequireAxes(Joined(index_batch, {vector_axis}), std::ssize(shape));

  Indexing indexing{step.AxesOf({keys.window}, std::ssize(windowed)), OtherAxes(absent, rank),
                    Picked(shape, OtherAxes({vector_axis}, std::ssize(shape)))};
  Require(std::ranges::is_sorted(indexing.window) && indexing.window.size() == indexing.spanned.size() &&
              std::ssize(indexed) == shape[vector_axis] && index_batch.size() == operand_batch.size() &&
              Picked(windowed, OtherAxes(indexing.window, std::ssize(windowed))) == indexing.batch,
          "its dimension numbers do not fit its operands");
  Value* indices = step.Reshape(step.Whole(index_operand), shape);
  for (int64_t i = 0; i < std::ssize(indexed); ++i)
    indexing.indexed.emplace_back(indexed[i],
                                  step.Reshape(step.Slice(indices, vector_axis, i, i + 1), indexing.batch));
  for (size_t i = 0; i < index_batch.size(); ++i) {
    Require(shape[index_batch[i]] == step.OperandType(0).shape[operand_batch[i]],
            "its batch axes differ in size");
    const int64_t axis = index_batch[i] - (index_batch[i] > vector_axis ? 1 : 0);
    indexing.paired.emplace_back(operand_batch[i], step.PositionsAlong(axis, indexing.batch));
  }
  return indexing;
}

// The axes of a result or of the updates, with the batch's first.
Axes BatchFirst(const Indexing& indexing) {
  return Joined(OtherAxes(indexing.window, std::ssize(indexing.window) + std::ssize(indexing.batch)),
                indexing.window);
}

Values Gather(Step& step) {
  const Shape& shape = step.ResultType().shape;
  const Indexing indexing = ReadIndexing(step, 1, shape,
                                         {"offset_dims", "collapsed_slice_dims", "start_index_map",
                                          "operand_batching_dims", "start_indices_batching_dims"});
  const Shape sizes = step.Numbers({"slice_sizes"}, step.Rank(0));
  for (const int64_t axis : OtherAxes(indexing.spanned, step.Rank(0)))
    Require(sizes[axis] <= 1, "it collapses an axis on which its slices are longer than 1");
  Windows windows(step, sizes, indexing.batch);
  if (windows.AreEmpty()) return {Nothing(step, shape)};
  for (const auto& [axis, start] : indexing.paired) windows.SetStart(axis, start);
  for (const auto& [axis, start] : indexing.indexed)
    windows.SetStart(axis, ClampedStart(step, start, axis, windows.LastStart(axis)));
  Value* read =
      step.Reshape(windows.Read(step.Whole(0)), Joined(indexing.batch, Picked(sizes, indexing.spanned)));
  return {step.Permute(read, Inverse(BatchFirst(indexing)))};
}

// For a region that ScatterND lacks: a loop that combines one row after the other.
Values ScatterInTurn(Step& step, const Values& targets, Value* rows, const Values& updates) {
  InnerRegion inner(step, step.place());
  Emitter& emitter = inner.emitter();
  Value* trip = inner.graph().AddArgument("trip", TensorType::Of(kI64, {}));
  Values outputs = {inner.graph().AddArgument("going", TensorType::Of(kBool, {}))};
  Values states, old_rows, new_rows;
  for (const Value* target : targets)
    states.push_back(inner.graph().AddArgument("", {ElementOf(target), target->type.shape}));
  const auto of_trip = [&](Value* outer) {
    return emitter.Make("Gather", {inner.place().region.Reach({outer, &step.place().region}), trip});
  };
  Value* row = of_trip(rows);
  for (size_t i = 0; i < targets.size(); ++i) {
    old_rows.push_back(emitter.Make("GatherND", {states[i], row}));
    new_rows.push_back(of_trip(updates[i]));
  }
  const Values combined = Combined(step, 0, old_rows, new_rows, inner.place());
  for (size_t i = 0; i < targets.size(); ++i)
    outputs.push_back(emitter.Make("ScatterND", {states[i], row, combined[i]}));
  inner.graph().SetOutputs(outputs);
  Values operands = {step.Integer(ShapeOf(rows)[0]), nullptr};
  operands.insert(operands.end(), targets.begin(), targets.end());
  Regions regions;
  inner.Finish(operands, regions);
  return step.MakeSeveral(Loop{}, operands, targets.size(), std::move(regions));
}

Values ScatterRows(Step& step, const Values& targets, Value* rows, const Values& updates) {
  const std::string formula = targets.size() == 1 ? step.Formula(0) : "";
  const ElementType type = ElementOf(targets[0]);
  if (formula == "b") return {step.Make("ScatterND", {targets[0], rows, updates[0]})};
  if (formula == "subtract(a,b)" && IsFloat(type))
    return {step.Make("ScatterND", {targets[0], rows, step.Make("Neg", updates)},
                      {{"reduction", std::string("add")}})};
  const std::optional<SimpleReducer> reducer = SimpleReducerOf(step);
  if (!reducer) return ScatterInTurn(step, targets, rows, updates);
  const ElementType number = type == kBool ? kU8 : type;
  return {
      step.Cast(step.Make("ScatterND", {step.Cast(targets[0], number), rows, step.Cast(updates[0], number)},
                          {{"reduction", std::string(reducer->scatter)}}),
                type)};
}

// As in XLA, a window that does not fit is dropped as a whole. Its rows go to spare ones, which are cut off.
Values Scatter(Step& step) {
  const size_t count = step.op().result_count;
  Require(count > 0 && step.operand_count() == 2 * count + 1,
          "it needs an input and updates for each result, and indices");
  Values targets = step.Wholes(0, count), updates = step.Wholes(count + 1, count);
  for (size_t i = 0; i < count; ++i) targets[i] = step.Cast(targets[i], step.ResultType(i).element);
  const Shape given = ShapeOf(updates[0]);
  const Indexing indexing =
      ReadIndexing(step, count, given,
                   {"update_window_dims", "inserted_window_dims", "scatter_dims_to_operand_dims",
                    "input_batching_dims", "scatter_indices_batching_dims"});
  if (ElementCount(given) == 0 || ElementCount(ShapeOf(targets[0])) == 0) return targets;
  Shape sizes(step.Rank(0), 1);
  for (size_t i = 0; i < indexing.window.size(); ++i) sizes[indexing.spanned[i]] = given[indexing.window[i]];
  Windows windows(step, sizes, indexing.batch);
  Value* dropped = nullptr;
  for (const auto& [axis, start] : indexing.paired) windows.SetStart(axis, start);
  for (const auto& [axis, start] : indexing.indexed) {
    Value* wide = AsIndex(step, start);
    Value* inside = Clipped(step, wide, windows.LastStart(axis));
    windows.SetStart(axis, inside);
    Value* outside = step.Make("Not", {step.Make("Equal", {wide, inside})});
    if (KnownNumber(outside) != 0.0)
      dropped = dropped != nullptr ? step.Make("Or", {dropped, outside}) : outside;
  }

  const Shape windowed = Joined(indexing.batch, sizes);
  for (size_t i = 0; i < count; ++i) {
    Value* update = step.Permute(step.Cast(updates[i], ElementOf(targets[i])), BatchFirst(indexing));
    if (dropped != nullptr) {
      update = Guarded(step, update, windows.AlongBatch(dropped, update->type.rank()),
                       "drops an update whose index is outside its operand",
                       "keep the index in range, unless the drop is meant", false);
    }
    updates[i] = windows.UpdatesAsRows(step.Reshape(update, windowed));
    targets[i] = windows.AsRows(targets[i]);
  }
  const int64_t written = ShapeOf(updates[0])[0], kept = windows.RowCount();
  Value* rows = windows.Rows();
  if (dropped != nullptr) {
    Value* spare =
        step.Reshape(step.Make("Add", {step.Positions(written), step.Integer(kept)}), ShapeOf(rows));
    rows = step.Where(windows.AlongBatch(dropped, rows->type.rank()), spare, rows);
    for (size_t i = 0; i < count; ++i)
      targets[i] =
          step.Make("Concat", {targets[i], step.Expand(step.Like(0, targets[i]), ShapeOf(updates[i]))},
                    {{"axis", int64_t{0}}});
  }
  Values results = ScatterRows(step, targets, step.Reshape(rows, {written, 1}), updates);
  for (Value*& result : results) result = windows.FromRows(step.Slice(result, 0, 0, kept));
  return results;
}

constexpr Rule kIndexingRules[] = {
    {"stablehlo.dynamic_slice", Rule::kAny, Rule::Form::kWhole, DynamicSlice},
    {"stablehlo.dynamic_update_slice", Rule::kAny, Rule::Form::kWhole, DynamicUpdateSlice},
    {"stablehlo.gather", 2, Rule::Form::kWhole, Gather},
    {"stablehlo.scatter", Rule::kAny, Rule::Form::kWhole, Scatter},
};

}  // namespace

Rules IndexingRules() { return kIndexingRules; }

}  // namespace tensorsan::stablehlo
