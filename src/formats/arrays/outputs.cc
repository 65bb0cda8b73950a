#include <algorithm>
#include <filesystem>

#include "formats/arrays/array_file.h"
#include "formats/arrays/npy.h"
#include "formats/unique_names.h"

namespace tensorsan {
namespace {

// Leaves room for a suffix and the extension within the 255 bytes that a file's name may have.
constexpr size_t kLongestStem = 240;

std::string SafeStem(std::string_view name) {
  std::string stem;
  while (!name.empty() && stem.size() < kLongestStem) {
    const char c = name[0];
    const bool safe =
        (c >= 'A' && c <= 'Z') || (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '.' || c == '-';
    stem += safe ? c : '_';
    name.remove_prefix(std::max(Utf8Length(name), 1));
  }
  return stem;
}

}  // namespace

std::vector<NamedTensor> ArraysOf(const Model& model, const WholePort& output,
                                  const std::vector<Tensor>& tensors) {
  using Kind = Container::Kind;
  const size_t first = output.first;
  std::vector<NamedTensor> arrays;
  if (!IsPresent(output, tensors)) return arrays;
  if (output.Is(Kind::kSequence)) {
    for (Tensor& item : UnpackSequence(tensors[first], tensors[first + 1]))
      arrays.push_back({Format("{}.{}", output.name, arrays.size()), std::move(item)});
    return arrays;
  }
  arrays.push_back({model.outputs[first].name, tensors[first]});
  if (output.Is(Kind::kMap)) arrays.push_back({model.outputs[first + 1].name, tensors[first + 1]});
  if (output.Is(Kind::kMapForEachRow))
    arrays.push_back({Format("{}.keys", output.name), output.container->columns});
  return arrays;
}

std::vector<std::string> WriteOutputs(const std::string& folder, const std::vector<NamedTensor>& outputs) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error) {
    throw Error(ErrorKind::kInvalid, Format("cannot make the folder {}: {}", Quoted(folder), error.message()),
                "give -o a folder that you may write to");
  }
  UniqueNames stems;
  std::vector<std::string> paths;
  for (const NamedTensor& output : outputs) {
    const std::string stem = stems.Claim(SafeStem(output.name));
    paths.push_back((std::filesystem::path(folder) / (stem + ".npy")).string());
    WriteNpy(paths.back(), output.tensor);
  }
  return paths;
}

}  // namespace tensorsan
