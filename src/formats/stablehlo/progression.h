#pragma once

#include <optional>

#include "formats/stablehlo/translator.h"

namespace tensorsan::stablehlo {

// An integer that is `first + step * trip` in each trip of a loop. Outside loops, it is a constant.
struct Progression {
  int64_t first = 0;
  int64_t step = 0;

  bool operator==(const Progression&) const = default;
  bool StaysWithin(int64_t lowest, int64_t highest, int64_t trips) const;
  bool FitsInt32(int64_t trips) const { return StaysWithin(INT32_MIN, INT32_MAX, trips); }

  // As int64.
  Value* Make(Emitter& emitter, const Trips& trips) const;
};

// Absent unless the value is one int32 or int64 that is known to be such, and to fit int32.
std::optional<Progression> ProgressionOf(const Value* value, const Trips& trips);

}  // namespace tensorsan::stablehlo
