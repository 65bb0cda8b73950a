#pragma once

#include "tensor/tensor.h"

// NumPy pads the strings of an array with zeros to one length. Here they are the last axis of a tensor: of
// uint32 code points for the dtype U, or of uint8 for S.
namespace tensorsan {

Tensor StringsOfCharacters(const Tensor& characters);

// Gives code points if every string is UTF-8, and else bytes.
Tensor CharactersOfStrings(const Tensor& strings);

}  // namespace tensorsan
