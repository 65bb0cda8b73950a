#include "ops/activation.h"

#include <numbers>

namespace tensorsan {

void Shrink::Describe(AttributeVisitor& attributes) {
  attributes("bias", bias);
  attributes("lambd", lambd);
}

double Shrink::Apply(double x) const {
  if (std::isnan(x)) return x;
  if (x < -lambd) return x + bias;
  return x > lambd ? x - bias : 0;
}

void Selu::Describe(AttributeVisitor& attributes) {
  attributes("alpha", alpha);
  attributes("gamma", gamma);
}

double Sigmoid::Apply(double x) {
  const double small = std::exp(-std::fabs(x));
  return (std::signbit(x) ? small : 1) / (1 + small);
}

void HardSigmoid::Describe(AttributeVisitor& attributes) {
  attributes("alpha", alpha);
  attributes("beta", beta);
}

double Gelu::Apply(double x) const {
  if (approximate == Approximate::kNone) return 0.5 * x * std::erfc(-x / std::numbers::sqrt2);
  const double t = Smaller(Larger(x, -100.0), 100.0);  // The gate has long been 0 or 1 by then.
  return x * Sigmoid::Apply(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (t + 0.044715 * t * t * t));
}

TensorType Clip::Infer(Types in) const {
  RequireElement(in[0], Accepts::kNumbers);
  for (const size_t bound : {1, 2}) {
    RequireSameElement(in[0], in[bound]);
    RequireOneElement(in[bound], "a bound");
  }
  return {in[0].element, in[0].shape};
}

void Clip::Evaluate(Tensors in, Tensor& out) const {
  WithWideType(out.element(), [&]<typename T>(T) {
    const T low = in[1] ? Wide<T>(in[1])[0] : LowestOf<T>(out.element());
    const T high = in[2] ? Wide<T>(in[2])[0] : HighestOf<T>(out.element());
    MapBlocks(std::vector{in[0]}, kElementTypeOf<T>, kElementTypeOf<T>, out, [&](MapBlock block) {
      for (int64_t i = 0; i < block.count; ++i)
        block.out<T>()[i] = Smaller(Larger(block.in<T>(0)[i], low), high);
    });
  });
}

void Dropout::Infer(Types in, std::span<TensorType> out) const {
  RequireElement(in[0], Accepts::kFloats);
  RequireOneElement(in[1], "the ratio");
  RequireOneElement(in[2], "the training mode");
  const bool trains = in[2].constant && in[2].constant.FloatAt(0) != 0;
  if (trains && (!in[1] || (in[1].constant && in[1].constant.FloatAt(0) != 0))) {
    throw Error(ErrorKind::kUnsupported, "dropout in training mode is not supported",
                "export the model in evaluation mode");
  }
  SetResults(out, {{in[0].element, in[0].shape}, {ElementType::kBool, in[0].shape}});
}

void Dropout::Evaluate(Tensors in, std::span<Tensor> out) const {
  ConvertInto(in[0], out[0]);
  if (out.size() > 1) std::ranges::fill(out[1].mutable_values<bool>(), true);
}

void AddActivationOps(OpList& list) {
  list.Add<Relu, LeakyRelu, PRelu, ThresholdedRelu, Shrink, Elu, Celu, Selu, Sigmoid, HardSigmoid, Swish,
           HardSwish, Softplus, Softsign, Mish, Gelu, Clip, Dropout>();
}

}  // namespace tensorsan
