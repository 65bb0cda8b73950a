#pragma once

#include <memory>

#include "base/file.h"

namespace tensorsan {

// Maps a copy of a large file that has no name on the disk: nobody can overwrite it, and unlike a copy on the
// heap, its pages can leave memory. Null if the file is small, or if no temporary folder can take it.
std::shared_ptr<const MappedFile> CopyToDisk(const MappedFile& file);

}  // namespace tensorsan
