#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/function_ref.h"
#include "ir/model.h"

// What the fuzz targets share. A broken check aborts, so that libFuzzer keeps the input.
namespace tensorsan::fuzz {

inline std::string_view AsText(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

void Check(bool holds, std::string_view claim, std::string_view evidence = {});

// False if `read` refuses its input. It may do so only by an Error that blames the input, and is safe to
// print.
bool Accepts(FunctionRef<void()> read);

// A model that a reader accepts must pass the verifier, and its text IR must parse to the same text.
void CheckModel(const Model& model);

// A folder of this process, which goes when it exits.
const std::string& ScratchFolder();

// Makes or replaces a file in that folder, and returns its path.
std::string ScratchFile(std::string_view name, std::string_view bytes);

// For LLVMFuzzerCustomMutator. Changes one field of a protobuf message, at any depth, and mends the lengths
// round it: most changes to plain bytes get no further than the wire format.
size_t MutateProtobuf(uint8_t* data, size_t size, size_t max_size, unsigned seed);

// Likewise for text: it also puts extreme numbers in the place of others, and copies words and lines.
size_t MutateText(uint8_t* data, size_t size, size_t max_size, unsigned seed);

}  // namespace tensorsan::fuzz
