#include "report/html_plots.h"

#include <algorithm>

#include "report/headroom_report.h"
#include "report/html_text.h"
#include "report/names.h"

namespace tensorsan {
namespace {

constexpr size_t kMostColumns = 320;

// Binary exponents: of the ends of an axis, and of a type's limits on it.
struct Scale {
  double low;
  double least;  // The smallest subnormal number.
  double least_normal;
  double largest;
  double high;
  int decades_per_tick;

  // From 0 to 1. What lies off the axis is drawn at its end.
  double Share(double exponent) const { return (std::clamp(exponent, low, high) - low) / (high - low); }
};

Scale ScaleOf(ElementType limits) {
  const double largest = std::log2(LargestFinite(limits));
  return limits == ElementType::kBF16 ? Scale{-175, -133, -126, largest, 175, 20}
                                      : Scale{-31, -24, -14, largest, 30, 4};
}

// Calls `draw` with the share and the label of each tick.
template <typename Draw>
std::string Ticks(const Scale& scale, Draw draw) {
  const double decade = std::log2(10.0);
  const int reach = scale.decades_per_tick * 3;
  std::string svg;
  for (int power = -reach; power <= reach; power += scale.decades_per_tick) {
    if (power * decade < scale.low || power * decade > scale.high) continue;
    svg += draw(scale.Share(power * decade), power == 0 ? "1" : Format("1e{}", power));
  }
  return svg;
}

// The exponent of the bin that holds this share of the nonzero elements at or below it.
double Quantile(const Layer& layer, double share) {
  double rest = 0;
  for (const auto& [exponent, count] : layer.bins) rest += share * static_cast<double>(count);
  for (const auto& [exponent, count] : layer.bins) {
    rest -= static_cast<double>(count);
    if (rest <= 0) return exponent;
  }
  return layer.bins.rbegin()->first;
}

struct Column {
  Layer all;           // The sum of its layers.
  PlottedLayer named;  // The one with the first finding, or else the highest peak.
  size_t size = 0;
};

Column ColumnOf(std::span<const PlottedLayer> layers) {
  Column column{.size = layers.size()};
  column.named = *std::ranges::min_element(layers, {}, [](const PlottedLayer& one) {
    return std::pair(one.finding > 0 ? one.finding : SIZE_MAX, -one.layer->peak);
  });
  for (const PlottedLayer& one : layers) {
    column.all.nans += one.layer->nans;
    column.all.infinities += one.layer->infinities;
    column.all.least = std::min(column.all.least, one.layer->least);
    column.all.peak = std::max(column.all.peak, one.layer->peak);
    for (const auto& [exponent, count] : one.layer->bins) column.all.bins[exponent] += count;
  }
  return column;
}

class RangeCanvas {
 public:
  static constexpr double kLeft = 44;
  static constexpr double kWidth = 900;
  static constexpr double kTop = 26;
  static constexpr double kHeight = 210;

  explicit RangeCanvas(ElementType limits) : limits_(limits), scale_(ScaleOf(limits)) {}

  std::string Backdrop() const {
    return Band("over", scale_.high, scale_.largest) + Band("subnormal", scale_.least_normal, scale_.least) +
           Band("under", scale_.least, scale_.low) +
           Ticks(scale_, [](double share, const std::string& label) {
             return Format(
                 R"(<path class="grid" d="M{0} {1:.1f}h{2}"/><text class="end" x="{3}" y="{4:.1f}">{5}</text>)",
                 kLeft, kTop + kHeight * (1 - share), kWidth, kLeft - 6, kTop + kHeight * (1 - share) + 4,
                 label);
           });
  }

  std::string Limits() const {
    const auto label = [&](double exponent, double offset, const std::string& text) {
      return Format(R"(<text x="{}" y="{:.1f}">{}</text>)", kLeft + kWidth + 8, Y(exponent) + offset, text);
    };
    return Format(R"(<path class="limit" d="M{} {:.1f}h{}"/>)", kLeft, Y(scale_.largest), kWidth) +
           label(scale_.largest, -12, Format("overflows {}", ShortName(limits_))) +
           label(scale_.largest, 4, "max " + SpellMagnitude(LargestFinite(limits_))) +
           label((scale_.least + scale_.least_normal) / 2, 0, "subnormal") +
           label(scale_.low, -2, "flushed to zero");
  }

  std::string Draw(const Column& column, double x, double pitch) const {
    const auto& [layer, finding, severity] = column.named;
    const Layer& all = column.all;
    const bool is_beyond = all.peak > LargestFinite(limits_) || all.infinities > 0;
    const std::string_view style = finding > 0 && severity == Severity::kError ? "error"
                                   : is_beyond                                 ? "beyond"
                                                                               : "";
    const double width = std::min(pitch * 0.72, 14.0);
    std::string svg = Format(
        R"(<g class="layer {}"><title>{}{}: {}</title><rect class="hit" x="{:.1f}" y="{}" width="{:.1f}" height="{}"/>)",
        style, Escaped(layer->origin->name), column.size > 1 ? Format(" (one of {} here)", column.size) : "",
        Synopsis(*layer), x - pitch / 2, kTop, pitch, kHeight);
    if (!all.bins.empty()) {
      const double peak = Y(std::log2(all.peak));
      const double least = Y(std::log2(all.least));
      const double top = std::max(Y(Quantile(all, 0.9) + 1), peak);
      const double bottom = std::min(Y(Quantile(all, 0.1)), least);
      svg += Format(R"(<path d="M{0:.1f} {1:.1f}V{2:.1f}M{3:.1f} {2:.1f}h{4:.1f}"/>)"
                    R"(<rect x="{3:.1f}" y="{5:.1f}" width="{4:.1f}" height="{6:.1f}"/>)",
                    x, least, peak, x - width / 2, width, top, std::max(bottom - top, 1.0));
    }
    if (all.nans + all.infinities > 0)
      svg += Format(R"(<circle class="nonfinite" cx="{:.1f}" cy="{}" r="2"/>)", x, kTop);
    return svg + "</g>";
  }

  static std::string Marker(const PlottedLayer& layer, double x) {
    return Format(R"(<a href="#finding-{0}" class="marker {1}"><circle cx="{2:.1f}" cy="11" r="9"/>)"
                  R"(<text class="middle" x="{2:.1f}" y="15">{0}</text></a>)",
                  layer.finding, Name(layer.severity), x);
  }

 private:
  double Y(double exponent) const { return kTop + kHeight * (1 - scale_.Share(exponent)); }

  std::string Band(std::string_view style, double top, double bottom) const {
    return Format(R"(<rect class="{}" x="{}" y="{:.1f}" width="{}" height="{:.1f}"/>)", style, kLeft, Y(top),
                  kWidth, Y(bottom) - Y(top));
  }

  ElementType limits_;
  Scale scale_;
};

}  // namespace

std::string RangePlot(const std::vector<PlottedLayer>& layers, ElementType limits) {
  const RangeCanvas canvas(limits);
  const size_t columns = std::min(layers.size(), kMostColumns);
  const double pitch = RangeCanvas::kWidth / static_cast<double>(columns);
  std::string bars;
  std::string notes;
  std::string errors;  // Drawn last, so that no note covers one.
  for (size_t i = 0; i < columns; ++i) {
    const size_t first = i * layers.size() / columns;
    const Column column =
        ColumnOf(std::span(layers).subspan(first, (i + 1) * layers.size() / columns - first));
    const double x = RangeCanvas::kLeft + pitch * (static_cast<double>(i) + 0.5);
    bars += canvas.Draw(column, x, pitch);
    if (column.named.finding == 0) continue;
    (column.named.severity == Severity::kError ? errors : notes) += RangeCanvas::Marker(column.named, x);
  }
  return Format(
      R"(<svg class="ranges" viewBox="0 0 1056 256" role="img" aria-label="The range of each layer">)"
      R"({}{}{}{}{}<text x="{}" y="252">{}</text><text class="end" x="{}" y="252">{}</text></svg>)",
      canvas.Backdrop(), bars, canvas.Limits(), notes, errors, RangeCanvas::kLeft,
      EscapedTail(layers.front().layer->origin->name, 48), RangeCanvas::kLeft + RangeCanvas::kWidth,
      EscapedTail(layers.back().layer->origin->name, 48));
}

std::string Histogram(const Layer& layer, ElementType limits) {
  constexpr double kWidth = 240;
  constexpr double kHeight = 84;
  const Scale scale = ScaleOf(limits);
  std::map<int, int64_t> bins;
  int64_t most = 1;
  for (const auto& [exponent, count] : layer.bins) {
    most = std::max(most, bins[std::clamp<int>(exponent, scale.low, scale.high - 1)] += count);
  }
  const auto x = [&](double exponent) { return kWidth * scale.Share(exponent); };
  const auto band = [&](std::string_view style, double from, double to) {
    return Format(R"(<rect class="{}" x="{:.1f}" width="{:.1f}" height="{}"/>)", style, x(from),
                  x(to) - x(from), kHeight);
  };
  std::string svg = band("under", scale.low, scale.least) +
                    band("subnormal", scale.least, scale.least_normal) +
                    band("over", scale.largest, scale.high);
  for (const auto& [exponent, count] : bins) {
    // On a linear scale, the few elements that overflow would not show.
    const double height = (kHeight - 4) * std::log1p(count) / std::log1p(most);
    svg += Format(R"(<rect class="bin{}" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{:.1f}">)"
                  R"(<title>{} near {:.1g}</title></rect>)",
                  exponent >= scale.largest ? " error" : "", x(exponent), kHeight - height,
                  0.85 * (x(exponent + 1) - x(exponent)), height, count, std::exp2(exponent));
  }
  svg += Ticks(scale, [](double share, const std::string& label) {
    return Format(R"(<text class="middle" x="{:.1f}" y="{}">{}</text>)", kWidth * share, kHeight + 13, label);
  });
  return Format(R"(<svg class="histogram" viewBox="0 0 240 100" role="img" aria-label="A histogram">{}<path )"
                R"(class="grid" d="M0 {}h{}"/><path class="limit" d="M{:.1f} 0v{}"/></svg>)",
                svg, kHeight, kWidth, x(scale.largest), kHeight);
}

std::string Synopsis(const Layer& layer) {
  std::vector<std::string> parts;
  if (!layer.bins.empty()) parts.push_back("peak " + SpellMagnitude(layer.peak));
  if (layer.nans > 0) parts.push_back(Format("{} NaN", layer.nans));
  if (layer.infinities > 0) parts.push_back(Format("{} inf", layer.infinities));
  if (parts.empty()) return layer.zeros > 0 ? "all zero" : "empty";
  return Join(parts);
}

}  // namespace tensorsan
