#include "passes/pipeline.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "ir/inference.h"
#include "ir/verifier.h"
#include "passes/passes.h"

namespace tensorsan {
namespace {

using enum Need;

constexpr auto kPipeline = std::to_array<Pass>({
    {"infer-shapes", InferTypes, kRequired},
    {"remove-dead-code", RemoveDeadCode, kOptional},
    {"absorb-transposes", AbsorbTransposes, kOptional},
    {"fold-constants", FoldConstants, kOptional},
    {"remove-dead-code", RemoveDeadCode, kOptional},
    {"fold-shapes", FoldShapes, kOptional},
    {"remove-identities", RemoveIdentities, kOptional},
    {"merge-duplicates", MergeDuplicates, kOptional},
    {"fold-batch-norm", FoldBatchNorm, kOptional},
    {"fold-constants", FoldConstants, kOptional},
    {"fold-affine", FoldAffine, kOptional},
    {"widen-products", WidenProducts, kRequired},
    {"expand-operators", ExpandOperators, kRequired},
    {"fuse-layer-norm", FuseLayerNorm, kOptional},
    {"fuse-gelu", FuseGelu, kOptional},
    {"fuse-hard-swish", FuseHardSwish, kOptional},
    {"choose-layout", ChooseLayout, kRequired},
    {"sink-transposes", SinkTransposes, kOptional},
    {"absorb-transposes", AbsorbTransposes, kOptional},
    {"fold-constants", FoldConstants, kOptional},
    {"merge-duplicates", MergeDuplicates, kOptional},
    {"fuse-attention", FuseAttention, kOptional},
    {"fuse-epilogues", FuseEpilogues, kOptional},
});

// Whether some run of `first` comes before some run of `second`.
constexpr bool RunsBefore(std::string_view first, std::string_view second) {
  const auto start = std::ranges::find(kPipeline, first, &Pass::name);
  return std::ranges::find(start, kPipeline.end(), second, &Pass::name) != kPipeline.end();
}

static_assert(RunsBefore("absorb-transposes", "fold-constants"), "a tied embedding table would be copied");
static_assert(RunsBefore("fold-constants", "fold-batch-norm"), "it needs constant statistics");
static_assert(RunsBefore("fold-batch-norm", "fold-constants"), "it leaves the new weights to be computed");
static_assert(RunsBefore("fold-batch-norm", "choose-layout"), "a transpose would come between the two nodes");
static_assert(RunsBefore("fold-shapes", "fuse-layer-norm"),
              "a Shape is a second user, which breaks a pattern");
static_assert(RunsBefore("merge-duplicates", "fuse-layer-norm"), "some exporters centre the data twice");
static_assert(RunsBefore("widen-products", "expand-operators"), "only a float32 Gemm is expanded");
static_assert(RunsBefore("expand-operators", "fuse-gelu"), "the patterns know a power only as a product");
static_assert(RunsBefore("choose-layout", "sink-transposes"), "it leaves two transposes round each node");
static_assert(RunsBefore("sink-transposes", "fold-constants"), "it transposes constants");
static_assert(RunsBefore("fuse-attention", "fuse-epilogues"),
              "an epilogue would swallow the scale and the mask");
static_assert(kPipeline.back().name == "fuse-epilogues", "only the fusing passes leave a Fused alone");

bool VerifiesEachPass() {
  static const char* const setting = std::getenv("TENSORSAN_VERIFY");
  return setting != nullptr && std::string_view(setting) == "1";
}

}  // namespace

std::span<const Pass> Pipeline() { return kPipeline; }

void RunPipeline(Graph& graph, Need up_to) {
  for (const Pass& pass : kPipeline) {
    if (pass.need > up_to) continue;
    pass.run(graph);
    if (!VerifiesEachPass()) continue;
    try {
      Verify(graph);
    } catch (const Error& error) {
      Fail(ErrorKind::kInternal, "internal error: after {}: {}", pass.name, error.message());
    }
  }
}

}  // namespace tensorsan
