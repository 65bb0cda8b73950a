#pragma once

#include <string>
#include <unordered_map>

#include "formats/onnx/scope.h"
#include "formats/stablehlo/emitter.h"
#include "formats/stablehlo/syntax.h"
#include "formats/unique_names.h"

namespace tensorsan::stablehlo {

inline constexpr int64_t kLongestAxis = INT32_MAX;

// One call of a function.
struct Frame {
  const Function& function;
  std::string prefix;  // Of its nodes' names.
  std::string source;  // Of the call. A function of JAX's own has no line of the user's.
  std::string scope;
  std::vector<onnx::Binding> slots = std::vector<onnx::Binding>(function.types.size());
};

// The body of a loop whose number of trips is known.
struct Trips {
  Value* index = nullptr;  // Null anywhere else.
  int64_t count = 0;
};

// Where a block is translated.
struct Place {
  onnx::Region& region;
  Frame& frame;
  Trips trips;
  bool on_all_elements = false;  // The file says scalars, and we compute on tensors of them.
};

// Walks blocks, and checks each operation's results against the types that the file states.
class Translator {
 public:
  explicit Translator(const Module& module) : module_(module) {}

  // Fills the graph, which has the function's arguments. Errors name the line and the operation.
  void TranslateEntry(const Function& function, Graph& graph);

  // The results are compact.
  Values Translate(const Block& block, const Values& arguments, Place place);

  const Module& module() const { return module_; }
  Budget& budget() { return budget_; }
  const Tensor& ValueOfConstant(const Operation& op);

 private:
  void TranslateOperation(const Operation& op, const Place& place);
  OriginPtr MakeOrigin(const Operation& op, const Frame& frame);

  const Module& module_;
  Budget budget_;
  UniqueNames names_;
  const Operation* current_ = nullptr;
  std::unordered_map<const Operation*, Tensor> constants_;  // The calls of a function share them.
};

// Throws unless it is a tensor of a fixed size that we can hold.
void RequireSupported(const Type& type);

// Throws unless the function's body returns what its signature says.
void RequireResults(const Function& function);

}  // namespace tensorsan::stablehlo
