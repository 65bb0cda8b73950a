#include "runtime/result_pool.h"

#include <algorithm>
#include <bit>
#include <list>

#include "base/arithmetic.h"
#include "base/fork.h"
#include "base/memory.h"

namespace tensorsan {
namespace {

constexpr size_t kLeastBytes = 128 << 10;  // Below this, malloc keeps the memory by itself.
constexpr size_t kMostSpareBytes = 64 << 20;

}  // namespace

class ResultPool::Spares {
 public:
  struct Block {
    std::shared_ptr<std::byte> memory;
    size_t bytes;
  };

  // A list of one block, so that giving it back allocates nothing.
  std::list<Block> Take(size_t bytes) {
    std::list<Block> taken;
    const std::lock_guard lock(mutex_);
    const auto fits = [&](const Block& block) { return block.bytes >= bytes && block.bytes <= 2 * bytes; };
    if (const auto block = std::ranges::find_if(blocks_, fits); block != blocks_.end()) {
      bytes_ -= block->bytes;
      taken.splice(taken.end(), blocks_, block);
      return taken;
    }
    // A little room to spare serves a result that grows from run to run.
    const size_t padded = RoundUp(bytes, std::bit_floor(bytes) / 8);
    return {{AllocateBytes(padded), padded}};
  }

  void Give(std::list<Block>& taken) {
    const std::lock_guard lock(mutex_);
    bytes_ += taken.front().bytes;
    blocks_.splice(blocks_.begin(), taken);
    for (; bytes_ > kMostSpareBytes; blocks_.pop_back()) bytes_ -= blocks_.back().bytes;
  }

 private:
  ForkSafeMutex mutex_;
  std::list<Block> blocks_;  // The latest first.
  size_t bytes_ = 0;
};

ResultPool::ResultPool() : spares_(std::make_shared<Spares>()) {}

Tensor ResultPool::Uninitialized(ElementType element, Shape shape) {
  const size_t bytes = CheckedMultiply(ElementCount(shape), ByteWidth(element));
  if (bytes < kLeastBytes || bytes > kMostSpareBytes) return Tensor::Uninitialized(element, std::move(shape));
  std::list<Spares::Block> taken = spares_->Take(bytes);
  std::byte* data = taken.front().memory.get();
  auto give_back = [taken = std::move(taken), pool = std::weak_ptr(spares_)](std::byte*) mutable {
    if (const std::shared_ptr<Spares> spares = pool.lock()) spares->Give(taken);
  };
  return Tensor::Adopt(element, std::move(shape), {data, std::move(give_back)});
}

}  // namespace tensorsan
