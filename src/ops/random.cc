#include "ops/random.h"

#include <bit>
#include <cmath>
#include <numbers>

#include "ops/draw_scope.h"
#include "ops/wide.h"

namespace tensorsan {
namespace {

thread_local uint64_t scope_key = 0;

// Output `counter` of the SplitMix64 generator that starts at `key`.
uint64_t Mix(uint64_t key, uint64_t counter) {
  uint64_t bits = key + (counter + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

// Numbers strictly between 0 and 1, in float32 too.
class Fractions {
 public:
  explicit Fractions(const DrawAttributes& op)
      : key_(Mix(scope_key, op.seed ? std::bit_cast<uint32_t>(*op.seed) : op.stream)) {}

  double operator[](int64_t position) const {
    return std::min((static_cast<double>(Mix(key_, position) >> 12) + 0.5) * 0x1p-52, 1 - 0x1p-24);
  }

 private:
  uint64_t key_;
};

}  // namespace

// The first run of a session draws what a graph that is evaluated on its own draws.
DrawScope::DrawScope(uint64_t number) : outer_key_(scope_key) {
  if (scope_key != 0 || number != 0) scope_key = Mix(scope_key, number);
}

DrawScope::Key DrawScope::OfThisThread() { return Key{scope_key}; }

DrawScope::DrawScope(Key key) : outer_key_(scope_key) { scope_key = static_cast<uint64_t>(key); }

DrawScope::~DrawScope() { scope_key = outer_key_; }

int64_t StreamNamed(std::string_view name) {
  uint64_t hash = 0;
  for (const unsigned char letter : name) hash = Mix(hash, letter);
  return static_cast<int64_t>(hash >> 1);
}

void DrawAttributes::Describe(AttributeVisitor& attributes) {
  attributes("dtype", dtype);
  attributes("seed", seed);
  attributes(kStreamAttribute, stream);
}

void NormalDraws::Describe(AttributeVisitor& attributes) {
  DrawAttributes::Describe(attributes);
  attributes("mean", mean);
  attributes("scale", scale);
}

// Box and Muller's transform makes two numbers at a time.
void NormalDraws::Evaluate(Tensors /*in*/, Tensor& out) const {
  const Fractions fractions(*this);
  const Scratch<double> y(out.shape());
  for (int64_t i = 0; i < out.size(); i += 2) {
    const double radius = scale * std::sqrt(-2 * std::log(fractions[i]));
    const auto angle = static_cast<float>(2 * std::numbers::pi * fractions[i + 1]);
    const float cosine = std::cos(angle);
    const float sine = std::sin(angle);
    y[i] = mean + radius * cosine;
    if (i + 1 < out.size()) y[i + 1] = mean + radius * sine;
  }
  y.RoundInto(out);
}

void UniformDraws::Describe(AttributeVisitor& attributes) {
  DrawAttributes::Describe(attributes);
  attributes("low", low);
  attributes("high", high);
}

void UniformDraws::Evaluate(Tensors /*in*/, Tensor& out) const {
  const Fractions fractions(*this);
  const Scratch<double> y(out.shape());
  for (int64_t i = 0; i < out.size(); ++i) y[i] = low + (static_cast<double>(high) - low) * fractions[i];
  y.RoundInto(out);
}

TensorType DrawnType(ElementType element, Dims dims) {
  for (const Dim& size : dims) AsSize(size, "the shape");
  TensorType type{element, std::move(dims)};
  RequireElement(type, Accepts::kFloats, "the result");
  return type;
}

TensorType Bernoulli::Infer(Types in) const {
  RequireElement(in[0], Accepts::kFloats);
  return {dtype.value_or(in[0].element), in[0].shape};
}

void Bernoulli::Evaluate(Tensors in, Tensor& out) const {
  const Fractions fractions(*this);
  const Wide<double> chances(in[0]);
  const Scratch<double> y(out.shape());
  for (int64_t i = 0; i < out.size(); ++i) y[i] = std::isless(fractions[i], chances[i]) ? 1 : 0;
  y.RoundInto(out);
}

void Multinomial::Describe(AttributeVisitor& attributes) {
  DrawAttributes::Describe(attributes);
  attributes("sample_size", sample_size);
  Require(sample_size > 0, "the sample size must be positive, not {}", sample_size);
}

TensorType Multinomial::Infer(Types in) const {
  RequireElement(in[0], Accepts::kFloats);
  RequireRank(in[0], 2, "the logits");
  if (in[0].dim(1) == 0) Fail(ErrorKind::kShape, "there is no class to choose");
  const TensorType result{dtype.value_or(ElementType::kI32), Dims{in[0].dim(0), sample_size}};
  RequireElement(result, Accepts::kIntegers, "the result");
  return result;
}

// A row that holds NaN gives its last class.
void Multinomial::Evaluate(Tensors in, Tensor& out) const {
  const Fractions fractions(*this);
  const Wide<double> logits(in[0]);
  const int64_t classes = in[0].shape()[1];
  const Scratch<int64_t> y(out.shape());
  std::vector<double> totals(out.size() > 0 ? classes : 0);
  for (int64_t row = 0; row < out.shape()[0]; ++row) {
    double largest = -INFINITY;
    for (int64_t k = 0; k < classes; ++k) largest = Larger(largest, logits[row * classes + k]);
    double total = 0;
    for (int64_t k = 0; k < classes; ++k) totals[k] = total += std::exp(logits[row * classes + k] - largest);
    for (int64_t i = row * sample_size; i < (row + 1) * sample_size; ++i) {
      const auto is_less = [](double a, double b) { return std::isless(a, b); };
      y[i] =
          std::upper_bound(totals.begin(), totals.end() - 1, fractions[i] * total, is_less) - totals.begin();
    }
  }
  y.RoundInto(out);
}

Tensor Multinomial::Spread(Tensors /*in*/, const Tensor& mask) const {
  const int64_t classes = mask.shape()[1];
  Tensor spread = Tensor::Zeros(ElementType::kBool, {mask.shape()[0], sample_size});
  for (int64_t row = 0; row < mask.shape()[0]; ++row) {
    const bool marked = std::ranges::count(mask.values<bool>().subspan(row * classes, classes), true) > 0;
    std::ranges::fill(spread.mutable_values<bool>().subspan(row * sample_size, sample_size), marked);
  }
  return spread;
}

void AddRandomOps(OpList& list) {
  list.Add<RandomNormal, RandomUniform, RandomNormalLike, RandomUniformLike, Bernoulli, Multinomial>();
}

}  // namespace tensorsan
