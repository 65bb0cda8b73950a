#include <algorithm>
#include <array>
#include <cmath>

#include "base/error.h"
#include "base/float_flags.h"
#include "kernels/conv.h"
#include "kernels/harness.h"
#include "kernels/pool.h"
#include "kernels/recurrent.h"
#include "kernels/resize.h"

namespace tensorsan::kernels {
namespace {

struct RecurrentData {
  Floats x, w, r, bias, hidden, cell;
  std::vector<int32_t> lengths;
};

int64_t Gates(Cell cell) { return cell == Cell::kLstm ? 4 : cell == Cell::kRnn ? 1 : 3; }
double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

// One step by the equations of ONNX.
void DefineStep(const RecurrentShape& shape, const RecurrentData& data, int64_t direction, const float* x,
                std::span<double> h, std::span<double> c) {
  const int64_t n = shape.hidden;
  const int64_t rows = Gates(shape.cell) * n;
  const auto from_input = [&](int64_t row) {
    double sum = data.bias[2 * direction * rows + row];
    for (int64_t k = 0; k < shape.inputs; ++k)
      sum += double{x[k]} * data.w[(direction * rows + row) * shape.inputs + k];
    return sum;
  };
  const auto from_state = [&](int64_t row, const Doubles& state) {
    double sum = data.bias[(2 * direction + 1) * rows + row];
    for (int64_t k = 0; k < n; ++k) sum += state[k] * data.r[(direction * rows + row) * n + k];
    return sum;
  };
  const Doubles old(h.begin(), h.end());
  const auto gate = [&](int64_t index, int64_t i) {
    return from_input(index * n + i) + from_state(index * n + i, old);
  };
  Doubles reset_state = old;
  for (int64_t i = 0; shape.cell == Cell::kGru && i < n; ++i) reset_state[i] *= Logistic(gate(1, i));
  for (int64_t i = 0; i < n; ++i) {
    if (shape.cell == Cell::kRnn) {
      h[i] = std::tanh(gate(0, i));
    } else if (shape.cell == Cell::kLstm) {
      c[i] = Logistic(gate(2, i)) * c[i] + Logistic(gate(0, i)) * std::tanh(gate(3, i));
      h[i] = Logistic(gate(1, i)) * std::tanh(c[i]);
    } else {
      const double scale = shape.cell == Cell::kGru ? 1 : Logistic(gate(1, i));
      const double candidate = std::tanh(from_input(2 * n + i) + scale * from_state(2 * n + i, reset_state));
      h[i] = candidate + (old[i] - candidate) * Logistic(gate(0, i));
    }
  }
}

std::array<Doubles, 3> DefineRecurrent(const RecurrentShape& shape, const RecurrentData& data) {
  const int64_t n = shape.hidden;
  Doubles y(shape.steps * data.hidden.size());
  Doubles h(data.hidden.begin(), data.hidden.end());
  Doubles c(data.cell.begin(), data.cell.end());
  for (int64_t direction = 0; direction < shape.directions; ++direction) {
    for (int64_t item = 0; item < shape.batch; ++item) {
      const int64_t state =
          shape.batch_first ? item * shape.directions + direction : direction * shape.batch + item;
      for (int64_t step = 0; step < data.lengths[item]; ++step) {
        const int64_t time = shape.reverse || direction == 1 ? data.lengths[item] - 1 - step : step;
        const int64_t token = shape.batch_first ? item * shape.steps + time : time * shape.batch + item;
        DefineStep(shape, data, direction, &data.x[token * shape.inputs], std::span(h).subspan(state * n, n),
                   std::span(c).subspan(state * n, n));
        const int64_t place = shape.batch_first ? token * shape.directions + direction
                                                : time * shape.directions * shape.batch + state;
        std::copy_n(&h[state * n], n, &y[place * n]);
      }
    }
  }
  return {y, h, c};
}

class Layer : public KernelTest {
 protected:
  RecurrentData AnyData(const RecurrentShape& shape) {
    const int64_t rows = shape.directions * Gates(shape.cell) * shape.hidden;
    const int64_t states = shape.directions * shape.batch * shape.hidden;
    RecurrentData data = {Uniform(shape.steps * shape.batch * shape.inputs),
                          Uniform(rows * shape.inputs),
                          Uniform(rows * shape.hidden, 1 / std::sqrt(static_cast<float>(shape.hidden))),
                          Uniform(2 * rows),
                          Uniform(states),
                          Uniform(states)};
    for (int64_t item = 0; item < shape.batch; ++item) {
      data.lengths.push_back(static_cast<int32_t>(OneIn(2) ? shape.steps : Between(0, shape.steps)));
    }
    return data;
  }

  std::array<Floats, 3> RunRecurrent(const RecurrentShape& shape, const RecurrentData& data) {
    TestWorkers workers = AnyWorkers();
    const auto pack = [&](RecurrentOperand operand, const Floats& values) {
      return PackRecurrentWeights(isa(), shape, operand, Misalign(values).data() + 1, workers);
    };
    const KernelPtr kernel = MakeRecurrent(
        isa(), shape,
        {pack(kInputWeights, data.w), pack(kHiddenWeights, data.r), pack(kGateBias, data.bias)});
    const size_t states = data.hidden.size();
    std::array results = {Floats(shape.steps * states, kNan), Floats(states, kNan), Floats(states, kNan)};
    const std::array<const void*, 4> inputs = {data.x.data(), data.lengths.data(), data.hidden.data(),
                                               data.cell.data()};
    const std::array<void*, 3> outputs = {results[0].data(), results[1].data(), results[2].data()};
    Floats scratch(kernel->scratch_bytes() / sizeof(float), std::numeric_limits<float>::signaling_NaN());
    kernel->Run({inputs, std::span(outputs).first(shape.cell == Cell::kLstm ? 3 : 2),
                 reinterpret_cast<std::byte*>(scratch.data()), workers});
    return results;
  }

  AxisFilter AnyFilter(int64_t input) {
    AxisFilter filter = {.input = input, .taps = {}, .starts = {0}};
    for (int64_t outputs = Between(1, 9); outputs > 0; --outputs) {
      for (int64_t taps = Between(1, 4); taps > 0; --taps) {
        filter.taps.push_back({Between(0, input - 1), OneIn(3) ? 1 : Uniform(1)[0]});
      }
      filter.starts.push_back(std::ssize(filter.taps));
    }
    return filter;
  }
};

TEST_P(Layer, RecurrentFollowsItsEquations) {
  for (int trial = 0; trial < 96; ++trial) {
    const bool large = trial < 12;
    RecurrentShape shape = {.cell = static_cast<Cell>(trial % 4),
                            .inputs = Pick({1, 5, 16}),
                            .hidden = large ? Pick({200, 275}) : Pick({1, 3, 8, 16, 17, 40, 65}),
                            .directions = Between(1, 2),
                            .steps = Between(1, 4),
                            .batch = large ? Between(1, 2) : Pick({1, 1, 2, 7, 13}),
                            .batch_first = OneIn(2)};
    shape.reverse = shape.directions == 1 && OneIn(2);
    RecurrentData data = AnyData(shape);
    const bool healthy = !OneIn(5);
    if (!healthy) Plant(data.x, kNan);
    const std::array<Doubles, 3> expected = DefineRecurrent(shape, data);
    std::array<Floats, 3> results;
    const int flags = FaultFlagsOf([&] { results = RunRecurrent(shape, data); });
    EXPECT_TRUE(!healthy || flags == 0) << "trial " << trial;
    for (int i = 0; i < (shape.cell == Cell::kLstm ? 3 : 2); ++i) {
      ASSERT_TRUE(Matches(results[i], expected[i], 2e-5)) << ", result " << i << " of trial " << trial;
    }
  }
}

TEST_P(Layer, RecurrentReportsFaults) {
  const RecurrentShape shape = {.inputs = 2, .hidden = 3};
  RecurrentData data = AnyData(shape);
  data.lengths = {1};
  data.x = {kInf, -kInf};
  data.w.assign(data.w.size(), 1);
  EXPECT_EQ(FaultFlagsOf([&] { RunRecurrent(shape, data); }), FE_INVALID);
  for (const int32_t length : {-1, 2}) {
    data.lengths = {length};
    EXPECT_THROW(RunRecurrent(shape, data), Error);
  }
}

TEST_P(Layer, ResizeAppliesBothFilters) {
  for (int trial = 0; trial < 100; ++trial) {
    const ResizeShape shape = {Between(1, 2), OneIn(4) ? AxisFilter{} : AnyFilter(Between(1, 5)),
                               AnyFilter(Between(1, 20)), Pick({1, 2, 7, 16, 33, 70})};
    const auto& [outer, height, width, inner] = shape;
    Floats x = Uniform(outer * height.input * width.input * inner);
    if (OneIn(4)) Plant(x, kNan);
    Doubles expected(outer * height.output() * width.output() * inner);
    for (int64_t i = 0; i < std::ssize(expected); ++i) {
      const int64_t column = i / inner % width.output();
      const int64_t line = i / inner / width.output();
      const int64_t row = line % height.output();
      for (int64_t v = height.starts[row]; v < height.starts[row + 1]; ++v) {
        for (int64_t h = width.starts[column]; h < width.starts[column + 1]; ++h) {
          const int64_t pixel =
              (line / height.output() * height.input + height.taps[v].position) * width.input +
              width.taps[h].position;
          expected[i] += double{x[pixel * inner + i % inner]} * height.taps[v].weight * width.taps[h].weight;
        }
      }
    }
    ASSERT_TRUE(Computes(*MakeResize(isa(), shape), {x}, expected)) << ", trial " << trial;
  }
}

TEST_P(Layer, GlobalPoolSpansBlocks) {
  for (int trial = 0; trial < 30; ++trial) {
    const AxisShape shape = {Between(1, 2), Between(1, 700), Pick({2, 16, 24, 70, 130})};
    const bool mean = OneIn(2);
    Floats x = Uniform(shape.outer * shape.extent * shape.inner);
    if (OneIn(4)) Plant(x, kNan);
    Doubles expected(shape.outer * shape.inner, mean ? 0 : -kInf);
    for (int64_t i = 0; i < std::ssize(x); ++i) {
      double& y = expected[i / (shape.extent * shape.inner) * shape.inner + i % shape.inner];
      y = mean ? y + x[i] / static_cast<double>(shape.extent) : std::isnan(x[i]) || x[i] > y ? x[i] : y;
    }
    ASSERT_TRUE(
        Computes(*MakeGlobalPool(isa(), shape, mean ? Reduction::kMean : Reduction::kMax), {x}, expected))
        << ", trial " << trial;
  }
}

// The links alone are held against plain loops elsewhere.
TEST_P(Layer, ChainMatchesItsLinks) {
  for (int trial = 0; trial < 40; ++trial) {
    TestWorkers workers = AnyWorkers();
    Extents shape = {Between(1, 2), Between(1, 45), Pick({3, 20, 37}), Pick({3, 16, 24})};
    std::vector<Floats> inputs = {Uniform(Count(shape))};
    Floats expected = inputs[0];
    std::vector<ChainLink> links;
    for (int64_t count = Between(2, kMaxChainLinks); count > 0; --count) {
      const bool depthwise = isa() != Isa::kPortable && shape[3] >= 16 && OneIn(2);
      const int64_t taps = depthwise ? Pick({3, 5}) : Pick({1, 1, 3});
      const int64_t stride = taps > 1 && OneIn(3) ? 2 : 1;
      const auto axis = [&](int64_t size) {
        return WindowAxis{size, (size - 1) / stride + 1, taps, stride, 1, taps / 2};
      };
      const ConvShape conv = {{shape[0], axis(shape[1]), axis(shape[2])},
                              shape[3],
                              depthwise ? shape[3] : Pick({2, 16, 40}),
                              depthwise ? shape[3] : 1};
      const Floats weights = Uniform(taps * taps * shape[3] / conv.groups * conv.output_channels, 0.2f);
      shape = {shape[0], conv.window.height.output, conv.window.width.output, conv.output_channels};
      Epilogue epilogue;
      AppendInput(epilogue, Opcode::kAdd, AnyBroadcast(shape));
      Append(epilogue, Opcode::kTanh);
      inputs.push_back(Uniform(Count(epilogue.input_shapes[0])));
      links.push_back(
          {MakeConv(isa(), conv, PackConvWeights(isa(), weights.data(), conv, true, workers), epilogue), 1});
      expected = Execute(*links.back().conv, {expected, inputs.back()}, Count(shape), workers).values;
    }
    const KernelPtr chain = MakeConvChain(std::move(links));
    ASSERT_NE(chain, nullptr) << "trial " << trial;
    ASSERT_TRUE(Computes(*chain, inputs, Doubles(expected.begin(), expected.end()))) << ", trial " << trial;
  }
}

TENSORSAN_FOR_EACH_ISA(Layer);

}  // namespace
}  // namespace tensorsan::kernels
