#include "ops/registry.h"

#include <algorithm>

#include "ops/classical.h"
#include "ops/control_flow.h"
#include "ops/convolution.h"
#include "ops/devices.h"
#include "ops/einsum.h"
#include "ops/elementwise.h"
#include "ops/families.h"
#include "ops/generators.h"
#include "ops/guard.h"
#include "ops/indexing.h"
#include "ops/integer_product.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/normalization.h"
#include "ops/pooling.h"
#include "ops/quantization.h"
#include "ops/quantized_products.h"
#include "ops/random.h"
#include "ops/ranking.h"
#include "ops/recurrent.h"
#include "ops/reduction.h"
#include "ops/resize.h"
#include "ops/rotary.h"
#include "ops/rounding.h"
#include "ops/views.h"

namespace tensorsan {
namespace {

std::string_view NameOf(const OpDefinition& definition) { return definition.info->name; }

std::vector<OpDefinition> CollectOps() {
  OpList list;
  list.Add<Constant>();
  AddActivationOps(list);
  AddArithmeticOps(list);
  AddBitOps(list);
  AddCastOps(list);
  AddClassicalOps(list);
  AddControlFlowOps(list);
  AddConvolutionOps(list);
  AddDecoderOps(list);
  AddDetectionOps(list);
  AddDeviceOps(list);
  AddEinsumOps(list);
  AddGeneratorOps(list);
  AddGuardOps(list);
  AddIndexingOps(list);
  AddIntegerProductOps(list);
  AddLogicOps(list);
  AddMatMulOps(list);
  AddMovementOps(list);
  AddNormalizationOps(list);
  AddPoolingOps(list);
  AddQuantizationOps(list);
  AddQuantizedProductOps(list);
  AddRandomOps(list);
  AddRankingOps(list);
  AddRecurrentOps(list);
  AddReductionOps(list);
  AddResizeOps(list);
  AddRotaryOps(list);
  AddRoundingOps(list);
  AddSamplingOps(list);
  AddSignalOps(list);
  AddSlicingOps(list);
  AddStatisticsOps(list);
  AddTextOps(list);
  AddUnaryOps(list);
  AddViewOps(list);
  std::ranges::sort(list.definitions, {}, NameOf);
  return list.definitions;
}

}  // namespace

const std::vector<OpDefinition>& AllOps() {
  static const std::vector<OpDefinition> ops = CollectOps();
  return ops;
}

const OpDefinition* FindOp(std::string_view name) {
  const auto found = std::ranges::lower_bound(AllOps(), name, {}, NameOf);
  return found != AllOps().end() && NameOf(*found) == name ? &*found : nullptr;
}

Op MakeOp(std::string_view name, const Attributes& attributes) {
  const OpDefinition* definition = FindOp(name);
  if (definition == nullptr) Fail(ErrorKind::kUnsupported, "there is no operator {}", Quoted(name));
  return definition->make(attributes);
}

}  // namespace tensorsan
