#pragma once

#include <cstddef>

#include "ir/graph.h"

// Each pass works in regions too, and keeps the graph's types true. pipeline.cc puts them in order.
namespace tensorsan {

// Evaluates what is known before a run, inlines an If whose condition is known, and moves constants into the
// regions that capture them. The fault flags that this raises stay raised; work that fails is left to the
// run.
void FoldConstants(Graph& graph);

// Turns a Reshape's computed target into a constant, and reads each size from the first value that has it.
void FoldShapes(Graph& graph);

// Removes nodes that return their operand, and joins chains of views.
void RemoveIdentities(Graph& graph);

void RemoveDeadCode(Graph& graph);
void MergeDuplicates(Graph& graph);

// Folds a batch norm into the convolution before it, or else turns it into a scale and a shift.
void FoldBatchNorm(Graph& graph);

// Folds a constant scale or shift for each channel into the convolution before it.
void FoldAffine(Graph& graph);

void FuseLayerNorm(Graph& graph);
void FuseGelu(Graph& graph);
void FuseHardSwish(Graph& graph);

// Computes products of 16-bit floats in float32, where the kernels are, and rounds their results.
void WidenProducts(Graph& graph);

// Spells operators that have no kernel with those that have one.
void ExpandOperators(Graph& graph);

// Makes convolutions and pools channels-last, between transposes.
void ChooseLayout(Graph& graph);

// Moves transposes toward the outputs, where they meet and cancel.
void SinkTransposes(Graph& graph);

// Lets a MatMul read its right operand transposed.
void AbsorbTransposes(Graph& graph);

// Gathers two products, the softmax between them, and their transposes, scales and mask into a Fused region.
void FuseAttention(Graph& graph);

// Gathers element-wise float32 nodes, and one product that feeds them, into Fused regions.
inline constexpr size_t kMostEpilogueNodes = 15;
void FuseEpilogues(Graph& graph);

}  // namespace tensorsan
