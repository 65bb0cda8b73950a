#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "serve/log.h"
#include "serve/options.h"
#include "session/session.h"

namespace tensorsan::serve {

// Serves the models of a folder over the Open Inference protocol: see docs/serve.md.
class Server {
 public:
  // Takes the port, and then loads the models. `version` is the program's. The log must outlive this.
  Server(const std::string& folder, const ServeOptions& options, const SessionOptions& session_options,
         std::string_view version, Log& log);
  ~Server();

  int port() const;
  std::string url() const;

  // Serves on the calling thread until it has drained. `started` is called once signals are handled.
  void Run(const std::function<void()>& started);

  // Any thread may call it.
  void Drain();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace tensorsan::serve
