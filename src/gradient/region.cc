#include "gradient/region.h"

#include "ir/inference.h"
#include "ops/control_flow.h"

namespace tensorsan {

Term Region::Argument(const TensorType& like) {
  return speller_.Of(graph_->AddArgument({}, {like.element, like.shape}));
}

Term Region::Capture(Value* outer) {
  if (outer == nullptr) return {&speller_};
  captured_.push_back(outer);
  return speller_.Of(graph_->AddCapture(outer->name, outer->type));
}

Values Region::Copy(const Graph& source, const Values& arguments) {
  const size_t first = graph_->node_id_limit();
  Values outputs = graph_->InsertBody(nullptr, source, arguments);
  for (Node* node : graph_->nodes()) {
    if (node->id() >= first) InferTypes(*node);
  }
  return outputs;
}

Values Region::Gradients(const GradientRequest& request) {
  Values gradients = Differentiate(*graph_, request);
  // A region's arguments are no inputs of the user's model.
  for (Node* node : graph_->nodes()) {
    if (!node->origins.empty() && node->origins[0]->kind == Origin::Kind::kInput) node->origins = origins_;
  }
  return gradients;
}

std::unique_ptr<Graph> Region::Finish(const Values& outputs) {
  graph_->SetOutputs(outputs);
  return std::move(graph_);
}

LoopBody::LoopBody(const Provenance& origins, const Terms& initial)
    : Region(origins),
      initial_(initial),
      trip_(Argument(TensorType::Of(ElementType::kI64, {}))),
      going_(Argument(TensorType::Of(ElementType::kBool, {}))) {
  for (const Term value : initial) state_.push_back(Argument(value.type()));
}

Terms LoopBody::Run(Term trips, const Terms& outputs) {
  Speller& outer = *trips.speller;
  Values operands{trips, outer.MakeConstant(Tensor::Scalar(true))};
  operands.insert(operands.end(), initial_.begin(), initial_.end());
  operands.insert(operands.end(), captured().begin(), captured().end());
  Values yielded{going_};
  yielded.insert(yielded.end(), outputs.begin(), outputs.end());
  Regions regions;
  regions.push_back(Finish(yielded));
  return outer.Results(outer.MakeNode(Loop{}, operands, outputs.size(), std::move(regions)));
}

void GiveThrough(Backward& b, FunctionRef<Terms(const Terms&)> spelling) {
  Region region(b.node().origins);
  GradientRequest request;
  Terms operands;
  for (int i = 0; i < b.node().op().info().max_operands; ++i) {
    operands.push_back(region.Capture(b.x(i)));
    if (b.Wants(i)) request.with_respect_to.push_back(operands[i]);
  }
  const Terms results = spelling(operands);
  for (size_t i = 0; i < b.result_count(); ++i) {
    if (!b.Has(i)) continue;
    request.of.push_back(results[i]);
    request.seeds.push_back(ReshapedAs(region.Capture(b.dy(i)), results[i]));
  }
  const std::unique_ptr<Graph> body = region.Finish(region.Gradients(request));
  const Values gradients = b.graph().InsertBody(nullptr, *body, region.captured());
  for (size_t i = 0, next = 0; i < b.operand_count(); ++i) {
    if (b.Wants(i)) b.Give(i, b.Of(gradients[next++]));
  }
}

}  // namespace tensorsan
