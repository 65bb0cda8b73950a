#include <gmock/gmock.h>

#include <cmath>

#include "report/json_report.h"
#include "report/profile_report.h"
#include "report/table.h"
#include "report/tensor_summary.h"
#include "report/text_report.h"
#include "report/timing_report.h"

namespace tensorsan {
namespace {

using testing::HasSubstr;
using testing::Not;

Finding Example() {
  return {.origin = {Origin::Kind::kNode, "/pool/Div", "Div", "model.py:42", "encoder.pool"},
          .message = "Div gives NaN",
          .index = {{1, 0}},
          .value = NAN,
          .count = 3,
          .total = 6,
          .operands = {{"total", "0"}, {"count", "0"}},
          .path = {{"a", "Gemm", "nan"}, {"b", "Softmax", "nan"}},
          .outputs = {"scores"},
          .effect = "output 'scores' holds NaN",
          .help = "keep the divisor from zero"};
}

TEST(TextReport, ReadsLikeACompilerError) {
  const Finding note{.kind = FindingKind::kInf,
                     .severity = Severity::kNote,
                     .origin = {Origin::Kind::kWeight, "mask"},
                     .message = "it is infinite"};
  EXPECT_EQ(FindingsAsText({Example(), note}), R"(error[nan]: Div gives NaN
  node     /pool/Div, element [1, 0] (3 of 6 affected)
  module   encoder.pool
  source   model.py:42
  operands total = 0, count = 0
  path     Gemm (nan) -> Softmax (nan)
  effect   output 'scores' holds NaN
  help: keep the divisor from zero

note[inf]: it is infinite
  weight   mask

1 error, 1 note
)");
  EXPECT_EQ(FindingsAsText({}), "0 errors, 0 notes\n");
  EXPECT_EQ(ErrorAsText({ErrorKind::kInvalid, "cause", "remedy"}), "error: cause\n  help: remedy\n");
}

TEST(TextReport, KeepsBothEndsOfALongPath) {
  Finding finding = Example();
  finding.path.clear();
  for (int i = 0; i < 1000; ++i) finding.path.push_back({"n", Format("Op{}", i)});
  EXPECT_THAT(FindingsAsText({finding}),
              HasSubstr("Op0 -> Op1 -> Op2 -> Op3 -> ... 993 more ... -> Op997 -> Op998 -> Op999\n"));
}

TEST(Reports, KeepNamesFromAFileHarmless) {
  const std::string name = "\x1b[2J\n\"\xff\xc3\xa9";
  const Finding finding{.origin = {Origin::Kind::kNode, name, name, name, name},
                        .operands = {{name, name}},
                        .path = {{name, name, name}},
                        .outputs = {name}};
  EXPECT_THAT(FindingsAsText({finding}), Not(testing::AnyOf(HasSubstr("\x1b"), HasSubstr("\xff"))));
  EXPECT_THAT(FindingsAsText({finding}, {.colour = true}), HasSubstr("\x1b[1;31merror[nan]:\x1b[0m"));
  EXPECT_THAT(FindingsAsJson({finding}), HasSubstr(R"("node": "\u001b[2J\n\"\ufffd\u00e9")"));
  EXPECT_EQ(FormatTable({{"\x1b", "1"}, {"é", "100"}}, "<>", ""), "\\x1b    1\né     100\n");
}

TEST(JsonReport, SpellsEachKindOfValue) {
  const std::tuple<FindingKind, std::optional<double>, std::string> cases[] = {
      {FindingKind::kNan, NAN, R"("nan")"},
      {FindingKind::kInf, -INFINITY, R"("-inf")"},
      {FindingKind::kInf, 2.5, "2.5"},
      {FindingKind::kOutOfBounds, -7, "-7"},
      {FindingKind::kShape, std::nullopt, "null"},
  };
  for (const auto& [kind, value, text] : cases) {
    EXPECT_THAT(FindingsAsJson({{.kind = kind, .value = value}}), HasSubstr("\"value\": " + text + ",\n"));
  }
  EXPECT_EQ(FindingsAsJson({}), "{\n  \"version\": 1,\n  \"findings\": []\n}\n");
}

TEST(ProfileReport, AddsUpStepsAndKernels) {
  const auto node = [](const char* name) { return std::make_shared<const Origin>(Origin{.name = name}); };
  const StepTime trip{"gemm", "MatMul", {node("fc"), node("relu")}, 1e8, 2e-3};
  const Profile profile = {
      {"reference", "TopK", {node("best")}, 0, 1e-3}, trip, trip, {"copy", "Pad", {}, 0, 0}};
  EXPECT_EQ(ProfileAsText(profile, 2e11), R"(by step
     ms  share  GFLOP/s  of peak  calls  kernel             op      node
  1.000  20.0%        -        -      1  reference          TopK    best
  4.000  80.0%     50.0      25%      2  gemm               MatMul  fc +1
  0.000   0.0%        -        -      1  (each under 0.1%)

by kernel
     ms   share  GFLOP/s  of peak  calls  kernel
  4.000   80.0%     50.0      25%      2  gemm
  1.000   20.0%        -        -      1  reference (TopK)
  0.000    0.0%        -        -      1  copy
  5.000  100.0%     40.0      20%      4  total
)");
}

TEST(ProfileReport, CountsOverlappingTimeOnce) {
  const Profile profile = {{"gemm", "MatMul", {}, 1e8, 2e-3, 1e-3, 0},
                           {"gemm", "MatMul", {}, 2e8, 2e-3, 2e-3, 1}};
  EXPECT_THAT(ProfileAsText(profile, 2e11),
              HasSubstr("3.000   75.0%    100.0      50%      2  total, side by side\n"));
}

TEST(ProfileReport, TracesEachStepOnItsWorker) {
  const auto node = std::make_shared<const Origin>(Origin{.name = "a\"b"});
  const StepTime step{.kernel = "gemm",
                      .op = "MatMul",
                      .origins = {node},
                      .flops = 1e9,
                      .seconds = 0.5,
                      .start = 0.25,
                      .worker = 3};
  EXPECT_THAT(ProfileAsTrace({step}, 8e9),
              HasSubstr(R"({"ph":"X","name":"gemm","pid":1,"tid":3,"ts":250000.0,"dur":500000.0,"args":)"
                        R"({"op":"MatMul","nodes":["a\"b"],"gflops":2.0,"share_of_peak":0.25}})"));
}

TEST(TimingReport, ComparesNewSamplesWithRepeatedOnes) {
  const Timing timing{.load_ms = 7, .series = {{"a", 100, {1, 1}}, {"b", 3, {1, 3}}, {"c", 9, {8, 8}}}};
  EXPECT_THAT(TimingAsText(timing), HasSubstr("a new sample takes 1.200 times"));
  EXPECT_THAT(TimingAsJson(timing), HasSubstr(R"("median_ms":2.0,"min_ms":1.0,"max_ms":8.0,"load_ms":7.0,)"
                                              R"("first_run_ms":100.0,"first_result_ms":107.0,)"));
}

TEST(TensorSummary, ListsFewElementsAndMeasuresMany) {
  std::vector<float> many(2000, 2);
  many[5] = NAN;
  many[1500] = -INFINITY;
  many[1999] = 2000;
  const std::tuple<Tensor, std::string, bool> cases[] = {
      {Tensor::Vector<float>({1.0F / 3, NAN}), "0.33333, nan", false},
      {Tensor::Vector(many), "min 2, max 2000, mean 3, 1 NaN, 1 infinite", false},
      {Tensor::Filled(ElementType::kF16, {9}, NAN), "9 NaN", false},
      {Tensor::Filled(ElementType::kF64, {9}, 1e308), "min 1e+308, max 1e+308, mean 1e+308", true},
      {Tensor::Filled(ElementType::kBool, {10}, 1), "10 true, 0 false", true},
      {Tensor::Scalar(INT64_MAX), "9223372036854775807", true},
      {Tensor::Zeros(ElementType::kF32, {0, 3}), "empty", true},
  };
  for (const auto& [tensor, text, finite] : cases)
    EXPECT_THAT(Summarize(tensor), testing::FieldsAre(text, finite));
}

}  // namespace
}  // namespace tensorsan
