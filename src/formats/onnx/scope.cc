#include "formats/onnx/scope.h"

#include <algorithm>

namespace tensorsan::onnx {

Binding BindingOf(const Item& item, const Region& owner) {
  if (IsContainer(item)) return {nullptr, &owner, std::make_shared<const Item>(item)};
  return {item.tensor, &owner};
}

Value* Region::Reach(const Binding& binding) {
  if (binding.value == nullptr || binding.owner == this) return binding.value;
  Value*& capture = captures_[binding.value];
  if (capture == nullptr) {
    Expect(parent_ != nullptr, "a value is read outside its graph");
    captured_.push_back(parent_->Reach(binding));
    capture = graph_.AddCapture(binding.value->name, binding.value->type);
  }
  return capture;
}

Item Region::ReachItem(const Binding& binding) {
  if (binding.container == nullptr) return {Reach(binding)};
  Item item = *binding.container;
  const auto reach = [&](Value*& value) { value = Reach({value, binding.owner}); };
  if (item.sequence) std::ranges::for_each(item.sequence->values, reach);
  for (Value** part : {&item.tensor, &item.keys, &item.present}) reach(*part);
  return item;
}

const Binding* Scope::Find(std::string_view name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
    if (const auto found = scope->bindings_.find(name); found != scope->bindings_.end())
      return &found->second;
  }
  return nullptr;
}

std::vector<BoundAttribute> BindAttributes(const NodeProto& node, const Site& site) {
  std::vector<BoundAttribute> bound;
  for (const AttributeProto& attribute : node.attributes) {
    if (attribute.name.starts_with("__")) continue;  // ONNX leaves these to tools.
    if (attribute.reference.empty()) {
      bound.push_back({attribute.name, &attribute, site});
      continue;
    }
    if (site.call == nullptr) {
      Fail(ErrorKind::kInvalid, "the attribute {} refers to {}, but the node is in no function",
           Quoted(attribute.name), Quoted(attribute.reference));
    }
    if (const auto given = site.call->attributes.find(attribute.reference);
        given != site.call->attributes.end()) {
      bound.push_back({attribute.name, given->second.proto, given->second.site});
    }
  }
  std::ranges::sort(bound, {}, &BoundAttribute::name);
  if (const auto twice = std::ranges::adjacent_find(bound, {}, &BoundAttribute::name); twice != bound.end()) {
    Fail(ErrorKind::kInvalid, "the attribute {} is given twice", Quoted(twice->name));
  }
  return bound;
}

}  // namespace tensorsan::onnx
