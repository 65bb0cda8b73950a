#pragma once

#include <cstdint>

#include "tensor/element_type.h"

// Floats of up to 8 bits, and integers of fewer. In memory each element has a byte: a float's bits are the
// lowest, and an integer is an int8 or uint8 of the same value. Only files pack them.
namespace tensorsan {

struct TinyRounding {
  enum class Mode : uint8_t { kUp, kDown, kNearest };

  bool saturate = true;   // Otherwise an 8-bit float overflows to infinity, or to NaN if it has none.
  Mode mode = Mode::kUp;  // Of float8e8m0. The others round to nearest even.
};

// Ignores the bits above the type's width.
double DecodeTinyFloat(ElementType type, uint8_t byte);
int64_t DecodeTinyInteger(ElementType type, uint8_t byte);

// Raises the overflow flag for a finite value that rounds beyond the range, and the invalid flag for a NaN
// that the type cannot hold.
uint8_t EncodeTinyFloat(ElementType type, double value, TinyRounding rounding = {});

// Wraps, and then raises the overflow flag.
uint8_t EncodeTinyInteger(ElementType type, int64_t value);

}  // namespace tensorsan
