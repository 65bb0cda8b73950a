#include "compile/binder.h"

#include <algorithm>
#include <deque>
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

constexpr size_t kMostRecipes = 12;  // For one set of twins.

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

// What binding one node has worked out. A twin on operands of the same types and layouts can follow it.
struct Recipe {
  struct Given {
    const TensorType* type = nullptr;  // Null for a constant of the graph, which twins have alike.
    std::optional<Layout> layout;
  };

  const Node* node = nullptr;
  std::vector<Given> operands;
  std::vector<Part> parts;
  const std::vector<TensorType>* results = nullptr;
  std::vector<Shape> result_shapes;
  double flops = 0;
  std::optional<std::vector<Layout>> views;
  std::optional<KernelChoice> choice;
};

bool AreAlike(const TensorType& a, const TensorType& b) {
  if (&a == &b) return true;
  if (a.element != b.element || a.shape != b.shape) return false;
  return a.constant && b.constant ? a.constant.size() <= kMaxContents && Identical(a.constant, b.constant)
                                  : !a.constant && !b.constant;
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
    for (size_t i = 0; i < stage_.nodes.size(); ++i) {
      BindNode(*stage_.nodes[i], i < stage_.twin_sets.size() ? stage_.twin_sets[i] : std::nullopt);
    }
    for (const Value* result : stage_.results) {
      const TensorType& type = *Find(result).type;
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
    const TensorType* type = nullptr;
    std::optional<size_t> place;  // A known value gets one only if a step reads it.
  };

  Bound& Find(const Value* value) {
    const auto [entry, is_new] = bound_.try_emplace(value);
    if (is_new)
      entry->second.type = value->type.constant
                               ? &value->type
                               : Keep(TensorType::OfConstant(value->producer()->As<Constant>()->value));
    return entry->second;
  }

  const TensorType* Keep(TensorType type) { return &types_.emplace_back(std::move(type)); }
  void DefineKnown(const Value* value, const Tensor& tensor) {
    bound_[value] = {Keep(TensorType::OfConstant(tensor))};
  }
  void Define(const Node& node, const Recipe& recipe, size_t result, size_t place) {
    bound_[node.result(result)] = {&(*recipe.results)[result], place};
  }

  size_t PlaceOf(const Value* value) {
    Bound& bound = Find(value);
    if (!bound.place) bound.place = builder_.AddConstant(bound.type->constant);
    return *bound.place;
  }

  View ViewOf(const Value* value) {
    return value != nullptr ? builder_.DenseView(PlaceOf(value), *Find(value).type->StaticShape()) : View();
  }

  const std::optional<Layout>& LayoutOf(const Bound& bound) const {
    static const std::optional<Layout> whole;
    return bound.place ? builder_.place(*bound.place).layout : whole;
  }

  void BindArgument(size_t position) {
    const Value* argument = stage_.arguments[position];
    const Tensor& tensor = arguments_[position];
    if (stage_.steering.contains(argument)) return DefineKnown(argument, Dense(tensor));
    bound_[argument] = {Keep(TensorType::Of(tensor.element(), tensor.shape())),
                        builder_.AddArgument(position, tensor, *stage_.nodes.front())};
  }

  bool Follows(const Node& node, const Recipe& recipe) {
    for (size_t i = 0; i < recipe.operands.size(); ++i) {
      const auto& [type, layout] = recipe.operands[i];
      if (type == nullptr) continue;
      const Bound& bound = Find(node.operand(i));
      if (!AreAlike(*bound.type, *type) || LayoutOf(bound) != layout) return false;
    }
    return true;
  }

  Recipe NewRecipe(const Node& node) {
    Recipe recipe{&node};
    std::vector<Part::Operand> operands(node.operands().size());
    recipe.operands.resize(operands.size());
    for (size_t i = 0; i < operands.size(); ++i) {
      operands[i].index = i;
      if (node.operand(i) == nullptr) continue;
      const Bound& bound = Find(node.operand(i));
      const std::optional<Layout>& layout = LayoutOf(bound);
      operands[i].type = *bound.type;
      if (layout && !layout->is_dense()) operands[i].layout = layout;
      if (node.operand(i)->ProducerIf<Constant>() == nullptr) recipe.operands[i] = {bound.type, layout};
    }
    recipe.parts = PartsOf(node, std::move(operands));
    for (const Part& part : recipe.parts) recipe.flops += part.flops;
    std::vector<TensorType>& results = result_types_.emplace_back();
    for (const TensorType& type : recipe.parts.back().results) {
      results.push_back({type.element, type.shape});
      recipe.result_shapes.push_back(*type.StaticShape());
    }
    recipe.results = &results;
    return recipe;
  }

  void BindNode(const Node& node, std::optional<size_t> twin_set = std::nullopt) {
    if (!twin_set) {
      Recipe recipe = NewRecipe(node);
      return Apply(node, recipe);
    }
    std::vector<Recipe>& recipes = recipes_[*twin_set];
    const auto found =
        std::ranges::find_if(recipes, [&](const Recipe& recipe) { return Follows(node, recipe); });
    if (found != recipes.end()) return Apply(node, *found);
    if (recipes.size() == kMostRecipes) recipes.clear();
    Apply(node, recipes.emplace_back(NewRecipe(node)));
  }

  void Apply(const Node& node, Recipe& recipe) {
    const Flow flow = node.op().info().flow;
    if (flow == Flow::kShapeOf) return DefineKnown(node.result(), recipe.parts[0].results[0].KnownValue());
    const bool is_known = std::ranges::all_of(
        node.operands(), [&](const Value* value) { return value == nullptr || Find(value).type->constant; });
    if (flow == Flow::kView || (node.regions().empty() && SumsNothing(recipe.parts[0]))) {
      if (is_known)
        return DefineKnown(node.result(),
                           Find(node.operand(0)).type->constant.Reshaped(recipe.result_shapes[0]));
      return Define(node, recipe, 0, PlaceOf(node.operand(0)));
    }
    if (is_known && IsWorthDoingEarly(node, recipe)) return EvaluateEarly(node);

    // Kernels size their tables by the shapes, so what no memory can hold must be refused first.
    try {
      for (size_t i = 0; i < node.results().size(); ++i)
        RequireMemoryFor((*recipe.results)[i].element, recipe.result_shapes[i]);
    } catch (const Error& error) {
      throw error.Within(Describe(node));
    }
    if (flow == Flow::kMove && CanBeView(recipe.parts[0])) return BindViews(node, recipe);
    if (node.As<Concat>() != nullptr && (TryToGrow(node, recipe) || TryToJoin(node, recipe))) return;
    AddStep(node, recipe);
  }

  bool IsWorthDoingEarly(const Node& node, const Recipe& recipe) const {
    const auto steers = [&](const Value* value) { return stage_.steering.contains(value); };
    const auto is_small = [](const Shape& shape) { return ElementCount(shape) <= kMostEarlyElements; };
    return std::ranges::any_of(node.results(), steers) ||
           (recipe.flops <= kMostEarlyFlops && std::ranges::all_of(recipe.result_shapes, is_small));
  }

  void EvaluateEarly(const Node& node) {
    std::vector<Tensor> tensors;
    for (const Value* value : node.operands())
      tensors.push_back(value != nullptr ? Find(value).type->constant : Tensor());
    std::vector<Tensor> results;
    Schedule& schedule = builder_.schedule();
    schedule.fault_flags |= FaultFlagsOf([&] { results = EvaluateNode(node, tensors); });
    if (const auto gauge = GaugeOf(node)) schedule.peaks.emplace_back(*gauge, PeakOf(tensors[0]));
    for (size_t i = 0; i < results.size(); ++i) DefineKnown(node.result(i), results[i]);
  }

  void BindViews(const Node& node, Recipe& recipe) {
    const size_t source = PlaceOf(node.operand(0));
    if (!recipe.views) recipe.views = ViewLayouts(recipe.parts[0], builder_.LayoutOf(source));
    std::optional<std::vector<Layout>> layouts = recipe.views;
    if (!layouts) {
      builder_.MakeDense(source);
      layouts = ViewLayouts(recipe.parts[0], builder_.LayoutOf(source));
    }
    for (size_t i = 0; i < node.results().size(); ++i) {
      Define(node, recipe, i,
             builder_.AddView(source, std::move(layouts.value()[i]), ElementCount(recipe.result_shapes[i]),
                              node));
    }
  }

  // An argument of changing length with new rows after it, which leaves the graph, is a cache.
  bool TryToGrow(const Node& node, const Recipe& recipe) {
    const Part& part = recipe.parts[0];
    if (!grow_caches_ || node.operands().size() != 2 || !IsFloat(part.results[0].element)) return false;
    const auto is_output = [](const Use& use) { return !use.user->op(); };
    if (IsEmpty(part.operands[1].type) || std::ranges::none_of(node.result()->uses(), is_output))
      return false;
    const size_t argument = std::ranges::find(stage_.arguments, node.operand(0)) - stage_.arguments.begin();
    const size_t result = std::ranges::find(stage_.results, node.result()) - stage_.results.begin();
    const Shape& shape = recipe.result_shapes[0];
    const int64_t axis = NormalizeAxis(node.As<Concat>()->axis, std::ssize(shape));
    const TensorType& declared = node.operand(0)->type;
    if (argument == arguments_.size() || (declared.shape && declared.dim(axis).is_constant())) return false;

    const Tensor& past = arguments_[argument];
    const Growth growth = {result, argument, axis, CapacityFor(past, axis, shape[axis])};
    const size_t place = builder_.AddCache(growth, shape, past.shape()[axis], PlaceOf(node.operand(1)), node);
    cache_buffers_[node.result()] = builder_.place(place).buffer;
    Define(node, recipe, 0, place);
    return true;
  }

  bool TryToJoin(const Node& node, const Recipe& recipe) {
    const Shape& shape = recipe.result_shapes[0];
    if (ElementCount(shape) == 0 || SplitAround(shape, node.As<Concat>()->axis).outer != 1) return false;
    std::vector<size_t> places;
    for (const Value* operand : node.operands()) places.push_back(PlaceOf(operand));
    Define(node, recipe, 0, builder_.AddJoined(places, node));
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

  void AddStep(const Node& node, Recipe& recipe) {
    std::optional<KernelChoice>& choice = recipe.choice;
    if (choice && choice->for_twin) {
      choice->kernel = choice->for_twin(choice->kernel, node);
    } else {
      // The parts hold the first twin's weights.
      if (recipe.node != &node) recipe = NewRecipe(node);
      choice = ChooseKernel(node, recipe.parts, target_, workers_);
    }
    if (!choice && node.As<Fused>() != nullptr) return BindUnfused(node);
    Step step{.node = &node, .flops = recipe.flops};
    step.inputs =
        choice ? InputViews(node, choice->inputs) : InputViews(node, FirstOperands(node.operands().size()));
    if (choice) {
      const auto is_strided = [](const KernelChoice::Input& input) {
        return std::holds_alternative<InPlace>(input);
      };
      step.kernel = choice->kernel;
      step.may_overwrite_input =
          choice->may_overwrite_input && std::ranges::none_of(choice->inputs, is_strided);
      step.gauge = GaugeOf(node);
    }
    Schedule& schedule = builder_.schedule();
    if (step.gauge) schedule.gauge_limit = std::max(schedule.gauge_limit, *step.gauge + 1);
    for (size_t i = 0; i < node.results().size(); ++i) {
      const Shape& shape = recipe.result_shapes[i];
      const size_t place = builder_.AddTemporary((*recipe.results)[i].element, ElementCount(shape));
      Define(node, recipe, i, place);
      step.outputs.push_back(builder_.DenseView(place, shape));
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
  std::deque<TensorType> types_;
  std::deque<std::vector<TensorType>> result_types_;
  std::unordered_map<size_t, std::vector<Recipe>> recipes_;
  std::unordered_map<const Value*, Bound> bound_;
  std::unordered_map<const Value*, size_t> cache_buffers_;
};

}  // namespace

Schedule Bind(const Stage& stage, const std::vector<Tensor>& arguments, Target& target,
              kernels::Workers& workers, bool grow_caches) {
  return Binder(stage, arguments, target, workers, grow_caches).Bind();
}

}  // namespace tensorsan
