#include "formats/stablehlo/rules.h"

#include <unordered_map>

namespace tensorsan::stablehlo {
namespace {

const Rule* RuleNamed(std::string_view name) {
  static const auto index = [] {
    std::unordered_map<std::string_view, const Rule*> all;
    for (const Rules rules : {ControlFlowRules(), ElementwiseRules(), IndexingRules(), MovementRules(),
                              ProductRules(), ReductionRules(), SortingRules(), SpecialFunctionRules()}) {
      for (const Rule& rule : rules) all.emplace(rule.name, &rule);
    }
    return all;
  }();
  const auto found = index.find(name);
  return found != index.end() ? found->second : nullptr;
}

}  // namespace

// A portable module has no CHLO, so the exporter wraps some of its operations in these two ways.
std::string DisplayName(const Operation& op) {
  if (op.name == "stablehlo.composite") {
    const Attr* name = op.attributes.Find({"name"});
    if (name != nullptr && name->text.starts_with("chlo.") && RuleNamed(name->text) != nullptr)
      return std::string(name->text);
  }
  if (op.name != "stablehlo.custom_call") return std::string(op.name);
  const std::string_view target = op.Callee();
  if (target.starts_with("mhlo.")) {
    const std::string wrapped = target == "mhlo.topk" ? "chlo.top_k" : Format("chlo.{}", target.substr(5));
    if (RuleNamed(wrapped) != nullptr) return wrapped;
  }
  return Format("@{}", target);
}

const Rule* FindRule(const Operation& op) { return RuleNamed(DisplayName(op)); }

bool IsInlined(const Operation& op) {
  return op.name == "func.call" || DisplayName(op) == "stablehlo.composite";
}

}  // namespace tensorsan::stablehlo
