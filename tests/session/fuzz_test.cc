#include "session/fuzz.h"

#include <gmock/gmock.h>

#include <set>

#include "session/model_text.h"
#include "session/text_model.h"

namespace tensorsan::testing {
namespace {

using enum ElementType;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Source = InputRange::Source;

struct Search {
  std::vector<std::string> ranges;
  CheckOptions check;
  FuzzOptions options{.runs = 200};
  std::vector<std::vector<Tensor>> samples;

  // The nodes that have an error in some case.
  std::set<std::string> Errors(const Session& session) const {
    std::set<std::string> nodes;
    int64_t runs = 0;
    Fuzz(session, samples, ResolveRanges(session.model(), ranges, samples), check, options,
         [&](int64_t number, const std::string&, const std::vector<Tensor>&, const Outcome& outcome) {
           EXPECT_EQ(number, ++runs);
           for (const Finding& finding : outcome.findings) {
             if (finding.severity == Severity::kError) nodes.insert(finding.origin.name);
           }
         });
    EXPECT_EQ(runs, options.runs);
    return nodes;
  }
};

Session Open(const std::string& text) { return Session(ModelFromText(text), {.threads = 1}); }

constexpr const char* kEncoder =
    R"(graph(%ids: i64[batch, length], %mask: i64[batch, length], %x: f32[batch, 3], %rate: i64[]) {
  %table = Constant f32[50, 2] 1.0
  %rows = Gather(%table, %ids)
  %kept = Cast(%mask) {to = f32}
  %usual = Constant i64[] 16000
  %mode = Equal(%rate, %usual)
  %y = Relu(%x)
  return %rows, %kept, %mode, %y
})";

TEST(InputRanges, ComeFromTheUserTheGraphAndTheSamples) {
  const Model model = ModelFromText(kEncoder);
  const auto is = [](double low, double high, Source source) {
    return ::testing::FieldsAre(::testing::_, ::testing::_, low, high, source);
  };
  EXPECT_THAT(ResolveRanges(model, {}, {}),
              ElementsAre(is(0, 49, Source::kTable), is(0, 1, Source::kMask), is(0, 1, Source::kAssumed),
                          is(16000, 16000, Source::kFixed)));
  const Tensor ones = Tensor::Filled(kI64, {1, 2}, 1);
  const std::vector<Tensor> sample = {ones, ones, Tensor::Of<float>({1, 3}, {-2, NAN, 5}),
                                      Tensor::Scalar<int64_t>(8000)};
  const InputRanges ranges = ResolveRanges(model, {"ids=3:7"}, {sample});
  EXPECT_THAT(ranges, ElementsAre(is(3, 7, Source::kUser), is(0, 1, Source::kMask),
                                  is(-2, 5, Source::kSamples), is(8000, 8000, Source::kFixed)));
  EXPECT_THAT(RangesAsText(ranges), ::testing::ContainsRegex("x +-2 to 5 +as in the samples"));
}

TEST(InputRanges, RefuseBadArguments) {
  const Model model = ModelFromText(kEncoder);
  const std::pair<std::vector<std::string>, const char*> cases[] = {
      {{"x"}, "two finite numbers"},       {{"x=1"}, "two finite numbers"},
      {{"x=nan:1"}, "two finite numbers"}, {{"x=2:1"}, "is empty"},
      {{"z=0:1"}, "names no input"},       {{"ids=0:1.5"}, "does not fit"},
      {{"x=0:1e39"}, "does not fit"},      {{"x=0:1", "x=0:2"}, "second range"}};
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { ResolveRanges(model, entry.first, {}); },
                ::testing::ThrowsMessage<Error>(HasSubstr(entry.second)));
  }
}

TEST(Fuzz, IsSeededAndStaysWithinRangesAndFixedSizes) {
  const Session session = Open(kEncoder);
  const InputRanges ranges = ResolveRanges(session.model(), {"x=-4:-0.5"}, {});
  std::set<int64_t> lengths;
  const auto transcript = [&](uint64_t seed) {
    std::string all;
    Fuzz(session, {}, ranges, {}, {.runs = 200, .seed = seed, .dims = {{"batch", 2}}},
         [&](int64_t, const std::string& description, const std::vector<Tensor>& inputs,
             const Outcome& outcome) {
           EXPECT_THAT(outcome.findings, IsEmpty()) << description;
           EXPECT_EQ(inputs[0].shape(), inputs[1].shape());
           EXPECT_EQ(inputs[0].shape()[0], 2);
           lengths.insert(inputs[0].shape()[1]);
           for (size_t i = 0; i < inputs.size(); ++i) {
             all += inputs[i].bytes();
             for (int64_t k = 0; k < inputs[i].size(); ++k) {
               ASSERT_TRUE((Interval{ranges[i].low, ranges[i].high}).Contains(inputs[i].FloatAt(k)))
                   << description;
             }
           }
         });
    return all;
  };
  const std::string first = transcript(1);
  EXPECT_TRUE(first == transcript(1));
  EXPECT_FALSE(first == transcript(2));
  EXPECT_THAT(lengths, ::testing::IsSupersetOf({0, 1, 7}));
  EXPECT_GT(*lengths.rbegin(), 512);
}

TEST(Fuzz, TellsAFaultOfShapeFromSizesThatTheModelCannotTake) {
  const std::string positions =
      "%table = Constant f32[256] 1.0 %zero = Constant i64[1] 0 %n = Shape(%x) {start = 1} ";
  const std::pair<std::string, std::set<std::string>> cases[] = {
      {"(%x: f32[batch, 2, 3]) { %to = Constant i64[2] [1, 6] %y = Reshape(%x, %to)", {"y"}},
      {"(%x: f32[1, length]) { " + positions + "%p = Slice(%table, %zero, %n) %y = Add(%x, %p)", {"y"}},
      {"(%x: f32[1, length]) { " + positions +
           "%a = Squeeze(%zero) %b = Squeeze(%n) %one = Constant i64[] 1 %i = Range(%a, %b, %one) %y = "
           "Gather(%table, %i)",
       {"y"}},
      {"(%x: f32[1, 1, length]) { %w = Constant f32[1, 1, 9] 1.0 %y = Conv(%x, %w)", {}},
      {"(%x: f32[1, a], %z: f32[1, b]) { %y = Add(%x, %z)", {}},
      {"(%x: f32[1, length]) { %to = Constant i64[2] [-1, 4] %y = Reshape(%x, %to)", {}},
      {"(%x: f32[1, length]) { %i = Constant i64[] 2 %y = Gather(%x, %i) {axis = 1}", {}},
  };
  for (const auto& [text, errors] : cases)
    EXPECT_EQ(Search().Errors(Open("graph" + text + " return %y }")), errors) << text;
}

// Only inputs that follow most of the weights' signs reach 3/4 of the largest sum.
std::string SignedSum(double weight, const std::string& rest) {
  std::vector<std::string> weights;
  for (int i = 0; i < 48; ++i)
    weights.push_back(Format("{:e}", (0x9e3779b97f4a7c15 >> i & 1) != 0 ? weight : -weight));
  return "graph(%x: f32[1, 48]) { %w = Constant f32[48, 1] [" + Join(weights) + "] %sum = MatMul(%x, %w) " +
         rest + " return %y }";
}

TEST(Fuzz, SteeringFindsWhatSamplingMisses) {
  const struct {
    std::string text;
    ElementType as;
    const char* node;
  } cases[] = {
      {SignedSum(65504.0 / 36, "%y = Neg(%sum)"), kF16, "sum"},
      {SignedSum(3.4e38 / 36, "%y = Neg(%sum)"), kUnknown, "sum"},
      {SignedSum(1, "%c = Constant f32[] 36.0 %d = Sub(%c, %sum) %y = Log(%d)"), kUnknown, "y"},
  };
  for (const auto& [text, as, node] : cases) {
    const Session session = Open(text);
    for (uint64_t seed = 0; seed < 5; ++seed) {
      Search search{{"x=-1:1"}, {.as = as}, {.runs = 1000, .seed = seed}};
      EXPECT_THAT(search.Errors(session), ElementsAre(node)) << text << seed;
      search.options.steer = false;
      EXPECT_THAT(search.Errors(session), IsEmpty()) << text << seed;
    }
  }
}

TEST(Fuzz, FindsTheEmptyTextThatBreaksTheExample) {
  const Session session(LoadModel("../../examples/text_classifier/model.onnx"), {.threads = 1});
  const Search search{.options = {.runs = 24}, .samples = {{Tensor::Of<int64_t>({1, 4}, {5, 9, 2, 77})}}};
  EXPECT_THAT(search.Errors(session), ElementsAre(::testing::ContainsRegex("[Dd]iv")));
}

}  // namespace
}  // namespace tensorsan::testing
