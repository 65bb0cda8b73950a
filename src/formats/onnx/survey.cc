#include "formats/onnx/survey.h"

#include <optional>

#include "formats/onnx/classical.h"
#include "formats/onnx/composites.h"
#include "formats/onnx/contrib.h"
#include "formats/onnx/control_flow.h"
#include "formats/onnx/foreign_node.h"
#include "formats/onnx/guards.h"
#include "formats/onnx/maps.h"
#include "formats/onnx/optionals.h"
#include "formats/onnx/refusals.h"
#include "formats/onnx/sequence.h"
#include "formats/onnx/upgrade.h"
#include "ops/registry.h"

namespace tensorsan::onnx {
namespace {

bool IsImplemented(const OperatorId& op) {
  if (FindForeignRule(op) != nullptr || IsFlexAttention(op) || IsSequenceOp(op) || op == kGuardId)
    return true;
  if (IsControlOp(op) || IsOptionalOp(op) || IsMapOp(op)) return true;
  if (op.domain != DomainOf(op.name)) return IsContrib(op);
  if (op.name == "Scan" || IsComposite(op.name)) return true;
  const OpDefinition* definition = FindOp(NewestName(op.name));
  return definition != nullptr && definition->standard;
}

void CheckOpset(int64_t opset) {
  if (opset >= kOldestOpset && opset <= kNewestOpset) return;
  throw Error(
      ErrorKind::kUnsupported,
      Format("it uses opset {}, and tensorsan reads opsets {} to {}", opset, kOldestOpset, kNewestOpset),
      "export the model with one of those, or convert it with onnx.version_converter");
}

class Surveyor {
 public:
  explicit Surveyor(const Functions& functions) : functions_(functions) {}

  // Returns the number of nodes after inlining. A call counts too, since inlining even an empty one takes
  // time.
  int64_t VisitGraph(const GraphProto& graph, Depth depth) {
    int64_t count = 0;
    for (const NodeProto& node : graph.nodes) {
      count += 1 + VisitSubgraphs(node.attributes, depth);
      if (const auto function = functions_.find(node.op); function != functions_.end()) {
        count += VisitFunction(*function->second, depth);
      } else if (!IsImplemented(node.op)) {
        ++missing_.try_emplace({node.op.domain, node.op.name}, Missing{&node}).first->second.count;
      }
      CheckNodeCount(count);
    }
    return count;
  }

  void RejectMissingOperators() const {
    if (missing_.empty()) return;
    std::string message = Format("the model needs {} that tensorsan does not support:",
                                 Counted(std::ssize(missing_), "operator"));
    for (const auto& [op, uses] : missing_) {
      message += Format("\n  {} ({}{} {})", Printable(Spelling(op)), Counted(uses.count, "node"),
                        uses.count == 1 ? ":" : ", first", Quoted(NameOf(*uses.first)));
    }
    throw Error(
        ErrorKind::kUnsupported, message,
        "export the model without them: with standard operators only, and before any runtime's optimiser");
  }

 private:
  struct Missing {
    const NodeProto* first = nullptr;
    int64_t count = 0;
  };

  int64_t VisitSubgraphs(const std::vector<AttributeProto>& attributes, Depth depth) {
    int64_t count = 0;
    for (const AttributeProto& attribute : attributes) {
      if (attribute.graph) count += VisitGraph(*attribute.graph, depth.InSubgraph());
    }
    return count;
  }

  int64_t VisitFunction(const FunctionProto& function, Depth depth) {
    const auto [entry, fresh] = sizes_.try_emplace(&function);
    std::optional<int64_t>& size = entry->second;
    if (fresh) {
      if (function.opset) CheckOpset(*function.opset);
      size = VisitGraph(function.body, depth.InCall()) + VisitSubgraphs(function.defaults, depth.InCall());
    } else if (!size) {
      throw Error(ErrorKind::kInvalid,
                  Format("the function {} is recursive: it calls itself, directly or through others",
                         Quoted(Spelling(function.id))),
                  "ONNX forbids recursion: write it as a Loop");
    }
    return *size;
  }

  const Functions& functions_;
  std::map<const FunctionProto*, std::optional<int64_t>> sizes_;  // Absent while a function is being visited.
  std::map<OperatorId, Missing> missing_;
};

}  // namespace

Functions IndexFunctions(const ModelProto& model) {
  Functions functions;
  for (const FunctionProto& function : model.functions) {
    if (IsImplemented(function.id) || functions.emplace(function.id, &function).second) continue;
    Fail(ErrorKind::kInvalid, "the function {} is defined twice", Quoted(Spelling(function.id)));
  }
  return functions;
}

void Survey(const ModelProto& model, const Functions& functions) {
  // Exporters give opset 1 to a model that has no use for one.
  const auto is_classical = [](const NodeProto& node) { return node.op.domain == kClassicalDomain; };
  const std::vector<NodeProto>& nodes = model.graph->nodes;
  if (model.opset && (nodes.empty() || !std::ranges::all_of(nodes, is_classical))) CheckOpset(*model.opset);
  Surveyor surveyor(functions);
  surveyor.VisitGraph(*model.graph, {});
  surveyor.RejectMissingOperators();
}

}  // namespace tensorsan::onnx
