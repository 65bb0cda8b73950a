#pragma once

#include <cstdint>

namespace tensorsan {

struct IndexFault {
  int operand = 0;      // The one that holds the indices.
  int64_t element = 0;  // The bad index's row-major position in that operand.
  int64_t value = 0;
  int64_t extent = 0;  // Of the axis that it indexes.
};

// Receives the faults that leave no mark on the floating-point flags. A sink may throw; if it returns, the
// operator leaves the affected results zero and goes on.
class FaultSink {
 public:
  virtual ~FaultSink() = default;
  virtual void OutOfBounds(const IndexFault& fault) = 0;
  virtual void DivisionByZero(int64_t result_element) = 0;
};

// Throws a kFault error at the first fault.
FaultSink& StoppingSink();

}  // namespace tensorsan
