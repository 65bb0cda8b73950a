#pragma once

#include <atomic>
#include <cstdint>
#include <utility>

namespace tensorsan::serve {

// Counts the bytes of all requests and answers that are under way. Many threads may use it at once.
class MemoryBudget {
 public:
  explicit MemoryBudget(int64_t limit) : limit_(limit) {}

  int64_t used() const { return used_; }
  bool exhausted() const { return used_ >= limit_; }

  // A share of the budget, which returns when this goes.
  class Claim {
   public:
    Claim() = default;
    explicit Claim(MemoryBudget& budget) : budget_(&budget) {}
    Claim(Claim&& other) noexcept : budget_(other.budget_), bytes_(std::exchange(other.bytes_, 0)) {}
    Claim& operator=(Claim&& other) noexcept {
      std::swap(budget_, other.budget_);
      std::swap(bytes_, other.bytes_);
      return *this;
    }
    ~Claim() {
      if (bytes_ != 0) budget_->used_ -= bytes_;
    }

    // Growing fails once the others hold the whole budget. So one claim may pass the limit, and no request is
    // refused for ever because its answer is large.
    [[nodiscard]] bool Resize(int64_t bytes) {
      const int64_t growth = bytes - bytes_;
      const int64_t others = budget_->used_.fetch_add(growth) - bytes_;
      if (growth > 0 && others >= budget_->limit_) {
        budget_->used_ -= growth;
        return false;
      }
      bytes_ = bytes;
      return true;
    }

   private:
    MemoryBudget* budget_ = nullptr;
    int64_t bytes_ = 0;
  };

 private:
  const int64_t limit_;
  std::atomic<int64_t> used_ = 0;
};

}  // namespace tensorsan::serve
