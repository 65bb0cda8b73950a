#include "sanitize/lineage.h"

#include <algorithm>

#include "ops/cast.h"
#include "ops/rounding.h"
#include "ops/views.h"

namespace tensorsan {
namespace {

using Link = Lineage::Link;

bool BakesBatch(const Node& node, const std::vector<Tensor>& values, const Model& model) {
  if (node.As<Reshape>() == nullptr) return false;
  const TensorType& data = node.operand(0)->type;
  const std::optional<Dims>& target = node.operand(1)->type.contents;
  if (!data.shape || !target) return false;
  for (size_t axis = 0; axis < std::min(data.dims().size(), target->size()); ++axis) {
    const Dim& size = data.dims()[axis];
    const Dim& written = (*target)[axis];
    const bool is_batch = !size.is_constant() && std::ranges::any_of(model.inputs, [&](const Port& port) {
      return port.declared.shape && port.declared.rank() > 0 && port.declared.dim(0) == size;
    });
    if (!is_batch || std::ranges::count(*target, size) > 0) continue;
    if (written.is_constant() && written.constant() > 0 && written != values[0].shape()[axis]) return true;
  }
  return false;
}

}  // namespace

Lineage LineageOf(const Node& node, const std::vector<Lineage>& operands, const std::vector<Tensor>& values,
                  const Model& model) {
  const OpInfo& info = node.op().info();
  const bool copies = info.flow == Flow::kMove || info.flow == Flow::kView || node.IsOneOf<Cast, RoundTo>();
  Lineage lineage;
  for (size_t i = 0; i < operands.size(); ++i) {
    const bool sets_shape = info.flow == Flow::kShapeOf || info.shape_operands.Contains(i);
    const Link least = info.flow == Flow::kShapeOf                                 ? Link::kShape
                       : copies && !sets_shape && !info.index_operands.Contains(i) ? Link::kCopy
                                                                                   : Link::kComputed;
    if (const Link link = std::max(operands[i].link, least); link < lineage.link) {
      lineage.link = link;
      lineage.input = operands[i].input;
    }
    if (lineage.baked_reshape == nullptr) lineage.baked_reshape = operands[i].baked_reshape;
  }
  if (lineage.baked_reshape == nullptr && BakesBatch(node, values, model)) lineage.baked_reshape = &node;
  return lineage;
}

std::string TraceToInput(const Lineage& lineage, int64_t index, const Model& model,
                         const std::vector<Tensor>& inputs) {
  if (lineage.link == Link::kNone) return {};
  const Tensor& input = inputs[lineage.input];
  const std::string name = Quoted(model.inputs[lineage.input].name);
  if (lineage.link == Link::kShape) {
    return Format("the index is computed from the shape of input {}, {}", name, ToString(input.shape()));
  }
  if (lineage.link == Link::kCopy) {
    const std::vector<int64_t> values = input.Integers();
    if (const auto found = std::ranges::find(values, index); found != values.end()) {
      return Format("input {} holds {} at {}", name, index,
                    ToString(Unravel(found - values.begin(), input.shape())));
    }
  }
  return Format("the index is computed from input {}", name);
}

}  // namespace tensorsan
