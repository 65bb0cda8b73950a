#include "formats/tensorflow/rules/rules.h"

// Slices, gathers and scatters.
namespace tensorsan::tf {
namespace {

using enum ElementType;

// One of StridedSlice's lists. Known elements stay constants, so that shapes stay known.
class Bounds {
 public:
  Bounds(Lowering& c, size_t position) : c_(c), position_(position) {
    const Value* given = c.In(position);
    known_ = given->type.contents;
    if (const std::optional<Ints> all = KnownIntegers(given)) known_ = Dims(all->begin(), all->end());
  }

  std::optional<int64_t> Known(int64_t i) const {
    if (!known_ || i >= std::ssize(*known_) || !(*known_)[i].is_constant()) return std::nullopt;
    return (*known_)[i].constant();
  }

  Value* At(int64_t i) {
    if (const std::optional<int64_t> known = Known(i)) return c_.Integers({*known});
    if (wide_ == nullptr) wide_ = c_.Sizes(position_);
    return c_.Make("Gather", {wide_, c_.Integers({i})});
  }

 private:
  Lowering& c_;
  size_t position_;
  std::optional<Dims> known_;
  Value* wide_ = nullptr;
};

Value* JoinSizes(Lowering& c, const Values& parts) {
  Ints numbers;
  for (const Value* part : parts) {
    const std::optional<Ints> known = KnownIntegers(part);
    if (!known || known->size() != 1) return c.Join(parts);
    numbers.push_back(known->front());
  }
  return c.Integers(numbers);
}

// The operands of one Slice.
struct Ranges {
  Values starts, ends, steps;
  Ints axes;
};

Value* Slice(Lowering& c) {
  Value* data = c.In(0);
  Bounds begins(c, 1), sizes(c, 2);
  Ranges ranges;
  Value* is_outside = nullptr;
  for (int64_t axis = 0; axis < c.Rank(data); ++axis) {
    const std::optional<int64_t> begin = begins.Known(axis), size = sizes.Known(axis);
    const std::optional<int64_t> whole = onnx::FixedSize(data, axis);
    if (begin == 0 && size && (size == -1 || size == whole)) continue;
    Value *start = begins.At(axis), *end = c.Size(data, axis);
    if (size != -1) {
      Value* stated = c.Make("Add", {start, sizes.At(axis)});
      end = size ? stated : c.Make("Where", {c.Make("Equal", {sizes.At(axis), c.Integer(-1)}), end, stated});
    }
    ranges.starts.push_back(start);
    ranges.ends.push_back(end);
    ranges.axes.push_back(axis);
    if (begin && size && whole && *begin >= 0 && *begin <= *whole && *size >= -1 && *size <= *whole - *begin)
      continue;
    // The IR's Slice would clamp what TensorFlow refuses.
    Value* is_off = c.Make("Or", {c.Make("Less", {start, c.Integer(0)}),
                                  c.Make("Greater", {c.Make("Max", {start, end}), c.Size(data, axis)})});
    is_outside = is_outside != nullptr ? c.Make("Or", {is_outside, is_off}) : is_off;
  }
  if (ranges.axes.empty()) return data;
  if (is_outside != nullptr) {
    data = c.Guarded(
        data, c.Scalar(is_outside),
        {.stops = true, .message = "reaches outside its input", .help = "check its begin and its size"});
  }
  return c.Make("Slice",
                {data, JoinSizes(c, ranges.starts), JoinSizes(c, ranges.ends), c.Integers(ranges.axes)});
}

// A bound that a mask leaves out lies at the end that the stride starts from, or runs to.
Value* OpenBound(Lowering& c, Bounds& strides, int64_t i, bool is_end) {
  const int64_t forwards = is_end ? INT64_MAX : 0, backwards = is_end ? INT64_MIN : INT64_MAX;
  if (const std::optional<int64_t> stride = strides.Known(i))
    return c.Integers({*stride > 0 ? forwards : backwards});
  return c.Make(
      "Where", {c.Make("Greater", {strides.At(i), c.Integer(0)}), c.Integer(forwards), c.Integer(backwards)});
}

// Going backwards from before the first element gives nothing in TensorFlow, and that element in the IR.
Value* EndOfBackwardRange(Lowering& c, Value* start, Value* end, Value* size) {
  return c.Make("Where", {c.Make("Less", {start, c.Make("Neg", {size})}), c.Integer(0), end});
}

// TFLite clamps the corner, so that the update fits.
Value* UpdateBlock(Lowering& c) {
  Value *data = c.In(0), *update = c.In(1), *corner = c.Sizes(2);
  const int64_t rank = c.Rank(data);
  c.RequireRank(update, rank, "the update");
  if (rank == 0) return update;
  Value* room = c.Make("Sub", {c.ShapeOf(data), c.ShapeOf(update)});
  Value* fitted = c.Make("Max", {c.Make("Min", {corner, room}), c.Integer(0)});
  update = c.Guarded(update, c.Any(c.Make("Not", {c.Make("Equal", {fitted, corner})})),
                     {.message = "is given a start that TFLite moves, so that the update fits",
                      .help = "keep the start between 0 and the size less that of the update"});
  int64_t last = rank - 1;  // The axes after it are written whole.
  while (last > 0 && c.DimsOf(data)[last] == c.DimsOf(update)[last]) --last;
  Value* grid = c.Join({c.ShapeOf(update, 0, last + 1), c.Integers({1})});
  Values coordinates;
  for (int64_t axis = 0; axis <= last; ++axis) {
    Value* along =
        c.Make("Add", {c.Positions(c.Size(update, axis)), c.Make("Gather", {fitted, c.Integer(axis)})});
    coordinates.push_back(c.Filled(c.Unsqueeze(along, Sequence(1, last - axis + 2)), grid));
  }
  return c.Make("ScatterND", {data, c.Join(coordinates, -1), update});
}

Value* SparseToDense(Lowering& c) {
  Value* indices = c.In(0);
  if (c.Rank(indices) < 2) indices = c.Reshape(indices, c.Integers({-1, 1}));
  return BuildScatter(c, c.Filled(c.In(3), c.Sizes(1)), indices, c.Filled(c.In(2), c.Size(indices, 0)),
                      "none");
}

}  // namespace

Value* BuildStridedSlice(Lowering& c, Value* data) {
  const int64_t count = c.Static(c.In(1), 0);
  Require(count < 2 * int64_t{kMaxRank}, "it has too many indices");
  const auto has = [&](std::string_view mask, int64_t i) { return (c.Int(mask) >> i & 1) != 0; };
  int64_t consuming = 0, ellipses = 0;
  for (int64_t i = 0; i < count; ++i) {
    ellipses += has("ellipsis_mask", i) ? 1 : 0;
    consuming += has("ellipsis_mask", i) || has("new_axis_mask", i) ? 0 : 1;
  }
  Require(ellipses <= 1, "it has more than one ellipsis");
  Require(consuming <= c.Rank(data), "it has {} indices for {}", consuming, Describe(data->type));

  Bounds begins(c, 1), ends(c, 2), strides(c, 3);
  Ranges ranges;
  std::vector<std::pair<int64_t, Value*>> picks;
  Ints new_axes;
  for (int64_t i = 0, axis = 0, result_axis = 0; i < count; ++i) {
    if (has("ellipsis_mask", i)) {
      axis += c.Rank(data) - consuming;
      result_axis += c.Rank(data) - consuming;
    } else if (has("new_axis_mask", i)) {
      new_axes.push_back(result_axis++);
    } else if (has("shrink_axis_mask", i)) {
      const std::optional<int64_t> known = begins.Known(i);
      picks.emplace_back(axis++, known ? c.Integer(*known) : c.Scalar(begins.At(i)));
    } else {
      const bool from_start = has("begin_mask", i), to_end = has("end_mask", i);
      const int64_t sliced = axis++;
      ++result_axis;
      if ((from_start || begins.Known(i) == 0) && to_end && strides.Known(i) == 1) continue;
      Value* start = from_start ? OpenBound(c, strides, i, false) : begins.At(i);
      Value* end = to_end ? OpenBound(c, strides, i, true) : ends.At(i);
      if (c.Flag("offset") && !to_end) end = c.Make("Add", {begins.At(i), end});
      if (!from_start && strides.Known(i).value_or(-1) < 0 && begins.Known(i).value_or(-2) < -1) {
        Value* empty = EndOfBackwardRange(c, start, end, c.Size(data, sliced));
        end = c.Make("Where", {c.Make("Less", {strides.At(i), c.Integer(0)}), empty, end});
      }
      ranges.starts.push_back(start);
      ranges.ends.push_back(end);
      ranges.steps.push_back(strides.At(i));
      ranges.axes.push_back(sliced);
    }
  }
  if (!ranges.axes.empty()) {
    data = c.Make("Slice", {data, JoinSizes(c, ranges.starts), JoinSizes(c, ranges.ends),
                            c.Integers(ranges.axes), JoinSizes(c, ranges.steps)});
  }
  for (; !picks.empty(); picks.pop_back())
    data = c.Make("Gather", {data, picks.back().second}, {{"axis", picks.back().first}});
  return new_axes.empty() ? data : c.Unsqueeze(data, new_axes);
}

// Slicing the positions of the elements tells where each goes.
Value* BuildStridedUpdate(Lowering& c, Value* data) {
  Value* shape = c.ShapeOf(data);
  Value* places = BuildStridedSlice(c, c.Reshape(c.Positions(c.Make("Size", {data})), shape));
  Value* updates = c.Flat(c.Filled(c.In(4), c.ShapeOf(places)));
  return c.Reshape(c.Make("ScatterElements", {c.Flat(data), c.Flat(places), updates}), shape);
}

Value* BuildGather(Lowering& c, Value* data, Value* indices, int64_t axis, int64_t batch_axes) {
  indices = c.Index(indices);
  if (batch_axes == 0) return c.Make("Gather", {data, indices}, {{"axis", axis}});
  axis = NormalizeAxis(axis, c.Rank(data));
  if (batch_axes < 0) batch_axes += c.Rank(indices);
  Require(batch_axes >= 0 && batch_axes <= std::min(axis, c.Rank(indices)), "it cannot have {} batch axes",
          batch_axes);
  Value* gathered = c.Make("GatherND", {c.MoveAxis(data, axis, batch_axes), c.Unsqueeze(indices, {-1})},
                           {{"batch_dims", batch_axes}});
  if (axis == batch_axes) return gathered;
  // The axes between the batch and the gathered one go back in front of those of the indices.
  Ints order = Sequence(0, c.Rank(gathered));
  const auto after_indices = order.begin() + c.Rank(indices);
  std::rotate(order.begin() + batch_axes, after_indices, after_indices + (axis - batch_axes));
  return c.Transpose(gathered, order);
}

Value* BuildScatter(Lowering& c, Value* data, Value* indices, Value* updates, std::string_view reduction) {
  if (reduction == "sub") return BuildScatter(c, data, indices, c.Make("Neg", {updates}), "add");
  return c.Make("ScatterND", {data, c.Index(indices), updates}, {{"reduction", std::string(reduction)}});
}

std::string_view ReductionOf(std::string_view op) {
  for (const auto& [ending, reduction] :
       {std::pair("Add", "add"), {"Sub", "sub"}, {"Mul", "mul"}, {"Max", "max"}, {"Min", "min"}}) {
    if (op.ends_with(ending)) return reduction;
  }
  return "none";
}

Rules IndexingRules() {
  Rules rules = {{"Slice", Slice}, {"_DynamicUpdateSlice", UpdateBlock}, {"SparseToDense", SparseToDense}};
  rules["StridedSlice"] = [](Lowering& c) { return BuildStridedSlice(c, c.In(0)); };
  rules["TensorStridedSliceUpdate"] = [](Lowering& c) { return BuildStridedUpdate(c, c.In(0)); };
  rules["Gather"] = [](Lowering& c) {
    return BuildGather(c, c.In(0), c.In(1), c.Int("axis"), c.Int("batch_dims"));
  };
  rules["GatherV2"] = [](Lowering& c) {
    const int64_t axis = KnownIntegers(c.In(2)) ? c.FixedScalar(2) : c.Axis(2, c.Rank(c.In(0)));
    return BuildGather(c, c.In(0), c.In(1), axis, c.Int("batch_dims"));
  };
  rules["GatherNd"] = [](Lowering& c) { return c.Make("GatherND", {c.In(0), c.Index(c.In(1))}); };
  rules["ScatterNd"] = [](Lowering& c) {
    const ElementType element = c.In(1)->type.element;
    return BuildScatter(c, c.Zeros(element, c.Sizes(2)), c.In(0), c.In(1), element == kBool ? "none" : "add");
  };
  for (const auto* op : {"TensorScatterUpdate", "TensorScatterAdd", "TensorScatterSub", "TensorScatterMax",
                         "TensorScatterMin"})
    rules[op] = [](Lowering& c) {
      return BuildScatter(c, c.In(0), c.In(1), c.In(2), ReductionOf(c.step().op));
    };
  rules["Where"] = [](Lowering& c) { return c.Transpose(c.Make("NonZero", {c.In(0)}), {1, 0}); };
  return rules;
}

}  // namespace tensorsan::tf
