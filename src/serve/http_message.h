#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "serve/memory_budget.h"
#include "tensor/tensor.h"

namespace tensorsan::serve {

enum class Status {
  kOk = 200,
  kBadRequest = 400,
  kNotFound = 404,
  kMethodNotAllowed = 405,
  kRequestTimeout = 408,
  kTooLarge = 413,
  kUnsupportedMedia = 415,
  kTooManyRequests = 429,
  kHeaderTooLarge = 431,
  kInternalError = 500,
  kNotImplemented = 501,
  kUnavailable = 503,
  kRunTimeout = 504,
};

struct HttpRequest {
  std::string method;
  std::string target;
  std::vector<std::pair<std::string, std::string>> fields;  // The names are in lower case.
  std::string body;
  MemoryBudget::Claim claim;

  std::optional<std::string_view> Field(std::string_view name) const;
};

struct HttpResponse {
  Status status = Status::kOk;
  std::string body;
  std::vector<Tensor> tail;  // Their bytes follow the body, and are not copied.
  std::string_view content_type = "application/json";
  std::string fields;  // Further lines of the header, each with its end.
  MemoryBudget::Claim claim;

  int64_t size() const;
};

// The protocol's error object.
HttpResponse Refusal(Status status, std::string_view cause, std::string_view help = {});

// For the exception that is being handled.
HttpResponse RefusalOfException();

HttpResponse RefusalForMemory();

}  // namespace tensorsan::serve
