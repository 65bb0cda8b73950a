#pragma once

#include <string>
#include <vector>

#include "report/diff_report.h"
#include "session/diff_distance.h"
#include "session/diff_reference.h"

namespace tensorsan {

// A tensor that a model computes from the references of its operands, and the reference that it should equal.
struct Match {
  const Value* value = nullptr;
  const Reference* reference = nullptr;
  PairedBy paired_by = PairedBy::kName;
  TensorDistance distance;
  bool mismatch = false;

  const Node* product = nullptr;     // The quantised product that it is the first pair after, if any.
  const Reference* layer = nullptr;  // What that product or its quantiser stands for, if not `reference`.

  // Only for a mismatch.
  Tensor computed;
  int unpaired_before = 0;            // Nodes since the last pair, which may be the true cause.
  bool upsets_next = false;           // Whether one of the next pairs is a mismatch too.
  bool only_layout = false;           // Whether its shape differs, and yet a later pair agrees.
  std::string change;                 // How its node differs from the reference's, if that is plain to see.
  std::string weight;                 // The one that changed, by the first model's name for it,
  const Value* own_weight = nullptr;  // and in this model, which may have merged equal ones.
};

// The references of a model's inputs and outputs. Any may be null.
struct PortReferences {
  References::List inputs;
  References::List outputs;
};

struct Pairing {
  std::vector<Match> matches;  // In the graph's order.
  int64_t unpaired = 0;
  double noise = 0;
};

// Runs the model, and puts each paired tensor's reference in its place, so that no node inherits an error.
Pairing PairTensors(const Session& session, const std::vector<Tensor>& inputs, const References& references,
                    const PortReferences& ports);

}  // namespace tensorsan
