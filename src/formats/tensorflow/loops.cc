#include "formats/tensorflow/control_flow.h"
#include "formats/tensorflow/lists.h"
#include "ir/inference.h"
#include "ops/control_flow.h"

// TensorFlow passes everything through a loop, weights and handles too. So the body is first imported as if
// no value changed, and then again with those that did as carried values, until nothing new changes.
namespace tensorsan::tf {
namespace {

struct Slot {
  Item initial;
  Variable* variable = nullptr;  // If it is state, and no argument.
  bool is_carried = false;
  std::vector<TensorType> types;  // Of a carried item's parts, in every trip.
  bool is_full = false;           // Of a carried list, likewise.

  // Of the latest attempt.
  Item next;
  int uses_before = 0;
};

// Forgets what a trip changes. Returns whether there was any such thing.
bool Generalize(TensorType& carried, const TensorType& next, std::vector<Dim>& forgotten) {
  if (!carried.shape) return false;
  if (!next.shape || next.rank() != carried.rank()) {
    carried.shape.reset();
    return true;
  }
  bool changed = false;
  for (int64_t axis = 0; axis < carried.rank(); ++axis) {
    Dim& size = (*carried.shape)[axis];
    if (size == next.dim(axis) || std::ranges::count(forgotten, size) > 0) continue;
    size = forgotten.emplace_back(Dim::Unknown());
    changed = true;
  }
  return changed;
}

class LoopImporter {
 public:
  LoopImporter(Lowering& c, const Items& initial, Callee condition, Callee body)
      : c_(c), resources_(c.context().resources), count_(initial.size()), condition_(condition), body_(body) {
    for (const Item& item : initial) slots_.push_back({item});
  }

  Items Import() {
    Value* starts = GoesOn(c_.frame(), Arguments(&Slot::initial));
    if (KnownIntegers(starts) == Ints{0}) return Arguments(&Slot::initial);
    const size_t accesses = c_.context().accesses.size();
    for (bool is_hopeful = true;; c_.context().accesses.resize(accesses)) {
      try {
        if (Attempt(starts)) return Arguments(&Slot::next);
      } catch (const Error& error) {
        // What held for the first trip may not suit code that runs only in later ones.
        if (error.kind() == ErrorKind::kLimit || !std::exchange(is_hopeful, false) || !ForgetSizes()) throw;
      }
    }
  }

 private:
  Items Arguments(Item Slot::* which) const {
    Items items;
    for (size_t i = 0; i < count_; ++i) items.push_back(slots_[i].*which);
    return items;
  }

  Value* GoesOn(const Frame& frame, const Items& arguments) {
    Lowering inside(c_.context(), frame, c_.step(), condition_(frame, arguments));
    Value* truth = Truth(inside, inside.In(0));
    inside.Finish();
    return truth;
  }

  void Carry(Slot& slot) {
    slot.is_carried = true;
    slot.is_full = slot.initial.list != nullptr && slot.initial.list->is_full;
    slot.types.clear();
    for (const Value* part : PartsOf(c_, slot.initial))
      slot.types.push_back({part->type.element, part->type.shape});
  }

  bool ForgetSizes() {
    bool changed = false;
    for (Slot& slot : slots_) {
      for (TensorType& type : slot.types) {
        changed |= type.shape && Generalize(type, {type.element, DimsOf(Shape(type.rank(), -1))}, forgotten_);
      }
    }
    return changed;
  }

  Item CarriedItem(const Lowering& at, const Slot& slot, Values::const_iterator& next) {
    Item item = FromParts(at, slot.initial, next);
    if (item.list == nullptr) return item;
    List list = *item.list;
    list.is_full = slot.is_full;
    list.item_shape = slot.initial.list->item_shape;
    return {.list = resources_.Keep(list)};
  }

  // Adds a slot for each variable that the trip is the first to have written.
  void ReadState(const State& state) {
    State unclaimed = state;
    for (size_t i = count_; i < slots_.size(); ++i) {
      slots_[i].next = resources_.ValueOf(*slots_[i].variable, state);
      unclaimed.erase(slots_[i].variable->number);
    }
    for (const auto& [number, item] : unclaimed) {
      Variable& variable = resources_.variables()[number];
      if (!Outlives(variable, c_.frame().state)) continue;
      const Item initial = resources_.ValueOf(variable, c_.frame().state);
      if (initial != item)
        slots_.push_back({.initial = initial, .variable = &variable, .next = item, .uses_before = -1});
    }
  }

  // The trip writes one item, and nothing in the loop looks at the list.
  static bool OnlyWrites(const Slot& slot, const Region& body) {
    const List* next = slot.next.list;
    return next != nullptr && next->before == slot.initial.list && next->written.owner == &body &&
           next->uses == 0 && slot.initial.list->uses == slot.uses_before + 1;
  }

  // Returns whether the slot's assumptions held.
  bool Review(Slot& slot, Lowering& inside, Values& outputs) {
    if (slot.initial.list != nullptr && slot.initial.list->buffer.value == nullptr &&
        slot.next.list->buffer.value != nullptr) {
      slot.initial = WithBufferLike(c_, slot.initial, slot.next);
      Carry(slot);
      return false;
    }
    if (!slot.is_carried) {
      Carry(slot);
      return false;
    }
    const Values parts = PartsOf(inside, WithBufferLike(inside, slot.next, slot.initial));
    bool changed = slot.is_full && !slot.next.list->is_full;
    slot.is_full &= !changed;
    for (size_t i = 0; i < parts.size(); ++i)
      changed |= Generalize(slot.types[i], parts[i]->type, forgotten_);
    outputs.insert(outputs.end(), parts.begin(), parts.end());
    return !changed;
  }

  bool Attempt(Value* starts) {
    Regions regions;
    Graph& graph = *regions.emplace_back(std::make_unique<Graph>());
    graph.AddArgument({}, TensorType::Of(ElementType::kI64, {}));
    graph.AddArgument({}, TensorType::Of(ElementType::kBool, {}));
    for (const Slot& slot : slots_) {
      for (const TensorType& type : slot.types) graph.AddArgument({}, type);
    }
    Region region(graph, &c_.frame().region);
    State state = c_.frame().state;
    const Frame frame{region, state, c_.frame().depth.InSubgraph(), c_.frame().source};
    Lowering inside(c_.context(), frame, c_.step(), {});
    const Values carried(graph.arguments().begin() + 2, graph.arguments().end());
    auto next = carried.begin();
    for (Slot& slot : slots_) {
      slot.next = slot.is_carried ? CarriedItem(inside, slot, next) : slot.initial;
      slot.uses_before = slot.initial.list != nullptr ? slot.initial.list->uses : 0;
      if (slot.variable != nullptr) state[slot.variable->number] = slot.next;
    }

    const Items results = body_(frame, Arguments(&Slot::next));
    Require(results.size() == count_, "its body takes {}, and gives {}", Counted(count_, "value"),
            results.size());
    for (size_t i = 0; i < count_; ++i) slots_[i].next = results[i];
    Values outputs = {GoesOn(frame, results)};
    ReadState(state);

    bool holds = true;
    for (size_t i = 0; i < slots_.size(); ++i) RequireAlike(slots_[i].initial, slots_[i].next, i);
    for (Slot& slot : slots_) {
      if (slot.is_carried) holds &= Review(slot, inside, outputs);
    }
    for (Slot& slot : slots_) {
      if (slot.is_carried || slot.next == slot.initial) continue;
      if (!OnlyWrites(slot, region)) {
        holds &= slot.uses_before >= 0 && Review(slot, inside, outputs);
        continue;
      }
      for (const Held& row : {slot.next.list->index, slot.next.list->item}) {
        if (row.value != nullptr) outputs.push_back(frame.Reach(row));
      }
    }
    if (!holds) return false;
    graph.SetOutputs(outputs);
    Close(starts, region.captured(), std::move(regions));
    return true;
  }

  // Makes the node, and leaves in each slot's `next` what the loop gives.
  void Close(Value* starts, const Values& captured, Regions regions) {
    Values operands = {nullptr, starts};
    std::vector<TensorType> types;
    for (const Slot& slot : slots_) {
      if (slot.is_carried) std::ranges::copy(PartsOf(c_, slot.initial), std::back_inserter(operands));
      types.insert(types.end(), slot.types.begin(), slot.types.end());
    }
    for (TensorType& type : types) {
      for (int64_t axis = 0; type.shape && axis < type.rank(); ++axis) {
        if (std::ranges::count(forgotten_, type.dim(axis)) > 0) (*type.shape)[axis] = Dim::Unknown();
      }
    }
    const Dim trips = Dim::Unknown();
    for (const Value* row : std::span(regions[0]->outputs()).subspan(1 + types.size())) {
      types.push_back({row->type.element, row->type.shape});
      if (row->type.shape) types.back().shape->insert(types.back().shape->begin(), trips);
    }
    if (types.empty()) return;
    operands.insert(operands.end(), captured.begin(), captured.end());
    const Values& results = c_.MakeNode(Loop(), operands, types.size(), std::move(regions))->results();
    for (size_t i = 0; i < types.size(); ++i) results[i]->type = types[i];

    auto next = results.begin();
    for (Slot& slot : slots_) {
      if (slot.is_carried) slot.next = CarriedItem(c_, slot, next);
    }
    for (Slot& slot : slots_) {
      if (!slot.is_carried && slot.next != slot.initial) {
        List list = *slot.initial.list;
        list.grows |= slot.next.list->grows;
        Value* indices = slot.next.list->index.value != nullptr ? *next++ : nullptr;
        slot.next = {.list = WithRows(c_, list, indices, *next++)};
        ++slot.initial.list->uses;
      }
      if (slot.variable != nullptr) c_.frame().state[slot.variable->number] = slot.next;
    }
  }

  Lowering& c_;
  Resources& resources_;
  size_t count_;
  Callee condition_;
  Callee body_;
  std::vector<Slot> slots_;
  std::vector<Dim> forgotten_;
};

}  // namespace

Items BuildWhile(Lowering& c, const Items& initial, Callee condition, Callee body) {
  return LoopImporter(c, initial, condition, body).Import();
}

}  // namespace tensorsan::tf
