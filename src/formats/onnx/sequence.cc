#include "formats/onnx/sequence.h"

#include <array>

#include "base/function_ref.h"
#include "formats/containers.h"
#include "formats/onnx/composer.h"
#include "ops/control_flow.h"
#include "ops/rules.h"

namespace tensorsan::onnx {
namespace {

using enum ElementType;
using Form = Sequence::Form;

// Each change copies a list, so a longer sequence takes another form.
constexpr int64_t kLongestList = 256;

constexpr int64_t kStart = SequenceTable::kStart;
constexpr int64_t kEnd = SequenceTable::kEnd;
constexpr int64_t kRank = SequenceTable::kRank;
constexpr int64_t kSizes = SequenceTable::kSizes;
constexpr int64_t kColumns = SequenceTable::kColumns;

Ranks RanksOf(const Value* tensor) {
  return tensor->type.shape ? Ranks{tensor->type.rank(), tensor->type.rank()} : Ranks{0, kMaxRank};
}

std::optional<int64_t> KnownInteger(const Value* value) {
  const Tensor known = value->type.KnownValue();
  return known.size() == 1 && IsInteger(known.element()) ? std::optional(known.IntegerAt(0)) : std::nullopt;
}

// Positions and lengths are int64 lists of one element, as a Composer's sizes are.
class SequenceComposer : public Composer {
 public:
  using Composer::Composer;

  Value* AsPosition(Value* scalar) { return Make("Reshape", {CastTo(scalar, kI64), Integers({1})}); }

  Value* Length(const Sequence& sequence) {
    if (sequence.form == Form::kList) return Integers({std::ssize(sequence.values)});
    Value* rows = Size(sequence.values[1], 0);
    return sequence.form == Form::kHeap ? rows : Plus(rows, -1);
  }

  Value* At(const Sequence& sequence, Value* position) {
    if (sequence.form == Form::kList) {
      const std::optional<int64_t> index = IndexInto(sequence, position, 0);
      return index ? sequence.values[*index] : At(ToHeap(sequence), position);
    }
    if (sequence.form == Form::kSplit) {
      position = Checked(position, Length(sequence));
      Value* bounds = sequence.values[1];
      Value* part = Slice(sequence.values[0], sequence.axis, Make("Gather", {bounds, position}),
                          Make("Gather", {bounds, Plus(position, 1)}));
      return sequence.drops_axis ? Make("Squeeze", {part, Integers({sequence.axis})}) : part;
    }
    Value* row = Shaped(Make("Gather", {sequence.values[1], position}), Integers({kColumns}));
    const auto cell = [&](int64_t column) { return Make("Gather", {row, Integers({column})}); };
    const std::optional<int64_t> rank = sequence.ranks.Single();
    Value* shape = Slice(row, 0, Integers({kSizes}), Plus(rank ? Integers({*rank}) : cell(kRank), kSizes));
    return Shaped(Slice(sequence.values[0], 0, cell(kStart), cell(kEnd)), shape);
  }

  // Without a position, at the end.
  Sequence Insert(Sequence sequence, Value* tensor, Value* position) {
    const ElementType element = tensor->type.element;
    if (sequence.element == kUnknown) sequence.element = element;
    Require(element == kUnknown || element == sequence.element, "a sequence of {} cannot hold {}",
            sequence.element, element);
    if (sequence.form == Form::kList && std::ssize(sequence.values) < kLongestList) {
      if (const auto index =
              position != nullptr ? IndexInto(sequence, position, 1) : std::ssize(sequence.values)) {
        sequence.values.insert(sequence.values.begin() + *index, tensor);
        sequence.ranks.Add(RanksOf(tensor));
        return sequence;
      }
    }
    const bool was_empty = sequence.values.empty();
    sequence = ToHeap(sequence);
    // An empty list may not have known its type.
    if (was_empty) sequence.values[0] = CastLike(sequence.values[0], tensor);
    Value *heap = sequence.values[0], *table = sequence.values[1];
    const auto [elements, row] = Flattened(tensor, Size(heap, 0));
    Values rows = {table, row};
    if (position != nullptr) {
      Value* length = Length(sequence);
      const auto is_negative = [&](Value* value) { return Make("Less", {value, Integers({0})}); };
      Value* forward = Make("Where", {is_negative(position), Make("Add", {position, length}), position});
      position = Checked(Make("Where", {is_negative(forward), Plus(length, 1), forward}), Plus(length, 1));
      rows = {Slice(table, 0, Integers({0}), position), row, Slice(table, 0, position)};
    }
    sequence.values = {Join({heap, elements}), Join(rows)};
    sequence.ranks.Add(RanksOf(tensor));
    return sequence;
  }

  Sequence Erase(Sequence sequence, Value* position) {
    if (const auto index = sequence.form == Form::kList ? IndexInto(sequence, position, 0) : std::nullopt) {
      sequence.values.erase(sequence.values.begin() + *index);
      return sequence;
    }
    sequence = ToHeap(sequence);
    position = Checked(position, Length(sequence));
    Value *heap = sequence.values[0], *table = sequence.values[1];
    Value* row = Shaped(Make("Gather", {table, position}), Integers({kColumns}));
    Value *start = Make("Gather", {row, Integers({kStart})}), *end = Make("Gather", {row, Integers({kEnd})});
    // The elements go too, or a fault among them would seem to reach an output that is this sequence.
    table = Join({Slice(table, 0, Integers({0}), position), Slice(table, 0, Plus(position, 1))});
    Value* follows =
        Make("GreaterOrEqual", {Make("Gather", {table, Integers({kStart})}, {{"axis", int64_t{1}}}), end});
    std::vector<int64_t> is_bound(kColumns);
    is_bound[kStart] = is_bound[kEnd] = 1;
    Value* shift = Make("Mul", {Integers(is_bound), Make("Sub", {end, start})});
    sequence.values = {Join({Slice(heap, 0, Integers({0}), start), Slice(heap, 0, end)}),
                       Make("Where", {follows, Make("Sub", {table, shift}), table})};
    return sequence;
  }

  Value* Concatenate(const Sequence& sequence, int64_t axis, bool adds_axis) {
    const auto piece = [&](SequenceComposer& c, const Sequence& from, Value* position) {
      Value* tensor = c.At(from, position);
      return adds_axis ? c.Unsqueeze(tensor, {axis}) : tensor;
    };
    if (sequence.form == Form::kList && !sequence.values.empty()) {
      Values pieces;
      for (Value* tensor : sequence.values) pieces.push_back(adds_axis ? Unsqueeze(tensor, {axis}) : tensor);
      return Join(pieces, axis);
    }
    const Sequence source = sequence.form == Form::kList ? ToHeap(sequence) : sequence;
    return Fold(source, 1, {piece(*this, source, Integers({0}))},
                [&](SequenceComposer& c, const Sequence& from, Value* position, const Values& joined) {
                  return Values{c.Join({joined[0], piece(c, from, position)}, axis)};
                })[0];
  }

  Sequence Split(Value* tensor, Value* lengths, int64_t axis, bool keeps_axis) {
    Sequence parts{Form::kSplit,    {},   tensor->type.element,
                   RanksOf(tensor), axis, lengths == nullptr && !keeps_axis};
    Value* extent = Size(tensor, axis);
    if (parts.drops_axis && tensor->type.shape)
      parts.ranks = {parts.ranks.lowest - 1, parts.ranks.lowest - 1};
    if (lengths == nullptr) lengths = Constant(Tensor::Scalar<int64_t>(1));
    if (!lengths->type.shape) {
      throw Error(ErrorKind::kUnsupported, "the rank of 'split' must be known before a run",
                  "compute it outside the loop, or take the parts with Slice");
    }
    RequireElement(lengths->type, Accepts::kIntegers, "'split'");
    Require(lengths->type.rank() <= 1, "'split' must be a scalar or a list");
    const bool is_scalar = lengths->type.rank() == 0;
    if (Value* listed = is_scalar ? EvenLengths(KnownInteger(extent), KnownInteger(lengths)) : lengths) {
      if (const int64_t count = FixedSize(listed, 0).value_or(0); count > 0 && count <= kLongestList) {
        parts.form = Form::kList;
        parts.values = builder()
                           .MakeNode(MakeOp("Split", {{"axis", axis}}), {tensor, CastTo(listed, kI64)}, count)
                           ->results();
        for (Value*& part : parts.values)
          part = parts.drops_axis ? Make("Squeeze", {part, Integers({axis})}) : part;
        return parts;
      }
    }
    lengths = CastTo(lengths, kI64);
    Value* zero = Constant(Tensor::Scalar<int64_t>(0));
    // Lengths that do not fit the axis become an index out of bounds. Others give zero.
    const auto misfit = [&](Value* amount) { return Checked(AsPosition(amount), Integers({1})); };
    if (is_scalar) {
      Value* step = Make("Max", {lengths, Constant(Tensor::Scalar<int64_t>(1))});
      Value* bounds = Join({Make("Range", {zero, Scalar(extent), step}), extent});
      parts.values = {tensor, Make("Add", {bounds, misfit(Make("Sub", {step, lengths}))})};
      return parts;
    }
    const auto distance = [&](Value* terms) {
      return Make("Abs", {Make("Sub", {Make("ReduceSum", {terms}), extent})});
    };
    Value* gap = Make("Add", {distance(lengths), distance(Make("Abs", {lengths}))});
    parts.values = {tensor,
                    Make("Add", {Join({Integers({0}), Make("CumSum", {lengths, zero})}), misfit(gap)})};
    return parts;
  }

  Sequence ToHeap(const Sequence& sequence) {
    if (sequence.form == Form::kHeap) return sequence;
    Sequence heap{Form::kHeap, {}, sequence.element, sequence.ranks};
    Value* none = Constant(Tensor::Zeros(sequence.element != kUnknown ? sequence.element : kF32, {0}));
    if (sequence.element == kUnknown && !sequence.values.empty())
      none = Make("CastLike", {none, sequence.values[0]});
    heap.values = {none, Constant(Tensor::Zeros(kI64, {0, kColumns}))};
    if (sequence.form == Form::kSplit) {
      heap.values =
          Fold(sequence, 0, heap.values,
               [](SequenceComposer& c, const Sequence& from, Value* position, const Values& so_far) {
                 return c.Insert({Form::kHeap, so_far}, c.At(from, position), nullptr).values;
               });
      return heap;
    }
    Values lists = {heap.values[0]}, rows = {heap.values[1]};
    Value* start = Integers({0});
    for (Value* tensor : sequence.values) {
      const auto [elements, row] = Flattened(tensor, start);
      lists.push_back(elements);
      rows.push_back(row);
      start = Make("Add", {start, CountOf(tensor)});
    }
    heap.values = {Join(lists), Join(rows)};
    return heap;
  }

 private:
  using Step = FunctionRef<Values(SequenceComposer&, const Sequence&, Value* position, const Values& state)>;

  Value* Plus(Value* value, int64_t amount) { return Make("Add", {value, Integers({amount})}); }
  Value* Shaped(Value* value, Value* shape) {
    return Make("Reshape", {value, shape}, {{"allowzero", int64_t{1}}});
  }
  Value* CountOf(Value* tensor) { return AsPosition(Make("Size", {tensor})); }

  // Counts from the front. One outside the length is an index out of bounds.
  Value* Checked(Value* position, Value* length) { return Make("Gather", {Positions(length), position}); }

  // Absent unless the position is known and valid: a bad one is a fault only if a run gets there.
  static std::optional<int64_t> IndexInto(const Sequence& list, const Value* position, int64_t beyond_last) {
    const int64_t length = std::ssize(list.values);
    const std::optional<int64_t> index = KnownInteger(position);
    if (!index || *index < -length || *index >= length + beyond_last) return std::nullopt;
    return *index < 0 ? *index + length : *index;
  }

  // Null unless they are known and few.
  Value* EvenLengths(std::optional<int64_t> extent, std::optional<int64_t> length) {
    Require(length.value_or(1) > 0, "'split' must be positive");
    if (!extent || !length || *extent / *length > kLongestList) return nullptr;
    std::vector<int64_t> lengths(*extent / *length, *length);
    if (*extent % *length != 0) lengths.push_back(*extent % *length);
    return Integers(lengths);
  }

  // A tensor's part of the heap, and its row of the table.
  std::pair<Value*, Value*> Flattened(Value* tensor, Value* start) {
    Value *shape = Make("Shape", {tensor}), *count = CountOf(tensor);
    Value* cells = Join({start, Make("Add", {start, count}), Size(shape, 0), shape,
                         Constant(Tensor::Zeros(kI64, {kMaxRank}))});
    return {Shaped(tensor, count),
            Shaped(Slice(cells, 0, Integers({0}), Integers({kColumns})), Integers({1, kColumns}))};
  }

  // A Loop over the positions from `first` on.
  Values Fold(const Sequence& sequence, int64_t first, const Values& state, Step step) {
    Value* trips = Scalar(Plus(Length(sequence), -first));
    Regions regions;
    Graph& body = *regions.emplace_back(std::make_unique<Graph>());
    Builder inside(body, trips->producer()->origins);
    SequenceComposer c(inside);
    Value* trip = body.AddArgument("trip", TensorType::Of(kI64, {}));
    Values outputs = {body.AddArgument("going", TensorType::Of(kBool, {}))};
    Values carried;
    for (const Value* value : state) carried.push_back(body.AddArgument("state", {value->type.element}));
    Sequence captured = sequence;
    for (Value*& value : captured.values) value = body.AddCapture(value->name, value->type);
    std::ranges::copy(step(c, captured, c.Plus(c.AsPosition(trip), first), carried),
                      std::back_inserter(outputs));
    body.SetOutputs(outputs);
    Values operands = {trips, Constant(Tensor::Scalar(true))};
    operands.insert(operands.end(), state.begin(), state.end());
    operands.insert(operands.end(), sequence.values.begin(), sequence.values.end());
    return builder().MakeNode(Loop(), operands, state.size(), std::move(regions))->results();
  }
};

constexpr auto kOps =
    std::to_array<std::string_view>({"ConcatFromSequence", "SequenceAt", "SequenceConstruct", "SequenceEmpty",
                                     "SequenceErase", "SequenceInsert", "SequenceLength", "SplitToSequence"});

Item Compose(SequenceComposer& c, const Items& operands) {
  const std::string_view op = c.op();
  const auto takes = [&](size_t most) {
    Require(operands.size() <= most, "it has {} inputs, but takes at most {}", operands.size(), most);
  };
  const auto optional = [&](size_t i) -> Value* {
    if (i >= operands.size()) return nullptr;
    Require(!IsContainer(operands[i]), "its input {} is {}, and must be a tensor", i, KindOf(operands[i]));
    return operands[i].tensor;
  };
  const auto tensor = [&](size_t i) {
    Require(optional(i) != nullptr, "its input {} is missing", i);
    return optional(i);
  };
  if (op == "SequenceEmpty") {
    takes(0);
    return {.sequence = Sequence{.element = c.Take("dtype", kF32)}};
  }
  if (op == "SequenceConstruct") {
    Sequence list = c.Insert({}, tensor(0), nullptr);
    for (size_t i = 1; i < operands.size(); ++i) list = c.Insert(std::move(list), tensor(i), nullptr);
    return {.sequence = std::move(list)};
  }
  if (op == "SplitToSequence") {
    takes(2);
    return {.sequence =
                c.Split(tensor(0), optional(1), c.Take<int64_t>("axis", 0), c.Take("keepdims", true))};
  }
  Require(!operands.empty() && operands[0].sequence && operands[0].present == nullptr,
          "its first input must be a sequence");
  const Sequence& sequence = *operands[0].sequence;
  takes(op == "SequenceInsert" ? 3 : op == "SequenceAt" || op == "SequenceErase" ? 2 : 1);
  if (op == "SequenceLength") return {c.Scalar(c.Length(sequence))};
  if (op == "SequenceAt") return {c.At(sequence, c.AsPosition(tensor(1)))};
  if (op == "SequenceErase")
    return {.sequence =
                c.Erase(sequence, optional(1) != nullptr ? c.AsPosition(tensor(1)) : c.Integers({-1}))};
  if (op == "SequenceInsert")
    return {.sequence =
                c.Insert(sequence, tensor(1), optional(2) != nullptr ? c.AsPosition(tensor(2)) : nullptr)};
  const auto axis = c.Take<std::optional<int64_t>>("axis", {});
  Require(axis.has_value(), "the attribute 'axis' is missing");
  return {c.Concatenate(sequence, *axis, c.Take("new_axis", false))};
}

}  // namespace

std::string KindOf(const Item& item) {
  return Format("{} {}", item.present != nullptr ? "an optional" : "a",
                item.sequence             ? "sequence"
                : item.keys != nullptr    ? "map"
                : item.columns != nullptr ? "sequence of maps"
                                          : "tensor");
}

bool IsSequenceOp(const OperatorId& op) {
  return op.domain.empty() && std::ranges::binary_search(kOps, op.name);
}

Item BuildSequenceOp(Builder& builder, Draft draft, const Items& operands) {
  Require(draft.result_count == 1, "it has {} outputs, but gives one", draft.result_count);
  SequenceComposer composer(builder, std::move(draft));
  Item result = Compose(composer, operands);
  const Attributes rest = composer.TakeRest();
  AttributeVisitor::Reader(rest).RejectLeftovers();
  return result;
}

Values ValuesOf(Builder builder, const Items& items) {
  Values values;
  for (const Item& item : items) {
    const Values own =
        item.sequence ? SequenceComposer(builder).ToHeap(*item.sequence).values : Values{item.tensor};
    values.insert(values.end(), own.begin(), own.end());
    if (item.keys != nullptr) values.push_back(item.keys);
    if (item.present != nullptr) values.push_back(item.present);
  }
  return values;
}

Values OnlyTensors(std::span<const Item> items, std::string_view role) {
  Values values;
  values.reserve(items.size());
  for (const Item& item : items) {
    if (IsContainer(item)) {
      throw Error(
          ErrorKind::kUnsupported,
          Format("its {} {} is {}, where only tensors are supported", role, values.size(), KindOf(item)),
          item.present != nullptr ? "take what it holds with OptionalGetElement"
          : item.sequence ? "join the sequence with ConcatFromSequence, or take its tensors with SequenceAt"
                          : "give a map only to DictVectorizer or CastMap, and a ZipMap's result to no node");
    }
    values.push_back(item.tensor);
  }
  return values;
}

int64_t SequenceValueCount(const Items& items) {
  int64_t count = 0;
  for (const Item& item : items) count += item.sequence ? std::ssize(item.sequence->values) : 0;
  return count;
}

Items AsItems(const Values& values) {
  Items items;
  items.reserve(values.size());
  for (Value* value : values) items.push_back({value});
  return items;
}

Items Regrouped(Items like, const Values& values) {
  auto next = values.begin();
  for (Item& item : like) {
    if (item.sequence) {
      item.sequence =
          Sequence{Sequence::Form::kHeap, {next[0], next[1]}, item.sequence->element, item.sequence->ranks};
      next += 2;
    } else {
      item.tensor = *next++;
    }
    if (item.keys != nullptr) item.keys = *next++;
    if (item.present != nullptr) item.present = *next++;
  }
  return like;
}

void MergeInto(std::span<Item> items, std::span<const Item> others) {
  for (size_t i = 0; i < items.size(); ++i) {
    const std::string kind = KindOf(items[i]), other = KindOf(others[i]);
    Require(kind == other, "its output {} may be either {} or {}", i, kind, other);
    Require(items[i].columns == nullptr || Identical(*items[i].columns, *others[i].columns),
            "its output {} may have either of two lists of keys", i);
    if (items[i].sequence) items[i].sequence->ranks.Add(others[i].sequence->ranks);
  }
}

void CloseLoop(Items& results, int depth) {
  // A trip may pass on one carried sequence in the place of another.
  Ranks all;
  for (const Item& result : results) {
    if (result.sequence) all.Add(result.sequence->ranks);
  }
  if (all.open_loop == depth) all.open_loop = Ranks::kNoLoop;
  for (Item& result : results) {
    if (result.sequence) result.sequence->ranks = all;
  }
}

}  // namespace tensorsan::onnx
