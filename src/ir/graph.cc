#include "ir/graph.h"

#include <algorithm>

namespace tensorsan {

void Node::SetOperand(size_t position, Value* value) {
  if (Value* old = operands_[position]) {
    const Use moved = old->uses_.back();
    old->uses_[use_slots_[position]] = moved;
    moved.user->use_slots_[moved.operand] = use_slots_[position];
    old->uses_.pop_back();
  }
  operands_[position] = value;
  stale = true;
  if (value != nullptr) {
    use_slots_[position] = value->uses_.size();
    value->uses_.push_back({this, position});
  }
}

void Node::SetOperands(const Values& operands) {
  for (size_t i = 0; i < operands_.size(); ++i) SetOperand(i, nullptr);
  operands_.resize(operands.size());
  use_slots_.resize(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) SetOperand(i, operands[i]);
}

bool Node::IsUnused() const {
  return std::ranges::all_of(results_, [](const Value* result) { return result->uses().empty(); });
}

size_t Node::FirstCapture(size_t region) const {
  size_t position = operands_.size();
  for (size_t i = region; i < regions_.size(); ++i) position -= regions_[i]->capture_count();
  return position;
}

void Node::RemoveUnusedCaptures() {
  if (regions_.empty()) return;
  size_t position = FirstCapture(0);
  Values kept(operands_.begin(), operands_.begin() + position);
  for (const auto& region : regions_) {
    for (size_t i = region->arguments().size() - region->capture_count(); i < region->arguments().size();
         ++position) {
      if (region->arguments()[i]->uses().empty()) {
        region->RemoveArgument(i);
      } else {
        kept.push_back(operands_[position]);
        ++i;
      }
    }
  }
  SetOperands(kept);
}

Graph::Graph() : terminator_(&nodes_.emplace_back()) {
  terminator_->previous_ = terminator_->next_ = terminator_;
}

Value* Graph::NewValue(Node* producer) {
  Value* value = &values_.emplace_back();
  value->id_ = values_.size() - 1;
  value->producer_ = producer;
  return value;
}

Value* Graph::AddArgument(std::string name, TensorType type) {
  Expect(capture_count_ == 0, "an argument follows a capture");
  Value* value = AddCapture(std::move(name), std::move(type));
  capture_count_ = 0;
  return value;
}

Value* Graph::AddCapture(std::string name, TensorType type) {
  Value* value = arguments_.emplace_back(NewValue(nullptr));
  value->name = std::move(name);
  value->type = std::move(type);
  ++capture_count_;
  return value;
}

void Graph::RemoveArgument(size_t position) {
  Expect(arguments_[position]->uses().empty(), "an argument that is in use is removed");
  if (position >= arguments_.size() - capture_count_) --capture_count_;
  arguments_[position]->type = {};
  arguments_.erase(arguments_.begin() + position);
}

std::vector<Node*> Graph::nodes() const {
  std::vector<Node*> nodes;
  nodes.reserve(nodes_.size());
  for (Node* node = terminator_->next_; node != terminator_; node = node->next_) {
    // Nodes mostly follow in the order in which they were made. A large graph would wait on each link.
    constexpr size_t kAhead = 16;
    if (node->id_ + kAhead < nodes_.size()) {
      const Node& later = nodes_[node->id_ + kAhead];
      __builtin_prefetch(&later.id_);
      __builtin_prefetch(static_cast<const void*>(&later.next_));
    }
    nodes.push_back(node);
  }
  return nodes;
}

Node* Graph::Insert(Node* anchor, Op op, const Values& operands, size_t result_count, Regions regions) {
  Node* node = &nodes_.emplace_back();
  node->id_ = nodes_.size() - 1;
  node->op_ = std::move(op);
  node->regions_ = std::move(regions);
  node->SetOperands(operands);
  for (size_t i = 0; i < result_count; ++i) node->results_.push_back(NewValue(node));
  node->next_ = anchor != nullptr ? anchor : terminator_;
  node->previous_ = node->next_->previous_;
  node->previous_->next_ = node->next_->previous_ = node;
  return node;
}

void Graph::Erase(Node* node) {
  Expect(!node->erased_ && node->IsUnused(), "a node that is in use is erased");
  node->previous_->next_ = node->next_;
  node->next_->previous_ = node->previous_;
  node->SetOperands({});
  // These may hold a weight.
  for (Value* result : node->results_) result->type = {};
  node->op_ = {};
  node->regions_.clear();
  node->erased_ = true;
}

void Graph::ReplaceUses(Value* old_value, Value* new_value) {
  while (old_value != new_value && !old_value->uses_.empty()) {
    const Use use = old_value->uses_.back();
    use.user->SetOperand(use.operand, new_value);
  }
}

Node* Graph::InsertCopy(Node* anchor, const Node& node, const Values& operands) {
  Regions regions;
  for (const auto& region : node.regions()) regions.push_back(region->Clone());
  Node* copy = Insert(anchor, node.op(), operands, node.results().size(), std::move(regions));
  copy->origins = node.origins;
  for (size_t i = 0; i < node.results().size(); ++i) {
    copy->result(i)->name = node.result(i)->name;
    copy->result(i)->type = node.result(i)->type;
  }
  return copy;
}

Values Graph::InsertBody(Node* anchor, const Graph& source, const Values& arguments) {
  Values copies(source.value_id_limit());
  const auto copies_of = [&](Values values) {
    for (Value*& value : values) value = value != nullptr ? copies[value->id()] : nullptr;
    return values;
  };
  for (size_t i = 0; i < arguments.size(); ++i) copies[source.arguments()[i]->id()] = arguments[i];
  for (const Node* node : source.nodes()) {
    const Node* copy = InsertCopy(anchor, *node, copies_of(node->operands()));
    for (size_t i = 0; i < node->results().size(); ++i) copies[node->result(i)->id()] = copy->result(i);
  }
  return copies_of(source.outputs());
}

std::unique_ptr<Graph> Graph::Clone() const {
  auto clone = std::make_unique<Graph>();
  for (const Value* argument : arguments_) clone->AddArgument(argument->name, argument->type);
  clone->capture_count_ = capture_count_;
  clone->SetOutputs(clone->InsertBody(nullptr, *this, clone->arguments_));
  return clone;
}

std::string Describe(const Node& node) {
  if (node.origins.empty()) return Format("a {} node", node.op().name());
  const Origin& origin = *node.origins.front();
  if (origin.op.empty()) return Quoted(origin.name);
  return Format("node {} ({})", Quoted(origin.name), Printable(origin.op));
}

}  // namespace tensorsan
