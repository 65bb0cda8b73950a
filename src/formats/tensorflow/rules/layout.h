#pragma once

#include "formats/tensorflow/lowering.h"

namespace tensorsan::tf {

// Where a step's images have their channels. The IR's windows want them first, and a pass takes the
// transposes away again.
class Layout {
 public:
  Layout(Lowering& c, int64_t rank)
      : c_(c), rank_(rank), is_first_(c.Text("data_format").starts_with("NC")) {}

  int64_t channel_axis() const { return is_first_ ? 1 : rank_ - 1; }
  int64_t SpatialAxis(int64_t i) const { return i + (is_first_ ? 2 : 1); }

  Value* ToFirst(Value* image) const {
    if (image->type.shape) c_.RequireRank(image, rank_, "an image");
    return is_first_ ? image : c_.Transpose(image, Order(true));
  }
  Value* Back(Value* image) const { return is_first_ ? image : c_.Transpose(image, Order(false)); }

  // Lets a number for each channel broadcast over an image.
  Value* PerChannel(Value* numbers) const {
    return is_first_ && rank_ > 2 ? c_.Unsqueeze(numbers, Sequence(1, rank_ - 1)) : numbers;
  }

  // The spatial part of an attribute with a number for each axis. If there is none, ones.
  Ints Spatial(std::string_view name) const {
    const Ints all = c_.step().Attribute(name, Ints(rank_, 1));
    Require(std::ssize(all) == rank_, "its attribute '{}' must have {} numbers", name, rank_);
    if (all[0] != 1 || all[channel_axis()] != 1)
      Fail(ErrorKind::kUnsupported, "its attribute '{}' must be 1 for the batch and the channels", name);
    return {all.begin() + SpatialAxis(0), all.begin() + SpatialAxis(rank_ - 2)};
  }

 private:
  Ints Order(bool to_first) const {
    Ints order = Sequence(0, rank_);
    std::rotate(order.begin() + 1, to_first ? order.end() - 1 : order.begin() + 2, order.end());
    return order;
  }

  Lowering& c_;
  int64_t rank_;
  bool is_first_;
};

}  // namespace tensorsan::tf
