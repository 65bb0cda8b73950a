#include "ops/strided.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "tensor/convert.h"

namespace tensorsan {

StridedReader::StridedReader(Tensor source, const Shape& shape, const std::vector<int64_t>& strides,
                             int64_t offset)
    : source_(std::move(source)), offset_(offset) {
  if (ElementCount(shape) == 0) return;
  // Neighbouring axes that step as one are merged, so that rows are long.
  Shape sizes;
  std::vector<int64_t> steps;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    if (!sizes.empty() && steps.back() == strides[axis] * shape[axis]) {
      sizes.back() *= shape[axis];
      steps.back() = strides[axis];
    } else {
      sizes.push_back(shape[axis]);
      steps.push_back(strides[axis]);
    }
  }
  if (sizes.empty()) return;
  row_length_ = sizes.back();
  row_stride_ = steps.back();
  sizes.pop_back();
  steps.pop_back();
  rows_ = Odometer(std::move(sizes), std::move(steps));
}

StridedReader StridedReader::Broadcasting(const Tensor& source, const Shape& target) {
  return {source, target, BroadcastStrides(source.shape(), target)};
}

void StridedReader::Read(ElementType element, void* to, int64_t count) {
  if (element == source_.element()) return Copy(to, count);
  std::array<uint64_t, 256> block;
  for (int64_t done = 0; done < count; done += std::ssize(block)) {
    const int64_t length = std::min(std::ssize(block), count - done);
    Copy(block.data(), length);
    ConvertElements(source_.element(), block.data(), element,
                    static_cast<std::byte*>(to) + done * ByteWidth(element), length);
  }
}

void StridedReader::Copy(void* to, int64_t count) {
  WithSameWidth(source_.element(), [&](auto word) {
    constexpr int64_t kWidth = sizeof(word);
    const int64_t step = row_stride_ * kWidth;
    auto* target = static_cast<std::byte*>(to);
    while (count > 0) {
      const int64_t length = std::min(count, row_length_ - column_);
      const std::byte* from = source_.data() + (offset_ + rows_.offset() + column_ * row_stride_) * kWidth;
      if (step == kWidth) {
        std::memcpy(target, from, length * kWidth);
      } else {
        for (int64_t i = 0; i < length; ++i) std::memcpy(target + i * kWidth, from + i * step, kWidth);
      }
      target += length * kWidth;
      count -= length;
      column_ += length;
      if (column_ == row_length_) {
        column_ = 0;
        rows_.Advance();
      }
    }
  });
}

void TransposeInto(const Tensor& from, const std::vector<int64_t>& perm, Tensor& to) {
  StridedReader(from, Permute(from.shape(), perm), Permute(Strides(from.shape()), perm)).ReadInto(to);
}

Tensor Transposed(const Tensor& from, const std::vector<int64_t>& perm, ElementType element) {
  if (std::ranges::is_sorted(perm)) return Convert(from, element);
  Tensor to = Tensor::Uninitialized(element, Permute(from.shape(), perm));
  TransposeInto(from, perm, to);
  return to;
}

Tensor Broadcasted(const Tensor& from, const Shape& shape, ElementType element) {
  Tensor to = Tensor::Uninitialized(element, shape);
  StridedReader::Broadcasting(Convert(from, element), shape).ReadInto(to);
  return to;
}

void RemapInto(const Tensor& from, const std::vector<std::vector<int64_t>>& sources, const Tensor& fill,
               Tensor& to) {
  if (to.size() == 0) return;
  if (sources.empty()) return ConvertInto(from, to);
  const Tensor data = Convert(from, to.element());
  const Tensor filler = fill ? Convert(fill, to.element()) : Tensor::Zeros(to.element(), {});
  const std::vector<int64_t> strides = Strides(data.shape());
  const std::vector<int64_t>& columns = sources.back();
  Odometer rows(Shape(to.shape().begin(), to.shape().end() - 1), std::vector<int64_t>(sources.size() - 1));
  WithSameWidth(to.element(), [&](auto word) {
    constexpr int64_t kWidth = sizeof(word);
    std::byte* target = to.mutable_data();
    for (int64_t done = 0; done < to.size(); done += std::ssize(columns), rows.Advance()) {
      int64_t row = 0;
      bool inside = true;
      for (size_t axis = 0; axis + 1 < sources.size(); ++axis) {
        const int64_t position = sources[axis][rows.index()[axis]];
        inside = inside && position >= 0;
        row += position * strides[axis];
      }
      for (const int64_t column : columns) {
        std::memcpy(target, inside && column >= 0 ? data.data() + (row + column) * kWidth : filler.data(),
                    kWidth);
        target += kWidth;
      }
    }
  });
}

}  // namespace tensorsan
