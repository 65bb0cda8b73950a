#include "precision/half_measure.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "sanitize/observer.h"

namespace tensorsan {
namespace {

constexpr float kLeastSound = 1.5e-6F;  // As the sanitizer defines underflow.

}  // namespace

// Magnitudes are compared as integers, which the compiler does in vectors.
void Magnitudes::Add(const Tensor& tensor) {
  if (tensor.element() != ElementType::kF32) return;
  const auto bits_of = [](float value) { return std::bit_cast<int32_t>(value); };
  constexpr size_t kBlock = 64;
  const std::span<const float> values = tensor.values<float>();
  int32_t highest = bits_of(peak);
  int32_t others = 0;
  const auto add = [&](const float* block) {
    int32_t small = 0;
    for (size_t i = 0; i < kBlock; ++i) {
      const int32_t bits = bits_of(block[i]) & INT32_MAX;
      highest = std::max(highest, bits & -static_cast<int32_t>(bits < bits_of(INFINITY)));
      small += static_cast<int32_t>(bits != 0) & static_cast<int32_t>(bits < bits_of(kLeastSound));
      others |= static_cast<int32_t>(bits != 0) & static_cast<int32_t>(bits != bits_of(1));
    }
    tiny += small;
  };
  size_t done = 0;
  for (; done + kBlock <= values.size(); done += kBlock) add(values.data() + done);
  float rest[kBlock] = {};
  std::ranges::copy(values.subspan(done), rest);
  add(rest);
  peak = std::bit_cast<float>(highest);
  is_switch = is_switch && others == 0;
  count += tensor.size();
}

Measurements::Measurements(const FloatFlow& flow)
    : floats(flow.floats().size()), visits(flow.sites().size()) {
  for (size_t i = 0; i < floats.size(); ++i) {
    floats[i].Add(flow.floats()[i].constant);
    flow.floats()[i].constant.ReleasePages();
  }
}

void Measurements::AddRun(const Model& model, const FloatFlow& flow, const std::vector<Tensor>& inputs,
                          ExactPlan& plan, RunContext& context) {
  const std::vector<Tensor> arguments = WithDefaults(model, inputs);
  for (size_t i = 0; i < arguments.size(); ++i) {
    for (const size_t input : flow.sites()[i].writes) floats[input].Add(arguments[i]);
  }
  const auto observe = [&](const Node& node, int /*depth*/, const std::vector<Tensor>& operands,
                           std::vector<Tensor>& results) {
    // A loop's carried values are seen only where they are read.
    for (size_t i = 0; i < operands.size(); ++i) {
      const size_t index = flow.FloatOf(node.operand(i));
      if (index == FloatFlow::kNone) continue;
      const FloatFlow::Float& read = flow.floats()[index];
      if (read.depth > 0 && read.value->producer() == nullptr) floats[index].Add(operands[i]);
    }
    const size_t site = flow.SiteOf(&node);
    if (site == FloatFlow::kNone) return;
    for (size_t i = 0; i < results.size(); ++i) {
      if (const size_t index = flow.FloatOf(node.result(i)); index != FloatFlow::kNone)
        floats[index].Add(results[i]);
    }
    ++visits[site];
  };
  Observe(model, arguments, observe, plan, context);
}

}  // namespace tensorsan
