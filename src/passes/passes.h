#pragma once

#include <cstddef>

#include "ir/graph.h"

// Each pass works in regions too, and keeps the graph's types true. pipeline.cc puts them in order.
// A pass's ForFile form serves `opt`: it may read every weight, and keeps the file small.
namespace tensorsan {

// Evaluates what is known before a run, inlines an If whose condition is known, and moves constants into the
// regions that capture them. The fault flags that this raises stay raised; work that fails is left to the
// run.
void FoldConstants(Graph& graph);
void FoldConstantsForFile(Graph& graph);
void FoldConstantsButCodes(Graph& graph);  // Leaves 8-bit weights behind their DequantizeLinear.

// Makes Encode and Decode of the QuantizeLinear and DequantizeLinear that have one known scale. Pools, joins,
// views and lookups between them then work on the codes.
void LowerCodes(Graph& graph);

// Products of codes, or of dequantised codes, become integer products with their scales and bias.
inline constexpr int64_t kMostIntegerTerms = 1 << 15;
inline constexpr int64_t kMostDepthwiseTaps = 128;
void FuseIntegerProducts(Graph& graph);

// Turns a Reshape's computed target into a constant, and computes equal sizes once.
void FoldShapes(Graph& graph);

// Reads each size from the first value that has it.
void ReadSizesEarly(Graph& graph);

// Removes nodes that return their operand, and steps that another node makes needless.
void RemoveIdentities(Graph& graph);

void RemoveGradientStops(Graph& graph);

// Joins chains of views, and frees a Gemm from the views round it.
void JoinViews(Graph& graph);

void RemoveDeadCode(Graph& graph);
void MergeDuplicates(Graph& graph);
void MergeDuplicatesForFile(Graph& graph);

// Folds a batch norm, or a constant scale or shift for each channel, into the convolution or Gemm before it.
void FoldAffine(Graph& graph);
void FoldAffineForFile(Graph& graph);

// Folds a Pad with zeros into the convolution after it.
void FoldPads(Graph& graph);

// Joins a product of matrices with its bias and its transposes.
void FuseGemm(Graph& graph);

// Turns the product of one-hot rows and a table into a Gather.
void GatherOneHot(Graph& graph);

// Spells batch, instance and group norms with means and element-wise nodes.
void ExpandNorms(Graph& graph);

void FuseLayerNorm(Graph& graph);
void FuseRmsNorm(Graph& graph);
void FuseGroupNorm(Graph& graph);
void FuseGelu(Graph& graph);
void FuseHardSwish(Graph& graph);

// Computes with 16-bit floats in float32, where the kernels are. Tables and large matrices of weights stay
// narrow.
void WidenFloats(Graph& graph);

// Spells operators that have no kernel with those that have one.
void ExpandOperators(Graph& graph);

// Spells an Einsum as products of matrices, between transposes and views.
void ExpandEinsum(Graph& graph);

// Makes those channels-last that lie between transposes from and to that layout, and drops the transposes.
void KeepLayout(Graph& graph);

// Makes convolutions and pools channels-last, between transposes.
void ChooseLayout(Graph& graph);

// Moves transposes toward the outputs, where they meet and cancel.
void SinkTransposes(Graph& graph);
void SinkTransposesForFile(Graph& graph);

// Moves a view past the element-wise nodes after it, so that they can join the epilogue before it.
void SinkViews(Graph& graph);

// Lets a MatMul or a Gemm read its right operand transposed.
void AbsorbTransposes(Graph& graph);

// Gathers two products, the softmax between them, and their transposes, scales and mask into a Fused region.
void FuseAttention(Graph& graph);

// Gathers element-wise float32 nodes, and one product that feeds them, into Fused regions.
// Unless the product is of floats, the Decodes before them and an Encode after them join too.
inline constexpr size_t kMostEpilogueNodes = 15;
inline constexpr size_t kMostDecodedInputs = 3;
void FuseEpilogues(Graph& graph);

// Gathers a depthwise convolution and its light neighbours, each with its epilogue, into a Fused region.
inline constexpr size_t kMostChainLinks = 4;
void FuseConvChains(Graph& graph);

// x * cos + rotate(x) * sin, and its spelling in halves, become Rotary.
void FuseRotary(Graph& graph);

// The projections of one value to queries, keys and values become one product, if their widths are multiples
// of this.
inline constexpr int64_t kMergedColumnMultiple = 64;
void MergeProducts(Graph& graph);

}  // namespace tensorsan
