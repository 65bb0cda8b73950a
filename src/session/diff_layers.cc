#include "session/diff_layers.h"

#include <algorithm>
#include <cmath>

#include "ops/quantization.h"

namespace tensorsan {
namespace {

bool IsQuantized(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node* node) {
    return node->As<DequantizeLinear>() != nullptr || MultipliesCodes(*node) ||
           std::ranges::any_of(node->regions(), [](const auto& region) { return IsQuantized(*region); });
  });
}

}  // namespace

std::vector<LayerError> RankLayers(const Graph& second, const Pairing& pairing) {
  if (!IsQuantized(second)) return {};
  std::vector<LayerError> layers;
  std::unordered_map<const void*, size_t> places;
  for (const Match& match : pairing.matches) {
    if (!match.mismatch || match.reference->value == nullptr) continue;
    // The error of a product that is spelled in several nodes may show only after its bias.
    const Reference& layer = match.layer != nullptr ? *match.layer : *match.reference;
    const Origin* origin = layer.node() != nullptr ? layer.node()->origins.front().get() : nullptr;
    const auto [place, is_new] =
        places.try_emplace(origin != nullptr ? static_cast<const void*>(origin) : &layer, layers.size());
    if (is_new)
      layers.push_back(
          {origin != nullptr ? origin->name : layer.name, origin != nullptr ? origin->op : "input"});
    // Each reader of a tensor may dequantise it anew.
    LayerError& own = layers[place->second];
    double& error = OnlyRecodes(*match.value->producer()) ? own.result : own.arithmetic;
    error = std::max(error, match.distance.root_mean_square);
  }
  std::erase_if(layers, [](const LayerError& layer) { return layer.total() == 0; });
  std::ranges::stable_sort(layers, std::greater(), &LayerError::total);
  return layers;
}

}  // namespace tensorsan
