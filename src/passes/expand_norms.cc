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

class Expander {
 public:
  Expander(Patch& patch, Value* data)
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

bool ExpandNorm(Graph& graph, Node& node) {
  if (!node.IsOneOf<BatchNormalization, InstanceNormalization, GroupNormalization>()) return false;
  if (node.results().size() != 1 || !IsRankedFloat32(node.result())) return false;
  const TensorType& data = node.operand(0)->type;
  if (data.rank() < 2 || !data.dim(1).is_constant() || data.dim(1) == 0) return false;
  const auto is_per_channel = [&](const Value* value) {
    return IsRankedFloat32(value) && value->type.dims() == Dims{data.dim(1)};
  };
  if (!std::all_of(node.operands().begin() + 1, node.operands().end(), is_per_channel)) return false;
  Patch patch(graph, node);
  Expander expander(patch, node.operand(0));
  if (const auto* norm = node.As<BatchNormalization>()) {
    return !norm->training_mode && patch.Commit(expander.ByStoredStatistics(node, norm->epsilon));
  }
  if (data.rank() < 3) return false;
  if (const auto* norm = node.As<GroupNormalization>()) {
    return patch.Commit(expander.ByOwnStatistics(node, norm->num_groups, norm->epsilon));
  }
  return patch.Commit(
      expander.ByOwnStatistics(node, data.dim(1).constant(), node.As<InstanceNormalization>()->epsilon));
}

}  // namespace

void ExpandNorms(Graph& graph) { RewriteEach(graph, ExpandNorm); }

}  // namespace tensorsan
