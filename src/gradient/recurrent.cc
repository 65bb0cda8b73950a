#include "ops/recurrent.h"

#include <algorithm>
#include <cctype>

#include "gradient/region.h"
#include "gradient/rule_table.h"
#include "ops/activation.h"

namespace tensorsan {
namespace {

enum Operand : size_t { kX, kW, kR, kBias, kLengths, kInitialHidden, kInitialCell, kPeepholes };

struct Activation {
  std::string_view name;
  Term (*apply)(Term x, float alpha, float beta) = nullptr;
  int parameters = 0;
  float alpha = 0;
  float beta = 0;
};

constexpr Activation kActivations[] = {
    {"sigmoid", [](Term x, float, float) { return Apply("Sigmoid", x); }},
    {"tanh", [](Term x, float, float) { return Apply("Tanh", x); }},
    {"relu", [](Term x, float, float) { return Apply("Relu", x); }},
    {"softsign", [](Term x, float, float) { return Apply("Softsign", x); }},
    {"softplus", [](Term x, float, float) { return Apply("Softplus", x); }},
    {"leakyrelu", [](Term x, float a, float) { return (*x.speller)(LeakyRelu{{}, a}, {x}); }, 1, 0.01F},
    {"thresholdedrelu", [](Term x, float a, float) { return (*x.speller)(ThresholdedRelu{{}, a}, {x}); }, 1,
     1},
    {"elu", [](Term x, float a, float) { return (*x.speller)(Elu{{}, a}, {x}); }, 1, 1},
    {"affine", [](Term x, float a, float b) { return x * a + b; }, 2, 1, 0},
    {"scaledtanh", [](Term x, float a, float b) { return Apply("Tanh", x * b) * a; }, 2, 1, 1},
    {"hardsigmoid", [](Term x, float a, float b) { return (*x.speller)(HardSigmoid{{}, a, b}, {x}); }, 2,
     0.2F, 0.5F},
};

// Those of the first direction, then those of the second.
std::vector<Activation> ActivationsOf(const RecurrentAttributes& layer,
                                      const std::vector<std::string>& defaults) {
  const std::vector<std::string>& names = layer.activations.empty() ? defaults : layer.activations;
  std::vector<Activation> activations;
  size_t alphas = 0;
  size_t betas = 0;
  for (size_t i = 0; i < defaults.size() * layer.direction_count(); ++i) {
    std::string name = names[i % names.size()];
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    const Activation* found = std::ranges::find(kActivations, name, &Activation::name);
    if (found == std::end(kActivations)) FailWithoutRule(Format("the activation {}", Quoted(name)));
    Activation& activation = activations.emplace_back(*found);
    if (found->parameters >= 1 && alphas < layer.activation_alpha.size())
      activation.alpha = layer.activation_alpha[alphas++];
    if (found->parameters >= 2 && betas < layer.activation_beta.size())
      activation.beta = layer.activation_beta[betas++];
  }
  return activations;
}

// One step of one direction. Rows are the items of the batch.
struct Cell {
  std::optional<float> clip;
  const Activation* activations = nullptr;
  Term input;       // The input's share of the gates.
  Term recurrence;  // [hidden, gates].
  Term recurrence_bias;
  Term peepholes;  // May be null.
  Terms state;

  Term Unclipped(int which, Term x) const {
    return activations[which].apply(x, activations[which].alpha, activations[which].beta);
  }
  Term Activate(int which, Term x) const {
    return Unclipped(which, clip ? (*x.speller)(Clip{}, {x, Number(-*clip, x), Number(*clip, x)}) : x);
  }
  Term Recur(Term hidden) const { return Apply("MatMul", hidden, recurrence) + recurrence_bias; }
};

Terms Step(const RNN& /*layer*/, const Cell& cell) {
  return {cell.Activate(0, cell.input + cell.Recur(cell.state[0]))};
}

Terms Step(const GRU& layer, const Cell& cell) {
  const Term hidden = cell.state[0];
  const Terms input = Divide(cell.input, 3, 1);
  const Terms recurred = Divide(cell.Recur(hidden), 3, 1);
  const Term update = cell.Activate(0, input[0] + recurred[0]);
  const Term reset = cell.Activate(0, input[1] + recurred[1]);
  const Term memory =
      layer.linear_before_reset ? reset * recurred[2] : Divide(cell.Recur(reset * hidden), 3, 1)[2];
  return {(1 - update) * cell.Activate(1, input[2] + memory) + update * hidden};
}

Terms Step(const LSTM& layer, const Cell& cell) {
  enum Gate { kInput, kOutput, kForget, kCandidate };
  const Terms gates = Divide(cell.input + cell.Recur(cell.state[0]), 4, 1);
  const Terms peepholes = cell.peepholes ? Divide(cell.peepholes, 3, 0) : Terms();
  const auto open = [&](Gate gate, Term memory) {
    return cell.Activate(0, peepholes.empty() ? gates[gate] : gates[gate] + peepholes[gate] * memory);
  };
  const Term input = open(kInput, cell.state[1]);
  const Term forget = layer.input_forget ? 1 - input : open(kForget, cell.state[1]);
  const Term memory = forget * cell.state[1] + input * cell.Activate(1, gates[kCandidate]);
  return {open(kOutput, memory) * cell.Unclipped(2, memory), memory};
}

// Gives the hidden states of all steps, and then the last state. `x` has time as its first axis.
template <typename Layer>
Terms RunDirection(Backward& b, const Terms& in, Term x, int64_t pass, const Activation* activations) {
  const Layer& layer = b.op<Layer>();
  Speller& s = *x.speller;
  const auto own = [&](size_t operand, int64_t axis = 0) { return Pick(in[operand], s.Index(pass), axis); };
  const bool reverses = pass == 1 || layer.direction == RecurrentAttributes::Direction::kReverse;
  const auto in_order = [&](Term steps) { return reverses ? Flipped(steps, {0}) : steps; };
  const Term trips = SizeAlong(x, 0);
  const Term sizes = Join({SizeAlong(x, 1), SizeAlong(in[kR], 2)});
  const Terms biases = in[kBias] ? Divide(own(kBias), 2, 0) : Terms(2, Number(0, x));
  Terms initial;
  for (size_t i = kInitialHidden; i <= (std::is_same_v<Layer, LSTM> ? kInitialCell : kInitialHidden); ++i)
    initial.push_back(in[i] ? Reshaped(own(i, layer.layout ? 1 : 0), sizes) : Fill(sizes, 0, x));

  LoopBody body(b.node().origins, initial);
  const auto current = [&](Term steps) { return Pick(body.Capture(in_order(steps)), body.trip()); };
  const Cell cell{
      .clip = layer.clip,
      .activations = activations,
      .input = current(Apply("MatMul", x, SwapLast(own(kW))) + biases[0]),
      .recurrence = body.Capture(SwapLast(own(kR))),
      .recurrence_bias = body.Capture(biases[1]),
      .peepholes = in.size() > kPeepholes && in[kPeepholes] ? body.Capture(own(kPeepholes)) : Term(),
      .state = body.state()};
  Terms next = Step(layer, cell);
  Term row = next[0];
  if (in[kLengths]) {
    const Term lengths = Unsqueezed(CastTo(in[kLengths], ElementType::kI64), {1});
    const Term is_inside = current(Apply("Less", Unsqueezed(Iota(trips), {1, 2}), lengths));
    row = Keep(is_inside, row);
    for (size_t i = 0; i < next.size(); ++i) next[i] = Select(is_inside, next[i], cell.state[i]);
  }
  for (size_t i = 0; i < next.size(); ++i) next[i] = ReshapedAs(next[i], cell.state[i]);
  next.push_back(row);
  Terms results = body.Run(AsScalar(trips), next);
  results.back() = in_order(Reshaped(results.back(), Join({trips, sizes})));
  std::rotate(results.begin(), results.end() - 1, results.end());
  return results;
}

// The layer is spelled as a Loop.
template <typename Layer>
void GiveLayer(Backward& b, const std::vector<std::string>& default_activations) {
  const Layer& layer = b.op<Layer>();
  const std::vector<Activation> activations = ActivationsOf(layer, default_activations);
  GiveThrough(b, [&](const Terms& in) {
    Speller& s = *in[kX].speller;
    const Term ranked = in[kX].type().shape ? in[kX] : Reshaped(in[kX], Reshaped(Sizes(in[kX]), s.List({3})));
    const Term x = layer.layout ? MoveAxis(ranked, 0, 1) : ranked;
    Terms results;
    for (int64_t pass = 0; pass < layer.direction_count(); ++pass) {
      const Terms own = RunDirection<Layer>(b, in, x, pass, &activations[pass * default_activations.size()]);
      results.resize(own.size());
      for (size_t i = 0; i < own.size(); ++i) {
        const Term part = Unsqueezed(own[i], {-3});
        results[i] = pass == 0 ? part : Join({results[i], part}, -3);
      }
    }
    for (size_t i = 0; i < results.size() && layer.layout; ++i) results[i] = MoveAxis(results[i], -2, 0);
    return results;
  });
}

}  // namespace

void AddRecurrentRules(RuleTable& rules) {
  rules.Add("RNN", [](Backward& b) { GiveLayer<RNN>(b, {"Tanh"}); });
  rules.Add("GRU", [](Backward& b) { GiveLayer<GRU>(b, {"Sigmoid", "Tanh"}); });
  rules.Add("LSTM", [](Backward& b) { GiveLayer<LSTM>(b, {"Sigmoid", "Tanh", "Tanh"}); });
}

}  // namespace tensorsan
