#include "serve/server.h"

#include <algorithm>

#include "runtime/cores.h"
#include "serve/routes.h"

namespace tensorsan::serve {

// Each part ends before those above it, which it uses.
struct Server::Parts {
  Parts(const std::string& folder, ServeOptions chosen, const SessionOptions& session_options,
        std::string_view version, Log& log)
      : options(std::move(chosen)),
        budget(options.max_in_flight),
        http(options, budget, metrics),
        repros(options.check && options.repro_quota > 0 ? std::make_unique<ReproStore>(options, metrics, log)
                                                        : nullptr),
        codecs(std::clamp(AvailableCores() / 2, 2, 8)),
        services{options, log, budget, metrics, codecs, repros.get()},
        catalog(LoadCatalog(folder, session_options, services)),
        routes(catalog, services, version) {}

  ~Parts() { codecs.Stop(); }  // Their tasks use the models, as the models use them.

  const ServeOptions options;
  MemoryBudget budget;
  Metrics metrics;
  HttpServer http;
  std::unique_ptr<ReproStore> repros;
  CodecThreads codecs;
  const Services services;
  const Catalog catalog;
  Routes routes;
};

Server::Server(const std::string& folder, const ServeOptions& options, const SessionOptions& session_options,
               std::string_view version, Log& log)
    : parts_(std::make_unique<Parts>(folder, options, session_options, version, log)) {
  if (!parts_->http.is_loopback())
    log.Note("other machines can reach this address, and the server has neither passwords nor TLS");
}

Server::~Server() = default;

int Server::port() const { return parts_->http.port(); }
std::string Server::url() const { return parts_->http.url(); }
void Server::Drain() { parts_->http.Drain(); }

void Server::Run(const std::function<void()>& started) {
  Routes& routes = parts_->routes;
  parts_->http.Run(
      {.request = [&](HttpRequest request, const Reply& reply) { routes.Handle(std::move(request), reply); },
       .draining = [&] { routes.NoteDraining(); }},
      started);
}

}  // namespace tensorsan::serve
