#include "session/convert.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "base/float_flags.h"
#include "formats/model_file.h"
#include "formats/onnx/opset.h"
#include "formats/onnx/writer.h"
#include "ir/rewriter.h"
#include "ops/draw_scope.h"
#include "passes/pipeline.h"
#include "precision/half.h"
#include "precision/quantize.h"
#include "session/convert_inputs.h"
#include "session/convert_judge.h"
#include "session/draft.h"
#include "session/generated_inputs.h"
#include "session/samples.h"

namespace tensorsan {
namespace {

constexpr size_t kMostMeasuredSamples = 32;
constexpr size_t kSamplesForEachHeldOut = 4;
constexpr int64_t kOpsetWithChannelScales = 13;
constexpr auto kCalibrations = std::to_array<std::string_view>({"minmax", "percentile", "mse"});

bool IsHalf(std::string_view to) { return to == "fp16" || to == "bf16"; }
bool IsQuantized(std::string_view to) { return to.starts_with("int"); }

[[noreturn]] void Refuse(std::string message, std::string help) {
  throw Error(ErrorKind::kInvalid, std::move(message), std::move(help));
}

const ConvertTarget& CheckOptionsOf(const ConvertOptions& options) {
  const auto target = std::ranges::find(ConvertTargets(), options.to, &ConvertTarget::name);
  if (target == ConvertTargets().end()) {
    Refuse(
        Format("there is no target {}", Quoted(options.to)),
        "choose from " + Join(ConvertTargets(), ", ", [](const ConvertTarget& known) { return known.name; }));
  }
  if (options.calibration && options.to != "int8")
    Refuse("only int8 has a calibration method", "leave it out, or convert to int8");
  if (options.calibration && std::ranges::count(kCalibrations, *options.calibration) == 0) {
    Refuse(Format("there is no calibration method {}", Quoted(*options.calibration)),
           "choose from " + Join(kCalibrations));
  }
  if (options.block_size && options.to != "int4-weights")
    Refuse("only int4-weights has a block size", "leave it out, or convert to int4-weights");
  if (const auto size = options.block_size;
      size && (*size < 16 || *size > 256 || !std::has_single_bit<uint64_t>(*size)))
    Refuse(Format("a block cannot hold {} weights", *size), "choose from 16, 32, 64, 128 and 256");
  if (options.narrow_io && !IsHalf(options.to))
    Refuse("only fp16 and bf16 can have narrow inputs and outputs", "leave that option out");
  if (options.samples.names.empty() && options.to == "int8") {
    Refuse("int8 takes its scales from samples, and scales from generated ones would not suit real data",
           "give a folder of samples (--data), or convert to int8-dynamic, which needs none");
  }
  if (!options.samples.names.empty() && !options.dims.empty())
    Refuse("sizes are set for generated inputs, but real ones are given", "leave out one of the two");
  return *target;
}

SampleSource SamplesFor(const Model& model, const ConvertOptions& options) {
  if (!options.samples.names.empty()) return options.samples;
  return {{"the generated inputs"},
          [inputs = GenerateInputs(model, options.dims)](size_t) { return inputs; }};
}

// Evenly spread, since a folder is often sorted by class or by length.
std::vector<size_t> Spread(size_t count, size_t total) {
  std::vector<size_t> chosen;
  for (size_t i = 1; i <= count; ++i) chosen.push_back(i * total / count - 1);
  return chosen;
}

struct WeightCensus {
  int64_t bytes = 0;
  int64_t floats = 0;
};

WeightCensus CountWeights(const Model& model) {
  WeightCensus census;
  const auto add = [&](const Tensor& tensor) {
    if (!tensor) return;
    census.bytes += static_cast<int64_t>(tensor.byte_size());
    if (tensor.element() == ElementType::kF32) census.floats += tensor.size();
  };
  for (const Port& input : model.inputs) add(input.default_value);
  ForEachGraph(*model.graph, [&](Graph& graph) {
    for (const Node* node : graph.nodes()) {
      if (const auto* constant = node->As<Constant>()) add(constant->value);
    }
  });
  return census;
}

// A node that was folded into another is not what the user looks for.
OriginPtr MainOrigin(const Node& node) {
  const auto twin = std::ranges::find(node.origins, node.op().name(), &Origin::op);
  return twin != node.origins.end() ? *twin : node.origins.front();
}

using Maker = FunctionRef<Model(const Selection&)>;

class Converter {
 public:
  Converter(const Model& model, const std::string& path, const ConvertOptions& options, double tolerance)
      : model_(model),
        options_(options),
        draft_(path),
        workshop_(SamplesFor(model, options), options),
        judge_(model, IsHalf(options.to), workshop_),
        result_{.to = options.to, .tolerance = tolerance, .generated = options.samples.names.empty()} {}

  Conversion Run() {
    ReadAllSamples();
    PartSamples();
    judge_.Prepare(measured_, /*allows_nan=*/options_.to == "onnx");
    result_.weight_bytes_before = CountWeights(model_).bytes;
    if (options_.to != "onnx" && !judge_.saw_an_element()) {
      result_.failure = "every output is empty on the samples that would verify the model";
      result_.remedy = "give samples on which the model has results";
    } else if (IsHalf(options_.to)) {
      ToHalf();
    } else if (IsQuantized(options_.to)) {
      ToIntegers();
    } else {
      const auto copy = [&](const Selection&) { return AsOnnx(); };
      Guard({}, copy, copy);
    }
    if (result_.failure.empty()) result_.files = draft_.Publish(files_);
    return std::move(result_);
  }

 private:
  size_t sample_count() const { return workshop_.samples.names.size(); }

  // A bad sample should not end an hour of work.
  void ReadAllSamples() const {
    for (size_t i = 0; i < sample_count(); ++i) {
      workshop_.Progress("reading samples", i, sample_count());
      RequireFittingInputs(model_, workshop_.samples.read(i));
    }
  }

  void PartSamples() {
    const size_t total = sample_count();
    const bool holds_out = IsQuantized(options_.to) && total > 1;
    const size_t wanted = holds_out ? std::max<size_t>(total / kSamplesForEachHeldOut, 1) : total;
    measured_ = Spread(std::min(wanted, kMostMeasuredSamples), total);
    for (size_t i = 0; holds_out && i < total; ++i) {
      if (!std::ranges::binary_search(measured_, i)) calibrating_.push_back(i);
    }
    result_.held_out = holds_out || options_.to != "int8";
    if (!result_.held_out) calibrating_ = measured_;
    result_.calibration_samples = std::ssize(calibrating_);
    result_.measured_samples = std::ssize(measured_);
  }

  // What is verified is the file, so the writer is checked too.
  double Verify(const Model& model) {
    files_ = WriteOnnxModel(model, draft_.path(), {.compact = true});
    const Model written = ReadModelFile(draft_.path());
    result_.weight_bytes_after = CountWeights(written).bytes;
    latest_ = judge_.Measure(written, measured_, Format("verifying model {}", ++result_.trials));
    if (!best_ || latest_.error <= best_->error) best_ = latest_;
    return latest_.error;
  }

  // Returns the selection that holds, and notes the nodes that it leaves out.
  Selection Guard(const std::vector<const Node*>& candidates, Maker make, Maker make_probe,
                  const std::function<std::vector<std::string>()>& find_weaknesses = {},
                  const std::function<bool()>& made_nothing_narrow = {}) {
    const auto verify = [&](const Selection& selection) -> double {
      const Model model = make(selection);
      // The nodes that go back may take all the others along, to save casts. That is no conversion.
      const bool gave_up = best_ && made_nothing_narrow && made_nothing_narrow();
      return gave_up ? INFINITY : Verify(model);
    };
    std::vector<size_t> probing;
    const auto probe = [&](const Selection& selection) {
      if (probing.empty()) probing = latest_.worst_samples;
      const std::string activity = Format("seeking sensitive nodes with model {}", ++result_.trials);
      return judge_.Measure(make_probe(selection), probing, activity, /*rough=*/true).error;
    };
    const GuardVerdict verdict = GuardAccuracy(candidates.size(), result_.tolerance, verify, probe);
    const Measurement& reported = verdict.holds ? latest_ : *best_;
    result_.error = reported.error;
    result_.outputs = reported.outputs;
    if (!verdict.holds) Fail(candidates.size());

    Selection selection(candidates.size(), true);
    const bool explains = find_weaknesses && verdict.holds && !verdict.reverted.empty();
    const std::vector<std::string> weaknesses =
        explains ? find_weaknesses() : std::vector<std::string>(candidates.size());
    for (const Suspects& suspects : verdict.reverted) {
      std::fill_n(selection.begin() + suspects.first, suspects.count, false);
      KeptWide& kept = result_.kept.emplace_back(KeptWide{KeptWide::Cause::kAccuracy, Blame(suspects)});
      for (size_t i = 0; i < suspects.count; ++i)
        kept.nodes.push_back(MainOrigin(*candidates[suspects.first + i]));
      const std::string& weakness = weaknesses[suspects.first];
      if (suspects.count == 1 && !weakness.empty()) kept.reason += "; " + weakness;
    }
    return selection;
  }

  std::string Blame(const Suspects& suspects) const {
    const std::string alone =
        Format("with only {} in {}", suspects.count == 1 ? "this" : "these", options_.to);
    if (std::isinf(suspects.error))
      return alone + ", an output is not finite, has another shape, or meets a fault";
    return Format("{}, the error is {:.2g}", alone, suspects.error);
  }

  void Fail(size_t candidates) {
    const char* which = candidates > 1 ? "however few nodes are narrow" : "in the new model";
    if (!best_->fault.empty()) {
      result_.failure = Format("{}, {}", which, best_->fault);
      result_.remedy = "`tensorsan check` shows whether the original has this fault too";
      return;
    }
    result_.failure = Format("the error is above the tolerance of {:.3g} {}, and at best {:.3g}",
                             result_.tolerance, which, best_->error);
    result_.remedy = options_.to == "int8"
                         ? "raise the tolerance, give more samples, or convert to int8-dynamic"
                         : "raise the tolerance, or choose a wider type";
  }

  void ToHalf() {
    const HalfOptions options{.to = options_.to == "fp16" ? ElementType::kF16 : ElementType::kBF16,
                              .keep_io_types = !options_.narrow_io,
                              .tolerance = std::min(result_.tolerance, CheckOptions().tolerance)};
    const auto read = [&](size_t sample) {
      workshop_.Progress("measuring ranges", sample, sample_count());
      return workshop_.samples.read(sample);
    };
    const HalfConverter converter(model_, options, sample_count(), read, workshop_.isa, workshop_.context);
    const std::vector<const Node*> candidates = converter.Candidates();
    HalfModel latest;
    const auto make = [&](const Selection& selection, bool saves_casts) {
      std::unordered_set<const Node*> forced;
      for (size_t i = 0; i < candidates.size(); ++i) {
        if (!selection[i]) forced.insert(candidates[i]);
      }
      latest = converter.Convert(forced, saves_casts);
      return std::move(latest.model);
    };
    Guard(
        candidates, [&](const Selection& selection) { return make(selection, true); },
        [&](const Selection& selection) { return make(selection, false); }, {},
        [&] { return latest.wide_nodes == latest.nodes && latest.narrow_weights == 0; });
    if (!result_.failure.empty()) return;
    std::vector<KeptWide> stretches;
    for (WideStretch& stretch : latest.stretches)
      stretches.push_back({KeptWide::Cause::kRange, std::move(stretch.reason), std::move(stretch.nodes)});
    result_.kept.insert(result_.kept.begin(), stretches.begin(), stretches.end());
    for (const Clamp& clamp : latest.clamps)
      result_.clamps.push_back({clamp.origin, clamp.from, clamp.to, clamp.count});
    result_.nodes = latest.nodes;
    result_.narrow_nodes = latest.nodes - latest.wide_nodes;
    result_.weights = latest.weights;
    result_.narrow_weights = latest.narrow_weights;
    result_.casts = latest.casts;
  }

  QuantizeOptions QuantizingOptions() const {
    QuantizeOptions options{options_.to == "int8"           ? Scheme::kStaticInt8
                            : options_.to == "int8-dynamic" ? Scheme::kDynamicInt8
                                                            : Scheme::kInt4Weights};
    if (options_.calibration) {
      options.calibration = static_cast<Calibration>(std::ranges::find(kCalibrations, *options_.calibration) -
                                                     kCalibrations.begin());
    }
    options.block_size = options_.block_size.value_or(options.block_size);
    return options;
  }

  void Watch(const Model& model, const std::vector<size_t>& samples, std::string_view activity,
             const Observer& observer) {
    ExactPlan plan(workshop_.isa);
    for (size_t i = 0; i < samples.size(); ++i) {
      workshop_.Progress(activity, i, samples.size());
      const std::string& name = workshop_.samples.names[samples[i]];
      const std::vector<Tensor> inputs = workshop_.samples.read(samples[i]);
      const DrawScope draws(samples[i]);
      std::vector<Tensor> outputs;
      try {
        outputs = Observe(model, inputs, observer, plan, workshop_.context);
      } catch (const Error& error) {
        throw error.Within(Format("{} itself fails on {}", Printable(model.path), Printable(name)),
                           "`tensorsan check` explains the fault");
      }
      RequireNoNan(model, outputs, name);
    }
  }

  // The reader of another format leaves transposes and arithmetic on weights that no exporter would.
  Model AsOnnx() const {
    constexpr int64_t kWidelyReadOpset = 20;
    Model copy = CopyWithInputs(model_, model_.inputs);
    if (copy.notes.opset == 0 && !copy.format.starts_with("text IR"))
      FaultFlagsOf([&] { Simplify(*copy.graph, {kWidelyReadOpset}); });
    return copy;
  }

  void ToIntegers() {
    workshop_.Progress("simplifying");
    Model simple = CopyWithInputs(model_, model_.inputs);
    simple.notes.opset =
        onnx::ChooseOpset(*simple.graph, std::max(simple.notes.opset, kOpsetWithChannelScales));
    FaultFlagsOf([&] { Simplify(*simple.graph, {simple.notes.opset}); });
    const auto calibrate = [&](std::string_view activity, const Observer& observer) {
      Watch(simple, calibrating_, activity, observer);
      workshop_.Progress("rounding weights");
    };
    const auto held_out = [&](std::string_view activity, const Observer& observer) {
      Watch(simple, measured_, activity, observer);
    };
    const Quantizer quantizer(simple, QuantizingOptions(), calibrate, held_out, workshop_.context);
    const std::vector<const Node*>& candidates = quantizer.candidates();
    if (candidates.empty() && !quantizer.unreached().empty()) {
      result_.failure = Format("the samples cannot verify any branch or loop of {} that has weights",
                               Printable(model_.path));
      result_.remedy = "give several samples that take each branch, since some are held out from calibration";
      return;
    }
    if (candidates.empty()) {
      result_.failure = Format("{} has nothing that {} could shrink", Printable(model_.path), options_.to);
      result_.remedy = Format("it needs a {} with constant float32 weights",
                              options_.to == "int4-weights" ? "MatMul or Gemm" : "MatMul, Gemm or Conv");
      return;
    }
    const auto make = [&](const Selection& narrow) { return quantizer.Quantize(narrow); };
    const Selection selection = Guard(candidates, make, make, [&] { return quantizer.Weaknesses(held_out); });
    for (const auto& [node, by_calibration] : quantizer.unreached()) {
      const char* reason = by_calibration ? "no calibration sample reaches it"
                                          : "no sample that verifies the model reaches it";
      result_.kept.push_back({KeptWide::Cause::kUnreached, reason, {MainOrigin(*node)}});
    }
    result_.nodes = std::ssize(candidates) + std::ssize(quantizer.unreached());
    result_.narrow_nodes = std::ranges::count(selection, true);
    result_.weights = CountWeights(simple).floats;
    result_.narrow_weights = quantizer.NarrowWeights(selection);
  }

  const Model& model_;
  const ConvertOptions& options_;
  const Draft draft_;
  Workshop workshop_;
  Judge judge_;
  Conversion result_;
  std::vector<size_t> calibrating_;
  std::vector<size_t> measured_;
  std::vector<std::string> files_;
  Measurement latest_;
  std::optional<Measurement> best_;
};

}  // namespace

const std::vector<ConvertTarget>& ConvertTargets() {
  static const std::vector<ConvertTarget> targets = {{"onnx", 1e-3},        {"fp16", 0.01},
                                                     {"bf16", 0.05},        {"int8", 0.2},
                                                     {"int8-dynamic", 0.2}, {"int4-weights", 0.5}};
  return targets;
}

Conversion ConvertModel(const Model& model, const std::string& path, const ConvertOptions& options) {
  const ConvertTarget& target = CheckOptionsOf(options);
  RequireWritablePorts(model);
  const double tolerance = options.tolerance.value_or(target.default_tolerance);
  const std::vector<bool> fixed =
      IsQuantized(options.to) ? InputsToFix(model, options.samples) : std::vector<bool>();
  if (std::ranges::count(fixed, true) == 0) return Converter(model, path, options, tolerance).Run();
  ConvertOptions fewer = options;
  fewer.samples = WithoutInputs(options.samples, fixed);
  Conversion result = Converter(WithoutInputs(model, fixed), path, fewer, tolerance).Run();
  for (size_t i = 0; i < fixed.size(); ++i) {
    if (fixed[i]) result.fixed_inputs.push_back(model.inputs[i].name);
  }
  return result;
}

SampleSource SamplesIn(const Model& model, const std::string& folder, std::vector<std::string>& skipped) {
  SampleFolder found = ListSamples(model, folder);
  skipped = std::move(found.skipped);
  SampleSource source;
  for (const Sample& sample : found.samples) source.names.push_back(sample.path);
  source.read = [&model, samples = std::move(found.samples)](size_t i) {
    return ReadSample(model, samples[i]);
  };
  return source;
}

}  // namespace tensorsan
