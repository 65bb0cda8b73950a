#include "ops/control_flow.h"

#include <algorithm>

#include "gradient/activity.h"
#include "gradient/region.h"
#include "gradient/rule_table.h"
#include "ops/indexing.h"

namespace tensorsan {
namespace {

// A region's backward pass computes its forward values again.
void RequireRepeatable(const Node& node) {
  if (node.op().info().draws) FailWithoutRule(Format("a branch or a loop that holds {}", Describe(node)));
  for (const auto& region : node.regions()) {
    for (const Node* inner : region->nodes()) RequireRepeatable(*inner);
  }
}

Values CaptureOperands(Backward& b, size_t index, Region& region) {
  Values captures;
  for (size_t i = 0; i < b.node().region(index).capture_count(); ++i)
    captures.push_back(region.Capture(b.x(b.node().FirstCapture(index) + i)));
  return captures;
}

// Gives a gradient for each of the `wanted` operands: zeros for those that only the other branch captures.
void AddBranch(Backward& b, size_t index, const std::vector<size_t>& wanted, Values& operands,
               Regions& regions) {
  Region region(b.node().origins);
  const Values captures = CaptureOperands(b, index, region);
  const Values results = region.Copy(b.node().region(index), captures);
  GradientRequest request{.lenient = b.lenient()};
  const size_t first = b.node().FirstCapture(index);
  for (const size_t i : wanted) {
    const bool is_own = i >= first && i < first + captures.size();
    request.with_respect_to.push_back(is_own ? captures[i - first] : region.Capture(b.x(i)).value);
  }
  for (size_t i = 0; i < results.size(); ++i) {
    if (!b.Has(i)) continue;
    request.of.push_back(results[i]);
    request.seeds.push_back(ReshapedAs(region.Capture(b.dy(i)), region.speller().Of(results[i])));
  }
  regions.push_back(region.Finish(region.Gradients(request)));
  operands.insert(operands.end(), region.captured().begin(), region.captured().end());
}

void IfRule(Backward& b) {
  RequireRepeatable(b.node());
  std::vector<size_t> wanted;
  for (size_t i = 1; i < b.operand_count(); ++i) {
    if (b.Wants(i)) wanted.push_back(i);
  }
  Values operands{b.x()};
  Regions regions;
  for (const size_t index : {0, 1}) AddBranch(b, index, wanted, operands, regions);
  const Terms gradients = b.Results(b.MakeNode(If{}, operands, wanted.size(), std::move(regions)));
  for (size_t i = 0; i < wanted.size(); ++i) b.Give(wanted[i], ReshapedAs(gradients[i], b.x(wanted[i])));
}

// Runs a Loop again, and saves the state before each trip. A value of one shape is stacked. The elements of
// any other are appended to a list, and its sizes and its place in that list are stacked.
class LoopRecord {
 public:
  explicit LoopRecord(Backward& b) : b_(b), saved_(Loop::CarriedCount(b.node())) {
    const size_t carried = saved_.size();
    const Graph& body = b.node().region(0);
    Region region(b.node().origins);
    Speller& s = region.speller();
    Values arguments;
    for (size_t i = 0; i < 2 + carried; ++i) arguments.push_back(region.Argument(body.arguments()[i]->type));
    Values operands(b.node().operands().begin(), b.node().operands().begin() + 2 + carried);
    Values lists;
    Values rows{arguments[0]};
    for (size_t i = 0; i < carried; ++i) {
      const Term state = s.Of(arguments[2 + i]);
      if (KeepsShape(i)) {
        rows.push_back(state);
        continue;
      }
      operands.push_back(Fill(b.List({0}), 0, b.x(2 + i)));
      const Term list = region.Argument({state.type().element, Dims{Dim::Unknown()}});
      lists.push_back(Join({list, Reshaped(state, s.List({-1}))}));
      rows.push_back(Join({Sizes(list), Sizes(s.Of(lists.back())), Sizes(state)}));
    }
    for (Value* capture : CaptureOperands(b, 0, region)) arguments.push_back(capture);
    Values outputs = region.Copy(body, arguments);
    outputs.resize(1 + carried);
    for (const Values* more : {&lists, &rows}) outputs.insert(outputs.end(), more->begin(), more->end());
    operands.insert(operands.end(), region.captured().begin(), region.captured().end());
    Regions regions;
    regions.push_back(region.Finish(outputs));
    const Terms results = b.Results(b.MakeNode(Loop{}, operands, outputs.size() - 1, std::move(regions)));
    const size_t first_row = carried + lists.size();
    trips_ = SizeAlong(results[first_row], 0);
    for (size_t i = 0, list = carried; i < carried; ++i)
      saved_[i] = {results[first_row + 1 + i], KeepsShape(i) ? Term() : results[list++]};
  }

  Term trips() const { return trips_; }  // A list of one.

  Term StateBefore(Term trip, size_t i, Region& region) const {
    const Term initial = b_.x(2 + i);
    const Term row = Pick(region.Capture(saved_[i].rows), trip);
    if (KeepsShape(i)) return Reshaped(row, region.Capture(Sizes(initial)));
    // Inference loses the types in a loop that holds another. Rows of different lengths would not have
    // stacked, so the rank is the first one.
    const auto as_list = [&](Term x, int64_t length) { return Reshaped(x, region.speller().List({length})); };
    const Term place =
        as_list(CastTo(row, ElementType::kI64), initial.type().shape ? initial.rank() + 2 : -1);
    const Term saved = region.Capture(saved_[i].list);
    const Term list = as_list(initial.type() ? CastTo(saved, initial.type().element) : saved, -1);
    return Reshaped(Sliced(list, 0, Sliced(place, 0, 0, 1), Sliced(place, 0, 1, 2)),
                    Sliced(place, 0, 2, INT64_MAX));
  }

 private:
  struct Saved {
    Term rows;
    Term list;
  };

  bool KeepsShape(size_t i) const {
    const std::optional<Dims>& initial = b_.x(2 + i).type().shape;
    return initial && initial == b_.node().region(0).arguments()[2 + i]->type.shape;
  }

  Backward& b_;
  std::vector<Saved> saved_;
  Term trips_;
};

// The node through which a body reads a capture, if that is all it reads: one row in each trip. Then the
// rows' gradients are stacked, since adding up whole tensors would take quadratic time.
const Node* RowReader(const Value* capture, const Value* trip) {
  const Node* user = capture->HasOneUse() ? capture->uses()[0].user : nullptr;
  const Gather* gather = user != nullptr ? user->As<Gather>() : nullptr;
  const bool reads_row = gather != nullptr && gather->axis == 0 && user->operand(1) == trip;
  return reads_row && capture->type.shape ? user : nullptr;
}

// The operands of a Loop that have a part in its backward pass, by position.
struct LoopOperands {
  explicit LoopOperands(Backward& b) {
    const Graph& body = b.node().region(0);
    std::vector<bool> wanted;
    for (size_t i = 0; i < b.operand_count(); ++i) wanted.push_back(b.Wants(i));
    const std::vector<bool> active = ActiveInRegion(b.node(), 0, wanted);
    for (size_t i = 2; i < b.operand_count(); ++i) {
      const Value* argument = body.arguments()[i];
      if (!active[argument->id()]) continue;
      const bool is_carried = i < b.node().FirstCapture(0);
      const bool by_rows = b.x(i).type().shape && RowReader(argument, body.arguments()[0]) != nullptr;
      (is_carried ? carried : by_rows ? stacked : summed).push_back(i);
    }
  }

  std::vector<size_t> carried;
  std::vector<size_t> summed;
  std::vector<size_t> stacked;
};

// One trip of the backward Loop: gives the gradients of the carried, the summed and the stacked operands.
Terms UndoTrip(Backward& b, const LoopOperands& operands, const LoopRecord& record, LoopBody& body) {
  Speller& s = body.speller();
  const size_t carried = Loop::CarriedCount(b.node());
  const Term trip = body.Capture(AsScalar(record.trips() - 1)) - body.trip();
  Values arguments{Apply("Identity", trip), s.MakeConstant(Tensor::Scalar(true))};
  for (size_t i = 0; i < carried; ++i) arguments.push_back(record.StateBefore(trip, i, body));
  for (Value* capture : CaptureOperands(b, 0, body)) arguments.push_back(capture);
  const Values yielded = body.Copy(b.node().region(0), arguments);

  GradientRequest request{.lenient = b.lenient()};
  for (const size_t i : operands.carried) {
    const Term seed = body.state()[request.of.size()];
    seed.value->type.shape = yielded[i - 1]->type.shape;
    request.of.push_back(yielded[i - 1]);
    request.seeds.push_back(seed);
    request.with_respect_to.push_back(arguments[i]);
  }
  for (size_t i = carried; i < b.result_count(); ++i) {
    if (!b.Has(i)) continue;
    request.of.push_back(yielded[1 + i]);
    request.seeds.push_back(ReshapedAs(Pick(body.Capture(b.dy(i)), trip), s.Of(yielded[1 + i])));
  }
  for (const size_t i : operands.summed) request.with_respect_to.push_back(arguments[i]);
  for (const size_t i : operands.stacked)
    request.with_respect_to.push_back(RowReader(arguments[i], arguments[0])->result());
  Terms gradients;
  for (Value* gradient : body.Gradients(request)) gradients.push_back(s.Of(gradient));
  for (size_t i = operands.carried.size(); i < body.state().size(); ++i)
    gradients[i] = body.state()[i] + gradients[i];
  return gradients;
}

void LoopRule(Backward& b) {
  RequireRepeatable(b.node());
  const LoopOperands operands(b);
  const LoopRecord record(b);
  Terms initial;
  for (const size_t i : operands.carried) initial.push_back(b.dy(i - 2));
  for (const size_t i : operands.summed) initial.push_back(ZerosLike(b.x(i)));
  LoopBody body(b.node().origins, initial);
  const Terms gradients = body.Run(AsScalar(record.trips()), UndoTrip(b, operands, record, body));
  auto next = gradients.begin();
  for (const auto* list : {&operands.carried, &operands.summed}) {
    for (const size_t i : *list) b.Give(i, ReshapedAs(*next++, b.x(i)));
  }
  for (const size_t i : operands.stacked) {
    const Term x = b.x(i);
    const Term rows = Flipped(Reshaped(*next++, Join({record.trips(), Sizes(x, 1, x.rank())})), {0});
    b.Give(i, ReshapedAs(Padded(rows, 0, b.List({0}), SizeAlong(x, 0) - record.trips()), x));
  }
}

}  // namespace

void AddControlFlowRules(RuleTable& rules) {
  rules.Add("If", IfRule);
  rules.Add("Loop", LoopRule);
}

}  // namespace tensorsan
