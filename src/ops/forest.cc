#include "ops/forest.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "ops/wide.h"

namespace tensorsan {
namespace {

constexpr int64_t kMostNodes = (int64_t{1} << 30) - 1;
constexpr int64_t kMostRowsAtOnce = 256;

// Walks that advance together, so that each one's load need not wait for the last.
constexpr int kLanes = 8;

void RequireIndex(int64_t index, int64_t count, std::string_view role) {
  Require(index >= 0 && index < count, "{} is {}, outside the range from 0 to {}", role, index, count - 1);
}

}  // namespace

Forest::Forest(Description description)
    : base_(std::move(description.base)), targets_(description.targets), aggregate_(description.aggregate) {
  const int64_t count = std::ssize(description.nodes);
  Require(targets_ > 0 && targets_ <= kMostTargets, "it must have 1 to {} targets, not {}", kMostTargets,
          targets_);
  Require(count <= kMostNodes && std::ssize(description.weights) <= kMostNodes, "it has more than {} nodes",
          kMostNodes);
  Require(!description.roots.empty(), "it has no trees");
  Require(base_.empty() || std::ssize(base_) == targets_, "it has {} for {}",
          Counted(std::ssize(base_), "base value"), Counted(targets_, "target"));
  base_.resize(targets_);
  std::span<const double> members = description.members;
  forks_.reserve(count);
  for (const Branch& branch : description.nodes) {
    if (branch.test == Test::kLeaf) {
      const auto self = static_cast<int32_t>(forks_.size());
      forks_.push_back({.next = {self, self}, .is_leaf = 1});
      continue;
    }
    RequireIndex(branch.feature, INT32_MAX, "a feature");
    for (const int64_t child : {branch.if_true, branch.if_false}) RequireIndex(child, count, "a child");
    features_ = std::max(features_, branch.feature + 1);
    forks_.push_back(ForkOf(branch, members));
  }
  for (const int64_t root : description.roots) {
    RequireIndex(root, count, "a root");
    roots_.push_back(static_cast<int32_t>(root));
  }
  RejectCycles();
  FileWeights(std::move(description.weights));
}

Forest::Fork Forest::ForkOf(const Branch& branch, std::span<const double>& members) {
  using enum Test;
  const Test test = branch.test;
  const bool high_is_true = test != kAtMost && test != kBelow && test != kUnequal;
  const bool is_strict = test == kBelow || test == kAtLeast;
  Fork fork{.threshold = branch.threshold, .feature = static_cast<int32_t>(branch.feature)};
  fork.next[high_is_true ? 1 : 0] = static_cast<int32_t>(branch.if_true);
  fork.next[high_is_true ? 0 : 1] = static_cast<int32_t>(branch.if_false);
  fork.side_of_nan = (branch.missing_is_true || test == kUnequal) == high_is_true ? 1 : 0;
  const bool is_constant = std::isnan(fork.threshold) || (is_strict && fork.threshold == -INFINITY);
  if (test == kMember) {
    Require(!members.empty(), "it has fewer sets in 'membership_values' than nodes that test one");
    const auto end = std::ranges::find_if(members, IsNanValue<double>);
    std::ranges::sort(sets_.emplace_back(members.begin(), end));
    members = {end == members.end() ? end : end + 1, members.end()};
  } else if (is_constant) {
    // No number is in the empty set, so all go to the side that is left for them.
    sets_.emplace_back();
    const bool holds = test == kUnequal || (test == kAtLeast && !std::isnan(fork.threshold));
    if (holds == high_is_true) {
      std::swap(fork.next[0], fork.next[1]);
      fork.side_of_nan ^= 1U;
    }
  } else if (test == kEqual || test == kUnequal) {
    sets_.push_back({fork.threshold});
  } else {
    if (is_strict) FaultFlagsOf([&] { fork.threshold = std::nextafter(fork.threshold, -INFINITY); });
    return fork;
  }
  fork.set = sets_.size();
  return fork;
}

// Takes away the nodes that nothing leads to, again and again. A cycle stays.
void Forest::RejectCycles() const {
  std::vector<int64_t> parents(forks_.size());
  for (const Fork& fork : forks_) {
    for (const int32_t child : fork.next) parents[child] += fork.is_leaf != 0 ? 0 : 1;
  }
  std::vector<size_t> free;
  for (size_t node = 0; node < forks_.size(); ++node) {
    if (parents[node] == 0) free.push_back(node);
  }
  for (size_t i = 0; i < free.size(); ++i) {
    const Fork& fork = forks_[free[i]];
    for (const int32_t child : fork.next) {
      if (fork.is_leaf == 0 && --parents[child] == 0) free.push_back(child);
    }
  }
  Require(free.size() == forks_.size(), "a tree has a cycle: some of its paths never reach a leaf");
}

void Forest::FileWeights(std::vector<Weight> weights) {
  first_weights_.resize(forks_.size() + 1);
  for (const Weight& weight : weights) {
    RequireIndex(weight.leaf, std::ssize(forks_), "a leaf");
    RequireIndex(weight.target, targets_, "a leaf's target or class");
  }
  // A classifier's leaves are mostly zeros.
  if (aggregate_ == Aggregate::kSum)
    std::erase_if(weights, [](const Weight& weight) { return weight.value == 0; });
  for (const Weight& weight : weights) ++first_weights_[weight.leaf + 1];
  std::partial_sum(first_weights_.begin(), first_weights_.end(), first_weights_.begin());
  std::vector<int32_t> places = first_weights_;
  weights_.resize(weights.size());
  for (const Weight& weight : weights) weights_[places[weight.leaf]++] = weight;
}

inline int32_t Forest::Step(int32_t node, double x) const {
  const Fork& fork = forks_[node];
  if (std::isnan(x)) [[unlikely]] {
    return fork.next[fork.side_of_nan];
  }
  if (fork.set != 0) [[unlikely]] {
    return fork.next[std::ranges::binary_search(sets_[fork.set - 1], x) ? 1 : 0];
  }
  return fork.next[std::isgreater(x, fork.threshold) ? 1 : 0];
}

// Each row meets the trees in their order, so its sums do not depend on the other rows.
template <typename T>
void Forest::Walk(const T* rows, int64_t count, int64_t width, double* totals, double* hits) const {
  const bool sums = aggregate_ == Aggregate::kSum || aggregate_ == Aggregate::kAverage;
  for (int64_t tree = 0, row = 0; tree < trees();) {
    std::array<int32_t, kLanes> nodes{};
    std::array<int64_t, kLanes> own_rows{};
    std::array<const T*, kLanes> features{};
    int used = 0;
    for (int lane = 0; lane < kLanes; ++lane) {
      nodes[lane] = roots_[std::min(tree, trees() - 1)];
      own_rows[lane] = row;
      features[lane] = rows + row * width;
      if (tree == trees()) continue;
      ++used;
      if (++row == count) {
        row = 0;
        ++tree;
      }
    }
    for (uint32_t all_ended = 0; all_ended == 0;) {
      all_ended = 1;
#pragma GCC unroll 8
      for (int lane = 0; lane < kLanes; ++lane) {
        nodes[lane] = Step(nodes[lane], features[lane][forks_[nodes[lane]].feature]);
        all_ended &= forks_[nodes[lane]].is_leaf;
      }
    }
    for (int lane = 0; lane < used; ++lane) {
      for (int32_t i = first_weights_[nodes[lane]]; i < first_weights_[nodes[lane] + 1]; ++i) {
        const int64_t at = own_rows[lane] * targets_ + weights_[i].target;
        const double value = weights_[i].value;
        if (sums) {
          totals[at] += value;
        } else if (hits[at]++ == 0) {
          totals[at] = value;
        } else {
          totals[at] = aggregate_ == Aggregate::kMin ? Smaller(totals[at], value) : Larger(totals[at], value);
        }
      }
    }
  }
}

template <typename T>
void Forest::Score(const T* rows, int64_t count, int64_t width, T* scores, std::span<double> scratch) const {
  const int64_t block = std::min(kMostRowsAtOnce, std::ssize(scratch) / (kScratchPerTarget * targets_));
  const auto divisor = static_cast<double>(aggregate_ == Aggregate::kAverage ? trees() : 1);
  for (int64_t first = 0; first < count; first += block) {
    const int64_t size = std::min(block, count - first);
    std::fill_n(scratch.begin(), kScratchPerTarget * size * targets_, 0.0);
    Walk(rows + first * width, size, width, scratch.data(), scratch.data() + size * targets_);
    for (int64_t row = 0; row < size; ++row) {
      for (int64_t target = 0; target < targets_; ++target)
        *scores++ = static_cast<T>(scratch[row * targets_ + target] / divisor + base_[target]);
    }
  }
}

template void Forest::Score(const float*, int64_t, int64_t, float*, std::span<double>) const;
template void Forest::Score(const double*, int64_t, int64_t, double*, std::span<double>) const;

}  // namespace tensorsan
