#include "session/optimize_verify.h"

#include "compile/executable.h"
#include "session/diff_distance.h"
#include "session/generated_inputs.h"
#include "session/session.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

using InputSet = std::vector<Tensor>;

std::vector<Tensor> RunPlainly(const Session& session, const InputSet& inputs) {
  return session.Observe(inputs, [](const Node&, int, const std::vector<Tensor>&, std::vector<Tensor>&) {});
}

// A second set of sizes shows whether one was wrongly taken for a constant. The model may refuse it.
std::vector<SizeSettings> OtherSizes(const Model& model) {
  SizeSettings all;
  SizeSettings batches;
  for (const auto& [name, size] : ChooseInputSizes(model, {}).sizes) {
    constexpr int64_t kCommonStride = 32;
    all[name] = size == 1 ? 2 : size > kCommonStride ? size - kCommonStride : size + 1;
    batches[name] = size == 1 ? 2 : size;
  }
  return all.empty() ? std::vector<SizeSettings>() : std::vector{all, batches};
}

double ErrorOf(const Tensor& expected, const Tensor& actual) {
  if (!HoldsStrings(expected)) return MeasureDistance(expected, actual).error;
  for (int64_t i = 0; i < expected.size(); ++i) {
    if (StringAt(expected, i) != StringAt(actual, i)) return 1;
  }
  return 0;
}

void Compare(const std::vector<Tensor>& expected, const Session& optimized, const InputSet& inputs,
             double tolerance, Optimization& result) {
  ++result.samples;
  std::vector<Tensor> actual;
  try {
    actual = RunPlainly(optimized, inputs);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kLimit) throw;
    result.mismatch = Format("the new model fails: {}", error.message());
    return;
  }
  for (size_t i = 0; i < expected.size() && result.mismatch.empty(); ++i) {
    const std::string name = Quoted(optimized.model().outputs[i].name);
    if (expected[i].element() != actual[i].element() || expected[i].shape() != actual[i].shape()) {
      result.mismatch =
          Format("output {} was {}, and is now {}", name, Describe(expected[i]), Describe(actual[i]));
      return;
    }
    const double error = ErrorOf(expected[i], actual[i]);
    result.error = std::max(result.error, error);
    if (error > tolerance) {
      result.mismatch = Format("output {} is off by {:.3g} of its largest value, and the tolerance is {:.3g}",
                               name, error, tolerance);
    }
  }
}

struct Trial {
  InputSet inputs;
  std::vector<Tensor> expected;
};

Trial FirstTrial(const Session& original, const InputSet& given) {
  const Model& model = original.model();
  const bool generates = given.empty();
  const InputSet inputs = generates ? GenerateInputs(model) : given;
  try {
    RequireFittingInputs(model, inputs);
  } catch (const Error& error) {
    throw Error(error.kind(), error.message(),
                "give inputs of the sizes that the model has, and that --dim fixes");
  }
  try {
    return {inputs, RunPlainly(original, inputs)};
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    throw Error(ErrorKind::kInvalid,
                Format("{} fails on the {} inputs, so nothing can be verified: {}", Printable(model.path),
                       generates ? "generated" : "given", error.message()),
                generates ? "give inputs that it accepts, with -i" : "`tensorsan check` explains the fault");
  }
}

std::vector<Trial> TrialsOf(const Session& original, const InputSet& given) {
  std::vector<Trial> trials = {FirstTrial(original, given)};
  if (!given.empty()) return trials;
  const auto has_same_shape = [](const Tensor& a, const Tensor& b) { return a.shape() == b.shape(); };
  for (const SizeSettings& sizes : OtherSizes(original.model())) {
    try {
      const InputSet inputs = GenerateInputs(original.model(), sizes);
      if (!std::ranges::equal(trials[0].inputs, inputs, has_same_shape))
        trials.push_back({inputs, RunPlainly(original, inputs)});
      break;
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kInternal) throw;
    }
  }
  return trials;
}

}  // namespace

void VerifyOptimized(Model original, Model optimized, const OptimizeOptions& options, Optimization& result) {
  const SessionOptions plain{.threads = options.threads, .reference = true};
  // One session at a time, since each packs all the weights.
  const std::vector<Trial> trials = TrialsOf(Session(std::move(original), plain), options.inputs);
  const Session after(std::move(optimized), plain);
  for (const Trial& trial : trials) {
    if (result.mismatch.empty()) Compare(trial.expected, after, trial.inputs, options.tolerance, result);
  }
}

}  // namespace tensorsan
