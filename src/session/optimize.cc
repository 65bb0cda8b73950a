#include "session/optimize.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/float_flags.h"
#include "formats/model_file.h"
#include "formats/onnx/opset.h"
#include "formats/onnx/writer.h"
#include "ir/inference.h"
#include "passes/pipeline.h"
#include "session/optimize_verify.h"

namespace tensorsan {
namespace {

namespace fs = std::filesystem;

// A folder beside the target, in which the new files wait until they are verified.
class Draft {
 public:
  explicit Draft(const std::string& target) : target_(target) {
    std::error_code error;
    if (!target_.has_filename() || fs::is_directory(target_, error))
      Refuse("it is a folder", "add a name for the file");
    if (fs::is_other(target_, error)) Refuse("it is not a regular file", "give the name of a file");
    std::string pattern = target_.parent_path() / ".tensorsan-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) {
      Refuse(std::generic_category().message(errno),
             "choose a folder that exists, and that you may write to");
    }
    folder_ = pattern;
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }

  std::string path() const { return folder_ / target_.filename(); }

  // The model goes last, so that it never lacks its weights.
  std::vector<std::string> Publish(std::vector<std::string> files) const {
    for (auto file = files.rbegin(); file != files.rend(); ++file) {
      const fs::path place = target_.parent_path() / fs::path(*file).filename();
      std::error_code error;
      fs::rename(*file, place, error);
      if (error) Refuse(error.message(), "choose another name");
      *file = place;
    }
    return files;
  }

 private:
  [[noreturn]] void Refuse(std::string_view cause, std::string help) const {
    throw Error(ErrorKind::kInvalid, Format("cannot write {}: {}", Printable(target_.string()), cause),
                std::move(help));
  }

  fs::path target_;
  fs::path folder_;
};

void RequireKnownPasses(const std::vector<std::string>& names) {
  const std::vector<std::string_view> known = SimplifyingPassNames();
  for (const std::string& name : names) {
    if (std::ranges::count(known, name) > 0) continue;
    throw Error(ErrorKind::kInvalid, Format("the optimiser has no pass {}", Quoted(name)),
                Format("choose from {}", Join(known, ", ")));
  }
}

// A file's names for sizes can lie, and the new file has no way to check them. So each open axis is taken to
// have a size of its own.
Model CopyWithInputs(const Model& model, std::vector<Port> inputs) {
  Model copy{model.path,    model.format,         model.producer, std::move(inputs),
             model.outputs, model.graph->Clone(), model.notes};
  for (size_t i = 0; i < copy.inputs.size(); ++i) {
    TensorType& type = copy.graph->arguments()[i]->type = copy.inputs[i].declared;
    for (int64_t axis = 0; type.shape && axis < type.rank(); ++axis) {
      if (!type.dim(axis).is_constant()) (*type.shape)[axis] = Dim::Unknown();
    }
  }
  InferTypes(*copy.graph);
  return copy;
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
  const std::vector<Port> inputs = InputsWithSizes(model, options.dims);
  const Draft draft(path);

  Model simple = CopyWithInputs(model, inputs);
  const auto print = [&](const Pass& pass) {
    if (options.print && std::ranges::count(options.print_after, pass.name) > 0)
      options.print(pass.name, *simple.graph);
  };
  const int64_t opset = onnx::ChooseOpset(*model.graph, model.notes.opset);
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
