#pragma once

#include <unordered_map>

#include "formats/tensorflow/races.h"
#include "formats/tensorflow/rules/rules.h"

namespace tensorsan::tf {

// A call, a branch or a loop.
bool IsControlFlow(std::string_view op);

// Imports functions step by step, with every call inlined.
class StepImporter {
 public:
  explicit StepImporter(Context& context) : context_(context) {}

  Items Run(const Function& function, const Frame& frame, const Items& arguments);

  // From now on, a step that fails only spoils the resources that it touches. A model's signature may well
  // do without them.
  void Tolerate(bool tolerates) { tolerates_ = tolerates; }

  const std::vector<Race>& races() const { return races_.list(); }

 private:
  const std::vector<int>& ScheduleOf(const Function& function);
  Items Call(const Step& caller, size_t callee, const Frame& frame, const Items& arguments);
  Items Import(const Step& step, const Frame& frame, const Items& inputs);
  Items ImportControlFlow(const Step& step, const Frame& frame, const Items& inputs);
  Items Lower(const Step& step, const Frame& frame, const Items& inputs);
  Items Specialize(const Step& step, const Frame& frame, const Items& inputs, const NeedsConstant& need);

  Context& context_;
  Races races_;
  std::unordered_map<const Function*, std::vector<int>> schedules_;
  int64_t count_ = 0;
  bool tolerates_ = false;
  bool is_located_ = false;  // The error in flight names its node already.
};

}  // namespace tensorsan::tf
