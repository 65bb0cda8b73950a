// An input is a letter, which chooses one of kParsers, and a text.

#include <algorithm>
#include <array>

#include "base/byte_count.h"
#include "formats/text.h"
#include "fuzz/harness/harness.h"
#include "ir/text_parser.h"
#include "ops/evaluator.h"
#include "ops/regex.h"
#include "ops/registry.h"
#include "report/source_file.h"
#include "session/input_ranges.h"
#include "session/input_sizes.h"
#include "session/model_text.h"
#include "session/suppressions.h"
#include "tensor/strings.h"

namespace tensorsan::fuzz {
namespace {

std::vector<std::string> Lines(std::string_view text) {
  const std::vector<std::string_view> lines = SplitAt(text, '\n');
  return {lines.begin(), lines.end()};
}

const Model& ModelWithInputs() {
  static const Model model = LoadModel(ScratchFile("inputs.ir", R"(version 1
    graph(%x: f32[batch, 3, ?, ?], %half: f16[batch], %"a=b:c": i64[batch, length], %pixels: u8[1, 2, 2],
          %flags: bool[2], %words: string[length]) { return %x })"));
  return model;
}

void ReadTextIr(std::string_view text) {
  Model model;
  if (LooksLikeTextIr(text) && Accepts([&] { model = LoadModel(ScratchFile("model.ir", text)); }))
    CheckModel(model);
}

void ReadSuppressionFile(std::string_view text) {
  std::vector<Suppression> entries;
  if (!Accepts([&] { entries = ReadSuppressions(ScratchFile("known.supp", text)); })) return;
  CheckReport report;
  for (const FindingKind kind : {FindingKind::kNan, FindingKind::kOverflow}) {
    Finding& finding = report.findings.emplace_back();
    finding.kind = kind;
    finding.origin = {Origin::Kind::kNode, "/head/Div 2", "Div", "net/model.py:42", "head.layers[0]"};
  }
  const size_t unused = Suppress(entries, report).size();
  Check(report.findings.size() + report.suppressed.size() == 2, "each finding is kept or suppressed");
  Check((unused == entries.size()) == report.suppressed.empty(), "an entry is unused unless it matches");
}

// A pattern on the first line, and a subject on each of the others.
void MatchPattern(std::string_view text) {
  const std::vector<std::string> lines = Lines(text);
  Accepts([&] {
    const Regex regex(lines[0]);
    const Regex grouped(Format("(?:{})", lines[0]));
    constexpr size_t kMostCharacters = 32;  // A pattern may take 100,000 steps for each.
    for (size_t i = 1; i < std::min<size_t>(lines.size(), 4); ++i) {
      const std::string subject = lines[i].substr(0, kMostCharacters);
      Check(regex.MatchesAll(subject) == grouped.MatchesAll(subject), "a group changes no match");
    }
  });
}

void ReadRanges(std::string_view text) {
  Accepts([&] {
    const InputRanges ranges = ResolveRanges(ModelWithInputs(), Lines(text), {});
    for (const InputRange& range : ranges) Check(range.low <= range.high, "a range is not empty");
    RangesAsText(ranges);
  });
}

void ReadSizes(std::string_view text) {
  Accepts([&] {
    for (const Port& input : InputsWithSizes(ModelWithInputs(), ParseSizeSettings(Lines(text)))) {
      Check(std::ranges::all_of(input.declared.dims(), &Dim::IsNonNegative), "no size is negative");
    }
  });
}

void ReadByteCount(std::string_view text) {
  Check(ParseByteCount(text).value_or(1) > 0, "a limit is positive");
}

void ReadSourceLine(std::string_view text) {
  const SourceLine source = ParseSourceLine(text);
  Check(text.starts_with(source.path) && source.line >= 0, "a source is a path and a line");
}

// What a Cast reads from a string.
void ReadNumber(std::string_view text) {
  const std::vector<Tensor> strings = {MakeStrings({}, std::vector{text})};
  for (const ElementType to : {ElementType::kF16, ElementType::kF64, ElementType::kI8, ElementType::kU64}) {
    Accepts([&] { EvaluateOp(MakeOp("CastFromString", {{"to", static_cast<int64_t>(to)}}), strings, 1); });
  }
}

constexpr auto kParsers = std::to_array<std::pair<char, void (*)(std::string_view)>>({
    {'b', ReadByteCount},
    {'d', ReadSizes},
    {'i', ReadTextIr},
    {'l', ReadSourceLine},
    {'n', ReadNumber},
    {'p', MatchPattern},
    {'r', ReadRanges},
    {'s', ReadSuppressionFile},
});

}  // namespace
}  // namespace tensorsan::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tensorsan::fuzz;
  for (const auto& [letter, parse] : kParsers) {
    if (size > 0 && static_cast<char>(data[0]) == letter) parse(AsText(data, size).substr(1));
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  return tensorsan::fuzz::MutateText(data, size, max_size, seed);
}
