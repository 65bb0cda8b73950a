#include "excursion.h"

#include <unistd.h>

#include <ctime>
#include <exception>

namespace tensorsan::python {
namespace {

// Taking the lock from a busy thread costs 5 ms.
constexpr int64_t kLookEveryMs = 100;

int64_t CoarseMilliseconds() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1'000'000;
}

}  // namespace

Excursion::Excursion() : thread_(PyEval_SaveThread()) {}

Excursion::~Excursion() { Return(); }

void Excursion::Return() noexcept {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    // The interpreter is shutting down, and ends a daemon thread by unwinding it. That would abort the
    // process.
    for (;;) pause();
  }
}

void Excursion::HeedSignals() {
  const int64_t now = CoarseMilliseconds();
  if (now < next_look_ms_) return;
  const bool is_first_call = next_look_ms_ == 0;
  next_look_ms_ = now + kLookEveryMs;
  if (is_first_call || gettid() != getpid()) return;  // Handlers run only on the main thread.

  const DefaultFloatEnvironment keeps_the_flags_of_the_run;
  Return();
  const std::exception_ptr raised =
      PyErr_CheckSignals() != 0 ? std::make_exception_ptr(nb::python_error()) : nullptr;
  thread_ = PyEval_SaveThread();
  if (raised) std::rethrow_exception(raised);
}

}  // namespace tensorsan::python
