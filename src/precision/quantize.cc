#include "precision/quantize.h"

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "ir/rewriter.h"
#include "passes/passes.h"
#include "precision/half_flow.h"
#include "precision/quantize_plan.h"
#include "precision/quantize_weights.h"

namespace tensorsan {
namespace {

// Calls `see` with each activation's index and tensor, whenever a sample reaches it.
void Watch(const QuantizationPlan& plan, Calibrate calibrate, std::string_view activity,
           FunctionRef<void(size_t, const Tensor&)> see) {
  std::unordered_map<const Node*, std::vector<size_t>> watched;
  for (size_t i = 0; i < plan.activations.size(); ++i) watched[plan.activations[i].witness].push_back(i);
  if (watched.empty()) return;
  calibrate(activity, [&](const Node& node, int /*depth*/, const std::vector<Tensor>& operands,
                          std::vector<Tensor>& results) {
    const auto entry = watched.find(&node);
    if (entry == watched.end()) return;
    for (const size_t index : entry->second) {
      const std::optional<size_t> operand = plan.activations[index].operand;
      see(index, operand ? operands[*operand] : results[0]);
    }
  });
}

// Such products must round their weights alike, or the file would hold a copy for each.
void MarkSharedWeights(QuantizationPlan& plan) {
  std::unordered_map<const std::byte*, Site*> first_readers;
  for (Site& site : plan.sites) {
    if (site.kind != Site::Kind::kProduct) continue;
    Site* first = first_readers.emplace(site.weights.stored_data(), &site).first->second;
    if (first != &site) first->shares_weights = site.shares_weights = true;
  }
}

// Only matrix products have their channels last, and only they are smoothed.
void Smooth(QuantizationPlan& plan) {
  // In fewer rows, a channel is small only by chance, and a fixed scale would later clip it.
  constexpr double kLeastRowsForStatic = 256;
  const double least_rows = plan.options.scheme == Scheme::kStaticInt8 ? kLeastRowsForStatic : 0;
  std::vector<std::vector<const Site*>> readers(plan.activations.size());
  for (const Site& site : plan.sites) {
    if (site.kind == Site::Kind::kProduct) readers[site.inputs[0]].push_back(&site);
  }
  for (size_t i = 0; i < readers.size(); ++i) {
    Activation& activation = plan.activations[i];
    if (activation.axis != -1 || activation.statistics.rows() < least_rows) continue;
    if (std::ranges::none_of(readers[i], &Site::shares_weights))
      activation.factors = SmoothingFactors(activation.statistics, readers[i]);
  }
}

void ChooseScales(QuantizationPlan& plan, Calibrate calibrate) {
  std::vector<Activation>& activations = plan.activations;
  std::vector<Histogram> histograms;
  for (const Activation& activation : activations)
    histograms.emplace_back(activation.statistics.Range(activation.factors));
  if (plan.options.calibration != Calibration::kMinMax) {
    Watch(plan, calibrate, "calibrating: histograms", [&](size_t i, const Tensor& tensor) {
      histograms[i].Add(tensor, activations[i].axis, activations[i].factors);
    });
  }
  for (size_t i = 0; i < activations.size(); ++i) {
    const std::optional<size_t> leader = activations[i].leader;
    activations[i].scale = leader ? activations[*leader].scale
                                  : ByteScale::Spanning(histograms[i].Choose(plan.options.calibration));
  }
}

std::unordered_set<const Node*> SitesOutOfReach(const QuantizationPlan& plan, const Graph& main,
                                                Calibrate samples) {
  std::unordered_set<const Node*> nodes;
  for (const Site& site : plan.sites) nodes.insert(site.node);
  for (const Node* node : main.nodes()) nodes.erase(node);
  if (nodes.empty()) return nodes;
  samples("following branches", [&](const Node& node, int /*depth*/, const std::vector<Tensor>& /*operands*/,
                                    std::vector<Tensor>& /*results*/) { nodes.erase(&node); });
  return nodes;
}

std::vector<size_t> ActivationsOf(const Site& site) {
  std::vector<size_t> all = site.inputs;
  if (site.result) all.push_back(*site.result);
  return all;
}

const char* RoleOf(const Site& site, size_t activation) {
  return activation == site.result ? "result" : "input";
}

// Speaks of the tensor that other samples take farthest beyond its codes, if any goes far.
std::string ClippingOf(const Site& site, const QuantizationPlan& plan,
                       const std::vector<ChannelStatistics>& others) {
  std::string clipping;
  double worst = 25;  // In steps.
  for (const size_t index : ActivationsOf(site)) {
    const Activation& activation = plan.activations[index];
    const auto [step, zero] = activation.scale;
    const ValueRange range = others[index].Range(activation.factors);
    for (const auto& [value, end] : {std::pair(range.low, -step * zero), {range.high, step * (255 - zero)}}) {
      const double excess = (std::abs(value) - std::abs(end)) / step;
      if (excess <= worst) continue;
      worst = excess;
      clipping =
          Format("its {}{} reaches {:.3g} on held-out samples, and its codes end at {:.3g}",
                 activation.factors.empty() ? "" : "smoothed ", RoleOf(site, index), value, end + 0.0F);
    }
  }
  return clipping;
}

// Speaks of the tensor whose steps are the coarsest beside its usual size, if any has outliers.
std::string CoarsenessOf(const Site& site, const QuantizationPlan& plan) {
  std::string weakness;
  double worst = 10;
  for (const size_t index : ActivationsOf(site)) {
    const Activation& activation = plan.activations[index];
    const double usual = activation.statistics.RootMeanSquare();
    const ValueRange range = activation.statistics.Range();
    const double peak = std::max(-range.low, range.high);
    if (usual == 0 || peak / usual <= worst) continue;
    worst = peak / usual;
    weakness = Format("its {} reaches {:.3g} in calibration, {:.0f} times its root mean square",
                      RoleOf(site, index), peak, worst);
  }
  return weakness;
}

// A value of unknown rank has no type here, and ONNX's own inference stops at a MatMulNBits. But its checker
// needs the types of what a subgraph yields.
void GuessYieldedTypes(Model& model) {
  const FloatFlow flow(model, ElementType::kF16);
  ForEachGraph(*model.graph, [&](Graph& graph) {
    if (&graph == model.graph.get()) return;
    for (Value* output : graph.outputs()) output->type.element = flow.ElementOf(output);
  });
}

}  // namespace

Quantizer::Quantizer(const Model& model, const QuantizeOptions& options, Calibrate calibrate,
                     Calibrate held_out, kernels::Workers& workers)
    : model_(model), plan_(std::make_unique<QuantizationPlan>(FindSites(*model.graph, options))) {
  QuantizationPlan& plan = *plan_;
  Watch(plan, calibrate, "calibrating: ranges", [&](size_t i, const Tensor& tensor) {
    plan.activations[i].statistics.Add(tensor, plan.activations[i].axis);
  });
  MarkSharedWeights(plan);
  if (options.scheme != Scheme::kInt4Weights) Smooth(plan);
  const bool is_static = options.scheme == Scheme::kStaticInt8;
  if (is_static) ChooseScales(plan, calibrate);

  const std::unordered_set<const Node*> unverifiable = SitesOutOfReach(plan, *model.graph, held_out);
  const auto is_unseen = [&](size_t index) { return plan.activations[index].statistics.channels() == 0; };
  for (Site& site : std::exchange(plan.sites, {})) {
    const bool lacks_scale = is_static && std::ranges::any_of(ActivationsOf(site), is_unseen);
    if (lacks_scale || unverifiable.contains(site.node)) {
      unreached_.push_back({site.node, lacks_scale});
      continue;
    }
    RoundWeights(site, plan, workers);
    candidates_.push_back(site.node);
    plan.sites.push_back(std::move(site));
  }
}

Quantizer::~Quantizer() = default;

Model Quantizer::Quantize(const Selection& selection) const {
  Model copy{model_.path,    model_.format,         model_.producer, model_.inputs,
             model_.outputs, model_.graph->Clone(), model_.notes};
  RewriteSites(*copy.graph, *plan_, selection);
  RemoveDeadCode(*copy.graph);
  MergeDuplicatesForFile(*copy.graph);  // Weights that layers shared are shared again.
  if (plan_->options.scheme == Scheme::kInt4Weights) GuessYieldedTypes(copy);
  return copy;
}

std::vector<std::string> Quantizer::Weaknesses(Calibrate held_out) const {
  const QuantizationPlan& plan = *plan_;
  std::vector<std::string> weaknesses(plan.sites.size());
  if (plan.options.scheme == Scheme::kInt4Weights) return weaknesses;
  std::vector<ChannelStatistics> others(plan.activations.size());
  if (plan.options.scheme == Scheme::kStaticInt8) {
    Watch(plan, held_out, "explaining",
          [&](size_t i, const Tensor& tensor) { others[i].Add(tensor, plan.activations[i].axis); });
  }
  for (size_t i = 0; i < weaknesses.size(); ++i) {
    weaknesses[i] = ClippingOf(plan.sites[i], plan, others);
    if (weaknesses[i].empty()) weaknesses[i] = CoarsenessOf(plan.sites[i], plan);
  }
  return weaknesses;
}

int64_t Quantizer::NarrowWeights(const Selection& selection) const {
  std::unordered_map<const std::byte*, int64_t> sizes;
  for (size_t i = 0; i < selection.size(); ++i) {
    const Tensor& weights = plan_->sites[i].weights;
    const auto entry = sizes.emplace(weights.stored_data(), weights.size()).first;
    if (!selection[i]) entry->second = 0;
  }
  int64_t total = 0;
  for (const auto& [data, size] : sizes) total += size;
  return total;
}

}  // namespace tensorsan
