#include "formats/model_file.h"

#include "base/file.h"
#include "base/memory.h"
#include "formats/onnx/reader.h"
#include "formats/private_copy.h"
#include "formats/signature.h"
#include "formats/stablehlo/reader.h"

namespace tensorsan {
namespace {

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

Model ReadModel(const std::shared_ptr<const MappedFile>& file, const std::string& path,
                const ReadOptions& options) {
  RejectStandIn(file->bytes());
  if (IsStableHlo(file->bytes())) return ReadStableHlo(file->bytes(), path, options.signature);
  if (const std::optional<Signature> signature = Recognize(file->bytes())) {
    throw Error(ErrorKind::kInvalid, Format("it is {}, not an ONNX model", signature->what),
                std::string(signature->way_to_onnx));
  }
  return ReadOnnxModel(options.access == FileAccess::kCopy ? CopyOf(*file) : file, path);
}

}  // namespace

Model ReadModelFile(const std::string& path, const ReadOptions& options) {
  try {
    return ReadModel(MappedFile::Open(path), path, options);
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
