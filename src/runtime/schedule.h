#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ir/graph.h"
#include "kernels/kernel.h"
#include "runtime/run_context.h"

namespace tensorsan {

// Where some bytes live during a run.
struct Buffer {
  enum class Kind { kConstant, kArgument, kResult, kArena };

  Kind kind = Kind::kArena;
  size_t position = 0;  // Among the arguments or the results, or in bytes from the start of the arena.
  Tensor constant;
};

// A dense tensor in a buffer. Several may share one, or lie in parts of it.
struct View {
  size_t buffer = 0;
  ElementType element = ElementType::kUnknown;  // Unknown for an omitted operand.
  Shape shape;
  size_t offset = 0;  // In bytes.

  explicit operator bool() const { return element != ElementType::kUnknown; }
  size_t byte_size() const { return ElementCount(shape) * ByteWidth(element); }
};

struct Step {
  const Node* node = nullptr;
  std::shared_ptr<const kernels::Kernel> kernel;  // Without one, the reference evaluator runs the node.
  std::vector<View> inputs;
  std::vector<View> outputs;
  size_t scratch_offset = 0;
  double flops = 0;
  std::optional<size_t> gauge;       // Its peak is one more output of the kernel.
  bool may_overwrite_input = false;  // Its result may take the place of an input of the same size.

  std::string_view kernel_name() const { return kernel != nullptr ? kernel->name() : "reference"; }
  size_t scratch_bytes() const { return kernel != nullptr ? kernel->scratch_bytes() : 0; }
};

// "kernel 'gather' of node 'embed' (Gather)".
std::string Describe(const Step& step);

// A result that starts as an argument's rows, in a CacheBuffer. A step writes only the new ones.
struct Growth {
  size_t result;
  size_t argument;
  int64_t axis;
  int64_t capacity;
};

// A result that may take an argument's memory, if the caller gives that up.
struct Donation {
  size_t result;
  size_t argument;
};

// Straight-line work for one set of argument shapes: every size, kernel and address is fixed.
struct Schedule {
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  std::vector<View> results;
  std::vector<Growth> growths;
  std::vector<Donation> donations;
  size_t arena_bytes = 0;
  size_t gauge_limit = 0;

  // What the work that was done while binding would have left in each run's context.
  int fault_flags = 0;
  std::vector<std::pair<size_t, float>> peaks;

  // Allocates only the results. The fault flags end up among the context's alarms.
  std::vector<Tensor> Run(const std::vector<Tensor>& arguments, RunContext& context) const;

  // For each buffer, the bytes that steps write in it.
  std::vector<size_t> BufferBytes() const;

  // A step follows the writers of its inputs, and the last users of the arena bytes that it writes. Steps may
  // share a gauge, since they only raise it, atomically. The edges are found at the first call, which any
  // thread may make, and the schedule must not change after it.
  const Dependencies& dependencies() const;

 private:
  struct Lazy {
    std::once_flag found;
    Dependencies edges;
    std::atomic<bool> has_run = false;
    std::once_flag weighed;
    std::optional<JobGraph> branches;
  };

  // Null if the steps should run in order.
  const JobGraph* BranchesFor(int threads) const;

  std::unique_ptr<Lazy> lazy_ = std::make_unique<Lazy>();
};

}  // namespace tensorsan
