#include "compile/layout.h"

#include <algorithm>

namespace tensorsan {
namespace {

void Append(Layout::Runs& runs, const Layout::Runs& more) {
  runs.insert(runs.end(), more.begin(), more.end());
}

}  // namespace

Layout::Layout(int64_t offset, const Runs& runs) : offset_(offset) {
  for (const Run& run : runs) {
    if (run.extent == 1) continue;
    if (!runs_.empty() && runs_.back().stride == run.extent * run.stride) {
      runs_.back() = {runs_.back().extent * run.extent, run.stride};
    } else {
      runs_.push_back(run);
    }
  }
}

Layout Layout::Strided(const Shape& shape, const std::vector<int64_t>& strides, int64_t offset) {
  Runs runs;
  for (size_t i = 0; i < shape.size(); ++i) runs.push_back({shape[i], strides[i]});
  return {offset, runs};
}

int64_t Layout::begin() const {
  int64_t position = offset_;
  for (const Run& run : runs_) position += (run.extent - 1) * std::min<int64_t>(run.stride, 0);
  return position;
}

int64_t Layout::end() const {
  int64_t position = offset_;
  for (const Run& run : runs_) position += (run.extent - 1) * std::max<int64_t>(run.stride, 0);
  return position + 1;
}

std::optional<std::vector<Layout::Runs>> Layout::RunsByAxis(const Shape& shape) const {
  std::vector<Runs> axes(shape.size());
  auto next = runs_.begin();
  Run rest = {1, 0};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    for (int64_t wanted = shape[axis]; wanted > 1;) {
      if (rest.extent == 1) rest = *next++;
      const int64_t taken = std::min(wanted, rest.extent);
      if (wanted % taken != 0 || rest.extent % taken != 0) return std::nullopt;
      wanted /= taken;
      rest.extent /= taken;
      axes[axis].push_back({taken, rest.stride * rest.extent});
    }
  }
  return axes;
}

std::optional<Layout> Layout::Transposed(const Shape& shape, const std::vector<int64_t>& order) const {
  const auto axes = RunsByAxis(shape);
  if (!axes) return std::nullopt;
  Runs runs;
  for (const int64_t axis : order) Append(runs, (*axes)[axis]);
  return Layout(offset_, runs);
}

std::optional<Layout> Layout::Expanded(const Shape& shape, const Shape& target) const {
  Shape padded(target.size() - shape.size(), 1);
  padded.insert(padded.end(), shape.begin(), shape.end());
  const auto axes = RunsByAxis(padded);
  if (!axes) return std::nullopt;
  Runs runs;
  for (size_t i = 0; i < target.size(); ++i) Append(runs, padded[i] == 1 ? Runs{{target[i], 0}} : (*axes)[i]);
  return Layout(offset_, runs);
}

std::optional<Layout> Layout::Sliced(const Shape& shape, const std::vector<SliceAxis>& slices) const {
  auto axes = RunsByAxis(shape);
  if (!axes) return std::nullopt;
  int64_t offset = offset_;
  Runs runs;
  for (size_t i = 0; i < shape.size(); ++i) {
    const SliceAxis& slice = slices[i];
    Runs& axis = (*axes)[i];
    if (slice.count != shape[i] || slice.step != 1) {
      if (axis.size() != 1) return std::nullopt;
      offset += slice.start * axis[0].stride;
      axis[0] = {slice.count, axis[0].stride * slice.step};
    }
    Append(runs, axis);
  }
  return Layout(offset, runs);
}

std::optional<std::vector<int64_t>> Layout::StridesFor(const Shape& shape) const {
  const auto axes = RunsByAxis(shape);
  if (!axes) return std::nullopt;
  std::vector<int64_t> strides;
  for (const Runs& axis : *axes) {
    if (axis.size() > 1) return std::nullopt;
    strides.push_back(axis.empty() ? 0 : axis[0].stride);
  }
  return strides;
}

}  // namespace tensorsan
