#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tensor/tensor.h"

namespace tensorsan {

using AttributeValue = std::variant<int64_t, float, std::string, std::vector<int64_t>, std::vector<float>,
                                    std::vector<std::string>, Tensor>;

struct Attribute {
  std::string name;
  AttributeValue value;
  bool required = false;  // Written even when it has the field's default value.
};

using Attributes = std::vector<Attribute>;

bool Identical(const AttributeValue& a, const AttributeValue& b);

// An operator's Describe calls this once for each field. That one description serves to read the fields from
// a file, and to print and compare them.
class AttributeVisitor {
 public:
  static AttributeVisitor Reader(const Attributes& source) { return {&source, nullptr}; }
  static AttributeVisitor Writer(Attributes& target) { return {nullptr, &target}; }

  // A field that the source lacks keeps its default. Each returns whether the attribute is present.
  bool operator()(std::string_view name, int64_t& field);
  bool operator()(std::string_view name, bool& field);
  bool operator()(std::string_view name, float& field);
  bool operator()(std::string_view name, std::string& field);
  bool operator()(std::string_view name, std::vector<int64_t>& field);
  bool operator()(std::string_view name, std::vector<float>& field);
  bool operator()(std::string_view name, std::vector<std::string>& field);
  bool operator()(std::string_view name, Tensor& field);
  bool operator()(std::string_view name, ElementType& field);  // Stored as its number.

  template <typename T>
  bool operator()(std::string_view name, std::optional<T>& field) {
    if (!reading() && !field) return false;
    T value = field.value_or(T{});
    const bool present = (*this)(name, value);
    if (present) field = std::move(value);
    return present;
  }

  template <typename T>
  void Required(std::string_view name, T& field) {
    Require((*this)(name, field) || !reading(), "the attribute '{}' is missing", name);
    if (!reading()) target_->back().required = true;
  }

  // An enum that is stored as a string. `spellings` are in the order of its values.
  template <typename Enum>
  void Choice(std::string_view name, Enum& field, std::initializer_list<std::string_view> spellings) {
    field = static_cast<Enum>(VisitChoice(name, static_cast<int>(field), spellings));
  }

  bool reading() const { return source_ != nullptr; }

  // Throws if the source has an attribute that was not visited.
  void RejectLeftovers() const;

 private:
  AttributeVisitor(const Attributes* source, Attributes* target);

  template <typename T>
  bool Visit(std::string_view name, T& field);
  int VisitChoice(std::string_view name, int value, std::initializer_list<std::string_view> spellings);

  const Attributes* source_;
  Attributes* target_;
  std::vector<bool> visited_;
};

}  // namespace tensorsan
