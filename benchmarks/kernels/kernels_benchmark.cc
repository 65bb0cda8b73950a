// The layers of ResNet-50, MiniLM and MobileNet, on one thread of the fastest instruction set. Weights are
// cold, as they are in a model: each call takes the next of many copies, which together outgrow the caches.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <ctime>
#include <functional>
#include <random>
#include <string>

#include "base/format.h"
#include "base/memory.h"
#include "kernels/conv.h"
#include "kernels/copy.h"
#include "kernels/pool.h"
#include "kernels/programs.h"
#include "kernels/reduce.h"

namespace tensorsan::kernels {
namespace {

constexpr int64_t kColdBytes = int64_t{96} << 20;
constexpr int64_t kMaxCopies = 256;
constexpr int64_t kTensorElements = int64_t{4} << 20;

class OneWorker final : public Workers {
 public:
  int size() const override { return 1; }
  void For(int64_t count, Task task) override {
    for (int64_t i = 0; i < count; ++i) task(i, scratch_.get());
  }

 private:
  std::shared_ptr<std::byte> scratch_ = AllocateBytes(kWorkerScratchBytes);
};

// Tensors that are large enough for every case. The last is the output.
float* Tensor(size_t index) {
  static std::array<std::shared_ptr<std::byte>, 5> tensors;
  const bool fresh = !tensors.at(index);
  if (fresh) tensors[index] = AllocateBytes((kTensorElements + 4096) * sizeof(float));
  float* values = reinterpret_cast<float*>(tensors[index].get()) + index * 336;
  if (fresh) {
    std::mt19937 random(index);
    std::generate_n(values, kTensorElements,
                    [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
  }
  return values;
}

double ThreadSeconds() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

using Maker = std::function<KernelPtr(Isa, Workers&)>;

// Reports the fastest call, which other work on the machine disturbs least.
void Measure(benchmark::State& state, const Maker& make, int64_t weights, int64_t multiplications) {
  OneWorker workers;
  std::vector<KernelPtr> kernels(weights == 0 ? 1
                                              : std::clamp<int64_t>(kColdBytes / 4 / weights, 2, kMaxCopies));
  for (KernelPtr& kernel : kernels) kernel = make(AvailableIsas()[0], workers);
  const std::array<const void*, 4> inputs = {Tensor(0), Tensor(1), Tensor(2), Tensor(3)};
  const std::array<void*, 1> outputs = {Tensor(4)};
  const auto scratch = AllocateBytes(kernels[0]->scratch_bytes());
  double best = 1e9;
  size_t turn = 0;
  while (state.KeepRunning()) {
    const double start = ThreadSeconds();
    kernels[turn++ % kernels.size()]->Run({inputs, outputs, scratch.get(), workers});
    best = std::min(best, ThreadSeconds() - start);
  }
  state.SetLabel(std::string(kernels[0]->name()));
  state.counters["min_us"] = best * 1e6;
  if (multiplications > 0) state.counters["GFLOP/s"] = 2e-9 * static_cast<double>(multiplications) / best;
}

void Register(const std::string& name, const Maker& make, int64_t weights = 0, int64_t multiplications = 0) {
  benchmark::RegisterBenchmark(name.c_str(), Measure, make, weights, multiplications)
      ->Iterations(100)
      ->Unit(benchmark::kMicrosecond);
}

WindowAxis SameAxis(int64_t size, int64_t kernel, int64_t stride) {
  return {size, (size + stride - 1) / stride, kernel, stride, 1, kernel / 2};
}

struct ConvCase {
  int64_t size;
  int64_t inputs;
  int64_t outputs;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t groups = 1;
};

// With a bias and a Relu, and a residual where a bottleneck widens.
void RegisterConv(std::string_view model, const ConvCase& layer, bool exact = false) {
  const WindowAxis axis = SameAxis(layer.size, layer.kernel, layer.stride);
  const ConvShape shape = {{1, axis, axis}, layer.inputs, layer.outputs, layer.groups};
  Epilogue epilogue;
  AppendInput(epilogue, Opcode::kAdd, {layer.outputs});
  if (layer.outputs == 4 * layer.inputs)
    AppendInput(epilogue, Opcode::kAdd, {1, axis.output, axis.output, layer.outputs});
  Append(epilogue, Opcode::kRelu);
  const int64_t weights = layer.inputs / layer.groups * layer.outputs * layer.kernel * layer.kernel;
  const auto make = [=](Isa isa, Workers& workers) {
    return MakeConv(isa, shape, PackConvWeights(isa, Tensor(3), shape, exact, workers), epilogue);
  };
  Register(Format("{}/{}px/{}to{}/k{}s{}{}", model, layer.size, layer.inputs, layer.outputs, layer.kernel,
                  layer.stride, exact ? "/exact" : ""),
           make, weights, weights * axis.output * axis.output);
}

void RegisterLinear(std::string_view model, int64_t m, int64_t k, int64_t n, bool gelu = false) {
  Epilogue epilogue;
  AppendInput(epilogue, Opcode::kAdd, {n});
  if (gelu) Append(epilogue, Opcode::kGelu);
  const auto make = [=](Isa isa, Workers& workers) {
    return MakeMatMul(isa, {.m = m, .n = n, .k = k}, PackMatMulWeights(isa, Tensor(3), k, n, false, workers),
                      epilogue);
  };
  Register(Format("{}/{}x{}x{}{}", model, m, k, n, gelu ? "/gelu" : ""), make, k * n, m * k * n);
}

void RegisterResNet() {
  RegisterConv("resnet", {224, 3, 64, 7, 2});
  Register("resnet/max-pool", [](Isa isa, Workers&) {
    return MakeMaxPool(isa, {{1, SameAxis(112, 3, 2), SameAxis(112, 3, 2)}, 64});
  });
  for (int64_t size = 56, width = 64; size >= 7; size /= 2, width *= 2) {
    if (size < 56) {
      RegisterConv("resnet", {2 * size, 2 * width, width});
      RegisterConv("resnet", {2 * size, width, width, 3, 2});
      RegisterConv("resnet", {2 * size, 2 * width, 4 * width, 1, 2});
    }
    RegisterConv("resnet", {size, 4 * width, width});
    RegisterConv("resnet", {size, width, width, 3}, /*exact=*/true);
    RegisterConv("resnet", {size, width, width, 3});
    RegisterConv("resnet", {size, width, 4 * width});
  }
  RegisterLinear("resnet", 1, 2048, 1000);
}

void RegisterMiniLm() {
  RegisterLinear("minilm", 128, 384, 384);
  RegisterLinear("minilm", 128, 384, 1536, /*gelu=*/true);
  RegisterLinear("minilm", 128, 1536, 384);
  for (const MatMulShape& shape :
       {MatMulShape{{12}, {12}, 128, 128, 32}, MatMulShape{{12}, {12}, 128, 128, 32, false, true},
        MatMulShape{{12}, {12}, 128, 32, 128}}) {
    Register(
        Format("minilm/12x128x{}x{}{}", shape.k, shape.n, shape.transpose_b ? "/transposed" : ""),
        [=](Isa isa, Workers&) { return MakeMatMul(isa, shape, nullptr, {}); }, 0,
        12 * shape.m * shape.n * shape.k);
  }
  Register("minilm/softmax", [](Isa isa, Workers&) { return MakeSoftmax(isa, {1536, 128, 1}, false); });
  Register("minilm/layer-norm",
           [](Isa isa, Workers&) { return MakeLayerNorm(isa, {128, 384, 1e-12f, true, true}); });
  Register("minilm/split-heads", [](Isa isa, Workers&) {
    return MakeCopy(isa, 4, {{{12, 128, 32}, {0, 0, {32, 384, 1}}, {0, 0, {4096, 32, 1}}}});
  });
  Register("minilm/transpose-keys", [](Isa isa, Workers&) {
    return MakeCopy(isa, 4, {{{384, 128}, {0, 0, {1, 384}}, {0, 0, {128, 1}}}});
  });
}

void RegisterElementwise(std::string_view name, Opcode opcode, const Extents& shape, const Extents& second) {
  Register(Format("elementwise/{}", name), [=](Isa isa, Workers&) {
    return MakeElementwise(isa, shape, {{{opcode, {Input(0), Input(1)}}}, {shape, second}});
  });
}

// With a bias and a residual, as in a vocoder.
void RegisterSignal(int64_t length, int64_t inputs, int64_t outputs, int64_t kernel, int64_t dilation = 1) {
  const ConvShape shape = {
      {1, {}, {length, length, kernel, 1, dilation, kernel / 2 * dilation}}, inputs, outputs};
  Epilogue epilogue;
  AppendInput(epilogue, Opcode::kAdd, {outputs});
  AppendInput(epilogue, Opcode::kAdd, {1, 1, length, outputs});
  const auto make = [=](Isa isa, Workers& workers) {
    return MakeConv(isa, shape, PackConvWeights(isa, Tensor(3), shape, false, workers), epilogue);
  };
  const int64_t weights = inputs * outputs * kernel;
  Register(Format("signal/{}/{}to{}/k{}d{}", length, inputs, outputs, kernel, dilation), make, weights,
           weights * length);
}

void RegisterTransposed(int64_t height, int64_t width, int64_t inputs, int64_t outputs, int64_t kernel,
                        int64_t stride) {
  const auto axis = [&](int64_t size) {
    return WindowAxis{size, size * stride, kernel, stride, 1, (kernel - stride) / 2};
  };
  const ConvShape shape = {
      {1, height == 1 ? WindowAxis{} : axis(height), axis(width)}, inputs, outputs, 1, true};
  const auto make = [=](Isa isa, Workers& workers) {
    return MakeConv(isa, shape, PackConvWeights(isa, Tensor(3), shape, false, workers), {});
  };
  const int64_t weights = inputs * outputs * kernel * shape.window.height.kernel;
  Register(Format("transposed/{}x{}/{}to{}/k{}s{}", height, width, inputs, outputs, kernel, stride), make,
           weights, weights * height * width);
}

void RegisterOthers() {
  RegisterSignal(508, 256, 512, 5);
  RegisterSignal(100, 192, 768, 3);
  RegisterSignal(2048, 128, 128, 7, 3);
  RegisterSignal(16384, 64, 64, 5, 6);
  RegisterSignal(65536, 32, 32, 3);
  RegisterSignal(65536, 32, 32, 7, 12);
  RegisterSignal(65536, 32, 1, 7);
  RegisterTransposed(1, 256, 256, 128, 16, 8);
  RegisterTransposed(1, 16384, 64, 32, 8, 4);
  RegisterTransposed(28, 28, 512, 256, 2, 2);
  RegisterTransposed(160, 160, 24, 24, 2, 2);
  RegisterTransposed(320, 320, 24, 1, 2, 2);
  RegisterConv("thin", {224, 3, 16, 3, 2});
  RegisterConv("thin", {112, 16, 32});
  RegisterConv("thin", {56, 72, 24});
  RegisterConv("thin", {56, 48, 48});
  RegisterConv("thin", {80, 32, 32, 3});
  RegisterConv("thin", {160, 96, 24, 3});
  RegisterConv("thin", {56, 128, 32, 3});
  RegisterConv("thin", {160, 64, 64, 3});
  RegisterConv("grouped", {56, 128, 128, 3, 1, 32});
  RegisterConv("grouped", {14, 512, 512, 3, 1, 32});
  RegisterConv("grouped", {7, 1024, 1024, 3, 1, 32});
  RegisterConv("depthwise", {160, 48, 48, 3, 1, 48});
  RegisterConv("depthwise", {56, 96, 96, 7, 1, 96});
  RegisterConv("depthwise", {24, 240, 240, 5, 1, 240});
  RegisterConv("depthwise", {14, 200, 200, 3, 1, 200});
  RegisterConv("depthwise", {112, 32, 32, 3, 1, 32});
  RegisterConv("depthwise", {56, 72, 72, 3, 2, 72});
  RegisterConv("depthwise", {14, 480, 480, 5, 1, 480});
  RegisterConv("depthwise", {7, 960, 960, 5, 1, 960});
  RegisterLinear("decoder", 1, 768, 3072);
  RegisterLinear("decoder", 8, 768, 3072);
  RegisterLinear("vit", 197, 768, 3072, /*gelu=*/true);
  RegisterLinear("vit", 197, 3072, 768);
  const Extents shape = {16384, 3};
  RegisterElementwise("add", Opcode::kAdd, shape, shape);
  RegisterElementwise("add-short-row", Opcode::kAdd, shape, {3});
  RegisterElementwise("add-column", Opcode::kAdd, shape, {16384, 1});
  RegisterElementwise("exp", Opcode::kExp, shape, {});
  RegisterElementwise("tanh", Opcode::kTanh, shape, {});
  RegisterElementwise("sigmoid", Opcode::kSigmoid, shape, {});
  RegisterElementwise("gelu", Opcode::kGelu, shape, {});
}

}  // namespace
}  // namespace tensorsan::kernels

int main(int argc, char** argv) {
  tensorsan::kernels::RegisterResNet();
  tensorsan::kernels::RegisterMiniLm();
  tensorsan::kernels::RegisterOthers();
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 2;
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
