#include "session/input_ranges.h"

#include <cmath>

#include "formats/containers.h"
#include "ir/text_syntax.h"
#include "report/table.h"
#include "session/generated_inputs.h"
#include "tensor/convert.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

using Source = InputRange::Source;
using Samples = std::vector<std::vector<Tensor>>;

// The finite elements of one input over all samples.
struct Survey {
  Interval span{kUnlimited, -kUnlimited};
  bool binary = true;
  int64_t rank = 0;

  void Add(const Tensor& tensor) {
    if (!tensor || HoldsStrings(tensor)) return;
    rank = tensor.rank();
    const Tensor wide = Convert(tensor, ElementType::kF64);
    for (const double x : wide.values<double>()) {
      if (std::isfinite(x)) span = Hull(span, Interval::Point(x));
      binary &= x == 0 || x == 1;
    }
  }
  bool empty() const { return span.low > span.high; }
};

// What GenerateInputs would give, which knows the constant that a mode is compared with.
Interval GeneratedValue(const Model& model, size_t input) {
  Survey survey;
  try {
    survey.Add(GenerateInputs(model)[input]);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
  }
  return survey.empty() ? Interval::Point(1) : survey.span;
}

InputRange Implied(const Model& model, size_t input, const Samples& samples) {
  const Port& port = model.inputs[input];
  ElementType element = port.declared.element;
  Survey seen{.rank = port.declared.shape ? port.declared.rank() : 0};
  for (const std::vector<Tensor>& sample : samples) {
    seen.Add(sample[input]);
    if (sample[input]) element = sample[input].element();
  }
  const auto range = [&](const Interval& span, Source source) {
    return InputRange{port.name, element, span.low, span.high, source};
  };
  if (element == ElementType::kString) return range({0, 0}, Source::kFixed);
  if (HoldsStructure(model.inputs, input))
    return range(seen.empty() ? GeneratedValue(model, input) : seen.span, Source::kFixed);
  if (port.default_value) {
    const bool overridden = !seen.empty();
    if (!overridden) seen.Add(port.default_value);
    if (!overridden) return range(seen.empty() ? Interval::Point(0) : seen.span, Source::kDefault);
  }
  if (IsFloat(element)) {
    if (seen.empty()) return range({0, 1}, Source::kAssumed);
    const bool is_mask = seen.binary && seen.span.high == 1 && seen.rank >= 2;
    return is_mask ? range({0, 1}, Source::kMask) : range(seen.span, Source::kSamples);
  }
  const std::optional<int64_t> limit =
      IsInteger(element) ? IndexLimit(*model.graph->arguments()[input]) : std::nullopt;
  if (limit > 1)
    return range({0, std::min(static_cast<double>(*limit - 1), LargestFinite(element))}, Source::kTable);
  if (seen.rank == 0 ||
      (seen.rank == 1 && !limit && element != ElementType::kBool && seen.span != Interval{0, 1})) {
    return range(seen.empty() ? GeneratedValue(model, input) : seen.span, Source::kFixed);
  }
  if (element == ElementType::kBool) return range({0, 1}, Source::kMask);
  if (!seen.empty())
    return seen.binary && seen.span.high == 1 ? range({0, 1}, Source::kMask)
                                              : range(seen.span, Source::kSamples);
  if (limit) return range({0, 0}, Source::kAssumed);
  const bool pixels = BitWidth(element) == 8 && seen.rank >= 3;
  return pixels ? range(Interval::OfType(element), Source::kAssumed) : range({0, 1}, Source::kMask);
}

void ApplyArgument(const Model& model, const std::string& argument, InputRanges& ranges) {
  const auto refuse = [&](const std::string& cause, const std::string& help) {
    throw Error(ErrorKind::kInvalid, Format("--range {} {}", Quoted(argument), cause), help);
  };
  const size_t equals = argument.rfind('=');
  const size_t colon = argument.find(':', equals);
  std::optional<double> low;
  std::optional<double> high;
  if (colon != std::string::npos) {
    low = ParseNumber<double>(argument.substr(equals + 1, colon - equals - 1));
    high = ParseNumber<double>(argument.substr(colon + 1));
  }
  if (!low || !high || !std::isfinite(*low) || !std::isfinite(*high)) {
    refuse("is not a name and two finite numbers", "write it as in --range image=-2.5:2.5");
  }
  if (*low > *high) refuse("is empty", "put the lower end first");
  const auto range = std::ranges::find(ranges, argument.substr(0, equals), &InputRange::name);
  if (range == ranges.end()) {
    refuse(Format("names no input of {}", Printable(model.path)),
           ranges.empty() ? "leave out --range: the model has no inputs"
                          : "choose from " + Join(ranges, ", ", [](const InputRange& known) {
                              return Quoted(known.name);
                            }));
  }
  if (HoldsStructure(model.inputs, range - ranges.begin()))
    refuse("is for the structure of a sequence, a map or an optional", "give a range only for its values");
  if (range->source == Source::kUser)
    refuse("is the second range for that input", "give each input one range");
  if (range->element == ElementType::kString) refuse("is for an input of strings", "leave it out");
  if (range->element != ElementType::kUnknown) {
    const Interval all = Interval::OfType(range->element);
    const bool whole = IsFloat(range->element) || (*low == std::floor(*low) && *high == std::floor(*high));
    if (!whole || !all.Contains(*low) || !all.Contains(*high)) {
      refuse(Format("does not fit an input of type {}", range->element),
             Format("give {} from {} to {}", IsFloat(range->element) ? "numbers" : "whole numbers", all.low,
                    all.high));
    }
  }
  *range = {range->name, range->element, *low, *high, Source::kUser};
}

std::string_view Describe(Source source) {
  switch (source) {
    case Source::kUser:
      return "from --range";
    case Source::kSamples:
      return "as in the samples";
    case Source::kTable:
      return "the rows of the table that it indexes";
    case Source::kMask:
      return "taken for a mask";
    case Source::kDefault:
      return "the model's default, left as it is";
    case Source::kFixed:
      return "taken for a mode or a count, and left as it is";
    case Source::kAssumed:
      return "assumed: set it with --range";
  }
  return {};
}

}  // namespace

InputRanges ResolveRanges(const Model& model, const std::vector<std::string>& range_arguments,
                          const Samples& samples) {
  InputRanges ranges;
  for (size_t i = 0; i < model.inputs.size(); ++i) ranges.push_back(Implied(model, i, samples));
  for (const std::string& argument : range_arguments) ApplyArgument(model, argument, ranges);
  return ranges;
}

std::string RangesAsText(const InputRanges& ranges) {
  TableRows rows;
  for (const InputRange& range : ranges) {
    // An old exporter lists every weight as an input with a default.
    if (range.source == Source::kDefault || range.element == ElementType::kString) continue;
    rows.push_back({range.name,
                    IsFloat(range.element) ? Format("{:.6g} to {:.6g}", range.low, range.high)
                                           : Format("{:.0f} to {:.0f}", range.low, range.high),
                    std::string(Describe(range.source))});
  }
  return FormatTable(rows, "<<<");
}

InputIntervals IntervalsOf(const InputRanges& ranges) {
  InputIntervals intervals(ranges.size());
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (ranges[i].source != Source::kDefault) intervals[i] = Interval{ranges[i].low, ranges[i].high};
  }
  return intervals;
}

}  // namespace tensorsan
