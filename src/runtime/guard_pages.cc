#include "runtime/guard_pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csetjmp>
#include <csignal>
#include <cstdint>
#include <mutex>
#include <utility>

#include "base/arithmetic.h"
#include "base/memory.h"

namespace tensorsan {
namespace {

// Wide enough for an access that is some rows astray. It costs addresses, but no memory.
constexpr size_t kGuardBytes = size_t{4} << 20;

class Trap;
thread_local Trap* armed_trap = nullptr;
struct sigaction earlier_action;

class Trap {
 public:
  Trap() : outer_(std::exchange(armed_trap, this)) {}
  Trap(const Trap&) = delete;
  Trap& operator=(const Trap&) = delete;
  ~Trap() { armed_trap = outer_; }

  sigjmp_buf exit;
  const void* volatile address = nullptr;

 private:
  Trap* outer_;
};

void OnFault(int signal, siginfo_t* info, void* machine) {
  const bool was_sent = info->si_code <= 0;
  if (armed_trap != nullptr && !was_sent) {
    armed_trap->address = info->si_addr;
    siglongjmp(armed_trap->exit, 1);
  }
  if ((earlier_action.sa_flags & SA_SIGINFO) != 0) return earlier_action.sa_sigaction(signal, info, machine);
  // A true fault recurs on return, and then meets the earlier action.
  sigaction(signal, &earlier_action, nullptr);
  if (was_sent) raise(signal);
}

void InstallHandler() {
  struct sigaction action{};
  action.sa_sigaction = OnFault;
  // The signal stays unblocked, so the jump need not restore a mask.
  action.sa_flags = SA_SIGINFO | SA_NODEFER | SA_ONSTACK;
  Expect(sigaction(SIGSEGV, &action, &earlier_action) == 0, "cannot handle segmentation faults");
}

}  // namespace

std::span<std::byte> GuardedPages::Reserve(size_t bytes) {
  if (!pages_.empty() && bytes <= pages_.size()) return pages_;
  RequireMemory(bytes);
  Unmap();
  const size_t size = RoundUp(std::max<size_t>(bytes, 1), sysconf(_SC_PAGESIZE));
  void* block = mmap(nullptr, size + 2 * kGuardBytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (block != MAP_FAILED) mapping_ = {static_cast<std::byte*>(block), size + 2 * kGuardBytes};
  if (mapping_.empty() || mprotect(&mapping_[kGuardBytes], size, PROT_READ | PROT_WRITE) != 0) {
    throw Error(ErrorKind::kLimit,
                Format("cannot map {} between guard pages", FormatBytes(static_cast<double>(size))),
                "use smaller inputs, or run without --self-check");
  }
  pages_ = mapping_.subspan(kGuardBytes, size);
  return pages_;
}

bool GuardedPages::Surrounds(const void* address) const {
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(mapping_.data()) <
         mapping_.size();
}

void GuardedPages::Unmap() {
  if (!mapping_.empty()) munmap(mapping_.data(), mapping_.size());
  mapping_ = pages_ = {};
}

std::optional<const void*> CatchMemoryFault(FunctionRef<void()> work) {
  static std::once_flag installed;
  std::call_once(installed, InstallHandler);
  Trap trap;
  if (sigsetjmp(trap.exit, 0) != 0) return static_cast<const void*>(trap.address);
  work();
  return std::nullopt;
}

}  // namespace tensorsan
