#include "session/variables.h"

#include <unordered_map>

#include "tensor/cache.h"

namespace tensorsan {

Variables::Variables(const Model& model) {
  std::unordered_map<std::string_view, size_t> inputs;
  for (size_t i = 0; i < model.inputs.size(); ++i) inputs.emplace(model.inputs[i].name, i);
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    const std::string& fed = model.outputs[i].feeds;
    if (const auto input = inputs.find(fed); !fed.empty() && input != inputs.end())
      slots_.push_back({input->second, i});
  }
}

std::mutex& Variables::Turns() {
  const std::scoped_lock lock(mutex_);
  if (turns_.empty() || generation_ != ForkGeneration()) turns_.emplace_back();
  generation_ = ForkGeneration();
  return turns_.back();
}

Variables::Turn Variables::Lend(std::vector<Tensor>& inputs) {
  if (slots_.empty()) return {};
  Turn turn(Turns());
  const std::scoped_lock lock(mutex_);
  for (const Slot& slot : slots_) {
    if (slot.input < inputs.size() && !inputs[slot.input]) inputs[slot.input] = slot.value;
  }
  return turn;
}

void Variables::Keep(const std::vector<Tensor>& outputs) {
  if (outputs.empty() || slots_.empty()) return;
  const std::scoped_lock lock(mutex_);
  // An output may be one of the caller's inputs, whose memory is only borrowed.
  for (Slot& slot : slots_) slot.value = Dense(outputs[slot.output]).Clone();
}

}  // namespace tensorsan
