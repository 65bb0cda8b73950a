#include "formats/arrays/array_folder.h"

#include <algorithm>
#include <filesystem>

#include "formats/arrays/array_source.h"
#include "formats/onnx/wire.h"
#include "formats/text.h"

namespace tensorsan {
namespace {

namespace fs = std::filesystem;

std::string ExtensionOf(const fs::path& file) { return Lowercase(file.extension().string()); }

std::vector<fs::path> ArrayFiles(const fs::path& folder) {
  std::vector<fs::path> files;
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string extension = ExtensionOf(entry->path());
    std::error_code dangling;
    if ((extension == ".npy" || extension == ".npz" || extension == ".pb") &&
        entry->is_regular_file(dangling)) {
      files.push_back(entry->path());
    }
  }
  Require(!error, "cannot read it: {}", error.message());
  Require(!files.empty(), "it holds no .npy, .npz or .pb file");
  std::ranges::sort(files);
  return files;
}

std::string NameInProto(const fs::path& file) {
  constexpr uint32_t kNameField = 8;
  std::string name;
  onnx::ForEachField(MappedFile::Open(file)->bytes(), [&](const onnx::Field& field) {
    if (field.number() == kNameField) name = field.Bytes();
  });
  return name;
}

void ReadArrays(const fs::path& file, fs::path relative, std::vector<NamedTensor>& arrays) {
  const ArraySource source(file);
  for (size_t i = 0; i < source.names().size(); ++i)
    arrays.push_back({source.names()[i], source.Read(i, {})});
  if (!source.names().empty() || ExtensionOf(file) == ".npz") return;
  const std::string name = ExtensionOf(file) == ".pb" ? NameInProto(file) : "";
  arrays.push_back({name.empty() ? relative.replace_extension().string() : name, source.Read(0, {})});
}

}  // namespace

std::vector<NamedTensor> ReadArrayFolder(const std::string& path) {
  std::vector<NamedTensor> arrays;
  fs::path current = path;
  try {
    std::error_code error;
    if (fs::is_regular_file(path, error)) {
      ReadArrays(current, current.filename(), arrays);
      return arrays;
    }
    for (const fs::path& file : ArrayFiles(path)) {
      current = file;
      ReadArrays(file, file.lexically_relative(path), arrays);
    }
  } catch (const Error& error) {
    throw error.Within(
        Printable(current.string()),
        "save each tensor as NAME.npy or NAME.pb, or several in an .npz file, under its name in the model");
  }
  return arrays;
}

}  // namespace tensorsan
