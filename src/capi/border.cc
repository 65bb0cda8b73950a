#include "capi/border.h"

#include <new>

#include "base/float_environment.h"

namespace tensorsan::capi {
namespace {

// Reporting a lack of memory must take none, so this one is shared and never freed.
tensorsan_status out_of_memory{TENSORSAN_LIMIT, "out of memory", ""};

tensorsan_code CodeOf(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kInvalid:
    case ErrorKind::kShape:
      return TENSORSAN_INVALID;
    case ErrorKind::kUnsupported:
      return TENSORSAN_UNSUPPORTED;
    case ErrorKind::kLimit:
      return TENSORSAN_LIMIT;
    case ErrorKind::kFault:
      return TENSORSAN_FAULT;
    case ErrorKind::kCancelled:
      return TENSORSAN_CANCELLED;
    case ErrorKind::kInternal:
      break;
  }
  return TENSORSAN_INTERNAL;
}

tensorsan_status* NewStatus(tensorsan_code code, const char* message, const char* remedy) noexcept {
  try {
    return new tensorsan_status{code, message, remedy};
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  }
}

}  // namespace

tensorsan_status* Guarded(FunctionRef<void()> work) noexcept {
  const DefaultFloatEnvironment environment;
  try {
    work();
    return nullptr;
  } catch (const Error& error) {
    return NewStatus(CodeOf(error.kind()), error.what(), error.help().c_str());
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  } catch (const std::exception& error) {
    return NewStatus(TENSORSAN_INTERNAL, error.what(), "please report this");
  } catch (...) {
    return NewStatus(TENSORSAN_INTERNAL, "an unknown exception was thrown", "please report this");
  }
}

tensorsan_status* CopyOf(const tensorsan_status* status) noexcept {
  return status == nullptr ? nullptr
                           : NewStatus(status->code, status->message.c_str(), status->remedy.c_str());
}

void FailOnNull(const char* parameter) {
  throw Error(ErrorKind::kInvalid, Format("the argument '{}' is NULL", parameter),
              "check the status of the call that should have made it");
}

}  // namespace tensorsan::capi

const char* tensorsan_version() { return TENSORSAN_VERSION; }

tensorsan_code tensorsan_status_code(const tensorsan_status* status) {
  return status != nullptr ? status->code : TENSORSAN_OK;
}

const char* tensorsan_status_message(const tensorsan_status* status) {
  return status != nullptr ? status->message.c_str() : "";
}

const char* tensorsan_status_remedy(const tensorsan_status* status) {
  return status != nullptr ? status->remedy.c_str() : "";
}

void tensorsan_status_free(tensorsan_status* status) {
  if (status != &tensorsan::capi::out_of_memory) delete status;
}
