#pragma once

#include <vector>

#include "sanitize/tracer.h"

// Each of these looks at one run of a node, whose results hold what they inherit, for faults of its own.
namespace tensorsan {

struct ReportedFaults final : FaultSink {
  void OutOfBounds(const IndexFault& fault) override { bad_indices.push_back(fault); }
  void DivisionByZero(int64_t result_element) override { bad_quotients.push_back(result_element); }

  std::vector<IndexFault> bad_indices;
  std::vector<int64_t> bad_quotients;
};

// Bad indices and divisors, races, wrapped integers and saturated codes.
void OpenDiscreteFaults(const Trial& trial, const Execution& run, const ReportedFaults& reported,
                        const std::vector<Traced>& operands, std::vector<Traced>& results);

// NaN and infinity.
void OpenFloatFaults(const Trial& trial, const Execution& run, std::vector<Traced>& results);

// Runs a RoundTo, where 16-bit overflow and underflow are born. `producer` made its operand, unless that is a
// weight or an input.
Traced RunRounding(const Trial& trial, const Node& node, const Traced& operand, const Execution* producer);

}  // namespace tensorsan
