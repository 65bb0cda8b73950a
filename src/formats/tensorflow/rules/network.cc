#include "formats/tensorflow/rules/layout.h"
#include "formats/tensorflow/rules/rules.h"

// Convolutions, pools, norms and dense layers.
namespace tensorsan::tf {
namespace {

using enum ElementType;

int64_t ImageRank(const Lowering& c) { return c.step().op.find("3D") != std::string::npos ? 5 : 4; }

// All the befores, and then all the afters.
Ints ExplicitPads(const Lowering& c, const Layout& layout, int64_t rank) {
  const Ints pairs = c.IntList("explicit_paddings");
  Require(std::ssize(pairs) == 2 * rank, "it needs a pair of paddings for each axis");
  Ints pads;
  for (const int64_t side : {0, 1}) {
    for (int64_t i = 0; i < rank - 2; ++i) pads.push_back(pairs[2 * layout.SpatialAxis(i) + side]);
  }
  return pads;
}

Attributes Window(const Lowering& c, const Layout& layout, int64_t rank) {
  Attributes window = {{"strides", layout.Spatial("strides")}};
  const std::string padding = c.Text("padding");
  Require(padding == "SAME" || padding == "VALID" || padding == "EXPLICIT", "the padding {} is not known",
          Quoted(padding));
  if (padding == "SAME") window.push_back({"auto_pad", std::string("SAME_UPPER")});
  if (padding == "EXPLICIT") window.push_back({"pads", ExplicitPads(c, layout, rank)});
  return window;
}

// From [kernel..., a, b] to [b, a, kernel...]. The TFLite reader has done it already, to the codes.
Value* Filter(Lowering& c, int64_t rank) {
  Value* filter = c.In(1);
  c.RequireRank(filter, rank, "the filter");
  if (c.Flag("is_laid_out")) return filter;
  Ints order = Sequence(-2, rank - 2);
  order[0] = rank - 1;
  order[1] = rank - 2;
  return c.Transpose(filter, order);
}

Value* DepthwiseFilter(Lowering& c) {
  Value* filter = c.In(1);
  c.RequireRank(filter, 4, "the filter");
  const Ints sizes = {c.Static(filter, 0), c.Static(filter, 1), 1, -1};
  return c.Transpose(c.Reshape(filter, c.Integers(sizes)), {3, 2, 0, 1});
}

// For strides of one.
Ints SamePads(const Lowering& c, const Value* filter, const Ints& dilations) {
  Ints pads(2 * dilations.size());
  for (size_t i = 0; i < dilations.size(); ++i) {
    const int64_t taps = c.Static(filter, static_cast<int64_t>(2 + i));
    Require(dilations[i] > 0 && std::max(dilations[i], taps) <= INT32_MAX, "a dilation cannot be {}",
            dilations[i]);
    const int64_t total = (taps - 1) * dilations[i];
    pads[i] = total / 2;
    pads[dilations.size() + i] = total - total / 2;
  }
  return pads;
}

Value* Convolve(Lowering& c) {
  const int64_t rank = ImageRank(c);
  const Layout layout(c, rank);
  Value* image = layout.ToFirst(c.In(0));
  const bool is_depthwise = c.step().op == "DepthwiseConv2dNative";
  Value* filter = is_depthwise ? DepthwiseFilter(c) : Filter(c, rank);
  int64_t groups = 1;
  if (is_depthwise) {
    groups = c.Static(c.In(1), 2);
  } else if (const auto channels = onnx::FixedSize(image, 1), each = onnx::FixedSize(filter, 1);
             channels && each > 0) {
    groups = std::max<int64_t>(*channels / *each, 1);
  }
  Attributes attributes = Window(c, layout, rank);
  if (const Ints dilations = layout.Spatial("dilations"), ones(rank - 2, 1); dilations != ones) {
    // ONNX Runtime, which may run the converted model, does not work out the padding of a dilated window.
    if (c.Text("padding") == "SAME" && layout.Spatial("strides") == ones)
      attributes = {{"pads", SamePads(c, filter, dilations)}};
    attributes.push_back({"dilations", dilations});
  }
  attributes.push_back({"group", groups});
  return layout.Back(c.Make("Conv", {image, filter, c.Maybe(2)}, attributes));
}

// The inputs are the result's shape, the filter, the image and, in TFLite, a bias.
Value* ConvolveBackwards(Lowering& c) {
  const int64_t rank = ImageRank(c), spatial = rank - 2;
  const Layout layout(c, rank);
  Value *image = layout.ToFirst(c.In(2)), *filter = Filter(c, rank), *shape = c.Sizes(0);
  Require(c.Static(shape, 0) == rank, "the result's shape must have {} sizes", rank);
  const Ints strides = layout.Spatial("strides"), dilations = layout.Spatial("dilations");
  Attributes attributes = {{"strides", strides}, {"dilations", dilations}};
  const bool is_same = c.Text("padding") == "SAME";
  Ints pads = c.Text("padding") == "EXPLICIT" ? ExplicitPads(c, layout, rank) : Ints(2 * spatial);
  Ints overhang(spatial);
  const Ints stated = pads;
  bool is_known = c.In(0)->type.contents.has_value();
  for (int64_t i = 0; i < spatial && is_known; ++i) {
    const Dim full =
        (c.DimsOf(image)[2 + i] - 1) * strides[i] + (c.DimsOf(filter)[2 + i] - 1) * dilations[i] + 1;
    const Dim excess = full - c.In(0)->type.contents->at(layout.SpatialAxis(i));
    is_known = excess.is_constant() && std::abs(excess.constant() / 2) < INT32_MAX &&
               std::abs(pads[i] / 2) < INT32_MAX;
    if (!is_known) break;
    if (is_same) pads[i] = std::max<int64_t>(excess.constant(), 0) / 2;
    pads[spatial + i] = std::max<int64_t>(excess.constant() - pads[i], 0);
    overhang[i] = pads[i] + pads[spatial + i] - excess.constant();
  }
  if (is_known) {
    attributes.insert(attributes.end(), {{"pads", pads}, {"output_padding", overhang}});
    return layout.Back(c.Make("ConvTranspose", {image, filter, c.Maybe(3)}, attributes));
  }
  Value* full = c.Make("ConvTranspose", {image, filter}, attributes);
  Value* wanted =
      c.Make("Gather", {shape, c.Integers(Sequence(layout.SpatialAxis(0), layout.SpatialAxis(spatial)))});
  Value* excess = c.Make("Sub", {c.ShapeOf(full, 2), wanted});
  Value* before = is_same ? c.Make("Div", {c.Make("Max", {excess, c.Integer(0)}), c.Integer(2)})
                          : c.Integers({stated.begin(), stated.begin() + spatial});
  Value* amounts = c.Join({c.Make("Neg", {before}), c.Make("Sub", {before, excess})});
  Value* result = layout.Back(c.Make("Pad", {full, amounts, nullptr, c.Integers(Sequence(2, rank))}));
  return c.Maybe(3) != nullptr ? c.Make("Add", {result, c.In(3)}) : result;
}

Value* Pool(Lowering& c) {
  const int64_t rank = ImageRank(c);
  const Layout layout(c, rank);
  Attributes attributes = Window(c, layout, rank);
  attributes.push_back({"kernel_shape", layout.Spatial("ksize")});
  const auto pool = [&](std::string_view op, Value* image) {
    return layout.Back(c.Make(op, {layout.ToFirst(image)}, attributes));
  };
  if (c.step().op == "_L2Pool")
    return c.Make("Sqrt", {pool("AveragePool", c.Make("Mul", {c.In(0), c.In(0)}))});
  return pool(c.step().op.starts_with("Max") ? "MaxPool" : "AveragePool", c.In(0));
}

Value* AddBias(Lowering& c) {
  Value* bias = c.In(1);
  if (c.Text("data_format").starts_with("NC")) bias = Layout(c, c.Rank(c.In(0))).PerChannel(bias);
  return c.Make("Add", {c.In(0), bias});
}

Values NormalizeBatch(Lowering& c) {
  const int64_t rank = c.Text("data_format").size() == 5 ? 5 : 4;
  const Layout layout(c, rank);
  Value *x = c.CastLike(c.In(0), c.In(1)), *mean = c.In(3), *variance = c.In(4);
  Values results = {nullptr, mean, variance};
  if (c.Int("is_training", 1) != 0) {
    Ints axes = Sequence(0, rank);
    std::erase(axes, layout.channel_axis());
    const auto average = [&](Value* image) {
      return c.Make("ReduceMean", {image, c.Integers(axes)}, {{"keepdims", int64_t{0}}});
    };
    mean = average(x);
    Value* centred = c.Make("Sub", {x, layout.PerChannel(mean)});
    variance = average(c.Make("Mul", {centred, centred}));
    Value* count = c.CastLike(c.Make("Div", {c.Make("Size", {x}), c.Make("Size", {mean})}), x);
    Value* freedom = c.Make("Max", {c.Make("Sub", {count, c.ScalarLike(1, x)}), c.ScalarLike(1, x)});
    const Values latest = {nullptr, mean, c.Make("Mul", {variance, c.Make("Div", {count, freedom})})};
    const float weight = c.Real("exponential_avg_factor", 1);
    for (const size_t i : {1, 2}) {
      results[i] = weight == 1 ? latest[i]
                               : c.Make("Add", {c.Make("Mul", {results[i], c.ScalarLike(1 - weight, x)}),
                                                c.Make("Mul", {latest[i], c.ScalarLike(weight, x)})});
    }
  }
  Value* deviation =
      c.Make("Sqrt", {c.Make("Add", {variance, c.ScalarLike(c.Real("epsilon", 1e-4F), variance)})});
  Value* scale = c.Make("Div", {c.In(1), deviation});
  Value* shift = c.Make("Sub", {c.In(2), c.Make("Mul", {mean, scale})});
  results[0] = c.CastLike(
      c.Make("Add", {c.Make("Mul", {x, layout.PerChannel(scale)}), layout.PerChannel(shift)}), c.In(0));
  return results;
}

Value* NormalizeResponse(Lowering& c) {
  const int64_t radius = c.Int("depth_radius", 5);
  Require(radius >= 0 && radius < INT32_MAX, "its radius cannot be {}", radius);
  const int64_t size = 2 * radius + 1;
  const Layout layout(c, 4);
  return layout.Back(c.Make("LRN", {layout.ToFirst(c.In(0))},
                            {{"size", size},
                             {"alpha", c.Real("alpha", 1) * static_cast<float>(size)},
                             {"beta", c.Real("beta", 0.5F)},
                             {"bias", c.Real("bias", 1)}}));
}

Value* NormalizeLength(Lowering& c) {
  constexpr double kLeastLength = 1e-6;  // TFLite's.
  Value* length = c.Make("ReduceL2", {c.In(0), c.Integers({-1})});
  return c.Make("Div", {c.In(0), c.Make("Max", {length, c.ScalarLike(kLeastLength, length)})});
}

// The TFLite reader has transposed the weights. Rows of any shape are cut to their length.
Value* FullyConnected(Lowering& c) {
  Value *data = c.In(0), *weights = c.In(1);
  c.RequireRank(weights, 2, "the weights");
  const bool is_matrix = c.Rank(data) == 2 && c.DimsOf(data)[1] == c.DimsOf(weights)[0];
  if (!c.Flag("keep_num_dims") && !is_matrix)
    data = c.Reshape(data, c.Join({c.Integers({-1}), c.Size(weights, 0)}));
  Value* product = c.Make("MatMul", {data, weights});
  return c.Maybe(2) != nullptr ? c.Make("Add", {product, c.In(2)}) : product;
}

Values CrossEntropy(Lowering& c) {
  Value *logs = c.Make("LogSoftmax", {c.In(0)}), *labels = c.In(1);
  Value* terms = nullptr;
  if (c.step().op.starts_with("Sparse")) {
    Value* picked = c.Unsqueeze(c.Index(labels), {1});
    terms = c.Make("GatherElements", {logs, picked}, {{"axis", int64_t{1}}});
    labels = c.CastLike(c.Make("Equal", {picked, c.Positions(c.Size(logs, 1))}), logs);
  } else {
    terms = c.Make("Mul", {labels, logs});
  }
  return {c.Make("Neg", {c.Make("ReduceSum", {terms, c.Integers({1})}, {{"keepdims", int64_t{0}}})}),
          c.Make("Sub", {c.Make("Exp", {logs}), labels})};
}

}  // namespace

Rules NetworkRules() {
  return {{"Conv2D", Convolve},
          {"Conv3D", Convolve},
          {"DepthwiseConv2dNative", Convolve},
          {"Conv2DBackpropInput", ConvolveBackwards},
          {"Conv3DBackpropInputV2", ConvolveBackwards},
          {"MaxPool", Pool},
          {"MaxPool3D", Pool},
          {"AvgPool", Pool},
          {"AvgPool3D", Pool},
          {"_L2Pool", Pool},
          {"BiasAdd", AddBias},
          {"BiasAddV1", AddBias},
          {"FusedBatchNorm", NormalizeBatch},
          {"FusedBatchNormV2", NormalizeBatch},
          {"FusedBatchNormV3", NormalizeBatch},
          {"LRN", NormalizeResponse},
          {"_L2Normalize", NormalizeLength},
          {"_FullyConnected", FullyConnected},
          {"SoftmaxCrossEntropyWithLogits", CrossEntropy},
          {"SparseSoftmaxCrossEntropyWithLogits", CrossEntropy}};
}

}  // namespace tensorsan::tf
