#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace tensorsan {

// A whole file, read-only. Errors give the cause; the caller adds the file's name and role.
class MappedFile {
 public:
  // Maps a regular file, and reads a pipe to its end.
  static std::shared_ptr<const MappedFile> Open(const std::string& path);

  // Stands in for a file that is already in memory.
  static std::shared_ptr<const MappedFile> Holding(std::string bytes);

  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

  // Lets the system drop the pages under a part of bytes() that has been copied. They return if read again.
  void Release(std::string_view part) const;

 private:
  MappedFile() = default;

  std::string_view bytes_;
  std::string held_;
};

// Writes the parts under a temporary name and renames it, so that `path` is never half written.
void WriteFileAtomically(const std::string& path, const std::vector<std::string_view>& parts);

}  // namespace tensorsan
