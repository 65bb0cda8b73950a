#pragma once

#include <cstdint>

#include "kernels/matmul.h"

// Kernels that read or write 16-bit floats. All arithmetic is float32.
namespace tensorsan::kernels {

enum class NarrowType { kFloat16, kBFloat16 };

struct NarrowLoops;
const NarrowLoops& NarrowLoopsFor(Isa isa, NarrowType type);

KernelPtr MakeWidening(Isa isa, NarrowType type, int64_t count);

// Rounds to nearest even, and raises the overflow flag. Null if the instruction set has no loop for it.
KernelPtr MakeShortening(Isa isa, NarrowType type, int64_t count);

// As PackMatMulWeights, but the elements have 16 bits, and keep them.
PackedWeightsPtr PackNarrowWeights(Isa isa, std::span<const WeightColumns> pieces, int64_t k,
                                   bool transpose_b, Workers& workers, FunctionRef<void(size_t)> was_read);

// As MakeMatMul, for such weights. WithOtherWeights takes it too.
KernelPtr MakeNarrowMatMul(Isa isa, NarrowType type, const MatMulShape& shape, PackedWeightsPtr packed_b,
                           const Epilogue& epilogue);

}  // namespace tensorsan::kernels
