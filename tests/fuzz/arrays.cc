// An input is four bytes and a file. The bytes choose the file's extension, and the element type, the shape
// and the container of the model's input x.

#include <array>

#include "formats/arrays/array_file.h"
#include "formats/arrays/npy.h"
#include "formats/containers.h"
#include "formats/signature.h"
#include "fuzz/harness/harness.h"

namespace tensorsan::fuzz {
namespace {

constexpr size_t kChoices = 4;
constexpr auto kExtensions = std::to_array<std::string_view>({"", ".npy", ".npz", ".csv", ".json", ".pb"});

TensorType DeclaredType(uint8_t element, uint8_t shape) {
  const Dim n = Dim::Symbol("n");
  const auto shapes = std::to_array<std::optional<Dims>>(
      {std::nullopt, Dims{}, Dims{n}, Dims{n, 1}, Dims{n, 3}, Dims{2, 3}, Dims{n, 2, 2}, Dims{n, 3, n, n}});
  const ElementType chosen = ElementTypeNumbered(element % 32).value_or(ElementType::kUnknown);
  return {chosen == ElementType::kUnknown ? ElementType::kF32 : chosen, shapes[shape % shapes.size()]};
}

std::vector<Port> PortsOf(const TensorType& item, uint8_t choice) {
  using enum Container::Kind;
  const TensorType scalar = TensorType::Of(item.element, {});
  switch (choice % 12) {
    case 1:
      return PartsOf({"x", kTensor, /*optional=*/true, item});
    case 2:
      return PartsOf({"x", kSequence, /*optional=*/false, item});
    case 3:
      return PartsOf({"x", kSequence, /*optional=*/true, item});
    case 4:
      return PartsOf({"x", kMap, /*optional=*/false, scalar, ElementType::kString});
    case 5:
      return PartsOf({"x", kMap, /*optional=*/false, scalar, ElementType::kI16});
    default:
      return {{"x", item}};
  }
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
  Model model{.path = "model.onnx", .inputs = PortsOf(DeclaredType(choices[1], choices[2]), choices[3])};
  const size_t parts = model.inputs.size();
  if (parts == 1) model.inputs.push_back({"y", {ElementType::kI64}, Tensor::Vector<int64_t>({1})});
  std::vector<Tensor> tensors;
  if (!Accepts([&] { CompleteContainers(model, tensors = ReadInputs(model, {path})); })) return;
  for (size_t i = 0; i < parts; ++i) {
    Check(tensors[i] && !Conflict(TensorType::OfConstant(tensors[i]), model.inputs[i].declared),
          "an input fits its declared type");
    CheckTensor(tensors[i]);
  }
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
