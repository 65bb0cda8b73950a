#include "formats/model_file.h"

#include "base/file.h"
#include "formats/onnx/reader.h"
#include "formats/signature.h"

namespace tensorsan {
namespace {

constexpr std::string_view kInMemory = "<memory>";
constexpr std::string_view kExportAgain =
    "export the model again; onnx.checker.check_model tells whether a file is valid";

Model ReadModel(const std::shared_ptr<const MappedFile>& file, const std::string& path) {
  RejectStandIn(file->bytes());
  if (const std::optional<Signature> signature = Recognize(file->bytes())) {
    throw Error(ErrorKind::kInvalid, Format("it is {}, not an ONNX model", signature->what),
                std::string(signature->way_to_onnx));
  }
  return ReadOnnxModel(file, path);
}

}  // namespace

Model ReadModelFile(const std::string& path) {
  try {
    return ReadModel(MappedFile::Open(path), path);
  } catch (const Error& error) {
    throw error.Within(Printable(path), kExportAgain);
  }
}

Model ReadModelBytes(std::string bytes, const std::string& data_folder) {
  try {
    Model model = ReadModel(MappedFile::Holding(std::move(bytes)),
                            data_folder.empty() ? "" : Format("{}/{}", data_folder, kInMemory));
    model.path = kInMemory;
    return model;
  } catch (const Error& error) {
    throw error.Within(kInMemory, kExportAgain);
  }
}

}  // namespace tensorsan
