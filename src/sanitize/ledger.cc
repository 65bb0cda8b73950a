#include "sanitize/ledger.h"

#include <algorithm>
#include <cmath>

namespace tensorsan {

Ledger::FaultId Ledger::Open(const Origin& origin, FindingKind kind, FunctionRef<Finding()> explain) {
  const auto [entry, is_new] = ids_.try_emplace({&origin, kind}, faults_.size());
  if (is_new) faults_.push_back({&origin, explain()});
  return entry->second;
}

Ledger::TrailId Ledger::Extend(TrailId trail, const Node& node, std::optional<double> value) {
  const Origin* origin = node.origins.front().get();
  if (hops_[trail].origin == origin)
    trail = hops_[trail].previous;  // One node of the file may be several of ours.
  hops_.push_back({trail, origin, value});
  return hops_.size() - 1;
}

void Ledger::NoteEnd(FaultId fault, const Node& node) { faults_[fault].end = &node; }

void Ledger::Harm(FaultId fault, TrailId trail, std::string effect) {
  Finding& finding = faults_[fault].finding;
  finding.severity = Severity::kError;
  if (!finding.effect.empty()) return;
  finding.effect = std::move(effect);
  for (; trail != kStartOfTrail; trail = hops_[trail].previous) {
    const Hop& hop = hops_[trail];
    if (hop.origin == faults_[fault].origin) continue;
    finding.path.push_back({hop.origin->name, hop.origin->op,
                            !hop.value               ? "a string"
                            : std::isnan(*hop.value) ? "nan"
                                                     : Format("{:.4g}", *hop.value)});
  }
  std::ranges::reverse(finding.path);
}

void Ledger::HarmOutput(FaultId fault, TrailId trail, const std::string& output, std::string effect) {
  Harm(fault, trail, std::move(effect));
  faults_[fault].finding.outputs.push_back(output);
}

std::vector<PlacedFinding> Ledger::Findings(bool run_finished) const {
  std::vector<PlacedFinding> findings;
  for (const Fault& fault : faults_) {
    const bool is_note = fault.finding.severity == Severity::kNote;
    if (is_note && fault.finding.kind == FindingKind::kUnderflow) continue;
    Finding& finding =
        findings.emplace_back(PlacedFinding{fault.origin, fault.finding, fault.from_sound_operands}).finding;
    if (!finding.effect.empty()) continue;
    if (!is_note) {
      finding.effect = "a run stops here";
    } else if (!run_finished) {
      finding.effect = "not known, since the run stops before its outputs";
    } else {
      finding.effect = "no output is harmed";
      if (fault.end != nullptr) finding.effect += Format(": it ends at {}", Describe(*fault.end));
      finding.help.clear();
    }
  }
  return findings;
}

}  // namespace tensorsan
