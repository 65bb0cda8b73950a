#include "formats/stablehlo/progression.h"

#include <algorithm>

namespace tensorsan::stablehlo {
namespace {

using Found = std::optional<Progression>;

class Finder {
 public:
  explicit Finder(const Trips& trips) : trips_(trips) {}

  Found Find(const Value* value) {
    const bool is_index = ElementOf(value) == ElementType::kI32 || ElementOf(value) == ElementType::kI64;
    const Found found = is_index && visits_left_-- > 0 ? Follow(value) : Found();
    return found && found->FitsInt32(trips_.count) ? found : Found();
  }

 private:
  Found Follow(const Value* value) {
    if (value == trips_.index) return Progression{0, 1};
    if (KnownNumber(value)) return Progression{value->type.constant.IntegerAt(0), 0};
    const Node* node = value->producer();
    if (node == nullptr) return {};
    const std::string_view op = node->op().name();
    if (op == "Cast" || op == "Reshape") return Find(node->operand(0));
    if (op == "Where") return FollowChoice(*node);
    if (op != "Add" && op != "Sub" && op != "Mul") return {};
    const Found a = Find(node->operand(0)), b = Find(node->operand(1));
    if (!a || !b) return {};
    if (op == "Add") return Progression{a->first + b->first, a->step + b->step};
    if (op == "Sub") return Progression{a->first - b->first, a->step - b->step};
    if (a->step != 0 && b->step != 0) return {};
    return Progression{a->first * b->first, a->first * b->step + a->step * b->first};
  }

  // JAX wraps a negative index round with `i < 0 ? i + size : i`.
  Found FollowChoice(const Node& where) {
    const Node* test = MadeBy(where.operand(0), "Less");
    const Found tested =
        test != nullptr && KnownNumber(test->operand(1)) == 0.0 ? Find(test->operand(0)) : Found();
    return tested && tested->StaysWithin(0, INT32_MAX, trips_.count) ? Find(where.operand(2)) : Found();
  }

  const Trips& trips_;
  int visits_left_ = 64;
};

}  // namespace

bool Progression::StaysWithin(int64_t lowest, int64_t highest, int64_t trips) const {
  if (first < lowest || first > highest || step < -INT32_MAX || step > INT32_MAX) return false;
  const int64_t last = first + step * std::max<int64_t>(trips - 1, 0);
  return lowest <= last && last <= highest;
}

Value* Progression::Make(Emitter& emitter, const Trips& trips) const {
  if (step == 0) return emitter.Integer(first);
  Value* moved = step == 1 ? trips.index : emitter.Make("Mul", {trips.index, emitter.Integer(step)});
  return first == 0 ? moved : emitter.Make("Add", {moved, emitter.Integer(first)});
}

std::optional<Progression> ProgressionOf(const Value* value, const Trips& trips) {
  return Finder(trips).Find(value);
}

}  // namespace tensorsan::stablehlo
