#include "runtime/frame.h"

#include <algorithm>

#include "ops/evaluator.h"
#include "runtime/step_timer.h"
#include "tensor/cache.h"

namespace tensorsan {
namespace {

Tensor Grown(const Tensor& past, const Growth& growth, const Shape& shape) {
  const CacheBuffer* buffer = past.cache();
  const bool fits =
      buffer != nullptr && buffer->axis() == growth.axis && buffer->capacity() == growth.capacity;
  if (Tensor present = fits ? CacheBuffer::Extend(past, shape[growth.axis]) : Tensor()) return present;

  Tensor present = CacheBuffer::Start(past.element(), shape, growth.axis, growth.capacity);
  const bool same_axis = buffer != nullptr && buffer->axis() == growth.axis;
  const Tensor source = same_axis ? past : Dense(past);
  const auto [outer, length, inner] = SplitAround(past.shape(), growth.axis);
  const int64_t pitch = same_axis ? buffer->capacity() : length;
  for (int64_t row = 0; row < outer; ++row) {
    CopyElements(source, row * pitch * inner, present, row * growth.capacity * inner, length * inner);
  }
  return present;
}

}  // namespace

Frame::Frame(const Schedule& schedule, const std::vector<Tensor>& arguments, RunContext& context)
    : schedule_(schedule),
      arguments_(arguments),
      context_(context),
      arena_(context.Arena(schedule.arena_bytes)),
      results_(schedule.results.size()) {
  PlaceResults();
  context.alarms.Add(nullptr, schedule.fault_flags);
  if (schedule.gauge_limit > 0) context.Peak(schedule.gauge_limit - 1);  // No step may move the others.
  for (const auto& [gauge, peak] : schedule.peaks) context.Peak(gauge) = std::max(context.Peak(gauge), peak);
}

void Frame::PlaceResults() {
  for (const Growth& growth : schedule_.growths) {
    results_[growth.result] =
        Grown(arguments_[growth.argument], growth, schedule_.results[growth.result].shape);
  }
  for (const auto [result, argument] : schedule_.donations) {
    if (std::ranges::count(context_.given_up, arguments_[argument].stored_data()) == 0) continue;
    results_[result] = arguments_[argument].Reshaped(schedule_.results[result].shape);
    reuses_an_argument_ = true;
  }
  for (size_t i = 0; i < results_.size(); ++i) {
    if (results_[i]) continue;
    const View& view = schedule_.results[i];
    const Buffer& buffer = schedule_.buffers[view.buffer];
    const bool owns = buffer.kind == Buffer::Kind::kResult && buffer.position == i;
    results_[i] =
        owns ? context_.results.Uninitialized(view.element, view.shape) : Holder(buffer).Reshaped(view.shape);
  }
}

void Frame::Run(const Step& step, kernels::Workers& workers, int thread) {
  RunTimed(context_, *step.node, step.kernel_name(), step.flops, thread, [&] {
    if (step.kernel == nullptr) return RunOnReference(step);
    auto& [inputs, outputs] = context_.addresses[thread];
    inputs.clear();
    outputs.clear();
    for (const View& view : step.inputs) inputs.push_back(view ? Address(view) : nullptr);
    for (const View& view : step.outputs) outputs.push_back(const_cast<std::byte*>(Address(view)));
    if (step.gauge) outputs.push_back(&context_.Peak(*step.gauge));
    step.kernel->Run({inputs, outputs, arena_ + step.scratch_offset, workers});
  });
}

const Tensor& Frame::Holder(const Buffer& buffer) const {
  if (buffer.kind == Buffer::Kind::kConstant) return buffer.constant;
  return (buffer.kind == Buffer::Kind::kArgument ? arguments_ : results_)[buffer.position];
}

const std::byte* Frame::Address(const View& view) const {
  const Buffer& buffer = schedule_.buffers[view.buffer];
  return (buffer.kind == Buffer::Kind::kArena ? arena_ + buffer.position : Holder(buffer).data()) +
         view.offset;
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
