#include "formats/stablehlo/attributes.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/limits.h"
#include "formats/stablehlo/dense.h"

namespace tensorsan::stablehlo {
namespace {

using enum ElementType;
using Kind = Attr::Kind;

// clang-format off
constexpr auto kElements = std::to_array<std::pair<std::string_view, ElementType>>({
    {"f32", kF32}, {"f64", kF64}, {"f16", kF16}, {"bf16", kBF16}, {"i1", kBool}, {"index", kI64},
    {"i2", kI2}, {"i4", kI4}, {"i8", kI8}, {"i16", kI16}, {"i32", kI32}, {"i64", kI64},
    {"ui2", kU2}, {"ui4", kU4}, {"ui8", kU8}, {"ui16", kU16}, {"ui32", kU32}, {"ui64", kU64},
    {"f8E4M3FN", kF8E4M3FN}, {"f8E4M3FNUZ", kF8E4M3FNUZ}, {"f8E5M2", kF8E5M2}, {"f8E5M2FNUZ", kF8E5M2FNUZ},
    {"f8E8M0FNU", kF8E8M0}, {"f6E2M3FN", kF6E2M3}, {"f6E3M2FN", kF6E3M2}, {"f4E2M1FN", kF4E2M1},
});
// clang-format on

// "2x?xf32", perhaps followed by bounds.
void ParseTensor(Scanner inside, Type& type) {
  while (inside.SeesNumber() || inside.Peek() == '?') {
    if (inside.Peek() == '-') inside.Expected("a size");
    if (std::ssize(type.shape) == kMaxRank) inside.Expected(Format("at most {} axes", kMaxRank));
    type.shape.push_back(inside.Take("?") ? kOpenSize : inside.Integer());
    inside.Need("x");
  }
  const auto found = std::ranges::find(kElements, inside.PeekWord(), &decltype(kElements)::value_type::first);
  if (found != kElements.end()) type.element = found->second;
}

// Values, or `key = value`, up to `close`.
void ParseItems(Scanner& scanner, std::string_view close, Attr& group, int depth) {
  group.kind = Kind::kGroup;
  while (!scanner.Take(close)) {
    Attr item = ParseAttribute(scanner, true, depth + 1);
    if ((item.kind == Kind::kWord || item.kind == Kind::kString) && scanner.Take("=")) {
      const std::string_view key = item.text;
      item = ParseAttribute(scanner, true, depth + 1);
      item.key = key;
    }
    group.items.push_back(std::move(item));
    scanner.Take(",");
  }
}

// `[...]`, or several that are joined by `x` or `->`.
Attr ParseLists(Scanner& scanner, int depth) {
  Attr chain{.kind = Kind::kGroup};
  do {
    scanner.Need("[");
    ParseItems(scanner, "]", chain.items.emplace_back(), depth);
  } while (scanner.TakeWord("x") || scanner.Take("->"));
  if (chain.items.size() > 1) return chain;
  return std::move(chain.items[0]);
}

Attr ParseNamed(Scanner& scanner, int depth) {
  Attr attr{.kind = Kind::kWord, .text = scanner.Word()};
  if (attr.text == "loc") scanner.Bracketed();
  if (scanner.Peek() != '<') return attr;
  if (attr.text == "array") {
    scanner.Need("<");
    scanner.Word();
    scanner.Take(":");
    ParseItems(scanner, ">", attr, depth);
    return attr;
  }
  attr.kind = attr.text == "dense"            ? Kind::kDense
              : attr.text == "dense_resource" ? Kind::kResource
                                              : Kind::kOther;
  attr.text = scanner.Bracketed();
  if (attr.kind == Kind::kOther) return attr;
  scanner.Need(":");
  attr.types.push_back(ParseType(scanner));
  return attr;
}

// Other dialects have grammars of their own, and say nothing about values.
Attr ParseOfDialect(Scanner& scanner, int depth) {
  Attr attr{.text = scanner.Name('#')};
  if (attr.text.starts_with("stablehlo") && attr.text != "stablehlo.bounds" && scanner.Take("<")) {
    ParseItems(scanner, ">", attr, depth);
  } else if (scanner.Peek() == '<') {
    scanner.Bracketed();
  }
  return attr;
}

void Flatten(const Attr& attr, std::vector<int64_t>& numbers) {
  constexpr int64_t kMostDense = 4 * kMaxRank;
  if (attr.kind == Kind::kGroup) {
    for (const Attr& item : attr.items) Flatten(item, numbers);
  } else if (attr.kind == Kind::kDense) {
    const int64_t count = ElementCount(attr.types[0].shape);
    Require(count <= kMostDense && attr.text.size() <= 32 * kMostDense, "its attribute {} is too long",
            Quoted(attr.key));
    const Tensor dense = DecodeDense(attr);
    for (int64_t i = 0; i < count; ++i) numbers.push_back(dense.IntegerAt(i % dense.size()));
  } else {
    numbers.push_back(attr.Integer());
  }
}

}  // namespace

Type ParseType(Scanner& scanner) {
  const char* first = scanner.Position();
  if (scanner.Peek() != '!' && scanner.PeekWord().empty()) scanner.Expected("a type");
  std::string_view last = scanner.Peek() == '!' ? scanner.Name('!') : scanner.Word();
  Type type;
  if (scanner.Peek() == '<') {
    const std::string_view inside = scanner.Bracketed();
    if (last == "tensor") ParseTensor(Scanner(scanner.file(), inside), type);
    last = {inside.data(), inside.size() + 1};
  }
  type.text = {first, last.data() + last.size()};
  return type;
}

std::vector<Type> ParseResultTypes(Scanner& scanner) {
  if (!scanner.Take("(")) return {ParseType(scanner)};
  std::vector<Type> types;
  while (!scanner.Take(")")) {
    if (!types.empty()) scanner.Need(",");
    types.push_back(ParseType(scanner));
  }
  return types;
}

Attr ParseAttribute(Scanner& scanner, bool typed, int depth) {
  scanner.CheckNesting(depth);
  Attr attr;
  const char first = scanner.Peek();
  if (first == '[') return ParseLists(scanner, depth);
  if (first == '#') return ParseOfDialect(scanner, depth);
  if (first == '@') return {.kind = Kind::kSymbol, .text = scanner.Name('@')};
  if (first == '{') {
    ParseDictionary(scanner, attr, depth);
  } else if (first == '<') {
    scanner.Bracketed();
  } else if (first == '!') {
    ParseType(scanner);
  } else if (first == '(') {
    scanner.Bracketed();
    scanner.Need("->");
    attr.types = ParseResultTypes(scanner);
  } else if (first == '"' || scanner.SeesNumber()) {
    attr.kind = first == '"' ? Kind::kString : Kind::kNumber;
    attr.text = first == '"' ? scanner.String() : scanner.Number();
    if (typed && scanner.Take(":")) ParseType(scanner);
  } else {
    if (scanner.PeekWord().empty()) scanner.Expected("an attribute");
    return ParseNamed(scanner, depth);
  }
  return attr;
}

void ParseDictionary(Scanner& scanner, Attr& group, int depth) {
  scanner.Need("{");
  ParseItems(scanner, "}", group, depth);
}

const Attr* Attr::Find(std::initializer_list<std::string_view> keys) const {
  const auto among = [&](const Attr& group) -> const Attr* {
    const auto found = std::ranges::find_first_of(group.items, keys, {}, &Attr::key);
    return found != group.items.end() ? &*found : nullptr;
  };
  if (const Attr* found = among(*this)) return found;
  for (const Attr& item : items) {
    if (const Attr* found = among(item)) return found;
  }
  return nullptr;
}

bool Attr::HoldsWord(std::string_view word) const {
  return (kind == Kind::kWord && text == word) ||
         std::ranges::any_of(items, [&](const Attr& item) { return item.HoldsWord(word); });
}

int64_t Attr::Integer() const {
  if (kind == Kind::kWord && (text == "true" || text == "false")) return text == "true" ? 1 : 0;
  int64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (kind != Kind::kNumber || error != std::errc() || end != text.data() + text.size())
    Fail(ErrorKind::kInvalid, "an attribute holds {} where it needs an integer", Quoted(text));
  return value;
}

std::vector<int64_t> Attr::Integers() const {
  std::vector<int64_t> numbers;
  Flatten(*this, numbers);
  return numbers;
}

std::string_view Operation::Callee() const {
  const Attr* named = attributes.Find({"callee", "call_target_name", "decomposition"});
  return named != nullptr ? named->text : "";
}

}  // namespace tensorsan::stablehlo
