#include "formats/model_file.h"

#include <filesystem>

#include "base/file.h"
#include "base/memory.h"
#include "formats/onnx/reader.h"
#include "formats/private_copy.h"
#include "formats/signature.h"
#include "formats/stablehlo/reader.h"
#include "formats/tensorflow/reader.h"
#include "formats/tflite/reader.h"

namespace tensorsan {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kInMemory = "<memory>";
constexpr std::string_view kExportAgain =
    "export the model again; onnx.checker.check_model tells whether a file is valid";

std::shared_ptr<const MappedFile> CopyOf(const MappedFile& file) {
  if (auto on_disk = CopyToDisk(file)) return on_disk;
  constexpr size_t kPartBytes = size_t{8} << 20;
  RequireMemory(file.bytes().size());
  std::string bytes;
  bytes.reserve(file.bytes().size());
  while (bytes.size() < file.bytes().size()) {
    const std::string_view part = file.bytes().substr(bytes.size(), kPartBytes);
    bytes += part;
    file.Release(part);
  }
  return MappedFile::Holding(std::move(bytes));
}

enum class FileFormat : uint8_t { kOnnx, kTfLite, kSavedModel, kGraphDef, kStableHlo };

FileFormat FormatOf(std::string_view bytes) {
  if (IsTfLite(bytes)) return FileFormat::kTfLite;
  if (IsStableHlo(bytes)) return FileFormat::kStableHlo;
  if (IsSavedModel(bytes)) return FileFormat::kSavedModel;
  if (IsGraphDef(bytes)) return FileFormat::kGraphDef;
  RejectStandIn(bytes);
  if (const std::optional<Signature> signature = Recognize(bytes)) {
    throw Error(ErrorKind::kInvalid, Format("it is {}, not a model that tensorsan reads", signature->what),
                std::string(signature->remedy));
  }
  return FileFormat::kOnnx;
}

// Other files of the model lie beside `path`, which may be empty.
Model ReadModel(std::shared_ptr<const MappedFile> file, const std::string& path, const ReadOptions& options) {
  const FileFormat format = FormatOf(file->bytes());
  if (format == FileFormat::kStableHlo) return ReadStableHlo(file->bytes(), options.signature);
  if (options.access == FileAccess::kCopy) file = CopyOf(*file);
  if (format == FileFormat::kOnnx) {
    if (!options.signature.empty())
      throw Error(ErrorKind::kInvalid, "an ONNX model has no signatures", "name no signature");
    return ReadOnnxModel(file, path);
  }
  try {
    if (format == FileFormat::kTfLite) return ReadTfLiteModel(file, options.signature);
    if (format == FileFormat::kGraphDef) return ReadGraphDef(file, options.signature);
    const std::string folder = fs::path(path).parent_path();
    return ReadSavedModel(file, folder.empty() && !path.empty() ? "." : folder, options.signature);
  } catch (const Error& error) {
    throw Error(error.kind(), error.message(),
                error.help().empty() ? "export the model again, and see whether its own framework loads it"
                                     : error.help());
  }
}

// A folder stands for the SavedModel in it.
std::string FileOf(const std::string& path) {
  std::error_code ignored;
  if (!fs::is_directory(path, ignored)) return path;
  const fs::path folder(path);
  if (fs::exists(folder / "saved_model.pb", ignored)) return folder / "saved_model.pb";
  if (fs::exists(folder / "saved_model.pbtxt", ignored))
    throw Error(ErrorKind::kUnsupported, "it is a SavedModel in text form", "save it again without as_text");
  throw Error(ErrorKind::kInvalid, "it is a directory, and holds no saved_model.pb",
              "give the model's file, or the folder of a SavedModel");
}

}  // namespace

Model ReadModelFile(const std::string& path, const ReadOptions& options) {
  try {
    const std::string file = FileOf(path);
    Model model = ReadModel(MappedFile::Open(file), file, options);
    model.path = path;
    return model;
  } catch (const Error& error) {
    throw error.Within(Printable(path), kExportAgain);
  }
}

Model ReadModelBytes(std::string bytes, const std::string& data_folder, const std::string& signature) {
  try {
    std::shared_ptr<const MappedFile> file = MappedFile::Holding(std::move(bytes));
    if (auto on_disk = CopyToDisk(*file)) file = std::move(on_disk);
    Model model = ReadModel(file, data_folder.empty() ? "" : Format("{}/{}", data_folder, kInMemory),
                            {.signature = signature});
    model.path = kInMemory;
    return model;
  } catch (const Error& error) {
    throw error.Within(kInMemory, kExportAgain);
  }
}

}  // namespace tensorsan
