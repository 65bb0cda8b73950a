#include "compile/executable.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "ir/builder.h"

namespace tensorsan {
namespace {

// Each packs the weights again. Past these, runs share a program that takes every default as an argument.
constexpr size_t kMostPrograms = 6;

TensorType AssumedType(TensorType declared, bool names_hold) {
  if (!declared.shape) return declared;
  for (Dim& size : *declared.shape) {
    if (!size.is_constant() && !(names_hold && size.symbol())) size = Dim::Unknown();
  }
  return declared;
}

bool Fits(const Tensor& tensor, const TensorType& declared) {
  if (tensor.element() != declared.element) return false;
  return !declared.shape ||
         std::ranges::equal(tensor.shape(), declared.dims(), [](int64_t size, const Dim& stated) {
           return !stated.is_constant() || stated.constant() == size;
         });
}

class HostProgram final : public Runnable {
 public:
  HostProgram(std::unique_ptr<Graph> graph, kernels::Isa isa)
      : program_(std::move(graph), isa, Fidelity::kFast) {}

  const Graph& graph() const override { return program_.graph(); }
  std::vector<Tensor> Run(const std::vector<Tensor>& arguments, RunContext& context) const override {
    return program_.Run(arguments, context);
  }

 private:
  Program program_;
};

}  // namespace

Executable::Executable(const Model& model, kernels::Isa isa, Backend* backend)
    : model_(model), isa_(isa), backend_(backend) {
  Assumptions usual;
  std::set<std::string_view> state;
  for (const Port& output : model.outputs) {
    if (!output.feeds.empty()) state.insert(output.feeds);
  }
  for (size_t input = 0; input < model.inputs.size(); ++input) {
    const TensorType& declared = model.inputs[input].declared;
    // A program for the first run alone would hold a second copy of the weights, out of a backend's budget.
    const bool always_given = backend != nullptr && state.contains(model.inputs[input].name);
    if (always_given) always_given_.push_back(input);
    usual.given.push_back(always_given || !model.inputs[input].default_value);
    for (size_t axis = 0; declared.shape && axis < declared.dims().size(); ++axis) {
      if (const auto name = declared.dims()[axis].symbol())
        axes_by_name_[std::string(*name)].push_back({input, axis});
    }
  }
  has_defaults_ = std::ranges::count(usual.given, false) > 0;
  usual_ = &ProgramFor(usual);
}

bool Executable::NamesHold(const std::vector<Tensor>& inputs) const {
  for (const auto& [name, axes] : axes_by_name_) {
    std::optional<int64_t> size;
    for (const auto [input, axis] : axes) {
      if (!inputs[input]) continue;
      if (size && size != inputs[input].shape()[axis]) return false;
      size = inputs[input].shape()[axis];
    }
  }
  return true;
}

const Runnable& Executable::ProgramFor(const Assumptions& assumptions) {
  const std::lock_guard lock(mutex_);
  std::unique_ptr<Runnable>& program = programs_[assumptions];
  if (program != nullptr) return *program;
  auto graph = std::make_unique<Graph>();
  Values arguments;
  std::vector<Port> inputs;
  for (size_t i = 0; i < model_.inputs.size(); ++i) {
    const Port& port = model_.inputs[i];
    if (assumptions.given[i]) {
      arguments.push_back(graph->AddArgument(port.name, AssumedType(port.declared, assumptions.names_hold)));
      inputs.push_back({.name = port.name, .declared = arguments.back()->type, .container = port.container});
      continue;
    }
    Builder builder(*graph, {std::make_shared<Origin>(Origin{Origin::Kind::kWeight, port.name})});
    arguments.push_back(builder.MakeConstant(port.default_value));
    arguments.back()->name = port.name;
  }
  graph->SetOutputs(graph->InsertBody(nullptr, *model_.graph, arguments));
  if (backend_ == nullptr) {
    program = std::make_unique<HostProgram>(std::move(graph), isa_);
  } else {
    program = backend_->Compile({.path = model_.path,
                                 .inputs = std::move(inputs),
                                 .outputs = model_.outputs,
                                 .graph = std::move(graph)},
                                isa_);
  }
  return *program;
}

std::vector<Tensor> Executable::Run(const std::vector<Tensor>& inputs, RunContext& context) {
  const auto takes_default = [&](size_t input) {
    return !inputs[input] && model_.inputs[input].default_value;
  };
  const auto run_with_defaults = [&](const auto& positions) {
    std::vector<Tensor> filled = inputs;
    for (const size_t input : positions) {
      if (takes_default(input)) filled[input] = model_.inputs[input].default_value;
    }
    return Run(filled, context);
  };
  if (std::ranges::any_of(always_given_, takes_default)) return run_with_defaults(always_given_);
  const bool names_hold = NamesHold(inputs);
  if (names_hold && !has_defaults_) return usual_->Run(inputs, context);
  Assumptions assumptions{.names_hold = names_hold};
  std::vector<Tensor> arguments;
  for (const Tensor& input : inputs) {
    assumptions.given.push_back(static_cast<bool>(input));
    if (input) arguments.push_back(input);
  }
  const auto has_room = [&] {
    const std::lock_guard lock(mutex_);
    return programs_.size() < kMostPrograms || programs_.contains(assumptions);
  };
  if (arguments.size() < inputs.size() && !has_room())
    return run_with_defaults(std::views::iota(size_t{0}, inputs.size()));
  return ProgramFor(assumptions).Run(arguments, context);
}

void RequireFittingInputs(const Model& model, const std::vector<Tensor>& inputs) {
  Require(inputs.size() == model.inputs.size(), "the model has {} inputs, not {}", model.inputs.size(),
          inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = model.inputs[i];
    if (inputs[i] ? Fits(inputs[i], port.declared) : static_cast<bool>(port.default_value)) continue;
    Fail(ErrorKind::kInvalid, "input {} must be {}, but is {}", Quoted(port.name),
         Printable(Describe(port.declared)), inputs[i] ? Describe(inputs[i]) : "missing");
  }
}

}  // namespace tensorsan
