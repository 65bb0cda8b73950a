#include "formats/onnx/downgrade.h"

#include "ops/random.h"

namespace tensorsan::onnx {
namespace {

void Drop(Spelled& spelled, std::string_view name) {
  std::erase_if(spelled.attributes, [&](const Attribute& attribute) { return attribute.name == name; });
}

void MoveToAttribute(Spelled& spelled, const char* name) {
  if (spelled.operands.size() < 2) return;
  const Value* list = spelled.operands[1];
  if (list != nullptr && list->type.constant.size() > 0)
    spelled.attributes.push_back({name, list->type.constant.Integers()});
  spelled.operands.resize(1);
}

}  // namespace

std::string_view WrittenName(const Op& op) {
  if (op.name() == "StopGradient") return "Identity";
  return op.name() == "CastToString" || op.name() == "CastFromString" ? "Cast" : op.name();
}

Spelled SpellIn(const Node& node, int64_t opset) {
  Spelled spelled{node.op().attributes(), node.operands()};
  if (!node.regions().empty()) spelled.operands.resize(node.FirstCapture(0));
  if (node.op().info().draws) Drop(spelled, kStreamAttribute);
  const std::string_view op = node.op().name();
  if (op.starts_with("Reduce") && opset < (op == "ReduceSum" ? 13 : 18)) {
    MoveToAttribute(spelled, "axes");
    Drop(spelled, "noop_with_empty_axes");
  }
  if (op == "Split" && opset < 18) Drop(spelled, "num_outputs");
  if (op == "QuantizeLinear" && opset < 19) Drop(spelled, "saturate");
  if (op == "BitCast") Drop(spelled, "from");
  if (op == "CastToString") spelled.attributes = {{"to", static_cast<int64_t>(ElementType::kString)}};
  if (op == "RoiAlign" && opset < 16) Drop(spelled, "coordinate_transformation_mode");
  if (op == "DFT" && opset < 20) {
    spelled.attributes.push_back({"axis", node.operand(2)->type.constant.IntegerAt(0)});
    spelled.operands.resize(node.operand(1) != nullptr ? 2 : 1);
  }
  if (op == "GridSample" && opset < 20) {
    for (Attribute& attribute : spelled.attributes) {
      if (Identical(attribute.value, std::string("cubic"))) attribute.value = "bicubic";
    }
  }
  if (opset >= 13) return spelled;
  if (op == "Squeeze" || op == "Unsqueeze") MoveToAttribute(spelled, "axes");
  if (op == "Split") MoveToAttribute(spelled, "split");
  if (op == "Softmax" || op == "LogSoftmax" || op == "Hardmax") {
    const TensorType& data = node.operand(0)->type;
    spelled.attributes = {{"axis", data.shape ? data.rank() - 1 : -1}};
  }
  if (op == "Resize") {
    spelled.operands.resize(std::max<size_t>(spelled.operands.size(), 3));
    spelled.needs_empty_operands = true;
  }
  return spelled;
}

}  // namespace tensorsan::onnx
