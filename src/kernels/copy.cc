#include "kernels/copy.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "kernels/broadcast.h"
#include "kernels/loops.h"
#include "kernels/tasks.h"

namespace tensorsan::kernels {
namespace {

struct Axis {
  int64_t extent = 1;
  int64_t from = 0;  // The two strides.
  int64_t to = 0;
};

// The block's axes in the target's order, merged where both strides allow.
std::vector<Axis> MergedAxes(const BlockCopy& block) {
  std::vector<Axis> axes;
  for (size_t i = 0; i < block.shape.size(); ++i) {
    if (block.shape[i] != 1) axes.push_back({block.shape[i], block.from.strides[i], block.to.strides[i]});
  }
  std::sort(axes.begin(), axes.end(), [](const Axis& a, const Axis& b) { return a.to > b.to; });
  std::vector<Axis> merged;
  for (Axis axis : axes) {
    if (!merged.empty() && merged.back().from == axis.from * axis.extent &&
        merged.back().to == axis.to * axis.extent) {
      axis.extent *= merged.back().extent;
      merged.pop_back();
    }
    merged.push_back(axis);
  }
  return merged;
}

// A block as a stack of planes, each of which one loop copies.
struct Planes {
  int from_tensor;
  int to_tensor;
  int64_t from_offset;
  int64_t to_offset;
  Axis rows;
  Axis columns;
  int64_t count;
  StridedIndex from;
  StridedIndex to;
};

Planes SplitIntoPlanes(const BlockCopy& block) {
  std::vector<Axis> axes = MergedAxes(block);
  if (axes.size() < 2) axes.insert(axes.begin(), 2 - axes.size(), Axis{});
  const Axis columns = axes.back();
  axes.pop_back();
  // In a transposition, the axis along which the source is contiguous belongs in the plane.
  auto row_axis = std::find_if(axes.begin(), axes.end(), [](const Axis& axis) { return axis.from == 1; });
  if (row_axis == axes.end() || std::abs(columns.from) <= 1) row_axis = axes.end() - 1;
  const Axis rows = *row_axis;
  axes.erase(row_axis);
  Extents shape;
  Extents from;
  Extents to;
  for (const Axis& axis : axes) {
    shape.push_back(axis.extent);
    from.push_back(axis.from);
    to.push_back(axis.to);
  }
  return {block.from.tensor, block.to.tensor,     block.from.offset, block.to.offset, rows,
          columns,           ElementCount(shape), {shape, from},     {shape, to}};
}

template <int64_t kBytes>
void CopyElements(const std::byte* from, Axis rows, Axis columns, std::byte* to) {
  for (int64_t r = 0; r < rows.extent; ++r) {
    const std::byte* source = from + r * rows.from * kBytes;
    std::byte* target = to + r * rows.to * kBytes;
    for (int64_t c = 0; c < columns.extent; ++c) {
      std::memcpy(target + c * columns.to * kBytes, source + c * columns.from * kBytes, kBytes);
    }
  }
}

// Repeats one element, by doubling what is already written.
void FillRow(const std::byte* element, int64_t element_bytes, int64_t bytes, std::byte* to) {
  std::memcpy(to, element, element_bytes);
  for (int64_t done = element_bytes; done < bytes; done *= 2)
    std::memcpy(to + done, to, std::min(done, bytes - done));
}

class Copy final : public Kernel {
 public:
  Copy(const Loops& loops, int element_bytes, const std::vector<BlockCopy>& blocks)
      : loops_(loops), bytes_(element_bytes) {
    Expect(bytes_ == 1 || bytes_ == 2 || bytes_ == 4 || bytes_ == 8, "a copy has elements of an odd size");
    for (const BlockCopy& block : blocks) {
      if (ElementCount(block.shape) > 0) blocks_.push_back(SplitIntoPlanes(block));
    }
  }

  std::string_view name() const override { return "copy"; }

  void Run(const Call& call) const override {
    for (const Planes& planes : blocks_) RunBlock(call, planes);
  }

 private:
  // The unit of work is a patch of a plane. In a transposition it is small both ways, to stay in L1.
  void RunBlock(const Call& call, const Planes& planes) const {
    const bool scattered = std::abs(planes.columns.from) > 1;
    const int64_t width = std::min<int64_t>(planes.columns.extent, scattered ? 64 : 4096);
    const int64_t height = std::min(planes.rows.extent, RoundUp(4096 / width, scattered ? 16 : 1));
    const int64_t across = CeilDivide(planes.columns.extent, width);
    const int64_t patches = CeilDivide(planes.rows.extent, height) * across;
    const auto* from = static_cast<const std::byte*>(call.inputs[planes.from_tensor]);
    auto* to = static_cast<std::byte*>(call.outputs[planes.to_tensor]);
    const double cycles = static_cast<double>(width * height) * (scattered ? 1 : 0.3) + 20;
    ForRanges(call.workers, planes.count * patches, cycles, [&](Range range, std::byte*) {
      ForEachLine(range, patches, [&](int64_t plane, Range part) {
        const int64_t source = planes.from_offset + planes.from.Offset(plane);
        const int64_t target = planes.to_offset + planes.to.Offset(plane);
        for (int64_t patch = part.begin; patch < part.end; ++patch) {
          const int64_t row = patch / across * height;
          const int64_t column = patch % across * width;
          const Axis rows = {std::min(height, planes.rows.extent - row), planes.rows.from, planes.rows.to};
          const Axis columns = {std::min(width, planes.columns.extent - column), planes.columns.from,
                                planes.columns.to};
          CopyPatch(from + (source + row * rows.from + column * columns.from) * bytes_, rows, columns,
                    to + (target + row * rows.to + column * columns.to) * bytes_);
        }
      });
    });
  }

  void CopyPatch(const std::byte* from, Axis rows, Axis columns, std::byte* to) const {
    const int64_t row_bytes = columns.extent * bytes_;
    const bool dense = columns.to == 1;
    if (dense && (columns.from == 0 || columns.from == 1) && row_bytes >= (bytes_ == 4 ? 512 : 32)) {
      for (int64_t r = 0; r < rows.extent; ++r) {
        if (columns.from == 0) {
          FillRow(from + r * rows.from * bytes_, bytes_, row_bytes, to + r * rows.to * bytes_);
        } else {
          std::memcpy(to + r * rows.to * bytes_, from + r * rows.from * bytes_, row_bytes);
        }
      }
    } else if (dense && bytes_ == 4 && columns.from == 1) {
      loops_.copy_rows(from, rows.from, rows.extent, columns.extent, to, rows.to);
    } else if (dense && bytes_ == 4 && rows.from == 1) {
      loops_.transpose(from, columns.from, columns.extent, rows.extent, to, rows.to);
    } else {
      const auto copy = bytes_ == 1   ? CopyElements<1>
                        : bytes_ == 2 ? CopyElements<2>
                        : bytes_ == 4 ? CopyElements<4>
                                      : CopyElements<8>;
      copy(from, rows, columns, to);
    }
  }

  const Loops& loops_;
  int64_t bytes_;
  std::vector<Planes> blocks_;
};

}  // namespace

KernelPtr MakeCopy(Isa isa, int element_bytes, const std::vector<BlockCopy>& blocks) {
  return std::make_unique<Copy>(LoopsFor(isa), element_bytes, blocks);
}

}  // namespace tensorsan::kernels
