#include "serve/catalog.h"

#include <algorithm>

namespace tensorsan::serve {
namespace {

void Announce(const CatalogEntry& entry, Log& log) {
  const ModelSource& source = entry.source;
  const std::string title = Format("model {}, version {}", Quoted(source.name), source.version);
  if (source.failure) return log.Failure(source.failure->Within("cannot serve " + title));
  const Batching& batching = entry.served->batching();
  log.Note(batching.obstacle().empty()
               ? Format("{}: batches of up to {} rows", title, batching.most_rows())
               : Format("{}: no batches, as {}", title, Printable(batching.obstacle())));
  if (!batching.doubt().empty()) {
    log.Note(Format("{}: batches rest on dynamic_batching in config.pbtxt, and are not proven safe, as {}",
                    title, Printable(batching.doubt())));
  }
  if (!source.config.ignored.empty())
    log.Note(Format("{}: in config.pbtxt, these have no effect: {}", title,
                    Join(source.config.ignored, ", ", Quoted)));
}

}  // namespace

Catalog LoadCatalog(const std::string& folder, const SessionOptions& session_options,
                    const Services& services) {
  Catalog catalog;
  for (ModelSource& source : FindModels(folder)) {
    CatalogEntry& entry = catalog.emplace_back(CatalogEntry{std::move(source)});
    try {
      if (!entry.source.failure)
        entry.served = std::make_unique<ServedModel>(entry.source, session_options, services);
    } catch (const Error& error) {
      entry.source.failure = error;
    }
    services.metrics.Set(Metric::kModelReady, LabelsOf(entry.source), entry.served != nullptr ? 1 : 0);
    Announce(entry, services.log);
  }
  if (std::ranges::none_of(catalog, [](const CatalogEntry& entry) { return entry.served != nullptr; })) {
    throw Error(ErrorKind::kInvalid, Format("no model in {} can be served", Printable(folder)),
                "see the errors above");
  }
  return catalog;
}

}  // namespace tensorsan::serve
