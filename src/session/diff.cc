#include "session/diff.h"

#include <algorithm>
#include <cmath>

#include "formats/arrays/conform.h"
#include "ops/quantization.h"
#include "passes/expand_quantized.h"
#include "session/diff_layers.h"
#include "session/diff_pairing.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

constexpr size_t kMostFindings = 16;  // Each costs a run.

using MatchList = std::vector<const Match*>;

// The port of that name or, if the models have equally many, the one in that place unless another claims it.
std::optional<size_t> PartnerOf(size_t position, const std::vector<Port>& own,
                                const std::vector<Port>& others) {
  const size_t named = std::ranges::find(others, own[position].name, &Port::name) - others.begin();
  if (named < others.size()) return named;
  if (own.size() != others.size() || std::ranges::count(own, others[position].name, &Port::name) > 0) {
    return std::nullopt;
  }
  return position;
}

// What some mismatches do to the outputs.
struct Effect {
  double error = 0;
  std::string output;  // The worst.
  std::vector<std::string> harmed;
};

// A mismatch, or several that one changed weight makes.
struct Cause {
  MatchList matches;
  Effect effect;
};

std::string DescribeError(const Tensor& expected, double error) {
  if (std::isinf(error)) return "differs in its shape, or in which elements are finite";
  if (!IsFloat(expected.element())) return Format("differs in {} of its elements", ErrorAsPercent(error));
  return Format("is off by {} of its largest value", ErrorAsPercent(error));
}

// One side is a run of `subject`, and the other the references. The trusted side is the first model or,
// against a dump, the subject itself.
class Comparer {
 public:
  struct Side {
    const Session& session;
    const std::vector<Tensor>& inputs;
  };

  Comparer(Side subject, Side trusted, const References& references, PortReferences ports, double tolerance)
      : subject_(subject),
        trusted_(trusted),
        references_(references),
        ports_(std::move(ports)),
        tolerance_(tolerance) {}

  Comparison Compare() {
    pairing_ = PairTensors(subject_.session, subject_.inputs, references_, ports_);
    comparison_.unpaired = pairing_.unpaired;
    comparison_.noise = pairing_.noise;
    comparison_.layers = RankLayers(*subject_.session.model().graph, pairing_);
    MeasurePlainRun();
    std::vector<Cause> causes = FindCauses();
    const Cause* culprit = FindSharedCulprit(causes);
    for (const Cause& cause : causes) {
      comparison_.findings.push_back(Explain(cause, &cause == culprit));
    }
    if (std::ranges::count(comparison_.findings, Severity::kError, &Finding::severity) == 0) ExplainOutput();
    std::ranges::stable_sort(comparison_.findings, {}, &Finding::severity);
    return std::move(comparison_);
  }

 private:
  bool against_dump() const { return &subject_.session == &trusted_.session; }
  bool Harms(const Tensor& output, double error) const {
    return error > (IsFloat(output.element()) ? tolerance_ : 0);
  }

  static const Origin& OriginOf(const Value* value) { return *value->producer()->origins.front(); }

  void MeasurePlainRun() {
    std::unordered_map<const Value*, size_t> places;
    for (const Match& match : pairing_.matches) {
      places[match.value] = comparison_.pairs.size();
      const Origin& origin = OriginOf(match.value);
      comparison_.pairs.push_back({match.value->name.empty() ? origin.name : match.value->name,
                                   match.reference->name, origin.op, match.paired_by, match.distance.error, 0,
                                   match.mismatch});
    }
    const auto measure = [&](const Node& node, int /*depth*/, const auto& /*operands*/, const auto& results) {
      for (size_t i = 0; i < results.size(); ++i) {
        const auto place = places.find(node.result(i));
        if (place == places.end()) continue;
        comparison_.pairs[place->second].total_error =
            MeasureDistance(pairing_.matches[place->second].reference->tensor, results[i]).error;
      }
    };
    outputs_ = subject_.session.Observe(subject_.inputs, measure);
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const std::string& name = subject_.session.model().outputs[i].name;
      const Reference* reference = ports_.outputs[i];
      if (reference == nullptr) {
        comparison_.unpaired_outputs.push_back(name);
        continue;
      }
      const bool fits = reference->tensor.shape() == outputs_[i].shape() || against_dump();
      const double error = fits ? MeasureDistance(reference->tensor, outputs_[i]).error : INFINITY;
      comparison_.outputs.push_back({.name = name, .reference = reference->name, .total_error = error});
      if (!Harms(outputs_[i], error)) continue;
      observed_.harmed.push_back(name);
      if (error <= observed_.error) continue;
      observed_.error = error;
      observed_.output = name;
      worst_output_ = i;
    }
  }

  // A dump without all the outputs may hide the harm.
  bool OutputsMayDiffer() const {
    return !observed_.harmed.empty() || (against_dump() && !comparison_.unpaired_outputs.empty());
  }

  // Makes these errors, and no others, in the trusted side.
  Effect EffectOf(const MatchList& matches) const {
    std::unordered_map<const Value*, const Match*> targets;
    for (const Match* match : matches) {
      if (match->distance.position < 0) return observed_;  // It has another shape.
      targets[against_dump() ? match->value : match->reference->value] = match;
    }
    const auto disturb = [&](const Value* value, Tensor& tensor) {
      const auto target = targets.find(value);
      if (target == targets.end() || tensor.size() != target->second->computed.size()) return;
      const Tensor& reference = target->second->reference->tensor;
      const Tensor& computed = target->second->computed;
      tensor = against_dump() ? AddDifference(tensor, computed, reference)
                              : AddDifference(tensor, reference, computed);
    };
    const Model& model = trusted_.session.model();
    std::vector<Tensor> inputs = WithDefaults(model, trusted_.inputs);
    for (size_t i = 0; i < inputs.size(); ++i) disturb(model.graph->arguments()[i], inputs[i]);
    std::vector<Tensor> outputs;
    try {
      outputs =
          trusted_.session.Observe(inputs, [&](const Node& node, int /*depth*/, const auto&, auto& results) {
            for (size_t i = 0; i < results.size(); ++i) disturb(node.result(i), results[i]);
          });
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kInternal) throw;
      return observed_;
    }
    Effect effect;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Tensor& expected = against_dump() ? outputs_[i] : references_.outputs()[i]->tensor;
      const double error = MeasureDistance(expected, outputs[i]).error;
      if (Harms(expected, error)) effect.harmed.push_back(model.outputs[i].name);
      if (error <= effect.error) continue;
      effect.error = error;
      effect.output = model.outputs[i].name;
    }
    return effect;
  }

  MatchList Mismatches() const {
    MatchList mismatches;
    for (const Match& match : pairing_.matches) {
      if (match.mismatch) mismatches.push_back(&match);
    }
    return mismatches;
  }

  // The largest, in the graph's order.
  std::vector<Cause> FindCauses() const {
    std::vector<Cause> causes;
    for (const Match* match : Mismatches()) {
      const auto same = std::ranges::find_if(causes, [&](const Cause& cause) {
        const Match& first = *cause.matches.front();
        return first.value->producer() == match->value->producer() ||
               (!match->weight.empty() &&
                (first.weight == match->weight || first.own_weight == match->own_weight));
      });
      (same != causes.end() ? *same : causes.emplace_back()).matches.push_back(match);
    }
    std::ranges::stable_sort(causes, std::greater(),
                             [](const Cause& c) { return c.matches.front()->distance.error; });
    causes.resize(std::min(causes.size(), kMostFindings));
    std::ranges::sort(causes, {}, [](const Cause& cause) { return cause.matches.front(); });
    for (Cause& cause : causes) cause.effect = EffectOf(cause.matches);
    return causes;
  }

  // If the mismatches harm an output only together, the one that does most.
  const Cause* FindSharedCulprit(const std::vector<Cause>& causes) const {
    const auto harms_alone = [](const Cause& cause) { return !cause.effect.harmed.empty(); };
    if (causes.size() < 2 || observed_.harmed.empty() || std::ranges::any_of(causes, harms_alone) ||
        EffectOf(Mismatches()).harmed.empty()) {
      return nullptr;
    }
    return &*std::ranges::max_element(causes, {}, [](const Cause& cause) { return cause.effect.error; });
  }

  Finding Explain(const Cause& cause, bool shares_blame) const {
    const Match& match = *cause.matches.front();
    const Tensor& expected = against_dump() ? match.computed : match.reference->tensor;
    const Tensor& actual = against_dump() ? match.reference->tensor : match.computed;
    const bool harms = shares_blame || (OutputsMayDiffer() && !cause.effect.harmed.empty());
    Finding finding{.kind = FindingKind::kMismatch,
                    .severity = harms ? Severity::kError : Severity::kNote,
                    .origin = OriginOf(match.product != nullptr && !against_dump() ? match.product->result()
                                                                                   : match.value)};
    if (const Node* other = match.reference->node(); other != nullptr && finding.origin.source.empty()) {
      finding.origin.source = other->origins.front()->source;
    }
    const std::string op = Printable(finding.origin.op.empty() ? "the weight" : finding.origin.op);
    const std::string subject = against_dump() ? Format("the dump of {} has", op) : Format("{} gives", op);
    const char* truth = against_dump() ? "its operands give" : "the first model has";
    if (const int64_t at = match.distance.position; at >= 0) {
      const double bound = IsFloat(actual.element()) ? pairing_.noise * match.reference->peak : 0;
      finding.index = Unravel(at, match.computed.shape());
      if (!HoldsStrings(actual)) finding.value = actual.FloatAt(at);
      finding.count = CountDifferences(expected, actual, bound);
      finding.total = actual.size();
      const auto spell = [at](const Tensor& tensor) {
        return HoldsStrings(tensor) ? tensor.TextAt(at) : Format("{:.6g}", tensor.FloatAt(at));
      };
      finding.message = Format("{} {} where {} {}", subject, spell(actual), truth, spell(expected));
    } else {
      finding.message = Format("{} {} where {} {}", subject, Describe(actual), truth, Describe(expected));
    }
    if (!match.change.empty()) finding.message += ": " + match.change;

    const Effect& effect = cause.effect;
    finding.effect = effect.error == 0 ? "alone, it changes no output"
                     : std::isinf(effect.error)
                         ? Format("alone, it changes the shape of output {}, or what is finite in it",
                                  Quoted(effect.output))
                         : Format("alone, it puts output {} off by {}", Quoted(effect.output),
                                  ErrorAsPercent(effect.error));
    if (shares_blame) {
      finding.effect += Format("; with the other mismatches, output {} {}", Quoted(observed_.output),
                               DescribeError(outputs_[worst_output_], observed_.error));
    }
    if (harms) finding.outputs = shares_blame ? observed_.harmed : effect.harmed;
    finding.help = HelpFor(match, actual);
    return finding;
  }

  std::string HelpFor(const Match& match, const Tensor& actual) const {
    const bool has_codes =
        match.own_weight != nullptr && match.own_weight->ProducerIf<DequantizeLinear>() != nullptr;
    if ((match.product != nullptr || has_codes) && !against_dump())
      return "if that is too much, leave this layer in float, or give it more bits or finer scales";
    if (match.unpaired_before > 0) {
      return Format("the cause may also lie in the {} before it that could not be paired{}",
                    Counted(match.unpaired_before, "node"), against_dump() ? ": dump their results too" : "");
    }
    if (against_dump()) return "see how the other runtime computes this node, and in which type";
    if (match.value->ProducerIf<DequantizeLinear>() != nullptr) {
      return "if that is too much, calibrate this tensor on data like this, or leave it in float";
    }
    if (match.change.empty() && IsFloat(actual.element()) && ByteWidth(actual.element()) == 2) {
      return "keep this node in float32; `tensorsan check` on the second model tells more";
    }
    return "compare this node's weights and attributes in the two files";
  }

  // For outputs that differ although no node is to blame.
  void ExplainOutput() {
    if (observed_.harmed.empty()) return;
    const Model& model = subject_.session.model();
    const Value* value = model.graph->outputs()[worst_output_];
    // Rounding changes no shape and makes nothing infinite, and an input is not rounded on its way out.
    const bool is_rounding = std::isfinite(observed_.error) && value->producer() != nullptr;
    Finding finding{
        .kind = FindingKind::kMismatch,
        .severity = is_rounding ? Severity::kNote : Severity::kError,
        .origin = value->producer() != nullptr ? OriginOf(value) : Origin{Origin::Kind::kInput, value->name}};
    finding.message = Format("output {} {}", Quoted(observed_.output),
                             DescribeError(outputs_[worst_output_], observed_.error));
    finding.outputs = observed_.harmed;
    finding.effect = is_rounding ? "no node is to blame: rounding adds up along the way" : "";
    finding.help = is_rounding
                       ? "if that is too much, keep the nodes where the total error jumps in a wider type"
                       : "compare the declared outputs, and run `tensorsan check` on each side";
    comparison_.findings.push_back(std::move(finding));
  }

  Side subject_;
  Side trusted_;
  const References& references_;
  PortReferences ports_;
  double tolerance_;
  Pairing pairing_;
  std::vector<Tensor> outputs_;  // Of the subject's plain run.
  Effect observed_;              // How those differ from their references.
  size_t worst_output_ = 0;
  Comparison comparison_;
};

// A model that cannot run has nothing to compare, so its faults are the result.
std::optional<Comparison> FaultsThatStop(const Session& session, const std::vector<Tensor>& inputs) {
  Outcome outcome = session.Run(inputs);
  if (!outcome.outputs.empty()) return std::nullopt;
  for (Finding& finding : outcome.findings) {
    finding.effect =
        Format("it stops the run of {}, so nothing was compared", Printable(session.model().path));
  }
  return Comparison{.findings = std::move(outcome.findings)};
}

const Reference* FirstNamed(const References& references, const std::string& name) {
  const References::List named = references.Named(name);
  return named.empty() ? nullptr : named.front();
}

}  // namespace

std::vector<Tensor> InputsForOther(const Model& first, const std::vector<Tensor>& inputs,
                                   const Model& second) {
  std::vector<Tensor> converted(second.inputs.size());
  for (size_t i = 0; i < converted.size(); ++i) {
    const Port& port = second.inputs[i];
    const std::optional<size_t> partner = PartnerOf(i, second.inputs, first.inputs);
    if (port.default_value && !(partner && inputs[*partner])) continue;
    if (!partner) {
      throw Error(ErrorKind::kInvalid,
                  Format("{} has an input {}, which {} lacks", Printable(second.path), Quoted(port.name),
                         Printable(first.path)),
                  "compare two versions of one model, or give the two in the other order");
    }
    const Port& source = first.inputs[*partner];
    converted[i] = ConformInput(second, port, inputs[*partner] ? inputs[*partner] : source.default_value,
                                Format("the value of {}", Quoted(source.name)));
  }
  return converted;
}

Comparison CompareModels(const Session& first, const Session& second, const std::vector<Tensor>& inputs,
                         double tolerance) {
  // Only between its quantisers does a QLinearConv have a tensor that a float model has too.
  if (std::optional<Model> expanded = WithQLinearExpanded(first.model()))
    return CompareModels(Session(*std::move(expanded), {.threads = first.threads()}), second, inputs,
                         tolerance);
  if (std::optional<Model> expanded = WithQLinearExpanded(second.model()))
    return CompareModels(first, Session(*std::move(expanded), {.threads = second.threads()}), inputs,
                         tolerance);
  const Model& a = first.model();
  const Model& b = second.model();
  const std::vector<Tensor> second_inputs = InputsForOther(a, inputs, b);
  if (auto stopped = FaultsThatStop(first, inputs)) return *std::move(stopped);
  if (auto stopped = FaultsThatStop(second, second_inputs)) return *std::move(stopped);

  const References references(first, inputs);
  const auto partners = [](const std::vector<Port>& own, const std::vector<Port>& others,
                           const References::List& list) {
    References::List found;
    for (size_t i = 0; i < own.size(); ++i) {
      const std::optional<size_t> partner = PartnerOf(i, own, others);
      found.push_back(partner ? list[*partner] : nullptr);
    }
    return found;
  };
  PortReferences ports{partners(b.inputs, a.inputs, references.inputs()),
                       partners(b.outputs, a.outputs, references.outputs())};
  if (std::ranges::count(ports.outputs, nullptr) == std::ssize(ports.outputs)) {
    throw Error(ErrorKind::kInvalid,
                Format("{} and {} have no output in common", Printable(a.path), Printable(b.path)),
                "give the outputs the same names, or the models equally many");
  }
  std::vector<std::string> lost;
  for (size_t i = 0; i < a.outputs.size(); ++i) {
    if (!PartnerOf(i, a.outputs, b.outputs)) lost.push_back(a.outputs[i].name);
  }
  Comparison comparison =
      Comparer({second, second_inputs}, {first, inputs}, references, std::move(ports), tolerance).Compare();
  comparison.unpaired_outputs.insert(comparison.unpaired_outputs.end(), lost.begin(), lost.end());
  return comparison;
}

std::vector<Tensor> InputsInDump(const Model& model, const std::vector<NamedTensor>& dump) {
  const References references(dump);
  std::vector<Tensor> inputs;
  for (const Port& port : model.inputs) {
    const Reference* dumped = FirstNamed(references, port.name);
    if (dumped == nullptr && !port.default_value) return {};
    inputs.push_back(dumped != nullptr ? ConformInput(model, port, dumped->tensor, "the dump") : Tensor());
  }
  return inputs;
}

Comparison CompareWithDump(const Session& session, const std::vector<Tensor>& inputs,
                           const std::vector<NamedTensor>& dump, double tolerance) {
  const Model& model = session.model();
  const References references(dump);
  PortReferences ports;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Reference* dumped = ports.inputs.emplace_back(FirstNamed(references, model.inputs[i].name));
    if (dumped == nullptr || !inputs[i]) continue;
    if (MeasureDistance(inputs[i], dumped->tensor).error > NoiseOf(dumped->tensor.element())) {
      throw Error(ErrorKind::kInvalid,
                  Format("the dump was made with another value of input {}", Quoted(model.inputs[i].name)),
                  "give the inputs that the other runtime had, or leave out -i to use those in the dump");
    }
  }
  for (const Port& output : model.outputs) ports.outputs.push_back(FirstNamed(references, output.name));
  if (auto stopped = FaultsThatStop(session, inputs)) return *std::move(stopped);
  Comparison comparison =
      Comparer({session, inputs}, {session, inputs}, references, std::move(ports), tolerance).Compare();
  if (std::ranges::count(comparison.pairs, PairedBy::kName, &TensorPair::paired_by) == 0 &&
      comparison.outputs.empty()) {
    throw Error(ErrorKind::kInvalid, Format("the dump has no tensor that {} computes", Printable(model.path)),
                "name each array after a node's output, as `tensorsan inspect --ir` lists them");
  }
  return comparison;
}

}  // namespace tensorsan
