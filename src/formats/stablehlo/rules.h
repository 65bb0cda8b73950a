#pragma once

#include <span>
#include <string_view>

#include "formats/stablehlo/step.h"

namespace tensorsan::stablehlo {

// How one operation is spelled in our operators.
struct Rule {
  enum class Form : uint8_t {
    kWhole,        // Its results have the shapes that the file states.
    kCompact,      // They may be compact, so the rule itself checks the shapes.
    kElementwise,  // Likewise, but the translator checks them.
  };
  static constexpr int kAny = -1;

  std::string_view name;  // A custom call goes by "@target".
  int operand_count = kAny;
  Form form = Form::kWhole;
  Values (*translate)(Step&) = nullptr;
};

using Rules = std::span<const Rule>;

Rules ControlFlowRules();
Rules ElementwiseRules();
Rules IndexingRules();
Rules MovementRules();
Rules ProductRules();
Rules ReductionRules();
Rules SortingRules();
Rules SpecialFunctionRules();

// Null if the operation is not supported.
const Rule* FindRule(const Operation& op);

// Whether the operation is translated as the function that it names.
bool IsInlined(const Operation& op);

// As users know it: "stablehlo.add", "@Sharding" for a custom call, or the name of a composite that has a
// rule.
std::string DisplayName(const Operation& op);

}  // namespace tensorsan::stablehlo
