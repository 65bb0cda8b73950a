#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <random>
#include <vector>

#include "kernels/epilogue.h"
#include "kernels/kernel.h"
#include "kernels/programs.h"
#include "kernels/window.h"

namespace tensorsan::kernels {

using Floats = std::vector<float>;
using Doubles = std::vector<double>;

inline constexpr float kInf = std::numeric_limits<float>::infinity();
inline constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
inline constexpr float kLowest = std::numeric_limits<float>::lowest();

int64_t Count(const Extents& shape);

// The offset in a tensor of shape `from` that element `index` of shape `to` reads when it is broadcast.
int64_t BroadcastOffset(const Extents& from, const Extents& to, int64_t index);

// What each opcode means, from its definition.
double Define(const Instruction& instruction, double x, double y);

// `inputs` are the epilogue's own. `head` may be empty.
Doubles Interpret(const Epilogue& epilogue, const Extents& shape, const Doubles& head,
                  std::span<const Floats> inputs);

// Values that are not finite must be the same. Others may differ by `tolerance` times (1 + their magnitude).
testing::AssertionResult Matches(const Floats& actual, const Doubles& expected, double tolerance);

// Runs tasks last to first, on scratch memory full of signalling NaNs. Three workers are real threads; any
// other number only says how finely to split the work.
class TestWorkers final : public Workers {
 public:
  explicit TestWorkers(int size) : size_(size) {}
  int size() const override { return size_; }
  void For(int64_t count, Task task) override;
  int64_t tasks() const { return tasks_; }

 private:
  int size_;
  int64_t tasks_ = 0;
};

struct Outcome {
  Floats values;
  int flags = 0;
};

// Runs a kernel on buffers that lie between signalling NaNs, and are aligned to no vector. It fails the test
// if anything but the output changes. With `alias`, the output is that input.
Outcome Execute(const Kernel& kernel, const std::vector<Floats>& inputs, int64_t output_size,
                Workers& workers, int alias = -1);

// A copy of `values` that starts at byte 1.
std::vector<char> Misalign(const Floats& values);

// A suite that runs once for each instruction set, with seeded random choices.
class KernelTest : public testing::TestWithParam<Isa> {
 protected:
  Isa isa() const { return GetParam(); }
  int64_t Between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  bool OneIn(int64_t n) { return Between(1, n) == 1; }
  int64_t Pick(std::initializer_list<int64_t> choices) {
    return choices.begin()[Between(0, choices.size() - 1)];
  }
  TestWorkers AnyWorkers() { return TestWorkers(static_cast<int>(Pick({1, 2, 3, 7, 64}))); }
  Floats Uniform(int64_t count, float scale = 1);

  // Sets a few of the values to `special`.
  void Plant(Floats& values, float special);

  // A shape that broadcasts to `shape`.
  Extents AnyBroadcast(const Extents& shape);

  // A chain that is healthy on moderate values. Appends its inputs to `inputs`.
  Epilogue AnyEpilogue(const Extents& shape, bool has_head, std::vector<Floats>& inputs);

  WindowAxis AnyAxis(int64_t largest_input, bool transposed = false);

  // Checks the result. Unless an input holds a NaN, the only flag allowed is invalid, which a NaN result
  // requires.
  testing::AssertionResult Computes(const Kernel& kernel, const std::vector<Floats>& inputs,
                                    const Doubles& expected, double tolerance = 2e-5);

 private:
  std::mt19937 random_{20};
};

#define TENSORSAN_FOR_EACH_ISA(Suite)                                                                      \
  INSTANTIATE_TEST_SUITE_P(Isas, Suite, testing::ValuesIn(AvailableIsas().begin(), AvailableIsas().end()), \
                           [](const auto& info) { return std::string(Name(info.param)); })

}  // namespace tensorsan::kernels
