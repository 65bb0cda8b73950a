#pragma once

#include <tensorsan/tensorsan.h>

#include <string>

#include "base/error.h"
#include "base/function_ref.h"

struct tensorsan_status {
  tensorsan_code code = TENSORSAN_OK;
  std::string message;
  std::string remedy;
};

// What every function of the C API does at the border.
namespace tensorsan::capi {

// Runs `work` in the default floating-point environment, restores the caller's, and turns any exception into
// a status.
tensorsan_status* Guarded(FunctionRef<void()> work) noexcept;

// For an accessor that may allocate: null if `work` throws.
template <typename Work>
auto NullOnFailure(Work work) noexcept {
  decltype(work()) result = nullptr;
  tensorsan_status_free(Guarded([&] { result = work(); }));
  return result;
}

tensorsan_status* CopyOf(const tensorsan_status* status) noexcept;

[[noreturn]] void FailOnNull(const char* parameter);

template <typename T>
T* NotNull(T* pointer, const char* parameter) {
  if (pointer == nullptr) FailOnNull(parameter);
  return pointer;
}

// For a function that gives a new handle. `make` returns it in a std::unique_ptr.
template <typename Handle, typename Make>
tensorsan_status* Create(Handle** out, Make make) noexcept {
  return Guarded([&] {
    *NotNull(out, "out") = nullptr;
    *out = make().release();
  });
}

}  // namespace tensorsan::capi
