#include "session/fuzz_climb.h"

#include <algorithm>
#include <cmath>

#include "gradient/differentiate.h"
#include "ir/builder.h"
#include "ops/cast.h"
#include "ops/indexing.h"
#include "ops/views.h"
#include "session/fuzz_values.h"
#include "tensor/convert.h"

namespace tensorsan {
namespace {

constexpr int kMostIdleSteps = 10;
constexpr double kLeastProgress = 0.01;
constexpr int kBisections = 30;

// The float that stands for an input: itself or, as for the pixels of an image, its cast. Null if it stays.
Value* Handle(Value* input, const InputRange& range) {
  if (!CanVary(range) || range.source == InputRange::Source::kMask) return nullptr;
  if (IsFloat(input->type.element)) return input;
  for (const Use& use : input->uses()) {
    if (use.user->As<Cast>() != nullptr && IsFloat(use.user->result()->type.element))
      return use.user->result();
  }
  return nullptr;
}

// One element of an input that can go uphill. It is measured in shares of its range.
struct Lever {
  double* x;
  double width;  // Of the range, with the sign of the way up.
  double slope;  // Positive.
  double room;
};

double Rise(const std::vector<Lever>& levers, double rate) {
  double rise = 0;
  for (const Lever& lever : levers) rise += lever.slope * std::min(rate * lever.slope, lever.room);
  return rise;
}

// The shortest step that would rise so far if the slopes held. If none does, each goes as far as it may.
void Pull(const std::vector<Lever>& levers, double rise) {
  double rate = INFINITY;
  if (Rise(levers, rate) > rise) {
    double squares = 0;
    for (const Lever& lever : levers) squares += lever.slope * lever.slope;
    double low = rate = rise / squares;
    for (int i = 0; i < kBisections && Rise(levers, rate) < rise * (1 - 1e-9); ++i)
      low = std::exchange(rate, rate * 4);
    for (int i = 0; i < kBisections && low < rate; ++i) {
      const double middle = (low + rate) / 2;
      (Rise(levers, middle) < rise ? low : rate) = middle;
    }
  }
  for (const Lever& lever : levers) *lever.x += lever.width * std::min(rate * lever.slope, lever.room);
}

bool HasSlope(const Tensor& gradient) {
  return gradient && std::ranges::any_of(gradient.values<double>(), [](double x) { return std::abs(x) > 0; });
}

}  // namespace

bool Probe::CanMove(const Model& model, const InputRanges& ranges) {
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (Handle(model.graph->arguments()[i], ranges[i]) != nullptr) return true;
  }
  return false;
}

Probe::Probe(const Session& session, const Edge& edge, const InputRanges& ranges) : edge_(edge) {
  const Model& source = session.model();
  Model model{source.path, source.format, source.producer, source.inputs, {}, source.graph->Clone()};
  Graph& graph = *model.graph;
  const std::vector<Node*> nodes = source.graph->nodes();
  const Node& node = *graph.nodes()[std::ranges::find(nodes, edge.node) - nodes.begin()];
  const Values& operands = edge.node->operands();
  const size_t operand = std::ranges::find(operands, edge.value) - operands.begin();
  Value* value = operand < operands.size() ? node.operand(operand) : node.result();

  model.inputs.push_back({"the element", TensorType::Of(ElementType::kI64, {})});
  Value* element = graph.AddArgument(model.inputs.back().name, model.inputs.back().declared);
  Builder builder(graph, node.origins);
  Value* row = builder.Make(Reshape{}, {value, builder.MakeIntegers({-1})});
  GradientRequest request{.of = {builder.Make(Gather{}, {row, element})}, .lenient = true};
  for (size_t i = 0; i < ranges.size(); ++i) {
    Value* input = Handle(graph.arguments()[i], ranges[i]);
    if (input == nullptr) continue;
    request.with_respect_to.push_back(input);
    moving_.push_back(i);
  }
  Values outputs = Differentiate(graph, request);
  outputs.push_back(request.of[0]);
  graph.SetOutputs(outputs);
  model.outputs.resize(outputs.size());
  session_ = std::make_unique<Session>(std::move(model), SessionOptions{.threads = session.threads()});
}

std::optional<Probe::Reading> Probe::Read(std::vector<Tensor> inputs, int64_t element) const {
  Reading reading{.gradients = std::vector<Tensor>(inputs.size())};
  inputs.push_back(Tensor::Scalar(element));
  const std::vector<Tensor> outputs = session_->Run(inputs).outputs;
  if (outputs.empty()) return std::nullopt;
  reading.value = outputs.back().FloatAt(0);
  for (size_t i = 0; i < moving_.size(); ++i) {
    if (outputs[i].size() == inputs[moving_[i]].size())
      reading.gradients[moving_[i]] = Convert(outputs[i], ElementType::kF64);
  }
  return reading;
}

std::optional<std::vector<Tensor>> Climb::After(const std::vector<Tensor>& inputs, FuzzRandom& random) {
  std::optional<Probe::Reading> reading = probe_.Read(inputs, element_);
  if (!reading) return std::nullopt;
  const Edge& edge = probe_.edge();
  const double height = edge.Height(reading->value);
  crossed_ = height > edge.Summit() || (height == 0 && edge.side == Edge::Side::kAtZero);
  if (crossed_) return std::nullopt;
  if (std::isfinite(height) && std::ranges::any_of(reading->gradients, HasSlope)) {
    Judge(reading->value);
    foothold_ = inputs;
    reading_ = std::move(*reading);
  } else {
    radius_ /= 2;
    ++idle_;
  }
  if (foothold_.empty() || idle_ > kMostIdleSteps) return std::nullopt;
  std::vector<Tensor> next = Step(random);
  const auto same = [](const Tensor& a, const Tensor& b) { return !a || Identical(a, b); };
  if (!straddled_ && std::ranges::equal(next, foothold_, same)) return std::nullopt;
  return next;
}

void Climb::Judge(double value) {
  const Edge& edge = probe_.edge();
  const double height = edge.Height(value);
  if (best_) {
    straddled_ |= edge.side == Edge::Side::kAtZero && (value < 0) != (reading_.value < 0);
    radius_ = height > edge.Height(reading_.value) ? std::min(radius_ * 1.2, 1.0) : radius_ * 0.5;
    const bool progresses =
        height - *best_ > kLeastProgress * std::min(edge.Summit() - *best_, std::abs(*best_));
    idle_ = progresses ? 0 : idle_ + 1;
  }
  best_ = std::max(height, best_.value_or(height));
}

std::vector<Tensor> Climb::Step(FuzzRandom& random) const {
  const Edge& edge = probe_.edge();
  std::vector<Tensor> next = foothold_;
  std::vector<Lever> levers;
  for (size_t i = 0; i < next.size(); ++i) {
    if (!reading_.gradients[i]) continue;
    next[i] = Convert(next[i], ElementType::kF64).Clone();
    const InputRange& range = ranges_[i];
    const double width = range.high - range.low;
    const std::span<double> values = next[i].mutable_values<double>();
    const std::span<const double> gradient = reading_.gradients[i].values<double>();
    for (size_t k = 0; k < values.size(); ++k) {
      const double slope = edge.Slope(reading_.value) * gradient[k] * width;
      const double room =
          std::min((slope > 0 ? range.high - values[k] : values[k] - range.low) / width, radius_);
      if (std::isfinite(slope) && slope != 0 && room > 0)
        levers.push_back({&values[k], std::copysign(width, slope), std::abs(slope), room});
    }
  }
  // Next to a pole, a step that is spread over all elements is lost in their rounding.
  if (straddled_ && idle_ > 1 && !levers.empty()) levers = {random.Among(levers)};
  // Twice Newton's step passes the end of a domain, and lands on the zero of a square.
  const double distance = edge.Summit() - edge.Height(reading_.value);
  Pull(levers, straddled_ ? distance : distance > 0 ? 2 * distance + 1e-6 * std::abs(edge.limit) : INFINITY);
  for (size_t i = 0; i < next.size(); ++i) {
    if (reading_.gradients[i])
      next[i] = Convert(Refitted(next[i], next[i].shape(), ranges_[i]), foothold_[i].element());
  }
  return next;
}

}  // namespace tensorsan
