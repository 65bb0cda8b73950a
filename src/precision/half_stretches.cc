#include "precision/half_stretches.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "ops/rounding.h"
#include "precision/half_cut.h"

namespace tensorsan {
namespace {

using Read = FloatFlow::Read;
using Reading = FloatFlow::Reading;

// Other data will reach further than the samples. A stretch starts where a value has less room to grow than
// the first factor, and goes on until there is the second.
constexpr double kLeastHeadroom = 2;
constexpr double kHeadroomAtEnd = 8;

constexpr int64_t kLeastBulkElements = 1024;
constexpr double kTinyShareOfConstant = 1e-3;
constexpr double kTinyShareOfStretch = 1e-2;

// Up to three light nodes join two stretches, which saves two casts. A product never does.
constexpr int64_t kCastCost = 100;
constexpr int64_t kProductCost = 250;
constexpr int64_t kNodeCost = 60;
constexpr int64_t kMoveCost = 10;
constexpr int64_t kPortCastCost = 1;  // Or a small model would stay float32 to save the casts at its ends.
constexpr int64_t kWidePortCost = 150;

std::string_view ShortName(ElementType narrow) { return narrow == ElementType::kF16 ? "fp16" : "bf16"; }

std::string OutOfRange(const HalfSurvey& survey, size_t value, double peak) {
  const ElementType narrow = survey.options.to;
  return Format("{} reaches {:.6g}, and {} ends at {:.5g}", Quoted(survey.flow.floats()[value].origin->name),
                peak, ShortName(narrow), LargestFinite(narrow));
}

bool Overflows(float peak, ElementType narrow) {
  return RoundTo{narrow}.RoundMantissa(peak) > LargestFinite(narrow);
}

void PinOutOfRange(HalfSurvey& survey) {
  const std::vector<FloatFlow::Float>& floats = survey.flow.floats();
  std::vector<bool> is_mask(floats.size());
  for (const MaskWeb& web : survey.masks) {
    const auto peak_of = [&](size_t value) { return PeakOf(StoredElements(survey.flow, value)); };
    const size_t largest = std::ranges::max(web.constants, {}, peak_of);
    const float peak = peak_of(largest);
    const bool stays = web.limit == 0 && (!web.carriers.empty() || Overflows(peak, survey.options.to));
    for (const std::vector<size_t>* values : {&web.constants, &web.carriers}) {
      for (const size_t value : *values) {
        is_mask[value] = true;
        if (stays) survey.pinned[value] = OutOfRange(survey, largest, peak) + "; a clamp would not be safe";
      }
    }
  }
  const double largest = LargestFinite(survey.options.to);
  for (size_t i = 0; i < floats.size(); ++i) {
    const double peak = survey.measured.floats[i].peak;
    if (is_mask[i] || floats[i].constant || peak * kHeadroomAtEnd <= largest) continue;
    const auto is_pinned = [&](const Read& read) { return !survey.pinned[read.value].empty(); };
    if (peak * kLeastHeadroom > largest ||
        std::ranges::any_of(survey.flow.sites()[floats[i].source].reads, is_pinned))
      survey.pinned[i] = OutOfRange(survey, i, peak);
  }
}

// Sizes and positions grow with the input, whatever the samples show, and float16 counts only to 2048.
void PinCounting(HalfSurvey& survey) {
  enum class Sort { kOther, kFixed, kCounted };
  const FloatFlow& flow = survey.flow;
  std::vector<Sort> sorts(flow.floats().size(), Sort::kOther);
  for (size_t i = 0; i < sorts.size(); ++i) {
    const Tensor& constant = flow.floats()[i].constant;
    if (constant && constant.size() < kLeastBulkElements) sorts[i] = Sort::kFixed;
  }
  for (const FloatFlow::Site& site : flow.sites()) {
    if (site.kind != FloatFlow::Site::Kind::kNode || site.node->op().info().draws) continue;
    const auto reads = [&](Sort sort) {
      return std::ranges::any_of(site.reads, [&](const Read& read) { return sorts[read.value] == sort; });
    };
    Sort sort = reads(Sort::kOther) ? Sort::kOther : reads(Sort::kCounted) ? Sort::kCounted : Sort::kFixed;
    if (IsNamed(*site.node, "Cast CastLike")) {
      const ElementType from = flow.ElementOf(site.node->operand(0));
      sort = from == ElementType::kI64 || from == ElementType::kI32 ? Sort::kCounted : Sort::kOther;
    }
    if (sort == Sort::kFixed && IsNamed(*site.node, "Range")) sort = Sort::kCounted;
    if (IsNamed(*site.node, "Cos Sin")) sort = Sort::kOther;
    for (const size_t result : site.writes) sorts[result] = sort;
  }
  std::vector<bool> exact(sorts.size());
  for (size_t i = flow.sites().size(); i-- > 0;) {
    const FloatFlow::Site& site = flow.sites()[i];
    if (site.kind != FloatFlow::Site::Kind::kNode) continue;
    const bool feeds = std::ranges::any_of(site.writes, [&](size_t result) { return exact[result]; });
    const bool counts =
        IsNamed(*site.node, "Ceil Cos Floor Mod Round Sin") ||
        (IsNamed(*site.node, "Cast CastLike") && IsInteger(flow.ElementOf(site.node->result())));
    for (const Read& read : site.reads) {
      const bool is_setting = read.reading == Reading::kFloat32;
      if (!feeds && !is_setting && !(counts && sorts[read.value] == Sort::kCounted)) continue;
      if (!feeds && flow.floats()[read.value].constant) continue;
      exact[read.value] = sorts[read.value] != Sort::kOther;
      if (survey.pinned[read.value].empty())
        survey.pinned[read.value] = "it computes sizes or positions, which must stay exact for longer inputs";
    }
  }
}

// ONNX defines these by squares in the operand's own type.
double InnerSquare(const HalfSurvey& survey, const FloatFlow::Site& site) {
  if (site.writes.empty() || site.reads.empty()) return 0;
  const bool by_result = IsNamed(*site.node, "GlobalLpPool LpPool ReduceL2");
  if (!by_result && !IsNamed(*site.node, "InstanceNormalization LRN LpNormalization")) return 0;
  const double peak = survey.measured.floats[by_result ? site.writes[0] : site.reads[0].value].peak;
  return peak * peak;
}

std::string WhyWide(const HalfSurvey& survey, size_t index) {
  const FloatFlow::Site& site = survey.flow.sites()[index];
  if (site.kind != FloatFlow::Site::Kind::kNode || !site.has_type) return {};
  const ElementType narrow = survey.options.to;
  if (site.only_float32)
    return Format("{} has no portable form in {}", site.node->op().name(), ShortName(narrow));
  if (survey.measured.visits[index] == 0) return "no sample reaches it";
  const double square = InnerSquare(survey, site);
  if (square * kLeastHeadroom <= LargestFinite(narrow)) return {};
  return Format("{} squares values to {:.6g} inside, and {} ends at {:.5g}",
                Quoted(site.node->origins.front()->name), square, ShortName(narrow), LargestFinite(narrow));
}

int64_t CostOfWide(const FloatFlow::Site& site) {
  if (site.kind == FloatFlow::Site::Kind::kPort) return 0;
  if (site.kind != FloatFlow::Site::Kind::kNode) return kWidePortCost;
  if (IsNamed(*site.node, "Cast CastLike")) return 0;
  if (IsNamed(*site.node, "Conv ConvTranspose Einsum GRU Gemm LSTM MatMul RNN")) return kProductCost;
  const Flow flow = site.node->op().info().flow;
  return flow == Flow::kMove || flow == Flow::kView ? kMoveCost : kNodeCost;
}

bool IsEnd(const FloatFlow::Site& site) {
  return site.kind == FloatFlow::Site::Kind::kInput || site.kind == FloatFlow::Site::Kind::kOutput;
}

// The reason for which the site itself must be float32, or null.
const std::string* NeedOf(const HalfSurvey& survey, size_t index) {
  const FloatFlow::Site& site = survey.flow.sites()[index];
  for (const Read& read : site.reads) {
    if (read.reading == Reading::kOwn && !survey.pinned[read.value].empty())
      return &survey.pinned[read.value];
  }
  for (const size_t result : site.writes) {
    if (!survey.pinned[result].empty()) return &survey.pinned[result];
  }
  return survey.wide_sites[index].empty() ? nullptr : &survey.wide_sites[index];
}

// Stretches that touch become one, and need all their reasons. Of those that name a value, the first will do.
void AddReason(std::string& reasons, const std::string& reason) {
  const bool names_another = reason.starts_with('\'') && reasons.find('\'') != std::string::npos;
  if (names_another || reasons.find(reason) != std::string::npos) return;
  reasons += (reasons.empty() ? "" : "; ") + reason;
}

}  // namespace

void HalfSurvey::FindNeeds() {
  pinned.assign(flow.floats().size(), {});
  PinOutOfRange(*this);
  PinCounting(*this);
  for (size_t i = 0; i < flow.sites().size(); ++i) wide_sites.push_back(WhyWide(*this, i));
}

bool HalfSurvey::PinWhileTiny(size_t value, const std::string& reason) {
  if (!pinned[value].empty()) return false;
  pinned[value] = reason;
  for (std::vector<size_t> open = {value}; !open.empty();) {
    const size_t last = open.back();
    open.pop_back();
    for (const Read& read : flow.floats()[last].reads) {
      for (const size_t next : flow.sites()[read.site].writes) {
        if (!pinned[next].empty() || measured.floats[next].tiny_share() < kTinyShareOfStretch) continue;
        pinned[next] = reason;
        open.push_back(next);
      }
    }
  }
  return true;
}

bool HalfSurvey::PinBefore(size_t site, int64_t hops, const std::string& reason) {
  bool changed = false;
  std::vector<bool> seen(flow.sites().size());
  std::vector<size_t> sites = {site};
  for (; hops > 0 && !sites.empty(); --hops) {
    std::vector<size_t> earlier;
    for (const size_t reader : sites) {
      for (const Read& read : flow.sites()[reader].reads) {
        if (pinned[read.value].empty()) {
          pinned[read.value] = reason;
          changed = true;
        }
        const size_t source = flow.floats()[read.value].source;
        if (source == FloatFlow::kNone || seen[source]) continue;
        seen[source] = true;
        earlier.push_back(source);
      }
    }
    sites = std::move(earlier);
  }
  return changed;
}

bool HalfSurvey::IsTinyConstant(size_t value) const {
  return options.to == ElementType::kF16 && measured.floats[value].tiny_share() >= kTinyShareOfConstant;
}

bool HalfSurvey::IsBulk(size_t value) const {
  return flow.floats()[value].constant.size() >= kLeastBulkElements && pinned[value].empty() &&
         !Overflows(measured.floats[value].peak, options.to);
}

std::vector<bool> ChooseWideSites(const HalfSurvey& survey, const std::vector<bool>& forced) {
  const std::vector<FloatFlow::Site>& sites = survey.flow.sites();
  const auto is_kept_end = [&](size_t site) { return survey.options.keep_io_types && IsEnd(sites[site]); };
  SideChooser chooser;
  std::vector<size_t> vertices;
  for (size_t i = 0; i < sites.size(); ++i) {
    const bool must = forced[i] || is_kept_end(i) || NeedOf(survey, i) != nullptr;
    vertices.push_back(must ? SideChooser::kWide : chooser.AddVertex());
    if (!must) chooser.Charge(vertices[i], SideChooser::kNarrow, CostOfWide(sites[i]));
  }
  for (size_t i = 0; i < survey.flow.floats().size(); ++i) {
    const FloatFlow::Float& value = survey.flow.floats()[i];
    // A small constant is stored once in each type.
    if (value.constant && !survey.IsBulk(i)) continue;
    const size_t source = value.constant ? SideChooser::kNarrow : vertices[value.source];
    std::vector<size_t> ends = {source};
    for (const Read& read : value.reads) {
      if (is_kept_end(read.site)) {
        chooser.ChargeIfParted({source, SideChooser::kWide}, kPortCastCost);
      } else if (read.reading == Reading::kOwn) {
        ends.push_back(vertices[read.site]);
      }
    }
    chooser.ChargeIfParted(ends, !value.constant && is_kept_end(value.source) ? kPortCastCost : kCastCost);
  }
  const std::vector<bool> sides = chooser.Solve();
  std::vector<bool> wide;
  for (const size_t vertex : vertices) wide.push_back(sides[vertex]);
  return wide;
}

std::vector<WideStretch> DescribeStretches(const HalfSurvey& survey, const std::vector<bool>& wide) {
  const std::vector<FloatFlow::Site>& sites = survey.flow.sites();
  const auto belongs = [&](size_t site) {
    return site != FloatFlow::kNone && wide[site] && sites[site].has_type && !IsEnd(sites[site]);
  };
  std::vector<size_t> parents(sites.size());
  std::iota(parents.begin(), parents.end(), 0);
  const auto root = [&](size_t site) {
    while (parents[site] != site) site = parents[site] = parents[parents[site]];
    return site;
  };
  for (const FloatFlow::Float& value : survey.flow.floats()) {
    for (const Read& read : value.reads) {
      if (belongs(value.source) && belongs(read.site)) parents[root(read.site)] = root(value.source);
    }
  }
  std::vector<WideStretch> stretches;

  std::map<size_t, size_t> positions;
  for (size_t i = 0; i < sites.size(); ++i) {
    if (!belongs(i) || sites[i].kind != FloatFlow::Site::Kind::kNode) continue;
    const size_t position = positions.try_emplace(root(i), stretches.size()).first->second;
    stretches.resize(positions.size());

    WideStretch& stretch = stretches[position];
    const OriginPtr& origin = sites[i].node->origins.front();
    if (stretch.nodes.empty() || stretch.nodes.back() != origin) stretch.nodes.push_back(origin);

    if (const std::string* need = NeedOf(survey, i)) AddReason(stretch.reason, *need);
  }
  for (WideStretch& stretch : stretches) {
    if (stretch.reason.empty()) stretch.reason = "narrowing it would only add casts";
  }
  return stretches;
}

}  // namespace tensorsan
