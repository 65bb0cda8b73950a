#include "session/optimize_verify.h"

#include "compile/executable.h"
#include "session/diff_distance.h"
#include "session/generated_inputs.h"
#include "session/session.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

using Sample = std::vector<Tensor>;

std::vector<Tensor> RunPlainly(const Session& session, const Sample& inputs) {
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

void Compare(const std::vector<Tensor>& expected, const Session& optimized, const Sample& inputs,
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

}  // namespace

void VerifyOptimized(Model original, Model optimized, const OptimizeOptions& options, Optimization& result) {
  const SessionOptions plain{.threads = options.threads, .reference = true};
  const Session before(std::move(original), plain);
  const Session after(std::move(optimized), plain);
  const Model& model = before.model();
  const bool generates = options.inputs.empty();
  const Sample first = generates ? GenerateInputs(model) : options.inputs;
  try {
    RequireFittingInputs(model, first);
  } catch (const Error& error) {
    throw Error(error.kind(), error.message(),
                "give inputs of the sizes that the model has, and that --dim fixes");
  }
  std::vector<Tensor> expected;
  try {
    expected = RunPlainly(before, first);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    throw Error(ErrorKind::kInvalid,
                Format("{} fails on the {} inputs, so nothing can be verified: {}", Printable(model.path),
                       generates ? "generated" : "given", error.message()),
                generates ? "give inputs that it accepts, with -i" : "`tensorsan check` explains the fault");
  }
  Compare(expected, after, first, options.tolerance, result);
  if (!generates || !result.mismatch.empty()) return;
  for (const SizeSettings& sizes : OtherSizes(model)) {
    Sample second;
    try {
      second = GenerateInputs(model, sizes);
      expected = RunPlainly(before, second);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::kInternal) throw;
      continue;
    }
    const auto has_same_shape = [](const Tensor& a, const Tensor& b) { return a.shape() == b.shape(); };
    if (!std::ranges::equal(first, second, has_same_shape))
      Compare(expected, after, second, options.tolerance, result);
    return;
  }
}

}  // namespace tensorsan
