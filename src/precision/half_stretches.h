#pragma once

#include <string>
#include <vector>

#include "precision/half.h"
#include "precision/half_masks.h"

namespace tensorsan {

// What conversion knows about a model.
struct HalfSurvey {
  const Model& model;
  HalfOptions options;
  FloatFlow flow;
  Measurements measured;
  std::vector<MaskWeb> masks;

  // Why a value must never be narrow, which makes its source and its readers float32. Empty if it may be.
  std::vector<std::string> pinned;
  std::vector<std::string> wide_sites;  // Likewise, for a site alone.

  // Fills the last two from the measurements, the masks and the graph.
  void FindNeeds();

  // For an underflow. Also pins the values after it, as far as many of their elements are tiny too.
  // These two return whether they pinned anything new.
  bool PinWhileTiny(size_t value, const std::string& reason);
  bool PinBefore(size_t site, int64_t hops, const std::string& reason);

  // Whether float16 would lose more of a constant than a few elements that are tiny by chance.
  bool IsTinyConstant(size_t value) const;

  // A large weight that is stored narrow even for a float32 node, behind a cast.
  bool IsBulk(size_t value) const;
};

// Whether each site is float32: those that must be, and those that save more in casts than they cost.
std::vector<bool> ChooseWideSites(const HalfSurvey& survey, const std::vector<bool>& forced);

std::vector<WideStretch> DescribeStretches(const HalfSurvey& survey, const std::vector<bool>& wide);

}  // namespace tensorsan
