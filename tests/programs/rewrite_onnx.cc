// rewrite_onnx LARGEST_FILE IN OUT [IN OUT]...: reads each model and writes it again.
#include <cstdio>
#include <cstdlib>

#include "formats/model_file.h"
#include "formats/onnx/writer.h"

int main(int count, char** arguments) {
  for (int i = 2; i + 1 < count; i += 2) {
    try {
      tensorsan::WriteOnnxModel(tensorsan::ReadModelFile(arguments[i]), arguments[i + 1],
                                {.largest_file = std::strtoull(arguments[1], nullptr, 10)});
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s\n", error.what());
      return 2;
    }
  }
  return 0;
}
