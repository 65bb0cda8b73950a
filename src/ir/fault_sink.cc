#include "ir/fault_sink.h"

#include "base/error.h"

namespace tensorsan {

FaultSink& StoppingSink() {
  struct Sink final : FaultSink {
    void OutOfBounds(const IndexFault& fault) override {
      Fail(ErrorKind::kFault, "index {} is out of bounds for an axis of size {}", fault.value, fault.extent);
    }
    void DivisionByZero(int64_t /*result_element*/) override {
      Fail(ErrorKind::kFault, "an integer is divided by zero");
    }
  };
  static Sink sink;
  return sink;
}

}  // namespace tensorsan
