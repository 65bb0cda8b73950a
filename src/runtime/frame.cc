#include "runtime/frame.h"

#include <algorithm>

#include "ops/evaluator.h"

namespace tensorsan {

Frame::Frame(const Schedule& schedule, const std::vector<Tensor>& arguments, RunContext& context)
    : schedule_(schedule),
      arguments_(arguments),
      context_(context),
      arena_(context.Arena(schedule.arena_bytes)),
      results_(schedule.results.size()) {
  for (size_t i = 0; i < results_.size(); ++i) {
    const View& view = schedule.results[i];
    const Buffer& buffer = schedule.buffers[view.buffer];
    const bool owns = buffer.kind == Buffer::Kind::kResult && buffer.position == i;
    results_[i] =
        owns ? Tensor::Uninitialized(view.element, view.shape) : Holder(buffer).Reshaped(view.shape);
  }
  context.alarms.Add(nullptr, schedule.fault_flags);
  for (const auto& [gauge, peak] : schedule.peaks) context.Peak(gauge) = std::max(context.Peak(gauge), peak);
}

void Frame::Run(const Step& step) {
  const StepTimer timer(context_.profile, *step.node, step.kernel_name(), step.flops);
  if (step.kernel == nullptr) return RunOnReference(step);
  context_.inputs.clear();
  context_.outputs.clear();
  for (const View& view : step.inputs) context_.inputs.push_back(view ? Address(view) : nullptr);
  for (const View& view : step.outputs) context_.outputs.push_back(const_cast<std::byte*>(Address(view)));
  if (step.gauge) context_.outputs.push_back(&context_.Peak(*step.gauge));
  step.kernel->Run({context_.inputs, context_.outputs, arena_ + step.scratch_offset, context_});
}

const Tensor& Frame::Holder(const Buffer& buffer) const {
  if (buffer.kind == Buffer::Kind::kConstant) return buffer.constant;
  return (buffer.kind == Buffer::Kind::kArgument ? arguments_ : results_)[buffer.position];
}

const std::byte* Frame::Address(const View& view) const {
  const Buffer& buffer = schedule_.buffers[view.buffer];
  return buffer.kind == Buffer::Kind::kArena ? arena_ + buffer.position : Holder(buffer).data();
}

std::vector<Tensor> Frame::Borrow(const std::vector<View>& views) const {
  std::vector<Tensor> tensors;
  for (const View& view : views) {
    tensors.push_back(view ? Tensor::Borrow(view.element, view.shape, Address(view)) : Tensor());
  }
  return tensors;
}

void Frame::RunOnReference(const Step& step) const {
  std::vector<Tensor> outputs = Borrow(step.outputs);
  const std::vector<Tensor> results = EvaluateNode(*step.node, Borrow(step.inputs));
  for (size_t i = 0; i < outputs.size(); ++i) {
    Expect(results[i].shape() == outputs[i].shape(), "a result's shape differs from the one that was bound");
    CopyElements(results[i], 0, outputs[i], 0, outputs[i].size());
  }
}

}  // namespace tensorsan
