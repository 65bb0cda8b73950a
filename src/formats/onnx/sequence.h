#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/limits.h"
#include "formats/onnx/proto.h"
#include "formats/onnx/upgrade.h"

// The IR has only tensors, so the reader spells sequences in them. The sanitizer then follows a fault through
// a sequence as through any other copy.
namespace tensorsan::onnx {

// What is known of the ranks of a sequence's tensors.
struct Ranks {
  static constexpr int kNoLoop = kMaxNesting + 1;

  int64_t lowest = kMaxRank;
  int64_t highest = 0;
  int open_loop = kNoLoop;  // The depth of the outermost loop whose earlier trips may have added others.

  void Add(const Ranks& other) {
    *this = {std::min(lowest, other.lowest), std::max(highest, other.highest),
             std::min(open_loop, other.open_loop)};
  }
  std::optional<int64_t> Single() const {
    return lowest == highest && open_loop == kNoLoop ? std::optional(lowest) : std::nullopt;
  }
};

struct Sequence {
  enum class Form : uint8_t {
    kList,   // `values` are the tensors.
    kSplit,  // A tensor, and the bounds of its parts along `axis`.
    kHeap,   // All elements in one list, and a table with a row for each tensor. This crosses control flow.
  };

  Form form = Form::kList;
  Values values;
  ElementType element = ElementType::kUnknown;
  Ranks ranks;
  int64_t axis = 0;
  bool drops_axis = false;
};

// What a name in the file stands for. An omitted input has nothing set.
struct Item {
  Value* tensor = nullptr;
  std::optional<Sequence> sequence;
  Value* keys = nullptr;                  // Of a map, whose values are the tensor.
  std::shared_ptr<const Tensor> columns;  // The keys of a map for each row of the tensor.
  Value* present = nullptr;               // Of an optional: whether the rest means anything.
};

inline bool IsContainer(const Item& item) {
  return item.sequence || item.keys != nullptr || item.columns != nullptr || item.present != nullptr;
}

// "a tensor", "an optional sequence".
std::string KindOf(const Item& item);

using Items = std::vector<Item>;

bool IsSequenceOp(const OperatorId& op);

// The draft's operands are ignored.
Item BuildSequenceOp(Builder& builder, Draft draft, const Items& operands);

// Of all the sequences among them.
int64_t SequenceValueCount(const Items& items);

Items AsItems(const Values& values);

// Throws if one is a container. `role` is such as "input".
Values OnlyTensors(std::span<const Item> items, std::string_view role);

// The parts of each item, as formats/containers.h orders them. A sequence becomes a heap.
Values ValuesOf(Builder builder, const Items& items);

// The reverse: `like` tells which of the values belong together.
Items Regrouped(Items like, const Values& values);

// Makes `items` describe whichever of the two a run gives.
void MergeInto(std::span<Item> items, std::span<const Item> others);

// Settles the ranks of the results of a loop whose body is at that depth.
void CloseLoop(Items& results, int depth);

}  // namespace tensorsan::onnx
