#include "compile/binder.h"

#include <algorithm>
#include <unordered_map>

#include "base/float_flags.h"
#include "compile/kernel_choice.h"
#include "compile/memory_plan.h"
#include "ops/control_flow.h"
#include "ops/evaluator.h"
#include "ops/rounding.h"

namespace tensorsan {
namespace {

// Work that depends on shapes alone, such as a causal mask, is done once per binding if it is this small.
constexpr int64_t kMostEarlyElements = int64_t{1} << 20;
constexpr double kMostEarlyFlops = 4e6;

void InferPart(Part& part) {
  try {
    part.results = InferStatic(part.node->op(), part.OperandTypes(), part.node->results().size());
  } catch (const Error& error) {
    throw error.Within(Describe(*part.node));
  }
}

std::vector<Part> PartsOf(const Node& node, const std::vector<Part::Operand>& operands) {
  std::vector<Part> parts;
  if (node.As<Fused>() == nullptr) {
    InferPart(parts.emplace_back(Part{&node, operands}));
    return parts;
  }
  const Graph& region = node.region(0);
  std::vector<Part::Operand> by_id(region.value_id_limit());
  for (size_t i = 0; i < operands.size(); ++i) by_id[region.arguments()[i]->id()] = operands[i];
  for (const Node* inner : region.nodes()) {
    Part& part = parts.emplace_back(Part{inner});
    for (const Value* operand : inner->operands()) {
      part.operands.push_back(operand != nullptr ? by_id[operand->id()] : Part::Operand());
    }
    InferPart(part);
    by_id[inner->result()->id()] = {part.results[0], true, parts.size() - 1};
  }
  Require(!parts.empty() && region.outputs()[0] == parts.back().node->result(),
          "a Fused region must return its last node's result");
  return parts;
}

std::optional<size_t> GaugeOf(const Node& node) {
  const auto* rounding = node.As<RoundTo>();
  return rounding != nullptr && rounding->gauge >= 0 ? std::optional<size_t>(rounding->gauge) : std::nullopt;
}

class Binder {
 public:
  Binder(const Stage& stage, Target& target, kernels::Workers& workers)
      : stage_(stage), target_(target), workers_(workers) {}

  Schedule Bind(const std::vector<Tensor>& arguments) && {
    for (size_t i = 0; i < arguments.size(); ++i) BindArgument(i, arguments[i]);
    for (const Node* node : stage_.nodes) BindNode(*node);
    for (const Value* result : stage_.results) {
      const View& view = schedule_.results.emplace_back(ViewOf(result));
      Buffer& buffer = schedule_.buffers[view.buffer];
      if (buffer.kind == Buffer::Kind::kArena) buffer = {Buffer::Kind::kResult, schedule_.results.size() - 1};
    }
    PlanMemory(schedule_, overwriting_steps_);
    return std::move(schedule_);
  }

 private:
  struct Bound {
    TensorType type;
    std::optional<size_t> buffer;  // A known value gets one only if a step reads it.
  };

  Bound& Find(const Value* value) {
    const auto [entry, is_new] = bound_.try_emplace(value);
    if (is_new) entry->second.type = TensorType::OfConstant(value->producer()->As<Constant>()->value);
    return entry->second;
  }

  size_t AddBuffer(Buffer buffer) {
    schedule_.buffers.push_back(std::move(buffer));
    return schedule_.buffers.size() - 1;
  }

  View ConstantView(const Tensor& tensor) {
    return {AddBuffer({.kind = Buffer::Kind::kConstant, .constant = tensor}), tensor.element(),
            tensor.shape()};
  }

  View ViewOf(const Value* value) {
    if (value == nullptr) return {};
    Bound& bound = Find(value);
    if (!bound.buffer) bound.buffer = ConstantView(bound.type.constant).buffer;
    return {*bound.buffer, bound.type.element, *bound.type.StaticShape()};
  }

  void BindArgument(size_t position, const Tensor& tensor) {
    const Value* argument = stage_.arguments[position];
    if (stage_.steering.contains(argument)) {
      bound_[argument] = {TensorType::OfConstant(tensor)};
    } else {
      bound_[argument] = {TensorType::Of(tensor.element(), tensor.shape()),
                          AddBuffer({Buffer::Kind::kArgument, position})};
    }
  }

  void BindNode(const Node& node) {
    std::vector<Part::Operand> operands;
    for (const Value* value : node.operands()) {
      operands.push_back({value != nullptr ? Find(value).type : TensorType(), false, operands.size()});
    }
    const std::vector<Part> parts = PartsOf(node, operands);
    const std::vector<TensorType>& results = parts.back().results;
    const Flow flow = node.op().info().flow;
    if (flow == Flow::kShapeOf) {
      bound_[node.result()] = {TensorType::OfConstant(results[0].KnownValue())};
      return;
    }
    double flops = 0;
    for (const Part& part : parts) flops += part.node->op().Flops(part.OperandTypes(), part.results[0]);
    const auto is_known = [](const Part::Operand& operand) { return !operand.type || operand.type.constant; };
    if (std::ranges::all_of(operands, is_known) &&
        (flow == Flow::kView || IsWorthDoingEarly(node, results, flops))) {
      return EvaluateEarly(node, operands);
    }
    if (flow == Flow::kView) {
      const size_t buffer = ViewOf(node.operand(0)).buffer;
      bound_[node.result()] = {{results[0].element, results[0].shape}, buffer};
      return;
    }
    AddStep(node, parts, flops);
  }

  bool IsWorthDoingEarly(const Node& node, const std::vector<TensorType>& results, double flops) const {
    const auto steers = [&](const Value* value) { return stage_.steering.contains(value); };
    const auto is_small = [](const TensorType& type) {
      return ElementCount(*type.StaticShape()) <= kMostEarlyElements;
    };
    return std::ranges::any_of(node.results(), steers) ||
           (flops <= kMostEarlyFlops && std::ranges::all_of(results, is_small));
  }

  void EvaluateEarly(const Node& node, const std::vector<Part::Operand>& operands) {
    std::vector<Tensor> tensors;
    for (const Part::Operand& operand : operands) tensors.push_back(operand.type.constant);
    const int earlier_flags = TakeFaultFlags();
    const std::vector<Tensor> results = EvaluateNode(node, tensors);
    schedule_.fault_flags |= TakeFaultFlags();
    RaiseFaultFlags(earlier_flags);
    if (const auto gauge = GaugeOf(node)) schedule_.peaks.emplace_back(*gauge, PeakOf(tensors[0]));
    for (size_t i = 0; i < results.size(); ++i) bound_[node.result(i)] = {TensorType::OfConstant(results[i])};
  }

  View InputView(const Node& node, const KernelChoice::Input& input) {
    if (const auto* operand = std::get_if<size_t>(&input)) return ViewOf(node.operand(*operand));
    if (const auto* constant = std::get_if<Tensor>(&input)) return ConstantView(*constant);
    return {};
  }

  void AddStep(const Node& node, const std::vector<Part>& parts, double flops) {
    Step step{.node = &node, .flops = flops};
    const std::vector<TensorType>& results = parts.back().results;
    // Kernels size their tables by the shapes, so what no memory can hold must be refused first.
    try {
      for (const TensorType& type : results) RequireMemoryFor(type.element, *type.StaticShape());
    } catch (const Error& error) {
      throw error.Within(Describe(node));
    }
    std::optional<KernelChoice> choice = ChooseKernel(parts, target_, workers_);
    if (!choice && node.As<Fused>() != nullptr) return BindUnfused(node);
    overwriting_steps_.push_back(choice && choice->may_overwrite_input);
    if (choice) {
      step.kernel = std::move(choice->kernel);
      step.gauge = GaugeOf(node);
      for (const KernelChoice::Input& input : choice->inputs) step.inputs.push_back(InputView(node, input));
    } else {
      for (const Value* operand : node.operands()) step.inputs.push_back(ViewOf(operand));
    }
    for (size_t i = 0; i < results.size(); ++i) {
      bound_[node.result(i)] = {{results[i].element, results[i].shape}, AddBuffer({})};
      step.outputs.push_back(ViewOf(node.result(i)));
    }
    schedule_.steps.push_back(std::move(step));
  }

  // These sizes defeat the fusion, as when the epilogue broadcasts its head.
  void BindUnfused(const Node& node) {
    const Graph& region = node.region(0);
    for (size_t i = 0; i < node.operands().size(); ++i) bound_[region.arguments()[i]] = Find(node.operand(i));
    for (const Node* inner : region.nodes()) BindNode(*inner);
    bound_[node.result()] = Find(region.outputs()[0]);
  }

  const Stage& stage_;
  Target& target_;
  kernels::Workers& workers_;
  Schedule schedule_;
  std::vector<bool> overwriting_steps_;
  std::unordered_map<const Value*, Bound> bound_;
};

}  // namespace

Schedule Bind(const Stage& stage, const std::vector<Tensor>& arguments, Target& target,
              kernels::Workers& workers) {
  return Binder(stage, target, workers).Bind(arguments);
}

}  // namespace tensorsan
