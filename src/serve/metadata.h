#pragma once

#include <string>

#include "serve/catalog.h"

// The JSON that describes models. An entry that is given must be loaded.
namespace tensorsan::serve {

std::string MetadataAsJson(const CatalogEntry& entry, const Catalog& catalog);

// Triton's model configuration, as it is in effect.
std::string ConfigAsJson(const CatalogEntry& entry);

std::string IndexAsJson(const Catalog& catalog, bool only_ready);

}  // namespace tensorsan::serve
