#include "session/convert_inputs.h"

#include <algorithm>

#include "ir/inference.h"
#include "ir/rewriter.h"
#include "ops/convolution.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/movement.h"

namespace tensorsan {
namespace {

bool IsReadAsWeights(const Value* value) {
  return std::ranges::any_of(value->uses(), [](const Use& use) {
    if (!use.user->op()) return false;
    if (use.user->As<Transpose>() != nullptr) return IsReadAsWeights(use.user->result());
    return use.operand == 0 ? use.user->As<Gather>() != nullptr
                            : use.operand == 1 && use.user->IsOneOf<MatMul, Gemm, Conv>();
  });
}

bool HasWeightsAmong(const Model& model, const std::vector<bool>& chosen) {
  for (size_t i = 0; i < chosen.size(); ++i) {
    const Tensor& tensor = model.inputs[i].default_value;
    if (chosen[i] && tensor.element() == ElementType::kF32 && IsReadAsWeights(model.graph->arguments()[i]))
      return true;
  }
  return false;
}

}  // namespace

std::vector<bool> InputsToFix(const Model& model, const SampleSource& samples) {
  std::vector<bool> fixed;
  for (const Port& input : model.inputs) fixed.push_back(static_cast<bool>(input.default_value));
  for (const Port& output : model.outputs) {
    const auto state = std::ranges::find(model.inputs, output.feeds, &Port::name);
    if (!output.feeds.empty() && state != model.inputs.end()) fixed[state - model.inputs.begin()] = false;
  }
  for (size_t sample = 0; sample < samples.names.size() && HasWeightsAmong(model, fixed); ++sample) {
    const std::vector<Tensor> given = samples.read(sample);
    for (size_t i = 0; i < fixed.size(); ++i) fixed[i] = fixed[i] && !given[i];
  }
  return HasWeightsAmong(model, fixed) ? fixed : std::vector<bool>(fixed.size());
}

Model WithoutInputs(const Model& model, const std::vector<bool>& fixed) {
  Model copy{model.path, model.format, model.producer, {}, model.outputs, std::make_unique<Graph>(),
             model.notes};
  Values arguments;
  for (size_t i = 0; i < fixed.size(); ++i) {
    const Port& input = model.inputs[i];
    if (fixed[i]) {
      Builder builder(*copy.graph, {std::make_shared<Origin>(Origin{Origin::Kind::kWeight, input.name})});
      arguments.emplace_back(builder.MakeConstant(input.default_value))->name = input.name;
    } else {
      arguments.push_back(copy.graph->AddArgument(input.name, model.graph->arguments()[i]->type));
      copy.inputs.push_back(input);
    }
  }
  copy.graph->SetOutputs(copy.graph->InsertBody(nullptr, *model.graph, arguments));
  InferTypes(*copy.graph);
  return copy;
}

SampleSource WithoutInputs(const SampleSource& samples, const std::vector<bool>& fixed) {
  const auto read = [read_all = samples.read, fixed](size_t sample) {
    const std::vector<Tensor> all = read_all(sample);
    std::vector<Tensor> rest;
    for (size_t i = 0; i < all.size(); ++i) {
      if (!fixed[i]) rest.push_back(all[i]);
    }
    return rest;
  };
  return {samples.names, read};
}

}  // namespace tensorsan
