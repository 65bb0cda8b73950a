#include "formats/stablehlo/step.h"

#include <algorithm>

#include "formats/stablehlo/dense.h"

namespace tensorsan::stablehlo {
namespace {

// Sums and products of a few such numbers cannot overflow.
std::vector<int64_t> SmallIntegers(const Attr& attr) {
  std::vector<int64_t> numbers = attr.Integers();
  for (const int64_t number : numbers) {
    if (number < -kLongestAxis || number > kLongestAxis)
      Fail(ErrorKind::kLimit, "its attribute {} holds {}, which is too large", Quoted(attr.key), number);
  }
  return numbers;
}

std::string NameInFormula(const Operation& op) {
  if (const Attr* value = op.attributes.Find({"value"}); value != nullptr && value->text.size() < 32)
    return DecodeDense(*value).size() == 1 ? DecodeDense(*value).TextAt(0) : "?";
  for (const char* direction : {"EQ", "NE", "LT", "LE", "GT", "GE"}) {
    if (op.name == "stablehlo.compare" && op.attributes.HoldsWord(direction))
      return Format("{}{}", op.attributes.HoldsWord("TOTALORDER") ? "total" : "", direction);
  }
  return std::string(op.name.substr(op.name.find('.') + 1));
}

}  // namespace

const Type& Step::OperandType(size_t position) const {
  Require(position < operand_count(), "its operand {} is missing", position);
  return TypeOf(op_.operands[position]);
}

const Type& Step::ResultType(size_t position) const {
  Require(position < op_.result_count, "its result {} is missing", position);
  return TypeOf(op_.first_result + position);
}

Value* Step::Compact(size_t operand) {
  OperandType(operand);
  return place_.region.Reach(place_.frame.slots[op_.operands[operand]]);
}

Value* Step::Scalar(size_t operand) {
  Require(Rank(operand) == 0, "its operand {} must be a scalar, not {}", operand,
          Quoted(OperandType(operand).text));
  return Compact(operand);
}

Values Step::Wholes(size_t first, size_t count) {
  Values values;
  for (size_t i = first; i < first + count; ++i) {
    Require(OperandType(i).shape == OperandType(first).shape, "its operands {} and {} differ in shape", first,
            i);
    values.push_back(Whole(i));
  }
  return values;
}

bool Step::HasWord(std::string_view word) const { return op_.attributes.HoldsWord(word); }

int64_t Step::Number(Keys keys, std::optional<int64_t> fallback) const {
  return Numbers(keys, 1, fallback)[0];
}

int64_t Step::Axis(Keys keys, int64_t rank) const {
  const int64_t axis = Number(keys);
  RequireAxes({axis}, rank);
  return axis;
}

std::vector<int64_t> Step::Numbers(Keys keys, size_t count, std::optional<int64_t> fallback) const {
  const Attr* attr = Find(keys);
  if (attr == nullptr) {
    Require(fallback.has_value(), "its attribute '{}' is missing", *keys.begin());
    return std::vector<int64_t>(count, fallback.value_or(0));
  }
  std::vector<int64_t> numbers = SmallIntegers(*attr);
  Require(numbers.size() == count, "its attribute {} has {}, but needs {}", Quoted(attr->key),
          Counted(std::ssize(numbers), "number"), count);
  return numbers;
}

std::vector<int64_t> Step::Positives(Keys keys, size_t count) const {
  std::vector<int64_t> numbers = Numbers(keys, count, 1);
  for (const int64_t number : numbers)
    Require(number > 0, "its attribute '{}' must be positive, not {}", *keys.begin(), number);
  return numbers;
}

Axes Step::AxesOf(Keys keys, int64_t rank) const {
  const Attr* attr = Find(keys);
  Axes axes = attr != nullptr ? attr->Integers() : Axes();
  RequireAxes(axes, rank);
  return axes;
}

const Block& Step::Region(size_t region) const {
  Require(region < op_.regions.size(), "its region {} is missing", region);
  return op_.regions[region];
}

Values Step::Apply(size_t region, const Values& arguments, Place place) {
  const Block& block = Region(region);
  Require(block.arguments.size() == arguments.size(), "its region takes {}, but is given {}",
          Counted(std::ssize(block.arguments), "argument"), arguments.size());
  Values given;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const Type& type = TypeOf(block.arguments[i]);
    RequireSupported(type);
    Require(type.shape.empty(), "its region must take scalars, not {}", Quoted(type.text));
    given.push_back(In(place.region.graph()).Cast(arguments[i], type.element));
  }
  place.on_all_elements = true;
  return translator_.Translate(block, given, place);
}

std::string Step::Formula(size_t region) const {
  constexpr size_t kLongest = 512;
  constexpr size_t kMostValues = 24;
  const Block& block = Region(region);
  if (std::max({block.operations.size(), block.arguments.size(), block.returned.size()}) > kMostValues)
    return {};
  std::map<Slot, std::string> formulas;
  for (size_t i = 0; i < block.arguments.size(); ++i)
    formulas[block.arguments[i]] = static_cast<char>('a' + i);
  const auto formula_of = [&](Slot slot) -> std::string {
    if (formulas.contains(slot)) return formulas[slot];
    const Value* outer = place_.frame.slots[slot].value;
    return KnownNumber(outer) ? outer->type.constant.TextAt(0) : "?";
  };
  const auto list = [&](const std::vector<Slot>& slots) {
    std::string text;
    for (size_t i = 0; i < slots.size() && text.size() <= kLongest; ++i)
      text += (i > 0 ? "," : "") + formula_of(slots[i]);
    return text;
  };
  for (const Operation& op : block.operations) {
    if (op.result_count != 1 || !op.regions.empty()) return {};
    const std::string operands = list(op.operands);
    if (operands.size() > kLongest) return {};
    formulas[op.first_result] = NameInFormula(op) + (operands.empty() ? "" : "(" + operands + ")");
  }
  return list(block.returned);
}

void RequireAxes(const Axes& axes, int64_t rank) {
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    Require(*axis >= 0 && *axis < rank, "it names the axis {} of a tensor of rank {}", *axis, rank);
    Require(std::find(axes.begin(), axis, *axis) == axis, "it names the axis {} twice", *axis);
  }
}

void RequireType(const Type& found, const Type& expected, std::string_view role) {
  if (found.element == expected.element && found.shape == expected.shape) return;
  Fail(ErrorKind::kInvalid, "{} has the type {}, but must have {}", role, Quoted(found.text),
       Quoted(expected.text));
}

}  // namespace tensorsan::stablehlo
