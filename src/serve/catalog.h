#pragma once

#include <memory>
#include <vector>

#include "serve/served_model.h"

namespace tensorsan::serve {

// A version of a model, whether or not it could be loaded.
struct CatalogEntry {
  ModelSource source;
  std::unique_ptr<ServedModel> served;  // Null if source.failure says why not.
};

// The versions of one model lie together, the highest last.
using Catalog = std::vector<CatalogEntry>;

// Logs each model, and goes on past one that fails. Throws if all do.
Catalog LoadCatalog(const std::string& folder, const SessionOptions& session_options,
                    const Services& services);

}  // namespace tensorsan::serve
