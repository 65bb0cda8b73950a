#include "formats/tensorflow/item.h"

namespace tensorsan::tf {

Variable& Resources::Named(const std::string& name) {
  Variable*& variable = by_name_[name];
  if (variable == nullptr) variable = &variables_.emplace_back(Variable{variables_.size(), name});
  return *variable;
}

Variable& Resources::NewLocal(const std::string& name) {
  return variables_.emplace_back(Variable{.number = variables_.size(), .name = name, .is_local = true});
}

void Resources::Restart(Region& root) {
  root_ = &root;
  for (Variable& variable : variables_) variable.argument = nullptr;
}

Item Resources::ValueOf(Variable& variable, const State& state) {
  if (const auto written = state.find(variable.number); written != state.end()) return written->second;
  Require(!variable.is_local || variable.initial || variable.is_input,
          "{} is used outside the branch or loop that made it", Quoted(variable.name));
  Require(static_cast<bool>(variable.type), "the type of the variable {} is not known",
          Quoted(variable.name));
  if (variable.argument == nullptr)
    variable.argument = root_->graph().AddArgument(variable.name, variable.type);
  return {{variable.argument, root_}};
}

}  // namespace tensorsan::tf
