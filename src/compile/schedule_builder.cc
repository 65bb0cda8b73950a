#include "compile/schedule_builder.h"

#include "kernels/copy.h"
#include "tensor/cache.h"

namespace tensorsan {

Layout ScheduleBuilder::LayoutOf(size_t id) const {
  return places_[id].layout ? *places_[id].layout : Layout::Dense(places_[id].count);
}

size_t ScheduleBuilder::AddPlace(Buffer buffer, ElementType element, int64_t count) {
  places_.push_back({schedule_.buffers.size(), element, count});
  schedule_.buffers.push_back(std::move(buffer));
  homes_.emplace_back();
  return places_.size() - 1;
}

size_t ScheduleBuilder::AddConstant(const Tensor& tensor) {
  return AddPlace({.kind = Buffer::Kind::kConstant, .constant = tensor}, tensor.element(), tensor.size());
}

size_t ScheduleBuilder::AddArgument(size_t position, const Tensor& tensor, const Node& reader) {
  const size_t id = AddPlace({Buffer::Kind::kArgument, position}, tensor.element(), tensor.size());
  if (tensor.cache() != nullptr) {
    places_[id].layout = Layout::Strided(tensor.shape(), StridesOf(tensor));
    places_[id].mover = &reader;
  }
  return id;
}

size_t ScheduleBuilder::AddTemporary(ElementType element, int64_t count) {
  return AddPlace({}, element, count);
}

size_t ScheduleBuilder::AddView(size_t source, Layout layout, int64_t count, const Node& mover) {
  Place view = places_[source];
  const bool is_same = !view.layout && layout.is_dense() && count == view.count;
  const bool runs_backward = layout.begin() != layout.offset();
  if (!is_same) view = {view.buffer, view.element, count, std::move(layout), &mover};
  places_.push_back(std::move(view));
  const size_t id = places_.size() - 1;
  if (runs_backward) MakeDense(id);  // Other kernels take a span's start for the first element.
  return id;
}

size_t ScheduleBuilder::AddJoined(std::span<const size_t> parts, const Node& mover) {
  int64_t count = 0;
  for (const size_t part : parts) count += places_[part].count;
  const ElementType element = places_[parts[0]].element;
  const size_t whole = AddTemporary(element, count);
  int64_t offset = 0;
  for (const size_t id : parts) {
    const Place part = places_[id];
    if (part.count == 0) continue;
    if (FillsItsBuffer(part) && schedule_.buffers[part.buffer].kind == Buffer::Kind::kArena) {
      homes_[part.buffer] = Home{places_[whole].buffer, static_cast<size_t>(offset) * ByteWidth(element)};
    } else {
      CopyInOrder(id, AddView(whole, Layout::Strided({part.count}, {1}, offset), part.count, mover), mover);
    }
    offset += part.count;
  }
  return whole;
}

size_t ScheduleBuilder::AddCache(const Growth& growth, const Shape& shape, int64_t first, size_t rows,
                                 const Node& mover) {
  schedule_.growths.push_back(growth);
  Shape room = shape;
  room[growth.axis] = growth.capacity;
  const std::vector<int64_t> strides = Strides(room);
  const size_t id =
      AddPlace({Buffer::Kind::kResult, growth.result}, places_[rows].element, ElementCount(shape));
  places_[id].layout = Layout::Strided(shape, strides);
  places_[id].mover = &mover;

  Shape added = shape;
  added[growth.axis] -= first;
  if (!LayoutOf(rows).StridesFor(added)) MakeDense(rows);
  const Layout tail = Layout::Strided(added, strides, first * strides[growth.axis]);
  AddCopy(rows, added, *LayoutOf(rows).StridesFor(added), AddView(id, tail, places_[rows].count, mover),
          strides, mover);
  return id;
}

void ScheduleBuilder::AddCopy(size_t source, const Shape& shape, const std::vector<int64_t>& strides,
                              size_t target, const std::vector<int64_t>& target_strides, const Node& node) {
  const Layout layout = LayoutOf(source);
  const kernels::BlockCopy block = {
      shape, {0, layout.offset() - layout.begin(), strides}, {0, 0, target_strides}};
  schedule_.steps.push_back({&node,
                             kernels::MakeCopy(isa_, ByteWidth(places_[source].element), {block}),
                             {SpanView(source)},
                             {SpanView(target)}});
}

void ScheduleBuilder::CopyInOrder(size_t source, size_t target, const Node& node) {
  const Layout layout = LayoutOf(source);
  Shape shape;
  std::vector<int64_t> strides;
  for (const Layout::Run& run : layout.runs()) {
    shape.push_back(run.extent);
    strides.push_back(run.stride);
  }
  AddCopy(source, shape, strides, target, Strides(shape), node);
}

void ScheduleBuilder::MakeDense(size_t id) {
  if (!places_[id].layout || places_[id].layout->is_dense()) return;
  const size_t copy = AddTemporary(places_[id].element, places_[id].count);
  CopyInOrder(id, copy, *places_[id].mover);
  places_[id] = places_[copy];
}

View ScheduleBuilder::DenseView(size_t id, Shape shape) {
  MakeDense(id);
  const Place& place = places_[id];
  const size_t offset = place.layout ? place.layout->offset() * ByteWidth(place.element) : 0;
  return {place.buffer, place.element, std::move(shape), offset};
}

View ScheduleBuilder::SpanView(size_t id) const {
  const Place& place = places_[id];
  if (!place.layout) return {place.buffer, place.element, {place.count}};
  const int64_t begin = place.layout->begin();
  return {place.buffer,
          place.element,
          {place.layout->end() - begin},
          static_cast<size_t>(begin) * ByteWidth(place.element)};
}

void ScheduleBuilder::AddResult(size_t id, Shape shape, const Node& last) {
  MakeDense(id);
  // A part of a buffer would keep all of it alive.
  if (!FillsItsBuffer(places_[id])) {
    const size_t copy = AddTemporary(places_[id].element, places_[id].count);
    CopyInOrder(id, copy, places_[id].mover != nullptr ? *places_[id].mover : last);
    places_[id] = places_[copy];
  }
  Buffer& buffer = schedule_.buffers[places_[id].buffer];
  if (buffer.kind == Buffer::Kind::kArena) buffer = {Buffer::Kind::kResult, schedule_.results.size()};
  schedule_.results.push_back(DenseView(id, std::move(shape)));
}

void ScheduleBuilder::AddCacheResult(size_t buffer, ElementType element, Shape shape) {
  schedule_.results.push_back({buffer, element, std::move(shape)});
}

Schedule ScheduleBuilder::Finish() && {
  for (auto home = homes_.rbegin(); home != homes_.rend(); ++home) {
    if (!*home) continue;
    if (const std::optional<Home>& outer = homes_[(*home)->buffer])
      *home = Home{outer->buffer, outer->offset + (*home)->offset};
  }
  const auto move_home = [&](std::vector<View>& views) {
    for (View& view : views) {
      if (!view || !homes_[view.buffer]) continue;
      view.offset += homes_[view.buffer]->offset;
      view.buffer = homes_[view.buffer]->buffer;
    }
  };
  for (Step& step : schedule_.steps) {
    move_home(step.inputs);
    move_home(step.outputs);
  }
  return std::move(schedule_);
}

}  // namespace tensorsan
