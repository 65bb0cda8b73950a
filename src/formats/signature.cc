#include "formats/signature.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "formats/text.h"

namespace tensorsan {
namespace {

using namespace std::string_view_literals;

constexpr size_t kHeadBytes = 512;

constexpr std::string_view kFromTorch = "load it in PyTorch, and export it with torch.onnx.export";
constexpr std::string_view kFromWeights =
    "it holds only weights: export the model from its framework to ONNX";
constexpr std::string_view kFromKeras =
    "load it in Keras, write a SavedModel with model.export, and give that folder";
constexpr std::string_view kUnpack = "unpack it, and give the model inside";
constexpr std::string_view kIsAnInput = "give the model's file first, and inputs with -i";

struct Magic {
  size_t offset;
  std::string_view bytes;
  Signature signature;
};

// The zeros keep a name inside an ONNX file from matching.
constexpr auto kMagics = std::to_array<Magic>({
    {2, "\0\0TFL3"sv, {"a TFLite model", kIsAnInput}},
    {2, "\0\0ORTM"sv, {"an ONNX Runtime (.ort) model", "give the .onnx file that it was made from"}},
    {4, "\0\0\0\0{\""sv, {"a safetensors file", kFromWeights}},
    {0, "GGUF", {"a GGUF file", kFromWeights}},
    {0, "\x89HDF", {"an HDF5 file, such as a Keras model", kFromKeras}},
    {0, "\x93NUMPY", {"a NumPy array (.npy)", kIsAnInput}},
    {0, "\x89PNG", {"a PNG image", kIsAnInput}},
    {0, "\xff\xd8\xff", {"a JPEG image", kIsAnInput}},
    {0, "RIFF", {"a sound, video or image file (RIFF)", kIsAnInput}},
    {0, "\x1f\x8b", {"a gzip-compressed file", kUnpack}},
    {0, "BZh", {"a bzip2-compressed file", kUnpack}},
    {0, "\xfd\x37zXZ", {"an xz-compressed file", kUnpack}},
    {0, "\x28\xb5\x2f\xfd", {"a zstd-compressed file", kUnpack}},
    {0, "7z\xbc\xaf", {"a 7-Zip archive", kUnpack}},
    {253, "\0\0\0\0ustar"sv, {"a tar archive", kUnpack}},
    {0, "\xd0\xcf\x11\xe0", {"an Office document, such as an Excel workbook", kIsAnInput}},
});

bool Contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// The names of the members are in the first header, and in the directory at the end.
Signature RecognizeZip(std::string_view bytes) {
  constexpr size_t kTailBytes = 1 << 16;
  const std::string_view tail = bytes.substr(bytes.size() - std::min(bytes.size(), kTailBytes));
  const auto holds = [&](std::string_view name) {
    return Contains(bytes.substr(0, kHeadBytes), name) || Contains(tail, name);
  };
  if (holds("data.pkl")) return {"a PyTorch checkpoint (a zip archive)", kFromTorch};
  if (holds("model.weights.h5")) return {"a Keras model (a zip archive)", kFromKeras};
  if (holds("xl/workbook")) return {"an Excel workbook (a zip archive)", kIsAnInput};
  if (holds(".npy")) return {"a zip archive of NumPy arrays (.npz)", kIsAnInput};
  return {"a zip archive", kUnpack};
}

// The start of a text, without a byte order mark and leading space.
std::string_view Opening(std::string_view bytes) {
  if (bytes.starts_with("\xef\xbb\xbf")) bytes.remove_prefix(3);
  return Trim(bytes.substr(0, kHeadBytes));
}

Signature RecognizeText(std::string_view bytes) {
  const std::string_view opening = Opening(bytes);
  if (Contains(opening, "ir_version") || Contains(opening, "irVersion")) {
    return {"a text form of ONNX",
            "load it with onnx.load, and save it in binary under a name that ends in .onnx"};
  }
  if (opening.starts_with("node {") || opening.starts_with("saved_model_schema_version"))
    return {"a text form of a TensorFlow graph", "save it again in binary, with as_text=False"};
  if (opening.starts_with('{') || opening.starts_with('[')) return {"JSON text", kIsAnInput};
  if (opening.starts_with("<?xml")) return {"XML text", "give the .onnx file that it was made from"};
  return {"a text file", kIsAnInput};
}

}  // namespace

bool IsNpy(std::string_view bytes) { return bytes.starts_with("\x93NUMPY"); }
bool IsZip(std::string_view bytes) { return bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6"); }

bool IsText(std::string_view bytes) {
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff")) return true;
  return std::ranges::all_of(bytes.substr(0, kHeadBytes), [](unsigned char byte) {
    return byte >= ' ' || byte == '\t' || byte == '\n' || byte == '\r';
  });
}

std::optional<Signature> Recognize(std::string_view bytes) {
  if (IsZip(bytes)) return RecognizeZip(bytes);
  for (const auto& [offset, magic, signature] : kMagics) {
    if (offset <= bytes.size() && bytes.substr(offset).starts_with(magic)) return signature;
  }
  if (bytes.size() >= 2 && bytes[0] == '\x80' && bytes[1] >= 2 && bytes[1] <= 5) {
    return Signature{"a Python pickle, such as an old PyTorch checkpoint",
                     "load it in Python, and export it with torch.onnx.export or skl2onnx"};
  }
  if (IsText(bytes)) return RecognizeText(bytes);
  return std::nullopt;
}

void RejectLfsPointer(std::string_view bytes) {
  if (!Opening(bytes).starts_with("version https://git-lfs")) return;
  throw Error(ErrorKind::kInvalid, "it is a Git LFS pointer, not the file itself",
              "run `git lfs pull` in its repository");
}

void RejectStandIn(std::string_view bytes) {
  if (bytes.empty()) throw Error(ErrorKind::kInvalid, "the file is empty", "download or save it again");
  RejectLfsPointer(bytes);
  const std::string opening = Lowercase(Opening(bytes));
  if (opening.starts_with('<') && (Contains(opening, "<!doctype html") || Contains(opening, "<html"))) {
    throw Error(ErrorKind::kInvalid, "it is a web page (HTML), not the file itself",
                "download it again from the link to the raw file, signed in if need be");
  }
}

}  // namespace tensorsan
