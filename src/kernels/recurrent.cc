// The products with the input come first, for all steps at once. Each step is then a product with the hidden
// state, and one loop over its gates. The columns of all weights run over [vector of units][gate][lane], so
// any stretch of them has all the gates of some units. Spare lanes repeat the last unit.
#include "kernels/recurrent.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "kernels/gemm.h"
#include "kernels/layer_loops.h"

namespace tensorsan::kernels {
namespace {

int64_t GateCount(Cell cell) { return cell == Cell::kLstm ? 4 : cell == Cell::kRnn ? 1 : 3; }

// A step is one round of products, or two if the last gate needs the others first. Each has a matrix of its
// own.
int64_t RoundCount(Cell cell) { return cell == Cell::kGru ? 2 : 1; }

Range GatesOf(Cell cell, int64_t round) {
  if (cell != Cell::kGru) return {0, GateCount(cell)};
  return round == 0 ? Range{0, 2} : Range{2, 3};
}

auto LoopOf(const LayerLoops& loops, Cell cell, int64_t round) {
  if (cell == Cell::kGru) return round == 0 ? loops.gru_gates : loops.gru_candidate;
  return cell == Cell::kLstm ? loops.lstm : cell == Cell::kRnn ? loops.rnn : loops.gru;
}

class Recurrent final : public Kernel {
 public:
  Recurrent(const Loops& loops, const RecurrentShape& shape, RecurrentWeights weights)
      : loops_(loops),
        shape_(shape),
        units_(RoundUp(shape.hidden, loops.lanes)),
        columns_(GateCount(shape.cell) * units_),
        sequences_(shape.directions * shape.batch),
        weights_(std::move(weights)),
        input_weights_(weights_.input->DataFor(loops, shape.directions * shape.inputs * columns_)),
        hidden_weights_(weights_.hidden->DataFor(loops, shape.directions * shape.hidden * columns_)),
        bias_(weights_.bias->DataFor(loops, shape.directions * 2 * columns_)) {}

  std::string_view name() const override {
    return shape_.cell == Cell::kLstm ? "lstm" : shape_.cell == Cell::kRnn ? "rnn" : "gru";
  }

  size_t scratch_bytes() const override {
    return sequences_ * ((shape_.steps + 1) * columns_ + kStates * units_) * sizeof(float);
  }

  void Run(const Call& call) const override {
    int64_t longest = 0;
    for (int64_t item = 0; item < shape_.batch; ++item) {
      const int64_t length = LengthOf(call, item);
      if (length < 0 || length > shape_.steps) {
        Fail(ErrorKind::kFault, "the sequence length {} is outside 0 to {}", length, shape_.steps);
      }
      longest = std::max(longest, length);
    }
    MultiplyInputs(call);
    ForEachSequence([&](int64_t direction, int64_t item) { Start(call, direction, item); });
    RunSteps(call, longest);
    ForEachSequence([&](int64_t direction, int64_t item) { End(call, direction, item); });
  }

 private:
  // The hidden state alternates between the first two.
  enum State : int64_t { kEvenHidden, kOddHidden, kMemory, kResetHidden, kStates };

  // What one task advances.
  struct Work {
    int64_t direction;
    Range items;
    Range vectors;  // Of units. Their columns are whole panels.
  };

  // The scratch holds these three, one after another.
  float* StateOf(const Call& call, int64_t state, int64_t direction, int64_t item) const {
    return reinterpret_cast<float*>(call.scratch) +
           (state * sequences_ + direction * shape_.batch + item) * units_;
  }
  float* HiddenProducts(const Call& call, int64_t direction, int64_t item) const {
    return StateOf(call, kStates, 0, 0) + (direction * shape_.batch + item) * columns_;
  }
  float* InputProducts(const Call& call, int64_t direction, int64_t token) const {
    return HiddenProducts(call, shape_.directions, 0) +
           (direction * shape_.steps * shape_.batch + token) * columns_;
  }

  int64_t LengthOf(const Call& call, int64_t item) const {
    const void* lengths = call.inputs[1];
    if (lengths == nullptr) return shape_.steps;
    return shape_.length_bytes == 4 ? static_cast<const int32_t*>(lengths)[item]
                                    : static_cast<const int64_t*>(lengths)[item];
  }

  int64_t TokenOf(int64_t time, int64_t item) const {
    return shape_.batch_first ? item * shape_.steps + time : time * shape_.batch + item;
  }

  int64_t StateOffset(int64_t direction, int64_t item) const {
    return (shape_.batch_first ? item * shape_.directions + direction : direction * shape_.batch + item) *
           shape_.hidden;
  }

  float* OutputOf(const Call& call, int64_t time, int64_t direction, int64_t item) const {
    const int64_t place = shape_.batch_first ? TokenOf(time, item) * shape_.directions + direction
                                             : (time * shape_.directions + direction) * shape_.batch + item;
    return FloatOutput(call) + place * shape_.hidden;
  }

  void ForEachSequence(FunctionRef<void(int64_t direction, int64_t item)> visit) const {
    for (int64_t i = 0; i < sequences_; ++i) visit(i / shape_.batch, i % shape_.batch);
  }

  void MultiplyInputs(const Call& call) const {
    const DenseRows tokens = {FloatInput(call, 0), shape_.inputs};
    for (int64_t round = 0; round < RoundCount(shape_.cell); ++round) {
      const Range gates = GatesOf(shape_.cell, round);
      const GemmShape gemm = {
          .m = shape_.steps * shape_.batch, .n = gates.size() * units_, .length = shape_.inputs};
      const auto weights = [&](int64_t direction, int64_t column) {
        return input_weights_ + (direction * columns_ + gates.begin * units_ + column) * shape_.inputs;
      };
      ForEachGemmTask(loops_, call.workers, shape_.directions, gemm,
                      [&](const GemmTask& task, const GemmTask& next, std::byte* scratch) {
                        Multiply(loops_, gemm,
                                 {.a = tokens,
                                  .packed_b = weights(task.product, 0),
                                  .next_b = weights(next.product, next.columns.begin),
                                  .c = InputProducts(call, task.product, 0) + gates.begin * units_,
                                  .c_stride = columns_},
                                 task, scratch);
                      });
    }
  }

  void Start(const Call& call, int64_t direction, int64_t item) const {
    for (const auto& [state, input] : {std::pair{kEvenHidden, 2}, {kMemory, 3}}) {
      float* const to = StateOf(call, state, direction, item);
      if (call.inputs[input] == nullptr) {
        std::fill_n(to, units_, 0.0f);
      } else {
        std::copy_n(FloatInput(call, input) + StateOffset(direction, item), shape_.hidden, to);
        std::fill(to + shape_.hidden, to + units_, to[shape_.hidden - 1]);
      }
    }
  }

  void End(const Call& call, int64_t direction, int64_t item) const {
    const int64_t length = LengthOf(call, item);
    for (int64_t time = length; time < shape_.steps; ++time) {
      std::fill_n(OutputOf(call, time, direction, item), shape_.hidden, 0.0f);
    }
    for (size_t output = 1; output < call.outputs.size(); ++output) {
      std::copy_n(StateOf(call, output == 1 ? length % 2 : kMemory, direction, item), shape_.hidden,
                  static_cast<float*>(call.outputs[output]) + StateOffset(direction, item));
    }
  }

  // Workers take whole sequences if there are enough. Else they share the units, and meet after each round.
  void RunSteps(const Call& call, int64_t steps) const {
    const int64_t workers = std::max<int64_t>(call.workers.size() / shape_.directions, 1);
    const int64_t vectors = units_ / loops_.lanes;
    const int64_t panels = CeilDivide(units_, loops_.panel_width);
    const int64_t rounds = RoundCount(shape_.cell);
    const double round_cycles = static_cast<double>(shape_.hidden * columns_) *
                                std::max(static_cast<double>(shape_.batch) / 2, 2.0) /
                                static_cast<double>(loops_.lanes * rounds);
    const auto worth_sharing =
        static_cast<int64_t>(std::min(2 * round_cycles / kLeastCyclesPerTask, static_cast<double>(panels)));
    const int64_t unit_parts =
        shape_.batch >= workers * kTileRows ? 1 : std::clamp<int64_t>(worth_sharing, 1, workers);
    if (unit_parts == 1) {
      const int64_t parts = std::min(workers, shape_.batch);
      return ForRanges(call.workers, shape_.directions * parts, round_cycles * static_cast<double>(steps),
                       [&](Range tasks, std::byte* scratch) {
                         for (int64_t task = tasks.begin; task < tasks.end; ++task) {
                           const Work work = {
                               task / parts, Share(shape_.batch, parts, task % parts), {0, vectors}};
                           for (int64_t turn = 0; turn < steps * rounds; ++turn)
                             RunRound(call, work, turn / rounds, turn % rounds, scratch);
                         }
                       });
    }
    const int64_t panel_vectors = loops_.panel_width / loops_.lanes;
    for (int64_t turn = 0; turn < steps * rounds; ++turn) {
      call.workers.For(shape_.directions * unit_parts, [&](int64_t task, std::byte* scratch) {
        const Range part = Share(panels, unit_parts, task % unit_parts);
        const Work work = {task / unit_parts,
                           {0, shape_.batch},
                           {part.begin * panel_vectors, std::min(part.end * panel_vectors, vectors)}};
        RunRound(call, work, turn / rounds, turn % rounds, scratch);
      });
    }
  }

  void RunRound(const Call& call, const Work& work, int64_t step, int64_t round, std::byte* scratch) const {
    // Sequences that have ended take no part, as they could raise flags.
    for (int64_t first = work.items.begin, end = first; first < work.items.end; first = ++end) {
      while (end < work.items.end && step < LengthOf(call, end)) ++end;
      if (end == first) continue;
      MultiplyHidden(call, {work.direction, {first, end}, work.vectors}, step, round, scratch);
      for (int64_t item = first; item < end; ++item) OpenGates(call, work, item, step, round);
    }
  }

  // Odd steps go through the weights backwards, so that if the cache cannot hold them all, they start with
  // those that it does.
  void MultiplyHidden(const Call& call, const Work& work, int64_t step, int64_t round,
                      std::byte* scratch) const {
    constexpr int64_t kBlockElements = 32 << 10;
    constexpr int64_t kCachedElements = 256 << 10;
    const Range gates = GatesOf(shape_.cell, round);
    const int64_t first = work.vectors.begin * gates.size() * loops_.lanes;
    const int64_t end = work.vectors.end * gates.size() * loops_.lanes;
    const GemmShape gemm = {.m = work.items.size(), .n = gates.size() * units_, .length = shape_.hidden};
    const DenseRows states = {
        StateOf(call, round == 0 ? step % 2 : kResetHidden, work.direction, work.items.begin), units_};
    GemmOperands operands = {
        .a = states,
        .packed_b = hidden_weights_ + (work.direction * columns_ + gates.begin * units_) * shape_.hidden,
        .c = HiddenProducts(call, work.direction, work.items.begin) + gates.begin * units_,
        .c_stride = columns_};
    const int64_t width = RoundUp(CeilDivide(kBlockElements, shape_.hidden), loops_.panel_width);
    const int64_t blocks = CeilDivide(end - first, width);
    // Multiply reads a single row's weights as suits memory. From L2 one stream is faster, given four sums to
    // feed.
    const bool in_strip = gemm.m == 1 && (end - first) * shape_.hidden <= kCachedElements &&
                          loops_.panel_width >= 4 * loops_.lanes;
    GemmTask task = WholeProduct(gemm);
    const auto start_of = [&](int64_t i) { return first + (step % 2 == 0 ? i : blocks - 1 - i) * width; };
    for (int64_t i = 0; i < blocks; ++i) {
      const int64_t column = start_of(i);
      operands.next_b = i + 1 < blocks ? operands.packed_b + start_of(i + 1) * shape_.hidden : nullptr;
      task.columns = {column, std::min(column + width, end)};
      if (!in_strip) {
        Multiply(loops_, gemm, operands, task, scratch);
        continue;
      }
      loops_.layers->panel_strip({.input = states.data,
                                  .pixels = 1,
                                  .length = shape_.hidden,
                                  .weights = operands.packed_b + column * shape_.hidden,
                                  .depth = shape_.hidden,
                                  .output = operands.c + column,
                                  .columns = task.columns.size()});
    }
  }

  void OpenGates(const Call& call, const Work& work, int64_t item, int64_t step, int64_t round) const {
    const Range gates = GatesOf(shape_.cell, round);
    const bool last_round = gates.end == GateCount(shape_.cell);
    const int64_t direction = work.direction;
    const int64_t time = shape_.reverse || direction == 1 ? LengthOf(call, item) - 1 - step : step;
    const int64_t unit = work.vectors.begin * loops_.lanes;
    const int64_t column = gates.begin * units_ + unit * gates.size();
    float* const next = StateOf(call, last_round ? 1 - step % 2 : kResetHidden, direction, item) + unit;
    LoopOf(*loops_.layers, shape_.cell,
           round)({.from_input = InputProducts(call, direction, TokenOf(time, item)) + column,
                   .from_hidden = HiddenProducts(call, direction, item) + column,
                   .input_bias = bias_ + 2 * direction * columns_ + column,
                   .hidden_bias = bias_ + (2 * direction + 1) * columns_ + column,
                   .hidden = StateOf(call, step % 2, direction, item) + unit,
                   .next_hidden = next,
                   .memory = StateOf(call, kMemory, direction, item) + unit,
                   .vectors = work.vectors.size()});
    if (!last_round) return;
    std::copy_n(next, std::min(work.vectors.end * loops_.lanes, shape_.hidden) - unit,
                OutputOf(call, time, direction, item) + unit);
  }

  const Loops& loops_;
  RecurrentShape shape_;
  int64_t units_;
  int64_t columns_;
  int64_t sequences_;
  RecurrentWeights weights_;
  const float* input_weights_;
  const float* hidden_weights_;
  const float* bias_;
};

// One panel of the matrix of some `gates`. `source` has a column for each unit of each gate of the cell.
void PackGates(const Loops& loops, const StridedMatrix& source, int64_t k, int64_t hidden, Range gates,
               Range columns, float* panel) {
  for (int64_t column = columns.begin; column < columns.end; column += loops.lanes) {
    const int64_t vector = column / loops.lanes;
    const int64_t unit = vector / gates.size() * loops.lanes;
    const int64_t count = std::min(loops.lanes, hidden - unit);
    float* const to = panel + column - columns.begin;
    loops.transpose(source.From(0, (gates.begin + vector % gates.size()) * hidden + unit).data, k, count, k,
                    reinterpret_cast<std::byte*>(to), columns.size());
    for (int64_t row = 0; count < loops.lanes && row < k; ++row) {
      float* const lanes = to + row * columns.size();
      std::fill(lanes + count, lanes + loops.lanes, lanes[count - 1]);
    }
  }
}

}  // namespace

// The bias is two matrices of one row for each direction.
PackedWeightsPtr PackRecurrentWeights(Isa isa, const RecurrentShape& shape, RecurrentOperand operand,
                                      const void* values, Workers& workers) {
  const Loops& loops = LoopsFor(isa);
  const int64_t k = operand == kInputWeights ? shape.inputs : operand == kHiddenWeights ? shape.hidden : 1;
  const int64_t matrices = shape.directions * (operand == kGateBias ? 2 : 1);
  const int64_t units = RoundUp(shape.hidden, loops.lanes);
  const int64_t gate_count = GateCount(shape.cell);
  auto packed =
      std::make_shared<PackedWeights>(loops, PackedWeights::Form::kPanels, matrices * gate_count * units * k,
                                      /*for_one_run=*/values == nullptr);
  if (values == nullptr) {
    std::fill_n(packed->data(), matrices * gate_count * units * k, 0.0f);
    return packed;
  }
  const StridedMatrix all = DenseMatrix(values, k, matrices * gate_count * shape.hidden, /*transposed=*/true);
  for (int64_t round = 0; round < RoundCount(shape.cell); ++round) {
    const Range gates = GatesOf(shape.cell, round);
    ForEachPanel(loops, workers, matrices, k, gates.size() * units, [&](int64_t matrix, Range columns) {
      PackGates(loops, all.From(0, matrix * gate_count * shape.hidden), k, shape.hidden, gates, columns,
                packed->data() + ((matrix * gate_count + gates.begin) * units + columns.begin) * k);
    });
  }
  return packed;
}

KernelPtr MakeRecurrent(Isa isa, const RecurrentShape& shape, RecurrentWeights weights) {
  return std::make_unique<Recurrent>(LoopsFor(isa), shape, std::move(weights));
}

}  // namespace tensorsan::kernels
