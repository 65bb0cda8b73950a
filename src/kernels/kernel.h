#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/function_ref.h"

// Every kernel keeps three promises that the sanitizer rests on:
//  - NaN propagates, through Relu, Max, Clip, pooling and exp too.
//  - A NaN or an infinity that it gives birth to raises a sticky floating-point flag, and healthy data, a
//    flowing -inf mask included, raises none of invalid, overflow and divide-by-zero.
//  - All work runs on the caller's Workers.
namespace tensorsan::kernels {

using Extents = std::vector<int64_t>;

enum class Isa { kPortable, kAvx2, kAvx512, kNeon };

std::string_view Name(Isa isa);

// The instruction sets that this build has and this CPU runs, fastest first. The last is kPortable.
std::span<const Isa> AvailableIsas();

inline constexpr size_t kWorkerScratchBytes = size_t{1} << 20;

class Workers {
 public:
  // `scratch` is kWorkerScratchBytes of aligned memory that belongs to the thread that runs the task.
  using Task = FunctionRef<void(int64_t index, std::byte* scratch)>;

  virtual ~Workers() = default;
  virtual int size() const = 0;

  // Runs tasks [0, count) and waits for them. Each worker starts on its own contiguous share, in order, and
  // then steals. Waking workers costs about a microsecond. Tasks neither throw nor call For.
  virtual void For(int64_t count, Task task) = 0;
};

// Tensors are dense, row-major and aligned only to their element type.
struct Call {
  std::span<const void* const> inputs;
  std::span<void* const> outputs;
  std::byte* scratch;  // Kernel::scratch_bytes() of aligned memory, shared by all workers.
  Workers& workers;
};

// One operation with all its sizes fixed. It is cheap to make, since that happens for each new input shape.
// Run allocates nothing, and many threads may call it at once.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual std::string_view name() const = 0;
  virtual size_t scratch_bytes() const { return 0; }
  virtual void Run(const Call& call) const = 0;
};

using KernelPtr = std::unique_ptr<const Kernel>;

}  // namespace tensorsan::kernels
