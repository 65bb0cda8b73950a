#include <algorithm>
#include <numeric>

#include "ir/rewriter.h"
#include "ops/arithmetic.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/reduction.h"
#include "ops/unary.h"
#include "ops/views.h"
#include "passes/match.h"
#include "passes/passes.h"

// The expansions are means and element-wise nodes, which have kernels in either layout. They compute in
// float32 what the definitions say, so each fault is born inside the node that it belongs to.
namespace tensorsan {
namespace {

class NormExpander {
 public:
  NormExpander(Patch& patch, Value* data)
      : patch_(patch), data_(data), rank_(data->type.rank()), channels_(data->type.dim(1).constant()) {}

  // The arithmetic on the statistics is left as nodes, so that folding it raises the flags that it would
  // have.
  Value* ByStoredStatistics(const Node& node, float epsilon) {
    Value* centred = patch_.Make(Sub{}, {data_, Column(node.operand(3))});
    return Finish(centred, Column(node.operand(4)), epsilon, node);
  }

  Value* ByOwnStatistics(const Node& node, int64_t groups, float epsilon) {
    Value* centred = patch_.Make(Sub{}, {data_, GroupMeans(data_, groups)});
    return Finish(centred, GroupMeans(patch_.Make(Mul{}, {centred, centred}), groups), epsilon, node);
  }

 private:
  Value* Reshaped(Value* value, const std::vector<int64_t>& target) {
    return patch_.Make(Reshape{}, {value, patch_.MakeIntegers(target)});
  }

  Value* Column(Value* vector) {
    std::vector<int64_t> target(rank_ - 1, 1);
    target[0] = channels_;
    return Reshaped(vector, target);
  }

  // For each channel, the mean of its group.
  Value* GroupMeans(Value* image, int64_t groups) {
    std::vector<int64_t> spatial(rank_ - 2);
    std::iota(spatial.begin(), spatial.end(), 2);
    Value* means = patch_.Make(ReduceMean{}, {image, patch_.MakeIntegers(spatial)});
    if (groups == channels_) return means;
    const int64_t members = channels_ / groups;
    means = patch_.Make(ReduceMean{}, {Reshaped(means, {0, groups, members}), patch_.MakeIntegers({2})});
    std::vector<int64_t> target(rank_, 1);
    target[0] = 0;
    target[1] = channels_;
    return Reshaped(patch_.Make(Expand{}, {means, patch_.MakeIntegers({members})}), target);
  }

  Value* Finish(Value* centred, Value* variance, float epsilon, const Node& node) {
    Value* root =
        patch_.Make(Sqrt{}, {patch_.Make(Add{}, {variance, patch_.MakeConstant(Tensor::Scalar(epsilon))})});
    Value* scale = patch_.Make(Div{}, {Column(node.operand(1)), root});
    return patch_.Make(Add{}, {patch_.Make(Mul{}, {centred, scale}), Column(node.operand(2))});
  }

  Patch& patch_;
  Value* data_;
  int64_t rank_;
  int64_t channels_;
};

// The exact plan knows no sizes but the weights', and must compute as the fast plan does. The Reshape fails
// where broadcasting would hide that the data has other channels.
Value* WithChannels(Patch& patch, Value* data, const Dim& channels) {
  if (data->type.dim(1) == channels) return data;
  std::vector<int64_t> target(data->type.rank(), 0);
  target[1] = channels.constant();
  return patch.Make(Reshape{}, {data, patch.MakeIntegers(target)});
}

bool ExpandNorm(Graph& graph, Node& node) {
  if (!node.IsOneOf<BatchNormalization, InstanceNormalization, GroupNormalization>()) return false;
  if (node.results().size() != 1 || !IsRankedFloat32(node.result())) return false;
  const TensorType& data = node.operand(0)->type;
  const Dim channels = Product(node.operand(1)->type.dims());
  if (data.rank() < 2 || !channels.is_constant() || channels == 0 || Conflict(data.dim(1), channels))
    return false;
  const auto is_per_channel = [&](const Value* value) {
    return IsRankedFloat32(value) && value->type.dims() == Dims{channels};
  };
  if (!std::all_of(node.operands().begin() + 1, node.operands().end(), is_per_channel)) return false;
  Patch patch(graph, node);
  if (const auto* norm = node.As<BatchNormalization>()) {
    if (norm->training_mode || data.dim(1) != channels) return false;
    return patch.Commit(NormExpander(patch, node.operand(0)).ByStoredStatistics(node, norm->epsilon));
  }
  const auto* grouped = node.As<GroupNormalization>();
  const int64_t groups = grouped != nullptr ? grouped->num_groups : channels.constant();
  const bool may_be_per_group = grouped != nullptr && channels == groups && data.dim(1) != channels;
  if (data.rank() < 3 || may_be_per_group || channels.constant() % groups != 0) return false;
  const float epsilon = grouped != nullptr ? grouped->epsilon : node.As<InstanceNormalization>()->epsilon;
  NormExpander expander(patch, WithChannels(patch, node.operand(0), channels));
  return patch.Commit(expander.ByOwnStatistics(node, groups, epsilon));
}

}  // namespace

void ExpandNorms(Graph& graph) { RewriteEach(graph, ExpandNorm); }

}  // namespace tensorsan
