#include "passes/rows.h"

#include <algorithm>
#include <set>
#include <span>

#include "ir/inference.h"
#include "ops/arithmetic.h"
#include "ops/cast.h"
#include "ops/generators.h"
#include "ops/indexing.h"
#include "ops/movement.h"
#include "ops/resize.h"
#include "ops/slicing.h"
#include "passes/carried_axis.h"

namespace tensorsan {
namespace {

constexpr int64_t kEndless = 1'000'000'000;  // Exporters end an open slice here, or further on.

// How a value depends on the batch.
struct Bearing {
  enum class Kind : uint8_t {
    kShared,  // Not at all.
    kSizes,   // On its size alone, as the contents of the value's type tell.
    kRows,    // `axis` has an equal stretch for each row, which depends on that row alone.
    kMixed,   // In some other way, since `culprit`.
  };

  Kind kind = Kind::kShared;
  int64_t axis = 0;
  const Node* culprit = nullptr;  // With kRows: each stretch also depends on its row's number, made here.
};

using enum Bearing::Kind;

bool Draws(const Node& node) {
  return node.op().info().draws || std::ranges::any_of(node.regions(), [](const auto& region) {
           return std::ranges::any_of(region->nodes(), [](const Node* inner) { return Draws(*inner); });
         });
}

std::vector<int64_t> UnknownsOf(const Dims& sizes) {
  std::vector<int64_t> unknowns;
  for (const Dim& size : sizes) size.ToString(&unknowns);
  return unknowns;
}

// The operands that bear on the results.
std::span<Value* const> Sources(const Node& node) {
  return std::span(node.operands()).first(node.IsOneOf<CastLike>() ? 1 : node.operands().size());
}

bool Holds(const Value* value, const Dim& number) { return value->type.contents == Dims{number}; }

// Whether the value is 0, 1, ... up to `end`, perhaps reshaped or repeated.
bool CountsTo(const Value* value, const Dim& end) {
  const Node* node = value->producer();
  while (node != nullptr && (node->op().info().flow == Flow::kView || node->IsOneOf<Expand>()))
    node = node->operand(0)->producer();
  return node != nullptr && node->IsOneOf<Range>() && Holds(node->operand(0), 0) &&
         Holds(node->operand(1), end) && Holds(node->operand(2), 1);
}

class RowTracker {
 public:
  RowTracker(const Model& model, const std::vector<bool>& batched)
      : graph_(model.graph->Clone()), bearings_(graph_->value_id_limit()), tainted_{UnknownsOf({batch_})[0]} {
    for (size_t i = 0; i < batched.size(); ++i) {
      if (!batched[i]) continue;
      Value* argument = graph_->arguments()[i];
      argument->type = model.inputs[i].declared;
      argument->type.shape->front() = batch_;
      bearings_[argument->id()] = {kRows};
    }
    for (Node* node : graph_->nodes()) {
      InferTypes(*node);
      Sharpen(*node);
      for (size_t i = 0; i < node->results().size(); ++i) bearings_[node->result(i)->id()] = Follow(*node, i);
    }
  }

  std::string Obstacle(size_t position, const std::string& name) const {
    const Value* output = graph_->outputs()[position];
    const Bearing& bearing = Of(output);
    if (bearing.culprit != nullptr) {
      return Format("{} may {}", Describe(*bearing.culprit),
                    Draws(*bearing.culprit) ? "differ from run to run" : "mix the rows of a batch");
    }
    if (bearing.kind == kRows && bearing.axis == 0 && output->type.dim(0) == batch_) return {};
    return Format("output {} does not have one row for each row of the inputs", Quoted(name));
  }

 private:
  // Shape rules do not know that a batch has at least one row, and fewer than kEndless.
  void Sharpen(const Node& node) const {
    if (!node.IsOneOf<Div, Slice>() || !node.result()->type.shape) return;
    TensorType& type = node.result()->type;
    if (node.IsOneOf<Div>()) {
      const std::optional<Dims>& all = node.operand(0)->type.contents;
      if (!all || all->size() != 1 || !Holds(node.operand(1), batch_)) return;
      if (const Dim each = FloorDiv(all->front(), batch_); each * batch_ == all->front())
        type.contents = Dims{each};
      return;
    }
    for (const Dim& end : node.operand(2)->type.contents.value_or(Dims())) {
      if (end.is_constant() && end.constant() >= kEndless)
        std::ranges::replace(*type.shape, Min(end, batch_), batch_);
    }
  }

  const Bearing& Of(const Value* value) const {
    static const Bearing omitted;
    return value != nullptr ? bearings_[value->id()] : omitted;
  }

  bool Reads(const Node& node, Bearing::Kind kind) const {
    return std::ranges::any_of(Sources(node), [&](const Value* value) { return Of(value).kind == kind; });
  }

  bool DependsOnBatch(const Dims& sizes) const {
    return std::ranges::any_of(UnknownsOf(sizes), [&](int64_t id) { return tainted_.contains(id); });
  }

  Bearing Follow(const Node& node, size_t result) {
    const Node* numbering = nullptr;
    for (const Value* operand : Sources(node)) {
      if (Of(operand).kind == kMixed) return Of(operand);
      if (numbering == nullptr) numbering = Of(operand).culprit;
    }
    const Bearing mixed{kMixed, 0, &node};
    if (Draws(node)) return mixed;
    if (!Reads(node, kRows) && !Reads(node, kSizes)) return {};
    const auto is_unranked = [](const Value* value) { return value != nullptr && !value->type.shape; };
    if (node.op().has_regions() || is_unranked(node.result(result)) ||
        std::ranges::any_of(Sources(node), is_unranked)) {
      return mixed;
    }
    if (Reads(node, kSizes)) TaintNewUnknowns(node, result);

    const TensorType& type = node.result(result)->type;
    if (type.contents && (node.op().info().flow == Flow::kShapeOf || !Reads(node, kRows))) {
      return {DependsOnBatch(*type.contents) ? kSizes : kShared};
    }
    const std::optional<int64_t> axis = RowAxis(type.dims());
    if (!axis) return mixed;
    if (node.IsOneOf<Range>() && CountsTo(node.result(), batch_)) return {kRows, 0, &node};
    if (PicksOwnRows(node)) return {kRows, *axis, Of(node.operand(0)).culprit};
    return Keeps(node, result, *axis) ? Bearing{kRows, *axis, numbering} : mixed;
  }

  // Exporters spell an attention mask as mask[arange(batch), positions].
  bool PicksOwnRows(const Node& node) const {
    if (!node.IsOneOf<Gather, GatherND>()) return false;
    const Value* data = node.operand(0);
    const Value* indices = node.operand(1);
    if (Of(data).kind != kRows || Of(indices).kind != kRows) return false;
    const Dim stretch = FloorDiv(data->type.dim(Of(data).axis), batch_);
    if (const auto* gather = node.As<Gather>()) {
      return Of(data).axis == NormalizeAxis(gather->axis, data->type.rank()) &&
             StaysInOwnStretch(indices, stretch);
    }
    const Node* tuples = indices->ProducerIf<Concat>();
    if (tuples == nullptr || node.As<GatherND>()->batch_dims != 0 || Of(data).axis != 0) return false;
    const int64_t rank = indices->type.rank();
    const auto is_numbered = [&](const Value* column) { return Of(column).culprit != nullptr; };
    return NormalizeAxis(tuples->As<Concat>()->axis, rank) == rank - 1 && stretch == 1 &&
           tuples->operand(0)->type.dim(-1) == 1 && CountsTo(tuples->operand(0), batch_) &&
           std::ranges::none_of(Sources(*tuples).subspan(1), is_numbered);
  }

  // Whether each index is its row's number times `stretch`, plus less than that.
  bool StaysInOwnStretch(const Value* indices, const Dim& stretch) const {
    if (stretch == 1 && CountsTo(indices, batch_)) return true;
    const Node* sum = indices->ProducerIf<Add>();
    for (size_t i = 0; sum != nullptr && i < 2; ++i) {
      const Node* start = sum->operand(i)->ProducerIf<Mul>();
      if (start == nullptr || !CountsTo(sum->operand(1 - i), stretch)) continue;
      for (size_t k = 0; k < 2; ++k) {
        if (CountsTo(start->operand(k), batch_) && Holds(start->operand(1 - k), stretch)) return true;
      }
    }
    return false;
  }

  // What a shape rule could not work out from the batch's size may depend on it.
  void TaintNewUnknowns(const Node& node, size_t result) {
    const auto unknowns_of = [](const TensorType& type) {
      Dims sizes = type.dims();
      if (type.contents) sizes.insert(sizes.end(), type.contents->begin(), type.contents->end());
      return UnknownsOf(sizes);
    };
    std::set<int64_t> known;
    for (const Value* operand : node.operands()) {
      if (operand != nullptr)
        std::ranges::copy(unknowns_of(operand->type), std::inserter(known, known.end()));
    }
    for (const int64_t id : unknowns_of(node.result(result)->type)) {
      if (!known.contains(id)) tainted_.insert(id);
    }
  }

  // The one axis whose size depends on the batch's, if it is a multiple of that.
  std::optional<int64_t> RowAxis(const Dims& sizes) const {
    const auto depends = [&](const Dim& size) { return DependsOnBatch({size}); };
    if (std::ranges::count_if(sizes, depends) != 1) return std::nullopt;
    const auto size = std::ranges::find_if(sizes, depends);
    const Dim stretch = FloorDiv(*size, batch_);
    if (depends(stretch) || stretch * batch_ != *size) return std::nullopt;
    return size - sizes.begin();
  }

  // Whether the rows of the node's operands arrive along that axis of the result, each in its own stretch.
  bool Keeps(const Node& node, size_t result, int64_t axis) const {
    const OpInfo& info = node.op().info();
    const Dims& sizes = node.result(result)->type.dims();
    const bool is_view = info.flow == Flow::kView;
    for (size_t i = 0; i < Sources(node).size(); ++i) {
      const Value* operand = node.operand(i);
      if (operand == nullptr) continue;
      const Bearing& bearing = Of(operand);
      const Dims& own = operand->type.dims();
      if (bearing.kind == kSizes) {
        const bool takes_sizes = is_view || node.IsOneOf<Expand, Tile, ConstantOfShape, Resize>();
        if (!takes_sizes || !info.shape_operands.Contains(i)) return false;
      } else if (is_view) {
        const bool keeps_order =
            bearing.kind == kRows && Product({own.begin(), own.begin() + bearing.axis}) ==
                                         Product({sizes.begin(), sizes.begin() + axis});
        if (i == 0 ? !keeps_order : bearing.kind != kShared) return false;
      } else if (!Arrives(node, i, result, axis)) {
        return false;
      }
    }
    return true;
  }

  bool Arrives(const Node& node, size_t operand, size_t result, int64_t axis) const {
    const Bearing& bearing = Of(node.operand(operand));
    const Dims& own = node.operand(operand)->type.dims();
    for (int64_t from = 0; from < std::ssize(own); ++from) {
      const bool carried = CarriedAxis(node, operand, from, result) == axis;
      if (bearing.kind == kRows && from == bearing.axis) {
        if (!carried || own[from] != node.result(result)->type.dim(axis)) return false;
      } else if (carried && (own[from] != 1 || !Broadcasts(node))) {
        return false;
      }
    }
    return true;
  }

  static bool Broadcasts(const Node& node) {
    const std::string_view name = node.op().name();
    return node.op().info().flow == Flow::kElementwise || node.IsOneOf<Expand, Tile>() || name == "MatMul" ||
           name == "Gemm" || name == "Einsum" || name.ends_with("Normalization");
  }

  Dim batch_ = Dim::Unknown();
  std::unique_ptr<Graph> graph_;
  std::vector<Bearing> bearings_;
  std::set<int64_t> tainted_;  // The unknowns that may depend on the batch's size.
};

std::string ObstacleOfPorts(const Model& model, const std::vector<bool>& batched) {
  for (const Port& port : model.outputs) {
    if (!port.feeds.empty()) return Format("the model keeps the state {} between runs", Quoted(port.feeds));
  }
  for (const std::vector<Port>* ports : {&model.inputs, &model.outputs}) {
    for (const Port& port : *ports) {
      if (port.container != nullptr) return Format("{} is not a plain tensor", Quoted(port.container->name));
    }
  }
  return std::ranges::count(batched, true) > 0 ? "" : "no input has an open first size";
}

}  // namespace

Rows FindRows(const Model& model) {
  Rows rows;
  for (const Port& port : model.inputs) {
    const TensorType& type = port.declared;
    rows.batched_inputs.push_back(!port.default_value && type.shape && type.rank() > 0 &&
                                  !type.dim(0).is_constant());
  }
  rows.obstacle = ObstacleOfPorts(model, rows.batched_inputs);
  if (!rows.independent()) return rows;
  try {
    const RowTracker tracker(model, rows.batched_inputs);
    for (size_t i = 0; i < model.outputs.size() && rows.independent(); ++i) {
      rows.obstacle = tracker.Obstacle(i, model.outputs[i].name);
    }
  } catch (const Error& error) {
    rows.obstacle = error.message();
  }
  return rows;
}

}  // namespace tensorsan
