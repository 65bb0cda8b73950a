#pragma once

#include <vector>

#include "precision/half_stretches.h"

namespace tensorsan {

// The model with each site in its type, and casts between them. It leaves `stretches` empty.
HalfModel RewriteToHalf(const HalfSurvey& survey, const std::vector<bool>& forced,
                        const std::vector<bool>& wide);

// A form of the same for the sanitizer, in which inputs and tiny constants are float32 until a cast, so that
// it sees what they lose. Each origin's name is a number, which says what the finding is about.
struct HalfTrial {
  struct Subject {
    size_t site = FloatFlow::kNone;
    std::vector<size_t> values;
  };
  Model model;
  std::vector<Subject> subjects;
};

HalfTrial RewriteForTrial(const HalfSurvey& survey);

}  // namespace tensorsan
