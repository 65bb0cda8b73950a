#include "formats/tensorflow/survey.h"

#include <map>

#include "formats/tensorflow/steps.h"

namespace tensorsan::tf {
namespace {

class Surveyor {
 public:
  explicit Surveyor(const Program& program) : program_(program) {}

  // The number of steps, with all calls inlined.
  int64_t Visit(const Function& function, onnx::Depth depth) {
    if (const auto known = sizes_.find(&function); known != sizes_.end()) return known->second;
    int64_t size = 1;
    for (const int number : Schedule(function)) {
      const Step& step = function.steps[number];
      onnx::CheckNodeCount(++size);
      if (IsControlFlow(step.op)) {
        for (const std::string& callee : step.callees)
          onnx::CheckNodeCount(size += Visit(program_.find_function(callee), depth.InCall()));
      } else if (step.op != kArgument && FindRule(step.op) == nullptr) {
        unknown_.emplace(step.origin.op, step.origin.name);
      }
    }
    return sizes_[&function] = size;
  }

  void RejectUnknown() const {
    if (unknown_.empty()) return;
    constexpr size_t kMostListed = 20;
    std::vector<std::string> names;
    for (const auto& [op, node] : unknown_) {
      if (names.size() < kMostListed) names.push_back(Format("{} (node {})", Quoted(op), Quoted(node)));
    }
    const bool has_old_branches = unknown_.contains("Switch") || unknown_.contains("Merge");
    throw Error(ErrorKind::kUnsupported,
                Format("it uses {} that {} not supported: {}", Counted(std::ssize(unknown_), "operator"),
                       unknown_.size() == 1 ? "is" : "are", Join(names)),
                has_old_branches ? std::string(kUseFunctionalControlFlow) : program_.remedy);
  }

 private:
  const Program& program_;
  std::map<const Function*, int64_t> sizes_;
  std::map<std::string, std::string> unknown_;  // The first node of each operator.
};

}  // namespace

void Survey(const Program& program) {
  Surveyor surveyor(program);
  surveyor.Visit(program.main, {});
  surveyor.RejectUnknown();
}

}  // namespace tensorsan::tf
