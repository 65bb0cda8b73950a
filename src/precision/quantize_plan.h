#pragma once

#include <optional>
#include <vector>

#include "precision/quantize.h"

// What the quantiser's stages hand on: quantize_sites finds the places, quantize calibrates and rounds, and
// quantize_rewrite makes the nodes.
namespace tensorsan {

// A tensor that is computed in a run, and that a site reads or makes.
struct Activation {
  const Node* witness = nullptr;  // It has the tensor as this operand, or else as its result.
  std::optional<size_t> operand;
  int64_t axis = 0;              // Of the channels.
  std::optional<size_t> leader;  // An earlier one whose scale it must share.

  ChannelStatistics statistics;
  std::vector<float>
      factors;  // If any, each channel is multiplied by its own, and the weights make up for it.
  ByteScale scale;
};

// A node that can be quantised on its own.
struct Site {
  enum class Kind {
    kProduct,  // A MatMul, Gemm or Conv with constant weights.
    kTable,    // A Gather of rows from a constant.
    kSum,      // An Add of two tensors that convolutions have left in 8 bits.
  };

  Kind kind = Kind::kProduct;
  const Node* node = nullptr;
  size_t place = 0;            // Among PlacesOf the graph.
  std::vector<size_t> inputs;  // The activations of its first operands.
  std::optional<size_t> result;

  Tensor weights;
  std::string weights_name;
  bool shares_weights = false;  // With another product.
  bool outputs_first = true;    // Otherwise the weights are [inputs, outputs].

  // The codes have the layout that the new node reads. A bias is there only if it is stored as int32.
  Tensor codes;
  Tensor scales;
  Tensor zero_points;
  Tensor bias_codes;
  Tensor bias_scales;
};

struct QuantizationPlan {
  QuantizeOptions options;
  std::vector<Activation> activations;
  std::vector<Site> sites;
};

struct Place {
  Graph* graph = nullptr;
  Node* node = nullptr;
};

// Every node, those in regions too. A copy of the graph has its nodes at the same places.
std::vector<Place> PlacesOf(Graph& graph);

// The Relu or Clip that alone reads a node's result, or else the node. A scale serves best after it.
const Node* WithActivation(const Node* node);

QuantizationPlan FindSites(Graph& graph, const QuantizeOptions& options);

// Rewrites a copy of the graph that the plan was made for.
void RewriteSites(Graph& graph, const QuantizationPlan& plan, const Selection& selection);

}  // namespace tensorsan
