#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "base/function_ref.h"
#include "ir/graph.h"
#include "sanitize/finding.h"

namespace tensorsan {

struct PlacedFinding {
  const Origin* origin = nullptr;
  Finding finding;
  bool from_sound_operands = false;  // No other fault touches the place where it is born.
};

// The faults of one run, the ways that they take through the graph, and what comes of them.
class Ledger {
 public:
  using FaultId = size_t;
  using TrailId = size_t;
  static constexpr TrailId kStartOfTrail = 0;

  // One origin has one fault of each kind, however often a loop meets it: `explain` is called the first time,
  // and gives the least severity.
  FaultId Open(const Origin& origin, FindingKind kind, FunctionRef<Finding()> explain);

  // `value` is that of an element that the fault touches in the node's result, unless it is a string.
  TrailId Extend(TrailId trail, const Node& node, std::optional<double> value);

  void NoteSoundOperands(FaultId fault) { faults_[fault].from_sound_operands = true; }
  void NoteEnd(FaultId fault, const Node& node);

  // These make the fault an error. Its first harm is the one that is told.
  void Harm(FaultId fault, TrailId trail, std::string effect);
  void HarmOutput(FaultId fault, TrailId trail, const std::string& output, std::string effect);

  // In the order of their births. An underflow that does no harm is left out: every model has them.
  std::vector<PlacedFinding> Findings(bool run_finished) const;

 private:
  struct Fault {
    const Origin* origin;
    Finding finding;
    bool from_sound_operands = false;
    const Node* end = nullptr;
  };
  struct Hop {
    TrailId previous = kStartOfTrail;
    const Origin* origin = nullptr;
    std::optional<double> value;
  };

  std::vector<Fault> faults_;
  std::map<std::pair<const Origin*, FindingKind>, FaultId> ids_;
  std::vector<Hop> hops_ = {Hop()};
};

}  // namespace tensorsan
