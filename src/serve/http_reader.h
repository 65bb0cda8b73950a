#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "serve/http_message.h"

namespace tensorsan::serve {

// Turns the bytes of one connection into requests.
class HttpReader {
 public:
  static constexpr size_t kMostHeaderBytes = 16 << 10;

  enum class Step {
    kNeedMore,
    kContinue,  // Likewise, but the client waits for "100 Continue".
    kRequest,
    kRefusal,  // The connection cannot go on.
  };

  HttpReader(int64_t max_body, MemoryBudget& budget);
  ~HttpReader();

  // It keeps the bytes that follow a request, so call it with none after TakeRequest.
  Step Feed(std::string_view bytes);

  bool has_begun() const;  // Whether a part of a request has come.
  bool keep_alive() const;
  HttpRequest TakeRequest();
  HttpResponse TakeRefusal();

  // Lets go of a request that will not be finished.
  void Discard();

 private:
  class Parser;

  Step Parse(std::string_view& bytes);

  int64_t max_body_;
  MemoryBudget& budget_;
  std::unique_ptr<Parser> parser_;  // Null between requests.
  std::string unparsed_;
};

}  // namespace tensorsan::serve
