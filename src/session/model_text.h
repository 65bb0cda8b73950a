#pragma once

#include <string>

#include "formats/model_file.h"
#include "ir/model.h"
#include "ir/text_printer.h"

// Whole models as text IR.
namespace tensorsan {

// Reads the text IR, or any format that ReadModelFile knows.
Model LoadModel(const std::string& path, const ReadOptions& options = {});

// Text that LoadModel reads as the same model, except that inputs with defaults have become constants.
std::string ModelAsText(const Model& model, const PrintOptions& options = {});

}  // namespace tensorsan
