#pragma once

#include <cstdint>
#include <string_view>

namespace tensorsan {

// While it lives, a schedule that runs on this thread may take only so much for its arena and its results.
class MemoryAllowance {
 public:
  // `owner` is whose budget this is the rest of, such as "device 0".
  MemoryAllowance(std::string_view owner, int64_t bytes);
  MemoryAllowance(const MemoryAllowance&) = delete;
  MemoryAllowance& operator=(const MemoryAllowance&) = delete;
  ~MemoryAllowance();

  // Null if there is none.
  static const MemoryAllowance* OfThisThread();

  // Throws a kLimit error if that is too much.
  void Admit(size_t bytes) const;

 private:
  const MemoryAllowance* outer_;
  std::string_view owner_;
  int64_t bytes_;
};

}  // namespace tensorsan
