#include <algorithm>

#include "ir/rewriter.h"
#include "ops/movement.h"
#include "ops/views.h"
#include "passes/passes.h"

namespace tensorsan {
namespace {

constexpr size_t kMostSizesRemembered = 256;

// A computed size that is the data's own on that axis becomes 0, which copies it. One other size may become
// -1, but only if that can neither hide a mismatch nor divide by zero.
bool FoldTarget(Graph& graph, Node& node) {
  const auto* reshape = node.As<Reshape>();
  if (reshape == nullptr) return false;
  const TensorType& data = node.operand(0)->type;
  const TensorType& target = node.operand(1)->type;
  if (!data.shape || !target.contents || target.constant || !node.result()->type.shape) return false;
  std::vector<int64_t> sizes;
  bool infers = false;
  for (const Dim& size : *target.contents) {
    const int64_t axis = std::ssize(sizes);
    if (size.is_constant()) {
      if (size == 0 && reshape->allowzero) return false;
      sizes.push_back(size.constant());
    } else if (axis < data.rank() && size == data.dim(axis)) {
      sizes.push_back(0);
    } else {
      sizes.push_back(-1);
      infers = true;
    }
  }
  if (infers && (std::ranges::count_if(sizes, [](int64_t size) { return size <= 0; }) > 1 ||
                 Product(*target.contents) != Product(data.dims()))) {
    return false;
  }
  Patch patch(graph, node);
  return patch.Commit(patch.Make(Reshape{}, {node.operand(0), patch.MakeIntegers(sizes)}));
}

// Where each dynamic size first appears. A Shape that reads it there keeps no later value out of a fusion.
class FirstSizes {
 public:
  void Remember(const Values& values) {
    for (Value* value : values) {
      for (int64_t axis = 0; value->type.shape && axis < value->type.rank(); ++axis) {
        const Dim& size = value->type.dim(axis);
        if (size.is_constant() || Find(size) != nullptr || places_.size() == kMostSizesRemembered) continue;
        places_.push_back({size, value, axis});
      }
    }
  }

  void Redirect(Graph& graph, Node& shape) const {
    const std::optional<Dims> sizes = shape.result()->type.contents;
    const auto is_elsewhere = [&](const Dim& size) {
      const Place* place = Find(size);
      return size.is_constant() || (place != nullptr && place->value != shape.operand(0));
    };
    if (!sizes || sizes->empty() || !std::ranges::all_of(*sizes, is_elsewhere)) return;
    Patch patch(graph, shape);
    Values pieces;
    for (const Dim& size : *sizes) {
      const Place* place = Find(size);
      pieces.push_back(place == nullptr ? patch.MakeIntegers({size.constant()})
                                        : patch.Make(ShapeOf{place->axis, place->axis + 1}, {place->value}));
    }
    patch.Commit(pieces.size() == 1 ? pieces[0] : patch.Make(Concat{}, pieces));
  }

 private:
  struct Place {
    Dim size;
    Value* value;
    int64_t axis;
  };

  const Place* Find(const Dim& size) const {
    const auto found = std::ranges::find_if(places_, [&](const Place& place) {
      return place.size == size && (place.value->producer() == nullptr || !place.value->producer()->erased());
    });
    return found != places_.end() ? &*found : nullptr;
  }

  std::vector<Place> places_;
};

void ReadSizesEarly(Graph& graph) {
  FirstSizes first;
  first.Remember(graph.arguments());
  for (Node* node : graph.nodes()) {
    if (node->erased()) continue;
    if (node->As<ShapeOf>() != nullptr) {
      first.Redirect(graph, *node);
    } else {
      first.Remember(node->results());
    }
  }
}

}  // namespace

void FoldShapes(Graph& graph) {
  RewriteEach(graph, FoldTarget);
  ForEachGraph(graph, ReadSizesEarly);
}

}  // namespace tensorsan
