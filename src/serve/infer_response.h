#pragma once

#include <string_view>

#include "sanitize/outcome.h"
#include "serve/http_message.h"
#include "serve/infer_request.h"

namespace tensorsan::serve {

// The outputs that the request wants, with the first error among the findings. A refusal, if a fault stopped
// the run.
HttpResponse InferResponse(std::string_view model, std::string_view version, const InferRequest& request,
                           const Outcome& outcome);

}  // namespace tensorsan::serve
