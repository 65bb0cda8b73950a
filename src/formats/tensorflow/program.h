#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/attributes.h"
#include "ir/model.h"

// A model in TensorFlow's terms. The readers of TensorFlow and of TFLite files both make one.
namespace tensorsan::tf {

// One result of a step of the same function.
struct Edge {
  static constexpr int kOmitted = -1;
  int step = kOmitted;
  int result = 0;
};

// Operators of our own start with an underscore, as TensorFlow's internal ones do.
inline constexpr std::string_view kArgument = "_Arg";  // Its attribute "index" says which.

// Element types are numbers of ElementType, shapes are lists with -1 for a free size, and functions are
// names.
struct Step {
  std::string op;
  Origin origin;
  std::vector<Edge> inputs;
  std::vector<int> after;  // Steps that must end first, though it reads nothing of them.
  Attributes attributes;
  std::vector<std::string> callees;
  std::optional<std::vector<std::string>> names;  // Of its results, if they do not go by the step's.
  std::vector<std::optional<Shape>> hints;        // What the file says of the results' shapes.

  template <typename T>
  T Attribute(std::string_view name, T fallback) const {
    AttributeVisitor::Reader(attributes)(name, fallback);
    return fallback;
  }
};

struct Function {
  std::string name;
  std::vector<Step> steps;
  std::vector<Edge> outputs;
  std::vector<int> effects;  // Steps that run though no output needs them.
  bool in_order = false;     // The format runs steps as they are listed, so none can race.
};

inline constexpr std::string_view kUseFunctionalControlFlow =
    "export it with tf.compat.v1.enable_control_flow_v2(), and freeze it with lower_control_flow=False";

// The steps that the outputs and effects need, each after those that it needs. Throws if there is a cycle.
std::vector<int> Schedule(const Function& function);

struct Program {
  Function main;
  std::vector<Port> inputs;  // For the arguments of main.
  std::vector<std::string> outputs;
  std::vector<Function> initializers;  // They run once, and give the variables their first values.

  // Throws if there is none of that name. The result lives as long as the program.
  std::function<const Function&(const std::string& name)> find_function;

  // Reads a tensor of the checkpoint, if there is one.
  std::function<Tensor(std::string_view key)> restore;

  std::string remedy;  // For an operator that we lack.
};

// The signature that a user wants, or the usual one. It is moved to the front of `offered`.
std::string ChooseSignature(std::vector<std::string>& offered, const std::string& wanted);

// A size of -1 is free.
Dims DimsOf(const Shape& shape);

}  // namespace tensorsan::tf
