#include "formats/stablehlo/reducers.h"

#include <cmath>

namespace tensorsan::stablehlo {

bool SimpleReducer::HasIdentity(const Value* initial) const {
  const std::optional<double> number = KnownNumber(initial);
  if (binary == "Add" || binary == "Mul") return number == (binary == "Add" ? 0 : 1);
  const ElementType type = ElementOf(initial);
  if (IsFloat(type)) return number == (binary == "Max" ? -INFINITY : INFINITY);
  if (!number) return false;
  const uint64_t highest =
      UINT64_MAX >> (64 - (type == ElementType::kBool ? 1 : BitWidth(type) - IsSignedInteger(type)));
  const uint64_t identity = binary == "Min" ? highest : IsSignedInteger(type) ? ~highest : 0;
  return initial->type.constant.bytes() ==
         std::string_view(reinterpret_cast<const char*>(&identity), ByteWidth(type));
}

std::optional<SimpleReducer> SimpleReducerOf(const Step& step, size_t region) {
  constexpr SimpleReducer kSum{"Add", "ReduceSum", "add"}, kProduct{"Mul", "ReduceProd", "mul"};
  constexpr SimpleReducer kMax{"Max", "ReduceMax", "max"}, kMin{"Min", "ReduceMin", "min"};
  if (step.op().result_count != 1 || step.Region(region).arguments.size() != 2) return std::nullopt;
  const std::string formula = step.Formula(region);
  const auto is = [&](std::string_view name) {
    return formula == Format("{}(a,b)", name) || formula == Format("{}(b,a)", name);
  };
  const bool on_bools = step.ResultType().element == ElementType::kBool;
  if (is("maximum") || (on_bools && (is("or") || is("add")))) return kMax;
  if (is("minimum") || (on_bools && (is("and") || is("multiply")))) return kMin;
  if (is("add")) return kSum;
  return is("multiply") ? std::optional(kProduct) : std::nullopt;
}

Values Combined(Step& step, size_t region, const Values& earlier, const Values& later, const Place& place) {
  Values arguments = earlier;
  arguments.insert(arguments.end(), later.begin(), later.end());
  Values results = step.Apply(region, arguments, place);
  Require(results.size() == earlier.size(), "its region returns {}, not {}",
          Counted(std::ssize(results), "value"), earlier.size());
  for (size_t i = 0; i < results.size(); ++i) {
    Require(ElementOf(results[i]) == ElementOf(earlier[i]), "its region returns {}, not {}",
            ElementOf(results[i]), ElementOf(earlier[i]));
    const TensorType both{ElementOf(results[i]),
                          BroadcastShapes(earlier[i]->type.dims(), later[i]->type.dims())};
    results[i] = step.In(place.region.graph()).Expand(results[i], both.StaticShape().value());
  }
  return results;
}

Values FoldAxis(Emitter& emitter, Values values, int64_t axis, Combine combine) {
  Shape shape = ShapeOf(values[0]);
  for (int64_t count = shape[axis]; count > 1; count = (count + 1) / 2) {
    Values even, odd;
    for (Value* value : values) {
      even.push_back(emitter.Slice(value, axis, 0, count - 1, 2));
      odd.push_back(emitter.Slice(value, axis, 1, count, 2));
    }
    Values pairs = combine(even, odd);
    for (size_t i = 0; i < values.size() && count % 2 == 1; ++i)
      pairs[i] = emitter.Make("Concat", {pairs[i], emitter.Slice(values[i], axis, count - 1, count)},
                              {{"axis", axis}});
    values = std::move(pairs);
  }
  shape.erase(shape.begin() + axis);
  for (Value*& value : values) value = emitter.Reshape(value, shape);
  return values;
}

std::pair<Values, Values> ReductionOperands(Step& step) {
  const size_t count = step.op().result_count;
  Require(count > 0 && step.operand_count() == 2 * count,
          "it needs an input and an initial value for each result");
  Values inputs = step.Wholes(0, count), initial;
  for (size_t i = 0; i < count; ++i) {
    inputs[i] = step.Cast(inputs[i], step.ResultType(i).element);
    initial.push_back(step.Cast(step.Scalar(count + i), step.ResultType(i).element));
  }
  return {inputs, initial};
}

}  // namespace tensorsan::stablehlo
