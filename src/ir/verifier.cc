#include "ir/verifier.h"

#include <algorithm>

#include "ir/inference.h"

namespace tensorsan {
namespace {

void VerifyDefinitionsPrecedeUses(const Graph& graph) {
  std::vector<const Value*> defined(graph.value_id_limit());
  const auto is_defined = [&](const Value* value) {
    return value->id() < defined.size() && defined[value->id()] == value;
  };
  for (const Value* argument : graph.arguments()) defined[argument->id()] = argument;
  for (const Node* node : graph.nodes()) {
    for (const Value* operand : node->operands()) {
      if (operand != nullptr && !is_defined(operand)) {
        Fail(ErrorKind::kInvalid, "{} reads {}, which is not defined before it in its graph", Describe(*node),
             Quoted(operand->name));
      }
    }
    for (const Value* result : node->results()) defined[result->id()] = result;
  }
  for (const Value* output : graph.outputs()) {
    Require(output != nullptr && is_defined(output), "an output is not defined in its graph");
  }
}

void VerifyUseLists(const Graph& graph) {
  std::vector<size_t> counts(graph.value_id_limit());
  const auto count = [&](const Values& values) {
    for (const Value* value : values) {
      if (value != nullptr) ++counts[value->id()];
    }
  };
  const auto check = [&](const Values& values) {
    for (const Value* value : values) {
      const auto is_true = [&](const Use& use) { return use.user->operand(use.operand) == value; };
      if (value->uses().size() != counts[value->id()] || !std::ranges::all_of(value->uses(), is_true)) {
        Fail(ErrorKind::kInvalid, "the use list of {} is wrong", Quoted(value->name));
      }
    }
  };
  count(graph.outputs());
  for (const Node* node : graph.nodes()) count(node->operands());
  check(graph.arguments());
  for (const Node* node : graph.nodes()) check(node->results());
}

void VerifyTypes(const Node& node) {
  std::vector<TensorType> inferred;
  try {
    inferred = ApplyShapeRule(node);
  } catch (const Error&) {
    // An impossible node is allowed, as long as it claims nothing about its results.
    if (std::ranges::none_of(node.results(),
                             [](const Value* result) { return result->type.shape.has_value(); }))
      return;
    throw;
  }
  for (size_t i = 0; i < inferred.size(); ++i) {
    if (Conflict(node.result(i)->type, inferred[i])) {
      Fail(ErrorKind::kInvalid, "result {} has the type {}, but its shape rule gives {}", i,
           Describe(node.result(i)->type), Describe(inferred[i]));
    }
  }
}

void VerifyNode(const Node& node) {
  Require(!node.origins.empty(), "it has no origin");
  VerifyArity(node.op().info(), node.operands(), node.results().size());
  if (!node.op().has_regions()) {
    Require(node.regions().empty(), "it takes no region");
    return VerifyTypes(node);
  }
  node.op().VerifyRegions(node);
  for (const auto& region : node.regions()) Verify(*region);
}

}  // namespace

void VerifyArity(const OpInfo& info, const Values& operands, size_t result_count) {
  const int64_t count = std::ssize(operands);
  Require(count >= info.min_operands, "{} needs at least {} operands, not {}", info.name, info.min_operands,
          count);
  Require(count <= info.max_operands, "{} takes at most {} operands, not {}", info.name, info.max_operands,
          count);
  Require(result_count >= 1 && result_count <= info.max_results, "{} cannot give {} results", info.name,
          result_count);
  const bool variadic = info.max_operands == kAnyNumber && info.min_operands > 0;
  for (int64_t i = 0; i < (variadic ? count : info.min_operands); ++i) {
    Require(operands[i] != nullptr, "operand {} of {} may not be omitted", i, info.name);
  }
}

void Verify(const Graph& graph) {
  VerifyDefinitionsPrecedeUses(graph);
  VerifyUseLists(graph);
  for (const Node* node : graph.nodes()) {
    try {
      VerifyNode(*node);
    } catch (const Error& error) {
      throw error.Within(Describe(*node));
    }
  }
}

}  // namespace tensorsan
