#include <array>

#include "formats/tensorflow/control_flow.h"
#include "formats/tensorflow/lists.h"
#include "ops/control_flow.h"

namespace tensorsan::tf {
namespace {

std::string KindOf(const Item& item) {
  if (item.variable != nullptr) return Format("the resource {}", Quoted(item.variable->name));
  if (item.list != nullptr) return Format("a list of {}", item.list->element);
  if (item.tensor.value == nullptr) return "nothing";
  return Format("{}{}", item.imaginary.value != nullptr ? "complex " : "", item.tensor.value->type.element);
}

struct Side {
  explicit Side(const Frame& outer)
      : region(*graph, &outer.region),
        state(outer.state),
        frame{region, state, outer.depth.InSubgraph(), outer.source} {}

  std::unique_ptr<Graph> graph = std::make_unique<Graph>();
  Region region;
  State state;
  Frame frame;
  Items items;  // The results, and then the variables.
};

// The variables that either side has written.
std::vector<Variable*> AppendVariables(const Lowering& c, std::array<Side, 2>& sides) {
  Resources& resources = c.context().resources;
  State all = sides[0].state;
  all.insert(sides[1].state.begin(), sides[1].state.end());
  std::vector<Variable*> variables;
  for (const auto& [number, item] : all) {
    Variable& variable = resources.variables()[number];
    if (!Outlives(variable, c.frame().state)) continue;
    variables.push_back(&variable);
    for (Side& side : sides) side.items.push_back(resources.ValueOf(variable, side.state));
  }
  return variables;
}

Items BuildBoth(Lowering& c, Value* condition, FunctionRef<Items(const Frame&, bool)> branch) {
  std::array<Side, 2> sides{Side(c.frame()), Side(c.frame())};
  sides[0].items = branch(sides[0].frame, true);
  sides[1].items = branch(sides[1].frame, false);
  const size_t count = sides[0].items.size();
  Require(count == sides[1].items.size(), "one branch gives {}, and another {}", Counted(count, "result"),
          sides[1].items.size());
  const std::vector<Variable*> variables = AppendVariables(c, sides);

  Items merged = sides[0].items;
  std::array<Values, 2> outputs;
  std::vector<size_t> differing;
  for (size_t i = 0; i < merged.size(); ++i) {
    if (sides[0].items[i] == sides[1].items[i]) continue;
    RequireAlike(sides[0].items[i], sides[1].items[i], i);
    differing.push_back(i);
    for (const size_t s : {0, 1}) {
      Lowering inside(c.context(), sides[s].frame, c.step(), {});
      sides[s].items[i] = WithBufferLike(inside, sides[s].items[i], sides[1 - s].items[i]);
      std::ranges::copy(PartsOf(inside, sides[s].items[i]), std::back_inserter(outputs[s]));
    }
  }
  if (!differing.empty()) {
    std::vector<TensorType> types;
    for (size_t i = 0; i < outputs[0].size(); ++i)
      types.push_back(Merge(outputs[0][i]->type, outputs[1][i]->type));
    Values operands = {condition};
    Regions regions;
    for (const size_t s : {0, 1}) {
      sides[s].graph->SetOutputs(outputs[s]);
      std::ranges::copy(sides[s].region.captured(), std::back_inserter(operands));
      regions.push_back(std::move(sides[s].graph));
    }
    const Values& results = c.MakeNode(If(), operands, types.size(), std::move(regions))->results();
    for (size_t i = 0; i < types.size(); ++i) results[i]->type = types[i];
    auto next = results.begin();
    for (const size_t i : differing) {
      Item model = sides[0].items[i];
      if (model.list != nullptr && !sides[1].items[i].list->is_full) model = sides[1].items[i];
      merged[i] = FromParts(c, model, next);
    }
  }
  for (size_t i = 0; i < variables.size(); ++i) c.frame().state[variables[i]->number] = merged[count + i];
  merged.resize(count);
  return merged;
}

// Halving keeps the nesting shallow.
Items Choose(Lowering& c, const Held& index, int64_t first, int64_t end,
             FunctionRef<Items(const Frame&, int64_t)> branch) {
  if (end - first == 1) return branch(c.frame(), first);
  const int64_t middle = first + (end - first) / 2;
  return BuildBoth(c, c.Make("Less", {c.frame().Reach(index), c.Integer(middle)}),
                   [&](const Frame& frame, bool is_early) {
                     Lowering inside(c.context(), frame, c.step(), {});
                     return is_early ? Choose(inside, index, first, middle, branch)
                                     : Choose(inside, index, middle, end, branch);
                   });
}

}  // namespace

Items BuildIf(Lowering& c, Value* condition, FunctionRef<Items(const Frame&, bool)> branch) {
  c.Finish();
  if (const std::optional<Ints> known = KnownIntegers(condition)) return branch(c.frame(), known != Ints{0});
  return BuildBoth(c, condition, branch);
}

Items BuildSwitch(Lowering& c, Value* index, int64_t count,
                  FunctionRef<Items(const Frame&, int64_t)> branch) {
  Require(count > 0, "it has no branches");
  c.Finish();
  if (const std::optional<Ints> known = KnownIntegers(index); known && known->size() == 1)
    return branch(c.frame(), known->front() >= 0 && known->front() < count ? known->front() : count - 1);
  index = c.Make("Where", {c.Make("Less", {index, c.Integer(0)}), c.Integer(count), index});
  return Choose(c, c.frame().Hold(index), 0, count, branch);
}

Value* Truth(Lowering& c, Value* value) {
  const bool is_bool = value->type.element == ElementType::kBool;
  if (c.Rank(value) == 0) return c.CastTo(value, ElementType::kBool);
  if (is_bool && c.Flag("takes_one_bool")) return c.Scalar(value);
  return c.CastTo(c.Make("Size", {value}), ElementType::kBool);
}

void RequireAlike(const Item& a, const Item& b, size_t position) {
  const bool is_untyped = a.tensor.value != nullptr && b.tensor.value != nullptr &&
                          (a.imaginary.value == nullptr) == (b.imaginary.value == nullptr) &&
                          (!a.tensor.value->type || !b.tensor.value->type);
  if (is_untyped || (KindOf(a) == KindOf(b) && a.variable == b.variable)) return;
  Fail(a.variable != nullptr && b.variable != nullptr ? ErrorKind::kUnsupported : ErrorKind::kInvalid,
       "its value {} is {} on one path, and {} on another", position, KindOf(a), KindOf(b));
}

Values PartsOf(const Lowering& c, const Item& item) {
  const List* list = item.list;
  if (list != nullptr) ++list->uses;
  Values parts;
  for (const Held& part :
       list != nullptr ? std::array{list->buffer, list->written} : std::array{item.tensor, item.imaginary}) {
    if (part.value != nullptr) parts.push_back(c.frame().Reach(part));
  }
  return parts;
}

Item FromParts(const Lowering& c, Item model, Values::const_iterator& next) {
  const auto take = [&](const Held& part) {
    return part.value != nullptr ? c.frame().Hold(*next++) : Held();
  };
  if (model.list == nullptr) return {.tensor = take(model.tensor), .imaginary = take(model.imaginary)};
  const List& old = *model.list;
  List list{old.element, take(old.buffer), take(old.written), {}, old.is_full, old.grows};
  // The region that declared the shape may be out of reach.
  if (old.item_shape.owner == &c.frame().region) list.item_shape = old.item_shape;
  return {.list = c.context().resources.Keep(list)};
}

Item WithBufferLike(Lowering& c, const Item& item, const Item& other) {
  if (item.list == nullptr || item.list->buffer.value != nullptr || other.list->buffer.value == nullptr)
    return item;
  List list = *item.list;
  ++item.list->uses;
  list.buffer = c.frame().Hold(BlankBuffer(c, list, other.list->buffer.value->type));
  list.before = nullptr;
  return {.list = c.context().resources.Keep(list)};
}

bool Outlives(const Variable& variable, const State& outside) {
  return !variable.is_local || variable.initial || outside.contains(variable.number);
}

}  // namespace tensorsan::tf
