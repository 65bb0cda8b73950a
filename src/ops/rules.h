#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "ops/registry.h"

// The parts that shape rules share. `role` names an operand in a message: "the indices".
namespace tensorsan {

// An operator's name as a template argument.
template <size_t kSize>
struct OpName {
  constexpr OpName(const char (&name)[kSize]) {  // NOLINT(google-explicit-constructor)
    std::copy_n(name, kSize, text);
  }
  constexpr std::string_view view() const { return {text, kSize - 1}; }
  char text[kSize] = {};
};

// Only kAll takes tiny types.
enum class Accepts : uint8_t { kFloats, kIntegers, kNumbers, kBools, kAll };

void RequireElement(const TensorType& type, Accepts accepts, std::string_view role = "the operand");

// An omitted `b` passes.
void RequireSameElement(const TensorType& a, const TensorType& b);

// These throw kShape errors. An omitted operand passes.
void RequireRank(const TensorType& type, int64_t rank, std::string_view role);
void RequireRankAtLeast(const TensorType& type, int64_t rank, std::string_view role);
void RequireShape(const TensorType& type, const Dims& dims, std::string_view role);
void RequireOneElement(const TensorType& type, std::string_view role);
void RequireBroadcastsTo(const TensorType& type, const Dims& dims, std::string_view role);

// In every run.
inline bool IsNegative(const Dim& dim) {
  return dim.is_constant() ? dim.constant() < 0 : (Dim(-1) - dim).IsNonNegative();
}

// Of two sizes that are equal in any run that succeeds, the one that says more.
inline Dim BetterKnown(const Dim& a, const Dim& b) { return b.is_constant() ? b : a; }

// A size that was computed from operands' values. A run in which it is negative fails.
Dim AsSize(const Dim& dim, std::string_view role);

Dims UnknownDims(int64_t rank);

// Throws a kShape error if an axis is out of range or repeated. Keeps the order.
std::vector<int64_t> NormalizeAxes(std::vector<int64_t> axes, int64_t rank);
std::vector<int64_t> AllAxes(int64_t rank);

// An integer operand of rank 0 or 1, with unknowns for the elements that are not known. Absent if even its
// length is unknown.
std::optional<Dims> IntegerList(const TensorType& type, std::string_view role);

// Likewise, but absent unless all of it is known. An omitted operand gives an empty list.
std::optional<std::vector<int64_t>> ConstantList(const TensorType& type, std::string_view role);

// An integer operand with one element.
Dim IntegerScalar(const TensorType& type, std::string_view role);

// The number of elements, if the type is one that may have contents.
std::optional<int64_t> ContentsLength(const TensorType& type);

// Adds the contents if the type may have them, they fill it, and its element type holds them.
TensorType WithContents(TensorType type, std::optional<Dims> contents);

// The types that Infer sees before Evaluate.
std::vector<TensorType> ConstantTypes(Tensors operands);

// A node may leave out its last results.
void SetResults(std::span<TensorType> results, std::initializer_list<TensorType> types);

// Of a type whose shape is static.
inline double CountOf(const TensorType& type) {
  return static_cast<double>(ElementCount(*type.StaticShape()));
}

}  // namespace tensorsan
