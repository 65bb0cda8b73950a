// An input is an ONNX model. Its external data may lie in the file "data".

#include <numeric>

#include "formats/model_file.h"
#include "fuzz/harness/harness.h"

namespace tensorsan::fuzz {
namespace {

void ReadOnnx(std::string_view bytes) {
  [[maybe_unused]] static const std::string data = [] {
    std::string counting(4096, '\0');
    std::iota(counting.begin(), counting.end(), uint8_t{0});
    return ScratchFile("data", counting);
  }();
  Model model;
  if (Accepts([&] { model = ReadModelBytes(std::string(bytes), ScratchFolder()); })) CheckModel(model);
}

}  // namespace
}  // namespace tensorsan::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tensorsan::fuzz::ReadOnnx(tensorsan::fuzz::AsText(data, size));
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  return tensorsan::fuzz::MutateProtobuf(data, size, max_size, seed);
}
