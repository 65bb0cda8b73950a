#include "report/text_report.h"

#include <algorithm>

#include "report/names.h"
#include "tensor/shape.h"

namespace tensorsan {
namespace {

constexpr size_t kListHead = 4;
constexpr size_t kListTail = 3;

// Of a long list, the two ends say the most: where a fault starts, and where it does harm.
template <typename Item, typename Spell>
std::string JoinEnds(std::span<const Item> items, std::string_view separator, Spell spell) {
  if (items.size() <= kListHead + kListTail + 1) return Join(items, separator, spell);
  return Format("{1}{0}... {2} more ...{0}{3}", separator, Join(items.first(kListHead), separator, spell),
                items.size() - kListHead - kListTail, Join(items.last(kListTail), separator, spell));
}

std::string Place(const Finding& finding) {
  std::string text = finding.origin.name;
  if (!finding.origin.op.empty() && finding.message.find(finding.origin.op) == std::string::npos) {
    text += Format(" ({})", finding.origin.op);
  }
  if (finding.index && !finding.index->empty()) text += ", element " + ToString(*finding.index);
  if (finding.count > 0 && finding.total > 1)
    text += Format(" ({} of {} affected)", finding.count, finding.total);
  return text;
}

std::string PlaceOfOther(const Origin& origin) {
  return Format("{} ({}){}{}", origin.name, origin.op, origin.source.empty() ? "" : ", ", origin.source);
}

std::string SpellOperand(const Finding::Operand& operand) {
  return Format("{} = {}", operand.name, operand.value);
}

std::string SpellHop(const Finding::Hop& hop) {
  const std::string& name = hop.op.empty() ? hop.node : hop.op;
  return hop.value.empty() ? name : Format("{} ({})", name, hop.value);
}

std::string HelpLine(std::string_view help, const Palette& palette) {
  return help.empty() ? "" : Format("  {} {}\n", palette.Good("help:"), help);
}

std::string FindingAsText(const Finding& finding, const Palette& palette) {
  const std::string tag = Format("{}[{}]:", Name(finding.severity), Name(finding.kind));
  std::string text =
      Format("{} {}\n", finding.severity == Severity::kError ? palette.Bad(tag) : palette.Notice(tag),
             palette.Bold(Printable(finding.message)));
  for (const auto& [label, value] : DetailsOf(finding)) {
    text += Format("  {} {}\n", palette.Label(Format("{:8}", label)), Printable(value));
  }
  return text + HelpLine(Printable(finding.help), palette);
}

}  // namespace

std::vector<Detail> DetailsOf(const Finding& finding) {
  std::vector<Detail> details = {
      {Name(finding.origin.kind), Place(finding)},
      {"module", finding.origin.scope},
      {"source", finding.origin.source},
      {"other", finding.other ? PlaceOfOther(*finding.other) : ""},
      {"sample", finding.runs > 1 ? Format("{} (one of {} that show it)", finding.sample, finding.runs)
                                  : finding.sample},
      {"operands", JoinEnds(std::span(finding.operands), ", ", SpellOperand)},
      {"cause", finding.cause},
      {"path", JoinEnds(std::span(finding.path), " -> ", SpellHop)},
      {"effect", finding.effect},
      {"reaches", finding.effect.empty() ? JoinEnds(std::span(finding.outputs), ", ", Quoted) : ""}};
  std::erase_if(details, [](const Detail& detail) { return detail.value.empty(); });
  return details;
}

std::string ParagraphsAsText(const std::vector<Finding>& findings, const Palette& palette) {
  std::string text;
  for (const Finding& finding : findings) text += FindingAsText(finding, palette) + "\n";
  return text;
}

std::string TallyAsText(const std::vector<Finding>& findings, size_t suppressed, const Palette& palette) {
  const int64_t errors = std::ranges::count(findings, Severity::kError, &Finding::severity);
  std::string count =
      Format("{}, {}", Counted(errors, "error"), Counted(std::ssize(findings) - errors, "note"));
  if (suppressed > 0) count += Format(", {} suppressed", suppressed);
  return errors > 0 ? palette.Bad(count) : palette.Good(count);
}

std::string FindingsAsText(const std::vector<Finding>& findings, const Palette& palette) {
  return ParagraphsAsText(findings, palette) + TallyAsText(findings, 0, palette) + "\n";
}

std::string ErrorAsText(const Error& error, const Palette& palette) {
  return Format("{} {}\n{}", palette.Bad("error:"), error.message(), HelpLine(error.help(), palette));
}

}  // namespace tensorsan
