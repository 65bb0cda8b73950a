#include "ops/classical.h"

#include <array>
#include <bit>
#include <map>
#include <numeric>
#include <unordered_map>

#include "base/arithmetic.h"
#include "ops/rules.h"
#include "ops/wide.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

using enum ElementType;

void RequireLength(std::string_view name, size_t length, size_t wanted) {
  Require(length == wanted, "the attribute '{}' has a length of {}, and must have {}", name, length, wanted);
}

// Of an attribute that comes as floats or as a tensor.
std::vector<double> Reals(std::string_view name, const std::vector<float>& list,
                          const std::optional<Tensor>& tensor) {
  if (!tensor) return {list.begin(), list.end()};
  Require(list.empty() && IsFloat(tensor->element()), "the attribute '{}' must be one list of floats", name);
  const Wide<double> wide(*tensor);
  return {wide.begin(), wide.end()};
}

// The number of samples.
const Dim& RequireSamples(const TensorType& x, int64_t features, bool may_have_more) {
  RequireElement(x, Accepts::kFloats, "the features");
  RequireRank(x, 2, "the features");
  if (may_have_more ? IsNegative(x.dim(1) - features) : Conflict(x.dim(1), features))
    Fail(ErrorKind::kShape, "the model reads {}, but a sample has {}", Counted(features, "feature"),
         x.dim(1).ToString());
  return x.dim(0);
}

Forest::Test TestNamed(std::string_view mode) {
  constexpr auto kModes = std::to_array<std::string_view>(
      {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"});
  if (mode == "LEAF") return Forest::Test::kLeaf;
  const auto* found = std::ranges::find(kModes, mode);
  if (found == kModes.end()) Fail(ErrorKind::kInvalid, "the node mode {} is not known", Quoted(mode));
  return static_cast<Forest::Test>(found - kModes.begin());
}

// The places of nodes in the lists, by tree and id.
class NodePlaces {
 public:
  NodePlaces(const std::vector<int64_t>& trees, const std::vector<int64_t>& ids) {
    for (size_t i = 0; i < ids.size(); ++i) trees_[trees[i]].emplace_back(ids[i], i);
    for (auto& [tree, nodes] : trees_) {
      roots_.push_back(nodes[0].second);
      if (!std::ranges::is_sorted(nodes)) std::ranges::sort(nodes);
      const auto twice = std::ranges::adjacent_find(nodes, {}, &Entry::first);
      if (twice != nodes.end())
        Fail(ErrorKind::kInvalid, "tree {} has two nodes with the id {}", tree, twice->first);
    }
  }

  // A tree starts at the first of its nodes.
  const std::vector<int64_t>& roots() const { return roots_; }

  int64_t Find(int64_t tree, int64_t id) const {
    if (const auto found = trees_.find(tree); found != trees_.end()) {
      const std::vector<Entry>& nodes = found->second;
      if (id >= 0 && id < std::ssize(nodes) && nodes[id].first == id) return nodes[id].second;
      const auto node = std::ranges::lower_bound(nodes, id, {}, &Entry::first);
      if (node != nodes.end() && node->first == id) return node->second;
    }
    Fail(ErrorKind::kInvalid, "it refers to node {} of tree {}, which does not exist", id, tree);
  }

 private:
  using Entry = std::pair<int64_t, int64_t>;
  std::map<int64_t, std::vector<Entry>> trees_;
  std::vector<int64_t> roots_;
};

Forest::Description DescribeForest(const TreeEnsembleRegressor& op) {
  const size_t count = op.nodes_nodeids.size();
  const std::vector<double> thresholds = Reals("nodes_values", op.nodes_values, op.nodes_values_as_tensor);
  const std::vector<double> weights = Reals("target_weights", op.target_weights, op.target_weights_as_tensor);
  const std::vector<int64_t>& missing = op.nodes_missing_value_tracks_true;
  RequireLength("nodes_treeids", op.nodes_treeids.size(), count);
  RequireLength("nodes_modes", op.nodes_modes.size(), count);
  RequireLength("nodes_featureids", op.nodes_featureids.size(), count);
  RequireLength("nodes_values", thresholds.size(), count);
  RequireLength("nodes_truenodeids", op.nodes_truenodeids.size(), count);
  RequireLength("nodes_falsenodeids", op.nodes_falsenodeids.size(), count);
  if (!missing.empty()) RequireLength("nodes_missing_value_tracks_true", missing.size(), count);
  Require(op.target_ids.size() == weights.size() && op.target_nodeids.size() == weights.size() &&
              op.target_treeids.size() == weights.size(),
          "its lists of weights, and of their ids, nodes and trees, differ in length");
  const NodePlaces places(op.nodes_treeids, op.nodes_nodeids);
  Forest::Description forest{.nodes = std::vector<Forest::Branch>(count),
                             .roots = places.roots(),
                             .base = Reals("base_values", op.base_values, op.base_values_as_tensor),
                             .targets = op.n_targets,
                             .aggregate = op.aggregate_function};
  for (size_t i = 0; i < count; ++i) {
    const Forest::Test test = TestNamed(op.nodes_modes[i]);
    if (test == Forest::Test::kLeaf) continue;
    forest.nodes[i] = {.test = test,
                       .missing_is_true = !missing.empty() && missing[i] != 0,
                       .feature = op.nodes_featureids[i],
                       .threshold = thresholds[i],
                       .if_true = places.Find(op.nodes_treeids[i], op.nodes_truenodeids[i]),
                       .if_false = places.Find(op.nodes_treeids[i], op.nodes_falsenodeids[i])};
  }
  for (size_t i = 0; i < weights.size(); ++i)
    forest.weights.push_back(
        {places.Find(op.target_treeids[i], op.target_nodeids[i]), op.target_ids[i], weights[i]});
  return forest;
}

// The leaves are numbered after the other nodes.
Forest::Description DescribeForest(const TreeEnsemble& op) {
  const std::vector<double> splits = Reals("nodes_splits", {}, op.nodes_splits);
  const std::vector<double> weights = Reals("leaf_weights", {}, op.leaf_weights);
  const std::vector<int64_t>& missing = op.nodes_missing_value_tracks_true;
  const size_t count = splits.size();
  Require(IsInteger(op.nodes_modes.element()), "the attribute 'nodes_modes' must hold integers");
  RequireLength("nodes_modes", op.nodes_modes.size(), count);
  RequireLength("nodes_featureids", op.nodes_featureids.size(), count);
  RequireLength("nodes_truenodeids", op.nodes_truenodeids.size(), count);
  RequireLength("nodes_falsenodeids", op.nodes_falsenodeids.size(), count);
  RequireLength("nodes_trueleafs", op.nodes_trueleafs.size(), count);
  RequireLength("nodes_falseleafs", op.nodes_falseleafs.size(), count);
  RequireLength("leaf_targetids", op.leaf_targetids.size(), weights.size());
  if (!missing.empty()) RequireLength("nodes_missing_value_tracks_true", missing.size(), count);
  Require(
      op.aggregate_function >= 0 && op.aggregate_function <= static_cast<int64_t>(Forest::Aggregate::kMax),
      "the aggregate_function {} is not known", op.aggregate_function);
  const auto place = [&](int64_t id, bool is_leaf) {
    Require(id >= 0 && id < std::ssize(is_leaf ? weights : splits),
            "it refers to {} {}, which does not exist", is_leaf ? "leaf" : "node", id);
    return is_leaf ? std::ssize(splits) + id : id;
  };
  Forest::Description forest{.nodes = std::vector<Forest::Branch>(count + weights.size()),
                             .members = Reals("membership_values", {}, op.membership_values),
                             .targets = op.n_targets,
                             .aggregate = static_cast<Forest::Aggregate>(op.aggregate_function)};
  for (size_t i = 0; i < count; ++i) {
    const int64_t mode = op.nodes_modes.IntegerAt(i);
    Require(mode >= 0 && mode <= static_cast<int64_t>(Forest::Test::kMember), "the node mode {} is not known",
            mode);
    forest.nodes[i] = {.test = static_cast<Forest::Test>(mode),
                       .missing_is_true = !missing.empty() && missing[i] != 0,
                       .feature = op.nodes_featureids[i],
                       .threshold = splits[i],
                       .if_true = place(op.nodes_truenodeids[i], op.nodes_trueleafs[i] != 0),
                       .if_false = place(op.nodes_falsenodeids[i], op.nodes_falseleafs[i] != 0)};
  }
  for (const int64_t root : op.tree_roots) forest.roots.push_back(place(root, false));
  for (size_t i = 0; i < weights.size(); ++i)
    forest.weights.push_back({place(i, true), op.leaf_targetids[i], weights[i]});
  return forest;
}

// The kernel between one sample and each support vector.
void Similarities(const KernelMachine& machine, std::span<const double> x, std::span<double> out) {
  using enum KernelMachine::Kernel;
  std::array<double, 3> parameters{};
  std::ranges::copy(machine.kernel_params, parameters.begin());
  const auto [gamma, constant, degree] = parameters;
  const KernelMachine::Kernel kernel = machine.kernel_type;
  const float* vector = machine.support_vectors.data();
  for (double& similarity : out) {
    double sum = 0;
    for (const double feature : x) {
      const double other = *vector++;
      sum += kernel == kRadial ? (feature - other) * (feature - other) : feature * other;
    }
    similarity = kernel == kRadial       ? std::exp(-gamma * sum)
                 : kernel == kPolynomial ? std::pow(gamma * sum + constant, degree)
                 : kernel == kSigmoid    ? std::tanh(gamma * sum + constant)
                                         : sum;
  }
}

void RequireSupportVectors(const KernelMachine& machine, int64_t count) {
  const int64_t size = std::ssize(machine.support_vectors);
  Require(count > 0 && size > 0 && size % count == 0, "{} cannot make {}", Counted(size, "number"),
          Counted(count, "support vector"));
}

int64_t VectorCount(const SVMClassifier& op) {
  return std::accumulate(op.vectors_per_class.begin(), op.vectors_per_class.end(), int64_t{0}, CheckedAdd);
}

// The second method of Wu, Lin and Weng (2004), with LIBSVM's stopping rule, which shows in the third digit.
// wins[i * n + j] is the chance that class i beats class j.
void CouplePairs(const std::vector<double>& wins, std::span<double> p) {
  constexpr int kMostRounds = 100;
  const int64_t n = std::ssize(p);
  const double tolerance = 0.005 / static_cast<double>(n);
  std::vector<double> q(n * n);
  for (int64_t i = 0; i < n; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      if (i == j) continue;
      q[i * n + i] += wins[j * n + i] * wins[j * n + i];
      q[i * n + j] = -wins[j * n + i] * wins[i * n + j];
    }
  }
  std::ranges::fill(p, 1 / static_cast<double>(n));
  std::vector<double> slopes(n);
  for (int round = 0; round < kMostRounds; ++round) {
    for (int64_t i = 0; i < n; ++i) slopes[i] = Dot(&q[i * n], p.data(), n);
    const double cost = Dot(p.data(), slopes.data(), n);
    if (std::ranges::all_of(slopes, [&](double slope) { return Below(std::abs(slope - cost), tolerance); }))
      return;
    for (int64_t i = 0; i < n; ++i) {
      const double step = (Dot(p.data(), slopes.data(), n) - slopes[i]) / q[i * n + i];
      p[i] += step;
      for (int64_t j = 0; j < n; ++j) {
        slopes[j] = (slopes[j] + step * q[i * n + j]) / (1 + step);
        p[j] /= 1 + step;
      }
    }
  }
}

// One for each pair of classes, in order. A positive margin is a vote for the first.
void PairMargins(const SVMClassifier& op, const std::vector<double>& similarities,
                 std::vector<double>& margins) {
  const size_t classes = op.vectors_per_class.size();
  std::vector<int64_t> starts(classes + 1);
  std::partial_sum(op.vectors_per_class.begin(), op.vectors_per_class.end(), starts.begin() + 1);
  const auto pull = [&](size_t own, size_t row) {
    double sum = 0;
    for (int64_t v = starts[own]; v < starts[own + 1]; ++v)
      sum += op.coefficients[row * similarities.size() + v] * similarities[v];
    return sum;
  };
  for (size_t i = 0, pair = 0; i < classes; ++i) {
    for (size_t j = i + 1; j < classes; ++j, ++pair)
      margins[pair] = pull(i, j - 1) + pull(j, i) + op.rho[pair];
  }
}

// Equal numbers get equal bits.
int64_t KeyAt(const Tensor& tensor, int64_t position) {
  if (!IsFloat(tensor.element())) return tensor.IntegerAt(position);
  const double x = tensor.FloatAt(position);
  return std::bit_cast<int64_t>(std::isnan(x) ? double{NAN} : x == 0 ? 0.0 : x);
}

}  // namespace

TensorType ForestOp::Infer(Types in) const {
  return {in[0].element, Dims{RequireSamples(in[0], forest->features(), true), forest->targets()}};
}

void ForestOp::Evaluate(Tensors in, Tensor& out) const {
  constexpr int64_t kScratch = 1024;
  const Wide<double> x(in[0]);
  const Scratch<double> scores(out.shape());
  std::vector<double> scratch(std::max(kScratch, Forest::kScratchPerTarget * forest->targets()));
  forest->Score(x.data(), in[0].shape()[0], in[0].shape()[1], scores.data(), scratch);
  scores.RoundInto(out);
}

void TreeEnsembleRegressor::Describe(AttributeVisitor& attributes) {
  attributes.Required("n_targets", n_targets);
  attributes.Choice("aggregate_function", aggregate_function, {"AVERAGE", "SUM", "MIN", "MAX"});
  attributes("nodes_treeids", nodes_treeids);
  attributes("nodes_nodeids", nodes_nodeids);
  attributes("nodes_modes", nodes_modes);
  attributes("nodes_featureids", nodes_featureids);
  attributes("nodes_values", nodes_values);
  attributes("nodes_values_as_tensor", nodes_values_as_tensor);
  attributes("nodes_truenodeids", nodes_truenodeids);
  attributes("nodes_falsenodeids", nodes_falsenodeids);
  attributes("nodes_missing_value_tracks_true", nodes_missing_value_tracks_true);
  attributes("target_treeids", target_treeids);
  attributes("target_nodeids", target_nodeids);
  attributes("target_ids", target_ids);
  attributes("target_weights", target_weights);
  attributes("target_weights_as_tensor", target_weights_as_tensor);
  attributes("base_values", base_values);
  attributes("base_values_as_tensor", base_values_as_tensor);
  if (attributes.reading()) forest = std::make_shared<Forest>(DescribeForest(*this));
}

void TreeEnsemble::Describe(AttributeVisitor& attributes) {
  attributes.Required("n_targets", n_targets);
  attributes("aggregate_function", aggregate_function);
  attributes.Required("tree_roots", tree_roots);
  attributes.Required("nodes_modes", nodes_modes);
  attributes.Required("nodes_featureids", nodes_featureids);
  attributes.Required("nodes_splits", nodes_splits);
  attributes.Required("nodes_truenodeids", nodes_truenodeids);
  attributes.Required("nodes_trueleafs", nodes_trueleafs);
  attributes.Required("nodes_falsenodeids", nodes_falsenodeids);
  attributes.Required("nodes_falseleafs", nodes_falseleafs);
  attributes("nodes_missing_value_tracks_true", nodes_missing_value_tracks_true);
  attributes("membership_values", membership_values);
  attributes.Required("leaf_targetids", leaf_targetids);
  attributes.Required("leaf_weights", leaf_weights);
  if (attributes.reading()) forest = std::make_shared<Forest>(DescribeForest(*this));
}

void KernelMachine::Describe(AttributeVisitor& attributes) {
  attributes.Choice("kernel_type", kernel_type, {"LINEAR", "POLY", "RBF", "SIGMOID"});
  attributes("kernel_params", kernel_params);
  attributes.Required("support_vectors", support_vectors);
  attributes.Required("coefficients", coefficients);
  attributes.Required("rho", rho);
  if (!kernel_params.empty()) RequireLength("kernel_params", kernel_params.size(), 3);
}

void SVMRegressor::Describe(AttributeVisitor& attributes) {
  KernelMachine::Describe(attributes);
  attributes.Required("n_supports", n_supports);
  if (!attributes.reading()) return;
  RequireSupportVectors(*this, n_supports);
  RequireLength("coefficients", coefficients.size(), n_supports);
  RequireLength("rho", rho.size(), 1);
}

TensorType SVMRegressor::Infer(Types in) const {
  return {kF32, Dims{RequireSamples(in[0], std::ssize(support_vectors) / n_supports, false), 1}};
}

void SVMRegressor::Evaluate(Tensors in, Tensor& out) const {
  const Wide<double> x(in[0]);
  const Scratch<double> y(out.shape());
  const int64_t width = in[0].shape()[1];
  std::vector<double> similarities(n_supports);
  for (int64_t row = 0; row < out.size(); ++row) {
    Similarities(*this, x.subspan(row * width, width), similarities);
    y[row] =
        std::inner_product(similarities.begin(), similarities.end(), coefficients.begin(), double{rho[0]});
  }
  y.RoundInto(out);
}

void SVMClassifier::Describe(AttributeVisitor& attributes) {
  KernelMachine::Describe(attributes);
  attributes.Required("vectors_per_class", vectors_per_class);
  attributes.Required("classlabels_ints", classlabels_ints);
  attributes("prob_a", prob_a);
  attributes("prob_b", prob_b);
  if (!attributes.reading()) return;
  const int64_t classes = std::ssize(classlabels_ints);
  Require(classes >= 2, "it needs at least two classes");
  RequireLength("vectors_per_class", vectors_per_class.size(), classes);
  Require(std::ranges::min(vectors_per_class) >= 0, "'vectors_per_class' has a negative count");
  RequireSupportVectors(*this, VectorCount(*this));
  RequireLength("coefficients", coefficients.size(), CheckedMultiply(classes - 1, VectorCount(*this)));
  RequireLength("rho", rho.size(), CheckedMultiply(classes, classes - 1) / 2);
  if (!prob_a.empty()) RequireLength("prob_a", prob_a.size(), rho.size());
  RequireLength("prob_b", prob_b.size(), prob_a.size());
}

void SVMClassifier::Infer(Types in, std::span<TensorType> out) const {
  const Dim& rows = RequireSamples(in[0], std::ssize(support_vectors) / VectorCount(*this), false);
  const int64_t scores =
      prob_a.empty() ? std::max<int64_t>(std::ssize(rho), 2) : std::ssize(classlabels_ints);
  SetResults(out, {{kI64, Dims{rows}}, {kF32, Dims{rows, scores}}});
}

void SVMClassifier::Evaluate(Tensors in, std::span<Tensor> out) const {
  constexpr double kLeastChance = 1e-7;
  const Wide<double> x(in[0]);
  const int64_t width = in[0].shape()[1];
  const size_t classes = classlabels_ints.size();
  const Scratch<double> scores(out.size() > 1 ? out[1].shape() : Shape{0});
  std::vector<double> similarities(VectorCount(*this));
  std::vector<double> margins(rho.size());
  std::vector<double> wins(prob_a.empty() ? 0 : classes * classes);
  for (int64_t row = 0; row < out[0].size(); ++row) {
    Similarities(*this, x.subspan(row * width, width), similarities);
    PairMargins(*this, similarities, margins);
    std::vector<int64_t> votes(classes);
    for (size_t i = 0, pair = 0; i < classes; ++i) {
      for (size_t j = i + 1; j < classes; ++j, ++pair) {
        ++votes[Below(0.0, margins[pair]) ? i : j];
        if (wins.empty()) continue;
        const double chance = (1 - std::tanh((margins[pair] * prob_a[pair] + prob_b[pair]) / 2)) / 2;
        wins[i * classes + j] = Smaller(Larger(chance, kLeastChance), 1 - kLeastChance);
        wins[j * classes + i] = 1 - wins[i * classes + j];
      }
    }
    out[0].mutable_values<int64_t>()[row] = classlabels_ints[std::ranges::max_element(votes) - votes.begin()];
    if (scores.empty()) continue;
    const std::span<double> own = scores.subspan(row * out[1].shape()[1], out[1].shape()[1]);
    if (!wins.empty()) {
      CouplePairs(wins, own);
    } else {
      std::ranges::copy_backward(margins, own.end());
      if (classes == 2) own[0] = -own[1];
    }
  }
  if (out.size() > 1) scores.RoundInto(out[1]);
}

struct LabelEncoder::Index {
  std::unordered_map<std::string_view, int64_t> texts;
  std::map<int64_t, int64_t> numbers;  // A file could choose numbers that all hash alike.

  // Negative if it is no key.
  int64_t Find(const Tensor& x, int64_t position) const {
    const auto find = [](const auto& places, auto key) {
      const auto found = places.find(key);
      return found != places.end() ? found->second : -1;
    };
    return HoldsStrings(x) ? find(texts, StringAt(x, position)) : find(numbers, KeyAt(x, position));
  }
};

void LabelEncoder::Describe(AttributeVisitor& attributes) {
  attributes.Required("keys_tensor", keys_tensor);
  attributes.Required("values_tensor", values_tensor);
  attributes.Required("default_tensor", default_tensor);
  if (!attributes.reading()) return;
  Require(keys_tensor.size() == values_tensor.size(), "it has {} for {}",
          Counted(values_tensor.size(), "value"), Counted(keys_tensor.size(), "key"));
  Require(default_tensor.size() == 1 && default_tensor.element() == values_tensor.element(),
          "its default must be one {}, like its values", values_tensor.element());
  auto made = std::make_shared<Index>();
  for (int64_t i = 0; i < keys_tensor.size(); ++i)
    (HoldsStrings(keys_tensor) ? made->texts[StringAt(keys_tensor, i)]
                               : made->numbers[KeyAt(keys_tensor, i)]) = i;
  index = std::move(made);
}

TensorType LabelEncoder::Infer(Types in) const {
  const ElementType keys = keys_tensor.element();
  Require(in[0].element == keys || (IsFloat(in[0].element) && IsFloat(keys)),
          "its keys are {}, but its input is {}", keys, in[0].element);
  return {values_tensor.element(), in[0].shape};
}

void LabelEncoder::Evaluate(Tensors in, Tensor& out) const {
  Tensor found = Tensor::Zeros(values_tensor.element(), out.shape());
  for (int64_t i = 0; i < out.size(); ++i) {
    const int64_t place = index->Find(in[0], i);
    CopyElements(place < 0 ? default_tensor : values_tensor, std::max<int64_t>(place, 0), found, i, 1);
  }
  if (found.element() == out.element()) return CopyElements(found, 0, out, 0, out.size());
  ConvertInto(found, out);
}

// A key that is NaN makes a test for it.
Tensor LabelEncoder::Spread(Tensors in, const Tensor& mask) const {
  if (!IsFloat(in[0].element())) return mask;
  Tensor spread = mask.Clone();
  const Tensor unmarked = Tensor::Zeros(mask.element(), {});
  for (int64_t i = 0; i < spread.size(); ++i) {
    if (std::isnan(in[0].FloatAt(i)) && index->Find(in[0], i) >= 0) CopyElements(unmarked, 0, spread, i, 1);
  }
  return spread;
}

void AddClassicalOps(OpList& list) {
  list.Add<LabelEncoder, SVMClassifier, SVMRegressor, TreeEnsemble, TreeEnsembleRegressor>();
}

}  // namespace tensorsan
