#pragma once

#include <span>
#include <string>
#include <vector>

#include "serve/catalog.h"

namespace tensorsan::serve {

// Answers each request by its path. It runs on the thread of the connections.
class Routes {
 public:
  Routes(const Catalog& catalog, const Services& services, std::string_view version)
      : catalog_(catalog), services_(services), version_(version) {}

  void Handle(HttpRequest request, const Reply& reply) const;
  void NoteDraining();

 private:
  using Path = std::span<const std::string>;

  // These give nothing if a model has taken the request, and will reply.
  std::optional<HttpResponse> Route(HttpRequest& request, const Reply& reply) const;
  std::optional<HttpResponse> RouteModel(Path path, HttpRequest& request, const Reply& reply) const;

  const CatalogEntry* Find(std::string_view name, const std::string* version) const;
  HttpResponse Index(std::string_view body) const;
  HttpResponse Scrape() const;

  const Catalog& catalog_;
  const Services& services_;
  std::string version_;
  bool draining_ = false;
};

}  // namespace tensorsan::serve
