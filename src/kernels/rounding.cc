#include "kernels/rounding.h"

#include <atomic>

#include "base/float_flags.h"
#include "kernels/loops.h"
#include "kernels/tasks.h"

namespace tensorsan::kernels {
namespace {

class Rounding final : public Kernel {
 public:
  Rounding(const Loops& loops, int64_t count, const NarrowFormat& format)
      : loops_(loops), count_(count), format_(format) {}

  std::string_view name() const override { return "round"; }

  void Run(const Call& call) const override {
    ForRanges(call.workers, count_, 0.6, [&](Range range, std::byte*) {
      const RoundedSpan span = loops_.round(format_, FloatInput(call, 0) + range.begin, range.size(),
                                            FloatOutput(call) + range.begin);
      if (span.overflowed && !format_.clamp) RaiseFaultFlags(FE_OVERFLOW);
      if (call.outputs.size() < 2) return;
      const std::atomic_ref<float> peak(*static_cast<float*>(call.outputs[1]));
      for (float seen = peak; seen < span.peak && !peak.compare_exchange_weak(seen, span.peak);) {
      }
    });
  }

 private:
  const Loops& loops_;
  int64_t count_;
  NarrowFormat format_;
};

}  // namespace

KernelPtr MakeRounding(Isa isa, int64_t count, const NarrowFormat& format) {
  return std::make_unique<Rounding>(LoopsFor(isa), count, format);
}

}  // namespace tensorsan::kernels
