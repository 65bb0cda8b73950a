#include "session/backward_model.h"

#include <algorithm>

#include "gradient/differentiate.h"
#include "ir/builder.h"
#include "ops/arithmetic.h"
#include "ops/cast.h"
#include "ops/normalization.h"
#include "ops/rounding.h"
#include "sanitize/simulation.h"
#include "tensor/convert.h"

namespace tensorsan {
namespace {

// Statistics, exponents and sizes are given, not learnt.
bool IsSetting(const Use& use) {
  const Node& user = *use.user;
  if (user.origins.empty()) return true;
  return user.op().info().shape_operands.Contains(use.operand) ||
         (user.As<BatchNormalization>() != nullptr && use.operand >= 3) ||
         (user.As<Pow>() != nullptr && use.operand == 1);
}

bool IsRounded(const Value* value) {
  return value->HasOneUse() && value->uses()[0].user->As<RoundTo>() != nullptr;
}

// Whether the value leaves the nodes of this origin only by way of another rounding.
bool StaysInside(const Value* value, const Origin* origin) {
  return std::ranges::all_of(value->uses(), [&](const Use& use) {
    const Node& user = *use.user;
    if (user.origins.empty() || user.origins[0].get() != origin || !user.regions().empty()) return false;
    return std::ranges::all_of(user.results(), [&](const Value* result) {
      return !IsFloat(result->type.element) || IsRounded(result) || StaysInside(result, origin);
    });
  });
}

}  // namespace

Values TrainedWeights(const Graph& graph) {
  Values weights;
  for (const Node* node : graph.nodes()) {
    const auto* constant = node->As<Constant>();
    if (constant == nullptr || node->origins[0]->kind != Origin::Kind::kWeight) continue;
    const ElementType element = constant->value.element();
    if (IsFloat(element) && ByteWidth(element) > 1 && constant->value.size() > 1 &&
        !std::ranges::all_of(node->result()->uses(), IsSetting))
      weights.push_back(node->result());
  }
  return weights;
}

bool IsCopyOf(const Origin& a, const Origin& b) {
  return a.name == b.name && a.op == b.op && a.source == b.source && a.scope == b.scope;
}

BackwardModel::BackwardModel(const Model& forward, const BackwardRequest& request, kernels::Isa isa,
                             bool reference)
    : model_(Build(forward, request)), isa_(isa), checker_(model_, isa, reference) {}

Model BackwardModel::Build(const Model& forward, const BackwardRequest& request) {
  Model model{forward.path, forward.format, forward.producer, forward.inputs, {}, forward.graph->Clone()};
  Graph& graph = *model.graph;
  GradientRequest wanted{};
  for (const size_t input : request.inputs) {
    const size_t count = forward.inputs.size();
    wanted.with_respect_to.push_back(input < count ? graph.arguments()[input]
                                                   : graph.outputs()[input - count]);
    model.outputs.push_back({(input < count ? forward.inputs[input] : forward.outputs[input - count]).name});
  }
  for (Value* weight : request.weights ? TrainedWeights(graph) : Values()) {
    wanted.with_respect_to.push_back(weight);
    model.outputs.push_back({weight->producer()->origins[0]->name});
  }
  const size_t first_backward = graph.node_id_limit();
  for (const size_t position : request.outputs) {
    Value* output = graph.outputs()[position];
    const Port& port = forward.outputs[position];
    const ElementType element = output->type ? output->type.element : port.declared.element;
    // A scaled seed may not fit a 16-bit type, which is for a check to find.
    const TensorType type{element == ElementType::kF64 ? element : ElementType::kF32, output->type.shape};
    model.inputs.push_back({"the gradient of " + port.name, type});
    const OriginPtr origin = output->producer() != nullptr
                                 ? output->producer()->origins[0]
                                 : std::make_shared<Origin>(Origin{Origin::Kind::kInput, output->name});
    seed_origins_.push_back(BackwardOf(origin));
    Value* seed = graph.AddArgument(model.inputs.back().name, type);
    if (IsFloat(element) && element != type.element)
      seed = Builder(graph, {origin}).Make(Cast{element}, {seed});
    wanted.of.push_back(output);
    wanted.seeds.push_back(seed);
  }
  graph.SetOutputs(Differentiate(graph, wanted));
  for (Node* node : graph.nodes()) {
    if (node->id() >= first_backward) Relabel(*node);
  }
  return model;
}

OriginPtr BackwardModel::BackwardOf(const OriginPtr& origin) {
  OriginPtr& backward = backward_origins_[origin.get()];
  if (backward != nullptr) return backward;
  Origin made = *origin;
  made.op = "the gradient of " + (origin->op.empty() ? Quoted(origin->name) : origin->op);
  backward = std::make_shared<Origin>(std::move(made));
  forward_origins_[backward.get()] = origin;
  return backward;
}

void BackwardModel::Relabel(Node& node) {
  node.origins = {BackwardOf(node.origins.front())};
  for (const auto& region : node.regions()) {
    for (Node* inner : region->nodes()) Relabel(*inner);
  }
}

OriginPtr BackwardModel::ForwardOf(const Node& node) const {
  const auto found = forward_origins_.find(node.origins.front().get());
  return found != forward_origins_.end() ? found->second : nullptr;
}

OriginPtr BackwardModel::ForwardOf(const Origin& origin) const {
  for (const auto& [backward, forward] : forward_origins_) {
    if (IsCopyOf(origin, *backward)) return forward;
  }
  return nullptr;
}

std::vector<Tensor> BackwardModel::Arguments(std::vector<Tensor> inputs,
                                             const std::vector<Tensor>& seeds) const {
  for (const Tensor& seed : seeds)
    inputs.push_back(Convert(seed, model_.inputs[inputs.size()].declared.element));
  return inputs;
}

void BackwardModel::UnroundInsideRules(Graph& graph) const {
  for (Node* node : graph.nodes()) {
    for (const auto& region : node->regions()) UnroundInsideRules(*region);
    if (node->As<RoundTo>() == nullptr || ForwardOf(*node) == nullptr) continue;
    // The rounding of a 16-bit constant is what widens it, and that of a seed is no step of a rule.
    const Node* cast = node->operand(0)->ProducerIf<Cast>();
    const bool is_seed = cast != nullptr && cast->operand(0)->producer() == nullptr;
    if (is_seed || node->operand(0)->type.element != ElementType::kF32) continue;
    if (!StaysInside(node->result(), node->origins[0].get())) continue;
    graph.ReplaceUses(node->result(), node->operand(0));
    graph.Erase(node);
  }
}

BackwardModel::Narrow& BackwardModel::Narrowed(bool clamp) {
  const std::lock_guard lock(mutex_);
  std::unique_ptr<Narrow>& narrow = narrowed_[clamp];
  if (narrow != nullptr) return *narrow;
  Model model = HasNarrowFloats(model_) ? Simulate(model_, ElementType::kUnknown, false).model
                                        : Simulate(model_, ElementType::kF16, clamp).model;
  UnroundInsideRules(*model.graph);
  // A seed is the gradient of the node that gives its output.
  const auto seeds = std::span(model.graph->arguments()).last(seed_origins_.size());
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (IsRounded(seeds[i])) seeds[i]->uses()[0].user->origins = {seed_origins_[i]};
  }
  narrow = std::make_unique<Narrow>(std::move(model), isa_);
  return *narrow;
}

BackwardModel& BackwardModels::For(const BackwardRequest& request) {
  const std::lock_guard lock(mutex_);
  std::unique_ptr<BackwardModel>& made = made_[request];
  if (made == nullptr) made = std::make_unique<BackwardModel>(model_, request, isa_, reference_);
  return *made;
}

}  // namespace tensorsan
