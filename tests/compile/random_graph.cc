#include "compile/random_graph.h"

#include <algorithm>

#include "ir/builder.h"
#include "ops/rules.h"
#include "passes/graphs.h"

namespace tensorsan::testing {
namespace {

using Integers = std::vector<int64_t>;

constexpr int64_t kMostElements = 4000;

class Grower {
 public:
  Grower(Graph& graph, std::mt19937& random)
      : builder_(graph, {std::make_shared<Origin>(Origin{.name = "node", .op = "Any"})}), random_(random) {
    Dims dims = {Dim::Symbol("batch"), Between(1, 20), Between(1, 9)};
    if (Between(0, 3) > 0) dims.emplace_back(Between(1, 9));
    values_.push_back(graph.AddArgument("x", {ElementType::kF32, dims}));
  }

  // Attributes that do not fit the operand leave a node without a type, which nothing then uses.
  Values Grow(int count) {
    while (std::ssize(values_) < count) {
      Value* value =
          Next(values_[Between(std::max<int64_t>(std::ssize(values_) - 2, 0), std::ssize(values_) - 1)]);
      if (!value->type.shape || value->type.rank() < 3 || value->type.dim(0) != Dim::Symbol("batch"))
        continue;
      const Dim size = Product({value->type.dims().begin() + 1, value->type.dims().end()});
      if (size.is_constant() && size.constant() > 0 && size.constant() < kMostElements)
        values_.push_back(value);
    }
    return {values_.back(), values_[Between(0, count - 1)]};
  }

 private:
  int64_t Between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  const char* OneOf(std::initializer_list<const char*> names) {
    return names.begin()[random_() % names.size()];
  }
  static int64_t SizeOf(const Value* value, int64_t axis) { return value->type.dim(axis).constant(); }

  Integers Several(int64_t count, int64_t low, int64_t high) {
    Integers numbers(count);
    for (int64_t& number : numbers) number = Between(low, high);
    return numbers;
  }

  Value* Make(std::string_view op, const Values& operands, const Attributes& attributes = {}) {
    return builder_.Make(MakeOp(op, attributes), operands);
  }
  Value* Weight(const Shape& shape) {
    return builder_.MakeConstant(RandomTensor(ElementType::kF32, shape, random_));
  }
  Value* Scalar(float value) { return builder_.MakeConstant(Tensor::Scalar(value)); }
  Value* List(const Integers& numbers) { return builder_.MakeIntegers(numbers); }

  // A value or a weight that broadcasts with x.
  Value* Partner(const Value* x) {
    for (Value* other : values_) {
      if (other != x && other->type.shape == x->type.shape && Between(0, 1) == 0) return other;
    }
    Shape shape;
    for (int64_t axis = Between(1, x->type.rank()); axis < x->type.rank(); ++axis) {
      shape.push_back(Between(0, 1) == 0 ? 1 : SizeOf(x, axis));
    }
    return Weight(shape);
  }

  Value* Convolve(Value* x) {
    const int64_t axes = x->type.rank() - 2;
    const int64_t channels = SizeOf(x, 1);
    const int64_t group = Between(0, 2) == 0 ? channels : 1;
    const int64_t outputs = group == 1 ? Between(1, 20) : group * Between(1, 2);
    const bool transposed = Between(0, 3) == 0;
    Shape shape = transposed ? Shape{channels, outputs / group} : Shape{outputs, channels / group};
    for (const int64_t size : Several(axes, 1, 3)) shape.push_back(size);
    Value* weights = Between(0, 5) == 0 ? Make("Add", {Weight(shape), MeanOf(x)}) : Weight(shape);
    return Make(transposed ? "ConvTranspose" : "Conv",
                {x, weights, Between(0, 1) == 0 ? Weight({outputs}) : nullptr},
                {{"group", group},
                 {"strides", Several(axes, 1, 2)},
                 {"dilations", Several(axes, 1, 2)},
                 {"pads", Several(2 * axes, 0, 2)}});
  }

  Value* MeanOf(Value* x) { return Make("ReduceMean", {Make("Tanh", {x})}, {{"keepdims", int64_t{0}}}); }

  Value* Pool(Value* x) {
    const int64_t axes = x->type.rank() - 2;
    Attributes attributes = {{"kernel_shape", Several(axes, 2, 3)},
                             {"strides", Several(axes, 1, 2)},
                             {"pads", Several(2 * axes, 0, 1)},
                             {"ceil_mode", Between(0, 1)}};
    if (Between(0, 1) == 0) return Make("MaxPool", {x}, attributes);
    attributes.push_back({"count_include_pad", Between(0, 1)});
    return Make("AveragePool", {x}, attributes);
  }

  Value* Move(Value* x, int64_t axis) {
    const int64_t rank = x->type.rank();
    Integers per_axis(rank, 1);
    per_axis[axis] = Between(1, 3);
    switch (Between(0, 6)) {
      case 0:
        return Make("Concat", {x, Make("Neg", {x})}, {{"axis", axis}});
      case 1:
        return Make("Slice", {x, List({Between(-4, 4)}), List({Between(-9, 9)}), List({axis}),
                              List({Between(0, 1) == 0 ? -1 : 2})});
      case 2:
        return Make("Pad",
                    {x, List(Several(2, 0, 2)), Between(0, 1) == 0 ? Scalar(0.5) : nullptr, List({axis})});
      case 3:
        return builder_.MakeNode(MakeOp("Split", {{"axis", axis}, {"num_outputs", int64_t{2}}}), {x}, 2)
            ->result(Between(0, 1));
      case 4:
        return Make("Tile", {x, List(per_axis)});
      case 5:
        return Make("Gather", {x, List(Several(3, -SizeOf(x, axis), SizeOf(x, axis) - 1))}, {{"axis", axis}});
      default:
        return Make(
            "Resize", {x, nullptr, nullptr, List({Between(1, 3) * SizeOf(x, axis)})},
            {{"axes", Integers{axis}}, {"mode", std::string(OneOf({"nearest", "nearest", "linear"}))}});
    }
  }

  Value* Normalize(Value* x) {
    if (Between(0, 2) == 0) {
      const Shape channels = {SizeOf(x, 1)};
      return Make("BatchNormalization",
                  {x, Weight(channels), Weight(channels), Weight(channels), Make("Exp", {Weight(channels)})});
    }
    return Make(OneOf({"LayerNormalization", "RMSNormalization"}), {x, Weight({SizeOf(x, -1)})},
                {{"epsilon", 0.5F}});
  }

  Value* Next(Value* x) {
    const int64_t axis = Between(1, x->type.rank() - 1);
    switch (Between(0, 13)) {
      case 0:
      case 1:
        return Convolve(x);
      case 2:
        return Pool(x);
      case 3:
      case 4:
        return Make(OneOf({"Add", "Sub", "Mul", "Max", "Min", "PRelu"}), {x, Partner(x)});
      case 5:
        return Make(OneOf({"Relu", "Tanh", "Sigmoid", "Gelu", "HardSwish", "HardSigmoid", "LeakyRelu", "Erf",
                           "Abs", "Sin"}),
                    {x});
      case 6:
        return Make("Clip", {x, Scalar(-0.5), Between(0, 1) == 0 ? Scalar(0.75) : nullptr});
      case 7: {
        Integers order = AllAxes(x->type.rank());
        std::swap(order[axis], order[Between(1, x->type.rank() - 1)]);
        return Make("Transpose", {x}, {{"perm", order}});
      }
      case 8:
        return Make("MatMul", {x, Weight({SizeOf(x, -1), Between(1, 20)})});
      case 9:
        return Make(OneOf({"ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"}), {x, List({axis})},
                    {{"keepdims", Between(0, 1)}});
      case 10:
        return Make(OneOf({"Softmax", "LogSoftmax"}), {x}, {{"axis", axis}});
      case 11:
        return Normalize(x);
      default:
        return Move(x, axis);
    }
  }

  Builder builder_;
  std::mt19937& random_;
  Values values_;
};

}  // namespace

std::unique_ptr<Graph> RandomGraph(std::mt19937& random) {
  auto graph = std::make_unique<Graph>();
  graph->SetOutputs(Grower(*graph, random).Grow(12));
  return graph;
}

}  // namespace tensorsan::testing
