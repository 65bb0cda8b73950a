#include "serve/finding_tally.h"

#include <array>
#include <set>

#include "report/names.h"

namespace tensorsan::serve {

FindingTally::FindingTally(std::string model, std::string version, std::shared_ptr<const Session> session,
                           const Services& services)
    : model_(std::move(model)),
      version_(std::move(version)),
      session_(std::move(session)),
      services_(services) {}

void FindingTally::Add(const std::vector<Finding>& findings, const std::vector<Tensor>& inputs) {
  std::set<std::string> counted;
  for (const Finding& finding : findings) {
    const auto labels_at = [&](std::string_view node) {
      return Join(std::array{Label("model", model_), Label("version", version_), Label("node", node),
                             Label("kind", Name(finding.kind)), Label("severity", Name(finding.severity))},
                  ",");
    };
    std::string labels = labels_at(finding.origin.name);
    const std::lock_guard lock(mutex_);
    if (is_saved_.size() >= kMostFaults && !is_saved_.contains(labels)) {
      labels = labels_at("(others)");
    } else if (const auto [fault, is_new] = is_saved_.try_emplace(labels);
               finding.severity == Severity::kError) {
      if (is_new) services_.log.FirstSighting(model_, finding);
      // A race lies in the file's edges, and no request causes it.
      if (!fault->second && services_.repros != nullptr && !finding.other)
        fault->second = services_.repros->Offer({model_, version_, session_, inputs, finding});
    }
    if (counted.insert(labels).second) services_.metrics.Add(Metric::kFindings, labels);
  }
}

}  // namespace tensorsan::serve
