#include "serve/http_message.h"

#include <new>

#include "serve/json_writer.h"

namespace tensorsan::serve {
namespace {

Status StatusOf(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kLimit:
      return Status::kTooLarge;
    case ErrorKind::kInternal:
      return Status::kInternalError;
    case ErrorKind::kCancelled:
      return Status::kRunTimeout;
    default:
      return Status::kBadRequest;
  }
}

}  // namespace

std::optional<std::string_view> HttpRequest::Field(std::string_view name) const {
  for (const auto& [key, value] : fields) {
    if (key == name) return value;
  }
  return std::nullopt;
}

int64_t HttpResponse::size() const {
  int64_t bytes = std::ssize(body);
  for (const Tensor& tensor : tail) bytes += tensor.byte_size();
  return bytes;
}

HttpResponse Refusal(Status status, std::string_view cause, std::string_view help) {
  const std::string text = help.empty() ? std::string(cause) : Format("{}; {}", cause, help);
  return {.status = status,
          .body = Format(R"({{"error":{}}})", JsonString(text)),
          .fields = status == Status::kTooManyRequests ? "Retry-After: 1\r\n" : ""};
}

HttpResponse RefusalOfException() {
  try {
    throw;
  } catch (const Error& error) {
    return Refusal(StatusOf(error.kind()), error.message(), error.help());
  } catch (const std::bad_alloc&) {
    return Refusal(Status::kUnavailable, "the server is out of memory", "send smaller inputs");
  } catch (const std::exception& error) {
    return Refusal(Status::kInternalError, "internal error: " + Printable(error.what()));
  }
}

HttpResponse RefusalForMemory() {
  return Refusal(Status::kTooManyRequests, "the requests under way take all the memory that they may",
                 "try again later, or raise --max-in-flight");
}

}  // namespace tensorsan::serve
