#include "ir/attributes.h"

#include <algorithm>
#include <array>
#include <bit>

namespace tensorsan {
namespace {

std::string_view KindOf(const AttributeValue& value) {
  constexpr std::array kKinds = {"an integer",       "a float",           "a string", "a list of integers",
                                 "a list of floats", "a list of strings", "a tensor"};
  return kKinds[value.index()];
}

uint32_t BitsOf(float value) { return std::bit_cast<uint32_t>(value); }

template <typename T>
constexpr bool kIsList = false;
template <typename T>
constexpr bool kIsList<std::vector<T>> = true;

}  // namespace

bool Identical(const AttributeValue& a, const AttributeValue& b) {
  if (a.index() != b.index()) return false;
  return std::visit(
      [&]<typename T>(const T& left) {
        const T& right = std::get<T>(b);
        if constexpr (std::is_same_v<T, Tensor>) {
          return Identical(left, right);
        } else if constexpr (std::is_same_v<T, float>) {
          return BitsOf(left) == BitsOf(right);
        } else if constexpr (std::is_same_v<T, std::vector<float>>) {
          return std::ranges::equal(left, right, {}, BitsOf, BitsOf);
        } else {
          return left == right;
        }
      },
      a);
}

AttributeVisitor::AttributeVisitor(const Attributes* source, Attributes* target)
    : source_(source), target_(target), visited_(source != nullptr ? source->size() : 0) {}

template <typename T>
bool AttributeVisitor::Visit(std::string_view name, T& field) {
  if (!reading()) {
    target_->push_back({std::string(name), field});
    return true;
  }
  const auto found = std::ranges::find(*source_, name, &Attribute::name);
  if (found == source_->end()) return false;
  visited_[found - source_->begin()] = true;
  if (const T* value = std::get_if<T>(&found->value)) {
    field = *value;
  } else if (const auto* list = std::get_if<std::vector<int64_t>>(&found->value);
             list != nullptr && list->empty() && kIsList<T>) {
    field = T();  // The text form cannot tell empty lists apart.
  } else {
    Fail(ErrorKind::kInvalid, "the attribute '{}' must be {}, not {}", name, KindOf(field),
         KindOf(found->value));
  }
  return true;
}

using Visitor = AttributeVisitor;
bool Visitor::operator()(std::string_view name, int64_t& field) { return Visit(name, field); }
bool Visitor::operator()(std::string_view name, float& field) { return Visit(name, field); }
bool Visitor::operator()(std::string_view name, std::string& field) { return Visit(name, field); }
bool Visitor::operator()(std::string_view name, std::vector<int64_t>& field) { return Visit(name, field); }
bool Visitor::operator()(std::string_view name, std::vector<float>& field) { return Visit(name, field); }
bool Visitor::operator()(std::string_view name, std::vector<std::string>& field) {
  return Visit(name, field);
}
bool Visitor::operator()(std::string_view name, Tensor& field) { return Visit(name, field); }

bool Visitor::operator()(std::string_view name, bool& field) {
  int64_t number = field ? 1 : 0;
  const bool present = Visit(name, number);
  field = number != 0;
  return present;
}

bool Visitor::operator()(std::string_view name, ElementType& field) {
  auto number = static_cast<int64_t>(field);
  const bool present = Visit(name, number);
  if (present && reading()) {
    const std::optional<ElementType> type = ElementTypeNumbered(number);
    if (!type)
      Fail(ErrorKind::kUnsupported, "the attribute '{}' names the unsupported element type {}", name, number);
    field = *type;
  }
  return present;
}

int Visitor::VisitChoice(std::string_view name, int value,
                         std::initializer_list<std::string_view> spellings) {
  std::string text(spellings.begin()[value]);
  Visit(name, text);
  const auto* found = std::ranges::find(spellings, text);
  if (found == spellings.end()) {
    Fail(ErrorKind::kUnsupported, "the attribute '{}' is {}, which is not one of {}", name, Quoted(text),
         Join(spellings));
  }
  return static_cast<int>(found - spellings.begin());
}

void Visitor::RejectLeftovers() const {
  for (size_t i = 0; i < visited_.size(); ++i) {
    if (!visited_[i])
      Fail(ErrorKind::kUnsupported, "the attribute {} is not known", Quoted((*source_)[i].name));
  }
}

}  // namespace tensorsan
