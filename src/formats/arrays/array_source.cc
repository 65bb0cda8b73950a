#include "formats/arrays/array_source.h"

#include <filesystem>

#include "formats/arrays/conform.h"
#include "formats/arrays/csv.h"
#include "formats/arrays/npy.h"
#include "formats/onnx/tensor_reader.h"
#include "formats/signature.h"
#include "formats/text.h"

namespace tensorsan {

// The content decides where it can, since a pipe has no extension and a name may be wrong.
ArraySource::ArraySource(const std::string& path) {
  const std::shared_ptr<const MappedFile> file = MappedFile::Open(path);
  const std::string_view bytes = file->bytes();
  const std::string extension = Lowercase(std::filesystem::path(path).extension().string());
  RejectStandIn(bytes);
  if (IsNpy(bytes)) {
    tensor_ = ReadNpy(file);
  } else if (IsZip(bytes)) {
    npz_.emplace(file);
  } else if (IsText(bytes) && extension != ".npy" && extension != ".npz" && extension != ".pb") {
    const std::string text = DecodeText(bytes);
    const bool looks_like_json = Trim(text).find_first_of("[{") == 0;
    is_table_ = extension == ".csv" || (extension != ".json" && !looks_like_json);
    if (is_table_) {
      tensor_ = ParseCsv(text);
    } else {
      ParseJson(text);
    }
  } else if (const std::optional<Signature> signature = Recognize(bytes)) {
    Fail(ErrorKind::kInvalid, "it is {}, not {}", signature->what,
         IsText(bytes) ? Format("a {} file", extension) : "an array");
  } else if (extension == ".pb") {
    try {
      tensor_ = onnx::TensorReader(file, path).Read(bytes);
    } catch (const Error& error) {
      throw error.Within("as an ONNX TensorProto");
    }
  } else {
    Fail(ErrorKind::kInvalid,
         "its format is not recognised: it is damaged, or not a .npy, .npz, .json or .csv file");
  }
}

void ArraySource::ParseJson(std::string_view text) {
  json_ = ParseJsonArrays(text);
  for (const JsonArray& array : json_) {
    if (array.name) names_.push_back(*array.name);
  }
  Require(!json_.empty(), "its JSON object is empty");
}

Tensor ArraySource::Read(size_t position, const TensorType& declared) const {
  if (npz_) return npz_->Read(position);
  if (json_.empty()) return is_table_ ? ShapeTable(tensor_, declared) : tensor_;
  const JsonArray& array = json_[position];
  if (array.strings && declared.element == ElementType::kString) return array.strings;
  if (array.why_no_numbers) throw Error(*array.why_no_numbers);
  return array.tensor;
}

}  // namespace tensorsan
