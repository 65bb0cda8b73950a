#include "kernels/discrete.h"

#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#include "kernels/broadcast.h"
#include "kernels/tasks.h"

namespace tensorsan::kernels {
namespace {

constexpr int64_t kMostInputs = 3;
constexpr int64_t kPieceElements = 2048;
constexpr int64_t kWidestElement = 8;

using Sources = std::array<const std::byte*, kMostInputs>;

struct RowLoop {
  void (*run)(const Sources& inputs, std::byte* output, int64_t count) = nullptr;
  std::array<int64_t, kMostInputs> input_bytes = {};
  int64_t output_bytes = 0;
};

// The compiler turns a loop of fixed length into vector code.
template <auto kFunction, typename Out, typename... In>
void MapRow(Out* __restrict output, int64_t count, const In* __restrict... inputs) {
  constexpr int64_t kGroup = 16;
  int64_t i = 0;
  for (; i + kGroup <= count; i += kGroup) {
    for (int64_t k = 0; k < kGroup; ++k) output[i + k] = static_cast<Out>(kFunction(inputs[i + k]...));
  }
  for (; i < count; ++i) output[i] = static_cast<Out>(kFunction(inputs[i]...));
}

template <auto kFunction, typename Out, typename... In>
constexpr RowLoop LoopOf() {
  const auto run = [](const Sources& inputs, std::byte* output, int64_t count) {
    [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
      MapRow<kFunction>(reinterpret_cast<Out*>(output), count,
                        reinterpret_cast<const In*>(inputs[kIndex])...);
    }(std::index_sequence_for<In...>());
  };
  return {run, {sizeof(In)...}, sizeof(Out)};
}

// Floats are compared quietly, so that a NaN which merely flows raises no flag.
constexpr auto kEqual = [](auto a, auto b) { return a == b; };
constexpr auto kLess = []<typename T>(T a, T b) {
  if constexpr (std::is_same_v<T, float>) return std::isless(a, b);
  return a < b;
};
constexpr auto kLessOrEqual = []<typename T>(T a, T b) {
  if constexpr (std::is_same_v<T, float>) return std::islessequal(a, b);
  return a <= b;
};
constexpr auto kChoose = [](uint8_t condition, auto x, auto y) { return condition != 0 ? x : y; };
constexpr auto kSame = [](auto x) { return x; };
constexpr auto kIsTrue = [](auto x) { return x != 0; };
constexpr auto kIsFalse = [](uint8_t x) { return x == 0; };
constexpr auto kBoth = [](uint8_t a, uint8_t b) { return std::min(a, b) != 0; };
constexpr auto kEither = [](uint8_t a, uint8_t b) { return (a | b) != 0; };
constexpr auto kIsNan = [](float x) { return std::isnan(x); };

RowLoop BoolLoop(DiscreteOp op) {
  switch (op) {
    case DiscreteOp::kAnd:
      return LoopOf<kBoth, uint8_t, uint8_t, uint8_t>();
    case DiscreteOp::kOr:
      return LoopOf<kEither, uint8_t, uint8_t, uint8_t>();
    case DiscreteOp::kNot:
      return LoopOf<kIsFalse, uint8_t, uint8_t>();
    case DiscreteOp::kWhere:
      return LoopOf<kChoose, uint8_t, uint8_t, uint8_t, uint8_t>();
    case DiscreteOp::kToFloat:
      return LoopOf<kIsTrue, float, uint8_t>();
    case DiscreteOp::kToInt64:
      return LoopOf<kIsTrue, int64_t, uint8_t>();
    default:
      return {};
  }
}

template <typename T>
RowLoop NumberLoop(DiscreteOp op) {
  constexpr bool kIsFloat = std::is_same_v<T, float>;
  switch (op) {
    case DiscreteOp::kEqual:
      return LoopOf<kEqual, uint8_t, T, T>();
    case DiscreteOp::kLess:
      return LoopOf<kLess, uint8_t, T, T>();
    case DiscreteOp::kLessOrEqual:
      return LoopOf<kLessOrEqual, uint8_t, T, T>();
    case DiscreteOp::kWhere:
      return LoopOf<kChoose, T, uint8_t, T, T>();
    case DiscreteOp::kToFloat:
      return LoopOf<kSame, float, T>();
    case DiscreteOp::kToBool:
      return LoopOf<kIsTrue, uint8_t, T>();
    case DiscreteOp::kToInt64:
      return kIsFloat ? RowLoop() : LoopOf<kSame, int64_t, T>();
    case DiscreteOp::kIsNan:
      return kIsFloat ? LoopOf<kIsNan, uint8_t, float>() : RowLoop();
    default:
      return {};
  }
}

RowLoop LoopFor(DiscreteOp op, Scalar type) {
  switch (type) {
    case Scalar::kBool:
      return BoolLoop(op);
    case Scalar::kU8:
      return NumberLoop<uint8_t>(op);
    case Scalar::kI32:
      return NumberLoop<int32_t>(op);
    case Scalar::kI64:
      return NumberLoop<int64_t>(op);
    case Scalar::kF32:
      return NumberLoop<float>(op);
  }
  return {};
}

// Fills whole cache lines, so it may write up to one past `count`.
void Repeat(const std::byte* element, int64_t bytes, int64_t count, std::byte* to) {
  uint64_t word = 0;
  std::memcpy(&word, element, bytes);
  for (int64_t filled = bytes; filled < kWidestElement; filled *= 2) word |= word << (8 * filled);
  const std::array line = {word, word, word, word, word, word, word, word};
  for (int64_t done = 0; done < count * bytes; done += sizeof line)
    std::memcpy(to + done, line.data(), sizeof line);
}

class Discrete final : public Kernel {
 public:
  Discrete(const RowLoop& loop, const Extents& shape, const std::vector<Extents>& input_shapes)
      : loop_(loop) {
    std::vector<Extents> strides;
    for (const Extents& input : input_shapes) strides.push_back(BroadcastStrides(input, shape));
    const size_t row_axes = shape.size() - ColumnAxes(shape, strides);
    const auto row_shape = std::span(shape).first(row_axes);
    rows_ = ElementCount(row_shape);
    columns_ = ElementCount(std::span(shape).subspan(row_axes));
    for (const Extents& input : strides) {
      const StridedIndex columns = {std::span(shape).subspan(row_axes), std::span(input).subspan(row_axes)};
      inputs_.push_back({{row_shape, input}, columns.step() == 0 && columns_ > 1});
    }
  }

  std::string_view name() const override { return "discrete"; }

  void Run(const Call& call) const override {
    const int64_t pieces = CeilDivide(columns_, kPieceElements);
    const double cycles = static_cast<double>(std::min(columns_, kPieceElements)) / 2 + 40;
    ForRanges(call.workers, rows_ * pieces, cycles, [&](Range range, std::byte* scratch) {
      ForEachLine(range, pieces, [&](int64_t row, Range part) {
        for (int64_t piece = part.begin; piece < part.end; ++piece)
          RunPiece(call, row, piece * kPieceElements, scratch);
      });
    });
  }

 private:
  struct Input {
    StridedIndex rows;
    bool splat;
  };

  void RunPiece(const Call& call, int64_t row, int64_t column, std::byte* scratch) const {
    const int64_t count = std::min(kPieceElements, columns_ - column);
    Sources sources = {};
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const int64_t bytes = loop_.input_bytes[i];
      const int64_t position = inputs_[i].rows.Offset(row) + (inputs_[i].splat ? 0 : column);
      sources[i] = static_cast<const std::byte*>(call.inputs[i]) + position * bytes;
      if (!inputs_[i].splat) continue;
      std::byte* spare = scratch + i * kPieceElements * kWidestElement;
      Repeat(std::exchange(sources[i], spare), bytes, count, spare);
    }
    loop_.run(sources,
              static_cast<std::byte*>(call.outputs[0]) + (row * columns_ + column) * loop_.output_bytes,
              count);
  }

  RowLoop loop_;
  int64_t rows_;
  int64_t columns_;
  std::vector<Input> inputs_;
};

}  // namespace

KernelPtr MakeDiscrete(DiscreteOp op, Scalar type, const Extents& shape,
                       const std::vector<Extents>& input_shapes) {
  const RowLoop loop = LoopFor(op, type);
  return loop.run != nullptr ? std::make_unique<Discrete>(loop, shape, input_shapes) : nullptr;
}

}  // namespace tensorsan::kernels
