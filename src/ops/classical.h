#pragma once

#include <memory>

#include "ops/forest.h"
#include "ops/registry.h"

// What is left of ai.onnx.ml once the importer has spelled the rest, `post_transform` included, with standard
// operators. The models take a matrix with a row for each sample.
namespace tensorsan {

// A NaN among the features is a missing value, which each node sends down one of its branches.
struct ForestOp {
  std::shared_ptr<const Forest> forest;
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

// Nodes are named by a tree and an id, and a leaf may have several weights. The result is float32.
struct TreeEnsembleRegressor : ForestOp {
  static constexpr OpInfo kInfo{.name = "TreeEnsembleRegressor"};
  int64_t n_targets = 0;
  Forest::Aggregate aggregate_function = Forest::Aggregate::kSum;
  std::vector<int64_t> nodes_treeids, nodes_nodeids, nodes_featureids, nodes_truenodeids, nodes_falsenodeids;
  std::vector<int64_t> nodes_missing_value_tracks_true, target_treeids, target_nodeids, target_ids;
  std::vector<std::string> nodes_modes;
  std::vector<float> nodes_values, target_weights, base_values;
  std::optional<Tensor> nodes_values_as_tensor, target_weights_as_tensor, base_values_as_tensor;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const { return {ElementType::kF32, ForestOp::Infer(in).shape}; }
};

// Nodes and leaves are named by their places in two lists.
struct TreeEnsemble : ForestOp {
  static constexpr OpInfo kInfo{.name = "TreeEnsemble"};
  int64_t n_targets = 0;
  int64_t aggregate_function = 1;
  std::vector<int64_t> tree_roots, nodes_featureids, nodes_truenodeids, nodes_falsenodeids, nodes_trueleafs;
  std::vector<int64_t> nodes_falseleafs, nodes_missing_value_tracks_true, leaf_targetids;
  Tensor nodes_modes, nodes_splits, leaf_weights;
  std::optional<Tensor> membership_values;
  void Describe(AttributeVisitor& attributes);
};

struct KernelMachine {
  enum class Kernel : uint8_t { kLinear, kPolynomial, kRadial, kSigmoid };
  Kernel kernel_type = Kernel::kLinear;
  std::vector<float> kernel_params;  // Gamma, the constant term and the degree.
  std::vector<float> support_vectors, coefficients, rho;
  void Describe(AttributeVisitor& attributes);
};

struct SVMRegressor : KernelMachine {
  static constexpr OpInfo kInfo{.name = "SVMRegressor"};
  int64_t n_supports = 0;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

// Gives the label that wins the most pairs, and scores: probabilities with `prob_a`, or else each pair's
// margin.
struct SVMClassifier : KernelMachine {
  static constexpr OpInfo kInfo{.name = "SVMClassifier", .max_results = 2};
  std::vector<int64_t> vectors_per_class, classlabels_ints;
  std::vector<float> prob_a, prob_b;
  void Describe(AttributeVisitor& attributes);
  void Infer(Types in, std::span<TensorType> out) const;
  void Evaluate(Tensors in, std::span<Tensor> out) const;
};

// A NaN key matches any NaN. Of equal keys, the last counts.
struct LabelEncoder {
  static constexpr OpInfo kInfo{.name = "LabelEncoder"};
  struct Index;
  Tensor keys_tensor, values_tensor, default_tensor;
  std::shared_ptr<const Index> index;
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
  Tensor Spread(Tensors in, const Tensor& mask) const;
};

void AddClassicalOps(OpList& list);

}  // namespace tensorsan
