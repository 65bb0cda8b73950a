#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

namespace tensorsan::serve {

// metrics.cc has their names and meanings.
enum class Metric {
  kHttpResponses,
  kConnections,
  kBytesInFlight,
  kModelReady,
  kRequests,
  kRequestSeconds,
  kQueueLength,
  kQueueSeconds,
  kRunSeconds,
  kBatchRequests,
  kBatchesRerun,
  kFindings,
  kRepros,
  kCount,
};

// `name="value"`, escaped. A comma joins several.
std::string Label(std::string_view name, std::string_view value);

// What Prometheus scrapes. Many threads may use it at once. No label may come from a request, since each set
// of labels stays for ever.
class Metrics {
 public:
  void Add(Metric metric, const std::string& labels, double amount = 1);
  void Set(Metric metric, const std::string& labels, double value);
  void Observe(Metric histogram, const std::string& labels, double value);

  std::string AsText() const;

 private:
  struct Series {
    double sum = 0;
    std::vector<int64_t> buckets;
  };

  mutable std::mutex mutex_;
  std::array<std::map<std::string, Series>, static_cast<size_t>(Metric::kCount)> series_;
};

}  // namespace tensorsan::serve
