#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/limits.h"
#include "ir/model.h"

// A graph knows only tensors, so a container among a model's inputs or outputs is a row of ports, its parts:
//
//   a sequence          NAME.elements, NAME.table
//   a map               NAME.values, NAME.keys
//   a map for each row  NAME, a matrix with a column for each key
//   an optional         the parts of what it may hold, then NAME.present
//
// The first part holds the data, and the others its structure.
namespace tensorsan {

// A sequence's table has a row for each tensor: its stretch of the elements, its rank, and its sizes.
struct SequenceTable {
  static constexpr int64_t kStart = 0;
  static constexpr int64_t kEnd = 1;
  static constexpr int64_t kRank = 2;
  static constexpr int64_t kSizes = 3;
  static constexpr int64_t kColumns = kSizes + kMaxRank;

  static Tensor Of(std::span<const Shape> shapes);
};

std::vector<Port> PartsOf(Container container);

// What the user knows as one input or output.
struct WholePort {
  std::string_view name;
  const Container* container = nullptr;  // Null for a plain tensor.
  size_t first = 0;                      // Among the model's ports.
  size_t count = 1;
  bool is_state = false;  // The session carries it from run to run, so it is listed nowhere.

  bool Is(Container::Kind kind) const { return container != nullptr && container->kind == kind; }
};

std::vector<WholePort> WholeInputs(const Model& model);
std::vector<WholePort> WholeOutputs(const Model& model);

// "float32[n]", "optional sequence of int64[]". `ports` are those that it is among.
std::string DescribeType(const WholePort& port, const std::vector<Port>& ports);

// Whether the port is a table, keys or a flag, which make sense only together with the data.
bool HoldsStructure(const std::vector<Port>& ports, size_t position);

// The elements and the table. The items must be dense, and of that type.
std::pair<Tensor, Tensor> PackSequence(ElementType element, std::span<const Tensor> items);

// Copies the items. Throws if the table does not describe stretches of the elements.
std::vector<Tensor> UnpackSequence(const Tensor& elements, const Tensor& table);

// `tensors` has one for each of the model's ports. False only for an empty optional.
bool IsPresent(const WholePort& port, const std::vector<Tensor>& tensors);

// Sets the flag of each optional input that has none, by whether its parts are given, and fills the parts of
// an empty one. Throws if the parts of a container disagree.
void CompleteContainers(const Model& model, std::vector<Tensor>& inputs);

}  // namespace tensorsan
