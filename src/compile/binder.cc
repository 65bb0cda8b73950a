#include "compile/binder.h"

#include <algorithm>
#include <unordered_map>

#include "base/arithmetic.h"
#include "base/float_flags.h"
#include "compile/kernel_choice.h"
#include "compile/memory_plan.h"
#include "compile/schedule_builder.h"
#include "compile/views.h"
#include "ops/control_flow.h"
#include "ops/evaluator.h"
#include "ops/movement.h"
#include "ops/rounding.h"
#include "tensor/cache.h"

namespace tensorsan {
namespace {

// Work that depends on shapes alone, such as a causal mask, is done once per binding if it is this small.
constexpr int64_t kMostEarlyElements = int64_t{1} << 20;
constexpr double kMostEarlyFlops = 4e6;

std::vector<Part> PartsOf(const Node& node, std::vector<Part::Operand> operands);

void InferNestedPart(Part& part) {
  std::vector<Part::Operand> operands;
  for (const Part::Operand& operand : part.operands)
    operands.push_back({operand.type, false, operands.size()});
  part.inner = PartsOf(*part.node, std::move(operands));
  part.results = part.inner.back().results;
  for (const Part& inner : part.inner) part.flops += inner.flops;
}

void InferPart(Part& part) {
  if (part.node->As<Fused>() != nullptr) return InferNestedPart(part);
  try {
    const std::vector<TensorType> operands = part.OperandTypes();
    part.results = InferStatic(part.node->op(), operands, part.node->results().size());
    part.flops = part.node->op().Flops(operands, part.results[0]);
  } catch (const Error& error) {
    throw error.Within(Describe(*part.node));
  }
}

std::vector<Part> PartsOf(const Node& node, std::vector<Part::Operand> operands) {
  std::vector<Part> parts;
  if (node.As<Fused>() == nullptr) {
    InferPart(parts.emplace_back(Part{&node, std::move(operands)}));
    return parts;
  }
  const Graph& region = node.region(0);
  std::vector<Part::Operand> by_id(region.value_id_limit());
  for (size_t i = 0; i < operands.size(); ++i) by_id[region.arguments()[i]->id()] = std::move(operands[i]);
  for (const Node* inner : region.nodes()) {
    Part& part = parts.emplace_back(Part{inner});
    part.operands.reserve(inner->operands().size());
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

// Room grows by half, so that the copies add up to a constant for each row.
int64_t CapacityFor(const Tensor& past, int64_t axis, int64_t length) {
  constexpr int64_t kStep = 64;
  const CacheBuffer* buffer = past.cache();
  if (buffer != nullptr && buffer->axis() == axis && buffer->capacity() >= length) return buffer->capacity();
  return RoundUp(length + length / 2 + 1, kStep);
}

class Binder {
 public:
  Binder(const Stage& stage, const std::vector<Tensor>& arguments, Target& target, kernels::Workers& workers,
         bool grow_caches)
      : stage_(stage),
        arguments_(arguments),
        target_(target),
        workers_(workers),
        grow_caches_(grow_caches),
        builder_(target.isa()) {
    bound_.reserve(2 * stage.nodes.size());
    builder_.schedule().steps.reserve(stage.nodes.size());
  }

  Schedule Bind() && {
    for (size_t i = 0; i < arguments_.size(); ++i) BindArgument(i);
    for (const Node* node : stage_.nodes) BindNode(*node);
    for (const Value* result : stage_.results) {
      const TensorType& type = Find(result).type;
      if (const auto cache = cache_buffers_.find(result); cache != cache_buffers_.end()) {
        builder_.AddCacheResult(cache->second, type.element, *type.StaticShape());
      } else {
        builder_.AddResult(PlaceOf(result), *type.StaticShape(), *stage_.nodes.back());
      }
    }
    Schedule schedule = std::move(builder_).Finish();
    PlanMemory(schedule, arguments_, workers_.size());
    return schedule;
  }

 private:
  struct Bound {
    TensorType type;
    std::optional<size_t> place;  // A known value gets one only if a step reads it.
  };

  Bound& Find(const Value* value) {
    const auto [entry, is_new] = bound_.try_emplace(value);
    if (is_new) entry->second.type = TensorType::OfConstant(value->producer()->As<Constant>()->value);
    return entry->second;
  }

  size_t PlaceOf(const Value* value) {
    Bound& bound = Find(value);
    if (!bound.place) bound.place = builder_.AddConstant(bound.type.constant);
    return *bound.place;
  }

  View ViewOf(const Value* value) {
    return value != nullptr ? builder_.DenseView(PlaceOf(value), *Find(value).type.StaticShape()) : View();
  }

  void Define(const Value* value, const TensorType& type, size_t place) {
    bound_[value] = {{type.element, type.shape}, place};
  }

  void BindArgument(size_t position) {
    const Value* argument = stage_.arguments[position];
    const Tensor& tensor = arguments_[position];
    if (stage_.steering.contains(argument)) {
      bound_[argument] = {TensorType::OfConstant(Dense(tensor))};
    } else {
      bound_[argument] = {TensorType::Of(tensor.element(), tensor.shape()),
                          builder_.AddArgument(position, tensor, *stage_.nodes.front())};
    }
  }

  Part::Operand OperandOf(const Value* value, size_t index) {
    if (value == nullptr) return {.index = index};
    const Bound& bound = Find(value);
    Part::Operand operand = {bound.type, false, index};
    if (!bound.place) return operand;
    const std::optional<Layout>& layout = builder_.place(*bound.place).layout;
    if (layout && !layout->is_dense()) operand.layout = layout;
    return operand;
  }

  void BindNode(const Node& node) {
    std::vector<Part::Operand> operands;
    operands.reserve(node.operands().size());
    for (const Value* value : node.operands()) operands.push_back(OperandOf(value, operands.size()));
    const bool is_known = std::ranges::all_of(
        operands, [](const Part::Operand& operand) { return !operand.type || operand.type.constant; });
    const std::vector<Part> parts = PartsOf(node, std::move(operands));
    const std::vector<TensorType>& results = parts.back().results;
    const Flow flow = node.op().info().flow;
    if (flow == Flow::kShapeOf) {
      bound_[node.result()] = {TensorType::OfConstant(results[0].KnownValue())};
      return;
    }
    double flops = 0;
    for (const Part& part : parts) flops += part.flops;
    if (is_known && (flow == Flow::kView || IsWorthDoingEarly(node, results, flops)))
      return EvaluateEarly(node, results);
    if (flow == Flow::kView) return Define(node.result(), results[0], PlaceOf(node.operand(0)));

    // Kernels size their tables by the shapes, so what no memory can hold must be refused first.
    try {
      for (const TensorType& type : results) RequireMemoryFor(type.element, *type.StaticShape());
    } catch (const Error& error) {
      throw error.Within(Describe(node));
    }
    if (flow == Flow::kMove && CanBeView(parts[0])) return BindViews(parts[0]);
    if (node.As<Concat>() != nullptr && (TryToGrow(parts[0]) || TryToJoin(parts[0]))) return;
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

  void EvaluateEarly(const Node& node, const std::vector<TensorType>& types) {
    if (node.op().info().flow == Flow::kView) {
      bound_[node.result()] = {
          TensorType::OfConstant(Find(node.operand(0)).type.constant.Reshaped(*types[0].StaticShape()))};
      return;
    }
    std::vector<Tensor> tensors;
    for (const Value* value : node.operands())
      tensors.push_back(value != nullptr ? Find(value).type.constant : Tensor());
    std::vector<Tensor> results;
    Schedule& schedule = builder_.schedule();
    schedule.fault_flags |= FaultFlagsOf([&] { results = EvaluateNode(node, tensors); });
    if (const auto gauge = GaugeOf(node)) schedule.peaks.emplace_back(*gauge, PeakOf(tensors[0]));
    for (size_t i = 0; i < results.size(); ++i) bound_[node.result(i)] = {TensorType::OfConstant(results[i])};
  }

  void BindViews(const Part& part) {
    const Node& node = *part.node;
    const size_t source = PlaceOf(node.operand(0));
    std::optional<std::vector<Layout>> layouts = ViewLayouts(part, builder_.LayoutOf(source));
    if (!layouts) {
      builder_.MakeDense(source);
      layouts = ViewLayouts(part, builder_.LayoutOf(source));
    }
    for (size_t i = 0; i < part.results.size(); ++i) {
      const int64_t count = ElementCount(part.ResultShape(i));
      Define(node.result(i), part.results[i],
             builder_.AddView(source, std::move(layouts.value()[i]), count, node));
    }
  }

  // An argument of changing length with new rows after it, which leaves the graph, is a cache.
  bool TryToGrow(const Part& part) {
    const Node& node = *part.node;
    if (!grow_caches_ || node.operands().size() != 2 || !IsFloat(part.results[0].element)) return false;
    const auto is_output = [](const Use& use) { return !use.user->op(); };
    if (IsEmpty(part.operands[1].type) || std::ranges::none_of(node.result()->uses(), is_output))
      return false;
    const size_t argument = std::ranges::find(stage_.arguments, node.operand(0)) - stage_.arguments.begin();
    const size_t result = std::ranges::find(stage_.results, node.result()) - stage_.results.begin();
    const Shape shape = part.ResultShape();
    const int64_t axis = NormalizeAxis(node.As<Concat>()->axis, std::ssize(shape));
    const TensorType& declared = node.operand(0)->type;
    if (argument == arguments_.size() || (declared.shape && declared.dim(axis).is_constant())) return false;

    const Tensor& past = arguments_[argument];
    const Growth growth = {result, argument, axis, CapacityFor(past, axis, shape[axis])};
    const size_t place = builder_.AddCache(growth, shape, past.shape()[axis], PlaceOf(node.operand(1)), node);
    cache_buffers_[node.result()] = builder_.place(place).buffer;
    Define(node.result(), part.results[0], place);
    return true;
  }

  bool TryToJoin(const Part& part) {
    const Node& node = *part.node;
    if (IsEmpty(part.results[0]) || SplitAround(part.ResultShape(), node.As<Concat>()->axis).outer != 1)
      return false;
    std::vector<size_t> places;
    for (const Value* operand : node.operands()) places.push_back(PlaceOf(operand));
    Define(node.result(), part.results[0], builder_.AddJoined(places, node));
    return true;
  }

  // Making one operand dense may move another that shares its place, so those that stay in place come first.
  std::vector<View> InputViews(const Node& node, const std::vector<KernelChoice::Input>& inputs) {
    std::vector<View> views(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (const auto* lying = std::get_if<InPlace>(&inputs[i]))
        views[i] = builder_.SpanView(PlaceOf(node.operand(lying->operand)));
    }
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (const auto* operand = std::get_if<size_t>(&inputs[i])) views[i] = ViewOf(node.operand(*operand));
      if (const auto* own = std::get_if<Tensor>(&inputs[i]))
        views[i] = builder_.DenseView(builder_.AddConstant(*own), own->shape());
    }
    return views;
  }

  void AddStep(const Node& node, const std::vector<Part>& parts, double flops) {
    std::optional<KernelChoice> choice = ChooseKernel(parts, target_, workers_);
    if (!choice && node.As<Fused>() != nullptr) return BindUnfused(node);
    Step step{.node = &node, .flops = flops};
    step.inputs = InputViews(node, choice ? choice->inputs : FirstOperands(node.operands().size()));
    if (choice) {
      const auto is_strided = [](const KernelChoice::Input& input) {
        return std::holds_alternative<InPlace>(input);
      };
      step.kernel = std::move(choice->kernel);
      step.may_overwrite_input =
          choice->may_overwrite_input && std::ranges::none_of(choice->inputs, is_strided);
      step.gauge = GaugeOf(node);
    }
    Schedule& schedule = builder_.schedule();
    if (step.gauge) schedule.gauge_limit = std::max(schedule.gauge_limit, *step.gauge + 1);
    for (size_t i = 0; i < node.results().size(); ++i) {
      const TensorType& type = parts.back().results[i];
      Shape shape = *type.StaticShape();
      const size_t place = builder_.AddTemporary(type.element, ElementCount(shape));
      Define(node.result(i), type, place);
      step.outputs.push_back(builder_.DenseView(place, std::move(shape)));
    }
    schedule.steps.push_back(std::move(step));
  }

  // These sizes defeat the fusion, as when the epilogue broadcasts its head.
  void BindUnfused(const Node& node) {
    const Graph& region = node.region(0);
    for (size_t i = 0; i < node.operands().size(); ++i) bound_[region.arguments()[i]] = Find(node.operand(i));
    for (const Node* inner : region.nodes()) BindNode(*inner);
    bound_[node.result()] = Find(region.outputs()[0]);
  }

  const Stage& stage_;
  const std::vector<Tensor>& arguments_;
  Target& target_;
  kernels::Workers& workers_;
  bool grow_caches_;
  ScheduleBuilder builder_;
  std::unordered_map<const Value*, Bound> bound_;
  std::unordered_map<const Value*, size_t> cache_buffers_;
};

}  // namespace

Schedule Bind(const Stage& stage, const std::vector<Tensor>& arguments, Target& target,
              kernels::Workers& workers, bool grow_caches) {
  return Binder(stage, arguments, target, workers, grow_caches).Bind();
}

}  // namespace tensorsan
