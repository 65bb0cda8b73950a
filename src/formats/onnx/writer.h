#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "ir/model.h"

namespace tensorsan {

struct OnnxWriteOptions {
  // A model that would be larger has its weights in `path`.data. Protobuf stops at 2 GiB.
  size_t largest_file = (size_t{2} << 30) - (size_t{1} << 20);

  // Otherwise a declared output shape that contradicts the graph gives way to the inferred one.
  bool keep_declared_outputs = false;

  // For a file that takes the model's place: keeps its opset where it can, writes every constant as an
  // initializer, lets each node go by its new name, leaves out Guards, and writes ZipMap. Otherwise
  // the parts of a container are plain inputs or outputs.
  bool compact = false;
};

// Throws if a compact file could not have the model's inputs and outputs.
void RequireWritablePorts(const Model& model);

// Writes standard ONNX, as docs/formats.md describes. Returns the paths of the files, the model's first.
std::vector<std::string> WriteOnnxModel(const Model& model, const std::string& path,
                                        const OnnxWriteOptions& options = {});

}  // namespace tensorsan
