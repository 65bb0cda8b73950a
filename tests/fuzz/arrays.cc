// An input is three bytes and a file. The bytes choose the file's extension, and the element type and the
// shape of the model's input x.

#include <array>

#include "formats/arrays/array_file.h"
#include "formats/arrays/npy.h"
#include "formats/signature.h"
#include "fuzz/harness/harness.h"

namespace tensorsan::fuzz {
namespace {

constexpr size_t kChoices = 3;
constexpr auto kExtensions = std::to_array<std::string_view>({"", ".npy", ".npz", ".csv", ".json", ".pb"});

TensorType DeclaredType(uint8_t element, uint8_t shape) {
  const Dim n = Dim::Symbol("n");
  const auto shapes = std::to_array<std::optional<Dims>>(
      {std::nullopt, Dims{}, Dims{n}, Dims{n, 1}, Dims{n, 3}, Dims{2, 3}, Dims{n, 2, 2}, Dims{n, 3, n, n}});
  const ElementType chosen = ElementTypeNumbered(element % 32).value_or(ElementType::kUnknown);
  return {chosen == ElementType::kUnknown ? ElementType::kF32 : chosen, shapes[shape % shapes.size()]};
}

void CheckTensor(const Tensor& tensor) {
  Check(tensor.size() == ElementCount(tensor.shape()), "a tensor fills its shape");
  if (tensor.size() == 0) return;
  for (const int64_t position : {int64_t{0}, tensor.size() - 1}) {
    const std::string text = tensor.TextAt(position);
    Check(Printable(text) == text, "an element is safe to print", text);
  }
}

void ReadArrays(const uint8_t* choices, std::string_view bytes) {
  // AddressSanitizer sees no read past the end of a mapped file.
  if (IsNpy(bytes)) Accepts([&] { CheckTensor(ReadNpy(MappedFile::Holding(std::string(bytes)))); });

  const std::string path = ScratchFile(Format("x{}", kExtensions[choices[0] % kExtensions.size()]), bytes);
  const TensorType declared = DeclaredType(choices[1], choices[2]);
  const Model model{.path = "model.onnx",
                    .inputs = {{"x", declared}, {"y", {ElementType::kI64}, Tensor::Vector<int64_t>({1})}}};
  std::vector<Tensor> tensors;
  if (!Accepts([&] { tensors = ReadInputs(model, {path}); })) return;
  const Tensor& x = tensors[0];
  Check(x && !Conflict(TensorType::OfConstant(x), declared), "an input fits its declared type");
  CheckTensor(x);
}

}  // namespace
}  // namespace tensorsan::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tensorsan::fuzz;
  if (size >= kChoices) ReadArrays(data, AsText(data, size).substr(kChoices));
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  using namespace tensorsan::fuzz;
  const bool is_protobuf = size > kChoices && kExtensions[data[0] % kExtensions.size()] == ".pb";
  if (!is_protobuf || seed % 4 == 0) return MutateText(data, size, max_size, seed);
  return kChoices + MutateProtobuf(data + kChoices, size - kChoices, max_size - kChoices, seed / 4);
}
