#pragma once

#include "formats/stablehlo/rules.h"

namespace tensorsan::stablehlo {

// Compact, but for axes of size 1.
Values ElementwiseOperands(Step& step);

template <int kOperands, Value* (*kFunction)(Step&, const Values&)>
constexpr Rule Elementwise(std::string_view name) {
  return {name, kOperands, Rule::Form::kElementwise,
          [](Step& step) { return Values{kFunction(step, ElementwiseOperands(step))}; }};
}

ElementType IntegerOfWidth(int bits, bool is_signed);

// "LEFT" or "RIGHT".
Value* Shift(Emitter& emitter, const char* direction, Value* bits, Value* count);

}  // namespace tensorsan::stablehlo
