#pragma once

#include <vector>

#include "report/layer_survey.h"
#include "session/session.h"

namespace tensorsan {

// Runs the model node by node, in its declared types, and measures every float tensor. After a fault that
// stops the run, it holds the layers up to there.
LayerSurvey SurveyLayers(const Session& session, const std::vector<Tensor>& inputs);

}  // namespace tensorsan
