#include "passes/pipeline.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "ir/inference.h"
#include "ir/verifier.h"
#include "passes/expand_quantized.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace tensorsan {
namespace {

using enum Need;
using enum Purpose;

constexpr auto kPipeline = std::to_array<Pass>({
    {"infer-shapes", InferTypes, kRequired, kPortable},
    {"remove-gradient-stops", RemoveGradientStops, kOptional, kPortable},
    {"expand-quantized", ExpandQuantized, kRequired},
    {"remove-dead-code", RemoveDeadCode, kOptional, kPortable},
    {"absorb-transposes", AbsorbTransposes, kOptional},
    {"widen-floats", WidenFloats, kRequired},
    {"expand-einsum", ExpandEinsum, kOptional},
    {"keep-layout", KeepLayout, kOptional},
    {"fold-constants", FoldConstantsButCodes, kOptional},
    {"fold-constants", FoldConstantsForFile, kOptional, kFile},
    {"remove-dead-code", RemoveDeadCode, kOptional, kPortable},
    {"remove-identities", RemoveIdentities, kOptional, kPortable},
    {"lower-codes", LowerCodes, kOptional},
    {"fuse-integer-products", FuseIntegerProducts, kOptional},
    {"merge-duplicates", MergeDuplicates, kOptional},
    {"merge-duplicates", MergeDuplicatesForFile, kOptional, kFile},
    {"fold-shapes", FoldShapes, kOptional, kPortable},
    {"read-sizes-early", ReadSizesEarly, kOptional},
    {"join-views", JoinViews, kOptional, kPortable},
    {"fuse-gemm", FuseGemm, kOptional, kFile},
    {"fold-pads", FoldPads, kOptional, kPortable},
    {"fold-affine", FoldAffine, kOptional},
    {"fold-affine", FoldAffineForFile, kOptional, kFile},
    {"fuse-layer-norm", FuseLayerNorm, kOptional, kPortable, 17},
    {"fuse-rms-norm", FuseRmsNorm, kOptional, kPortable, 23},
    {"fuse-gelu", FuseGelu, kOptional, kPortable, 20},
    {"fuse-hard-swish", FuseHardSwish, kOptional, kPortable, 14},
    {"fuse-group-norm", FuseGroupNorm, kOptional},
    {"gather-one-hot", GatherOneHot, kOptional},
    {"expand-norms", ExpandNorms, kRequired},
    {"expand-operators", ExpandOperators, kRequired},
    {"fold-constants", FoldConstants, kOptional},
    {"remove-identities", RemoveIdentities, kOptional},
    {"fuse-rotary", FuseRotary, kOptional},
    {"choose-layout", ChooseLayout, kRequired},
    {"sink-transposes", SinkTransposes, kOptional},
    {"sink-transposes", SinkTransposesForFile, kOptional, kFile},
    {"absorb-transposes", AbsorbTransposes, kOptional},
    {"fold-constants", FoldConstants, kOptional},
    {"merge-duplicates", MergeDuplicates, kOptional},
    {"fuse-layer-norm", FuseLayerNorm, kOptional},
    {"fuse-rms-norm", FuseRmsNorm, kOptional},
    {"sink-views", SinkViews, kOptional},
    {"merge-products", MergeProducts, kOptional},
    {"fuse-attention", FuseAttention, kOptional},
    {"fuse-epilogues", FuseEpilogues, kOptional},
    {"fuse-conv-chains", FuseConvChains, kOptional},
});

// Whether some run of `first` comes before some run of `second`.
constexpr bool RunsBefore(std::string_view first, std::string_view second) {
  const auto start = std::ranges::find(kPipeline, first, &Pass::name);
  return std::ranges::find(start, kPipeline.end(), second, &Pass::name) != kPipeline.end();
}

static_assert(!RunsBefore("fold-constants", "expand-quantized"), "blocks of 4-bit codes would become floats");
static_assert(RunsBefore("absorb-transposes", "fold-constants"), "a tied embedding table would be copied");
static_assert(RunsBefore("fold-constants", "fold-affine"), "it needs constant statistics");
static_assert(RunsBefore("fold-affine", "expand-norms"), "a batch norm that is folded needs no expansion");
static_assert(RunsBefore("fold-affine", "choose-layout"), "a transpose would come between the two nodes");
static_assert(RunsBefore("lower-codes", "fuse-integer-products"), "it folds the tables that are left");
static_assert(RunsBefore("fold-pads", "choose-layout"), "a transpose would come between the two nodes");
static_assert(RunsBefore("keep-layout", "lower-codes"),
              "a transpose would hide the codes from their product");
static_assert(RunsBefore("join-views", "expand-operators"), "it looks for a Gemm");
static_assert(RunsBefore("fuse-layer-norm", "fuse-rms-norm"), "a layer norm is an RMS norm of centred data");
static_assert(RunsBefore("sink-transposes", "fuse-layer-norm"),
              "a norm's channels have then become the last axis");
static_assert(RunsBefore("read-sizes-early", "fuse-layer-norm"),
              "a Shape is a second user, which breaks a pattern");
static_assert(RunsBefore("merge-duplicates", "fuse-layer-norm"), "some exporters centre the data twice");
static_assert(!RunsBefore("fold-constants", "widen-floats"), "a weight behind a cast would become float32");
static_assert(RunsBefore("choose-layout", "sink-transposes"), "it leaves two transposes round each node");
static_assert(RunsBefore("sink-transposes", "fold-constants"), "it transposes constants");
static_assert(!RunsBefore("merge-products", "fold-constants"), "the joined weights would be copied");
static_assert(RunsBefore("fuse-attention", "fuse-epilogues"),
              "an epilogue would swallow the scale and the mask");
static_assert(RunsBefore("fuse-epilogues", "fuse-conv-chains"), "a link comes with its epilogue");
static_assert(kPipeline.back().name == "fuse-conv-chains", "only the fusing passes leave a Fused alone");

bool VerifiesEachPass() {
  static const char* const setting = std::getenv("TENSORSAN_VERIFY");
  return setting != nullptr && std::string_view(setting) == "1";
}

void Run(const Pass& pass, Graph& graph) {
  pass.run(graph);
  if (!VerifiesEachPass()) return;
  try {
    Verify(graph);
  } catch (const Error& error) {
    Fail(ErrorKind::kInternal, "internal error: after {}: {}", pass.name, error.message());
  }
}

}  // namespace

std::span<const Pass> Pipeline() { return kPipeline; }

void RunPipeline(Graph& graph, Need up_to) {
  for (const Pass& pass : kPipeline) {
    if (pass.need <= up_to && pass.purpose != kFile) Run(pass, graph);
  }
}

void Simplify(Graph& graph, const Simplification& options) {
  constexpr int kMostRounds = 8;
  // A round that only exposes more work removes nothing itself, so it takes two such rounds to stop.
  for (int round = 0, idle_rounds = 0; round < kMostRounds && idle_rounds < 2; ++round) {
    const int64_t before = CountNodes(graph);
    for (const Pass& pass : kPipeline) {
      if (pass.purpose == kLowering || pass.opset > options.opset) continue;
      if (std::ranges::count(options.disabled, pass.name) > 0) continue;
      Run(pass, graph);
      if (options.after_each) options.after_each(pass);
    }
    idle_rounds = CountNodes(graph) < before ? 0 : idle_rounds + 1;
  }
}

std::vector<std::string_view> SimplifyingPassNames() {
  std::vector<std::string_view> names;
  for (const Pass& pass : kPipeline) {
    if (pass.purpose != kLowering && std::ranges::count(names, pass.name) == 0) names.push_back(pass.name);
  }
  return names;
}

}  // namespace tensorsan
