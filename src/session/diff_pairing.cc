#include "session/diff_pairing.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <set>
#include <utility>

#include "ops/activation.h"
#include "ops/arithmetic.h"
#include "ops/cast.h"
#include "ops/convolution.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/pooling.h"
#include "ops/quantized_products.h"

namespace tensorsan {
namespace {

constexpr int kMostRetries = 32;
constexpr double kNoisePerRounding = 4;  // Operands that differ by less than noise / this count as rounded.

using ValueSet = std::unordered_set<const Value*>;

// What a value carries to the nodes that read it.
struct Lineage {
  const Reference* reference = nullptr;
  bool spoiled = false;  // It differs from its reference, which could not take its place.
  int unpaired = 0;
  std::set<size_t> mismatches;  // Those since the last pair, by their place among the matches.

  // A quantised product since the last pair, and the first model's products that it may stand for.
  const Node* product = nullptr;
  References::List layers;

  // If it is codes, or has only been decoded and moved since: the tensor that was rounded, and the scale.
  const Reference* rounded = nullptr;
  Tensor scale;
};

bool SameSizes(Shape a, Shape b) {
  std::erase(a, 1);
  std::erase(b, 1);
  return a == b;
}

std::string ChangedAttribute(const Op& before, const Op& after) {
  const Attributes first = before.attributes();
  const Attributes second = after.attributes();
  for (const auto& [these, those] : {std::pair(&first, &second), std::pair(&second, &first)}) {
    for (const Attribute& attribute : *these) {
      const auto other = std::ranges::find(*those, attribute.name, &Attribute::name);
      if (other == those->end() || !Identical(attribute.value, other->value)) return attribute.name;
    }
  }
  return {};
}

// The result of a scale or shift that follows a layer in the first model, and not after `value`. An optimiser
// may have folded it into the layer's weights.
const Reference* FoldedInto(const Reference& layer, const Value& value) {
  if (layer.readers.size() != 1 || !value.producer()->IsOneOf<Conv, ConvTranspose, Gemm, MatMul>())
    return nullptr;
  const Reference* next = layer.readers.front();
  const Node& node = *next->node();
  const auto is_alike = [&](const Use& use) {
    return use.user->op() && use.user->op().name() == node.op().name();
  };
  const bool folds = node.IsOneOf<Add, BatchNormalization, Mul>() &&
                     next->tensor.shape() == layer.tensor.shape() &&
                     std::ranges::none_of(value.uses(), is_alike);
  return folds ? next : nullptr;
}

// Whether scaled sums still lack a bias, which a norm that was folded into the layer has left.
bool AwaitsFoldedBias(const Reference& layer, const Value& sums) {
  return layer.readers.size() == 1 && layer.readers.front()->node()->IsOneOf<BatchNormalization, Mul>() &&
         sums.HasOneUse() && sums.uses().front().user->As<Add>() != nullptr;
}

// Whether a node may only scale channels to suit their codes. The weights then make up for it.
bool MaySmooth(const Node& node) {
  if (node.As<Mul>() == nullptr || !node.operand(1)->type.constant) return false;
  return std::ranges::all_of(node.result()->uses(), [](const Use& use) {
    return use.user->IsOneOf<QuantizeLinear, DynamicQuantizeLinear>();
  });
}

bool Clips(const Node& node) { return node.IsOneOf<Relu, Clip>(); }

// A converter lets a quantiser's range stand for a Relu, and gives the Relu's name to the tensor before it.
// The namesakes then lie on either side of the clipping.
bool StraddleAClip(const Reference& namesake, const Value& value) {
  if (namesake.node() == nullptr || Clips(*namesake.node()) == Clips(*value.producer())) return false;
  const Value& unclipped = Clips(*value.producer()) ? *namesake.value : value;
  const auto quantizes = [](const Use& use) { return use.user->As<QuantizeLinear>() != nullptr; };
  return !OnlyRecodes(*unclipped.producer()) && std::ranges::any_of(unclipped.uses(), quantizes);
}

// Whether one of the two is a Relu or a Clip, and the other may have taken its place.
bool MayClipAlike(const Node& a, const Node& b) {
  return (Clips(a) && b.As<DequantizeLinear>() != nullptr) ||
         (Clips(b) && a.As<DequantizeLinear>() != nullptr);
}

// The nodes that read a tensor, also after a clip that a quantiser's range stands for.
References::List ReadersPastClips(const Reference& read) {
  References::List readers = read.source->readers;
  for (const Reference* reader : read.source->readers) {
    if (Clips(*reader->node())) readers.insert(readers.end(), reader->readers.begin(), reader->readers.end());
  }
  return readers;
}

bool MovesOrPicks(const Node& node) {
  const Flow flow = node.op().info().flow;
  return flow == Flow::kMove || flow == Flow::kView || node.As<MaxPool>() != nullptr;
}

// Tiny floats, like integers, are codes that mean nothing without their scale.
bool HoldsReals(const Tensor& tensor) { return IsFloat(tensor.element()) && !IsTiny(tensor.element()); }
bool HoldsCodes(const Tensor& tensor) { return IsInteger(tensor.element()) || IsTiny(tensor.element()); }

// The first model's result for a node that only moves or picks codes.
const Reference* MovedAlike(const Node& node, const Reference* read, const Tensor& result) {
  if (!MovesOrPicks(node) || read == nullptr || !HoldsReals(read->tensor) || !HoldsCodes(result) ||
      node.results().size() > 1) {
    return nullptr;
  }
  for (const Reference* reader : ReadersPastClips(*read)) {
    if (Identical(reader->node()->op(), node.op()) && reader->tensor.shape() == result.shape()) return reader;
  }
  return nullptr;
}

// Those that the quantiser has named it after come first.
References::List ProductsOf(const Node& node, const Reference* read, const Tensor& result) {
  References::List products;
  for (const Reference* reader : read != nullptr ? read->source->readers : References::List()) {
    if (reader->node()->IsOneOf<MatMul, Gemm, Conv>() && reader->tensor.shape() == result.shape())
      products.push_back(reader);
  }
  std::ranges::stable_partition(products, [&](const Reference* product) {
    return node.origins.front()->name.starts_with(product->node()->origins.front()->name);
  });
  return products;
}

bool DecodesWeights(const Node& node) {
  return node.IsOneOf<MatMul, Gemm, Conv>() && node.operand(1)->ProducerIf<DequantizeLinear>() != nullptr;
}

// A quantised model has one mismatch after another, and no wrong pair is that near.
bool IsQuantizationNoise(const Match& match) {
  constexpr double kMostNoise = 0.25;
  const Node& node = *match.value->producer();
  return (match.product != nullptr || DecodesWeights(node) || node.As<DequantizeLinear>() != nullptr) &&
         match.distance.position >= 0 && match.distance.root_mean_square < kMostNoise;
}

class GuidedRun {
 public:
  // Values in `barred` are not paired.
  GuidedRun(const Model& model, const References& references, const PortReferences& ports,
            const ValueSet& barred)
      : references_(references), barred_(barred), view_(*model.graph) {
    pairing_.noise = std::max(view_.noise(), references.noise());
    for (size_t i = 0; i < ports.inputs.size(); ++i) {
      lineages_[model.graph->arguments()[i]].reference = ports.inputs[i];
      taken_.insert(ports.inputs[i]);
    }
    for (size_t i = 0; i < ports.outputs.size(); ++i) {
      if (ports.outputs[i] != nullptr) outputs_[model.graph->outputs()[i]] = ports.outputs[i];
    }
  }

  void See(const Node& node, const std::vector<Tensor>& operands, std::vector<Tensor>& results) {
    if (!view_.Shows(node)) return;
    for (size_t i = 0; i < results.size(); ++i) {
      const Value* value = node.result(i);
      if (node.As<Constant>() != nullptr && !outputs_.contains(value)) continue;
      Lineage lineage = Inherit(node, i);
      const Reference* read = operands.empty() ? nullptr : LineageOf(node.operand(0)).reference;
      if (MultipliesCodes(node)) {
        lineage.product = &node;
        lineage.layers = ProductsOf(node, read, results[i]);
      }
      if (std::optional<Match> match = Find(node, value, operands, results[i], lineage)) {
        Judge(*std::move(match), operands, results[i], lineage);
      } else if (node.As<DynamicQuantizeLinear>() != nullptr) {
        lineage.reference = i == 0 ? read : nullptr;
      } else if (const Reference* moved = MovedAlike(node, read, results[i])) {
        lineage.reference = moved;
      } else if (const Reference* encoded =
                     lineage.reference == nullptr ? EncodedBy(*value, results[i]) : nullptr) {
        lineage.reference = encoded;
      } else if (!OnlyRecodes(node) && !value->type.contents && lineage.product == nullptr) {
        ++lineage.unpaired;
        ++pairing_.unpaired;
      }
      // The same scale again rounds nothing.
      if (node.As<QuantizeLinear>() != nullptr &&
          (lineage.rounded == nullptr || !Identical(lineage.scale, operands[1]))) {
        lineage.rounded = lineage.reference;
        lineage.scale = operands[1];
      }
      lineages_[value] = std::move(lineage);
    }
  }

  Pairing& pairing() { return pairing_; }

 private:
  const Lineage& LineageOf(const Value* value) { return lineages_[view_.Resolve(value)]; }

  Lineage Inherit(const Node& node, size_t result) {
    Values sources = node.operands();
    if (node.regions().size() > 1) {
      sources = {node.operand(0)};
      for (const auto& branch : node.regions()) sources.push_back(branch->outputs()[result]);
    }
    Lineage lineage;
    for (const Value* source : sources) {
      const Lineage& from = LineageOf(source);
      lineage.spoiled |= from.spoiled;
      lineage.unpaired = std::max(lineage.unpaired, from.unpaired);
      lineage.mismatches.insert(from.mismatches.begin(), from.mismatches.end());
      if (from.product != nullptr && node.IsOneOf<Cast, Mul, Add>()) {
        lineage.product = from.product;
        lineage.layers = from.layers;
      }
    }
    if (OnlyRecodes(node)) lineage.reference = LineageOf(node.operand(0)).reference;
    if (!sources.empty() && (OnlyRecodes(node) || MovesOrPicks(node)) && node.As<Concat>() == nullptr) {
      lineage.rounded = LineageOf(sources[0]).rounded;
      lineage.scale = LineageOf(sources[0]).scale;
    }
    return lineage;
  }

  // ONNX Runtime's quantiser names codes after the tensor that they stand for.
  const Reference* EncodedBy(const Value& codes, const Tensor& result) const {
    constexpr std::string_view kSuffix = "_quantized";
    if (!HoldsCodes(result) || !codes.name.ends_with(kSuffix)) return nullptr;
    for (const Reference* reference :
         references_.Named(codes.name.substr(0, codes.name.size() - kSuffix.size()))) {
      if (IsFloat(reference->tensor.element()) && reference->tensor.shape() == result.shape())
        return reference;
    }
    return nullptr;
  }

  double NoiseFor(const Tensor& tensor) const { return IsFloat(tensor.element()) ? pairing_.noise : 0; }

  static bool SameClass(const Reference& reference, const Tensor& tensor) {
    return HoldsReals(reference.tensor) == HoldsReals(tensor);
  }

  static Match Measure(const Value* value, const Reference* reference, PairedBy way, const Tensor& result) {
    const bool fits = SameSizes(reference->tensor.shape(), result.shape());
    const TensorDistance distance = MeasureDistance(reference->tensor, result);
    return {value, reference, way, fits || distance.error == 0 ? distance : TensorDistance{INFINITY}};
  }

  std::optional<Match> Find(const Node& node, const Value* value, const std::vector<Tensor>& operands,
                            const Tensor& result, const Lineage& lineage) {
    if (const auto output = outputs_.find(value); output != outputs_.end()) {
      const bool named = std::ranges::count(references_.Named(value->name), output->second) > 0;
      return Measure(value, output->second, named ? PairedBy::kName : PairedBy::kPosition, result);
    }
    // Sizes are free to differ, where an optimiser lays tensors out anew.
    if (barred_.contains(value) || (value->type.contents && !value->type.constant)) return std::nullopt;

    std::optional<Match> best;
    double best_score = INFINITY;
    for (const auto& [reference, way] : Candidates(node, value, result, lineage)) {
      Match match = Measure(value, reference, way, result);
      if (match.distance.error <= NoiseFor(result)) return match;
      if (way == PairedBy::kStructure && lineage.product == nullptr && MaySmooth(node)) continue;
      const double score = std::min(match.distance.error, 1.0) +
                           (way == PairedBy::kStructure ? OperandGap(node, *reference, operands) : 0);
      if (score < best_score) {
        best = std::move(match);
        best_score = score;
      }
    }
    // A node that has stopped doing anything equals its operand's reference, which is taken.
    std::optional<Match> equal = FindByValue(value, result, /*may_be_taken=*/!best);
    return equal ? equal : best;
  }

  std::vector<std::pair<const Reference*, PairedBy>> Candidates(const Node& node, const Value* value,
                                                                const Tensor& result,
                                                                const Lineage& lineage) {
    std::vector<std::pair<const Reference*, PairedBy>> candidates;
    const auto offer = [&](const Reference* reference, PairedBy way) {
      const bool is_new =
          std::ranges::count(candidates, reference, [](const auto& c) { return c.first; }) == 0;
      if (is_new && SameClass(*reference, result)) candidates.emplace_back(reference, way);
    };
    for (const Reference* reference : references_.Named(value->name)) {
      if (!StraddleAClip(*reference, *value)) offer(reference, PairedBy::kName);
    }
    const bool has_namesake = !candidates.empty();
    // Sums of codes are the product once they are scaled, or once its bias is added too.
    for (const Reference* layer : has_namesake ? References::List() : lineage.layers) {
      const bool has_bias = layer->operands.size() > 2 && lineage.product->operand(5) == nullptr;
      const bool is_whole = has_bias ? node.As<Add>() != nullptr : node.IsOneOf<Mul, MatMulNBits>();
      if (is_whole && !AwaitsFoldedBias(*layer, *value) && !taken_.contains(layer))
        offer(layer, PairedBy::kStructure);
    }

    const size_t position = std::ranges::find(node.results(), value) - node.results().begin();
    const auto is_counterpart = [&](const Reference* reference) {
      const Node& other = *reference->node();
      return other.op().name() == node.op().name() && position < other.results().size() &&
             other.result(position) == reference->value && !taken_.contains(reference);
    };
    if (!has_namesake && !node.origins.empty()) {
      for (const Reference* reference : references_.OfNode(node.origins.front()->name)) {
        // An optimiser that moves a transpose past a node keeps the node's name, but not its result's.
        if (is_counterpart(reference) && !AreReordered(reference->tensor, result, NoiseFor(result)))
          offer(reference, PairedBy::kName);
      }
    }
    for (size_t i = 0; i < node.operands().size(); ++i) {
      const Reference* read = LineageOf(node.operand(i)).reference;
      if (read == nullptr) continue;
      const bool recodes = i == 0 && OnlyRecodes(node);
      if (recodes) offer(read, PairedBy::kStructure);
      for (const Reference* reader : read->source->readers) {
        const bool clips = i == 0 && MayClipAlike(node, *reader->node());
        if ((clips || is_counterpart(reader)) && reader->tensor.shape() == result.shape()) {
          offer(reader, PairedBy::kStructure);
          for (const Reference* end = reader; (end = FoldedInto(*end, *value)) != nullptr;) {
            offer(end, PairedBy::kStructure);
          }
        }
      }
    }
    return candidates;
  }

  // From 0 to 1. It tells apart nodes that differ only in their weights.
  static double OperandGap(const Node& node, const Reference& reference,
                           const std::vector<Tensor>& operands) {
    if (OnlyRecodes(node)) return 0;
    if (reference.node()->op().name() != node.op().name())
      return 0.5;  // Folding has changed the weights anyway.
    if (reference.operands.size() != operands.size()) return 1;
    double sum = 0;
    for (size_t i = 0; i < operands.size(); ++i)
      sum += std::min(OperandError(reference.operands[i], operands[i]), 1.0);
    return sum / operands.size();
  }

  static double OperandError(const Tensor& expected, const Tensor& actual) {
    if (!expected || !actual) return !expected && !actual ? 0 : INFINITY;
    return MeasureDistance(expected, actual).error;
  }

  std::optional<Match> FindByValue(const Value* value, const Tensor& result, bool may_be_taken) const {
    std::optional<Match> best;
    for (const Reference* reference : references_.OfSize(result.size())) {
      if (!SameClass(*reference, result) || (!may_be_taken && taken_.contains(reference)) ||
          !MayBeWithin(reference->tensor, result, NoiseFor(result) * reference->peak)) {
        continue;
      }
      const TensorDistance distance = MeasureDistance(reference->tensor, result);
      if (distance.error > NoiseFor(result) || (best && distance.error >= best->distance.error)) continue;
      best = {value, reference, PairedBy::kValue, distance};
      if (distance.error == 0) break;
    }
    return best;
  }

  // Notes what sets a node apart from its reference's. Returns false if it is the same computation on rounded
  // operands, whose error, however large, is rounding that the node magnifies.
  bool FindChange(Match& match, const std::vector<Tensor>& operands) const {
    const Reference& reference = *match.reference;
    const Node& node = *match.value->producer();
    const Node* other = reference.node();
    if (other == nullptr || OnlyRecodes(node) || !node.regions().empty()) return true;
    // Where the data is scaled to suit its codes, the weights differ by far more than their rounding.
    const bool is_smoothed = match.unpaired_before > 0 && DecodesWeights(node) && !DecodesWeights(*other);
    if (is_smoothed) match.product = &node;
    if (match.product != nullptr && !MultipliesCodes(*other)) {
      match.change = "it is quantised";
      return true;
    }
    if (other->op().name() != node.op().name()) {
      match.change = Format("the first model has {} here", other->op().name());
      return true;
    }
    if (const std::string name = ChangedAttribute(other->op(), node.op()); !name.empty()) {
      match.change = Format("its attribute {} has changed", Quoted(name));
      return true;
    }
    if (reference.operands.size() != operands.size()) return true;
    bool changed = false;
    for (size_t i = 0; i < operands.size(); ++i) {
      const double error = OperandError(reference.operands[i], operands[i]);
      if (error <= NoiseFor(operands[i]) / kNoisePerRounding) continue;
      changed = true;
      if (reference.weights[i].empty() || !match.weight.empty()) continue;
      match.weight = reference.weights[i];
      match.own_weight = view_.Resolve(node.operand(i));
      match.change = Format("the weight {} has changed", Quoted(match.weight));
      if (std::isfinite(error)) match.change += Format(", by {}", ErrorAsPercent(error));
    }
    return changed;
  }

  void Judge(Match match, const std::vector<Tensor>& operands, Tensor& result, Lineage& lineage) {
    const Tensor& expected = match.reference->tensor;
    const bool differs = match.distance.error > NoiseFor(result);
    match.product = std::exchange(lineage.product, nullptr);
    const References::List layers = std::exchange(lineage.layers, {});
    if (!layers.empty() && std::ranges::count(layers, match.reference) == 0) match.layer = layers.front();
    if (match.value->ProducerIf<DequantizeLinear>() != nullptr) match.layer = lineage.rounded;
    match.unpaired_before = lineage.unpaired;
    // A likeness of values may be chance, so it changes nothing.
    Tensor replacement = result;
    if (match.paired_by != PairedBy::kValue && SameSizes(expected.shape(), result.shape())) {
      replacement = InPlaceOf(expected, result);
    }
    const bool spoiled = differs && (!SameSizes(expected.shape(), result.shape()) ||
                                     MeasureDistance(expected, replacement).error > NoiseFor(result));
    match.mismatch = differs && !lineage.spoiled &&
                     (FindChange(match, operands) || spoiled || std::isinf(match.distance.error));
    if (match.mismatch) {
      match.computed = result;
      for (const size_t earlier : lineage.mismatches) pairing_.matches[earlier].upsets_next = true;
      lineage.mismatches = {pairing_.matches.size()};
    } else if (!OnlyRecodes(*match.value->producer()) && !(lineage.spoiled && differs)) {
      for (const size_t earlier : lineage.mismatches) {
        Match& suspect = pairing_.matches[earlier];
        suspect.only_layout |= suspect.distance.position < 0 && IsFloat(result.element());
      }
      lineage.mismatches.clear();
    } else if (differs && !spoiled) {
      // Later pairs agree only because the reference goes in here, and no layout changes a tensor's size.
      std::erase_if(lineage.mismatches, [&](size_t earlier) {
        const Match& suspect = pairing_.matches[earlier];
        return suspect.computed.size() != suspect.reference->tensor.size();
      });
    }
    if (differs && lineage.spoiled) match.distance = {};  // Nothing tells its own share.
    lineage.reference = match.reference;
    lineage.spoiled = spoiled;
    lineage.unpaired = 0;
    if (match.paired_by != PairedBy::kValue) taken_.insert(match.reference);
    result = std::move(replacement);
    pairing_.matches.push_back(std::move(match));
  }

  const References& references_;
  const ValueSet& barred_;
  FlatView view_;
  std::unordered_map<const Value*, const Reference*> outputs_;
  std::unordered_map<const Value*, Lineage> lineages_;
  std::unordered_set<const Reference*> taken_;
  Pairing pairing_;
};

int64_t CountMismatches(const Pairing& pairing) {
  return std::ranges::count(pairing.matches, true, &Match::mismatch);
}

// A mismatch that has only lost its partner is not cured.
int64_t CountOrphans(const Pairing& before, const Pairing& after, const Value* dissolved) {
  ValueSet paired = {dissolved};
  for (const Match& match : after.matches) paired.insert(match.value);
  return std::ranges::count_if(
      before.matches, [&](const Match& match) { return match.mismatch && !paired.contains(match.value); });
}

}  // namespace

Pairing PairTensors(const Session& session, const std::vector<Tensor>& inputs, const References& references,
                    const PortReferences& ports) {
  ValueSet barred;
  // A reference that does not belong where it is put may stop the run. The last mismatch is then the suspect.
  const auto run = [&] {
    while (true) {
      GuidedRun guided(session.model(), references, ports, barred);
      try {
        session.Observe(inputs, [&](const Node& node, int /*depth*/, const auto& operands, auto& results) {
          guided.See(node, operands, results);
        });
        const size_t barred_before = barred.size();
        for (const Match& match : guided.pairing().matches) {
          if (match.only_layout) barred.insert(match.value);
        }
        if (barred.size() == barred_before) return std::move(guided.pairing());
      } catch (const Error& error) {
        const std::vector<Match>& matches = guided.pairing().matches;
        const auto last =
            std::find_if(matches.rbegin(), matches.rend(), [](const Match& m) { return m.mismatch; });
        if (error.kind() == ErrorKind::kInternal || last == matches.rend() ||
            !barred.insert(last->value).second)
          throw;
      }
    }
  };

  // Two tensors may share a name or a place, and mean different things. Such a pair makes a second mismatch
  // after it, and both go when it is dissolved. A true mismatch only moves on to the next pair.
  Pairing pairing = run();
  ValueSet tried;
  for (int retry = 0; retry < kMostRetries; ++retry) {
    const auto suspect = std::ranges::find_if(pairing.matches, [&](const Match& match) {
      return match.upsets_next && !IsQuantizationNoise(match) && !tried.contains(match.value);
    });
    if (suspect == pairing.matches.end()) break;
    const Value* value = suspect->value;
    tried.insert(value);
    barred.insert(value);
    Pairing without = run();
    if (CountMismatches(without) + CountOrphans(pairing, without, value) + 2 <= CountMismatches(pairing)) {
      pairing = std::move(without);
    } else {
      barred.erase(value);
    }
  }
  return pairing;
}

}  // namespace tensorsan
