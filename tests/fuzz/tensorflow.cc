// An input is a GraphDef, a SavedModel, or a message of a SavedModel's files: the graph (field 3), the index
// (4), the data (5) and the debug info (6).

#include <filesystem>

#include "formats/model_file.h"
#include "formats/tensorflow/files/tensors.h"
#include "formats/tensorflow/reader.h"
#include "fuzz/harness/harness.h"

namespace tensorsan::fuzz {
namespace {

Model Read(std::string_view bytes) {
  if (!bytes.starts_with('\x1a')) {
    const auto file = MappedFile::Holding(std::string(bytes));
    return IsSavedModel(bytes) ? ReadSavedModel(file, "", "") : ReadGraphDef(file, "");
  }
  for (const char* folder : {"/variables", "/debug"})
    std::filesystem::create_directory(ScratchFolder() + folder);
  uint32_t field = 3;
  for (const char* name : {"saved_model.pb", "variables/variables.index",
                           "variables/variables.data-00000-of-00001", "debug/saved_model_debug_info.pb"})
    ScratchFile(name, tf::FieldNumbered(bytes, field++));
  return ReadModelFile(ScratchFolder());
}

}  // namespace
}  // namespace tensorsan::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tensorsan::Model model;
  if (tensorsan::fuzz::Accepts([&] { model = tensorsan::fuzz::Read(tensorsan::fuzz::AsText(data, size)); }))
    tensorsan::fuzz::CheckModel(model);
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  return tensorsan::fuzz::MutateProtobuf(data, size, max_size, seed);
}
