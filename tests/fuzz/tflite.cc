// An input is a TFLite file. It is read by its usual signature, and by one that a seed has.

#include "formats/tflite/reader.h"
#include "fuzz/harness/harness.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tensorsan;  // NOLINT(google-build-using-namespace)
  const auto file = MappedFile::Holding(std::string(fuzz::AsText(data, size)));
  for (const char* signature : {"", "grow"}) {
    Model model;
    if (fuzz::Accepts([&] { model = ReadTfLiteModel(file, signature); })) fuzz::CheckModel(model);
  }
  return 0;
}
