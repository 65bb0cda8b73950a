#pragma once

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "ir/model.h"
#include "report/layer_survey.h"
#include "sanitize/finding.h"

namespace tensorsan {

// A model as its file has it, to be drawn piece by piece. It borrows the model and the survey.
class GraphSketch {
 public:
  struct Vertex {
    std::string_view title;  // The operator, or "input", "weight" or "output".
    std::string_view name;
    const Layer* layer = nullptr;
    std::vector<size_t> before;
    std::vector<size_t> after;
  };

  GraphSketch(const Model& model, const LayerSurvey& survey);

  // Inline SVG of what lies within two steps of a finding. Empty if the model has no such node.
  std::string Around(const Finding& finding, bool with_values) const;

  const Layer* LayerOf(const Origin& origin) const;

 private:
  // Returns the vertices that make the graph's outputs.
  std::vector<size_t> AddGraph(const Graph& graph, const std::vector<size_t>& arguments);
  size_t VertexFor(const Origin& origin);
  void Connect(size_t from, size_t to);

  std::vector<Vertex> vertices_;
  std::map<const Origin*, size_t> by_origin_;
  std::map<std::pair<bool, std::string_view>, size_t> by_name_;  // The flag tells nodes from tensors.
};

}  // namespace tensorsan
