#include "formats/private_copy.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "base/error.h"

namespace tensorsan {
namespace {

constexpr size_t kLargeBytes = size_t{8} << 20;
constexpr size_t kPartBytes = size_t{8} << 20;

// A folder that lives in memory would save nothing, and one that is nearly full is left to others.
bool CanTake(const char* folder, size_t bytes) {
  struct statfs system{};
  return statfs(folder, &system) == 0 && system.f_type != TMPFS_MAGIC &&
         system.f_bavail * static_cast<size_t>(system.f_bsize) / 2 >= bytes;
}

// Writing past the limit would raise SIGXFSZ, which ends the process.
bool MayWrite(size_t bytes) {
  rlimit limit{};
  return getrlimit(RLIMIT_FSIZE, &limit) == 0 && bytes <= limit.rlim_cur;
}

std::shared_ptr<const MappedFile> FillAndMap(int descriptor, const MappedFile& file) {
  for (std::string_view rest = file.bytes(); !rest.empty();) {
    const ssize_t count = write(descriptor, rest.data(), std::min(rest.size(), kPartBytes));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return nullptr;
    file.Release(rest.substr(0, count));
    rest.remove_prefix(count);
  }
  try {
    return MappedFile::Open(Format("/proc/self/fd/{}", descriptor));
  } catch (const Error&) {
    return nullptr;
  }
}

std::shared_ptr<const MappedFile> CopyInto(const char* folder, const MappedFile& file) {
  if (!CanTake(folder, file.bytes().size())) return nullptr;
  // Not every file system has O_TMPFILE.
  std::string name = Format("{}/tensorsan-XXXXXX", folder);
  const int descriptor = mkostemp(name.data(), O_CLOEXEC);
  if (descriptor < 0) return nullptr;
  const std::unique_ptr<const int, void (*)(const int*)> closer(&descriptor,
                                                                [](const int* number) { close(*number); });
  return unlink(name.c_str()) == 0 ? FillAndMap(descriptor, file) : nullptr;
}

}  // namespace

std::shared_ptr<const MappedFile> CopyToDisk(const MappedFile& file) {
  if (file.bytes().size() < kLargeBytes || !MayWrite(file.bytes().size())) return nullptr;
  const char* chosen = std::getenv("TMPDIR");
  if (chosen != nullptr && *chosen != '\0') return CopyInto(chosen, file);
  if (auto copy = CopyInto("/tmp", file)) return copy;
  return CopyInto("/var/tmp", file);
}

}  // namespace tensorsan
