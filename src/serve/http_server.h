#pragma once

#include <functional>
#include <memory>
#include <string>

#include "serve/http_message.h"
#include "serve/metrics.h"
#include "serve/options.h"

namespace tensorsan::serve {

// To be called once, from any thread, while the server lives.
using Reply = std::function<void(HttpResponse)>;

// HTTP/1.1 on one thread, which never waits for a client.
class HttpServer {
 public:
  // These are called on that thread, so they must be quick.
  struct Handlers {
    std::function<void(HttpRequest, const Reply&)> request;
    std::function<void()> draining;
  };

  // Takes the port, or throws.
  HttpServer(const ServeOptions& options, MemoryBudget& budget, Metrics& metrics);
  ~HttpServer();

  int port() const;
  std::string url() const;
  bool is_loopback() const;

  // Serves on the calling thread until it has drained. `started` is called once signals are handled.
  void Run(Handlers handlers, const std::function<void()>& started);

  // Takes no more connections, and finishes the requests that have begun. Any thread may call it.
  void Drain();

 private:
  class Listener;
  class Connection;
  std::unique_ptr<Listener> listener_;
};

}  // namespace tensorsan::serve
