#include <algorithm>
#include <vector>

#include "base/error.h"
#include "kernels/kernel.h"
#include "kernels/loops.h"

namespace tensorsan::kernels {
namespace {

struct Targets {
  std::vector<Isa> isas;
  std::vector<const Loops*> loops;

  void Add(Isa isa, const Loops& table) {
    isas.push_back(isa);
    loops.push_back(&table);
  }
};

Targets Detect() {
  Targets targets;
#if defined(__x86_64__)
  __builtin_cpu_init();
  const bool avx2 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw");
  if (avx2 && avx512) targets.Add(Isa::kAvx512, kAvx512Loops);
  if (avx2) targets.Add(Isa::kAvx2, kAvx2Loops);
#elif defined(__aarch64__)
  targets.Add(Isa::kNeon, kNeonLoops);
#endif
  targets.Add(Isa::kPortable, kPortableLoops);
  return targets;
}

const Targets& Available() {
  static const Targets targets = Detect();
  return targets;
}

}  // namespace

std::string_view Name(Isa isa) {
  switch (isa) {
    case Isa::kAvx2:
      return "avx2";
    case Isa::kAvx512:
      return "avx512";
    case Isa::kNeon:
      return "neon";
    case Isa::kPortable:
      break;
  }
  return "portable";
}

std::span<const Isa> AvailableIsas() { return Available().isas; }

const Loops& LoopsFor(Isa isa) {
  const Targets& targets = Available();
  const auto found = std::find(targets.isas.begin(), targets.isas.end(), isa);
  if (found == targets.isas.end()) Fail(ErrorKind::kUnsupported, "this CPU cannot run {} code", Name(isa));
  return *targets.loops[found - targets.isas.begin()];
}

}  // namespace tensorsan::kernels
