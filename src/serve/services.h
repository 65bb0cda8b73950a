#pragma once

#include "serve/codec_threads.h"
#include "serve/log.h"
#include "serve/memory_budget.h"
#include "serve/metrics.h"
#include "serve/options.h"
#include "serve/repro_store.h"

namespace tensorsan::serve {

// What the models of a server share.
struct Services {
  const ServeOptions& options;
  Log& log;
  MemoryBudget& budget;
  Metrics& metrics;
  CodecThreads& codecs;
  ReproStore* repros;  // Null unless requests are checked.
};

}  // namespace tensorsan::serve
