#include "report/html_report.h"

#include <algorithm>
#include <unordered_map>

#include "report/headroom_report.h"
#include "report/html_graph.h"
#include "report/html_plots.h"
#include "report/html_style.h"
#include "report/html_text.h"
#include "report/loss_scale_report.h"
#include "report/names.h"
#include "report/source_file.h"
#include "report/text_report.h"

namespace tensorsan {
namespace {

// These keep the page of a huge model small enough to open.
constexpr size_t kMostIllustrated = 100;
constexpr size_t kMostUnfolded = 10;
constexpr size_t kHistogramsShown = 8;
constexpr size_t kMostHistograms = 200;
constexpr size_t kRowsShown = 10;
constexpr size_t kMostRows = 2000;

constexpr std::string_view kHead =
    R"(<!DOCTYPE html><html lang="en"><head><meta charset="utf-8">)"
    R"(<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">)"
    R"(<meta name="viewport" content="width=device-width, initial-scale=1">)";

std::string Section(std::string_view title, std::string_view caption, std::string_view body) {
  return Format("<section><h2>{}</h2><p>{}</p>{}</section>\n", Escaped(title), Escaped(caption), body);
}

std::string Folded(size_t count, size_t left_out, std::string_view body) {
  if (count == 0) return {};
  return Format("<details><summary>{} more{}</summary>{}</details>", count,
                left_out > 0 ? Format(", without the last {}", left_out) : "", body);
}

std::string Scrolling(std::string_view body) { return Format(R"(<div class="scroll">{}</div>)", body); }

std::string TableAsHtml(const HtmlPage::Table& table, std::string_view caption = {}) {
  if (table.rows.size() < 2) return {};
  const auto row = [&](size_t number) {
    std::string html;
    for (size_t i = 0; i < table.rows[number].size(); ++i) {
      const bool is_number = i < table.alignment.size() && table.alignment[i] == '>';
      html += Format("<{0}{1}>{2}</{0}>", number == 0 ? "th" : "td", is_number ? R"( class="number")" : "",
                     Escaped(table.rows[number][i]));
    }
    return Format("<tr>{}</tr>\n", html);
  };
  const auto part = [&](size_t begin, size_t end) {
    std::string html = row(0);
    for (size_t number = begin; number < end; ++number) html += row(number + 1);
    return Scrolling(Format("<table>{}</table>", html));
  };
  const size_t count = table.rows.size() - 1;
  const size_t shown = std::min(count, kRowsShown);
  const size_t kept = std::min(count, kMostRows);
  return Section(table.title, caption,
                 part(0, shown) + Folded(count - shown, count - kept, part(shown, kept)));
}

std::string RangesAsHtml(const std::vector<SearchedRange>& ranges) {
  HtmlPage::Table table{"Input ranges", {{"input", "from", "to"}}, "<>>"};
  for (const auto& [input, low, high] : ranges)
    table.rows.push_back({input, Format("{:.7g}", low), Format("{:.7g}", high)});
  return TableAsHtml(table, "The search covers only these values.");
}

std::string ProofAsHtml(const Proof& proof) {
  HtmlPage::Table open{"Proof", {{"from", "to", "why it is open", "op", "name", "source"}}, ">>"};
  for (const NodeProof& node : proof.nodes) {
    if (node.verdict != Verdict::kOpen) continue;
    open.rows.push_back({Format("{:.5g}", node.bounds.low), Format("{:.5g}", node.bounds.high), node.reason,
                         node.origin->op, node.origin->name, node.origin->source});
  }
  const std::string caption = Format(
      "For all inputs within the ranges: {} proved, {} proved if the open nodes before them hold, {} open. "
      "This holds for inputs that are not empty, and sums of up to {} terms along open sizes.",
      proof.Count(Verdict::kProved), proof.Count(Verdict::kConditional), proof.Count(Verdict::kOpen),
      kMostOpenTerms);
  return open.rows.size() > 1 ? TableAsHtml(open, caption) : Section(open.title, caption, "");
}

std::string ExcerptAsHtml(const Origin& origin, const std::string& model_path) {
  const SourceLine source = ParseSourceLine(origin.source);
  const Excerpt excerpt = ReadExcerpt(source, model_path);
  std::string html;
  int64_t number = excerpt.first_line;
  for (const std::string& line : excerpt.lines) {
    const std::string spaced =
        Join(line, "", [](char letter) { return letter == '\t' ? "    " : std::string(1, letter); });
    html +=
        Format("<{0}><i>{1}</i>{2}</{0}>", number == source.line ? "mark" : "span", number, Escaped(spaced));
    ++number;
  }
  return html.empty() ? "" : Format("<pre>{}</pre>", html);
}

bool IsStored(const Layer& layer) {
  return layer.origin->kind == Origin::Kind::kWeight || layer.origin->op == Constant::kInfo.name;
}

class PageWriter {
 public:
  PageWriter(const Model& model, const HtmlPage& page)
      : model_(model), page_(page), sketch_(model, page.survey) {}

  std::string Write() const {
    const CheckReport& report = page_.report;
    std::string body = Header() + Ranges(/*stored=*/false);
    for (size_t i = 0; i < report.findings.size(); ++i) body += Card(report.findings[i], i + 1, "");
    size_t number = report.findings.size();
    for (const auto& [finding, entry, reason] : report.suppressed) {
      body += Card(finding, ++number, reason.empty() ? entry : Format("{}: {}", entry, reason));
    }
    body += TableAsHtml({"Headroom", HeadroomRows(report.headroom, SIZE_MAX), ">>"},
                        "How many times larger each result could be and still fit its type.");
    if (report.loss_scales) body += TableAsHtml({"Loss scales", LossScaleRows(*report.loss_scales), "<<"});
    body += RangesAsHtml(report.ranges);
    if (report.proof) body += ProofAsHtml(*report.proof);
    for (const HtmlPage::Table& table : page_.tables) body += TableAsHtml(table);
    body += Histograms() + Ranges(/*stored=*/true);
    return Format("{}\n<title>tensorsan {}</title><style>{}</style></head>\n<body>{}</body></html>\n", kHead,
                  Escaped(page_.title), kHtmlStyle, body);
  }

 private:
  std::string Header() const {
    const CheckReport& report = page_.report;
    const bool failed = std::ranges::count(report.findings, Severity::kError, &Finding::severity) > 0;
    std::vector<std::string> facts = page_.facts;
    facts.push_back(model_.format);
    if (!model_.producer.empty()) facts.push_back(model_.producer);
    return Format(
        R"(<header><div><h1><span>tensorsan</span> {}</h1><p>{}</p></div><div class="pill {}">{}</div></header>)"
        "\n",
        Escaped(page_.title), Join(facts, " &middot; ", Escaped),
        failed            ? "error"
        : report.runs > 0 ? "good"
                          : "muted",
        report.runs > 0 ? TallyAsText(report.findings, report.suppressed.size()) : "not run");
  }

  // `suppression` is empty for a finding that counts.
  std::string Card(const Finding& finding, size_t number, const std::string& suppression) const {
    std::string details;
    for (const auto& [label, value] : DetailsOf(finding)) {
      details += Format("<dt>{}</dt><dd>{}</dd>", label, Escaped(value));
    }
    if (!finding.help.empty())
      details += Format(R"(<dt class="help">help</dt><dd>{}</dd>)", Escaped(finding.help));
    if (!suppression.empty()) details += Format("<dt>suppressed</dt><dd>{}</dd>", Escaped(suppression));
    const bool is_open =
        suppression.empty() && number <= kMostUnfolded && finding.severity == Severity::kError;
    return Format(
        R"(<details class="finding {}" id="finding-{}"{}><summary><span class="pill">{} &middot; {}[{}]</span> )"
        "{}</summary><dl>{}</dl>{}</details>\n",
        suppression.empty() ? Name(finding.severity) : "muted", number, is_open ? " open" : "", number,
        suppression.empty() ? Name(finding.severity) : "suppressed", Name(finding.kind),
        Escaped(finding.message), details, number <= kMostIllustrated ? Illustration(finding) : "");
  }

  std::string Illustration(const Finding& finding) const {
    // The survey tells nothing of a finding from another sample.
    const bool is_surveyed = finding.sample == page_.survey.sample;
    const Layer* layer = is_surveyed ? sketch_.LayerOf(finding.origin) : nullptr;
    return Format(R"(<div class="evidence">{}{}</div>{})", ExcerptAsHtml(finding.origin, model_.path),
                  layer != nullptr ? Figure(*layer) : "", Scrolling(sketch_.Around(finding, is_surveyed)));
  }

  std::string Figure(const Layer& layer) const {
    return Format(R"(<figure><figcaption><b title="{}">{}</b>{}, {}</figcaption>{}</figure>)"
                  "\n",
                  Escaped(layer.origin->name), EscapedTail(layer.origin->name, 32), Escaped(layer.type),
                  Synopsis(layer), Histogram(layer, page_.limits));
  }

  std::string Ranges(bool stored) const {
    const std::vector<Finding>& findings = page_.report.findings;
    std::unordered_map<const Layer*, size_t> places;
    for (size_t i = 0; i < findings.size(); ++i) places.try_emplace(sketch_.LayerOf(findings[i].origin), i);
    std::vector<PlottedLayer> layers;
    for (const Layer& layer : page_.survey.layers()) {
      if (IsStored(layer) != stored) continue;
      const auto place = places.find(&layer);
      layers.push_back(place == places.end()
                           ? PlottedLayer{&layer}
                           : PlottedLayer{&layer, place->second + 1, findings[place->second].severity});
    }
    const std::string plot = layers.empty() ? "" : Scrolling(RangePlot(layers, page_.limits));
    if (stored)
      return layers.empty()
                 ? ""
                 : Section("Weights and constants",
                           "The magnitudes of what the file stores, drawn as the layers are.", plot);
    if (layers.empty() && page_.survey.stop.empty()) return {};
    std::string caption = Format(
        "{}, in the model's own types. A line spans all magnitudes and a bar the middle 80%. A dot marks NaN "
        "or infinity.",
        Counted(std::ssize(layers), "float tensor"));
    if (!page_.survey.sample.empty()) caption += Format(" Measured on {}.", page_.survey.sample);
    if (!page_.survey.stop.empty()) caption += Format(" The run stopped early: {}.", page_.survey.stop);
    return Section(Format("Each layer's range against {}", ShortName(page_.limits)), caption, plot);
  }

  std::string Histograms() const {
    std::vector<const Layer*> layers;
    for (const Layer& layer : page_.survey.layers()) {
      if (!IsStored(layer) && !layer.bins.empty()) layers.push_back(&layer);
    }
    if (layers.empty()) return {};
    std::ranges::stable_sort(layers, std::greater(), &Layer::peak);
    const auto gallery = [&](size_t begin, size_t end) {
      std::string html;
      for (size_t i = begin; i < end; ++i) html += Figure(*layers[i]);
      return Format(R"(<div class="gallery">{}</div>)", html);
    };
    const size_t shown = std::min(layers.size(), kHistogramsShown);
    const size_t kept = std::min(layers.size(), kMostHistograms);
    return Section(
        "Histograms", "Magnitudes other than zero, from the highest peak down. Both axes are logarithmic.",
        gallery(0, shown) + Folded(layers.size() - shown, layers.size() - kept, gallery(shown, kept)));
  }

  const Model& model_;
  const HtmlPage& page_;
  GraphSketch sketch_;
};

}  // namespace

std::string PageAsHtml(const Model& model, const HtmlPage& page) { return PageWriter(model, page).Write(); }

}  // namespace tensorsan
