#include "formats/arrays/numbers.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "formats/text.h"

namespace tensorsan {
namespace {

template <typename T>
std::optional<Number> ParseAs(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

template <typename T>
bool Holds(const Number& number) {
  if (const auto* value = std::get_if<int64_t>(&number)) return std::in_range<T>(*value);
  if (const auto* value = std::get_if<uint64_t>(&number)) return std::in_range<T>(*value);
  return false;
}

template <typename T>
Tensor Collect(Shape shape, const std::vector<Number>& numbers) {
  Tensor tensor = Tensor::Uninitialized(kElementTypeOf<T>, std::move(shape));
  Expect(tensor.size() == std::ssize(numbers), "numbers do not fill their shape");
  std::ranges::transform(numbers, tensor.mutable_values<T>().begin(), [](const Number& number) {
    return std::visit([](auto value) { return static_cast<T>(value); }, number);
  });
  return tensor;
}

}  // namespace

std::optional<Number> ParseNumber(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  if (text == "-0") return -0.0;
  for (const auto parse : {ParseAs<int64_t>, ParseAs<uint64_t>, ParseAs<double>}) {
    if (const std::optional<Number> number = parse(text)) return number;
  }
  const std::string word = Lowercase(text);
  if (word == "true" || word == "false") return int64_t{word == "true"};
  return std::nullopt;
}

Tensor TensorOfNumbers(Shape shape, const std::vector<Number>& numbers) {
  if (std::ranges::all_of(numbers, Holds<int64_t>)) return Collect<int64_t>(std::move(shape), numbers);
  if (std::ranges::all_of(numbers, Holds<uint64_t>)) return Collect<uint64_t>(std::move(shape), numbers);
  return Collect<double>(std::move(shape), numbers);
}

}  // namespace tensorsan
