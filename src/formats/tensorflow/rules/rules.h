#pragma once

#include <string_view>
#include <unordered_map>
#include <variant>

#include "formats/tensorflow/lowering.h"

// How each of TensorFlow's operators is spelt in ours. Calls and control flow are the importer's.
namespace tensorsan::tf {

// A name alone stands for an operator of ours that takes the same inputs.
using Rule =
    std::variant<std::string_view, Value* (*)(Lowering&), Values (*)(Lowering&), Items (*)(Lowering&)>;
using Rules = std::unordered_map<std::string_view, Rule>;

// Null if there is none.
const Rule* FindRule(std::string_view op);

Items Apply(const Rule& rule, Lowering& c);

Rules MathRules();
Rules ReductionRules();
Rules ShapeRules();
Rules IndexingRules();
Rules NetworkRules();
Rules ImageRules();
Rules RecurrentRules();
Rules QuantizationRules();
Rules SignalRules();
Rules ListRules();
Rules VariableRules();

// What several families need.
Value* BuildStridedSlice(Lowering& c, Value* data);
Value* BuildStridedUpdate(Lowering& c, Value* data);  // Writes input 4 over the slice.
Value* BuildGather(Lowering& c, Value* data, Value* indices, int64_t axis, int64_t batch_axes);

// `reduction` is ScatterND's, or "sub".
Value* BuildScatter(Lowering& c, Value* data, Value* indices, Value* updates, std::string_view reduction);

// The reduction that a name such as "TensorScatterAdd" ends in.
std::string_view ReductionOf(std::string_view op);

}  // namespace tensorsan::tf
