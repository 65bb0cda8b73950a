#include "formats/onnx/upgrade.h"

#include <algorithm>
#include <array>
#include <limits>
#include <optional>

#include "ops/registry.h"
#include "tensor/convert.h"

namespace tensorsan::onnx {
namespace {

using Integers = std::vector<int64_t>;

// A draft, and the means to change and build it.
class Upgrade {
 public:
  Upgrade(Builder& builder, Draft draft, int64_t opset)
      : builder_(builder), draft_(std::move(draft)), opset_(opset) {}

  int64_t opset() const { return opset_; }
  size_t result_count() const { return draft_.result_count; }

  Value* operand(size_t position) const {
    return position < draft_.operands.size() ? draft_.operands[position] : nullptr;
  }
  Value* RequiredOperand(size_t position) const {
    Require(operand(position) != nullptr, "its input {} is missing", position);
    return operand(position);
  }
  void SetOperand(size_t position, Value* value) {
    draft_.operands.resize(std::max(draft_.operands.size(), position + 1));
    draft_.operands[position] = value;
  }
  void RequireAtMostOperands(size_t count) const {
    Require(draft_.operands.size() <= count, "it has {} inputs, but takes at most {} in opset {}",
            draft_.operands.size(), count, opset_);
  }

  template <typename T>
  std::optional<T> Get(std::string_view name) const {
    std::optional<T> value;
    AttributeVisitor::Reader(draft_.attributes)(name, value);
    return value;
  }
  template <typename T>
  std::optional<T> Take(std::string_view name) {
    std::optional<T> value = Get<T>(name);
    Erase(name);
    return value;
  }
  template <typename T>
  T TakeRequired(std::string_view name) {
    std::optional<T> value = Take<T>(name);
    Require(value.has_value(), "the attribute '{}', which opset {} needs, is missing", name, opset_);
    return *std::move(value);
  }
  void Set(std::string_view name, AttributeValue value) {
    Erase(name);
    draft_.attributes.push_back({std::string(name), std::move(value)});
  }

  // The name is the attribute's that the constant stands for: reports show it.
  Value* MakeConstant(std::string_view name, Tensor value) {
    Value* constant = builder_.MakeConstant(std::move(value));
    constant->name = name;
    return constant;
  }
  Value* MakeIntegers(std::string_view name, const Integers& values) {
    return MakeConstant(name, Tensor::Vector(values));
  }
  Value* MakeScalarLike(std::string_view name, float value, Value* like) {
    const Tensor scalar = Tensor::Scalar(value);
    if (like->type) return MakeConstant(name, Convert(scalar, like->type.element));
    return Make("CastLike", {MakeConstant(name, scalar), like});
  }
  Value* Make(std::string_view op, const Values& operands, const Attributes& attributes = {}) {
    return builder_.Make(MakeOp(op, attributes), operands);
  }
  Value* ReshapeLike(Value* value, Value* like) {
    return Make("Reshape", {value, Make("Shape", {like})}, {{"allowzero", int64_t{1}}});
  }

  // Moves a list of integers from an attribute to an operand. An empty list is the same as none.
  void MoveToOperand(std::string_view name, size_t position) {
    const Integers values = Take<Integers>(name).value_or(Integers());
    if (!values.empty()) SetOperand(position, MakeIntegers(name, values));
  }

  // Makes the draft's node, as it stands now.
  Values Build() {
    Values operands = draft_.operands;
    while (!operands.empty() && operands.back() == nullptr) operands.pop_back();
    return builder_.MakeNode(MakeOp(NewestName(draft_.op), draft_.attributes), operands, result_count())
        ->results();
  }

 private:
  void Erase(std::string_view name) {
    std::erase_if(draft_.attributes, [&](const Attribute& attribute) { return attribute.name == name; });
  }

  Builder& builder_;
  Draft draft_;
  int64_t opset_;
};

Values AxesToOperand(Upgrade& node) {
  node.RequireAtMostOperands(1);
  node.MoveToOperand("axes", 1);
  return node.Build();
}

// With spatial = 0, each element of a sample has statistics of its own, as if it were a channel.
Values BatchNormalization(Upgrade& node) {
  if (node.result_count() > 1) {
    throw Error(ErrorKind::kUnsupported, "it is in training mode, which is supported only from opset 14",
                "export the model in evaluation mode");
  }
  if (node.opset() >= 9 || node.Take<bool>("spatial").value_or(true)) return node.Build();
  Value* x = node.RequiredOperand(0);
  node.SetOperand(0, node.Make("Flatten", {x}));
  Value* flat = node.MakeIntegers("shape", {-1});
  for (size_t i = 1; i <= 4; ++i) node.SetOperand(i, node.Make("Reshape", {node.RequiredOperand(i), flat}));
  return {node.ReshapeLike(node.Build()[0], x)};
}

Values Clip(Upgrade& node) {
  node.RequireAtMostOperands(1);
  Value* x = node.RequiredOperand(0);
  // The default bounds are the ends of float32. In a narrower type they are infinite, and so bound nothing.
  const bool holds_defaults = !x->type || (IsFloat(x->type.element) && ByteWidth(x->type.element) >= 4);
  const auto move_bound = [&](std::string_view name, size_t position, float fallback) {
    const std::optional<float> bound = node.Take<float>(name);
    if (bound || holds_defaults)
      node.SetOperand(position, node.MakeScalarLike(name, bound.value_or(fallback), x));
  };
  move_bound("min", 1, std::numeric_limits<float>::lowest());
  move_bound("max", 2, std::numeric_limits<float>::max());
  return node.Build();
}

Values Dft(Upgrade& node) {
  node.RequireAtMostOperands(2);
  node.SetOperand(2, node.MakeConstant("axis", Tensor::Scalar(node.Take<int64_t>("axis").value_or(1))));
  return node.Build();
}

// It had no training mode, so its ratio means nothing. Before opset 10, the mask has the data's type.
Values Dropout(Upgrade& node) {
  node.RequireAtMostOperands(1);
  node.Take<float>("ratio");
  Values results = node.Build();
  if (node.opset() < 10 && results.size() == 2) results[1] = node.Make("CastLike", {results[1], results[0]});
  return results;
}

Values GridSample(Upgrade& node) {
  const std::string mode = node.Get<std::string>("mode").value_or("");
  if (mode == "bilinear" || mode == "bicubic") node.Set("mode", mode.substr(2));
  return node.Build();
}

// The scale and bias were for each group, and now are for each channel.
Values GroupNormalization(Upgrade& node) {
  const int64_t groups = node.Get<int64_t>("num_groups").value_or(0);
  Require(groups > 0, "the attribute 'num_groups' must be positive");
  Value* channels =
      node.Make("Shape", {node.RequiredOperand(0)}, {{"start", int64_t{1}}, {"end", int64_t{2}}});
  Value* group_size = node.Make("Div", {channels, node.MakeIntegers("num_groups", {groups})});
  for (size_t i = 1; i <= 2; ++i) {
    Value* column = node.Make("Reshape", {node.RequiredOperand(i), node.MakeIntegers("shape", {groups, 1})});
    node.SetOperand(i, node.Make("Reshape", {node.Make("Expand", {column, group_size}), channels}));
  }
  return node.Build();
}

// A negative index was out of range, as `depth` is, and now counts from the end.
Values OneHot(Upgrade& node) {
  Value* indices = node.RequiredOperand(0);
  Value* depth = node.Make("Reshape", {node.RequiredOperand(1), node.MakeIntegers("shape", {})});
  Value* whole = node.Make("Cast", {indices}, {{"to", static_cast<int64_t>(ElementType::kI64)}});
  Value* negative = node.Make("Less", {whole, node.MakeConstant("zero", Tensor::Scalar<int64_t>(0))});
  node.SetOperand(0, node.Make("Where", {negative, node.Make("CastLike", {depth, whole}), whole}));
  return node.Build();
}

Values Pad(Upgrade& node) {
  node.RequireAtMostOperands(1);
  node.SetOperand(1, node.MakeIntegers("pads", node.TakeRequired<Integers>("pads")));
  if (const auto value = node.Take<float>("value")) {
    node.SetOperand(2, node.MakeScalarLike("value", *value, node.RequiredOperand(0)));
  }
  return node.Build();
}

// Upsample, and Resize in opset 10. The nearest neighbour is the one below along an axis that grows, and the
// one above along an axis that shrinks.
Values ResizeByScales(Upgrade& node, Value* scales, bool may_shrink) {
  if (node.Get<std::string>("mode") == "bilinear") node.Set("mode", "linear");
  node.Set("coordinate_transformation_mode", "asymmetric");
  node.SetOperand(1, nullptr);
  const auto resize = [&](Value* by, const char* nearest_mode) {
    node.SetOperand(2, by);
    node.Set("nearest_mode", nearest_mode);
    return node.Build();
  };
  if (const Tensor& known = scales->type.constant; known && known.element() == ElementType::kF32) {
    may_shrink &= std::ranges::any_of(known.values<float>(), [](float scale) { return scale < 1; });
  }
  if (!may_shrink || node.Get<std::string>("mode").value_or("nearest") != "nearest") {
    return resize(scales, "floor");
  }
  Value* one = node.MakeScalarLike("one", 1, scales);
  node.SetOperand(0, resize(node.Make("Min", {scales, one}), "ceil")[0]);
  return resize(node.Make("Max", {scales, one}), "floor");
}

Values Resize(Upgrade& node) {
  if (node.opset() < 11) {
    node.RequireAtMostOperands(2);
    return ResizeByScales(node, node.RequiredOperand(1), /*may_shrink=*/true);
  }
  // The region and the scales could not be omitted, so an empty tensor stood for none.
  for (size_t i = 1; i <= 2; ++i) {
    if (node.operand(i) != nullptr && node.operand(i)->type.StaticShape() == Shape{0})
      node.SetOperand(i, nullptr);
  }
  // This mode is gone. Its coordinates are those of half_pixel plus a half.
  if (node.Get<std::string>("coordinate_transformation_mode") == "tf_half_pixel_for_nn" &&
      node.Get<std::string>("mode").value_or("nearest") == "nearest") {
    const std::string rounding = node.Get<std::string>("nearest_mode").value_or("round_prefer_floor");
    if (rounding == "floor" || rounding == "round_prefer_floor") {
      node.Set("coordinate_transformation_mode", "half_pixel");
      node.Set("nearest_mode", rounding == "floor" ? "round_prefer_ceil" : "ceil");
    }
  }
  return node.Build();
}

Values RoiAlign(Upgrade& node) {
  node.Set("coordinate_transformation_mode", "output_half_pixel");
  return node.Build();
}

Values Slice(Upgrade& node) {
  node.RequireAtMostOperands(1);
  node.SetOperand(1, node.MakeIntegers("starts", node.TakeRequired<Integers>("starts")));
  node.SetOperand(2, node.MakeIntegers("ends", node.TakeRequired<Integers>("ends")));
  node.MoveToOperand("axes", 3);
  return node.Build();
}

// Softmax, LogSoftmax and Hardmax worked on all the axes from `axis` on, together.
Values FlattenedSoftmax(Upgrade& node) {
  const int64_t axis = node.Take<int64_t>("axis").value_or(1);
  Value* x = node.RequiredOperand(0);
  if (axis == -1 || (x->type.shape && axis == x->type.rank() - 1)) return node.Build();
  node.SetOperand(0, node.Make("Flatten", {x}, {{"axis", axis}}));
  return {node.ReshapeLike(node.Build()[0], x)};
}

Values Split(Upgrade& node) {
  if (node.opset() < 13) {
    node.RequireAtMostOperands(1);
    node.MoveToOperand("split", 1);
  }
  if (node.operand(1) == nullptr) node.Set("num_outputs", static_cast<int64_t>(node.result_count()));
  return node.Build();
}

Values TopK(Upgrade& node) {
  node.RequireAtMostOperands(1);
  node.SetOperand(1, node.MakeIntegers("k", {node.TakeRequired<int64_t>("k")}));
  return node.Build();
}

Values Upsample(Upgrade& node) {
  const bool has_attribute = node.opset() < 9;
  node.RequireAtMostOperands(has_attribute ? 1 : 2);
  Value* scales =
      has_attribute
          ? node.MakeConstant("scales", Tensor::Vector(node.TakeRequired<std::vector<float>>("scales")))
          : node.RequiredOperand(1);
  return ResizeByScales(node, scales, /*may_shrink=*/false);
}

struct UpgradeRule {
  std::string_view op;
  int64_t before;  // The rule serves the opsets before this one.
  Values (*apply)(Upgrade&);
};

// Every other change since opset 7 only allows more: a type, an operand, or an attribute whose default keeps
// the old meaning.
constexpr auto kUpgradeRules = std::to_array<UpgradeRule>({
    {"BatchNormalization", 14, BatchNormalization},
    {"Clip", 11, Clip},
    {"DFT", 20, Dft},
    {"Dropout", 12, Dropout},
    {"GridSample", 20, GridSample},
    {"GroupNormalization", 21, GroupNormalization},
    {"Hardmax", 13, FlattenedSoftmax},
    {"LogSoftmax", 13, FlattenedSoftmax},
    {"OneHot", 11, OneHot},
    {"Pad", 11, Pad},
    {"ReduceL1", 18, AxesToOperand},
    {"ReduceL2", 18, AxesToOperand},
    {"ReduceLogSum", 18, AxesToOperand},
    {"ReduceLogSumExp", 18, AxesToOperand},
    {"ReduceMax", 18, AxesToOperand},
    {"ReduceMean", 18, AxesToOperand},
    {"ReduceMin", 18, AxesToOperand},
    {"ReduceProd", 18, AxesToOperand},
    {"ReduceSum", 13, AxesToOperand},
    {"ReduceSumSquare", 18, AxesToOperand},
    {"Resize", 13, Resize},
    {"RoiAlign", 16, RoiAlign},
    {"Slice", 10, Slice},
    {"Softmax", 13, FlattenedSoftmax},
    {"Split", 18, Split},
    {"Squeeze", 13, AxesToOperand},
    {"TopK", 10, TopK},
    {"Unsqueeze", 13, AxesToOperand},
    {"Upsample", kNewestOpset + 1, Upsample},
});
static_assert(std::ranges::is_sorted(kUpgradeRules, {}, &UpgradeRule::op));

}  // namespace

std::string_view NewestName(std::string_view op) {
  return op == "Upsample" ? "Resize" : op == "Scatter" ? "ScatterElements" : op;
}

Values BuildUpgraded(Builder& builder, Draft draft, int64_t opset) {
  const auto* rule = std::ranges::lower_bound(kUpgradeRules, draft.op, {}, &UpgradeRule::op);
  const bool applies = rule != kUpgradeRules.end() && rule->op == draft.op && opset < rule->before;
  Upgrade node(builder, std::move(draft), opset);
  return applies ? rule->apply(node) : node.Build();
}

}  // namespace tensorsan::onnx
