#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/float_flags.h"
#include "kernels/harness.h"
#include "kernels/loops.h"

namespace tensorsan::kernels {
namespace {

using enum Opcode;

class Elementwise : public KernelTest {
 protected:
  Outcome Apply(const Instruction& instruction, const Floats& x, const Floats& y) {
    const Extents shape = {std::ssize(x)};
    TestWorkers workers(1);
    return Execute(*MakeElementwise(isa(), shape, {{instruction}, {shape, shape}}), {x, y}, shape[0],
                   workers);
  }
};

// The one flag that a result calls for.
int FlagOf(Opcode opcode, float x, float y, double result) {
  if (std::isnan(result)) return FE_INVALID;
  const bool binary = opcode >= kAdd;
  if (!std::isinf(static_cast<float>(result)) || std::isinf(x) || (binary && std::isinf(y))) return 0;
  return (binary ? y : x) == 0 ? FE_DIVBYZERO : FE_OVERFLOW;
}

TEST_P(Elementwise, SpecialValuesAndTheirFlags) {
  const Floats values = {0,   -0.0f, 1,     -1,     1e-42f, -1e-42f, 88.7f, 88.8f, -95, -105,
                         200, -200,  1e30f, -1e30f, 3e38f,  kLowest, kInf,  -kInf, kNan};
  for (int code = 0; code <= static_cast<int>(kPRelu); ++code) {
    const Instruction instruction = {static_cast<Opcode>(code), {Input(0), Input(1)}, 0.25f, 0.5f};
    for (const float x : values) {
      for (const float y : instruction.opcode >= kAdd ? Floats{0, -2, 3e38f, kInf, -kInf, kNan} : Floats{1}) {
        // The value lies among healthy ones, in a whole vector or in a partial one.
        const int64_t size = Pick({1, 3, 37});
        const int64_t place = OneIn(2) ? size - 1 : 0;
        Floats xs(size, 0.5f);
        Floats ys(size, 2);
        Doubles expected(size, Define(instruction, 0.5, 2));
        expected[place] = Define(instruction, xs[place] = x, ys[place] = y);
        const Outcome outcome = Apply(instruction, xs, ys);
        ASSERT_TRUE(Matches(outcome.values, expected, 3e-7))
            << ": opcode " << code << " of " << x << ", " << y;
        if (std::isnan(x) || std::isnan(y)) continue;
        ASSERT_EQ(outcome.flags, FlagOf(instruction.opcode, x, y, expected[place]))
            << "opcode " << code << " of " << x << ", " << y;
      }
    }
  }
}

TEST_P(Elementwise, TranscendentalsAreAccurate) {
  struct Case {
    Opcode opcode;
    float low;
    float high;
    double ulps;
    double absolute;  // An error below this always passes.
  };
  for (const auto& [opcode, low, high, ulps, absolute] :
       {Case{kExp, kLowest, 88.72f, 2, 0}, Case{kLog, 1e-45f, -kLowest, 2, 0},
        Case{kErf, kLowest, -kLowest, 3, 0}, Case{kTanh, kLowest, -kLowest, 2, 0},
        Case{kSigmoid, kLowest, -kLowest, 3, 0}, Case{kGelu, kLowest, -kLowest, 3, 1e-7},
        Case{kGeluTanh, kLowest, -kLowest, 3, 1e-7}, Case{kSin, kLowest, -kLowest, 3, 0},
        Case{kCos, kLowest, -kLowest, 3, 0}}) {
    // Every magnitude, and densely where the functions bend.
    Floats x = Uniform(60'000, 7);
    for (uint64_t bits = 1; bits >> 32 == 0; bits += 40'009)
      x.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
    std::erase_if(x, [&](float value) { return !(value >= low && value <= high); });
    const Instruction instruction = {opcode, {Input(0)}};
    const Outcome outcome = Apply(instruction, x, x);
    EXPECT_EQ(outcome.flags, 0) << "opcode " << static_cast<int>(opcode);
    double worst = 0;
    for (size_t i = 0; i < x.size(); ++i) {
      const double expected = Define(instruction, x[i], 0);
      const double error = std::abs(outcome.values[i] - expected);
      ASSERT_FALSE(std::isnan(error)) << x[i];
      if (error > absolute)
        worst = std::max(worst, std::ldexp(error, 23 - std::max(std::ilogb(expected), -126)));
    }
    EXPECT_LE(worst, ulps) << "opcode " << static_cast<int>(opcode);
  }
}

TEST_P(Elementwise, AnyChainOnAnyBroadcast) {
  for (int trial = 0; trial < 600; ++trial) {
    Extents shape(Between(0, 4));
    do {
      for (int64_t& extent : shape) extent = OneIn(60) ? 0 : Pick({1, 2, 3, 5, 8, 17, 64, 300, 1024, 2500});
    } while (Count(shape) > (trial % 50 == 0 ? 100'000 : 8'000));
    std::vector<Floats> inputs;
    const Epilogue epilogue = AnyEpilogue(shape, false, inputs);
    const Doubles expected = Interpret(epilogue, shape, {}, inputs);
    const KernelPtr kernel = MakeElementwise(isa(), shape, epilogue);
    ASSERT_TRUE(Computes(*kernel, inputs, expected)) << ", trial " << trial;

    const auto same = std::find(epilogue.input_shapes.begin(), epilogue.input_shapes.end(), shape);
    if (same == epilogue.input_shapes.end()) continue;
    TestWorkers workers = AnyWorkers();
    const int alias = static_cast<int>(same - epilogue.input_shapes.begin());
    ASSERT_TRUE(Matches(Execute(*kernel, inputs, Count(shape), workers, alias).values, expected, 2e-5))
        << " in place, trial " << trial;
  }
}

TEST_P(Elementwise, KeepsManyResultsAlive) {
  Epilogue epilogue = {{}, {{50}}};
  for (int i = 0; i < 8; ++i)
    epilogue.instructions.push_back({kMul, {Input(0), Immediate(static_cast<float>(i))}});
  for (int i = 0; i < 8; ++i) Append(epilogue, kSub, Result(i));
  const std::vector<Floats> inputs = {Uniform(50)};
  EXPECT_TRUE(
      Computes(*MakeElementwise(isa(), {50}, epilogue), inputs, Interpret(epilogue, {50}, {}, inputs)));
}

TEST_P(Elementwise, RefusesAMalformedEpilogue) {
  EXPECT_THROW(MakeElementwise(isa(), {4}, {}), Error);
  EXPECT_THROW(MakeElementwise(isa(), {4}, {{{kNeg, {Input(0)}}}, {}}), Error);
  EXPECT_THROW(MakeElementwise(isa(), {4}, {{{kNeg, {Result(0)}}}, {}}), Error);
  EXPECT_THROW(MakeElementwise(isa(), {4}, {{{kNeg, {Input(0)}}}, {{3}}}), Error);
}

TEST_P(Elementwise, ThePeakProbeDoesAllThatItCounts) {
  const Loops& loops = LoopsFor(isa());
  float value = 1;  // So each of the 3 rounds doubles the sums, which start at 1, 2, 3 and so on.
  const int64_t sums = loops.multiply_add(3, &value) / (2 * 3 * loops.lanes);
  EXPECT_GE(sums, 12);
  EXPECT_EQ(value, 8 * loops.lanes * sums * (sums + 1) / 2);
}

TENSORSAN_FOR_EACH_ISA(Elementwise);

}  // namespace
}  // namespace tensorsan::kernels
