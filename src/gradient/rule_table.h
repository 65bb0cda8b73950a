#pragma once

#include <map>

#include "gradient/backward.h"

namespace tensorsan {

using GradientRule = void (*)(Backward&);

// By operator. Each file of this room adds the family of its name in src/ops.
class RuleTable {
 public:
  void Add(std::string_view op, GradientRule rule);

  // Their results stay the same under a small change of any float operand, so they pass no gradient.
  void AddFlat(std::initializer_list<std::string_view> ops);

  GradientRule Find(std::string_view op) const;  // Null for a flat operator too.
  bool IsFlat(std::string_view op) const { return rules_.contains(op) && Find(op) == nullptr; }

 private:
  std::map<std::string_view, GradientRule> rules_;
};

const RuleTable& GradientRules();

void AddActivationRules(RuleTable& rules);
void AddArithmeticRules(RuleTable& rules);
void AddCastRules(RuleTable& rules);
void AddGuardRules(RuleTable& rules);
void AddLogicRules(RuleTable& rules);
void AddMatMulRules(RuleTable& rules);
void AddMovementRules(RuleTable& rules);
void AddReductionRules(RuleTable& rules);
void AddRoundingRules(RuleTable& rules);
void AddSlicingRules(RuleTable& rules);
void AddUnaryRules(RuleTable& rules);
void AddControlFlowRules(RuleTable& rules);
void AddConvolutionRules(RuleTable& rules);
void AddPoolingRules(RuleTable& rules);
void AddNormalizationRules(RuleTable& rules);
void AddIndexingRules(RuleTable& rules);
void AddRankingRules(RuleTable& rules);
void AddGeneratorRules(RuleTable& rules);
void AddRandomRules(RuleTable& rules);
void AddResizeRules(RuleTable& rules);
void AddEinsumRules(RuleTable& rules);
void AddQuantizationRules(RuleTable& rules);
void AddQuantizedProductRules(RuleTable& rules);
void AddRecurrentRules(RuleTable& rules);
void AddStatisticsRules(RuleTable& rules);
void AddSamplingRules(RuleTable& rules);
void AddSignalRules(RuleTable& rules);
void AddDecoderRules(RuleTable& rules);
void AddDetectionRules(RuleTable& rules);
void AddViewRules(RuleTable& rules);

}  // namespace tensorsan
