#include "runtime/self_check.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <cstring>

#include "base/float_flags.h"
#include "runtime/frame.h"
#include "runtime/kernel_trial.h"
#include "runtime/schedule_audit.h"

namespace tensorsan {
namespace {

// As float32, one is a NaN, and the other overflows at the first sum. Any value is also some tensor's true
// content, so no poison is ever searched for: it shows as a difference between two runs.
constexpr std::byte kNanPoison{0xff};
constexpr std::byte kHugePoison{0x7f};

// Keeps poison in every byte of the arena that holds no live buffer.
class ArenaPoison {
 public:
  ArenaPoison(const Schedule& schedule, std::byte* arena)
      : schedule_(schedule),
        arena_(arena),

        reads_left_(schedule.buffers.size()) {
    for (const Step& step : schedule.steps) {
      for (const View& input : step.inputs) {
        if (InArena(input)) ++reads_left_[input.buffer];
      }
    }
    Fill(0, schedule.arena_bytes);
  }

  void After(const Step& step) {
    Fill(step.scratch_offset, step.scratch_bytes());
    for (const View& input : step.inputs) {
      if (!InArena(input) || --reads_left_[input.buffer] > 0) continue;
      const auto takes_its_place = [&](const View& output) {
        return InArena(output) && OffsetOf(output) == OffsetOf(input);
      };
      // The rest of the buffer may have new owners already, since they wait only for its own readers.
      if (std::ranges::none_of(step.outputs, takes_its_place))
        Fill(OffsetOf(input) + input.offset, input.byte_size());
    }
    for (const View& output : step.outputs) {
      if (InArena(output) && reads_left_[output.buffer] == 0)
        Fill(OffsetOf(output) + output.offset, output.byte_size());
    }
  }

 private:
  bool InArena(const View& view) const {
    return view && schedule_.buffers[view.buffer].kind == Buffer::Kind::kArena;
  }
  size_t OffsetOf(const View& view) const { return schedule_.buffers[view.buffer].position; }
  void Fill(size_t offset, size_t bytes) {
    std::memset(arena_ + offset, static_cast<int>(kNanPoison), bytes);
  }

  const Schedule& schedule_;
  std::byte* arena_;
  std::vector<size_t> reads_left_;
};

bool IsPoison(const Tensor& tensor, int64_t element, std::byte poison) {
  const int64_t width = ByteWidth(tensor.element());
  const std::byte* begin = tensor.data() + element * width;
  return std::count(begin, begin + width, poison) == width;
}

void RequireSameEffects(const Step& step, const StepEffects& a, const StepEffects& b,
                        std::string_view cause) {
  for (size_t i = 0; i < a.outputs.size(); ++i) {
    const Tensor& first = a.outputs[i];
    const Tensor& second = b.outputs[i];
    if (Identical(first, second)) continue;
    const std::byte* differing =
        std::mismatch(first.data(), first.data() + first.byte_size(), second.data()).first;
    const int64_t element = (differing - first.data()) / ByteWidth(first.element());
    if (IsPoison(first, element, kNanPoison) && IsPoison(second, element, kHugePoison)) {
      Fail(ErrorKind::kInternal,
           "self-check: {} leaves element {} of its output {} unwritten, or copies it from unwritten memory",
           Describe(step), element, i);
    }
    Fail(ErrorKind::kInternal,
         "self-check: {} gives {} and then {} as element {} of its output {}: it depends on {}",
         Describe(step), first.TextAt(element), second.TextAt(element), element, i, cause);
  }
  if (a.fault_flags != b.fault_flags) {
    Fail(ErrorKind::kInternal, "self-check: {} raises floating-point flags that depend on {}", Describe(step),
         cause);
  }
}

}  // namespace

std::vector<Tensor> SelfCheck::Run(const Schedule& schedule, const std::vector<Tensor>& arguments,
                                   RunContext& context) {
  AuditSchedule(schedule, schedule.dependencies());
  Frame frame(schedule, arguments, context);
  ArenaPoison poison(schedule, frame.arena());
  // As in a plain run, flags from before count as the first step's.
  if (!schedule.steps.empty()) context.alarms.Listen(schedule.steps.front().node);
  for (const size_t time : RandomOrder(schedule.dependencies())) {
    const Step& step = schedule.steps[time];
    context.alarms.Add(step.node, RunStep(step, frame, context.size()));
    poison.After(step);
  }
  return frame.TakeResults();
}

std::vector<size_t> SelfCheck::RandomOrder(const Dependencies& dependencies) {
  auto [followers, awaited, ready] = JobGraph(dependencies);
  std::vector<size_t> order;
  while (!ready.empty()) {
    std::swap(ready[random_() % ready.size()], ready.back());
    order.push_back(ready.back());
    ready.pop_back();
    for (const size_t follower : followers[order.back()]) {
      if (--awaited[follower] == 0) ready.push_back(follower);
    }
  }
  return order;
}

int SelfCheck::RunStep(const Step& step, Frame& frame, int workers) {
  if (step.kernel == nullptr) {
    frame.Run(step);
    return TakeFaultFlags();
  }
  // A buffer can touch only one guard, so it takes two trials. Any two tasks run in both orders.
  const std::vector<Tensor> inputs = frame.Borrow(step.inputs);
  const uint64_t seed = random_();
  const StepEffects first = TryKernel(
      step, inputs, {.guard_ends = true, .poison = kNanPoison, .workers = workers, .seed = seed}, memory_);
  const StepEffects second =
      TryKernel(step, inputs,
                {.poison = kHugePoison, .workers = workers, .seed = seed, .reverse_tasks = true}, memory_);
  RequireSameEffects(step, first, second, "unwritten memory, or on the order of its tasks");

  frame.Run(step);
  const int flags = TakeFaultFlags();
  RequireSameEffects(step, first, {frame.Borrow(step.outputs), flags},
                     "whether it writes over its input, or on how its threads interleave");
  return flags;
}

uint64_t SelfCheckSeed() {
  const char* text = std::getenv("TENSORSAN_SELF_CHECK_SEED");
  if (text == nullptr || *text == '\0') return 0;
  const char* end = text + std::strlen(text);
  uint64_t seed = 0;
  const auto [stop, error] = std::from_chars(text, end, seed);
  if (error == std::errc() && stop == end) return seed;
  throw Error(ErrorKind::kInvalid, Format("TENSORSAN_SELF_CHECK_SEED is {}", Quoted(text)),
              "give a whole number from 0 to 2^64 - 1");
}

}  // namespace tensorsan
