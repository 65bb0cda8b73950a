#include "formats/tensorflow/rules/rules.h"

namespace tensorsan::tf {

const Rule* FindRule(std::string_view op) {
  static const Rules all = [] {
    Rules rules;
    for (const auto family : {MathRules, ReductionRules, ShapeRules, IndexingRules, NetworkRules, ImageRules,
                              RecurrentRules, QuantizationRules, SignalRules, ListRules, VariableRules})
      rules.merge(family());
    return rules;
  }();
  const auto found = all.find(op);
  return found != all.end() ? &found->second : nullptr;
}

Items Apply(const Rule& rule, Lowering& c) {
  if (const auto* general = std::get_if<Items (*)(Lowering&)>(&rule)) return (*general)(c);
  Values values;
  if (const auto* name = std::get_if<std::string_view>(&rule)) {
    values = c.MakeMany(*name, c.Ins(), {}, 1);
  } else if (const auto* single = std::get_if<Value* (*)(Lowering&)>(&rule)) {
    values = {(*single)(c)};
  } else {
    values = std::get<Values (*)(Lowering&)>(rule)(c);
  }
  Items items;
  for (Value* value : values) items.push_back({c.frame().Hold(value)});
  return items;
}

}  // namespace tensorsan::tf
