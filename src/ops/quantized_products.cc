#include "ops/quantized_products.h"

#include <cmath>

#include "base/arithmetic.h"
#include "ops/matmul.h"
#include "ops/rules.h"
#include "ops/strided.h"
#include "ops/wide.h"

namespace tensorsan {
namespace {

using enum ElementType;

void RequireCodes(const TensorType& codes, const TensorType& zero_point, std::string_view role) {
  Require(codes.element == kI8 || codes.element == kU8, "{} must hold int8 or uint8, not {}", role,
          codes.element);
  RequireSameElement(codes, zero_point);
}

std::vector<TensorType> AsFloats(const TensorType& a, const TensorType& b) {
  return {{kF32, a.shape}, {kF32, b.shape}};
}

bool MayBeShared(const TensorType& parameter) {
  return !parameter || !Conflict(Product(parameter.dims()), 1);
}

// `along` is -2 for the rows of A, and -1 for the columns of B.
void CheckMatrixParameter(const TensorType& parameter, const TensorType& matrix, int64_t along,
                          std::string_view role) {
  if (MayBeShared(parameter)) return;
  if (matrix.rank() < 2) return RequireOneElement(parameter, role);
  if (parameter.rank() == 1) return RequireShape(parameter, {matrix.dim(along)}, role);
  Dims dims = matrix.dims();
  dims[dims.size() - (along == -1 ? 2 : 1)] = 1;
  RequireBroadcastsTo(parameter, dims, role);
}

void CheckFilterParameter(const TensorType& parameter, const TensorType& weights, std::string_view role) {
  if (!MayBeShared(parameter)) RequireShape(parameter, {weights.dim(0)}, role);
}

// A list of parameters lies along `axis`, and any other shape broadcasts.
Wide<double> ForEachCode(const Tensor& parameter, const Tensor& codes, int64_t axis) {
  Shape shape = parameter.size() == 1 ? Shape() : parameter.shape();
  if (shape.size() == 1) shape.resize(codes.rank() - NormalizeAxis(axis, codes.rank()), 1);
  return Wide<double>(Broadcasted(parameter.Reshaped(shape), codes.shape(), kF64));
}

// As float64, in which sums of products of unscaled codes are exact.
Tensor Decoded(const Tensor& codes, const Tensor& zero_point, const Tensor& scale, int64_t axis) {
  Tensor result = Tensor::Uninitialized(kF64, codes.shape());
  ConvertInto(codes, result);
  const std::span<double> values = result.mutable_values<double>();
  if (zero_point) {
    const Wide<double> zeros = ForEachCode(zero_point, codes, axis);
    for (size_t i = 0; i < values.size(); ++i) values[i] -= zeros[i];
  }
  if (scale) {
    const Wide<double> scales = ForEachCode(scale, codes, axis);
    for (size_t i = 0; i < values.size(); ++i) values[i] *= scales[i];
  }
  return result;
}

template <typename Product>
Tensor InFloat64(const Product& product, const std::vector<Tensor>& operands, const Shape& shape) {
  Tensor result = Tensor::Zeros(kF64, shape);
  product.Evaluate(operands, result);
  return result;
}

void CheckQLinearParameters(Types in) {
  RequireCodes(in[0], in[2], "the data");
  RequireCodes(in[3], in[5], "the weights");
  RequireCodes(in[7], {}, "the result's zero point");
  for (const int scale : {1, 4, 6}) RequireElement(in[scale], Accepts::kFloats, "a scale");
  RequireOneElement(in[6], "the result's scale");
  RequireOneElement(in[7], "the result's zero point");
}

void Requantize(const Tensor& unquantized, Tensors in, Tensor& out) {
  QuantizeLinear quantize;
  quantize.precision = kF32;
  quantize.Evaluate(std::vector{unquantized, in[6], in[7]}, out);
}

// The scale or the zero point of each block, in any shape.
void RequireCount(const TensorType& type, int64_t count, std::string_view role) {
  if (!type || !Conflict(Product(type.dims()), count)) return;
  Fail(ErrorKind::kShape, "{} must have {}, not the shape {}", role, Counted(count, "element"),
       ToString(type.dims()));
}

int CodeAt(const uint8_t* packed, int64_t position, int64_t bits) {
  return packed[position * bits / 8] >> (position * bits % 8) & ((1 << bits) - 1);
}

// In the kernel's float32 arithmetic where that holds the values, so that both find the same codes.
void RoundToInt8(std::span<double> block) {
  double largest = 1e-30F;
  for (const double value : block) largest = Larger(largest, std::fabs(value));
  if (!std::isfinite(largest)) return;
  const bool narrow = largest <= LargestFinite(kF32);
  for (double& value : block) {
    const double code =
        narrow ? static_cast<float>(value) * (127 / static_cast<float>(largest)) : value * (127 / largest);
    value = std::nearbyint(code) * (largest / 127);
  }
}

}  // namespace

TensorType MatMulInteger::Infer(Types in) const {
  RequireCodes(in[0], in[2], "A");
  RequireCodes(in[1], in[3], "B");
  CheckMatrixParameter(in[2], in[0], -2, "A's zero point");
  CheckMatrixParameter(in[3], in[1], -1, "B's zero point");
  return {kI32, MatMul().Infer(AsFloats(in[0], in[1])).shape};
}

void MatMulInteger::Evaluate(Tensors in, Tensor& out) const {
  const std::vector operands = {Decoded(in[0], in[2], {}, -2), Decoded(in[1], in[3], {}, -1)};
  ConvertInto(Convert(InFloat64(MatMul(), operands, out.shape()), kI64), out);
}

double MatMulInteger::Flops(Types in, const TensorType& out) const { return MatMul().Flops(in, out); }

TensorType ConvInteger::Infer(Types in) const {
  RequireCodes(in[0], in[2], "the data");
  RequireCodes(in[1], in[3], "the weights");
  TensorType result{kI32, conv.Infer(AsFloats(in[0], in[1])).shape};
  RequireOneElement(in[2], "the data's zero point");
  CheckFilterParameter(in[3], in[1], "the weights' zero point");
  return result;
}

void ConvInteger::Evaluate(Tensors in, Tensor& out) const {
  const std::vector operands = {Decoded(in[0], in[2], {}, 0), Decoded(in[1], in[3], {}, 0)};
  ConvertInto(Convert(InFloat64(conv, operands, out.shape()), kI64), out);
}

double ConvInteger::Flops(Types in, const TensorType& out) const { return conv.Flops(in, out); }

TensorType QLinearMatMul::Infer(Types in) const {
  CheckQLinearParameters(in);
  CheckMatrixParameter(in[1], in[0], -2, "A's scale");
  CheckMatrixParameter(in[2], in[0], -2, "A's zero point");
  CheckMatrixParameter(in[4], in[3], -1, "B's scale");
  CheckMatrixParameter(in[5], in[3], -1, "B's zero point");
  return {in[7].element, MatMul().Infer(AsFloats(in[0], in[3])).shape};
}

Tensor QLinearMatMul::Unquantized(Tensors in, const Shape& shape) const {
  return InFloat64(MatMul(), {Decoded(in[0], in[2], in[1], -2), Decoded(in[3], in[5], in[4], -1)}, shape);
}

void QLinearMatMul::Evaluate(Tensors in, Tensor& out) const {
  Requantize(Unquantized(in, out.shape()), in, out);
}

double QLinearMatMul::Flops(Types in, const TensorType& out) const { return MatMul().Flops(in, out); }

TensorType QLinearConv::Infer(Types in) const {
  CheckQLinearParameters(in);
  TensorType result{in[7].element, conv.Infer(AsFloats(in[0], in[3])).shape};
  RequireOneElement(in[1], "the data's scale");
  RequireOneElement(in[2], "the data's zero point");
  CheckFilterParameter(in[4], in[3], "the weights' scale");
  CheckFilterParameter(in[5], in[3], "the weights' zero point");
  Require(!in[8] || in[8].element == kI32, "the bias must hold int32, not {}", in[8].element);
  RequireShape(in[8], {in[3].dim(0)}, "the bias");
  return result;
}

Tensor QLinearConv::Unquantized(Tensors in, const Shape& shape) const {
  std::vector operands = {Decoded(in[0], in[2], in[1], 0), Decoded(in[3], in[5], in[4], 0)};
  if (in[8]) operands.push_back(Decoded(Decoded(in[8], {}, in[1], 0), {}, in[4], 0));
  return InFloat64(conv, operands, shape);
}

void QLinearConv::Evaluate(Tensors in, Tensor& out) const {
  Requantize(Unquantized(in, out.shape()), in, out);
}

double QLinearConv::Flops(Types in, const TensorType& out) const {
  return conv.Flops(AsFloats(in[0], in[3]), out);
}

void DynamicQuantizeLinear::Infer(Types in, std::span<TensorType> out) const {
  RequireElement(in[0], Accepts::kFloats, "the data");
  SetResults(out, {{kU8, in[0].shape}, TensorType::Of(kF32, {}), TensorType::Of(kU8, {})});
}

std::vector<Tensor> DynamicQuantizeLinear::StaticOperands(const Tensor& data) {
  double low = 0;
  double high = 0;
  for (const double value : Wide<double>(data)) {
    low = Smaller(low, value);
    high = Larger(high, value);
  }
  float scale = static_cast<float>(high - low) / 255;
  if (scale == 0) scale = 1;
  const float zero = std::isfinite(scale) ? std::nearbyint(static_cast<float>(-low) / scale) : 0;
  return {data, Tensor::Scalar(scale), Tensor::Scalar(static_cast<uint8_t>(std::min(zero, 255.0F)))};
}

void DynamicQuantizeLinear::Evaluate(Tensors in, std::span<Tensor> out) const {
  const std::vector<Tensor> operands = StaticOperands(in[0]);
  // Otherwise the scale carries the fault on, and the codes mean nothing.
  if (std::isfinite(operands[1].FloatAt(0))) QuantizeLinear().Evaluate(operands, out[0]);
  for (size_t i = 1; i < out.size(); ++i) ConvertInto(operands[i], out[i]);
}

void MatMulNBits::Describe(AttributeVisitor& attributes) {
  attributes.Required("K", K);
  attributes.Required("N", N);
  // Older versions of ONNX Runtime require it.
  if (attributes.reading()) {
    attributes("bits", bits);
  } else {
    attributes.Required("bits", bits);
  }
  attributes.Required("block_size", block_size);
  attributes("accuracy_level", accuracy_level);
  std::optional<int64_t> prepacked;
  attributes("weight_prepacked", prepacked);
  if (!attributes.reading()) return;
  if (prepacked.value_or(0) != 0) {
    throw Error(ErrorKind::kUnsupported, "its weights are packed for a GPU",
                "quantise the model again for the CPU");
  }
  Require(K >= 1 && K <= INT32_MAX && N >= 1 && N <= INT32_MAX, "K = {} or N = {} is out of range", K, N);
  Require(bits == 2 || bits == 4 || bits == 8, "a weight must have 2, 4 or 8 bits, not {}", bits);
  Require(block_size >= 16 && block_size <= INT32_MAX && (block_size & (block_size - 1)) == 0,
          "the block size must be a power of two from 16, not {}", block_size);
  Require(accuracy_level >= 0 && accuracy_level <= 4, "the accuracy level must be from 0 to 4, not {}",
          accuracy_level);
}

int64_t MatMulNBits::blocks() const { return CeilDivide(K, block_size); }

TensorType MatMulNBits::Infer(Types in) const {
  RequireElement(in[0], Accepts::kFloats, "A");
  RequireRankAtLeast(in[0], 1, "A");
  if (Conflict(in[0].dim(-1), K))
    Fail(ErrorKind::kShape, "A has the shape {}, but its last size must be K = {}", ToString(in[0].dims()),
         K);
  Require(in[1].element == kU8, "B must hold uint8, not {}", in[1].element);
  RequireCount(in[1], CheckedMultiply(N * blocks(), block_size * bits / 8), "B");
  RequireSameElement(in[0], in[2]);
  RequireCount(in[2], N * blocks(), "the scales");
  const bool packed = in[3].element == kU8;
  if (!packed) RequireSameElement(in[0], in[3]);
  RequireCount(in[3], N * (packed ? CeilDivide(blocks() * bits, 8) : blocks()), "the zero points");
  RequireElement(in[4], Accepts::kIntegers, "g_idx");
  if (in[4] && Conflict(Product(in[4].dims()), blocks() * block_size)) RequireCount(in[4], K, "g_idx");
  RequireSameElement(in[0], in[5]);
  RequireShape(in[5], {N}, "the bias");
  Dims dims = in[0].dims();
  dims.back() = N;
  return {in[0].element, std::move(dims)};
}

namespace {

// Dequantises a row at a time, so that the whole matrix need never be wide.
class BlockRows {
 public:
  BlockRows(const MatMulNBits& op, Tensors in, FaultSink& faults)
      : op_(op), codes_(in[1]), scales_(in[2]), zero_points_(in[3]), block_of_(op.K), row_(op.K) {
    for (int64_t k = 0; k < op.K; ++k) {
      const int64_t block = in[4] ? in[4].IntegerAt(k) : k / op.block_size;
      if (block >= 0 && block < op.blocks()) {
        block_of_[k] = block;
      } else {
        faults.OutOfBounds({.operand = 4, .element = k, .value = block, .extent = op.blocks()});
      }
    }
  }

  const std::vector<double>& Row(int64_t n) {
    const int64_t blocks = op_.blocks();
    std::vector<double> zeros(blocks, 1 << (op_.bits - 1));
    for (int64_t block = 0; zero_points_ && block < blocks; ++block) {
      zeros[block] = zero_points_.element() == kU8 ? CodeAt(RowOf(zero_points_, n), block, op_.bits)
                                                   : zero_points_.FloatAt(n * blocks + block);
    }
    const uint8_t* codes = RowOf(codes_, n);
    for (int64_t k = 0; k < op_.K; ++k)
      row_[k] = (CodeAt(codes, k, op_.bits) - zeros[block_of_[k]]) * scales_[n * blocks + block_of_[k]];
    return row_;
  }

 private:
  const uint8_t* RowOf(const Tensor& packed, int64_t n) const {
    return packed.values<uint8_t>().data() + n * (packed.size() / op_.N);
  }

  MatMulNBits op_;
  Tensor codes_;
  Wide<double> scales_;
  Tensor zero_points_;
  std::vector<int64_t> block_of_;
  std::vector<double> row_;
};

}  // namespace

Tensor MatMulNBits::Dequantized(Tensors in, ElementType element, FaultSink& faults) const {
  Tensor matrix = Tensor::Uninitialized(element, {N, K});
  BlockRows rows(*this, in, faults);
  for (int64_t n = 0; n < N; ++n)
    ConvertElements(kF64, rows.Row(n).data(), element, matrix.mutable_data() + n * K * ByteWidth(element), K);
  return matrix;
}

void MatMulNBits::Evaluate(Tensors in, Tensor& out, FaultSink& faults) const {
  const int64_t count = in[0].size() / K;
  const Scratch<double> a(in[0].shape());
  ConvertElements(in[0].element(), in[0].data(), kF64, a.data(), in[0].size());
  for (int64_t row = 0; rounds_data() && row < count; ++row) {
    for (int64_t k = 0; k < K; k += block_size)
      RoundToInt8(a.subspan(row * K + k, std::min(block_size, K - k)));
  }
  const Wide<double> bias(in[5]);
  const Scratch<double> y(out.shape());
  BlockRows rows(*this, in, faults);
  for (int64_t n = 0; n < N; ++n) {
    const double* weights = rows.Row(n).data();
    for (int64_t row = 0; row < count; ++row)
      y[row * N + n] = Dot(&a[row * K], weights, K) + (bias.empty() ? 0 : bias[n]);
  }
  y.RoundInto(out);
}

double MatMulNBits::Flops(Types /*in*/, const TensorType& out) const {
  return 2 * CountOf(out) * static_cast<double>(K);
}

void AddQuantizedProductOps(OpList& list) {
  list.Add<MatMulInteger, ConvInteger, QLinearMatMul, QLinearConv, DynamicQuantizeLinear, MatMulNBits>();
}

}  // namespace tensorsan
