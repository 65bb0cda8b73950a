#include "precision/half.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <optional>

#include "precision/half_rewrite.h"
#include "precision/half_widen.h"
#include "sanitize/checker.h"
#include "sanitize/mask.h"
#include "sanitize/shadow.h"

namespace tensorsan {
namespace {

constexpr size_t kNone = FloatFlow::kNone;

constexpr int kMostRounds = 40;
constexpr double kClampShareOfTolerance = 0.1;

bool IsError(const Finding& finding) { return finding.severity == Severity::kError; }

// In float32, where no rounding hides a difference: runtimes without narrow kernels compute so. A row that is
// wholly masked is uniform under the lowest float32, which absorbs the scores, and not under a clamped mask.
bool ClampsChangeOutputs(const HalfSurvey& survey, const std::vector<Tensor>& inputs, ExactPlan& plan,
                         RunContext& context) {
  std::unordered_map<const Value*, float> limits;
  for (const MaskWeb& web : survey.masks) {
    for (const size_t constant : web.constants) {
      if (web.limit > 0) limits[survey.flow.floats()[constant].value] = web.limit;
    }
  }
  if (limits.empty()) return false;
  const auto run = [&](bool clamps) {
    const auto clamp = [&](const Node& node, int, const std::vector<Tensor>&, std::vector<Tensor>& results) {
      int64_t changed = 0;
      if (clamps && !results.empty() && limits.contains(node.result()))
        results[0] = Clamped(results[0], limits.at(node.result()), changed);
    };
    return Observe(survey.model, inputs, clamp, plan, context);
  };
  const std::vector<Tensor> expected = run(false);
  const std::vector<Tensor> actual = run(true);
  for (size_t i = 0; i < actual.size(); ++i) {
    if (Distance(actual[i], expected[i]) > kClampShareOfTolerance * survey.options.tolerance) return true;
    if (Mask::OfNan(actual[i]) - Mask::OfNan(expected[i])) return true;
  }
  return false;
}

// Checks the conversion on each sample, and pins what the sanitizer blames until it finds no error.
class Repairer {
 public:
  Repairer(HalfSurvey& survey, kernels::Isa isa, RunContext& context)
      : survey_(survey), isa_(isa), context_(context) {
    // bfloat16 cannot underflow, and its noise alone would have every run diagnosed.
    options_.tolerance =
        survey.options.to == ElementType::kF16 ? std::min(survey.options.tolerance, options_.tolerance) : 1;
  }

  void Repair(const std::vector<Tensor>& inputs) {
    std::optional<bool> is_sound;
    while (rounds_ < kMostRounds) {
      if (!checker_) {
        trial_ = RewriteForTrial(survey_);
        checker_.emplace(trial_.model, isa_, false);
      }
      bool changed = false;
      for (const Finding& finding : checker_->Check(inputs, options_, context_).findings) {
        if (!IsError(finding)) continue;
        if (!is_sound) is_sound = IsSoundInFloat32(inputs);
        changed = (*is_sound && Mend(finding)) || changed;
      }
      if (!changed) return;
      checker_.reset();
      ++rounds_;
    }
  }

 private:
  bool IsSoundInFloat32(const std::vector<Tensor>& inputs) {
    if (!original_) original_.emplace(survey_.model, isa_, false);
    return std::ranges::none_of(original_->Check(inputs, {}, context_).findings, IsError);
  }

  bool Mend(const Finding& finding) {
    const std::string& name = finding.origin.name;
    size_t number = kNone;
    std::from_chars(name.data(), name.data() + name.size(), number);
    if (number >= trial_.subjects.size()) return false;
    const HalfTrial::Subject& subject = trial_.subjects[number];
    const bool underflows = finding.kind == FindingKind::kUnderflow;
    bool changed = false;
    for (const size_t value : subject.values) {
      if (!underflows && finding.kind != FindingKind::kOverflow) break;
      const std::string reason =
          Format("{} {} at {:.4g}, which harms an output", Quoted(survey_.flow.floats()[value].origin->name),
                 underflows ? "underflows" : "overflows", finding.value.value_or(0));
      changed = survey_.PinWhileTiny(value, reason) || changed;
    }
    if (changed || subject.site == kNone) return changed;
    // Rounding before the node has made its operands unfit, as where a variance cancels to below zero.
    const Node* node = survey_.flow.sites()[subject.site].node;
    if (node == nullptr) return false;
    const std::string reason =
        Format("{} fails when its operands are rounded", Quoted(node->origins.front()->name));
    for (int64_t& hops = hops_[subject.site]; !changed && hops < std::ssize(survey_.flow.sites());) {
      hops = 2 * hops + 1;
      changed = survey_.PinBefore(subject.site, hops, reason);
    }
    return changed;
  }

  HalfSurvey& survey_;
  kernels::Isa isa_;
  RunContext& context_;
  CheckOptions options_;
  HalfTrial trial_;
  std::optional<Checker> checker_;
  std::optional<Checker> original_;
  std::map<size_t, int64_t> hops_;
  int rounds_ = 0;
};

void Measure(HalfSurvey& survey, size_t sample_count, const HalfConverter::ReadSample& read, kernels::Isa isa,
             RunContext& context) {
  ExactPlan plan(isa);
  for (size_t i = 0; i < sample_count; ++i) {
    const std::vector<Tensor> inputs = read(i);
    RequireFittingInputs(survey.model, inputs);
    survey.measured.AddRun(survey.model, survey.flow, inputs, plan, context);
  }
  survey.masks = FindMasks(survey.flow, survey.measured, survey.options.to);
  for (size_t i = 0; i < sample_count && std::ranges::any_of(survey.masks, &MaskWeb::limit); ++i) {
    if (!ClampsChangeOutputs(survey, read(i), plan, context)) continue;
    for (MaskWeb& web : survey.masks) web.limit = 0;
  }
}

}  // namespace

struct HalfConverter::State {
  State(const Model& original, const HalfOptions& options)
      : model(InFloat32(original)),
        survey{model, options, FloatFlow(model, options.to), Measurements(survey.flow)} {}

  const Model model;
  HalfSurvey survey;
};

HalfConverter::HalfConverter(const Model& model, const HalfOptions& options, size_t sample_count,
                             const ReadSample& read, kernels::Isa isa, RunContext& context)
    : state_(std::make_unique<State>(model, options)) {
  HalfSurvey& survey = state_->survey;
  Measure(survey, sample_count, read, isa, context);
  survey.FindNeeds();
  Repairer repairer(survey, isa, context);
  for (size_t i = 0; i < sample_count; ++i) repairer.Repair(read(i));
}

HalfConverter::~HalfConverter() = default;

std::vector<const Node*> HalfConverter::Candidates() const {
  const HalfSurvey& survey = state_->survey;
  const std::vector<FloatFlow::Site>& sites = survey.flow.sites();
  const std::vector<bool> wide = ChooseWideSites(survey, std::vector<bool>(sites.size()));
  const auto is_bulk = [&](const FloatFlow::Read& read) { return survey.IsBulk(read.value); };
  std::vector<const Node*> nodes;
  for (size_t i = 0; i < sites.size(); ++i) {
    const FloatFlow::Site& site = sites[i];
    if (site.node == nullptr || !site.has_type || (!nodes.empty() && nodes.back() == site.node)) continue;
    if (!wide[i] || std::ranges::any_of(site.reads, is_bulk)) nodes.push_back(site.node);
  }
  return nodes;
}

HalfModel HalfConverter::Convert(const std::unordered_set<const Node*>& forced, bool saves_casts) const {
  const HalfSurvey& survey = state_->survey;
  std::vector<bool> forced_sites;
  for (const FloatFlow::Site& site : survey.flow.sites()) forced_sites.push_back(forced.contains(site.node));
  const std::vector<bool> needed = ChooseWideSites(survey, std::vector<bool>(forced_sites.size()));
  std::vector<bool> wide = saves_casts && !forced.empty() ? ChooseWideSites(survey, forced_sites) : needed;
  for (size_t i = 0; i < wide.size(); ++i) {
    const bool is_end = survey.flow.sites()[i].node == nullptr;
    wide[i] = wide[i] || forced_sites[i] || (is_end && !saves_casts);
  }
  HalfModel made = RewriteToHalf(survey, forced_sites, wide);
  made.stretches = DescribeStretches(survey, needed);
  return made;
}

}  // namespace tensorsan
