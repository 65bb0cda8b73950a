#include "gradient/rule_table.h"

#include "ops/registry.h"

namespace tensorsan {
namespace {

RuleTable CollectRules() {
  RuleTable rules;
  rules.AddFlat({"Constant"});
  AddActivationRules(rules);
  AddArithmeticRules(rules);
  AddCastRules(rules);
  AddGuardRules(rules);
  AddLogicRules(rules);
  AddMatMulRules(rules);
  AddMovementRules(rules);
  AddReductionRules(rules);
  AddRoundingRules(rules);
  AddSlicingRules(rules);
  AddUnaryRules(rules);
  AddControlFlowRules(rules);
  AddConvolutionRules(rules);
  AddPoolingRules(rules);
  AddNormalizationRules(rules);
  AddIndexingRules(rules);
  AddRankingRules(rules);
  AddGeneratorRules(rules);
  AddRandomRules(rules);
  AddResizeRules(rules);
  AddEinsumRules(rules);
  AddQuantizationRules(rules);
  AddQuantizedProductRules(rules);
  AddRecurrentRules(rules);
  AddStatisticsRules(rules);
  AddSamplingRules(rules);
  AddSignalRules(rules);
  AddDecoderRules(rules);
  AddDetectionRules(rules);
  AddViewRules(rules);
  return rules;
}

}  // namespace

void RuleTable::Add(std::string_view op, GradientRule rule) {
  if (FindOp(op) == nullptr || !rules_.emplace(op, rule).second)
    Fail(ErrorKind::kInternal, "internal error: {} is no operator, or has two gradient rules", op);
}

void RuleTable::AddFlat(std::initializer_list<std::string_view> ops) {
  for (const std::string_view op : ops) Add(op, nullptr);
}

GradientRule RuleTable::Find(std::string_view op) const {
  const auto found = rules_.find(op);
  return found != rules_.end() ? found->second : nullptr;
}

const RuleTable& GradientRules() {
  static const RuleTable rules = CollectRules();
  return rules;
}

}  // namespace tensorsan
