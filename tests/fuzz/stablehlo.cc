// An input is a StableHLO module, as text.

#include "formats/stablehlo/reader.h"
#include "fuzz/harness/harness.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tensorsan;
  const std::string_view text = fuzz::AsText(data, size);
  Model model;
  if (fuzz::Accepts([&] { model = IsStableHlo(text) ? ReadStableHlo(text, "") : Model(); }) && model.graph)
    fuzz::CheckModel(model);
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  return tensorsan::fuzz::MutateText(data, size, max_size, seed);
}
