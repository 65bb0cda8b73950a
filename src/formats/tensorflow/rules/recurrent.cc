#include <array>

#include "formats/tensorflow/rules/rules.h"
#include "ops/control_flow.h"

// TFLite's LSTM. The IR's own cannot clip the memory, project the output or normalise the gates.
namespace tensorsan::tf {
namespace {

using onnx::Composer;

// The positions of the inputs. A gate's number is added to the first five.
constexpr size_t kWeights = 1, kRecurrence = 5, kPeepholes = 9, kBiases = 12, kNorms = 20;
constexpr size_t kProjection = 16, kProjectionBias = 17, kHidden = 18, kMemory = 19;
enum Gate : size_t { kInput, kForget, kCandidate, kOutput };

class Cell {
 public:
  Cell(Lowering& outer, Region& region, Composer& inner) : outer_(outer), region_(region), c_(inner) {}

  // `sums` are each gate's products. Returns the next output and memory.
  std::pair<Value*, Value*> Advance(const std::array<Value*, 4>& sums, Value* memory) {
    Value* forget = c_.Make("Sigmoid", {Finish(sums, kForget, memory)});
    Value* input = sums[kInput] != nullptr ? c_.Make("Sigmoid", {Finish(sums, kInput, memory)})
                                           : c_.Make("Sub", {c_.ScalarLike(1, forget), forget});
    Value* candidate = Activate(Finish(sums, kCandidate, memory));
    memory = Clipped(c_.Make("Add", {c_.Make("Mul", {forget, memory}), c_.Make("Mul", {input, candidate})}),
                     "cell_clip");
    Value* hidden = c_.Make("Mul", {c_.Make("Sigmoid", {Finish(sums, kOutput, memory)}), Activate(memory)});
    if (Value* projection = outer_.Maybe(kProjection)) {
      hidden = c_.Make("MatMul", {hidden, Capture(outer_.Transpose(projection, {1, 0}))});
      if (Value* bias = outer_.Maybe(kProjectionBias)) hidden = c_.Make("Add", {hidden, Capture(bias)});
      hidden = Clipped(hidden, "proj_clip");
    }
    return {hidden, memory};
  }

  Value* Capture(Value* value) { return region_.Reach({value, &outer_.frame().region}); }

 private:
  Value* Finish(const std::array<Value*, 4>& sums, Gate gate, Value* memory) {
    constexpr float kEpsilon = 1e-8F;
    Value* sum = sums[gate];
    if (Value* peephole = gate == kCandidate ? nullptr : outer_.Maybe(kPeepholes + std::min<size_t>(gate, 2)))
      sum = c_.Make("Add", {sum, c_.Make("Mul", {memory, Capture(peephole)})});
    Value* bias = Capture(outer_.In(kBiases + gate));
    Value* norm = outer_.Maybe(kNorms + gate);
    if (norm == nullptr) return c_.Make("Add", {sum, bias});
    return c_.Make("LayerNormalization", {sum, Capture(norm), bias}, {{"epsilon", kEpsilon}});
  }

  Value* Activate(Value* x) {
    const std::string activation = outer_.Text("activation");
    if (activation == "Relu6") return c_.Make("Clip", {x, c_.ScalarLike(0, x), c_.ScalarLike(6, x)});
    if (activation == "_ReluN1To1") return c_.Make("Clip", {x, c_.ScalarLike(-1, x), c_.ScalarLike(1, x)});
    return activation.empty() ? x : c_.Make(activation, {x});
  }

  Value* Clipped(Value* x, std::string_view attribute) {
    const float limit = outer_.Real(attribute, 0);
    return limit > 0 ? c_.Make("Clip", {x, c_.ScalarLike(-limit, x), c_.ScalarLike(limit, x)}) : x;
  }

  Lowering& outer_;
  Region& region_;
  Composer& c_;
};

// Gives the outputs of all steps, and the last output and memory.
Values LongShortTermMemory(Lowering& c) {
  if (c.Flag("diagonal_recurrent_tensors"))
    Fail(ErrorKind::kUnsupported, "diagonal recurrent weights are not supported");
  const bool is_one_step = c.Rank(c.In(0)) == 2;
  const bool is_batch_major = !is_one_step && c.Int("time_major", 1) == 0;
  Value* steps = is_one_step ? c.Unsqueeze(c.In(0), {0}) : c.In(0);
  if (is_batch_major) steps = c.Transpose(steps, {1, 0, 2});
  const size_t first = c.Maybe(kWeights + kInput) != nullptr ? kInput : kForget;
  const auto joined = [&](size_t position) {
    return c.Transpose(c.Join(c.Ins(position + first, position + 4)), {1, 0});
  };
  Value *products = c.Make("MatMul", {steps, joined(kWeights)}), *recurrence = joined(kRecurrence);
  Values operands = {c.Scalar(c.Size(steps, 0)), nullptr};
  for (const size_t state : {kHidden, kMemory})
    operands.push_back(c.Reshape(c.In(state), c.Join({c.Size(steps, 1), c.Integers({-1})})));

  Regions regions;
  Graph& body = *regions.emplace_back(std::make_unique<Graph>());
  Value* trip = body.AddArgument({}, TensorType::Of(ElementType::kI64, {}));
  Value* go_on = body.AddArgument({}, TensorType::Of(ElementType::kBool, {}));
  Value* hidden = body.AddArgument({}, {operands[2]->type.element, operands[2]->type.shape});
  Value* memory = body.AddArgument({}, {operands[3]->type.element, operands[3]->type.shape});
  Region region(body, &c.frame().region);
  Builder builder(body, products->producer()->origins);
  Composer inner(builder);
  Cell cell(c, region, inner);
  Value* all = inner.Make("Add", {inner.Make("Gather", {cell.Capture(products), trip}),
                                  inner.Make("MatMul", {hidden, cell.Capture(recurrence)})});
  const Op split = MakeOp("Split", {{"axis", int64_t{1}}, {"num_outputs", static_cast<int64_t>(4 - first)}});
  std::array<Value*, 4> sums{};
  std::ranges::copy(builder.MakeNode(split, {all}, 4 - first)->results(), sums.begin() + first);
  std::tie(hidden, memory) = cell.Advance(sums, memory);
  body.SetOutputs({go_on, hidden, memory, hidden});
  operands.insert(operands.end(), region.captured().begin(), region.captured().end());
  const Values results = c.MakeNode(Loop(), operands, 3, std::move(regions))->results();

  Value* outputs = c.Reshape(results[2], c.Join({c.ShapeOf(steps, 0, 2), c.Size(operands[2], 1)}));
  outputs = is_one_step      ? c.Squeeze(outputs, {0})
            : is_batch_major ? c.Transpose(outputs, {1, 0, 2})
                             : outputs;
  return {outputs, c.Reshape(results[0], c.ShapeOf(c.In(kHidden))),
          c.Reshape(results[1], c.ShapeOf(c.In(kMemory)))};
}

}  // namespace

Rules RecurrentRules() { return {{"_Lstm", LongShortTermMemory}}; }

}  // namespace tensorsan::tf
