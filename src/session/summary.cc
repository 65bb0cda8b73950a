#include "session/summary.h"

#include <algorithm>
#include <map>
#include <set>

namespace tensorsan {
namespace {

void CountParameters(const Tensor& tensor, ModelSummary& summary) {
  if (!tensor || tensor.element() == ElementType::kI64 || tensor.element() == ElementType::kBool) return;
  summary.parameters += tensor.size();
  summary.parameter_bytes += static_cast<int64_t>(tensor.byte_size());
}

// An importer may make several nodes of one in the file, so origins are counted, not nodes.
void Collect(const Graph& graph, std::set<const Origin*>& origins, ModelSummary& summary) {
  for (const Node* node : graph.nodes()) {
    for (const OriginPtr& origin : node->origins) origins.insert(origin.get());
    const auto* constant = node->As<Constant>();
    const Origin& origin = *node->origins.front();
    if (constant != nullptr && (origin.op.empty() || origin.op == Constant::kInfo.name)) {
      CountParameters(constant->value, summary);
    }
    for (const auto& region : node->regions()) Collect(*region, origins, summary);
  }
}

}  // namespace

ModelSummary Summarize(const Model& model, const SizeSettings& settings) {
  SizedModel sized = ChooseInputSizes(model, settings);
  ModelSummary summary{.sizes = std::move(sized.sizes), .trace = sized.trace};
  for (const Port& input : model.inputs) CountParameters(input.default_value, summary);
  std::set<const Origin*> origins;
  Collect(*model.graph, origins, summary);
  std::map<std::string, int64_t> counts;
  for (const Origin* origin : origins) {
    if (!origin->op.empty()) ++counts[origin->op];
  }
  summary.operators.assign(counts.begin(), counts.end());
  std::ranges::stable_sort(summary.operators, std::greater(), &NamedCounts::value_type::second);
  return summary;
}

}  // namespace tensorsan
