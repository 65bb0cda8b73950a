#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tensorsan {

// Decision trees, checked and laid out for walking. Leaves add weights to targets.
class Forest {
 public:
  static constexpr int64_t kMostTargets = int64_t{1} << 16;
  static constexpr int64_t kScratchPerTarget = 2;

  // The numbers are those of ONNX's TreeEnsemble.
  enum class Test : uint8_t { kAtMost, kBelow, kAtLeast, kAbove, kEqual, kUnequal, kMember, kLeaf };
  enum class Aggregate : uint8_t { kAverage, kSum, kMin, kMax };

  struct Branch {
    Test test = Test::kLeaf;
    bool missing_is_true = false;
    int64_t feature = 0;
    double threshold = 0;
    int64_t if_true = 0;
    int64_t if_false = 0;
  };

  struct Weight {
    int64_t leaf = 0;
    int64_t target = 0;
    double value = 0;
  };

  // As a file gives it, but with one numbering for all the nodes. Nothing in it is trusted.
  struct Description {
    std::vector<Branch> nodes;
    std::vector<int64_t> roots;
    std::vector<Weight> weights;
    std::vector<double> members;  // A set for each kMember in turn. A NaN ends each.
    std::vector<double> base;     // Empty, or one for each target.
    int64_t targets = 1;
    Aggregate aggregate = Aggregate::kSum;
  };

  // Throws if an index is out of range, or a path has no end.
  explicit Forest(Description description);

  int64_t targets() const { return targets_; }
  int64_t trees() const { return std::ssize(roots_); }
  int64_t features() const { return features_; }  // The least that a row may have.

  // `scratch` needs kScratchPerTarget for each target. With more, more rows meet a tree while it is in the
  // cache.
  template <typename T>
  void Score(const T* rows, int64_t count, int64_t width, T* scores, std::span<double> scratch) const;

 private:
  // It goes to next[1] if the feature is above the threshold, or is in its set. A leaf leads to itself.
  struct Fork {
    double threshold = 0;
    int32_t feature = 0;
    int32_t next[2] = {};
    uint32_t set : 30 = 0;  // Counted from 1.
    uint32_t side_of_nan : 1 = 0;
    uint32_t is_leaf : 1 = 0;
  };

  Fork ForkOf(const Branch& branch, std::span<const double>& members);
  void RejectCycles() const;
  void FileWeights(std::vector<Weight> weights);
  int32_t Step(int32_t node, double x) const;
  template <typename T>
  void Walk(const T* rows, int64_t count, int64_t width, double* totals, double* hits) const;

  std::vector<Fork> forks_;
  std::vector<int32_t> roots_;
  std::vector<std::vector<double>> sets_;  // Sorted.
  std::vector<Weight> weights_;            // By leaf.
  std::vector<int32_t> first_weights_;     // For each node, and one more.
  std::vector<double> base_;
  int64_t targets_;
  int64_t features_ = 1;
  Aggregate aggregate_;
};

}  // namespace tensorsan
