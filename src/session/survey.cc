#include "session/survey.h"

namespace tensorsan {

LayerSurvey SurveyLayers(const Session& session, const std::vector<Tensor>& inputs) {
  LayerSurvey survey;
  const std::vector<Port>& ports = session.model().inputs;
  for (size_t i = 0; i < ports.size(); ++i) {
    const Origin origin{inputs[i] ? Origin::Kind::kInput : Origin::Kind::kWeight, ports[i].name};
    survey.Add(std::make_shared<const Origin>(origin), inputs[i] ? inputs[i] : ports[i].default_value);
  }
  const auto measure = [&](const Node& node, int /*depth*/, const std::vector<Tensor>& /*operands*/,
                           const std::vector<Tensor>& results) {
    if (node.origins.empty()) return;
    // Such a constant was an attribute of its node, and is none of its results.
    const std::string& op = node.origins[0]->op;
    if (node.As<Constant>() != nullptr && !op.empty() && op != Constant::kInfo.name) return;
    for (const Tensor& result : results) survey.Add(node.origins[0], result);
  };
  try {
    session.Observe(inputs, measure);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    survey.stop = error.message();
  }
  return survey;
}

}  // namespace tensorsan
