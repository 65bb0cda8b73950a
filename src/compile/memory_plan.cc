#include "compile/memory_plan.h"

#include <algorithm>
#include <bit>

#include "base/arithmetic.h"
#include "base/memory.h"
#include "runtime/arena.h"

namespace tensorsan {
namespace {

// Steps on larger tensors keep all the threads busy alone, and gain more from warm memory than from
// branching.
constexpr size_t kMostHeldBytesPerThread = 32 << 10;
constexpr size_t kNever = SIZE_MAX;

// For each step, the last of the 32 after it that does not wait for its data. Reusing its memory before then
// would order two steps that could run side by side.
std::vector<size_t> LastIndependentSteps(const Schedule& schedule) {
  constexpr size_t kWindow = 32;
  std::vector<size_t> last(schedule.steps.size());
  std::vector<uint32_t> ancestors(schedule.steps.size());  // Bit i stands for the step i + 1 places earlier.
  std::vector<size_t> writer(schedule.buffers.size(), kNever);
  for (size_t time = 0; time < schedule.steps.size(); ++time) {
    for (const View& input : schedule.steps[time].inputs) {
      if (!input || writer[input.buffer] == kNever) continue;
      const size_t distance = time - writer[input.buffer];
      if (distance <= kWindow) ancestors[time] |= (ancestors[time - distance] << 1 | 1) << (distance - 1);
    }
    for (const View& output : schedule.steps[time].outputs) writer[output.buffer] = time;
    last[time] = time;
    for (uint32_t strangers = ~ancestors[time]; strangers != 0; strangers &= strangers - 1) {
      const size_t distance = std::countr_zero(strangers) + 1;
      if (distance <= time) last[time - distance] = time;
    }
  }
  return last;
}

class MemoryPlanner {
 public:
  explicit MemoryPlanner(Schedule& schedule)
      : schedule_(schedule),
        bytes_(schedule.BufferBytes()),
        first_write_(bytes_.size(), kNever),
        last_use_(bytes_.size()) {
    for (size_t time = 0; time < schedule.steps.size(); ++time) {
      for (const View& view : schedule.steps[time].inputs) {
        if (view) last_use_[view.buffer] = time;
      }
      for (const View& view : schedule.steps[time].outputs) {
        first_write_[view.buffer] = std::min(first_write_[view.buffer], time);
        last_use_[view.buffer] = time;
      }
    }
  }

  void PlaceArena(int threads) {
    std::vector<Lifetime> blocks;
    std::vector<size_t> block_of(bytes_.size());
    std::vector<std::pair<size_t*, size_t>> placements;  // Where each block's offset goes.
    for (size_t time = 0; time < schedule_.steps.size(); ++time) {
      Step& step = schedule_.steps[time];
      for (const View& output : step.outputs) {
        if (!Is(Buffer::Kind::kArena, output) || first_write_[output.buffer] != time) continue;
        const auto donor = std::ranges::find_if(step.inputs, [&](const View& input) {
          return Is(Buffer::Kind::kArena, input) && bytes_[input.buffer] == bytes_[output.buffer] &&
                 MayOverwrite(time, input.buffer, output);
        });
        const size_t block = donor != step.inputs.end() ? block_of[donor->buffer] : blocks.size();
        if (block == blocks.size()) blocks.push_back({bytes_[output.buffer], time});
        blocks[block].last_step = last_use_[output.buffer];
        block_of[output.buffer] = block;
        placements.emplace_back(&schedule_.buffers[output.buffer].position, block);
      }
      if (step.scratch_bytes() > 0) {
        placements.emplace_back(&step.scratch_offset, blocks.size());
        blocks.push_back({step.scratch_bytes(), time, time});
      }
    }
    if (threads > 1) {
      const std::vector<size_t> last_independent = LastIndependentSteps(schedule_);
      for (Lifetime& block : blocks) {
        if (block.bytes <= kMostHeldBytesPerThread * threads)
          block.last_step = last_independent[block.last_step];
      }
    }
    const ArenaLayout layout = PlanArena(blocks);
    for (const auto& [offset, block] : placements) *offset = layout.offsets[block];
    schedule_.arena_bytes = layout.bytes;
  }

  // A run that fails is diagnosed from its arguments, so no step may fail once one has been written over.
  void FindDonations(const std::vector<Tensor>& arguments) {
    size_t safe_from = 0;
    for (size_t time = 0; time < schedule_.steps.size(); ++time) {
      const Step& step = schedule_.steps[time];
      if (step.kernel == nullptr || step.node->op().info().index_operands.Contains(1)) safe_from = time + 1;
    }
    std::vector<bool> spoken_for(bytes_.size());
    for (const View& result : schedule_.results) spoken_for[result.buffer] = true;
    for (size_t donor = 0; donor < bytes_.size(); ++donor) {
      const Buffer& buffer = schedule_.buffers[donor];
      if (buffer.kind != Buffer::Kind::kArgument || spoken_for[donor]) continue;
      const Tensor& argument = arguments[buffer.position];
      const auto result = std::ranges::find_if(schedule_.results, [&](const View& view) {
        const size_t time = first_write_[view.buffer];
        if (time == kNever || time < safe_from) return false;
        if (view.element != argument.element() || view.byte_size() != argument.byte_size()) return false;
        return last_use_[donor] < time || (schedule_.steps[time].outputs[0].byte_size() == view.byte_size() &&
                                           MayOverwrite(time, donor, view));
      });
      if (result == schedule_.results.end()) continue;
      schedule_.donations.push_back({schedule_.buffers[result->buffer].position, buffer.position});
      first_write_[result->buffer] = kNever;
    }
  }

 private:
  bool Is(Buffer::Kind kind, const View& view) const {
    return view && schedule_.buffers[view.buffer].kind == kind;
  }

  // The step must be the last to read the buffer, and read each element only to make the one in its place.
  bool MayOverwrite(size_t time, size_t buffer, const View& output) const {
    const Step& step = schedule_.steps[time];
    const auto is_aligned = [&](const View& input) {
      return !input || input.buffer != buffer ||
             (input.byte_size() == output.byte_size() && input.element == output.element);
    };
    return step.may_overwrite_input && last_use_[buffer] == time &&
           output.byte_size() == bytes_[output.buffer] && std::ranges::all_of(step.inputs, is_aligned);
  }

  Schedule& schedule_;
  std::vector<size_t> bytes_;
  std::vector<size_t> first_write_;
  std::vector<size_t> last_use_;
};

}  // namespace

void RequireMemoryFor(ElementType element, const Shape& shape) {
  try {
    RequireMemory(CheckedMultiply(ElementCount(shape), ByteWidth(element)));
  } catch (const Error& error) {
    throw error.Within(Format("{}{}", element, ToString(shape)));
  }
}

void PlanMemory(Schedule& schedule, const std::vector<Tensor>& arguments, int threads) {
  MemoryPlanner planner(schedule);
  planner.PlaceArena(threads);
  // Pairing is quadratic, and a model with thousands of inputs has no large one to spare.
  constexpr size_t kMostPairs = 1 << 16;
  if (arguments.size() * schedule.results.size() <= kMostPairs && schedule.growths.empty())
    planner.FindDonations(arguments);
}

}  // namespace tensorsan
