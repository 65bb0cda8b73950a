#include "sanitize/prove/prove.h"

#include <cmath>
#include <map>

#include "ops/cast.h"
#include "ops/control_flow.h"
#include "ops/evaluator.h"
#include "ops/generators.h"
#include "ops/interpreter.h"
#include "ops/quantization.h"
#include "sanitize/prove/rules.h"
#include "sanitize/simulation.h"
#include "tensor/convert.h"

namespace tensorsan {
namespace {

constexpr double kLargestSize = 0x1p40;  // No machine holds a longer axis.
constexpr double kMostUnrolledTrips = 1024;
constexpr int kTripsBeforeWidening = 3;
constexpr int64_t kLoopBudget = 200'000;  // Nodes visited, after which a loop's state may be anything.

// Inference gives up on a node whose operands have no rank. The element type does not depend on that.
ElementType ResultElement(const Node& node, size_t result, const OperandBounds& in) {
  if (node.result(result)->type) return node.result(result)->type.element;
  for (const int64_t rank : {2, 1, 3, 4, 0}) {
    std::vector<TensorType> types(in.size());
    for (size_t i = 0; i < in.size(); ++i) {
      if (node.operand(i) == nullptr) continue;
      if (in[i].element == ElementType::kUnknown) return ElementType::kUnknown;
      types[i] = node.operand(i)->type;
      types[i].element = in[i].element;
      if (types[i].shape) continue;
      types[i].shape = Dims(rank);
      for (Dim& dim : *types[i].shape) dim = Dim::Unknown();
    }
    try {
      std::vector<TensorType> results(node.results().size());
      node.op().Infer(types, results);
      return results[result].element;
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kInternal) throw;
    }
  }
  return ElementType::kUnknown;
}

bool MayBeEmpty(const Node& node, const TensorType& type, const OperandBounds& in) {
  if (const std::optional<Shape> shape = type.StaticShape()) return std::ranges::count(*shape, 0) > 0;
  if (std::ranges::any_of(in, &Bounds::may_be_empty)) return true;
  const OpInfo& info = node.op().info();
  bool chooses_sizes = false;
  for (size_t i = 0; i < in.size(); ++i) chooses_sizes |= info.shape_operands.Contains(i);
  if (!chooses_sizes || info.flow == Flow::kView) return false;
  const Dims given = node.operand(0)->type.shape.value_or(Dims());
  return !type.shape || std::ranges::any_of(type.dims(), [&](const Dim& dim) {
    return !dim.symbol() && !(dim - 1).IsNonNegative() && std::ranges::count(given, dim) == 0;
  });
}

bool AllBounded(const Node& node, const OperandBounds& in) {
  for (size_t i = 0; i < in.size(); ++i) {
    if (node.operand(i) != nullptr && !in[i].hull().bounded()) return false;
  }
  return true;
}

// An operator without a rule may give anything.
Bounds ApplyRule(const Node& node, const OperandBounds& in) {
  std::optional<Bounds> out = BoundElementwise(node, in);
  if (!out) out = BoundSoftmax(node, in);
  if (!AllBounded(node, in)) return out ? *out : Bounds{.doubt = "may meet an infinity"};
  if (!out) out = BoundProduct(node, in);
  if (!out) out = BoundNorm(node, in);
  if (!out) out = BoundReduction(node, in);
  if (!out) return {.doubt = "has no known bounds"};
  Relate(node, in, *out);
  return *out;
}

Interval FiniteValues(ElementType type) { return Interval::OfType(IsFloat(type) ? type : ElementType::kF64); }

// Interprets a graph with bounds in place of tensors.
class Prover {
 public:
  Prover(ElementType as, bool clamp) : proof_{.as = as}, clamp_(clamp) {}

  Proof Run(const Model& model, const InputIntervals& intervals) && {
    Expect(intervals.size() == model.inputs.size(), "a proof needs one interval for each input");
    std::vector<Bounds> arguments;
    for (size_t i = 0; i < intervals.size(); ++i) {
      const Port& port = model.inputs[i];
      const auto origin = std::make_shared<const Origin>(Origin{Origin::Kind::kInput, port.name});
      const bool is_state =
          std::ranges::count(model.outputs, port.name, &Port::feeds) > 0;  // It may come to hold anything.
      const bool is_weight = !intervals[i] && port.default_value && !is_state;
      arguments.push_back(is_weight ? Weight(origin, port.default_value)
                                    : Input(origin, port.declared, intervals[i]));
    }
    RunGraph(*model.graph, std::move(arguments));
    return std::move(proof_);
  }

 private:
  ElementType Effective(ElementType declared) const {
    return declared == ElementType::kF32 && proof_.as != ElementType::kUnknown ? proof_.as : declared;
  }

  // A node in a loop is seen many times, and the worst counts.
  void Record(NodeProof seen) {
    if (seen.origin == nullptr) return;
    const auto [place, is_new] = places_.try_emplace(seen.origin.get(), proof_.nodes.size());
    if (is_new) return proof_.nodes.push_back(std::move(seen));
    NodeProof& known = proof_.nodes[place->second];
    seen.bounds = known.bounds = Hull(known.bounds, seen.bounds);
    if (seen.verdict > known.verdict) known = std::move(seen);
  }

  // From here on, the proof is of runs in which the value is not NaN and lies within `limits`.
  static void Assume(Bounds& value, const Interval& limits) {
    for (Interval& lane : value.lanes) lane = Clamped({lane.low, lane.high}, limits);
    value.conditional = true;
  }

  Bounds Input(const OriginPtr& origin, const TensorType& declared, const std::optional<Interval>& interval) {
    const Interval given = interval.value_or(declared ? Interval::OfType(declared.element) : Interval());
    Bounds value = Bounds::Of(Stored(given, declared.element));
    Store(value, Effective(declared.element));
    value.may_be_empty = declared.shape && std::ranges::count(declared.dims(), Dim(0)) > 0;
    if (value.hull().nan || (given.bounded() && !value.hull().bounded())) {
      Record({origin, value.element, Verdict::kOpen, given, given.nan ? "may be NaN" : "may overflow"});
      Assume(value, given.bounded() ? FiniteValues(value.element) : Interval());
    }
    value.identity = ++identities_;
    return value;
  }

  Bounds Weight(const OriginPtr& origin, Tensor tensor) {
    const ElementType type = Effective(tensor.element());
    if (type != tensor.element()) {
      const auto largest = static_cast<float>(LargestFinite(type));
      const auto is_beyond = [&](float x) { return std::isfinite(x) && std::fabs(x) > largest; };
      if (std::ranges::any_of(tensor.values<float>(), is_beyond)) {
        if (!clamp_) Record({origin, type, Verdict::kOpen, Bounds::OfTensor(tensor).hull(), "overflows"});
        tensor = tensor.Clone();
        for (float& x : tensor.mutable_values<float>())
          x = clamp_ && is_beyond(x) ? std::copysign(largest, x) : x;
      }
      tensor = Convert(tensor, type);
    }
    Bounds value = Bounds::OfTensor(tensor);
    if (value.hull().nan) {
      Record({origin, type, Verdict::kOpen, value.hull(), "holds NaN"});
      Assume(value, {});
      value.exact = {};
    }
    value.identity = ++identities_;
    return value;
  }

  std::vector<Bounds> RunGraph(const Graph& graph, std::vector<Bounds> arguments) {
    const std::vector<const Node*> nodes = LiveNodes(graph);
    std::vector<std::optional<Bounds>> slots(graph.value_id_limit());
    std::vector<size_t> reads(graph.value_id_limit());
    const auto store = [&](const Values& values, std::vector<Bounds> bounds) {
      for (size_t i = 0; i < values.size(); ++i) slots[values[i]->id()] = std::move(bounds[i]);
    };
    const auto load = [&](const Values& values) {
      std::vector<Bounds> bounds(values.size());
      for (size_t i = 0; i < values.size(); ++i) {
        if (values[i] == nullptr) continue;
        std::optional<Bounds>& slot = slots[values[i]->id()];
        // A weight is rounded when it is first read, so that few are held at once.
        if (!slot)
          slot = Weight(OriginOf(*values[i]->producer()),
                        values[i]->ProducerIf<Constant>()->As<Constant>()->value);
        bounds[i] = *slot;
        if (++reads[values[i]->id()] == values[i]->uses().size()) slot.reset();
      }
      return bounds;
    };
    store(graph.arguments(), std::move(arguments));
    for (const Node* node : nodes) {
      ++visits_;
      if (node->As<Constant>() != nullptr) continue;
      const OperandBounds in = load(node->operands());
      std::vector<Bounds> results = node->regions().empty()       ? RunOp(*node, in)
                                    : node->As<Loop>() != nullptr ? RunLoop(*node, in)
                                                                  : RunBranches(*node, in);
      for (Bounds& result : results) {
        if (result.identity == 0) result.identity = ++identities_;
      }
      store(node->results(), std::move(results));
    }
    return load(graph.outputs());
  }

  static OriginPtr OriginOf(const Node& node) { return node.origins.empty() ? nullptr : node.origins[0]; }

  std::vector<Bounds> RunOp(const Node& node, const OperandBounds& in) {
    std::vector<Bounds> results;
    for (size_t i = 0; i < node.results().size(); ++i) {
      const TensorType& type = node.result(i)->type;
      const ElementType element = Effective(ResultElement(node, i, in));
      if (i > 0 && node.result(i)->uses().empty()) {
        results.emplace_back();
      } else if (const Tensor known = IsFloat(element) ? Tensor() : type.KnownValue()) {
        results.push_back(Bounds::OfTensor(known));
      } else {
        results.push_back(BoundResult(node, i, element, in));
        results.back().may_be_empty = MayBeEmpty(node, type, in);
      }
    }
    return results;
  }

  Bounds BoundResult(const Node& node, size_t result, ElementType element, const OperandBounds& in) {
    if (node.op().info().flow == Flow::kShapeOf) {
      return {.element = element, .lanes = {{in[0].may_be_empty ? 0.0 : 1.0, kLargestSize}}};
    }
    NodeProof proof{OriginOf(node), element};
    const bool is_float = IsFloat(element) || element == ElementType::kUnknown;
    Bounds out;
    // A second result that is not a float holds indices or a mask.
    if (result > 0 && !is_float && node.op().info().flow != Flow::kMove) {
      Store(out, element);
    } else {
      try {
        out = Derive(node, element, in, proof);
      } catch (const Error& error) {
        if (error.kind() == ErrorKind::kInternal) throw;
        out = {.doubt = "may not take its operands"};
        Judge(out, out, element, proof);
      }
    }
    out.conditional |= std::ranges::any_of(in, &Bounds::conditional);
    if (proof.verdict != Verdict::kOpen) {
      proof.verdict = out.conditional ? Verdict::kConditional : Verdict::kProved;
      proof.bounds = out.hull();
      if (!out.conditional && !out.exact) KeepWeight(node, in, out);
    }
    if (is_float) Record(std::move(proof));
    return out;
  }

  Bounds Derive(const Node& node, ElementType element, const OperandBounds& in, NodeProof& proof) {
    if (const auto* fill = node.As<ConstantOfShape>()) {
      const Bounds value = Weight(proof.origin, fill->value);
      return {.element = element, .lanes = value.lanes, .conditional = value.conditional};
    }
    if (node.IsOneOf<Cast, CastLike>() && in[0].element == element && element != ElementType::kUnknown)
      return in[0];
    if (std::optional<Bounds> copy = BoundCopy(node, in)) {
      copy->element = element;
      return *std::move(copy);
    }
    Bounds out = ApplyRule(node, in);
    if (AllBounded(node, in)) {
      Judge(out, out, element, proof);
    } else {
      // An infinity that flows through is no fault, so the finite operands alone decide about overflow.
      OperandBounds finite = in;
      for (Bounds& operand : finite) {
        Assume(operand, FiniteValues(operand.element));
        operand.exact = {};
      }
      Judge(out, ApplyRule(node, finite), element, proof);
    }
    return out;
  }

  // Rounds `out`, and decides whether the node is open. `of_finite` is what finite operands give.
  static void Judge(Bounds& out, const Bounds& of_finite, ElementType element, NodeProof& proof) {
    const bool all_finite = &out == &of_finite;
    const Interval raw = out.hull();
    const Interval made = Stored(of_finite.hull(), element);
    const std::string_view doubt = out.doubt;
    Store(out, element);
    out.doubt = {};
    if (!IsFloat(element) && element != ElementType::kUnknown) return;
    if (!doubt.empty()) {
      proof.reason = doubt;
    } else if (element == ElementType::kUnknown) {
      proof.reason = "has no known type";
      out = {};
    } else if (raw.nan || made.nan) {
      proof.reason = "may give NaN";
    } else if (!made.bounded()) {
      proof.reason = raw.bounded() ? "may overflow" : "may give an infinity";
    } else {
      return;
    }
    proof.verdict = Verdict::kOpen;
    proof.bounds = raw;
    Assume(out, all_finite ? FiniteValues(element) : Interval());
  }

  // Exporters transpose, cast and dequantize weights in the graph.
  void KeepWeight(const Node& node, const OperandBounds& in, Bounds& out) {
    const Flow flow = node.op().info().flow;
    const std::optional<Shape> shape = node.result()->type.StaticShape();
    if (flow != Flow::kMove && flow != Flow::kView && !node.IsOneOf<Cast, DequantizeLinear>()) return;
    if (!shape || node.results().size() > 1 || !IsFloat(out.element) || !out.hull().bounded()) return;
    std::vector<Tensor> operands;
    int64_t elements = 0;
    for (size_t i = 0; i < in.size(); ++i) {
      if (node.operand(i) != nullptr && !in[i].exact) return;
      operands.push_back(in[i].exact);
      elements += in[i].exact.size();
    }
    try {
      if (ElementCount(*shape) <= elements) out = Weight(nullptr, EvaluateOp(node.op(), operands, 1)[0]);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kInternal) throw;
    }
  }

  std::vector<Bounds> RunRegion(const Node& node, size_t region, const OperandBounds& in,
                                std::vector<Bounds> arguments) {
    for (Bounds& argument : arguments) argument.identity = ++identities_;
    const auto first = in.begin() + node.FirstCapture(region);
    arguments.insert(arguments.end(), first, first + node.region(region).capture_count());
    return RunGraph(node.region(region), std::move(arguments));
  }

  std::vector<Bounds> RunBranches(const Node& node, const OperandBounds& in) {
    if (node.As<If>() == nullptr) return RunRegion(node, 0, in, {});
    const Interval condition = in[0].hull();
    if (!in[0].conditional && condition.low == condition.high)
      return RunRegion(node, condition.low != 0 ? 0 : 1, in, {});
    std::vector<Bounds> results = RunRegion(node, 0, in, {});
    const std::vector<Bounds> others = RunRegion(node, 1, in, {});
    for (size_t i = 0; i < results.size(); ++i) results[i] = Either(results[i], others[i]);
    return results;
  }

  // Sends an end that still moves to the end of its type, and from there to infinity.
  static void Accelerate(Bounds& state, const Interval& before) {
    const Interval limits =
        state.element == ElementType::kUnknown ? Interval() : Interval::OfType(state.element);
    Interval& now = state.lanes[0];
    if (now.low < before.low) now.low = std::min(now.low, limits.low);
    if (now.high > before.high) now.high = std::max(now.high, limits.high);
  }

  // The state covers every trip so far. It grows until a trip adds nothing, or the trips run out.
  std::vector<Bounds> RunLoop(const Node& node, const OperandBounds& in) {
    const size_t carried = Loop::CarriedCount(node);
    const double trips =
        node.operand(0) != nullptr && !in[0].conditional ? std::max(in[0].hull().high, 1.0) : 0x1p63;
    std::vector<Bounds> state;
    for (size_t i = 0; i < carried; ++i) state.push_back(Either(in[2 + i], in[2 + i]));
    std::vector<Bounds> rows;
    for (int64_t trip = 0, changed = 1; changed != 0 && static_cast<double>(trip) < trips; ++trip) {
      if (visits_ > kLoopBudget) {
        for (Bounds& value : state) {
          value = {.element = value.element,
                   .lanes = {Stored({}, value.element)},
                   .may_be_empty = true,
                   .conditional = true};
        }
      }
      std::vector<Bounds> arguments = {
          {.element = ElementType::kI64, .lanes = {Stored({0, trips - 1}, ElementType::kI64)}},
          {.element = ElementType::kBool, .lanes = {{0, 1}}}};
      arguments.insert(arguments.end(), state.begin(), state.end());
      const std::vector<Bounds> yielded = RunRegion(node, 0, in, std::move(arguments));
      changed = 0;
      for (size_t i = 0; i < carried; ++i) {
        const Bounds before = std::exchange(state[i], Either(state[i], yielded[1 + i]));
        changed += state[i].hull() != before.hull() || state[i].conditional != before.conditional ||
                   state[i].may_be_empty != before.may_be_empty || state[i].element != before.element;
        if (trips > kMostUnrolledTrips && trip >= kTripsBeforeWidening) Accelerate(state[i], before.hull());
      }
      for (size_t i = 0; carried + i < node.results().size(); ++i) {
        const Bounds& row = yielded[1 + carried + i];
        if (trip == 0) rows.push_back(row);
        rows[i] = Either(rows[i], row);
        rows[i].may_be_empty = true;
      }
    }
    state.insert(state.end(), rows.begin(), rows.end());
    return state;
  }

  Proof proof_;
  bool clamp_;
  std::map<const Origin*, size_t> places_;
  int64_t identities_ = 0;
  int64_t visits_ = 0;
};

}  // namespace

int64_t Proof::Count(Verdict verdict) const {
  return std::ranges::count(nodes, verdict, &NodeProof::verdict);
}

Proof Prove(const Model& model, const InputIntervals& inputs, ElementType as, bool clamp) {
  return Prover(HasNarrowFloats(model) ? ElementType::kUnknown : as, clamp).Run(model, inputs);
}

}  // namespace tensorsan
