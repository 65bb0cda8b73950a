#include "formats/onnx/control_flow.h"

#include <algorithm>
#include <array>

#include "formats/onnx/composer.h"
#include "formats/onnx/optionals.h"
#include "ops/control_flow.h"
#include "ops/guard.h"

namespace tensorsan::onnx {
namespace {

void RequireOutputCount(const Items& outputs, size_t count) {
  Require(outputs.size() == count, "a subgraph gives {} outputs, not {}", outputs.size(), count);
}

Graph& AddLoopBody(Regions& regions) {
  Graph& body = *regions.emplace_back(std::make_unique<Graph>());
  body.AddArgument({}, TensorType::Of(ElementType::kI64, {}));
  body.AddArgument({}, TensorType::Of(ElementType::kBool, {}));
  return body;
}

void Append(Values& values, const Values& more) { values.insert(values.end(), more.begin(), more.end()); }

Items BuildIf(const ControlNode& owner, const Items& items) {
  const NodeProto& node = owner.node;
  BoundAttributes branches;
  Values operands;
  AtNode(node, [&] {
    branches = {FindSubgraph(owner.attributes, "then_branch"), FindSubgraph(owner.attributes, "else_branch")};
    operands = OnlyTensors(items, "input");
    Require(operands.size() == 1, "it takes one input, not {}", operands.size());
    Require(owner.attributes.size() == 2, "it takes no attributes but its subgraphs");
  });
  Regions regions;
  std::array<Items, 2> outputs;
  for (size_t i = 0; i < outputs.size(); ++i) {
    Region region(*regions.emplace_back(std::make_unique<Graph>()), &owner.region);
    outputs[i] = owner.import(branches[i], {}, region);
    AtNode(node, [&] { RequireOutputCount(outputs[i], node.outputs.size()); });
    Append(operands, region.captured());
  }
  Items results;
  AtNode(node, [&] {
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Builder inside(*regions[i], owner.origins);
      // One branch may give a bare value where the other gives an optional.
      for (size_t j = 0; j < outputs[i].size(); ++j) {
        if (outputs[1 - i][j].present != nullptr) outputs[i][j] = AsOptional(inside, outputs[i][j]);
      }
      regions[i]->SetOutputs(ValuesOf(inside, outputs[i]));
    }
    MergeInto(outputs[0], outputs[1]);
    const size_t count = regions[0]->outputs().size();
    Builder builder(owner.region.graph(), owner.origins);
    results = Regrouped(outputs[0], builder.MakeNode(If(), operands, count, std::move(regions))->results());
  });
  return results;
}

Items BuildLoop(const ControlNode& owner, Items items) {
  const NodeProto& node = owner.node;
  Builder builder(owner.region.graph(), owner.origins);
  const BoundAttribute* subgraph = nullptr;
  Values operands;
  items.resize(std::max<size_t>(items.size(), 2));
  const std::span<Item> initial = std::span(items).subspan(2);
  AtNode(node, [&] {
    subgraph = &FindSubgraph(owner.attributes, "body");
    Require(owner.attributes.size() == 1, "it takes no attributes but its subgraphs");
    OnlyTensors(std::span(items).first(2), "input");
    const std::vector<ValueInfoProto>& declared = subgraph->proto->graph->inputs;
    for (size_t i = 2; i < std::min(items.size(), declared.size()); ++i) {
      if (declared[i].type.is_optional) items[i] = AsOptional(builder, items[i]);
    }
    operands = ValuesOf(builder, items);
    Require(std::find(operands.begin() + 2, operands.end(), nullptr) == operands.end(),
            "a carried value may not be omitted");
  });
  Regions regions;
  Graph& body = AddLoopBody(regions);
  // A trip may change a shape.
  for (const Value* value : std::span(operands).subspan(2)) body.AddArgument({}, {value->type.element});
  Items arguments = Regrouped(items, body.arguments());
  for (Item& argument : arguments) {
    if (argument.sequence) argument.sequence->ranks.Add({.open_loop = owner.depth});
  }
  Region region(body, &owner.region);
  Items results = owner.import(*subgraph, arguments, region);
  AtNode(node, [&] {
    RequireOutputCount(results, node.outputs.size() + 1);
    Require(node.outputs.size() >= initial.size(), "it has fewer results than carried values");
    OnlyTensors(std::span(results).first(1), "output");
    OnlyTensors(std::span(results).subspan(1 + initial.size()), "stacked output");
    // A body may take an optional and give a bare value. The loop's result is then bare too.
    const Builder inside(body, owner.origins);
    std::vector<size_t> bare;
    for (size_t i = 0; i < initial.size(); ++i) {
      if (initial[i].present == nullptr || results[1 + i].present != nullptr) continue;
      results[1 + i] = AsOptional(inside, results[1 + i]);
      bare.push_back(i);
    }
    body.SetOutputs(ValuesOf(inside, results));
    results.erase(results.begin());
    MergeInto(std::span(results).first(initial.size()), initial);
    CloseLoop(results, owner.depth);
    Append(operands, region.captured());
    const size_t count = body.outputs().size() - 1;
    results = Regrouped(results, builder.MakeNode(Loop(), operands, count, std::move(regions))->results());
    for (const size_t i : bare) results[i] = Unwrapped(builder, results[i]);
  });
  return results;
}

Item SequenceOp(Builder& builder, std::string_view op, const Items& operands) {
  return BuildSequenceOp(builder, {op}, operands);
}

Value* CommonLength(Builder& builder, const Items& items) {
  Composer c(builder);
  Value* length = SequenceOp(builder, "SequenceLength", {items[0]}).tensor;
  for (const Item& other : std::span(items).subspan(1)) {
    if (!other.sequence) continue;
    Value* same = c.Make("Equal", {length, SequenceOp(builder, "SequenceLength", {other}).tensor});
    length = builder.Make(Guard{.kind = Guard::Kind::kShape,
                                .stops = true,
                                .message = "has sequences of different lengths",
                                .help = "give each sequence the same number of tensors"},
                          {length, c.Make("Not", {same})});
  }
  return length;
}

// A Loop that reads one tensor of each sequence, and appends to a heap for each output.
Items BuildSequenceMap(const ControlNode& owner, Items items) {
  const NodeProto& node = owner.node;
  Builder builder(owner.region.graph(), owner.origins);
  const BoundAttribute* subgraph = nullptr;
  Values operands;
  Regions regions;
  Graph& body = AddLoopBody(regions);
  Builder inside(body, owner.origins);
  Region region(body, &owner.region);
  Items heaps(node.outputs.size());
  for (Item& heap : heaps) {
    heap.sequence =
        Sequence{Sequence::Form::kHeap, {body.AddArgument({}), body.AddArgument({}, {ElementType::kI64})}};
  }
  AtNode(node, [&] {
    subgraph = &FindSubgraph(owner.attributes, "body");
    Require(owner.attributes.size() == 1, "it takes no attributes but its subgraphs");
    Require(!items.empty() && items[0].sequence, "its first input must be a sequence");
    for (const Item& item : items) {
      Require(item.sequence ? item.present == nullptr : item.tensor != nullptr && !IsContainer(item),
              "its inputs must be sequences or tensors");
    }
    items = Regrouped(items, ValuesOf(builder, items));
    operands = {CommonLength(builder, items), builder.MakeConstant(Tensor::Scalar(true))};
    for (Item& item : items) {
      item = region.ReachItem(BindingOf(item, owner.region));
      if (item.sequence) item = SequenceOp(inside, "SequenceAt", {item, {body.arguments()[0]}});
    }
  });
  const Items outputs = owner.import(*subgraph, items, region);
  AtNode(node, [&] {
    RequireOutputCount(outputs, heaps.size());
    OnlyTensors(outputs, "output");
    Values yielded = {body.arguments()[1]};
    for (size_t i = 0; i < heaps.size(); ++i) {
      const int64_t declared = subgraph->proto->graph->outputs[i].type.element;
      const TensorType& type = outputs[i].tensor->type;
      const Item empty{.sequence = Sequence{
                           .element = type ? type.element
                                           : ElementTypeNumbered(declared).value_or(ElementType::kUnknown)}};
      const Values initial = ValuesOf(builder, {empty});
      Append(operands, initial);
      heaps[i].sequence->values[0]->type = {initial[0]->type.element};
      heaps[i] = SequenceOp(inside, "SequenceInsert", {heaps[i], outputs[i]});
      Append(yielded, heaps[i].sequence->values);
    }
    body.SetOutputs(yielded);
    Append(operands, region.captured());
    heaps = Regrouped(heaps,
                      builder.MakeNode(Loop(), operands, yielded.size() - 1, std::move(regions))->results());
  });
  return heaps;
}

}  // namespace

void AtNode(const NodeProto& node, FunctionRef<void()> step) {
  try {
    step();
  } catch (const Error& error) {
    throw error.Within(Describe(node));
  }
}

const BoundAttribute& FindSubgraph(const BoundAttributes& attributes, std::string_view name) {
  const auto found = std::ranges::find(attributes, name, &BoundAttribute::name);
  Require(found != attributes.end() && found->proto->graph, "the subgraph '{}' is missing", name);
  return *found;
}

bool IsControlOp(const OperatorId& op) {
  return op.domain.empty() && (op.name == "If" || op.name == "Loop" || op.name == "SequenceMap");
}

Items BuildControlOp(const ControlNode& owner, Items operands) {
  if (owner.node.op.name == "If") return BuildIf(owner, operands);
  if (owner.node.op.name == "Loop") return BuildLoop(owner, std::move(operands));
  return BuildSequenceMap(owner, std::move(operands));
}

}  // namespace tensorsan::onnx
