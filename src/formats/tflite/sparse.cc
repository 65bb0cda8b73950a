#include "formats/tflite/sparse.h"

#include "formats/stored_tensor.h"

// The values are stored level by level: first the tensor's axes in some order, counted in blocks, and then
// the axes within a block. A level lists either all its positions, or for each parent those that are present.
namespace tensorsan::tflite {
namespace {

enum SparsityField { kTraversalOrder, kBlockMap, kLevels };
enum LevelField { kFormat, kDenseSize, kSegmentsType, kSegments, kIndicesType, kIndices };

void RequireSound(bool holds) { Require(holds, "its table of sparse positions is damaged"); }

std::vector<int64_t> IndexList(const Table& level, int field) {
  const auto type = level.Number<uint8_t>(field - 1);
  const Table list = level.Child(field);
  return type == 1 ? list.List<int32_t>(0) : type == 2 ? list.List<uint16_t>(0) : list.List<uint8_t>(0);
}

// The offsets of the positions that the level has under each of its parents.
std::vector<int64_t> Descend(const std::vector<int64_t>& parents, const Table& level, int64_t extent,
                             int64_t stride, int64_t most) {
  std::vector<int64_t> offsets;
  const auto add = [&](int64_t parent, int64_t position) {
    RequireSound(position >= 0 && position < extent && std::ssize(offsets) < most);
    offsets.push_back(parent + position * stride);
  };
  if (level.Number<int8_t>(kFormat) == 0) {
    for (const int64_t parent : parents) {
      for (int64_t i = 0; i < extent; ++i) add(parent, i);
    }
    return offsets;
  }
  const std::vector<int64_t> segments = IndexList(level, kSegments), indices = IndexList(level, kIndices);
  RequireSound(segments.size() > parents.size());
  for (size_t p = 0; p < parents.size(); ++p) {
    RequireSound(segments[p] >= 0 && segments[p + 1] <= std::ssize(indices));
    for (int64_t i = segments[p]; i < segments[p + 1]; ++i) add(parents[p], indices[i]);
  }
  return offsets;
}

}  // namespace

Tensor Densified(const Table& sparsity, ElementType element, const Shape& shape, std::string_view values) {
  const std::vector<int64_t> order = sparsity.List<int32_t>(kTraversalOrder),
                             blocked = sparsity.List<int32_t>(kBlockMap);
  const int64_t rank = std::ssize(shape), levels = std::ssize(order);
  RequireSound(levels == rank + std::ssize(blocked) && levels <= 2 * rank);
  std::vector<int64_t> extents = shape, strides = Strides(shape);
  extents.resize(levels);
  strides.resize(levels);
  for (int64_t level = rank; level < levels; ++level) {
    const int64_t inner = order[level];
    RequireSound(inner >= rank && inner < levels && blocked[inner - rank] >= 0 &&
                 blocked[inner - rank] < rank);
    const int64_t axis = blocked[inner - rank];
    const int64_t block = sparsity.At(kLevels, level, "level").Number<int32_t>(kDenseSize);
    RequireSound(block > 0 && extents[axis] % block == 0);
    extents[inner] = block;
    strides[inner] = strides[axis];
    extents[axis] /= block;
    strides[axis] *= block;
  }
  Tensor dense = Tensor::Zeros(element, shape);
  std::vector<int64_t> offsets = {0};
  for (int64_t level = 0; level < levels; ++level) {
    RequireSound(order[level] >= 0 && order[level] < levels);
    offsets = Descend(offsets, sparsity.At(kLevels, level, "level"), extents[order[level]],
                      strides[order[level]], dense.size());
  }
  const auto width = static_cast<size_t>(ByteWidth(element));
  RequireSound(offsets.size() * width <= values.size());
  for (size_t i = 0; i < offsets.size(); ++i) {
    RequireSound(offsets[i] < dense.size());
    std::memcpy(dense.mutable_data() + offsets[i] * width, &values[i * width], width);
  }
  return WithCanonicalBools(std::move(dense));
}

}  // namespace tensorsan::tflite
