#include "session/rare_faults.h"

#include <gtest/gtest.h>

#include <iostream>
#include <sstream>

#include "session/fuzz.h"
#include "session/fuzz_random.h"
#include "session/text_model.h"

namespace tensorsan::testing {
namespace {

constexpr int64_t kRuns = 1000;

std::string ConstantOf(const std::string& operand, FuzzRandom& random) {
  const size_t colon = operand.find(':');
  if (colon == std::string::npos) return Format("f32[] {:e}", std::stod(operand));
  int64_t count = 1;
  std::istringstream sizes(operand.substr(0, colon));
  for (std::string size; std::getline(sizes, size, ',');) count *= std::stoll(size);
  const double reach = std::stod(operand.substr(colon + 1));
  std::vector<std::string> values;
  for (int64_t i = 0; i < count; ++i) values.push_back(Format("{:.4e}", reach * (2 * random.Fraction() - 1)));
  return Format("f32[{}] [{}]", operand.substr(0, colon), Join(values));
}

Model ModelOf(const RareFault& fault) {
  FuzzRandom random(1);
  std::string body = fault.body;
  std::string constants;
  for (size_t start = body.find('<'); start != std::string::npos; start = body.find('<')) {
    const size_t length = body.find('>') - start;
    const std::string name = Format("%constant{}", start);
    constants += Format("{} = Constant {}\n", name, ConstantOf(body.substr(start + 1, length - 1), random));
    body.replace(start, length + 1, name);
  }
  return ModelFromText(Format("graph({}) {{ {}{} }}", fault.arguments, constants, body));
}

// The number of the first case that shows the fault, or 0.
int64_t RunsToFind(const Session& session, const RareFault& fault, const FuzzOptions& options) {
  struct Found {
    int64_t number;
  };
  const InputRanges ranges = ResolveRanges(session.model(), fault.ranges, {});
  try {
    Fuzz(session, {}, ranges, {.as = fault.as}, options,
         [&](int64_t number, const std::string&, const std::vector<Tensor>& inputs, const Outcome& outcome) {
           for (size_t i = 0; i < inputs.size(); ++i) {
             for (int64_t k = 0; k < inputs[i].size(); ++k)
               ASSERT_TRUE((Interval{ranges[i].low, ranges[i].high}).Contains(inputs[i].FloatAt(k)))
                   << fault.name;
           }
           for (const Finding& finding : outcome.findings) {
             if (finding.severity == Severity::kError && finding.origin.name == "fault") throw Found{number};
           }
         });
  } catch (const Found& found) {
    return found.number;
  }
  return 0;
}

// Prints the runs that each search took, and gives the share that found their fault.
double ShareFound(FuzzOptions options, uint64_t seeds) {
  const std::vector<RareFault> faults = RareFaults();
  std::vector<int64_t> found;
  for (const RareFault& fault : faults) {
    const Session session(ModelOf(fault), {.threads = 1});
    std::cout << Format("{:36}", fault.name);
    for (options.seed = 0; options.seed < seeds; ++options.seed) {
      const int64_t runs = RunsToFind(session, fault, options);
      std::cout << Format("{:>6}", runs > 0 ? std::to_string(runs) : "-");
      if (runs > 0) found.push_back(runs);
    }
    std::cout << "\n";
  }
  std::ranges::sort(found);
  std::cout << Format("found {} of {}, after a median of {} runs\n", found.size(), faults.size() * seeds,
                      found.empty() ? 0 : found[found.size() / 2]);
  return static_cast<double>(found.size()) / static_cast<double>(faults.size() * seeds);
}

TEST(RareFaults, GuidedSearchFindsNineInTen) { EXPECT_GE(ShareFound({.runs = kRuns}, 2), 0.9); }

TEST(RareFaults, RandomSearchFindsFew) { EXPECT_LE(ShareFound({.runs = kRuns, .steer = false}, 1), 0.1); }

// The figures of docs/fuzz.md.
TEST(RareFaults, DISABLED_Compare) {
  constexpr uint64_t kSeeds = 10;
  const double random = ShareFound({.runs = kRuns, .steer = false}, kSeeds);
  const double steered = ShareFound({.runs = kRuns, .climb = false}, kSeeds);
  EXPECT_GT(steered, random);
  EXPECT_GT(ShareFound({.runs = kRuns}, kSeeds), steered);
}

}  // namespace
}  // namespace tensorsan::testing
