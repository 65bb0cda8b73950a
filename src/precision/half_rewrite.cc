#include "precision/half_rewrite.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>

#include "ir/inference.h"
#include "ops/cast.h"
#include "ops/generators.h"
#include "ops/interpreter.h"
#include "tensor/convert.h"

namespace tensorsan {
namespace {

using Reading = FloatFlow::Reading;
constexpr float kLeastFloat16 = 0x1p-24F;
constexpr int64_t kFirstOpsetWithBFloat16 = 13;
constexpr int64_t kOpsetWithAllNarrowForms = 22;  // Of those operators that are converted.

// A new value, and the depth of the graph that holds it.
struct Placed {
  Value* value = nullptr;
  size_t depth = 0;
};

// A graph that is being built, and what it has captured so far.
struct Scope {
  std::unique_ptr<Graph> graph = std::make_unique<Graph>();
  std::unordered_map<const Value*, Value*> captures;
  Values captured;
};

class Rewriter {
 public:
  Rewriter(const HalfSurvey& survey, const std::vector<bool>& forced, const std::vector<bool>& wide,
           std::vector<HalfTrial::Subject>* subjects)
      : survey_(survey),
        flow_(survey.flow),
        narrow_(survey.options.to),
        forced_(forced),
        wide_(wide),
        subjects_(subjects),
        forms_(flow_.floats().size()),
        limits_(flow_.floats().size()) {
    for (const MaskWeb& web : survey.masks) {
      const auto is_narrow = [&](size_t value) { return IsEverNarrow(value); };
      if (std::ranges::none_of(web.constants, is_narrow) && std::ranges::none_of(web.carriers, is_narrow))
        continue;
      for (const size_t constant : web.constants) limits_[constant] = web.limit;
    }
  }

  HalfModel Run() {
    const Model& source = survey_.model;
    Model& model = made_.model;
    model = {source.path,    source.format, source.producer, source.inputs,
             source.outputs, nullptr,       source.notes};
    if (narrow_ == ElementType::kBF16) RequireOpset(kFirstOpsetWithBFloat16);
    scopes_.emplace_back();
    for (size_t i = 0; i < model.inputs.size(); ++i) AddInput(i);
    AddNodes(*source.graph);
    Values outputs;
    for (size_t i = 0; i < model.outputs.size(); ++i) {
      const size_t site = flow_.SiteOfOutput(i);
      outputs.push_back(Get(source.graph->outputs()[i], wide_[site]));
      if (flow_.sites()[site].has_type) model.outputs[i].declared.element = TypeOf(site);
    }
    model.graph = std::move(scopes_.back().graph);
    model.graph->SetOutputs(outputs);
    InferTypes(*model.graph);
    return std::move(made_);
  }

 private:
  bool is_trial() const { return subjects_ != nullptr; }
  size_t depth() const { return scopes_.size() - 1; }
  ElementType TypeOf(size_t site) const { return wide_[site] ? ElementType::kF32 : narrow_; }
  Placed& Form(size_t value, bool wide) { return forms_[value][wide ? 1 : 0]; }

  // Zero leaves the choice to the writer.
  void RequireOpset(int64_t least) {
    int64_t& opset = made_.model.notes.opset;
    if (opset != 0) opset = std::max(opset, least);
  }

  bool IsEverNarrow(size_t index) const {
    const FloatFlow::Float& value = flow_.floats()[index];
    return (value.source != FloatFlow::kNone && !wide_[value.source]) ||
           std::ranges::any_of(value.reads, [&](const FloatFlow::Read& read) {
             return read.reading == Reading::kOwn && !wide_[read.site];
           });
  }

  OriginPtr OriginFor(const OriginPtr& origin, HalfTrial::Subject subject) {
    if (!is_trial()) return origin;
    subjects_->push_back(std::move(subject));
    return std::make_shared<Origin>(Origin{origin->kind, std::to_string(subjects_->size() - 1), origin->op});
  }

  void CountWeight(const Tensor& tensor) {
    if (!IsFloat(tensor.element())) return;
    made_.weights += tensor.size();
    if (ByteWidth(tensor.element()) == 2) made_.narrow_weights += tensor.size();
  }

  void AddInput(size_t position) {
    const Value* argument = survey_.model.graph->arguments()[position];
    Port& port = made_.model.inputs[position];
    const size_t index = flow_.FloatOf(argument);
    if (index != FloatFlow::kNone && !wide_[position] && !is_trial()) {
      port.declared.element = narrow_;
      if (port.default_value) port.default_value = Convert(port.default_value, narrow_);
    }
    CountWeight(port.default_value);
    const Placed placed = {scopes_[0].graph->AddArgument(argument->name, port.declared), 0};
    Define(argument, placed, wide_[position]);
    if (index != FloatFlow::kNone && !wide_[position] && is_trial())
      Form(index, false) = AddCast(index, placed, false);
  }

  void Define(const Value* old, const Placed& placed, bool wide) {
    const size_t index = flow_.FloatOf(old);
    (index != FloatFlow::kNone ? Form(index, wide) : others_[old]) = placed;
  }

  // The value as the innermost graph sees it.
  Value* Reach(const Placed& placed) {
    Value* value = placed.value;
    for (size_t level = placed.depth + 1; level < scopes_.size(); ++level) {
      Scope& scope = scopes_[level];
      Value*& capture = scope.captures[value];
      if (capture == nullptr) {
        capture = scope.graph->AddCapture(value->name);
        scope.captured.push_back(value);
      }
      value = capture;
    }
    return value;
  }

  // In the graph of the value itself, so that all its readers share one, and no loop repeats it.
  Placed AddCast(size_t index, const Placed& from, bool wide) {
    const FloatFlow::Float& value = flow_.floats()[index];
    const ElementType to = wide ? ElementType::kF32 : narrow_;
    Node* cast = scopes_[from.depth].graph->Insert(nullptr, Cast{to}, {from.value}, 1);
    cast->origins = {OriginFor(value.origin, {value.source, {index}})};
    cast->result()->name = Format("{}_{}", value.value->name, Name(to));
    ++made_.casts;
    return {cast->result(), from.depth};
  }

  Placed AddConstant(size_t index, const Tensor& elements) {
    const FloatFlow::Float& value = flow_.floats()[index];
    Node* node = scopes_[value.depth].graph->Insert(nullptr, Constant{elements}, {}, 1);
    node->origins = {OriginFor(value.origin, {FloatFlow::kNone, {index}})};
    node->result()->name = value.value->name;
    CountWeight(elements);
    return {node->result(), value.depth};
  }

  Tensor Clamp(size_t index, const Tensor& elements, float limit) {
    int64_t count = 0;
    Tensor clamped = Clamped(elements, limit, count);
    if (count == 0) return elements;
    double farthest = 0;
    for (const float x : elements.values<float>()) {
      if (std::isfinite(x) && std::fabs(x) > std::fabs(farthest)) farthest = x;
    }
    Report(index, farthest, std::copysign(limit, farthest), count);
    return clamped;
  }

  void Report(size_t index, double from, double to, int64_t count) {
    if (reported_.insert(index).second)
      made_.clamps.push_back({flow_.floats()[index].origin, from, to, count});
  }

  // An epsilon that became zero would no longer guard against data that the samples lack.
  bool IsLostEpsilon(size_t index) const {
    const FloatFlow::Float& value = flow_.floats()[index];
    if (narrow_ != ElementType::kF16 || value.constant.size() != 1) return false;
    const double size = value.constant.FloatAt(0);
    return size > 0 && size <= kLeastFloat16 / 2 &&
           std::ranges::all_of(value.reads, [&](const FloatFlow::Read& read) {
             const Node* node = flow_.sites()[read.site].node;
             return node != nullptr && IsNamed(*node, "Add Clip Max Sum");
           });
  }

  // Still float32, but with the changes that it needs on that side.
  Tensor ElementsFor(size_t index, bool wide) {
    Tensor elements = StoredElements(flow_, index);
    if (limits_[index] > 0) return Clamp(index, elements, limits_[index]);
    if (wide) return elements;
    if (IsFarBound(flow_, index)) return Clamp(index, elements, static_cast<float>(LargestFinite(narrow_)));
    if (is_trial() || !IsLostEpsilon(index)) return elements;
    Report(index, elements.FloatAt(0), kLeastFloat16, 1);
    return Tensor::Filled(ElementType::kF32, elements.shape(), kLeastFloat16);
  }

  bool IsStoredWide(size_t index) const {
    return std::ranges::any_of(flow_.floats()[index].reads, [&](const FloatFlow::Read& read) {
      if (read.reading != Reading::kOwn) return read.reading == Reading::kFloat32;
      const FloatFlow::Site& site = flow_.sites()[read.site];
      const bool wants_all = forced_[read.site] || site.only_float32 || site.node == nullptr;
      return wide_[read.site] && (wants_all || !survey_.IsBulk(index) || survey_.IsTinyConstant(index));
    });
  }

  Placed GetConstant(size_t index, bool wide) {
    Placed& form = Form(index, wide);
    if (form.value != nullptr) return form;
    if (survey_.IsBulk(index) && wide != IsStoredWide(index))
      return form = AddCast(index, GetConstant(index, !wide), wide);
    const Tensor elements = ElementsFor(index, wide);
    if (wide) return form = AddConstant(index, elements);
    if (is_trial() && survey_.IsTinyConstant(index))
      return form = AddCast(index, AddConstant(index, elements), false);
    form = AddConstant(index, Convert(elements, narrow_));
    elements.ReleasePages();
    return form;
  }

  Placed Place(const Value* old, bool wide) {
    const size_t index = flow_.FloatOf(old);
    if (index == FloatFlow::kNone) return others_.at(old);
    if (flow_.floats()[index].constant) return GetConstant(index, wide);
    Placed& form = Form(index, wide);
    if (form.value == nullptr) form = AddCast(index, Form(index, !wide), wide);
    return form;
  }

  Value* Get(const Value* old, bool wide) { return old != nullptr ? Reach(Place(old, wide)) : nullptr; }

  bool ReadsWide(const Node& node, size_t operand) const {
    const size_t index = flow_.FloatOf(node.operand(operand));
    if (index == FloatFlow::kNone) return true;
    const FloatFlow::Float& value = flow_.floats()[index];
    const Reading reading = FloatFlow::ReadingOf(node, operand);
    if (reading == Reading::kOwn) return wide_[flow_.SiteOf(&node)];
    if (reading == Reading::kFloat32) return true;
    return value.constant ? !survey_.IsBulk(index) || IsStoredWide(index) : wide_[value.source];
  }

  void AddNodes(const Graph& graph) {
    for (const Node* node : LiveNodes(graph)) {
      // A constant is made when it is first read, and another name of a value is not made at all.
      const size_t site = flow_.SiteOf(node);
      if (site == FloatFlow::kNone && flow_.FloatOf(node->result()) != FloatFlow::kNone) continue;
      node->op().has_regions() ? AddControl(*node, site) : AddPlain(*node, site);
    }
  }

  void AddPlain(const Node& node, size_t site) {
    const bool has_type = site != FloatFlow::kNone && flow_.sites()[site].has_type;
    const bool wide = !has_type || wide_[site];
    const size_t result = flow_.FloatOf(node.result());
    Op op = node.op();
    size_t operand_count = node.operands().size();
    if (node.IsOneOf<Cast, CastLike>() && flow_.ElementOf(node.result()) != ElementType::kUnknown &&
        !IsTiny(flow_.ElementOf(node.result()))) {
      const ElementType to = result != FloatFlow::kNone ? TypeOf(site) : flow_.ElementOf(node.result());
      const bool reads_wide = ReadsWide(node, 0);
      const ElementType from = reads_wide ? flow_.ElementOf(node.operand(0)) : narrow_;
      if (site != FloatFlow::kNone && from == to)
        return Define(node.result(), Place(node.operand(0), reads_wide), wide);
      op = Cast{to};
      operand_count = 1;
    } else if (node.As<ConstantOfShape>() != nullptr && has_type) {
      op = ConstantOfShape{Convert(ElementsFor(result, wide), TypeOf(site))};
    } else if (const auto* constant = node.As<Constant>()) {
      CountWeight(constant->value);
    }
    Values operands;
    for (size_t i = 0; i < operand_count; ++i) operands.push_back(Get(node.operand(i), ReadsWide(node, i)));
    Node* copy = Insert(node, op, operands, {}, site);
    for (size_t i = 0; i < node.results().size(); ++i)
      Define(node.result(i), {copy->result(i), depth()}, wide);
    // The writer raises the opset only for the types that it can see.
    if (!wide && !node.result()->type && (narrow_ == ElementType::kBF16 || IsNamed(node, "CumSum")))
      RequireOpset(kOpsetWithAllNarrowForms);
    made_.nodes += has_type ? 1 : 0;
    made_.wide_nodes += has_type && wide ? 1 : 0;
  }

  Node* Insert(const Node& node, Op op, const Values& operands, Regions regions, size_t site) {
    Node* copy = scopes_.back().graph->Insert(nullptr, std::move(op), operands, node.results().size(),
                                              std::move(regions));
    HalfTrial::Subject subject;
    if (site != FloatFlow::kNone && !node.op().has_regions()) subject = {site, flow_.sites()[site].writes};
    copy->origins = {OriginFor(node.origins.front(), std::move(subject))};
    for (size_t i = 0; i < node.results().size(); ++i) copy->result(i)->name = node.result(i)->name;
    return copy;
  }

  // A Loop's body has two arguments before the carried values, and one output before them.
  void AddControl(const Node& node, size_t first_port) {
    const size_t skipped_outputs = node.As<Loop>() != nullptr ? 1 : 0;
    const auto is_wide = [&](size_t position, size_t skipped) {
      return position < skipped || wide_[first_port + position - skipped];
    };
    Values operands;
    for (size_t i = 0; i < node.FirstCapture(0); ++i) operands.push_back(Get(node.operand(i), is_wide(i, 2)));
    Regions regions;
    for (size_t region = 0; region < node.regions().size(); ++region) {
      const Graph& source = node.region(region);
      Scope& scope = scopes_.emplace_back();
      for (size_t i = 0; i < source.arguments().size() - source.capture_count(); ++i) {
        const Value* argument = source.arguments()[i];
        Define(argument, {scope.graph->AddArgument(argument->name), depth()}, is_wide(i, 2));
      }
      size_t position = node.FirstCapture(region);
      for (const Value* capture : source.captures()) {
        const Value* outer = node.operand(position++);
        if (flow_.FloatOf(outer) == FloatFlow::kNone) others_[capture] = Place(outer, true);
      }
      AddNodes(source);
      Values outputs;
      for (size_t i = 0; i < source.outputs().size(); ++i)
        outputs.push_back(Get(source.outputs()[i], is_wide(i, skipped_outputs)));
      scope.graph->SetOutputs(outputs);
      operands.insert(operands.end(), scope.captured.begin(), scope.captured.end());
      regions.push_back(std::move(scope.graph));
      scopes_.pop_back();
    }
    const Node* copy = Insert(node, node.op(), operands, std::move(regions), first_port);
    for (size_t i = 0; i < node.results().size(); ++i)
      Define(node.result(i), {copy->result(i), depth()}, is_wide(i, 0));
  }

  const HalfSurvey& survey_;
  const FloatFlow& flow_;
  ElementType narrow_;
  const std::vector<bool>& forced_;
  const std::vector<bool>& wide_;
  std::vector<HalfTrial::Subject>* subjects_;
  std::vector<std::array<Placed, 2>> forms_;  // Of each float: narrow, and float32.
  std::vector<float> limits_;                 // Of each mask that is clamped.
  std::unordered_map<const Value*, Placed> others_;
  std::unordered_set<size_t> reported_;
  std::deque<Scope> scopes_;
  HalfModel made_;
};

}  // namespace

HalfModel RewriteToHalf(const HalfSurvey& survey, const std::vector<bool>& forced,
                        const std::vector<bool>& wide) {
  return Rewriter(survey, forced, wide, nullptr).Run();
}

HalfTrial RewriteForTrial(const HalfSurvey& survey) {
  const std::vector<bool> forced(survey.flow.sites().size());
  const std::vector<bool> wide = ChooseWideSites(survey, forced);
  HalfTrial trial;
  trial.model = Rewriter(survey, forced, wide, &trial.subjects).Run().model;
  return trial;
}

}  // namespace tensorsan
