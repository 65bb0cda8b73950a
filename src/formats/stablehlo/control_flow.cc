// Calls, branches and loops.

#include "ops/control_flow.h"

#include <algorithm>
#include <unordered_map>

#include "formats/stablehlo/progression.h"
#include "formats/stablehlo/rules.h"

namespace tensorsan::stablehlo {
namespace {

using enum ElementType;

void RequireTypes(const Step& step, const std::vector<Slot>& slots, std::string_view role) {
  Require(slots.size() == step.op().result_count, "it has {}, but {}", Counted(std::ssize(slots), role),
          Counted(static_cast<int64_t>(step.op().result_count), "result"));
  for (size_t i = 0; i < slots.size(); ++i)
    RequireType(step.TypeOf(slots[i]), step.ResultType(i), Format("{} {}", role, i));
}

Values Call(Step& step) {
  constexpr size_t kLongestPrefix = 64;
  const Function& function = step.translator().module().functions.at(step.op().Callee());
  const std::vector<Slot>& parameters = function.body.arguments;
  Require(parameters.size() == step.operand_count() && function.results.size() == step.op().result_count,
          "the function {} takes {} and gives {}", Quoted(function.name),
          Counted(std::ssize(parameters), "operand"), Counted(std::ssize(function.results), "result"));
  Values arguments;
  for (size_t i = 0; i < parameters.size(); ++i) {
    RequireType(step.OperandType(i), function.types[parameters[i]], Format("its operand {}", i));
    arguments.push_back(step.Compact(i));
  }
  for (size_t i = 0; i < function.results.size(); ++i)
    RequireType(step.ResultType(i), function.results[i], Format("its result {}", i));
  Frame frame{function, Format("{}/", function.name.substr(0, kLongestPrefix)), step.origin().source,
              step.origin().scope};
  const Place& place = step.place();
  return step.translator().Translate(function.body, arguments,
                                     {place.region, frame, place.trips, place.on_all_elements});
}

// Halves the branches, so that many of them do not nest deeply. `choose` says whether it is one before
// `middle`.
Values Branch(Step& step, const Place& place, size_t first, size_t end,
              Value* (*choose)(Emitter&, Value*, size_t middle)) {
  Emitter emitter = step.In(place.region.graph());
  if (end - first == 1) {
    Values results = step.translator().Translate(step.Region(first), {}, place);
    for (size_t i = 0; i < results.size(); ++i)
      results[i] = emitter.Expand(results[i], step.ResultType(i).shape);
    return results;
  }
  const size_t middle = (first + end) / 2;
  Values operands = {choose(emitter, place.region.Reach(place.frame.slots[step.op().operands[0]]), middle)};
  Regions regions;
  for (const auto& [from, to] : {std::pair(first, middle), {middle, end}}) {
    InnerRegion inner(step, place);
    inner.graph().SetOutputs(Branch(step, inner.place(), from, to, choose));
    inner.Finish(operands, regions);
  }
  return emitter.MakeSeveral(If{}, operands, step.op().result_count, std::move(regions));
}

// A branch that returns nothing does nothing.
bool CheckBranches(Step& step, ElementType selector) {
  Require(ElementOf(step.Scalar(0)) == selector, "its operand must be one {}", selector);
  step.Region(0);
  for (const Block& branch : step.op().regions) {
    Require(branch.arguments.empty(), "a branch may take no arguments");
    RequireTypes(step, branch.returned, "returned value");
  }
  return step.op().result_count > 0;
}

Values IfElse(Step& step) {
  Require(step.op().regions.size() == 2, "it needs two regions");
  if (!CheckBranches(step, kBool)) return {};
  return Branch(step, step.place(), 0, 2, [](Emitter&, Value* condition, size_t) { return condition; });
}

// An index that names no branch takes the last, which is how a default is written.
Values Case(Step& step) {
  if (!CheckBranches(step, kI32)) return {};
  return Branch(step, step.place(), 0, step.op().regions.size(),
                [](Emitter& emitter, Value* index, size_t middle) {
                  return emitter.Make("And", {emitter.With("GreaterOrEqual", index, 0),
                                              emitter.With("Less", index, static_cast<double>(middle))});
                });
}

// jax.lax.scan is a `while` with a counter, which carries its weights along and writes each row into a
// buffer. This finds all three, so that weights stay constants and no trip copies the buffer.
class LoopBuilder {
 public:
  explicit LoopBuilder(Step& step) : step_(step), test_(step.Region(0)), body_(step.Region(1)) {
    RequireTypes(step, step.op().operands, "operand");
    RequireTypes(step, test_.arguments, "argument");
    RequireTypes(step, body_.arguments, "argument");
    RequireTypes(step, body_.returned, "returned value");
    Require(test_.returned.size() == 1, "its condition must return one value");
    RequireType(step.TypeOf(test_.returned[0]), {kBool, {}, "tensor<i1>"}, "its condition");
    for (const Block* block : {&test_, &body_}) {
      for (const Operation& op : block->operations) {
        if (op.result_count == 1) definitions_[op.first_result] = &op;
      }
      for (size_t i = 0; i < size(); ++i) positions_[block->arguments[i]] = i;
    }
  }

  Values Build() {
    Values results;
    for (size_t i = 0; i < size(); ++i) results.push_back(step_.Compact(i));
    const Values initial = results;
    InnerRegion inner(step_, step_.place());
    std::vector<Changing> changing = BuildBody(inner, results);
    if (changing.empty()) return results;
    StackRows(inner, changing);

    const int64_t trips = inner.place().trips.count;
    Values operands = trips > 0
                          ? Values{step_.Integer(trips), nullptr}
                          : Values{nullptr, step_.translator().Translate(test_, initial, step_.place())[0]};
    for (const Changing& each : changing) {
      if (!each.row) operands.push_back(step_.Whole(each.position));
    }
    Regions regions;
    inner.Finish(operands, regions);
    const Values looped = step_.MakeSeveral(Loop{}, operands, changing.size(), std::move(regions));
    for (size_t k = 0; k < changing.size(); ++k) {
      const Changing& each = changing[k];
      Value* result = step_.Reshape(looped[k], step_.ResultType(each.position).shape);
      results[each.position] = each.row && each.row->step < 0 ? step_.Reverse(result, {0}) : result;
    }
    return results;
  }

 private:
  // A value that our Loop carries or stacks.
  struct Changing {
    size_t position = 0;  // Among the file's.
    Value* before = nullptr;
    Value* after = nullptr;
    std::optional<Progression> row;  // Of a buffer that is stacked: the row that a trip writes.
  };

  std::vector<Changing> BuildBody(InnerRegion& inner, Values& results) {
    Value* trip = inner.graph().AddArgument("trip", TensorType::Of(kI64, {}));
    Values outputs = {inner.graph().AddArgument("going", TensorType::Of(kBool, {}))};
    const int64_t trips = CountTrips();
    if (trips > 0) inner.place().trips = {trip, trips};
    std::vector<Changing> changing;
    const Values next =
        step_.translator().Translate(body_, MakeArguments(inner, changing, results), inner.place());
    if (trips == 0) outputs = step_.translator().Translate(test_, next, inner.place());
    for (Changing& each : changing) {
      each.after = inner.emitter().Expand(next[each.position], step_.ResultType(each.position).shape);
      outputs.push_back(each.after);
    }
    inner.graph().SetOutputs(outputs);
    EraseUnused(inner.graph());
    return changing;
  }

  // Makes the body give rows in the place of buffers, and moves those to the end.
  static void StackRows(InnerRegion& inner, std::vector<Changing>& changing) {
    Graph& body = inner.graph();
    Values outputs = {body.outputs()[0]}, rows;
    for (Changing& each : changing) {
      each.row = RowWritten(each.before, each.after, inner.place().trips);
      if (each.row) {
        const Shape shape = ShapeOf(each.after);
        rows.push_back(
            inner.emitter().Reshape(each.after->producer()->operand(2), {shape.begin() + 1, shape.end()}));
      } else {
        outputs.push_back(each.after);
      }
    }
    outputs.insert(outputs.end(), rows.begin(), rows.end());
    body.SetOutputs(outputs);
    EraseUnused(body);
    for (size_t k = changing.size(); k-- > 0;) {
      if (changing[k].row) body.RemoveArgument(2 + k);
    }
    std::ranges::stable_partition(changing, [](const Changing& each) { return !each.row; });
  }

  size_t size() const { return body_.arguments.size(); }
  bool IsInvariant(size_t i) const { return body_.returned[i] == body_.arguments[i]; }

  const Operation* Definition(Slot slot, std::string_view name, size_t operands) const {
    const auto found = definitions_.find(slot);
    if (found == definitions_.end()) return nullptr;
    return found->second->name == name && found->second->operands.size() == operands ? found->second
                                                                                     : nullptr;
  }

  static std::optional<int64_t> KnownInteger(const Tensor& value) {
    if (!value || value.size() != 1 || (value.element() != kI32 && value.element() != kI64))
      return std::nullopt;
    return std::in_range<int32_t>(value.IntegerAt(0)) ? std::optional(value.IntegerAt(0)) : std::nullopt;
  }

  // Of a scalar that is the same in every trip.
  std::optional<int64_t> KnownInteger(Slot slot) const {
    if (const Operation* constant = Definition(slot, "stablehlo.constant", 0))
      return KnownInteger(step_.translator().ValueOfConstant(*constant));
    if (const auto argument = positions_.find(slot); argument != positions_.end())
      return IsInvariant(argument->second) ? KnownInteger(step_.Compact(argument->second)->type.constant)
                                           : std::nullopt;
    const bool is_outer = slot < test_.arguments[0];
    return is_outer ? KnownInteger(step_.place().frame.slots[slot].value->type.constant) : std::nullopt;
  }

  std::optional<Progression> Counter(size_t i) const {
    const Operation* add = Definition(body_.returned[i], "stablehlo.add", 2);
    if (add == nullptr || add->operands[0] != body_.arguments[i] || step_.Rank(i) != 0) return std::nullopt;
    const auto first = KnownInteger(step_.Compact(i)->type.constant), step = KnownInteger(add->operands[1]);
    return first && step ? std::optional(Progression{*first, *step}) : std::nullopt;
  }

  // Zero unless the condition is `counter < constant`.
  int64_t CountTrips() const {
    const Operation* test = Definition(test_.returned[0], "stablehlo.compare", 2);
    if (test == nullptr || !test->attributes.HoldsWord("LT") || !positions_.contains(test->operands[0]))
      return 0;
    const std::optional<Progression> counter = Counter(positions_.at(test->operands[0]));
    const std::optional<int64_t> limit = KnownInteger(test->operands[1]);
    if (!counter || !limit || counter->step <= 0 || *limit <= counter->first) return 0;
    const int64_t count = (*limit - counter->first - 1) / counter->step + 1;
    return count < INT32_MAX && counter->FitsInt32(count + 1) ? count : 0;
  }

  // Also sets the results of the counters, which need not be carried.
  Values MakeArguments(InnerRegion& inner, std::vector<Changing>& changing, Values& results) {
    Emitter& emitter = inner.emitter();
    const Trips& trips = inner.place().trips;
    Values arguments(size());
    for (size_t i = 0; i < size(); ++i) {
      if (IsInvariant(i)) continue;
      const Type& type = step_.ResultType(i);
      if (const auto counter = Counter(i);
          counter && trips.count > 0 && counter->FitsInt32(trips.count + 1)) {
        arguments[i] = emitter.Cast(counter->Make(emitter, trips), type.element);
        results[i] = step_.Integer(counter->first + counter->step * trips.count, type.element);
        continue;
      }
      // Inference forgets the carried shapes of a loop that holds another.
      arguments[i] = emitter.Reshape(inner.graph().AddArgument("", {type.element}), type.shape);
      changing.push_back({i, arguments[i]});
    }
    for (size_t i = 0; i < size(); ++i) {
      if (IsInvariant(i))
        arguments[i] = inner.place().region.Reach(step_.place().frame.slots[step_.op().operands[i]]);
    }
    return arguments;
  }

  // Its position, if each trip writes the next row of the buffer, and nothing else touches that.
  static std::optional<Progression> RowWritten(const Value* buffer, const Value* next, const Trips& trips) {
    const Node* write = MadeBy(next, "ScatterND");
    if (write == nullptr || write->operand(0) != buffer || !buffer->HasOneUse() || !next->HasOneUse())
      return {};
    if (write->origins[0]->op != "stablehlo.dynamic_update_slice" || ShapeOf(buffer)[0] != trips.count)
      return {};
    const std::optional<Progression> row = ProgressionOf(write->operand(1), trips);
    return row == Progression{0, 1} || row == Progression{trips.count - 1, -1} ? row : std::nullopt;
  }

  Step& step_;
  const Block& test_;
  const Block& body_;
  std::unordered_map<Slot, const Operation*> definitions_;
  std::unordered_map<Slot, size_t> positions_;  // Of both blocks' arguments.
};

Values While(Step& step) {
  Require(!step.place().on_all_elements, "a reducer or a comparator may not hold a loop");
  return LoopBuilder(step).Build();
}

constexpr Rule kControlFlowRules[] = {
    {"func.call", Rule::kAny, Rule::Form::kCompact, Call},
    {"stablehlo.case", 1, Rule::Form::kWhole, Case},
    {"stablehlo.composite", Rule::kAny, Rule::Form::kCompact, Call},
    {"stablehlo.if", 1, Rule::Form::kWhole, IfElse},
    {"stablehlo.while", Rule::kAny, Rule::Form::kCompact, While},
};

}  // namespace

Rules ControlFlowRules() { return kControlFlowRules; }

}  // namespace tensorsan::stablehlo
