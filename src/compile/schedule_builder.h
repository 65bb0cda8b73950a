#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <vector>

#include "compile/layout.h"
#include "runtime/schedule.h"

namespace tensorsan {

// Keeps track of where the values of a schedule lie. A value that was only sliced, transposed or repeated
// stays in its source, and is copied when a step first needs it dense, so a chain of such nodes costs one
// copy at most.
class ScheduleBuilder {
 public:
  struct Place {
    size_t buffer = 0;
    ElementType element = ElementType::kUnknown;
    int64_t count = 0;
    std::optional<Layout> layout;  // Absent if it fills the buffer, in order.
    const Node* mover = nullptr;   // The node that a copy is counted against.
  };

  explicit ScheduleBuilder(kernels::Isa isa) : isa_(isa) {}

  Schedule& schedule() { return schedule_; }
  const Place& place(size_t id) const { return places_[id]; }
  Layout LayoutOf(size_t id) const;

  // Each returns the id of a new place.
  size_t AddConstant(const Tensor& tensor);
  size_t AddArgument(size_t position, const Tensor& tensor, const Node& reader);
  size_t AddTemporary(ElementType element, int64_t count);
  size_t AddView(size_t source, Layout layout, int64_t count, const Node& mover);

  // The parts, one after the other. Those that steps write are written there in the first place.
  size_t AddJoined(std::span<const size_t> parts, const Node& mover);

  // The result of `growth`, which holds the past and then `rows`, that is, places from `first` on its axis.
  size_t AddCache(const Growth& growth, const Shape& shape, int64_t first, size_t rows, const Node& mover);

  void MakeDense(size_t id);
  View DenseView(size_t id, Shape shape);

  // All the memory from the value's first element to its last, for a kernel that was given its strides.
  View SpanView(size_t id) const;

  // Results come last, in order.
  void AddResult(size_t id, Shape shape, const Node& last);
  void AddCacheResult(size_t buffer, ElementType element, Shape shape);

  Schedule Finish() &&;

 private:
  struct Home {
    size_t buffer;
    size_t offset;  // In bytes.
  };

  size_t AddPlace(Buffer buffer, ElementType element, int64_t count);
  bool FillsItsBuffer(const Place& place) const { return !place.layout && !homes_[place.buffer]; }
  void AddCopy(size_t source, const Shape& shape, const std::vector<int64_t>& strides, size_t target,
               const std::vector<int64_t>& target_strides, const Node& node);
  void CopyInOrder(size_t source, size_t target, const Node& node);

  kernels::Isa isa_;
  Schedule schedule_;
  std::vector<Place> places_;
  std::vector<std::optional<Home>> homes_;  // For each buffer that is a part of a later one.
};

}  // namespace tensorsan
