#pragma once

#include <cstddef>
#include <memory>

namespace tensorsan {

// Like AllocateBytes, for blocks that live about as long as their neighbours, such as a model's packed
// weights. They lie side by side on huge pages, which are far quicker to fault in and to stream through.
std::shared_ptr<std::byte> AllocateLasting(size_t bytes);

}  // namespace tensorsan
