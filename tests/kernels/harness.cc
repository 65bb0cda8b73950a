#include "kernels/harness.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else  // clang-tidy comes without the sanitizers' headers.
#define ASAN_POISON_MEMORY_REGION(address, size) static_cast<void>(address), static_cast<void>(size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) static_cast<void>(address), static_cast<void>(size)
#endif

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstring>
#include <list>
#include <numbers>
#include <thread>

#include "base/float_flags.h"
#include "base/memory.h"

namespace tensorsan::kernels {
namespace {

constexpr float kPoison = std::numeric_limits<float>::signaling_NaN();

// Compares bits.
bool IsSame(const float* a, const float* b, size_t count) {
  return count == 0 || std::memcmp(static_cast<const void*>(a), b, count * sizeof(float)) == 0;
}

std::shared_ptr<std::byte> PoisonedBytes(size_t bytes) {
  auto memory = AllocateBytes(bytes);
  std::fill_n(reinterpret_cast<float*>(memory.get()), bytes / sizeof(float), kPoison);
  return memory;
}

class Guarded {
 public:
  explicit Guarded(const Floats& values) : storage_(values.size() + 2 * kGuard, kPoison) {
    std::copy(values.begin(), values.end(), data());
    ASAN_POISON_MEMORY_REGION(storage_.data(), kGuard * sizeof(float));
    ASAN_POISON_MEMORY_REGION(data() + values.size(), kGuard * sizeof(float));
  }

  float* data() { return storage_.data() + kGuard; }

  Floats Open() {
    ASAN_UNPOISON_MEMORY_REGION(storage_.data(), storage_.size() * sizeof(float));
    const Floats guard(kGuard, kPoison);
    EXPECT_TRUE(IsSame(storage_.data(), guard.data(), kGuard)) << "a write before a buffer";
    EXPECT_TRUE(IsSame(&storage_[storage_.size() - kGuard], guard.data(), kGuard))
        << "a write after a buffer";
    return {storage_.begin() + kGuard, storage_.end() - kGuard};
  }

 private:
  static constexpr int kGuard = 67;
  Floats storage_;
};

double Larger(double a, double b) { return std::isnan(a) || std::isnan(b) ? kNan : std::max(a, b); }
double Clip(double x, double low, double high) { return -Larger(-Larger(x, low), -high); }

}  // namespace

int64_t Count(const Extents& shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

int64_t BroadcastOffset(const Extents& from, const Extents& to, int64_t index) {
  int64_t offset = 0;
  int64_t stride = 1;
  for (size_t i = 1; i <= from.size(); ++i) {
    const int64_t extent = from[from.size() - i];
    offset += index % to[to.size() - i] % extent * stride;
    index /= to[to.size() - i];
    stride *= extent;
  }
  return offset;
}

double Define(const Instruction& instruction, double x, double y) {
  using enum Opcode;
  // clang-format off
  switch (instruction.opcode) {
    case kNeg: return -x;
    case kAbs: return std::abs(x);
    case kSqrt: return std::sqrt(x);
    case kReciprocal: return 1 / x;
    case kExp: return std::exp(x);
    case kLog: return std::log(x);
    case kErf: return std::erf(x);
    case kSin: return std::sin(x);
    case kCos: return std::cos(x);
    case kTanh: return std::tanh(x);
    case kSigmoid: return 1 / (1 + std::exp(-x));
    case kRelu: return Larger(x, 0);
    case kLeakyRelu: return x < 0 ? instruction.alpha * x : x;
    case kClip: return Clip(x, instruction.alpha, instruction.beta);
    case kHardSigmoid: return Clip(instruction.alpha * x + instruction.beta, 0, 1);
    case kHardSwish: return x * Clip(x / 6 + 0.5, 0, 1);
    case kGelu: return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    case kGeluTanh: return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
    case kSilu: return x / (1 + std::exp(-x));
    case kAffine: return x * instruction.alpha + instruction.beta;
    case kAdd: return x + y;
    case kSub: return x - y;
    case kMul: return x * y;
    case kDiv: return x / y;
    case kMax: return Larger(x, y);
    case kMin: return -Larger(-x, -y);
    case kPRelu: return x < 0 ? x * y : x;
  }
  // clang-format on
  return kNan;
}

Doubles Interpret(const Epilogue& epilogue, const Extents& shape, const Doubles& head,
                  std::span<const Floats> inputs) {
  if (epilogue.instructions.empty()) return head;
  Doubles output(Count(shape));
  std::array<double, kMaxInstructions> results{};
  for (int64_t element = 0; element < Count(shape); ++element) {
    const auto read = [&](const Source& source) -> double {
      if (source.kind == Source::Kind::kHead) return head.empty() ? 0 : head[element];
      if (source.kind == Source::Kind::kInstruction) return results[source.index];
      if (source.kind == Source::Kind::kImmediate) return source.immediate;
      return inputs[source.index][BroadcastOffset(epilogue.input_shapes[source.index], shape, element)];
    };
    for (size_t i = 0; i < epilogue.instructions.size(); ++i) {
      const Instruction& instruction = epilogue.instructions[i];
      output[element] = results[i] =
          Define(instruction, read(instruction.operands[0]), read(instruction.operands[1]));
    }
  }
  return output;
}

testing::AssertionResult Matches(const Floats& actual, const Doubles& expected, double tolerance) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the sizes differ";
  for (size_t i = 0; i < actual.size(); ++i) {
    const auto rounded = static_cast<float>(expected[i]);
    const bool same = std::isnan(rounded) ? std::isnan(actual[i]) && !IsSame(&actual[i], &kPoison, 1)
                      : std::isinf(rounded)
                          ? actual[i] == rounded
                          : std::abs(actual[i] - expected[i]) <= tolerance * (1 + std::abs(expected[i]));
    if (!same)
      return testing::AssertionFailure() << "element " << i << " is " << actual[i] << ", not " << expected[i];
  }
  return testing::AssertionSuccess();
}

void TestWorkers::For(int64_t count, Task task) {
  constexpr int kThreads = 3;
  static const std::array scratch = {AllocateBytes(kWorkerScratchBytes), AllocateBytes(kWorkerScratchBytes),
                                     AllocateBytes(kWorkerScratchBytes)};
  static const auto poison = PoisonedBytes(kWorkerScratchBytes);
  tasks_ += count;
  const int64_t threads = size_ == kThreads ? std::clamp<int64_t>(count, 1, kThreads) : 1;
  std::atomic<int> flags = 0;
  const auto work = [&](int thread) {
    std::memcpy(scratch[thread].get(), poison.get(), kWorkerScratchBytes);
    for (int64_t i = count - 1 - thread; i >= 0; i -= threads) task(i, scratch[thread].get());
    flags |= TakeFaultFlags();
  };
  std::vector<std::thread> others;
  for (int thread = 1; thread < threads; ++thread) others.emplace_back(work, thread);
  work(0);
  for (std::thread& other : others) other.join();
  RaiseFaultFlags(flags);
}

Outcome Execute(const Kernel& kernel, const std::vector<Floats>& inputs, int64_t output_size,
                Workers& workers, int alias) {
  std::list<Guarded> buffers;
  std::vector<const void*> pointers;
  Guarded output(alias >= 0 ? inputs[alias] : Floats(output_size, kPoison));
  for (const Floats& input : inputs) pointers.push_back(buffers.emplace_back(input).data());
  if (alias >= 0) pointers[alias] = output.data();
  const std::array<void*, 1> outputs = {output.data()};
  const auto scratch = PoisonedBytes(kernel.scratch_bytes());
  TakeFaultFlags();
  kernel.Run({pointers, outputs, scratch.get(), workers});
  const int flags = TakeFaultFlags();
  auto input = inputs.begin();
  for (Guarded& buffer : buffers) {
    EXPECT_TRUE(IsSame(buffer.Open().data(), input->data(), input->size())) << "an input has changed";
    ++input;
  }
  return {output.Open(), flags};
}

std::vector<char> Misalign(const Floats& values) {
  std::vector<char> bytes(values.size() * sizeof(float) + 1);
  std::copy_n(reinterpret_cast<const char*>(values.data()), bytes.size() - 1, bytes.begin() + 1);
  return bytes;
}

Floats KernelTest::Uniform(int64_t count, float scale) {
  Floats values(count);
  for (float& value : values) value = (static_cast<float>(random_()) * 0x1p-31f - 1) * scale;
  return values;
}

void KernelTest::Plant(Floats& values, float special) {
  if (values.empty()) return;
  if (OneIn(2)) values.back() = special;
  values[Between(0, std::ssize(values) - 1)] = special;
}

Extents KernelTest::AnyBroadcast(const Extents& shape) {
  if (OneIn(4)) return shape;
  Extents result(shape.begin() + (OneIn(2) ? 0 : Between(0, std::ssize(shape))), shape.end());
  for (int64_t& extent : result) extent = OneIn(2) ? 1 : extent;
  return result;
}

Epilogue KernelTest::AnyEpilogue(const Extents& shape, bool has_head, std::vector<Floats>& inputs) {
  using enum Opcode;
  Epilogue epilogue;
  if (has_head) {
    if (!OneIn(3)) AppendInput(epilogue, kAdd, {shape.back()});
    if (OneIn(3)) AppendInput(epilogue, kAdd, shape);
    if (OneIn(2)) Append(epilogue, OneIn(2) ? kRelu : kClip);
  }
  const auto any_source = [&] {
    const int64_t count = std::ssize(epilogue.instructions);
    if (count > 0 && OneIn(2)) return Result(static_cast<int>(OneIn(2) ? count - 1 : Between(0, count - 1)));
    if (has_head && OneIn(2)) return Head();
    if (OneIn(5)) return Immediate(0.75f);
    epilogue.input_shapes.push_back(AnyBroadcast(shape));
    return Input(static_cast<int>(epilogue.input_shapes.size()) - 1);
  };
  constexpr std::array kHealthy = {kNeg,  kAbs,       kErf,  kTanh, kSigmoid, kRelu, kLeakyRelu,
                                   kClip, kHardSwish, kGelu, kAdd,  kAdd,     kAdd,  kSub,
                                   kSub,  kMul,       kMul,  kMax,  kMin,     kPRelu};
  const int64_t length = has_head ? Pick({0, 0, 1, 2, 5}) : Pick({1, 1, 2, 3, 6, kMaxInstructions});
  for (int64_t i = 0; i < length; ++i) {
    Instruction instruction = {kHealthy[Between(0, kHealthy.size() - 1)], {any_source(), any_source()}};
    // Mostly a chain, so that the result depends on all of it.
    const int count = static_cast<int>(epilogue.instructions.size());
    if (count > 0 && !OneIn(5))
      instruction.operands[instruction.opcode >= kAdd ? Between(0, 1) : 0] = Result(count - 1);
    if (count == 0 && has_head) instruction.operands[0] = Head();
    epilogue.instructions.push_back(instruction);
  }
  for (Instruction& instruction : epilogue.instructions) {
    instruction.alpha = -0.5f;
    instruction.beta = 0.875f;
  }
  for (const Extents& input : epilogue.input_shapes) inputs.push_back(Uniform(Count(input)));
  return epilogue;
}

WindowAxis KernelTest::AnyAxis(int64_t largest_input, bool transposed) {
  for (;;) {
    WindowAxis axis = {.input = Between(1, largest_input),
                       .kernel = Pick({1, 1, 2, 3, 3, 5}),
                       .stride = Pick({1, 1, 1, 2, 3, 4}),
                       .dilation = Pick({1, 1, 1, 2, 3}),
                       .pad_before = Pick({0, 0, 1, 2, 4})};
    const int64_t reach = (axis.kernel - 1) * axis.dilation + 1;
    const int64_t padding = axis.pad_before + Pick({0, 0, 1, 3});
    if (!transposed && axis.input + padding < reach) continue;
    axis.output = transposed ? (axis.input - 1) * axis.stride + reach - padding + Between(0, axis.stride - 1)
                             : (axis.input + padding - reach) / axis.stride + 1;
    if (axis.output > 0) return axis;
  }
}

testing::AssertionResult KernelTest::Computes(const Kernel& kernel, const std::vector<Floats>& inputs,
                                              const Doubles& expected, double tolerance) {
  TestWorkers workers = AnyWorkers();
  const Outcome outcome = Execute(kernel, inputs, std::ssize(expected), workers);
  const auto has_nan = [](const auto& values) {
    return std::any_of(values.begin(), values.end(), [](double value) { return std::isnan(value); });
  };
  if (!std::any_of(inputs.begin(), inputs.end(), has_nan) &&
      outcome.flags != (has_nan(expected) ? FE_INVALID : 0)) {
    return testing::AssertionFailure() << kernel.name() << " leaves the flags " << outcome.flags;
  }
  return Matches(outcome.values, expected, tolerance)
         << " in " << kernel.name() << " on " << workers.size() << " workers";
}

}  // namespace tensorsan::kernels
