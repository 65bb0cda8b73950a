#include "precision/half_masks.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "ops/generators.h"
#include "ops/rounding.h"

namespace tensorsan {
namespace {

// A mask must outweigh what it is added to, or compared with, by this factor, and have at least this size.
constexpr double kLeastMaskRatio = 8;
constexpr double kLeastMask = 1024;

// A value's masked elements, as multiples of one clamped constant.
struct Gain {
  double least = 0;
  double most = 0;

  explicit operator bool() const { return most > 0; }
};

class MaskFinder {
 public:
  MaskFinder(const FloatFlow& flow, const Measurements& measured, ElementType narrow)
      : flow_(flow),
        measured_(measured),
        narrow_(narrow),
        gains_(flow.floats().size()),
        rivals_(gains_.size()),
        escapes_(gains_.size()),
        parents_(gains_.size()) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }

  std::vector<MaskWeb> Find() {
    for (size_t i = 0; i < gains_.size(); ++i) {
      const Tensor stored = StoredElements(flow_, i);
      if (!stored) continue;
      const float peak = stored.size() == 1 ? PeakOf(stored) : measured_.floats[i].peak;
      if (peak > LargestFinite(narrow_) / 2 && !IsFarBound(flow_, i)) gains_[i] = {1, 1};
    }
    for (const FloatFlow::Site& site : flow_.sites()) Visit(site);
    // A loop reads what its body yields only after the body.
    for (const FloatFlow::Site& site : flow_.sites()) {
      if (site.kind != FloatFlow::Site::Kind::kPort || !IsNamed(*site.node, "Loop")) continue;
      for (const FloatFlow::Read& read : site.reads) escapes_[read.value] = true;
    }
    std::map<size_t, MaskWeb> by_root;
    for (size_t i = 0; i < gains_.size(); ++i) {
      if (!gains_[i]) continue;
      MaskWeb& web = by_root[Root(i)];
      (StoredElements(flow_, i) ? web.constants : web.carriers).push_back(i);
    }
    std::vector<MaskWeb> webs;
    for (auto& [root, web] : by_root) {
      web.limit = LimitOf(web);
      webs.push_back(std::move(web));
    }
    return webs;
  }

 private:
  size_t Root(size_t value) {
    while (parents_[value] != value) value = parents_[value] = parents_[parents_[value]];
    return value;
  }

  static bool Selects(const FloatFlow::Site& site) {
    if (site.kind == FloatFlow::Site::Kind::kPort) return IsNamed(*site.node, "If");
    const Flow flow = site.node->op().info().flow;
    return flow == Flow::kMove || flow == Flow::kView ||
           IsNamed(*site.node,
                   "Abs Clip Dropout LogSoftmax Max MaxPool Min Neg ReduceMax ReduceMin TopK Where");
  }

  bool Absorbs(const FloatFlow::Site& site) const {
    if (site.kind != FloatFlow::Site::Kind::kNode) return false;
    if (IsNamed(*site.node, "Exp Hardmax Sigmoid Softmax Tanh")) return true;
    if (IsNamed(*site.node, "Cast CastLike"))
      return flow_.ElementOf(site.node->result()) == ElementType::kBool;
    return site.writes.empty() && !site.only_float32;
  }

  // Adding one number to all elements shifts them, and masks none.
  bool Sums(const FloatFlow::Site& site) const {
    const auto shifts = [&](const FloatFlow::Read& read) {
      return gains_[read.value] && StoredElements(flow_, read.value).size() == 1;
    };
    return site.kind == FloatFlow::Site::Kind::kNode && IsNamed(*site.node, "Add Sub Sum") &&
           std::ranges::none_of(site.reads, shifts);
  }

  // Zero unless the site multiplies a mask by zeros and ones, or by a known number.
  double FactorOf(const FloatFlow::Site& site) const {
    if (site.kind != FloatFlow::Site::Kind::kNode || !IsNamed(*site.node, "Div Mul") ||
        site.reads.size() != 2)
      return 0;
    const bool divides = IsNamed(*site.node, "Div");
    const size_t other = site.reads[gains_[site.reads[0].value] || divides ? 1 : 0].value;
    if (gains_[other]) return 0;
    const Magnitudes& factor = measured_.floats[other];
    if (flow_.floats()[other].constant.size() == 1 && factor.peak > 0)
      return divides ? 1 / static_cast<double>(factor.peak) : factor.peak;
    return !divides && factor.is_switch ? 1 : 0;
  }

  void Visit(const FloatFlow::Site& site) {
    const auto first =
        std::ranges::find_if(site.reads, [&](const auto& read) { return !!gains_[read.value]; });
    if (first == site.reads.end()) return;
    const bool sums = Sums(site);
    const double factor = FactorOf(site);
    Gain gain = {INFINITY, 0};
    double rival = 0;
    for (const FloatFlow::Read& read : site.reads) {
      const Gain& given = gains_[read.value];
      if (given) {
        parents_[Root(read.value)] = Root(first->value);
        gain = {std::min(gain.least, given.least),
                sums ? gain.most + given.most : std::max(gain.most, given.most)};
      } else if (factor == 0 && !IsFarBound(flow_, read.value)) {
        rival = std::max<double>(rival, measured_.floats[read.value].peak);
      }
    }
    rivals_[first->value] = std::max(rivals_[first->value], rival / gain.least);
    if (Absorbs(site)) return;
    if (site.kind == FloatFlow::Site::Kind::kOutput || !(sums || factor > 0 || Selects(site))) {
      escapes_[first->value] = true;
      return;
    }
    for (const size_t result : site.writes) {
      gains_[result] = factor > 0 ? Gain{gain.least * factor, gain.most * factor} : gain;
      parents_[result] = Root(first->value);
    }
  }

  // All masks together take three quarters of the range, and leave the rest to the scores.
  float LimitOf(const MaskWeb& web) const {
    double most = 1;
    double needed = 0;
    for (const std::vector<size_t>* values : {&web.constants, &web.carriers}) {
      for (const size_t value : *values) {
        if (escapes_[value]) return 0;
        most = std::max(most, gains_[value].most);
        needed = std::max({needed, kLeastMask / gains_[value].least, kLeastMaskRatio * rivals_[value]});
      }
    }
    const double limit = std::ldexp(1.5, std::ilogb(LargestFinite(narrow_))) / most;
    return limit < needed ? 0 : RoundTo{narrow_}.RoundMantissa(static_cast<float>(limit));
  }

  const FloatFlow& flow_;
  const Measurements& measured_;
  ElementType narrow_;
  std::vector<Gain> gains_;
  std::vector<double> rivals_;
  std::vector<bool> escapes_;    // Its size matters to a node that reads it.
  std::vector<size_t> parents_;  // Disjoint sets, one for each web.
};

}  // namespace

std::vector<MaskWeb> FindMasks(const FloatFlow& flow, const Measurements& measured, ElementType narrow) {
  return MaskFinder(flow, measured, narrow).Find();
}

bool IsFarBound(const FloatFlow& flow, size_t constant) {
  const FloatFlow::Float& bound = flow.floats()[constant];
  if (bound.constant.size() != 1 || !bound.constant) return false;
  const bool is_low = bound.constant.FloatAt(0) < 0;
  return std::ranges::all_of(bound.reads, [&](const FloatFlow::Read& read) {
    const Node* node = flow.sites()[read.site].node;
    if (node == nullptr) return false;
    return IsNamed(*node, "Clip") ? read.operand == (is_low ? 1 : 2) : IsNamed(*node, is_low ? "Max" : "Min");
  });
}

Tensor StoredElements(const FloatFlow& flow, size_t value) {
  const FloatFlow::Float& stored = flow.floats()[value];
  const Node* filled = stored.value->ProducerIf<ConstantOfShape>();
  return filled != nullptr ? filled->As<ConstantOfShape>()->value : stored.constant;
}

Tensor Clamped(const Tensor& tensor, float limit, int64_t& changed) {
  Tensor clamped = tensor.Clone();
  for (float& x : clamped.mutable_values<float>()) {
    if (!std::isfinite(x) || std::fabs(x) <= limit) continue;
    x = std::copysign(limit, x);
    ++changed;
  }
  return clamped;
}

}  // namespace tensorsan
