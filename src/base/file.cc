#include "base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>

#include "base/arithmetic.h"
#include "base/error.h"

namespace tensorsan {
namespace {

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }
  int number() const { return number_; }

 private:
  int number_;
};

[[noreturn]] void FailToRead(std::string_view action) {
  throw Error(ErrorKind::kInvalid, Format("cannot {} the file: {}", action, std::strerror(errno)),
              "check the path and its permissions");
}

std::string ReadToEnd(int descriptor) {
  std::string text;
  std::array<char, 1 << 16> block{};
  for (;;) {
    const ssize_t count = read(descriptor, block.data(), block.size());
    if (count == 0) return text;
    if (count > 0) {
      text.append(block.data(), count);
    } else if (errno != EINTR) {
      FailToRead("read");
    }
  }
}

bool WriteAll(int descriptor, const std::vector<std::string_view>& parts) {
  if (descriptor < 0) return false;
  for (std::string_view part : parts) {
    while (!part.empty()) {
      const ssize_t count = write(descriptor, part.data(), part.size());
      if (count < 0 && errno != EINTR) return false;
      if (count > 0) part.remove_prefix(count);
    }
  }
  return true;
}

[[noreturn]] void FailToWrite(const std::string& path, int cause) {
  throw Error(ErrorKind::kInvalid, Format("cannot write {}: {}", Printable(path), std::strerror(cause)),
              "check that the folder exists, is writable and has room");
}

}  // namespace

std::shared_ptr<const MappedFile> MappedFile::Open(const std::string& path) {
  const Descriptor descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  struct stat status{};
  if (descriptor.number() < 0 || fstat(descriptor.number(), &status) != 0) FailToRead("open");
  if (S_ISFIFO(status.st_mode)) return Holding(ReadToEnd(descriptor.number()));
  std::shared_ptr<MappedFile> file(new MappedFile);
  if (!S_ISREG(status.st_mode)) {
    throw Error(ErrorKind::kInvalid,
                S_ISDIR(status.st_mode) ? "it is a directory, not a file" : "it is not a regular file",
                "give the path of the file itself");
  } else if (status.st_size > 0) {
    void* data = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, descriptor.number(), 0);
    if (data == MAP_FAILED) FailToRead("map");
    file->bytes_ = {static_cast<const char*>(data), static_cast<size_t>(status.st_size)};
  }
  return file;
}

std::shared_ptr<const MappedFile> MappedFile::Holding(std::string bytes) {
  std::shared_ptr<MappedFile> file(new MappedFile);
  file->held_ = std::move(bytes);
  file->bytes_ = file->held_;
  return file;
}

MappedFile::~MappedFile() {
  if (held_.empty() && !bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void MappedFile::Release(std::string_view part) const {
  if (!held_.empty()) return;
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t offset = part.data() - bytes_.data();
  const int64_t begin = RoundUp(offset, page);
  const int64_t end = (offset + static_cast<int64_t>(part.size())) / page * page;
  if (begin < end) madvise(const_cast<char*>(bytes_.data()) + begin, end - begin, MADV_DONTNEED);
}

void WriteFileAtomically(const std::string& path, const std::vector<std::string_view>& parts) {
  struct stat status{};
  const bool exists = lstat(path.c_str(), &status) == 0;
  if (exists && S_ISLNK(status.st_mode)) {
    std::error_code unresolved;
    const std::filesystem::path target = std::filesystem::canonical(path, unresolved);
    if (!unresolved) return WriteFileAtomically(target, parts);
  }
  if (exists && !S_ISREG(status.st_mode)) {
    // Renaming over a terminal, a pipe, /dev/null or a link to one would replace it.
    const Descriptor stream(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (!WriteAll(stream.number(), parts)) FailToWrite(path, errno);
    return;
  }
  static std::atomic<int> serial = 0;
  const std::string folder = path.substr(0, path.rfind('/') + 1);
  const std::string temporary = Format("{}.tensorsan-{}-{}.tmp", folder, getpid(), serial++);
  unlink(temporary.c_str());  // A process that had our id may have died and left it.
  const mode_t mode = exists ? status.st_mode & 0777 : 0666;
  const Descriptor file(open(temporary.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!WriteAll(file.number(), parts) || fsync(file.number()) != 0 ||
      std::rename(temporary.c_str(), path.c_str()) != 0) {
    const int cause = errno;
    unlink(temporary.c_str());
    FailToWrite(path, cause);
  }
}

}  // namespace tensorsan
