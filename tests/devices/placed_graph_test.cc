#include <numeric>

#include "devices/device_backend.h"
#include "devices/helpers.h"
#include "devices/placed_program.h"
#include "ir/text_printer.h"
#include "ir/verifier.h"
#include "ops/evaluator.h"
#include "session/text_model.h"
#include "tensor/cache.h"

namespace tensorsan::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

kernels::Isa BestIsa() { return kernels::AvailableIsas().front(); }

// Each row gets the count of the rows that its replica saw, so the result tells how the batch was shared.
std::string Replicated(const std::string& attributes, const std::string& second = "1") {
  return Format(R"(graph(%x: f32[n, 1], %k: f32[]) {{
    %y = Replicate() {{{0}}} region() captures(%x, %k) {{
      %rows = Shape(%x) {{end = 1}}
      %scaled = Launch() {{device = 0}} region() captures(%x, %k) {{ %s = Mul(%x, %k) return %s }}
      %moved = Transfer(%scaled) {{device = {1}}}
      %sum = Launch() {{device = 1}} region() captures(%moved, %rows) {{
        %count = Cast(%rows) {{to = f32}}
        %s = Add(%moved, %count)
        return %s
      }}
      return %sum
    }}
    return %y }})",
                attributes, second);
}

class PlacedGraphs : public ::testing::Test {
 protected:
  PlacedProgram Bound(const std::string& text) { return {Parse(text), backend_.devices(), BestIsa(), 0, {}}; }

  DeviceBackend backend_{{OneCore(0), OneCore(1, 4096), OneCore(2), OneCore(3)}};
  ThreadPool pool_{1};
  RunContext context_{pool_};
};

TEST_F(PlacedGraphs, ReplicasShareAnyBatchAsTheReferenceDoes) {
  const std::string text = Replicated("replicas = 2, devices = [0, 1, 3, 2], split = [0]");
  const std::string printed = PrintGraph(*Parse(text));
  EXPECT_THAT(printed, HasSubstr("{replicas = 2, devices = [0, 1, 3, 2], split = [0]}"));
  const std::unique_ptr<Graph> graph = Parse(printed.substr(printed.find('\n')));
  EXPECT_EQ(PrintGraph(*graph), printed);
  EXPECT_EQ(Describe(graph->outputs()[0]->type), "float32[n, 1]");

  const PlacedProgram program = Bound(text);
  for (const std::vector<float>& expected :
       std::vector<std::vector<float>>{{}, {1}, {1, 11}, {3, 13, 23, 32, 42}}) {
    std::vector<float> x(expected.size());
    std::iota(x.begin(), x.end(), 0.0F);
    const std::vector<Tensor> inputs = {Tensor::Of({std::ssize(x), 1}, x), Tensor::Scalar(10.0F)};
    const std::vector<Tensor> wanted = {Tensor::Of({std::ssize(x), 1}, expected)};
    EXPECT_TRUE(AreClose(EvaluateGraph(*graph, inputs), wanted));
    EXPECT_TRUE(AreClose(program.Run(inputs, context_), wanted));
  }
}

TEST(Verifier, ChecksDeviceListsAndCopies) {
  const auto refused = [](const std::string& text, const std::string& words) {
    EXPECT_THAT([&] { Verify(*Parse(text)); }, FailsWith(ErrorKind::kInvalid, words));
  };
  refused(Replicated("replicas = 0, devices = [0, 1]"), "at least one replica");
  refused(Replicated("replicas = 2, devices = []"), "0 devices cannot make 2 lists");
  refused(Replicated("replicas = 2, devices = [0, 1, 2]"), "3 devices cannot make 2 lists");
  refused(Replicated("replicas = 2, devices = [0, 1, 2, 1]"), "device 1 is listed twice");
  refused(Replicated("replicas = 1, devices = [0, -1]"), "there is no device -1");
  refused(Replicated("replicas = 2, devices = [0, 1]"), "uses device 1, but each replica lists 1 device");
  refused(Replicated("replicas = 1, devices = [0, 1], split = [2]"), "'split' must list");
  refused(Replicated("replicas = 1, devices = [0, 1], split = [0, 0]"), "'split' must list");
  refused(Replicated("replicas = 1, devices = [0, 1], split = [1]"), "is a scalar");
  refused(Replicated("replicas = 1, devices = [0, 1]", "0"), "from device 0 without a Transfer");
  refused(R"(graph(%x: f32[2]) {
    %y = Launch() {device = 0} region() captures(%x) { %t = Transfer(%x) {device = 1} return %t }
    return %y })",
          "it holds a Transfer");
}

TEST(Rows, AreSharedByStrengthAndNobodyGetsNone) {
  EXPECT_THAT(ShareRows(8, {3, 1}), ElementsAre(6, 2));
  EXPECT_THAT(ShareRows(3, {100, 1, 1}), ElementsAre(1, 1, 1));
  EXPECT_THAT(ShareRows(4, {1, 1, 100}), ElementsAre(1, 1, 2));
  EXPECT_THAT(ShareRows(7, {1, 1, 1}), ElementsAre(2, 3, 2));
}

// The cache's buffer is many times the budget of the device that receives it.
TEST_F(PlacedGraphs, OnlyTheValidPartOfACacheIsCopied) {
  const PlacedProgram program = Bound(R"(graph(%past: f32[2, n, 4], %new: f32[2, 1, 4]) {
    %present = Launch() {device = 0} region() captures(%past, %new) {
      %c = Concat(%past, %new) {axis = 1}
      return %c
    }
    %moved = Transfer(%present) {device = 1}
    return %present, %moved })");
  context_.grow_caches = true;
  Tensor past = CacheBuffer::Start(ElementType::kF32, {2, 0, 4}, 1, 10'000);
  for (int length = 1; length <= 3; ++length) {
    const std::vector<Tensor> results =
        program.Run({past, Tensor::Filled(ElementType::kF32, {2, 1, 4}, length)}, context_);
    EXPECT_EQ(results[0].data(), past.data());
    EXPECT_EQ(results[1].cache(), nullptr);
    EXPECT_TRUE(Identical(results[1], Dense(results[0])));
    EXPECT_EQ(results[1].FloatAt(results[1].size() - 1), length);
    past = results[0];
  }
  const std::vector<Tensor> large = {Tensor::Zeros(ElementType::kF32, {2, 200, 4}),
                                     Tensor::Zeros(ElementType::kF32, {2, 1, 4})};
  EXPECT_THAT([&] { program.Run(large, context_); }, FailsWith(ErrorKind::kLimit, "device 1 needs"));
}

// Products with weights of these sizes, in KiB, one after another.
Model Chain(const std::vector<int64_t>& sizes) {
  std::string text = "graph(%v0: f32[n, 16]) {";
  for (size_t i = 0; i < sizes.size(); ++i) {
    text += Format(R"( %w{0} = Constant f32[{1}, 16, 16] {2}
                       %i{0} = ArgMax(%v{0}) {{axis = 1, keepdims = 0}}
                       %g{0} = Gather(%w{0}, %i{0})
                       %a{0} = Constant i64[1] 1
                       %v{3} = ReduceMax(%g{0}, %a{0}) {{keepdims = 0}})",
                   i, sizes[i], i + 1, i + 1);
  }
  return ModelFromText(text + Format(" return %v{} }}", sizes.size()));
}

std::vector<int64_t> KibReserved(const DeviceBackend& backend) {
  std::vector<int64_t> kib;
  for (const Device* device : backend.devices())
    kib.push_back((device->spec().budget - device->free_bytes()) / 1024);
  return kib;
}

TEST(Placement, WeightsAreSpreadEvenlyAndReturnWithTheProgram) {
  DeviceBackend backend({OneCore(0, 70 << 10), OneCore(1, 70 << 10)});
  std::unique_ptr<Runnable> program = backend.Compile(Chain({20, 20, 20, 20}), BestIsa());
  EXPECT_THAT(KibReserved(backend), ElementsAre(40, 40));
  EXPECT_EQ(backend.placement().clusters.size(), 2);
  EXPECT_EQ(backend.placement().copies.size(), 1);
  EXPECT_THAT([&] { backend.Compile(Chain({20, 20, 20}), BestIsa()); },
              FailsWith(ErrorKind::kLimit, "do not fit"));
  EXPECT_THAT(KibReserved(backend), ElementsAre(40, 40));
  program.reset();
  EXPECT_THAT(KibReserved(backend), ElementsAre(0, 0));
}

TEST(Placement, TightBudgetsArePackedAfterARollback) {
  DeviceBackend backend({OneCore(0, 100 << 10), OneCore(1, 60 << 10)});
  const auto program = backend.Compile(Chain({50, 90}), BestIsa());
  EXPECT_THAT(KibReserved(backend), ElementsAre(90, 50));
  EXPECT_THAT(Join(backend.placement().reasons),
              HasSubstr("rolled back: over 2 devices, each filled to 100%: node 'g1'"));
}

TEST(Placement, AModelInPartsIsReplicatedIfThereAreDevicesEnough) {
  DeviceBackend backend(std::vector(5, OneCore(0, 30 << 10)));
  const auto program = backend.Compile(Chain({20, 20}), BestIsa());
  EXPECT_THAT(backend.placement().replicas, ElementsAre(ElementsAre(0, 1), ElementsAre(2, 3)));
  EXPECT_THAT(KibReserved(backend), ElementsAre(20, 20, 20, 20, 0));
}

TEST(Placement, ADeviceThatCannotStartIsRolledBackAndLeftOut) {
  const DeviceSpec absent{{60'000}, 1, 1 << 20};
  DeviceBackend backend({OneCore(0, 30 << 10), absent});
  const auto program = backend.Compile(Chain({20}), BestIsa());
  EXPECT_THAT(KibReserved(backend), ElementsAre(20, 0));
  EXPECT_THAT(Join(backend.placement().reasons), HasSubstr("rolled back: device 1 cannot start"));
  EXPECT_THAT(
      [&] { DeviceBackend({absent}).Compile(Chain({20}), BestIsa()); },
      FailsWith(ErrorKind::kLimit, "cannot place model.tir: device 0 cannot start on the cores 60000"));
}

// Its two branches are as heavy as `rows` makes them, and its batch is fixed.
Model Fork(int rows) {
  return ModelFromText(Format(R"(graph(%x: f32[{}, 512]) {{
    %u = Constant f32[512, 512] 0.5
    %v = Constant f32[512, 512] 0.25
    %stem = Softmax(%x)
    %turned = Softmax(%stem)
    %left = MatMul(%stem, %u)
    %right = MatMul(%turned, %v)
    %y = Concat(%left, %right) {{axis = 1}}
    return %y }})",
                              rows));
}

TEST(Placement, HeavyBranchesGoSideBySideAndLightOnesDoNot) {
  DeviceBackend heavy({OneCore(0), OneCore(1)});
  const auto program = heavy.Compile(Fork(512), BestIsa());
  std::map<std::string, const Node*> launches;
  for (const Node* node : program->graph().nodes()) {
    if (node->As<Launch>() == nullptr) continue;
    for (const Node* inner : node->region(0).nodes()) launches[inner->origins[0]->name] = node;
  }
  EXPECT_NE(launches["left"]->As<Launch>()->device, launches["right"]->As<Launch>()->device);
  EXPECT_NE(launches["left"], launches["turned"]) << "the other branch would wait for this one";

  DeviceBackend light({OneCore(0), OneCore(1)});
  light.Compile(Fork(1), BestIsa());
  EXPECT_EQ(light.placement().replicas.size(), 2);
  EXPECT_TRUE(light.placement().split_inputs.empty() && light.placement().copies.empty());
}

TEST(Placement, ShapesAreComputedOnTheHost) {
  DeviceBackend backend({OneCore(0)});
  const auto program = backend.Compile(ModelFromText(R"(graph(%x: f32[n]) {
    %found = NonZero(%x)
    %shape = Shape(%found)
    %two = Constant i64[] 2
    %twice = Mul(%shape, %two)
    %y = ConstantOfShape(%twice) {value = f32[1] 7}
    return %y })"),
                                       BestIsa());
  const auto name_of = [](const Node* node) { return node->op().name(); };
  EXPECT_EQ(Join(program->graph().nodes(), " ", name_of), "Launch Shape Constant Mul Launch");
  ThreadPool pool(1);
  RunContext context(pool);
  EXPECT_TRUE(Identical(program->Run({Tensor::Vector<float>({1, 0, 2})}, context)[0],
                        Tensor::Filled(ElementType::kF32, {2, 4}, 7)));
}

}  // namespace
}  // namespace tensorsan::testing
