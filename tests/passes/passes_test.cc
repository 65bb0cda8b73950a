// Runs the cases in cases/PASS.ir. Each starts with "// case: ABOUT", and its graph is followed either by
// "// becomes" and the expected graph, or by "// stays". Origins are compared if the expected graph has any.
#include "passes/passes.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <set>

#include "base/file.h"
#include "base/float_flags.h"
#include "ir/rewriter.h"
#include "ir/text_printer.h"
#include "ir/verifier.h"
#include "ops/elementwise.h"
#include "ops/evaluator.h"
#include "passes/graphs.h"
#include "passes/pipeline.h"

namespace tensorsan::testing {
namespace {

std::vector<std::string> Pieces(std::string_view text, std::string_view separator) {
  std::vector<std::string> pieces;
  for (size_t end = text.find(separator); end != std::string_view::npos; end = text.find(separator)) {
    pieces.emplace_back(text.substr(0, end));
    text.remove_prefix(end + separator.size());
  }
  pieces.emplace_back(text);
  return pieces;
}

// Nothing if the graph fails: a pass must keep that too.
std::vector<Tensor> Results(const Graph& graph, int64_t dynamic) {
  std::mt19937 random(dynamic);
  try {
    return EvaluateGraph(graph, RandomArguments(graph, dynamic, random));
  } catch (const Error&) {
    return {};
  }
}

void RunCase(const Pass& pass, const std::string& before, const std::string& after) {
  const std::unique_ptr<Graph> graph = Parse(before);
  const std::unique_ptr<Graph> original = graph->Clone();
  Verify(*graph);
  pass.run(*graph);
  Verify(*graph);
  const bool has_origins = after.find(" from(") != std::string::npos;
  const PrintOptions options{.origins = has_origins ? OriginDetail::kNames : OriginDetail::kNone};
  EXPECT_EQ(PrintGraph(*graph, options), PrintGraph(*Parse(after), options));
  for (const int64_t dynamic : {0, 1, 3}) {
    EXPECT_TRUE(AreClose(Results(*graph, dynamic), Results(*original, dynamic)))
        << "with sizes of " << dynamic;
  }
}

TEST(Passes, EachHasCasesThatChangeAndTwinsThatStay) {
  std::set<std::string_view> done;
  for (const Pass& pass : Pipeline()) {
    if (!done.insert(pass.name).second) continue;
    const auto file = MappedFile::Open(Format("cases/{}.ir", pass.name));
    const std::vector<std::string> cases = Pieces(file->bytes(), "// case");
    std::set<bool> kinds;
    for (size_t i = 1; i < cases.size(); ++i) {
      SCOPED_TRACE(Format("{}{}", pass.name, Pieces(cases[i], "\n")[0]));
      const std::vector<std::string> graphs = Pieces("//" + cases[i], "// becomes");
      const bool stays = cases[i].find("// stays") != std::string::npos;
      ASSERT_EQ(graphs.size(), stays ? 1 : 2);
      kinds.insert(stays);
      EXPECT_NO_THROW(RunCase(pass, graphs.front(), graphs.back()));
    }
    EXPECT_EQ(kinds.size(), 2) << pass.name;
  }
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator("cases"), {}), done.size());
}

TEST(FoldConstants, LeavesTheFlagsOfTheFaultsThatItMeets) {
  const auto flags_of = [](const char* operand) {
    const auto graph = Parse(Format("graph() {{ %c = Constant f32[] {} %y = Log(%c) return %y }}", operand));
    TakeFaultFlags();
    FoldConstants(*graph);
    return TakeFaultFlags();
  };
  EXPECT_EQ(flags_of("2.0"), 0);
  EXPECT_EQ(flags_of("0.0"), FE_DIVBYZERO);
  EXPECT_EQ(flags_of("-1.0"), FE_INVALID);
}

TEST(Patch, LeavesNoTraceUnlessItIsCommitted) {
  const auto graph = Parse("graph(%x: f32[2]) { %y = Neg(%x) return %y }");
  const std::string before = PrintGraph(*graph);
  {
    Patch patch(*graph, *graph->nodes()[0]);
    patch.Make(Abs{}, {patch.Make(Exp{}, {graph->arguments()[0]})});
    EXPECT_NE(PrintGraph(*graph), before);
  }
  Verify(*graph);
  EXPECT_EQ(PrintGraph(*graph), before);
}

}  // namespace
}  // namespace tensorsan::testing
