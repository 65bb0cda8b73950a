#include "formats/onnx/external_data.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "formats/signature.h"

namespace tensorsan::onnx {
namespace {

namespace fs = std::filesystem;

// Empty if there is no such file.
fs::path RealPath(const fs::path& path) {
  std::error_code error;
  return fs::canonical(path, error);
}

bool IsInside(const fs::path& path, const fs::path& folder) {
  return !folder.empty() &&
         std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first == folder.end();
}

// The Hugging Face cache keeps links in CACHE/REPOSITORY/snapshots/, and the files in CACHE/REPOSITORY/blobs/
// or CACHE/blobs/. These paths are not resolved, so a `blobs` that is itself a link admits nothing.
void AddCacheFolders(const fs::path& folder, std::vector<fs::path>& allowed) {
  for (fs::path above = folder; above.has_relative_path(); above = above.parent_path()) {
    if (above.filename() != "snapshots") continue;
    const fs::path repository = above.parent_path();
    allowed.push_back(repository / "blobs");
    if (repository.filename().string().starts_with("models--")) {
      allowed.push_back(repository.parent_path() / "blobs");
    }
  }
}

[[noreturn]] void FailAsOutside(std::string_view location) {
  throw Error(ErrorKind::kInvalid,
              Format("its external data {} lies outside the model's folder", Quoted(location)),
              "keep the data file beside the model, under a relative path and not as a link");
}

}  // namespace

fs::path ExternalFiles::Resolve(std::string_view location) const {
  Require(!location.empty() && location.find('\0') == std::string_view::npos,
          "its external data has no valid location");
  if (model_path_.empty()) {
    throw Error(ErrorKind::kInvalid,
                Format("its external data {} cannot be found, since a model in memory has no folder",
                       Quoted(location)),
                "load the model from its path, or say which folder holds the data");
  }
  std::string portable(location);
  std::ranges::replace(portable, '\\', '/');
  const fs::path relative = fs::path(portable).lexically_normal();
  if (relative.is_absolute() || *relative.begin() == "..") FailAsOutside(location);

  // The two differ if the model is a link.
  const fs::path folder = RealPath(model_path_.has_parent_path() ? model_path_.parent_path() : ".");
  const fs::path target_folder = RealPath(model_path_).parent_path();
  fs::path real = RealPath(folder / relative);
  if (real.empty() && !target_folder.empty()) real = RealPath(target_folder / relative);
  if (real.empty()) {
    throw Error(ErrorKind::kInvalid, Format("its external data file {} is missing", Quoted(location)),
                "copy or download that file too, and keep it beside the model under this name");
  }
  std::vector<fs::path> allowed = {folder, target_folder};
  AddCacheFolders(folder, allowed);
  if (std::ranges::none_of(allowed, [&](const fs::path& each) { return IsInside(real, each); })) {
    FailAsOutside(location);
  }
  return real;
}

std::shared_ptr<const MappedFile> ExternalFiles::Open(std::string_view location) {
  if (const auto found = files_.find(location); found != files_.end()) return found->second;
  const fs::path path = Resolve(location);
  try {
    std::error_code error;
    Require(fs::is_regular_file(path, error), "it is a directory or a device, not a regular file");
    std::shared_ptr<const MappedFile> file = MappedFile::Open(path.string());
    RejectLfsPointer(file->bytes());
    return files_.emplace(location, std::move(file)).first->second;
  } catch (const Error& error) {
    throw error.Within(Format("its external data {}", Quoted(location)));
  }
}

}  // namespace tensorsan::onnx
