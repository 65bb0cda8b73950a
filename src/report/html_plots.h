#pragma once

#include <string>
#include <vector>

#include "report/layer_survey.h"
#include "sanitize/finding.h"

// Inline SVG, styled by html_style.h. `limits` is the 16-bit type whose range is drawn.
namespace tensorsan {

struct PlottedLayer {
  const Layer* layer = nullptr;
  size_t finding = 0;  // The number of its first finding, from 1, or 0.
  Severity severity = Severity::kNote;
};

// A column for each layer, or for several neighbours when there are too many to draw.
std::string RangePlot(const std::vector<PlottedLayer>& layers, ElementType limits);

// How many elements have each binary order of magnitude.
std::string Histogram(const Layer& layer, ElementType limits);

// "peak 300, 2 NaN".
std::string Synopsis(const Layer& layer);

}  // namespace tensorsan
