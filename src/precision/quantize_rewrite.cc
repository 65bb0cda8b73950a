#include <algorithm>

#include "ir/inference.h"
#include "ir/rewriter.h"
#include "ops/arithmetic.h"
#include "ops/cast.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/quantized_products.h"
#include "ops/views.h"
#include "precision/quantize_plan.h"

// Each form is the one that runtimes know from other quantisers, and fuse into an integer kernel.
namespace tensorsan {
namespace {

// It lets a kernel round each block of the data to 8 bits, which adds little to the error of 4-bit weights.
constexpr int64_t kInt8AccuracyLevel = 4;

Value* Named(Value* value, const std::string& stem, std::string_view suffix) {
  if (!stem.empty()) value->name = stem + std::string(suffix);
  return value;
}

// A vector of a convolution's channels, shaped to broadcast over its result.
Shape ChannelShape(const Site& site) {
  Shape shape(site.weights.rank() - 1, 1);
  shape[0] = site.scales.size();
  return shape;
}

class SiteRewriter {
 public:
  SiteRewriter(Graph& graph, const QuantizationPlan& plan)
      : plan_(plan), places_(PlacesOf(graph)), made_(plan.activations.size()) {}

  void Rewrite(const Site& site) {
    const auto [graph, node] = places_[site.place];
    if (site.kind != Site::Kind::kTable && plan_.options.scheme == Scheme::kStaticInt8)
      return Surround(*graph, *node, site);
    Patch patch(*graph, *node);
    patch.Commit(site.kind == Site::Kind::kTable ? LookUp(patch, *node, site)
                 : node->As<Conv>() != nullptr   ? ConvolveCodes(patch, *node, site)
                                                 : Multiply(patch, *node, site));
  }

 private:
  static Value* Codes(Builder& builder, const Site& site) {
    return Named(builder.MakeConstant(site.codes), site.weights_name, "_quantized");
  }

  static Value* Scales(Builder& builder, const Site& site, const Shape& shape) {
    return Named(builder.MakeConstant(site.scales.Reshaped(shape)), site.weights_name, "_scale");
  }

  static Value* Zeros(Builder& builder, const Site& site) {
    return Named(builder.MakeConstant(Tensor::Zeros(ElementType::kI8, site.scales.shape())),
                 site.weights_name, "_zero_point");
  }

  Value* Smoothed(Builder& builder, Value* value, size_t activation) const {
    const std::vector<float>& factors = plan_.activations[activation].factors;
    if (factors.empty()) return value;
    Value* constant = Named(builder.MakeConstant(Tensor::Vector(factors)), value->name, "_smoothing");
    return Named(builder.Make(Mul{}, {value, constant}), value->name, "_smoothed");
  }

  // Through QuantizeLinear and DequantizeLinear. All the sites that read an activation share the pair.
  Value* RoundTrip(Builder& builder, Value* value, size_t activation) {
    if (made_[activation] != nullptr) return made_[activation]->result();
    const ByteScale& bytes = plan_.activations[activation].scale;
    Value* data = Smoothed(builder, value, activation);
    const std::string& name =
        data->name;  // `diff` takes codes for those of the tensor that they are named after.
    Value* scale = Named(builder.MakeConstant(Tensor::Scalar(bytes.scale)), name, "_scale");
    Value* zero = Named(builder.MakeConstant(Tensor::Scalar(bytes.zero_point)), name, "_zero_point");
    Value* codes = Named(builder.Make(QuantizeLinear{}, {data, scale, zero}), name, "_quantized");
    made_[activation] = builder.MakeNode(DequantizeLinear{}, {codes, scale, zero}, 1);
    return Named(made_[activation]->result(), name, "_dequantized");
  }

  static DequantizeLinear AlongAxis(int64_t axis) {
    DequantizeLinear op;
    op.axis = axis;
    return op;
  }

  void Surround(Graph& graph, Node& node, const Site& site) {
    Builder before(graph, node.origins, &node);
    for (size_t i = 0; i < site.inputs.size(); ++i)
      node.SetOperand(i, RoundTrip(before, node.operand(i), site.inputs[i]));
    if (site.codes) {
      const auto* gemm = node.As<Gemm>();
      const int64_t axis = node.As<Conv>() != nullptr || (gemm != nullptr && gemm->transB) ? 0 : 1;
      const Values operands = {Codes(before, site), Scales(before, site, site.scales.shape()),
                               Zeros(before, site)};
      node.SetOperand(1, Named(before.Make(AlongAxis(axis), operands), site.weights_name, "_dequantized"));
    }
    if (site.bias_codes) {
      const std::string& name = node.operand(2)->name;
      const Values operands = {Named(before.MakeConstant(site.bias_codes), name, "_quantized"),
                               Named(before.MakeConstant(site.bias_scales), name, "_scale")};
      node.SetOperand(2, Named(before.Make(AlongAxis(0), operands), name, "_dequantized"));
    }
    if (site.result) RoundResult(graph, site, *WithActivation(&node));
  }

  // The result does not leave the graph, so some node of that graph follows `last`.
  void RoundResult(Graph& graph, const Site& site, const Node& last) {
    const auto place = std::ranges::find(places_.begin() + site.place, places_.end(), &last, &Place::node);
    Builder after(graph, last.origins, std::next(place)->node);
    const std::vector<Use> uses = last.result()->uses();
    Value* rounded = RoundTrip(after, last.result(), *site.result);
    for (const Use& use : uses) use.user->SetOperand(use.operand, rounded);
  }

  // Only the rows that are read become floats.
  static Value* LookUp(Patch& patch, const Node& node, const Site& site) {
    Value* codes = patch.Make(Gather{}, {Codes(patch, site), node.operand(1)});
    Value* scales = patch.Make(Gather{}, {Scales(patch, site, {site.scales.size(), 1}), node.operand(1)});
    return patch.Make(Mul{}, {patch.Make(Cast{ElementType::kF32}, {codes}), scales});
  }

  const Node& DynamicCodes(Patch& patch, Value* data, size_t activation) {
    Node*& made = made_[activation];
    if (made != nullptr) return *made;
    made = patch.MakeNode(DynamicQuantizeLinear{}, {Smoothed(patch, data, activation)}, 3);
    Named(made->result(0), data->name, "_quantized");
    Named(made->result(1), data->name, "_scale");
    Named(made->result(2), data->name, "_zero_point");
    return *made;
  }

  static Value* Rescale(Patch& patch, Value* sums, const Node& input, Value* scales) {
    Value* floats = patch.Make(Cast{ElementType::kF32}, {sums});
    return patch.Make(Mul{}, {floats, patch.Make(Mul{}, {input.result(1), scales})});
  }

  Value* ConvolveCodes(Patch& patch, const Node& node, const Site& site) {
    const Node& input = DynamicCodes(patch, node.operand(0), site.inputs[0]);
    Value* sums =
        patch.Make(ConvInteger{*node.As<Conv>()}, {input.result(0), Codes(patch, site), input.result(2)});
    const Shape shape = ChannelShape(site);
    Value* result = Rescale(patch, sums, input, Scales(patch, site, shape));
    Value* bias = node.operand(2);
    if (bias == nullptr) return result;
    const Tensor& known = bias->type.constant;
    bias = known.size() == shape[0] ? Named(patch.MakeConstant(known.Reshaped(shape)), bias->name, "")
                                    : patch.Make(Reshape{}, {bias, patch.MakeIntegers(shape)});
    return patch.Make(Add{}, {result, bias});
  }

  Value* MultiplyCodes(Patch& patch, Value* data, const Site& site) {
    const Node& input = DynamicCodes(patch, data, site.inputs[0]);
    Value* sums = patch.Make(MatMulInteger{},
                             {input.result(0), Codes(patch, site), input.result(2), Zeros(patch, site)});
    return Rescale(patch, sums, input, Scales(patch, site, site.scales.shape()));
  }

  Value* MultiplyBlocks(Patch& patch, Value* data, const Site& site) const {
    const int64_t outputs = site.codes.shape()[0];
    const MatMulNBits op{.K = site.weights.size() / outputs,
                         .N = outputs,
                         .block_size = plan_.options.block_size,
                         .accuracy_level = kInt8AccuracyLevel};
    return patch.Make(op, {data, Codes(patch, site), Scales(patch, site, site.scales.shape()),
                           Named(patch.MakeConstant(site.zero_points), site.weights_name, "_zero_point")});
  }

  static Value* Times(Patch& patch, Value* value, float factor) {
    return factor == 1 ? value : patch.Make(Mul{}, {value, patch.MakeConstant(Tensor::Scalar(factor))});
  }

  Value* Multiply(Patch& patch, const Node& node, const Site& site) {
    const Gemm gemm = node.As<Gemm>() != nullptr ? *node.As<Gemm>() : Gemm{};
    Value* data = gemm.transA ? patch.Make(Transpose{{1, 0}}, {node.operand(0)}) : node.operand(0);
    Value* product = plan_.options.scheme == Scheme::kInt4Weights ? MultiplyBlocks(patch, data, site)
                                                                  : MultiplyCodes(patch, data, site);
    product = Times(patch, product, gemm.alpha);
    if (node.operand(2) == nullptr || gemm.beta == 0) return product;
    return patch.Make(Add{}, {product, Times(patch, node.operand(2), gemm.beta)});
  }

  const QuantizationPlan& plan_;
  std::vector<Place> places_;
  std::vector<Node*> made_;  // For each activation, the node that gives it to the sites.
};

}  // namespace

void RewriteSites(Graph& graph, const QuantizationPlan& plan, const Selection& selection) {
  SiteRewriter rewriter(graph, plan);
  for (size_t i = 0; i < plan.sites.size(); ++i) {
    if (selection[i]) rewriter.Rewrite(plan.sites[i]);
  }
  InferTypes(graph);
}

}  // namespace tensorsan
