#include "serve/metrics.h"

#include <algorithm>
#include <span>

#include "base/format.h"

namespace tensorsan::serve {
namespace {

constexpr std::array kSeconds = {0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1,
                                 0.25,   0.5,   1.0,    2.5,   5.0,  10.0,  30.0};
constexpr std::array kSizes = {1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0};

struct Family {
  std::string_view name;
  std::string_view type;
  std::string_view meaning;
  std::span<const double> bounds;
};

// In the order of Metric.
constexpr auto kFamilies = std::to_array<Family>({
    {"http_responses_total", "counter", "Answers on any route, by status."},
    {"connections", "gauge", "Open connections."},
    {"in_flight_bytes", "gauge", "Memory of the requests and answers under way."},
    {"model_ready", "gauge", "1 if the model is loaded, and 0 if that failed."},
    {"requests_total", "counter", "Inference requests, by status."},
    {"request_seconds", "histogram", "From a whole inference request to its answer.", kSeconds},
    {"queue_length", "gauge", "Requests that wait for a run."},
    {"queue_seconds", "histogram", "How long a request waited for its run.", kSeconds},
    {"run_seconds", "histogram", "How long a run took.", kSeconds},
    {"batch_requests", "histogram", "Requests in a run.", kSizes},
    {"batches_rerun_total", "counter", "Batches whose requests were run again alone."},
    {"findings_total", "counter", "Requests that showed a fault, by node."},
    {"repros_total", "counter", "Faults for which a repro was due, by what became of it."},
});
static_assert(kFamilies.size() == static_cast<size_t>(Metric::kCount));

std::string Braced(const std::string& labels) { return labels.empty() ? "" : "{" + labels + "}"; }

}  // namespace

std::string Label(std::string_view name, std::string_view value) {
  std::string label = Format("{}=\"", name);
  for (const char character : Printable(value)) {
    if (character == '\\' || character == '"') label += '\\';
    label += character;
  }
  return label + '"';
}

void Metrics::Add(Metric metric, const std::string& labels, double amount) {
  const std::lock_guard lock(mutex_);
  series_[static_cast<size_t>(metric)][labels].sum += amount;
}

void Metrics::Set(Metric metric, const std::string& labels, double value) {
  const std::lock_guard lock(mutex_);
  series_[static_cast<size_t>(metric)][labels].sum = value;
}

void Metrics::Observe(Metric histogram, const std::string& labels, double value) {
  const std::span<const double> bounds = kFamilies[static_cast<size_t>(histogram)].bounds;
  const std::lock_guard lock(mutex_);
  Series& series = series_[static_cast<size_t>(histogram)][labels];
  series.sum += value;
  series.buckets.resize(bounds.size() + 1);
  ++series.buckets[std::ranges::lower_bound(bounds, value) - bounds.begin()];
}

std::string Metrics::AsText() const {
  const std::lock_guard lock(mutex_);
  std::string text;
  for (size_t i = 0; i < kFamilies.size(); ++i) {
    const Family& family = kFamilies[i];
    const std::string name = Format("tensorsan_{}", family.name);
    text += Format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, family.meaning, family.type);
    for (const auto& [labels, series] : series_[i]) {
      if (family.bounds.empty()) {
        text += Format("{}{} {}\n", name, Braced(labels), series.sum);
        continue;
      }
      int64_t count = 0;
      for (size_t bucket = 0; bucket < series.buckets.size(); ++bucket) {
        count += series.buckets[bucket];
        const std::string bound =
            bucket < family.bounds.size() ? Format("{}", family.bounds[bucket]) : "+Inf";
        text +=
            Format("{}_bucket{{{}{}le=\"{}\"}} {}\n", name, labels, labels.empty() ? "" : ",", bound, count);
      }
      text += Format("{0}_sum{1} {2}\n{0}_count{1} {3}\n", name, Braced(labels), series.sum, count);
    }
  }
  return text;
}

}  // namespace tensorsan::serve
