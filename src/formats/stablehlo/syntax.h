#pragma once

#include <initializer_list>
#include <map>
#include <string_view>
#include <vector>

#include "tensor/tensor.h"

// A module as its text spells it. Every view points into that text.
namespace tensorsan::stablehlo {

inline constexpr int64_t kOpenSize = -1;

struct Type {
  ElementType element = ElementType::kUnknown;  // Unknown for all but ranked tensors of types that we have.
  Shape shape;
  std::string_view text;
};

struct Attr {
  enum class Kind : uint8_t { kOther, kWord, kNumber, kString, kSymbol, kGroup, kDense, kResource };

  Kind kind = Kind::kOther;
  std::string_view key;  // In a dictionary.
  std::string_view text;
  std::vector<Attr> items;  // Of a list, a dictionary or a structure; also the lists in `[0] x [1]`.
  std::vector<Type> types;  // The type of dense elements, or the results of a function type.

  // The item with one of these keys, here or in a group that is here. The pretty and the generic form of an
  // operation differ in both. Null if there is none.
  const Attr* Find(std::initializer_list<std::string_view> keys) const;

  bool HoldsWord(std::string_view word) const;  // At any depth.

  int64_t Integer() const;
  std::vector<int64_t> Integers() const;  // Nested lists and dense elements are flattened.
};

// Values are numbered within their function.
using Slot = size_t;

struct Operation;

struct Block {
  std::vector<Slot> arguments;
  std::vector<Operation> operations;
  std::vector<Slot> returned;
};

struct Operation {
  std::string_view name;   // "stablehlo.add".
  std::string_view label;  // "%3".
  const char* position = nullptr;
  std::vector<Slot> operands;
  Slot first_result = 0;
  size_t result_count = 0;
  Attr attributes;  // A pretty form's words and lists have no keys.
  std::vector<Block> regions;
  size_t location = 0;

  // The symbol of a call, a custom call or a composite's decomposition.
  std::string_view Callee() const;
};

struct Function {
  std::string_view name;
  bool is_public = true;
  Block body;
  std::vector<Type> types;  // Of each slot.
  std::vector<size_t> argument_locations;
  std::vector<Type> results;
  std::vector<Attr> result_attributes;  // May be fewer than the results.
};

struct Location {
  std::string_view name;  // "jit(f)/encoder/add", or an argument's.
  std::string_view file;  // Of the innermost frame outside the frameworks. May be empty.
  int64_t line = 0;
};

struct Module {
  std::string_view text;
  std::string_view name;
  std::map<std::string_view, Function> functions;
  std::vector<Location> locations;  // The first is empty.
};

}  // namespace tensorsan::stablehlo
