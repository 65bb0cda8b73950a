#include "session/repro_reduce.h"

#include <algorithm>
#include <cmath>

#include "ops/indexing.h"
#include "ops/interpreter.h"
#include "session/repro_cut.h"

namespace tensorsan {
namespace {

// Counts, not times, so that a repro is the same on every machine.
constexpr int kMostPruningChecks = 64;
constexpr int kMostShrinkingChecks = 300;
constexpr int64_t kMostTrips = 4096;
constexpr int kFarthestCut = 8;  // In nodes before the fault. Past it, the cut goes back to the inputs.

using NodeList = std::vector<const Node*>;

bool IsFinite(const Tensor& tensor) {
  for (int64_t i = 0; IsFloat(tensor.element()) && i < tensor.size(); ++i) {
    if (!std::isfinite(tensor.FloatAt(i))) return false;
  }
  return true;
}

// Whether the fault ends as wrong numbers that look healthy.
bool EndsSilently(const Finding& finding) {
  if (finding.path.empty() || StopsRun(finding.kind)) return false;
  const std::string& last = finding.path.back().value;
  return !last.ends_with("inf") && !last.ends_with("nan") && !last.ends_with("NaN");
}

bool SameValue(const std::optional<double>& a, const std::optional<double>& b) {
  if (!a || !b) return a == b;
  if (!std::isfinite(*a)) return a == b || (std::isnan(*a) && std::isnan(*b));
  return std::abs(*a - *b) <= 1e-3 * std::abs(*a);
}

bool Names(const Node& node, const Origin& origin) {
  const auto is_it = [&](const OriginPtr& own) {
    return own->kind == origin.kind && own->name == origin.name;
  };
  return std::ranges::any_of(node.origins, is_it) ||
         std::ranges::any_of(node.regions(), [&](const auto& region) {
           return std::ranges::any_of(region->nodes(),
                                      [&](const Node* inner) { return Names(*inner, origin); });
         });
}

// Where a fault lies in a graph.
struct Site {
  NodeSet seeds;  // The nodes that it is born in, or within. Or the first to read a faulty weight or input.
  NodeList downstream;  // The other nodes that depend on it, in order.
  Values stored;        // The weight or input.

  Site(const Model& model, const Origin& origin) {
    for (size_t i = 0; i < model.inputs.size(); ++i) {
      if (origin.kind != Origin::Kind::kNode && model.inputs[i].name == origin.name) {
        stored.push_back(model.graph->arguments()[i]);
      }
    }
    std::unordered_set<const Value*> reached(stored.begin(), stored.end());
    for (const Node* node : LiveNodes(*model.graph)) {
      if (Names(*node, origin)) {
        if (node->As<Constant>() == nullptr) {
          seeds.insert(node);
        } else {
          stored.push_back(node->result());
        }
      } else if (std::ranges::any_of(node->operands(), [&](const Value* v) { return reached.contains(v); })) {
        downstream.push_back(node);
      } else {
        continue;
      }
      reached.insert(node->results().begin(), node->results().end());
    }
    if (seeds.empty() && !downstream.empty()) {
      seeds.insert(downstream.front());
      downstream.erase(downstream.begin());
    }
  }
};

NodeSet WithProducers(NodeSet nodes, int steps) {
  for (size_t before = 0; steps > 0 && nodes.size() > before; --steps) {
    before = nodes.size();
    for (const Node* node : NodeList(nodes.begin(), nodes.end())) {
      for (const Value* operand : node->operands()) {
        if (operand != nullptr && operand->producer() != nullptr) nodes.insert(operand->producer());
      }
    }
  }
  return nodes;
}

// The values in which the fault leaves the kept nodes.
Values OutputsOf(const Graph& graph, const Site& site, const NodeSet& kept) {
  const auto is_read = [&](const Value* value) {
    return std::ranges::any_of(value->uses(), [&](const Use& use) { return kept.contains(use.user); });
  };
  const auto is_output = [&](const Value* value) { return std::ranges::count(graph.outputs(), value) > 0; };
  Values outputs;
  std::unordered_set<const Value*> reached(site.stored.begin(), site.stored.end());
  for (const Node* node : graph.nodes()) {
    const bool follows =
        std::ranges::any_of(node->operands(), [&](const Value* v) { return reached.contains(v); });
    if (!kept.contains(node) || !(follows || site.seeds.contains(node))) continue;
    for (Value* result : node->results()) {
      reached.insert(result);
      if (is_output(result) || (!is_read(result) && (!result->uses().empty() || node->IsUnused()))) {
        outputs.push_back(result);
      }
    }
  }
  return outputs.empty() ? site.stored : outputs;
}

class Reducer {
 public:
  Reducer(const CheckOptions& options, const Finding& finding, int threads, bool stay_silent)
      : options_(options),
        finding_(finding),
        cut_options_{.open_shapes = finding.kind == FindingKind::kShape},
        threads_(threads),
        stay_silent_(stay_silent) {
    options_.mute = false;
  }

  std::optional<Witness> Reduce(const Session& session, const std::vector<Tensor>& inputs) {
    if (!CutOut(session, inputs)) return std::nullopt;
    Prune();
    while (EnterRegion()) Prune();
    if (finding_.kind != FindingKind::kShape) Shrink();
    return std::move(best_);
  }

 private:
  // Takes the piece as the best so far if it shows the fault, and no more errors than the last one.
  bool Accept(Piece piece, bool same_value = false) {
    ++checks_;
    if (piece.model.outputs.empty()) return false;
    Witness witness{.inputs = std::move(piece.inputs)};
    Outcome outcome;
    try {
      witness.session =
          std::make_shared<Session>(std::move(piece.model), SessionOptions{.threads = threads_});
      outcome = witness.session->Check(witness.inputs, options_);
    } catch (const Error&) {
      return false;  // Most ways to halve an axis leave operands that do not fit.
    }
    const auto found =
        std::ranges::find_if(outcome.findings, [&](const Finding& f) { return IsSameFault(f, finding_); });
    const int64_t errors = std::ranges::count(outcome.findings, Severity::kError, &Finding::severity);
    if (found == outcome.findings.end() || errors > errors_) return false;
    if (stay_silent_ && !std::ranges::all_of(outcome.outputs, IsFinite)) return false;
    if (same_value && !SameValue(best_.finding.value, found->value)) return false;
    witness.finding = *found;
    best_ = std::move(witness);
    errors_ = errors;
    return true;
  }

  // Starts from the faulty node alone, and grows until the fault shows.
  bool CutOut(const Session& session, const std::vector<Tensor>& inputs) {
    const Model& model = session.model();
    const Site site(model, finding_.origin);
    NodeSet near = WithProducers(site.seeds, kFarthestCut);
    near.insert(site.downstream.begin(), site.downstream.end());
    const NodeSet downstream(site.downstream.begin(), site.downstream.end());
    const Captured captured = CaptureValues(session, inputs, [&](const Value* value) {
      return !downstream.contains(value->producer()) &&
             std::ranges::any_of(value->uses(), [&](const Use& use) { return near.contains(use.user); });
    });
    for (const int upstream : {0, 2, kFarthestCut, INT32_MAX}) {
      NodeSet kept = WithProducers(site.seeds, upstream);
      for (size_t count = 0;; count = std::min(count + count / 2 + 1, site.downstream.size())) {
        kept.insert(site.downstream.begin(), site.downstream.begin() + count);
        if (Accept(Cut(model, inputs, captured, kept, OutputsOf(*model.graph, site, kept), cut_options_)))
          return true;
        if (count == site.downstream.size()) break;
      }
    }
    const std::vector<Node*> all = model.graph->nodes();
    return Accept(
        Cut(model, inputs, captured, {all.begin(), all.end()}, model.graph->outputs(), cut_options_));
  }

  // Drops runs of nodes, long ones first.
  void Prune() {
    const Witness start = best_;
    const Model& model = start.session->model();
    const Site site(model, finding_.origin);
    const NodeList live = LiveNodes(*model.graph);
    NodeSet kept(live.begin(), live.end());
    NodeList spare = live;
    std::erase_if(spare,
                  [&](const Node* n) { return site.seeds.contains(n) || n->As<Constant>() != nullptr; });
    if (spare.empty()) return;
    std::erase_if(kept, [](const Node* node) { return node->As<Constant>() != nullptr; });
    const Captured captured = CaptureValues(*start.session, start.inputs, [](const Value*) { return true; });
    checks_ = 0;
    for (size_t run = (spare.size() + 1) / 2; run > 0; run /= 2) {
      for (size_t end = spare.size(); end > 0 && checks_ < kMostPruningChecks;) {
        const size_t begin = end - std::min(end, run);
        NodeSet fewer = kept;
        for (size_t i = begin; i < end; ++i) fewer.erase(spare[i]);
        if (Accept(Cut(model, start.inputs, captured, fewer, OutputsOf(*model.graph, site, fewer),
                       cut_options_))) {
          kept = std::move(fewer);
          spare.erase(spare.begin() + begin, spare.begin() + end);
        }
        end = begin;
      }
    }
  }

  // Replaces an If by the branch that it takes, or a Loop by the trip that shows the fault.
  bool EnterRegion() {
    const Witness start = best_;
    const Site site(start.session->model(), finding_.origin);
    for (const Node* node : LiveNodes(*start.session->model().graph)) {
      if (!site.seeds.contains(node) || node->regions().empty()) continue;
      const Captured captured =
          CaptureValues(*start.session, start.inputs, [](const Value*) { return true; });
      std::vector<Tensor> operands;
      for (const Value* operand : node->operands()) {
        if (operand != nullptr && !captured.contains(operand)) return false;
        operands.push_back(operand != nullptr ? captured.at(operand) : Tensor());
      }
      RegionSearch search{{}, *this};
      try {
        RunNode(search, *node, operands);
      } catch (const Error& error) {
        if (error.kind() == ErrorKind::kInternal) throw;
      } catch (const RegionSearch::Ended& ended) {
        if (ended.found) return true;
      }
    }
    return false;
  }

  // A machine that offers each run of a region as a piece.
  struct RegionSearch : TensorMachine {
    struct Ended {
      bool found;
    };

    Reducer& reducer;
    int64_t trips = 0;

    static std::vector<Tensor> RunOp(const Node& /*node*/, const std::vector<Tensor>& /*operands*/) {
      throw Ended{false};
    }

    std::vector<Tensor> RunRegion(const Node& node, size_t region, const std::vector<Tensor>& arguments) {
      Piece piece = RegionAsPiece(node, region, arguments, reducer.cut_options_);
      const Session session(std::move(piece.model), {.threads = reducer.threads_});
      Outcome outcome = session.Check(piece.inputs, reducer.options_);
      const auto is_it = [&](const Finding& found) { return IsSameFault(found, reducer.finding_); };
      if (std::ranges::any_of(outcome.findings, is_it)) throw Ended{reducer.CutOut(session, piece.inputs)};
      if (outcome.outputs.empty() || ++trips == kMostTrips) throw Ended{false};
      return std::move(outcome.outputs);
    }
  };

  // The axes of the best piece's inputs and float constants that may be halved, the outermost first.
  struct Axis {
    const Value* value;
    Tensor tensor;
    int64_t axis;

    int64_t extent() const { return tensor.shape()[axis]; }
  };

  std::vector<Axis> ShrinkableAxes() const {
    const Graph& graph = *best_.session->model().graph;
    std::vector<Axis> axes;
    const auto add = [&](const Value* value, const Tensor& tensor) {
      for (int64_t axis = 0; axis < tensor.rank(); ++axis) {
        if (tensor.shape()[axis] > 1 && !BoundsTheIndex(value, axis, tensor.rank()))
          axes.push_back({value, tensor, axis});
      }
    };
    for (size_t i = 0; i < best_.inputs.size(); ++i) add(graph.arguments()[i], best_.inputs[i]);
    for (const Node* node : graph.nodes()) {
      const auto* constant = node->As<Constant>();
      if (constant != nullptr && IsFloat(constant->value.element())) add(node->result(), constant->value);
    }
    return axes;
  }

  // A shorter table would make any index a bad one.
  bool BoundsTheIndex(const Value* value, int64_t axis, int64_t rank) const {
    return finding_.kind == FindingKind::kOutOfBounds &&
           std::ranges::any_of(value->uses(), [&](const Use& use) {
             if (use.operand != 0 || !use.user->op()) return false;
             const auto* gather = use.user->As<Gather>();
             return gather == nullptr || NormalizeAxis(gather->axis, rank) == axis;
           });
  }

  bool Halve(const std::vector<Axis>& axes) {
    for (const bool second : {false, true}) {
      Captured halves;
      for (const Axis& axis : axes) {
        Tensor& tensor = halves.emplace(axis.value, axis.tensor).first->second;
        tensor = HalfOf(tensor, axis.axis, second);
      }
      if (checks_ < kMostShrinkingChecks &&
          Accept(WithTensors(best_.session->model(), best_.inputs, halves), true)) {
        return true;
      }
    }
    return false;
  }

  // Which axes must shrink together is not known, so it tries those alike, then those of one size, then one.
  bool HalveAxis(size_t position) {
    const std::vector<Axis> all = ShrinkableAxes();
    const Axis& chosen = all[position];
    std::vector<Axis> same_size = all;
    std::erase_if(same_size, [&](const Axis& other) { return other.extent() != chosen.extent(); });
    std::vector<Axis> aligned = same_size;
    std::erase_if(aligned, [&](const Axis& other) {
      return other.tensor.rank() - other.axis != chosen.tensor.rank() - chosen.axis;
    });
    return Halve(aligned) || (same_size.size() > aligned.size() && Halve(same_size)) ||
           (aligned.size() > 1 && Halve({chosen}));
  }

  void Shrink() {
    checks_ = 0;
    for (size_t position = 0; position < ShrinkableAxes().size();) {
      if (!HalveAxis(position)) ++position;
    }
  }

  CheckOptions options_;
  const Finding& finding_;
  CutOptions cut_options_;
  int threads_;
  bool stay_silent_;
  Witness best_;
  int64_t errors_ = INT64_MAX;
  int checks_ = 0;
};

}  // namespace

bool IsSameFault(const Finding& a, const Finding& b) {
  return a.kind == b.kind && a.severity == b.severity && a.origin.name == b.origin.name &&
         a.origin.op == b.origin.op && a.in_gradient == b.in_gradient;
}

int64_t CountComputingNodes(const Graph& graph) {
  int64_t count = 0;
  for (const Node* node : graph.nodes()) {
    count += node->As<Constant>() == nullptr ? 1 : 0;
    for (const auto& region : node->regions()) count += CountComputingNodes(*region);
  }
  return count;
}

std::optional<Witness> ReduceFault(const Session& session, const std::vector<Tensor>& inputs,
                                   const CheckOptions& options, const Finding& finding) {
  // Any infinity is an error once it is an output, so a cut right after it would not show why this one
  // matters.
  if (EndsSilently(finding)) {
    if (auto witness = Reducer(options, finding, session.threads(), true).Reduce(session, inputs))
      return witness;
  }
  return Reducer(options, finding, session.threads(), false).Reduce(session, inputs);
}

}  // namespace tensorsan
