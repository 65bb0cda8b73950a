#pragma once

#include "ops/rules.h"

// A random element is a pure function of the node's seed or stream, the DrawScopes around it, and its
// position. So a diagnosis, which runs the model again, meets the numbers that the fault came from.
namespace tensorsan {

inline constexpr std::string_view kStreamAttribute = "stream";

// The same on every machine.
int64_t StreamNamed(std::string_view name);

struct DrawAttributes {
  std::optional<ElementType> dtype;
  std::optional<float> seed;
  int64_t stream = 0;  // Not in ONNX: tells apart the nodes that have no seed.
  void Describe(AttributeVisitor& attributes);
};

struct NormalDraws : DrawAttributes {
  float mean = 0;
  float scale = 1;
  void Describe(AttributeVisitor& attributes);
  void Evaluate(Tensors in, Tensor& out) const;
};

struct UniformDraws : DrawAttributes {
  float low = 0;
  float high = 1;
  void Describe(AttributeVisitor& attributes);
  void Evaluate(Tensors in, Tensor& out) const;
};

TensorType DrawnType(ElementType element, Dims dims);

template <OpName kName, typename Draws>
struct RandomOfShape : Draws {
  static constexpr OpInfo kInfo{.name = kName.view(), .min_operands = 0, .max_operands = 0, .draws = true};
  std::vector<int64_t> shape;
  void Describe(AttributeVisitor& attributes) {
    Draws::Describe(attributes);
    attributes.Required("shape", shape);
  }
  TensorType Infer(Types /*in*/) const {
    return DrawnType(this->dtype.value_or(ElementType::kF32), Dims(shape.begin(), shape.end()));
  }
};

// Only the operand's type matters.
template <OpName kName, typename Draws>
struct RandomLike : Draws {
  static constexpr OpInfo kInfo{.name = kName.view(), .draws = true};
  TensorType Infer(Types in) const { return DrawnType(this->dtype.value_or(in[0].element), in[0].dims()); }
};

using RandomNormal = RandomOfShape<"RandomNormal", NormalDraws>;
using RandomUniform = RandomOfShape<"RandomUniform", UniformDraws>;
using RandomNormalLike = RandomLike<"RandomNormalLike", NormalDraws>;
using RandomUniformLike = RandomLike<"RandomUniformLike", UniformDraws>;

// Bernoulli(probabilities).
struct Bernoulli : DrawAttributes {
  static constexpr OpInfo kInfo{.name = "Bernoulli", .draws = true};
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
  Tensor Spread(Tensors /*in*/, const Tensor& mask) const { return mask; }
};

// Multinomial(logits), which are [batch, classes].
struct Multinomial : DrawAttributes {
  static constexpr OpInfo kInfo{.name = "Multinomial", .draws = true};
  int64_t sample_size = 1;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
  Tensor Spread(Tensors in, const Tensor& mask) const;
};

void AddRandomOps(OpList& list);

}  // namespace tensorsan
