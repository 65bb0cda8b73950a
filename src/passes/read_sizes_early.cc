#include <algorithm>

#include "ir/inference.h"
#include "ir/rewriter.h"
#include "ops/movement.h"
#include "ops/views.h"
#include "passes/passes.h"

namespace tensorsan {
namespace {

constexpr size_t kMostSizesRemembered = 256;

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
    const auto found = std::find_if(places_.rbegin(), places_.rend(), [&](const Place& place) {
      return place.size == size && (place.value->producer() == nullptr || !place.value->producer()->erased());
    });
    return found != places_.rend() ? &*found : nullptr;
  }

  std::vector<Place> places_;
};

void ReadEarlyIn(Graph& graph) {
  FirstSizes first;
  first.Remember(graph.arguments());
  for (Node* node : graph.nodes()) {
    if (node->erased()) continue;
    RefreshTypes(*node);
    if (node->As<ShapeOf>() != nullptr) {
      first.Redirect(graph, *node);
    } else {
      first.Remember(node->results());
    }
  }
}

}  // namespace

void ReadSizesEarly(Graph& graph) { ForEachGraph(graph, ReadEarlyIn); }

}  // namespace tensorsan
