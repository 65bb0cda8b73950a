#pragma once

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "ir/model.h"
#include "report/check_report.h"

namespace tensorsan {

// Errors first, then notes. Within each, inputs and weights come before the nodes.
void SortInGraphOrder(const Model& model, std::vector<Finding>& findings);

// Sums up many checked runs of one model. It keeps the inputs of only those runs that its report describes.
class MergedRuns {
 public:
  struct Run {
    std::string name;  // For Finding::sample. A lone run needs none.
    std::vector<Tensor> inputs;
  };

  void Add(const Run& run, const Outcome& outcome);

  // One finding for each node and kind, from the first run in which it was an error, or else a note. Each
  // node's headroom is its least.
  CheckReport Report(const Model& model) const;

  // The run that a finding of the report describes.
  const Run& RunOf(const Finding& finding) const;

  // The run with the least headroom, or else the first.
  const Run& TightestRun() const { return tightest_; }

 private:
  // Names need not be unique, so the last part tells equal ones apart by their order within a run.
  using Key = std::tuple<Origin::Kind, std::string, int, int>;

  struct Merged {
    Finding finding;
    Run run;
  };

  void AddFindings(const Run& run, const std::vector<Finding>& findings);
  void AddHeadroom(const Run& run, const std::vector<Headroom>& headroom);
  void AddLossScales(const LossScales& scales);

  int64_t runs_ = 0;
  std::vector<Merged> findings_;
  std::map<std::pair<Key, bool>, size_t> finding_places_;  // A fault of the gradient is another fault.
  std::vector<Headroom> headroom_;
  std::map<Key, size_t> headroom_places_;
  std::optional<LossScales> loss_scales_;
  Run tightest_;
  double greatest_fill_ = 0;  // The inverse of the least headroom.
};

}  // namespace tensorsan
