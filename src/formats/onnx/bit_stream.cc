#include "formats/onnx/bit_stream.h"

#include "base/arithmetic.h"

namespace tensorsan::onnx {

Tensor UnpackBits(std::span<const uint8_t> bytes, ElementType element, const Shape& shape) {
  const int bits = BitWidth(element);
  const int mask = (1 << bits) - 1;
  const int sign = IsSignedInteger(element) ? 1 << (bits - 1) : 0;
  Tensor tensor = Tensor::Uninitialized(element, shape);
  const uint8_t* next = bytes.data();
  int pending = 0;
  int pending_bits = 0;
  for (std::byte& out : std::span(tensor.mutable_data(), tensor.size())) {
    if (pending_bits < bits) {
      pending |= *next++ << pending_bits;
      pending_bits += 8;
    }
    out = static_cast<std::byte>(((pending & mask) ^ sign) - sign);
    pending >>= bits;
    pending_bits -= bits;
  }
  return tensor;
}

std::string PackBits(const Tensor& tensor) {
  const int bits = BitWidth(tensor.element());
  std::string bytes;
  bytes.reserve(CeilDivide(tensor.size() * bits, 8));
  int pending = 0;
  int pending_bits = 0;
  for (const char element : tensor.bytes()) {
    pending |= (static_cast<uint8_t>(element) & ((1 << bits) - 1)) << pending_bits;
    pending_bits += bits;
    if (pending_bits < 8) continue;
    bytes += static_cast<char>(pending);
    pending >>= 8;
    pending_bits -= 8;
  }
  if (pending_bits > 0) bytes += static_cast<char>(pending);
  return bytes;
}

}  // namespace tensorsan::onnx
