#include "ops/recurrent.h"

#include <algorithm>
#include <cctype>

#include "base/function_ref.h"
#include "ops/activation.h"

namespace tensorsan {
namespace {

enum Operand : size_t { kX, kW, kR, kBias, kLengths, kInitialHidden, kInitialCell, kPeepholes };

struct Activation {
  std::string_view name;
  double (*apply)(double x, float alpha, float beta) = nullptr;
  int parameters = 0;  // It takes alpha if there is one, and beta too if there are two.
  float alpha = 0;
  float beta = 0;

  double operator()(double x) const { return apply(x, alpha, beta); }
};

constexpr Activation kActivations[] = {
    {"sigmoid", [](double x, float, float) { return Sigmoid::Apply(x); }},
    {"tanh", [](double x, float, float) { return std::tanh(x); }},
    {"relu", [](double x, float, float) { return Relu::Apply(x); }},
    {"softsign", [](double x, float, float) { return Softsign::Apply(x); }},
    {"softplus", [](double x, float, float) { return Softplus::Apply(x); }},
    {"leakyrelu", [](double x, float a, float) { return LeakyRelu{{}, a}.Apply(x); }, 1, 0.01F},
    {"thresholdedrelu", [](double x, float a, float) { return ThresholdedRelu{{}, a}.Apply(x); }, 1, 1},
    {"elu", [](double x, float a, float) { return Elu{{}, a}.Apply(x); }, 1, 1},
    {"affine", [](double x, float a, float b) { return a * x + b; }, 2, 1, 0},
    {"scaledtanh", [](double x, float a, float b) { return a * std::tanh(b * x); }, 2, 1, 1},
    {"hardsigmoid", [](double x, float a, float b) { return HardSigmoid{{}, a, b}.Apply(x); }, 2, 0.2F, 0.5F},
};

// What tells the three kinds apart, before their arithmetic.
struct CellKind {
  int64_t gates;
  std::vector<std::string> default_activations;
};

CellKind RnnKind() { return {1, {"Tanh"}}; }
CellKind GruKind() { return {3, {"Sigmoid", "Tanh"}}; }
CellKind LstmKind() { return {4, {"Sigmoid", "Tanh", "Tanh"}}; }

// Those of the first direction, then those of the second.
std::vector<Activation> ActivationsOf(const RecurrentAttributes& layer, const CellKind& kind) {
  const size_t count = kind.default_activations.size() * layer.direction_count();
  Require(layer.activations.empty() || layer.activations.size() >= count, "{} activations are needed, not {}",
          count, layer.activations.size());
  const std::vector<std::string>& names =
      layer.activations.empty() ? kind.default_activations : layer.activations;
  std::vector<Activation> activations;
  size_t alphas = 0;
  size_t betas = 0;
  for (size_t i = 0; i < count; ++i) {
    std::string name = names[i % names.size()];
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    const Activation* found = std::ranges::find(kActivations, name, &Activation::name);
    if (found == std::end(kActivations))
      Fail(ErrorKind::kUnsupported, "there is no activation {}", Quoted(name));
    Activation& activation = activations.emplace_back(*found);
    if (found->parameters >= 1 && alphas < layer.activation_alpha.size())
      activation.alpha = layer.activation_alpha[alphas++];
    if (found->parameters >= 2 && betas < layer.activation_beta.size())
      activation.beta = layer.activation_beta[betas++];
  }
  return activations;
}

void InferRecurrent(const RecurrentAttributes& layer, const CellKind& kind, Types in,
                    std::span<TensorType> out) {
  ActivationsOf(layer, kind);
  const TensorType& typed = in[kX] ? in[kX] : in[kW];
  if (!typed) return;
  RequireElement(typed, Accepts::kFloats, "X");
  RequireElement(in[kLengths], Accepts::kIntegers, "sequence_lens");
  for (const size_t operand : {kW, kR, kBias, kInitialHidden, kInitialCell, kPeepholes}) {
    RequireSameElement(typed, in[operand]);
  }
  RequireRank(in[kX], 3, "X");
  RequireRank(in[kR], 3, "R");
  const Dims x = in[kX].shape ? in[kX].dims() : UnknownDims(3);
  const Dim& steps = x[layer.layout ? 1 : 0];
  const Dim& batch = x[layer.layout ? 0 : 1];
  const Dim directions = layer.direction_count();
  const Dim hidden = layer.hidden_size ? *layer.hidden_size : in[kR].shape ? in[kR].dim(2) : Dim::Unknown();
  Require(!hidden.is_constant() || (hidden.constant() >= 1 && hidden.constant() <= INT32_MAX),
          "the hidden size is out of range");
  const Dims state = layer.layout ? Dims{batch, directions, hidden} : Dims{directions, batch, hidden};
  RequireShape(in[kW], {directions, hidden * kind.gates, x[2]}, "W");
  RequireShape(in[kR], {directions, hidden * kind.gates, hidden}, "R");
  RequireShape(in[kBias], {directions, hidden * (2 * kind.gates)}, "B");
  RequireShape(in[kLengths], {batch}, "sequence_lens");
  RequireShape(in[kInitialHidden], state, "initial_h");
  RequireShape(in[kInitialCell], state, "initial_c");
  RequireShape(in[kPeepholes], {directions, hidden * 3}, "P");
  const Dims all =
      layer.layout ? Dims{batch, steps, directions, hidden} : Dims{steps, directions, batch, hidden};
  SetResults(out, {{typed.element, all}, {typed.element, state}, {typed.element, state}});
}

// The weights of one direction, and the state of one sequence.
struct Cell {
  int64_t size = 0;
  double clip = INFINITY;
  const Activation* activations = nullptr;
  const double* recurrence = nullptr;
  const double* recurrence_bias = nullptr;  // Null if omitted, as are the peepholes.
  const double* peepholes = nullptr;
  std::span<double> gates;  // A step finds the input's share here, and may overwrite it.
  std::span<double> hidden;
  std::span<double> memory;

  double Activate(int which, double x) const { return activations[which](Smaller(Larger(x, -clip), clip)); }

  double Recur(int64_t row, std::span<const double> state) const {
    return Dot(recurrence + row * size, state.data(), size) +
           (recurrence_bias != nullptr ? recurrence_bias[row] : 0);
  }

  void AddRecurrence(int64_t gate_count) const {
    for (int64_t row = 0; row < gate_count * size; ++row) gates[row] += Recur(row, hidden);
  }
};

// A length that is out of bounds counts as zero.
std::vector<int64_t> SequenceLengths(const Tensor& given, int64_t batch, int64_t steps, FaultSink& faults) {
  std::vector<int64_t> lengths = given ? given.Integers() : std::vector<int64_t>(batch, steps);
  for (int64_t item = 0; item < batch; ++item) {
    if (lengths[item] >= 0 && lengths[item] <= steps) continue;
    faults.OutOfBounds({.operand = kLengths, .element = item, .value = lengths[item], .extent = steps});
    lengths[item] = 0;
  }
  return lengths;
}

Scratch<double> InitialState(const Tensor& given, const Shape& shape) {
  const Scratch<double> state(shape);
  if (given) ConvertElements(given.element(), given.data(), ElementType::kF64, state.data(), given.size());
  return state;
}

void RunRecurrent(const RecurrentAttributes& layer, const CellKind& kind, Tensors in, std::span<Tensor> out,
                  FaultSink& faults, FunctionRef<void(const Cell&)> step) {
  const int64_t steps = in[kX].shape()[layer.layout ? 1 : 0];
  const int64_t batch = in[kX].shape()[layer.layout ? 0 : 1];
  const int64_t width = in[kX].shape()[2];
  const int64_t directions = layer.direction_count();
  const int64_t size = in[kR].shape()[2];
  const int64_t rows = kind.gates * size;
  const std::vector<Activation> activations = ActivationsOf(layer, kind);
  const Wide<double> x(in[kX]), weights(in[kW]), recurrence(in[kR]), bias(in[kBias]),
      peepholes(in[kPeepholes]);
  const Scratch<double> y(out[0].shape());
  const Scratch<double> hidden = InitialState(in[kInitialHidden], {directions, batch, size});
  const Scratch<double> memory = InitialState(in[kInitialCell], {directions, batch, size});
  const Scratch<double> gates({rows});
  const std::vector<int64_t> lengths = SequenceLengths(in[kLengths], batch, steps, faults);

  for (int64_t pass = 0; pass < directions; ++pass) {
    const bool backward = pass == 1 || layer.direction == RecurrentAttributes::Direction::kReverse;
    Cell cell{.size = size,
              .clip = layer.clip.value_or(INFINITY),
              .activations = &activations[pass * kind.default_activations.size()],
              .recurrence = &recurrence[pass * rows * size],
              .recurrence_bias = bias.empty() ? nullptr : &bias[(2 * pass + 1) * rows],
              .peepholes = peepholes.empty() ? nullptr : &peepholes[pass * 3 * size],
              .gates = gates};
    for (int64_t item = 0; item < batch; ++item) {
      const int64_t state = (layer.layout ? item * directions + pass : pass * batch + item) * size;
      cell.hidden = hidden.subspan(state, size);
      cell.memory = memory.subspan(state, size);
      for (int64_t done = 0; done < lengths[item]; ++done) {
        const int64_t time = backward ? lengths[item] - 1 - done : done;
        const int64_t token = layer.layout ? item * steps + time : time * batch + item;
        MultiplyRows(x.data() + token * width, weights.data() + pass * rows * width, gates.data(), 1, rows,
                     width);
        for (int64_t row = 0; row < rows && !bias.empty(); ++row) gates[row] += bias[2 * pass * rows + row];
        step(cell);
        const int64_t place =
            layer.layout ? token * directions + pass : (time * directions + pass) * batch + item;
        std::ranges::copy(cell.hidden, &y[place * size]);
      }
    }
  }
  y.RoundInto(out[0]);
  if (out.size() > 1) hidden.RoundInto(out[1]);
  if (out.size() > 2) memory.RoundInto(out[2]);
}

}  // namespace

void RecurrentAttributes::Describe(AttributeVisitor& attributes) {
  attributes.Choice("direction", direction, {"forward", "reverse", "bidirectional"});
  attributes("hidden_size", hidden_size);
  attributes("layout", layout);
  attributes("clip", clip);
  attributes("activations", activations);
  attributes("activation_alpha", activation_alpha);
  attributes("activation_beta", activation_beta);
}

double RecurrentAttributes::Flops(Types in, const TensorType& /*out*/) const {
  const auto tokens = static_cast<double>(in[kX].dim(0).constant() * in[kX].dim(1).constant());
  return 2 * tokens * (CountOf(in[kW]) + CountOf(in[kR]));
}

void RNN::Infer(Types in, std::span<TensorType> out) const { InferRecurrent(*this, RnnKind(), in, out); }

void RNN::Evaluate(Tensors in, std::span<Tensor> out, FaultSink& faults) const {
  RunRecurrent(*this, RnnKind(), in, out, faults, [](const Cell& cell) {
    cell.AddRecurrence(1);
    for (int64_t i = 0; i < cell.size; ++i) cell.hidden[i] = cell.Activate(0, cell.gates[i]);
  });
}

void GRU::Describe(AttributeVisitor& attributes) {
  RecurrentAttributes::Describe(attributes);
  attributes("linear_before_reset", linear_before_reset);
}

void GRU::Infer(Types in, std::span<TensorType> out) const { InferRecurrent(*this, GruKind(), in, out); }

void GRU::Evaluate(Tensors in, std::span<Tensor> out, FaultSink& faults) const {
  RunRecurrent(*this, GruKind(), in, out, faults, [&](const Cell& cell) {
    const int64_t n = cell.size;
    const std::span<double> update = cell.gates.first(n);
    const std::span<double> reset = cell.gates.subspan(n, n);
    const std::span<double> candidate = cell.gates.last(n);
    cell.AddRecurrence(2);
    for (double& gate : cell.gates.first(2 * n)) gate = cell.Activate(0, gate);
    for (int64_t i = 0; i < n && !linear_before_reset; ++i) reset[i] *= cell.hidden[i];
    for (int64_t i = 0; i < n; ++i) {
      candidate[i] +=
          linear_before_reset ? reset[i] * cell.Recur(2 * n + i, cell.hidden) : cell.Recur(2 * n + i, reset);
    }
    for (int64_t i = 0; i < n; ++i) {
      cell.hidden[i] = (1 - update[i]) * cell.Activate(1, candidate[i]) + update[i] * cell.hidden[i];
    }
  });
}

void LSTM::Describe(AttributeVisitor& attributes) {
  RecurrentAttributes::Describe(attributes);
  attributes("input_forget", input_forget);
}

void LSTM::Infer(Types in, std::span<TensorType> out) const { InferRecurrent(*this, LstmKind(), in, out); }

void LSTM::Evaluate(Tensors in, std::span<Tensor> out, FaultSink& faults) const {
  RunRecurrent(*this, LstmKind(), in, out, faults, [&](const Cell& cell) {
    enum Gate { kInput, kOutput, kForget, kCandidate };
    cell.AddRecurrence(4);
    for (int64_t i = 0; i < cell.size; ++i) {
      double& memory = cell.memory[i];
      const auto open = [&](Gate gate) {
        const int64_t row = gate * cell.size + i;
        return cell.Activate(
            0, cell.gates[row] + (cell.peepholes != nullptr ? cell.peepholes[row] * memory : 0));
      };
      const double input = open(kInput);
      const double forget = input_forget ? 1 - input : open(kForget);
      memory = forget * memory + input * cell.Activate(1, cell.gates[kCandidate * cell.size + i]);
      cell.hidden[i] = open(kOutput) * cell.activations[2](memory);
    }
  });
}

void AddRecurrentOps(OpList& list) { list.Add<RNN, GRU, LSTM>(); }

}  // namespace tensorsan
