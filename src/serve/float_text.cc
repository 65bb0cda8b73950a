#include "serve/float_text.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace tensorsan::serve {
namespace {

char* WriteWord(std::string_view word, char* text) { return std::copy(word.begin(), word.end(), text); }

template <typename T>
char* WriteAny(T value, char* text) {
  if (std::isnan(value)) return WriteWord("NaN", text);
  if (std::isinf(value)) return WriteWord(value < 0 ? "-Infinity" : "Infinity", text);
  char* const end = std::to_chars(text, text + kNumberRoom, value).ptr;
  const bool looks_whole = std::none_of(text, end, [](char c) { return c == '.' || c == 'e'; });
  return looks_whole ? WriteWord(".0", end) : end;
}

// The quick path takes the binades from 2^-20 to 2^22, where nearly all of a model's results lie.
constexpr int kFirstBinade = 127 - 20;
constexpr int kBinades = 43;

// Times `scale`, which is 10^decimals, the floats of a binade lie from 1 to 10 apart. So the nearest integer
// tells one from its neighbours, and at most one multiple of ten does.
struct Binade {
  double scale = 1;
  double reach = 0;  // Half of that distance, less a margin for our rounding and the reader's.
  int decimals = 0;
};

constexpr std::array<Binade, kBinades> kTable = [] {
  std::array<Binade, kBinades> table;
  for (int i = 0; i < kBinades; ++i) {
    const double distance = std::bit_cast<float>(static_cast<uint32_t>(kFirstBinade + i - 23) << 23);
    for (; distance * table[i].scale < 1; ++table[i].decimals) table[i].scale *= 10;
    table[i].reach = distance * table[i].scale / 2 - 1e-6;
  }
  return table;
}();

// The eight digits, one in each byte, the first in the lowest. Each step halves all lanes at once.
uint64_t SpreadDigits(uint64_t number) {
  const uint64_t fours = number / 10000 | number % 10000 << 32;
  const uint64_t hundreds = fours * 10486 >> 20 & 0x0000007f0000007f;
  const uint64_t twos = hundreds | (fours - 100 * hundreds) << 16;
  const uint64_t tens = twos * 103 >> 10 & 0x000f000f000f000f;
  return tens | (twos - 10 * tens) << 8;
}

}  // namespace

// With std::to_chars alone, printing an embedding model's output costs a tenth as much as running the model.
char* WriteFloat(float value, char* text) {
  static_assert(std::endian::native == std::endian::little);
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t place = (bits >> 23 & 0xff) - kFirstBinade;
  // A power of two has a nearer neighbour below.
  if (place >= kBinades || (bits & 0x7fffff) == 0) return WriteAny(value, text);

  const Binade& binade = kTable[place];
  const double scaled = std::abs(static_cast<double>(value)) * binade.scale;
  const auto nearest = static_cast<uint32_t>(scaled + 0.5);  // NOLINT(bugprone-incorrect-roundings)
  const uint32_t shorter = (static_cast<uint32_t>(scaled) + 5) / 10 * 10;
  const uint32_t fits = std::abs(shorter - scaled) < binade.reach ? 1 : 0;
  const uint32_t number = nearest + fits * (shorter - nearest);  // A branch here could not be predicted.

  // The number as 16 digits, with zeros in front, and room to copy past its end.
  constexpr uint64_t kZeros = 0x3030303030303030;
  const uint64_t high = uint64_t{number / 100'000'000} << 56;
  const uint64_t low = SpreadDigits(number % 100'000'000);
  const std::array<uint64_t, 4> words = {high | kZeros, low | kZeros};
  const char* const digits = reinterpret_cast<const char*>(words.data());
  const int point = 16 - binade.decimals;
  const int first = std::min(high != 0 ? 7 : 8 + std::countr_zero(low) / 8, point - 1);
  const int end = std::max(16 - std::countl_zero(low) / 8, point + 1);

  *text = '-';
  text += bits >> 31;
  std::memcpy(text, digits + first, 8);
  text += point - first;
  *text++ = '.';
  std::memcpy(text, digits + point, 16);
  return text + (end - point);
}

char* WriteFloat(double value, char* text) { return WriteAny(value, text); }

}  // namespace tensorsan::serve
