#include "compile/memory_plan.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/memory.h"
#include "runtime/arena.h"

namespace tensorsan {
namespace {

size_t BytesOf(ElementType element, const Shape& shape) {
  return CheckedMultiply(ElementCount(shape), ByteWidth(element));
}

}  // namespace

void RequireMemoryFor(ElementType element, const Shape& shape) {
  try {
    RequireMemory(BytesOf(element, shape));
  } catch (const Error& error) {
    throw error.Within(Format("{}{}", element, ToString(shape)));
  }
}

void PlanMemory(Schedule& schedule, const std::vector<bool>& overwriting_steps) {
  const auto in_arena = [&](const View& view) {
    return view && schedule.buffers[view.buffer].kind == Buffer::Kind::kArena;
  };
  std::vector<size_t> last_read(schedule.buffers.size());
  for (size_t time = 0; time < schedule.steps.size(); ++time) {
    for (const View& input : schedule.steps[time].inputs) {
      if (input) last_read[input.buffer] = time;
    }
  }

  std::vector<Lifetime> blocks;
  std::vector<size_t> block_of(schedule.buffers.size());
  std::vector<std::pair<size_t*, size_t>> placements;  // Where each block's offset goes.
  for (size_t time = 0; time < schedule.steps.size(); ++time) {
    Step& step = schedule.steps[time];
    for (const View& output : step.outputs) {
      if (!in_arena(output)) continue;
      const size_t bytes = BytesOf(output.element, output.shape);
      const auto donor = std::ranges::find_if(step.inputs, [&](const View& input) {
        return overwriting_steps[time] && in_arena(input) && last_read[input.buffer] == time &&
               blocks[block_of[input.buffer]].bytes == bytes;
      });
      const size_t block = donor != step.inputs.end() ? block_of[donor->buffer] : blocks.size();
      if (block == blocks.size()) blocks.push_back({bytes, time});
      blocks[block].last_step = std::max(time, last_read[output.buffer]);
      block_of[output.buffer] = block;
      placements.emplace_back(&schedule.buffers[output.buffer].position, block);
    }
    if (step.kernel != nullptr && step.kernel->scratch_bytes() > 0) {
      placements.emplace_back(&step.scratch_offset, blocks.size());
      blocks.push_back({step.kernel->scratch_bytes(), time, time});
    }
  }

  const ArenaLayout layout = PlanArena(blocks);
  for (const auto& [offset, block] : placements) *offset = layout.offsets[block];
  schedule.arena_bytes = layout.bytes;
}

}  // namespace tensorsan
