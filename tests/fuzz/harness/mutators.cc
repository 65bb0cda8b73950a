#include <algorithm>
#include <array>
#include <optional>
#include <protozero/varint.hpp>
#include <random>
#include <utility>
#include <vector>

#include "fuzz/harness/harness.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace tensorsan::fuzz {
namespace {

using Random = std::mt19937_64;

// A small number, or one next to a power of two, of either sign.
int64_t EdgeNumber(Random& random) {
  constexpr auto kPowers = std::to_array({5, 6, 8, 16, 20, 31, 32, 40, 61, 62, 63, 63});
  if (random() % 2 == 0) return static_cast<int64_t>(random() % 2 == 0 ? random() % 32 : random() % 7 - 3);
  const uint64_t number = (uint64_t{1} << kPowers[random() % kPowers.size()]) + random() % 3 - 1;
  return static_cast<int64_t>(random() % 4 == 0 ? -number : number);
}

size_t Deliver(const std::string& mutant, uint8_t* data, size_t size, size_t max_size) {
  if (mutant.empty() || mutant.size() > max_size) return LLVMFuzzerMutate(data, size, max_size);
  std::ranges::copy(mutant, data);
  return mutant.size();
}

std::string Varint(uint64_t number) {
  std::array<char, protozero::max_varint_length> bytes{};
  return {bytes.data(), static_cast<size_t>(protozero::write_varint(bytes.data(), number))};
}

// Takes one from the front of `rest`. It is empty if there is none.
std::string_view TakeVarint(std::string_view& rest) {
  const auto last = std::ranges::find_if(rest, [](uint8_t byte) { return byte < 0x80; });
  const size_t size = last - rest.begin() + 1;
  if (size > std::min<size_t>(rest.size(), protozero::max_varint_length)) return {};
  return std::exchange(rest, rest.substr(size)).substr(0, size);
}

uint64_t ValueOf(std::string_view varint) {
  const char* start = varint.data();
  return protozero::decode_varint(&start, start + varint.size());
}

enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

struct Field {
  uint64_t tag = 0;
  std::string content;

  uint64_t type() const { return tag % 8; }
};

// Empty if the bytes are no message.
std::vector<Field> FieldsOf(std::string_view rest) {
  std::vector<Field> fields;
  while (!rest.empty()) {
    const std::string_view tag = TakeVarint(rest);
    if (tag.empty() || ValueOf(tag) < 8) return {};
    Field& field = fields.emplace_back(Field{ValueOf(tag)});
    uint64_t size = field.type() == kFixed64 ? 8 : 4;
    if (field.type() == kVarint || field.type() == kDelimited) {
      field.content = TakeVarint(rest);
      if (field.content.empty()) return {};
      if (field.type() == kVarint) continue;
      size = ValueOf(field.content);
    } else if (field.type() != kFixed64 && field.type() != kFixed32) {
      return {};
    }
    if (size > rest.size()) return {};
    field.content = std::exchange(rest, rest.substr(size)).substr(0, size);
  }
  return fields;
}

// A string, raw elements, or packed numbers.
void MutateLeaf(std::string& bytes, Random& random) {
  const int64_t number = EdgeNumber(random);
  const size_t width = bytes.size() % 8 == 0 ? 8 : 4;
  if (!bytes.empty() && bytes.size() % width == 0 && random() % 4 != 0) {
    bytes.replace(random() % (bytes.size() / width) * width, width, reinterpret_cast<const char*>(&number),
                  width);
  } else if (!bytes.empty() && random() % 4 == 0) {
    bytes.replace(random() % bytes.size(), 1, Varint(number));
  } else {
    const size_t size = bytes.size();
    bytes.resize(size + 32);
    bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  }
}

// The longer of two, since most of a model lies in a few of its fields.
size_t PickField(const std::vector<Field>& fields, Random& random) {
  const size_t first = random() % fields.size();
  const size_t second = random() % fields.size();
  return fields[first].content.size() >= fields[second].content.size() ? first : second;
}

void MutateMessage(std::string& message, Random& random) {
  std::vector<Field> fields = FieldsOf(message);
  if (fields.empty()) return MutateLeaf(message, random);
  const size_t position = PickField(fields, random);
  Field& field = fields[position];
  const Field other = fields[random() % fields.size()];
  switch (random() % 40) {
    case 0:
      fields.erase(fields.begin() + position);
      break;
    case 1:
      fields.insert(fields.begin() + position, other);
      break;
    case 2:
      field.tag = (random() % 26 + 1) * 8 + field.type();
      break;
    case 3:
      if (field.type() == other.type()) field.content = other.content;
      break;
    case 4:
      if (field.type() == kDelimited) field.content.clear();
      break;
    default:
      if (field.type() == kVarint) {
        field.content = Varint(EdgeNumber(random));
      } else if (field.type() == kDelimited) {
        MutateMessage(field.content, random);
      } else {
        const size_t size = field.content.size();
        MutateLeaf(field.content, random);
        field.content.resize(size);
      }
  }
  message.clear();
  for (const Field& each : fields) {
    message += Varint(each.tag);
    if (each.type() == kDelimited) message += Varint(each.content.size());
    message += each.content;
  }
}

struct Span {
  size_t begin = 0;
  size_t size = 0;
};

// A run of characters that `belongs` admits, from a random place on.
std::optional<Span> PickRun(std::string_view text, bool (*belongs)(char), Random& random) {
  auto begin = std::find_if(text.begin() + random() % (text.size() + 1), text.end(), belongs);
  if (begin == text.end()) return std::nullopt;
  while (begin != text.begin() && belongs(begin[-1])) --begin;
  return Span{static_cast<size_t>(begin - text.begin()),
              static_cast<size_t>(std::find_if_not(begin, text.end(), belongs) - begin)};
}

bool InNumber(char letter) { return (letter >= '0' && letter <= '9') || letter == '-'; }
bool InWord(char letter) { return letter >= '0' && letter <= 'z' && letter != '[' && letter != ']'; }
bool InLine(char letter) { return letter != '\n'; }

}  // namespace

size_t MutateProtobuf(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  Random random(seed);
  if (random() % 16 == 0) return LLVMFuzzerMutate(data, size, max_size);
  std::string message(AsText(data, size));
  MutateMessage(message, random);
  return Deliver(message, data, size, max_size);
}

size_t MutateText(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  Random random(seed);
  const auto belongs = std::array{InNumber, InNumber, InWord, InLine}[random() % 4];
  std::string text(AsText(data, size));
  const std::optional<Span> target = PickRun(text, belongs, random);
  const std::optional<Span> source = PickRun(text, belongs, random);
  if (!target || !source || random() % 2 == 0) return LLVMFuzzerMutate(data, size, max_size);
  text.replace(
      target->begin, target->size,
      belongs == InNumber ? std::to_string(EdgeNumber(random)) : text.substr(source->begin, source->size));
  return Deliver(text, data, size, max_size);
}

}  // namespace tensorsan::fuzz
