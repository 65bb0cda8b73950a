#include "precision/half_measure.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/evaluator.h"
#include "ops/rounding.h"
#include "sanitize/observer.h"
#include "sanitize/shadow.h"

namespace tensorsan {
namespace {

constexpr float kLeastSound = 1.5e-6F;  // As the sanitizer defines underflow.
constexpr int64_t kProbedVisits = 2;
constexpr double kMostAmplification = 1000;

// Only the mantissa, so that a value out of range does not look sensitive.
Tensor Rounded(const Tensor& tensor, const RoundTo& rounding) {
  Tensor rounded = tensor.Clone();
  for (float& x : rounded.mutable_values<float>()) x = rounding.RoundMantissa(x);
  return rounded;
}

double Amplification(const FloatFlow& flow, const FloatFlow::Site& site, const RoundTo& rounding,
                     std::vector<Tensor> operands, const std::vector<Tensor>& results, ExactPlan& plan,
                     RunContext& context) {
  const OpInfo& info = site.node->op().info();
  if ((info.flow != Flow::kMix && info.flow != Flow::kElementwise) || site.only_float32) return 0;
  for (const FloatFlow::Read& read : site.reads) {
    if (read.reading != FloatFlow::Reading::kFloat32 && !flow.floats()[read.value].constant)
      operands[read.operand] = Rounded(operands[read.operand], rounding);
  }
  const std::vector<Tensor> moved = plan.Run(*site.node, operands, IgnoringSink(), context);
  const double unit = std::ldexp(1.0, rounding.dropped_bits() - 24);
  return std::min(Distance(results[0], moved[0]) / unit, kMostAmplification);
}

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
    : floats(flow.floats().size()), visits(flow.sites().size()), amplification(flow.sites().size()) {
  for (size_t i = 0; i < floats.size(); ++i) {
    floats[i].Add(flow.floats()[i].constant);
    flow.floats()[i].constant.ReleasePages();
  }
}

void Measurements::AddRun(const Model& model, const FloatFlow& flow, ElementType narrow,
                          const std::vector<Tensor>& inputs, ExactPlan& plan, RunContext& context) {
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
    if (node.op().has_regions() || visits[site]++ >= kProbedVisits) return;
    amplification[site] = std::max(amplification[site], Amplification(flow, flow.sites()[site], {narrow},
                                                                      operands, results, plan, context));
  };
  Observe(model, arguments, observe, plan, context);
}

}  // namespace tensorsan
