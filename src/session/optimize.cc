#include "session/optimize.h"

#include <algorithm>

#include "base/float_flags.h"
#include "formats/model_file.h"
#include "formats/onnx/opset.h"
#include "formats/onnx/writer.h"
#include "passes/pipeline.h"
#include "session/draft.h"
#include "session/optimize_verify.h"

namespace tensorsan {
namespace {

void RequireKnownPasses(const std::vector<std::string>& names) {
  const std::vector<std::string_view> known = SimplifyingPassNames();
  for (const std::string& name : names) {
    if (std::ranges::count(known, name) > 0) continue;
    throw Error(ErrorKind::kInvalid, Format("the optimiser has no pass {}", Quoted(name)),
                Format("choose from {}", Join(known, ", ")));
  }
}

// A declared size that has become known is stated as a number.
void RefineOutputs(Model& model) {
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    std::optional<Dims>& declared = model.outputs[i].declared.shape;
    const std::optional<Dims>& inferred = model.graph->outputs()[i]->type.shape;
    if (!declared || !inferred || declared->size() != inferred->size()) continue;
    for (size_t axis = 0; axis < declared->size(); ++axis) {
      if ((*inferred)[axis].is_constant()) (*declared)[axis] = (*inferred)[axis];
    }
  }
}

ModelCensus CensusOf(const Model& model) {
  ModelSummary summary = Summarize(model);
  ModelCensus census{.operators = std::move(summary.operators),
                     .weight_bytes = summary.parameter_bytes,
                     .opset = model.notes.opset};
  for (const auto& [op, count] : census.operators) census.nodes += count;
  return census;
}

}  // namespace

Optimization OptimizeModel(const Model& model, const std::string& path, const OptimizeOptions& options) {
  RequireKnownPasses(options.disabled_passes);
  RequireKnownPasses(options.print_after);
  RequireWritablePorts(model);
  const std::vector<Port> inputs = InputsWithSizes(model, options.dims);
  const Draft draft(path);

  Model simple = CopyWithInputs(model, inputs);
  const auto print = [&](const Pass& pass) {
    if (options.print && std::ranges::count(options.print_after, pass.name) > 0)
      options.print(pass.name, *simple.graph);
  };
  const int64_t opset = onnx::ChooseOpset(*simple.graph, model.notes.opset);
  FaultFlagsOf([&] { Simplify(*simple.graph, {opset, options.disabled_passes, print}); });
  RefineOutputs(simple);
  const std::vector<std::string> files = WriteOnnxModel(simple, draft.path(), {.compact = true});
  simple = {};

  // What is verified is the file, so the writer is checked too.
  Model written = ReadModelFile(draft.path());
  Optimization result{.before = CensusOf(model), .after = CensusOf(written)};
  VerifyOptimized(CopyWithInputs(model, inputs), std::move(written), options, result);
  if (result.mismatch.empty()) result.files = draft.Publish(files);
  return result;
}

}  // namespace tensorsan
