#include "session/tape.h"

#include <algorithm>
#include <atomic>
#include <unordered_set>

#include "gradient/activity.h"
#include "ops/arithmetic.h"
#include "ops/evaluator.h"
#include "tensor/cache.h"
#include "tensor/convert.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

bool HasGradient(ElementType element) { return IsFloat(element) && ByteWidth(element) > 1; }

void RequireStateless(const Model& model) {
  const auto state =
      std::ranges::find_if(model.outputs, [](const Port& port) { return !port.feeds.empty(); });
  if (state == model.outputs.end()) return;
  throw Error(ErrorKind::kUnsupported,
              Format("{} keeps {} from one run to the next, which a tape cannot follow",
                     Printable(model.path), Quoted(state->feeds)),
              "convert the model to ONNX, where its state is an input and an output");
}

}  // namespace

// One question, to the tape as it was when it was asked.
class Tape::Sweep {
 public:
  Sweep(const Tape& tape, const std::vector<Key>& sources)
      : sources_(sources.begin(), sources.end()), varying_(sources_) {
    const std::lock_guard lock(tape.mutex_);
    followed_ = tape.followed_;
    for (const auto& step : tape.steps_) {
      bool matters = !VaryingInputs(*step).empty();
      if (matters) varying_.insert(step->output_keys.begin(), step->output_keys.end());
      for (size_t i = 0; i < step->output_keys.size(); ++i) {
        for (const Key key : MadeFromSource(*step, i)) {
          varying_.insert(key);
          matters = true;
        }
      }
      if (matters) steps_.push_back(step);
    }
  }

  void RequireFollowed(Key key, std::string_view role, size_t position) const {
    if (followed_.contains(key)) return;
    throw Error(
        ErrorKind::kInvalid,
        Format("{} {} is neither watched nor a float output of a run that depends on a watched tensor", role,
               position),
        "watch the sources before the runs, and use the very tensors that the tape's runs give");
  }

  void Seed(const Target& target, size_t position) {
    RequireFollowed(target.key, "target", position);
    const auto& [element, shape] = followed_.at(target.key);
    const Tensor& given = target.cotangent;
    if (given && (given.shape() != shape || HoldsStrings(given))) {
      throw Error(ErrorKind::kInvalid, Format("cotangent {} is {}", position, Describe(given)),
                  Format("give numbers in the shape of its target, {}", ToString(shape)));
    }
    Add(target.key, given ? Dense(given) : Tensor::Filled(element, shape, 1));
  }

  void GoBack(const RunOptions& options) {
    for (; !steps_.empty(); steps_.pop_back()) {
      const Step& step = *steps_.back();
      std::vector<Tensor> cotangents;
      for (const Key key : step.output_keys) cotangents.push_back(GradientOf(key));
      if (std::ranges::none_of(cotangents, &Tensor::operator bool)) continue;
      std::vector<size_t> wanted = VaryingInputs(step);
      for (size_t i = 0; i < cotangents.size(); ++i) {
        if (std::ranges::any_of(MadeFromSource(step, i), [&](Key key) { return gradients_.contains(key); }))
          wanted.push_back(step.inputs.size() + i);
      }
      if (wanted.empty()) continue;
      const std::vector<Tensor> gradients =
          step.session->PullBack(step.inputs, step.run, cotangents, wanted, options);
      for (size_t i = 0; i < wanted.size(); ++i) {
        const Model& model = step.session->model();
        if (wanted[i] >= step.inputs.size()) {
          const Key key = step.output_keys[wanted[i] - step.inputs.size()];
          gradients_.erase(key);  // The new gradient includes it.
          Add(key, gradients[i]);
          continue;
        }
        if (gradients[i].shape() != step.inputs[wanted[i]].shape()) {
          throw Error(ErrorKind::kInvalid,
                      Format("input {} of {} does not have the sizes that its names promise",
                             Quoted(model.inputs[wanted[i]].name), Printable(model.path)),
                      "give equal sizes to the axes of one name");
        }
        Add(step.input_keys[wanted[i]], gradients[i]);
      }
    }
  }

  // Absent if nothing has reached it.
  Tensor GradientOf(Key key) const {
    const auto found = gradients_.find(key);
    return found != gradients_.end() ? found->second : Tensor();
  }

 private:
  std::vector<size_t> VaryingInputs(const Step& step) const {
    std::vector<size_t> positions;
    for (size_t i = 0; i < step.input_keys.size(); ++i) {
      if (step.input_keys[i] != 0 && varying_.contains(step.input_keys[i])) positions.push_back(i);
    }
    return positions;
  }

  // If this output is a source, the other outputs that the model computes from it.
  std::vector<Key> MadeFromSource(const Step& step, size_t output) const {
    if (!sources_.contains(step.output_keys[output])) return {};
    const Graph& graph = *step.session->model().graph;
    const std::vector<bool> active = ActiveValues(graph, {graph.outputs()[output]});
    std::vector<Key> keys;
    for (size_t i = 0; i < step.output_keys.size(); ++i) {
      if (i != output && step.output_keys[i] != 0 && active[graph.outputs()[i]->id()])
        keys.push_back(step.output_keys[i]);
    }
    return keys;
  }

  void Add(Key key, const Tensor& part) {
    const auto& [element, shape] = followed_.at(key);
    Require(part.size() == ElementCount(shape), "a watched tensor has changed its size");
    Tensor& sum = gradients_[key];
    const std::vector<Tensor> terms = {sum, Convert(part, element).Reshaped(shape)};
    sum = sum ? EvaluateOp(tensorsan::Add{}, terms, 1)[0] : terms[1];
  }

  std::unordered_set<Key> sources_;
  std::unordered_set<Key> varying_;  // The sources, and what depends on them.
  std::unordered_map<Key, Followed> followed_;
  std::vector<std::shared_ptr<const Step>> steps_;
  std::unordered_map<Key, Tensor> gradients_;
};

Tape::Key Tape::NewKey() {
  static std::atomic<Key> last = 0;
  return ++last;
}

void Tape::Watch(Key key, const Tensor& tensor) {
  if (!HasGradient(tensor.element())) {
    throw Error(ErrorKind::kInvalid, Format("a tensor of {} has no gradient", tensor.element()),
                "watch floats of 16 bits or more");
  }
  const std::lock_guard lock(mutex_);
  followed_.try_emplace(key, Followed{tensor.element(), tensor.shape()});
}

std::vector<Tape::Key> Tape::Record(const std::shared_ptr<const Session>& session,
                                    const std::vector<Tensor>& inputs, const std::vector<Key>& keys,
                                    const Outcome& outcome) {
  Step step{session, outcome.run, {}, keys, std::vector<Key>(outcome.outputs.size())};
  const std::lock_guard lock(mutex_);
  for (size_t i = 0; i < keys.size(); ++i) {
    if (!followed_.contains(keys[i]) || !HasGradient(inputs[i].element())) step.input_keys[i] = 0;
  }
  if (std::ranges::count(step.input_keys, 0) == std::ssize(keys)) return step.output_keys;
  RequireStateless(session->model());
  for (const Tensor& input : inputs) {
    step.inputs.push_back(!input ? input : HoldsStrings(input) ? OwningStrings(input) : Dense(input).Clone());
  }
  for (size_t i = 0; i < outcome.outputs.size(); ++i) {
    const Tensor& output = outcome.outputs[i];
    if (!HasGradient(output.element())) continue;
    step.output_keys[i] = NewKey();
    followed_[step.output_keys[i]] = {output.element(), output.shape()};
  }
  return steps_.emplace_back(std::make_shared<Step>(std::move(step)))->output_keys;
}

std::vector<Tensor> Tape::Gradients(const std::vector<Target>& targets, const std::vector<Key>& sources,
                                    const RunOptions& options) const {
  Sweep sweep(*this, sources);
  for (size_t i = 0; i < sources.size(); ++i) sweep.RequireFollowed(sources[i], "source", i);
  for (size_t i = 0; i < targets.size(); ++i) sweep.Seed(targets[i], i);
  sweep.GoBack(options);
  std::vector<Tensor> gradients;
  for (const Key source : sources) {
    const Tensor gradient = sweep.GradientOf(source);
    if (!gradient) {
      throw Error(
          ErrorKind::kInvalid, Format("no recorded run leads from source {} to a target", gradients.size()),
          "the tape sees only its runs: pass each output on as it is, and compute the rest in a model");
    }
    gradients.push_back(gradient.Clone());
  }
  return gradients;
}

}  // namespace tensorsan
