#pragma once

#include <map>
#include <vector>

#include "sanitize/ledger.h"
#include "sanitize/lineage.h"
#include "sanitize/mask.h"

namespace tensorsan {

// What one fault has done to one value.
struct Taint {
  Ledger::FaultId fault = 0;
  Ledger::TrailId trail = Ledger::kStartOfTrail;
  Mask spoiled;   // These elements have no right value: they are NaN, or come from a NaN or a bad index.
  Mask infinite;  // These are infinite. The graph may yet make sense of them, as 1 / (1 + inf) does.
  Tensor shadow;
  bool misshapen = false;  // The fault decided the value's shape, perhaps as empty.
  bool clamped = false;    // The fault is a constant that was clamped.

  explicit operator bool() const { return spoiled || infinite || shadow || misshapen; }
};

struct Traced {
  Tensor value;
  std::vector<Taint> taints;
  Lineage lineage;
  bool beyond_range =
      false;  // It comes straight from a repaired overflow, and is still too large for 16 bits.

  Mask Spoiled() const;  // By any fault.
  void Add(Taint taint);
};

std::vector<Tensor> ValuesOf(const std::vector<Traced>& data);

// One fault's taints on a list of values.
struct Strand {
  Ledger::TrailId trail = Ledger::kStartOfTrail;
  std::vector<Mask> spoiled;
  std::vector<Mask> infinite;
  std::vector<Tensor> shadows;
  bool misshapen = false;
  bool clamped = false;
};

std::map<Ledger::FaultId, Strand> StrandsOf(const std::vector<Traced>& values);

}  // namespace tensorsan
