#include "formats/model_file.h"

#include "base/file.h"
#include "formats/onnx/reader.h"
#include "formats/signature.h"

namespace tensorsan {

Model ReadModelFile(const std::string& path) {
  try {
    const std::shared_ptr<const MappedFile> file = MappedFile::Open(path);
    RejectStandIn(file->bytes());
    if (const std::optional<Signature> signature = Recognize(file->bytes())) {
      throw Error(ErrorKind::kInvalid, Format("it is {}, not an ONNX model", signature->what),
                  std::string(signature->way_to_onnx));
    }
    return ReadOnnxModel(file, path);
  } catch (const Error& error) {
    throw error.Within(Printable(path),
                       "export the model again; onnx.checker.check_model tells whether a file is valid");
  }
}

}  // namespace tensorsan
