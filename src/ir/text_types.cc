#include "ir/text_types.h"

#include <algorithm>

#include "base/limits.h"
#include "ir/text_attributes.h"
#include "ir/text_syntax.h"

namespace tensorsan {
namespace {

// Reads the "0" of "?0" or the "s0" of "?s0" from the start of the text.
std::optional<std::pair<uint64_t, bool>> UnknownKey(std::string_view text) {
  const bool is_signed = text.starts_with('s');
  if (is_signed) text.remove_prefix(1);
  const auto number =
      ParseNumber<uint64_t>({text.begin(), std::ranges::find_if_not(text, IsIdentifierCharacter)});
  if (!number) return std::nullopt;
  return std::pair(*number, is_signed);
}

bool IsDigit(char character) { return character >= '0' && character <= '9'; }

}  // namespace

std::string TypeWriter::Spell(const TensorType& type) {
  if (!type.shape) return Format("{}[...]", Name(type.element));
  const auto spell = [&](const Dim& dim) {
    std::vector<int64_t> own;
    std::string text = dim.ToString(&own);
    if (own.size() > 1) sharing_.insert(own.begin(), own.end());
    return own.empty() ? text : dim.ToString(&unknowns_);
  };
  return Format("{}[{}]", Name(type.element), Join(*type.shape, ", ", spell));
}

bool TypeWriter::NumberByAge() {
  bool changed = false;
  auto oldest = sharing_.begin();
  for (int64_t& unknown : unknowns_) {
    if (!sharing_.contains(unknown)) continue;
    changed |= unknown != *oldest;
    unknown = *oldest++;
  }
  return changed;
}

TypeReader::TypeReader(TextScanner& scanner) : scanner_(scanner) {
  // This also finds question marks in strings and comments, which only makes unknowns that nothing uses.
  const std::string_view text = scanner.text();
  for (size_t at = text.find('?'); at != std::string_view::npos; at = text.find('?', at + 1)) {
    if (const auto key = UnknownKey(text.substr(at + 1))) unknowns_.try_emplace(*key);
  }
  for (auto& [key, dim] : unknowns_) dim = key.second ? Dim::UnknownInteger() : Dim::Unknown();
}

TensorType TypeReader::Read() {
  TensorType type{ReadElementType(scanner_)};
  scanner_.Consume("[");
  if (scanner_.Accept("...")) {
    scanner_.Consume("]");
    return type;
  }
  Dims& dims = type.shape.emplace();
  scanner_.List("]", [&] {
    const size_t start = scanner_.position();
    if (dims.size() == kMaxRank) {
      scanner_.Reject(start, Error(ErrorKind::kLimit, Format("a rank may be at most {}", kMaxRank)));
    }
    const Dim& size = dims.emplace_back(ReadSum(0));
    if (size.is_constant() && size.constant() < 0) {
      scanner_.Reject(start, "a size may not be negative", "write a name or ? for a size that varies");
    }
  });
  return type;
}

Dim TypeReader::ReadSum(int depth) {
  if (depth > kMaxNesting) {
    scanner_.Reject(scanner_.position(), Error(ErrorKind::kLimit, "this size is nested too deeply"));
  }
  Dim sum = ReadTerm(depth, scanner_.Accept("-"));
  for (;;) {
    const bool negative = scanner_.Accept("-");
    if (!negative && !scanner_.Accept("+")) return sum;
    sum = sum + ReadTerm(depth, negative);
  }
}

Dim TypeReader::ReadTerm(int depth, bool negative) {
  // The lowest integer has no positive twin to negate.
  Dim product = negative && scanner_.Accept("9223372036854775808") ? Dim(INT64_MIN)
                                                                   : ReadFactor(depth) * (negative ? -1 : 1);
  while (scanner_.Accept("*")) product = product * ReadFactor(depth);
  return product;
}

Dim TypeReader::ReadFactor(int depth) {
  if (IsDigit(scanner_.Peek())) return scanner_.Integer();
  if (scanner_.Peek() == '"') return Dim::Symbol(scanner_.String());
  if (scanner_.Peek() == '?') return ReadUnknown();
  if (scanner_.Accept("(")) {
    Dim inner = ReadSum(depth + 1);
    scanner_.Consume(")");
    return inner;
  }
  const size_t start = scanner_.position();
  if (!IsIdentifier(scanner_.PeekWord())) scanner_.Expected("a size");
  const std::string_view name = scanner_.Word("a size");
  return scanner_.Accept("(") ? ReadCall(name, start, depth) : Dim::Symbol(name);
}

Dim TypeReader::ReadUnknown() {
  const auto key = UnknownKey(scanner_.text().substr(scanner_.position() + 1));
  scanner_.Consume("?");
  if (!key) return Dim::Unknown();
  scanner_.Word("a number");
  return unknowns_.at(*key);
}

Dim TypeReader::ReadCall(std::string_view function, size_t start, int depth) {
  const auto apply = [&](const Dim& a, const Dim& b) -> Dim {
    if (function == "floordiv") return FloorDiv(a, b);
    if (function == "min") return Min(a, b);
    if (function == "max") return Max(a, b);
    if (function != "broadcast") {
      scanner_.Reject(start, Format("there is no function {}", Quoted(function)),
                      "the functions are floordiv, min, max and broadcast");
    }
    const std::optional<Dim> size = Broadcast(a, b);
    if (!size) scanner_.Reject(start, "these sizes do not broadcast");
    return *size;
  };
  Dim result = ReadSum(depth + 1);
  scanner_.Consume(",");
  do {
    result = apply(result, ReadSum(depth + 1));
  } while (function != "floordiv" && scanner_.Accept(","));
  scanner_.Consume(")");
  return result;
}

}  // namespace tensorsan
