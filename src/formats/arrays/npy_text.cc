#include "formats/arrays/npy_text.h"

#include <algorithm>
#include <string>
#include <vector>

#include "tensor/convert.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

void AppendUtf8(uint32_t code, std::string& text) {
  const int trailing = code < 0x80 ? 0 : code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  const uint32_t marks = trailing == 0 ? 0 : 0xff80 >> trailing;
  text += static_cast<char>(marks | code >> 6 * trailing);
  for (int i = trailing; i-- > 0;) text += static_cast<char>(0x80 | (code >> 6 * i & 0x3f));
}

// Splits UTF-8 into code points. False if it is malformed.
bool Decode(std::string_view text, std::vector<uint32_t>& codes) {
  codes.clear();
  while (!text.empty()) {
    const int length = Utf8Length(text);
    if (length == 0) return false;
    uint32_t code = static_cast<uint8_t>(text[0]) & (length == 1 ? 0x7f : 0x7f >> length);
    for (int i = 1; i < length; ++i) code = code << 6 | (text[i] & 0x3f);
    codes.push_back(code);
    text.remove_prefix(length);
  }
  return true;
}

}  // namespace

Tensor StringsOfCharacters(const Tensor& characters) {
  const int64_t length = characters.shape().back();
  const Tensor codes = Convert(characters, ElementType::kU32);
  std::vector<std::string> texts(characters.size() / length);
  for (size_t i = 0; i < texts.size(); ++i) {
    for (const uint32_t code : codes.values<uint32_t>().subspan(i * length, length)) {
      if (characters.element() == ElementType::kU8) {
        texts[i] += static_cast<char>(code);
      } else if (code > 0x10ffff || (code >= 0xd800 && code < 0xe000)) {
        Fail(ErrorKind::kInvalid, "its string {} holds {:#x}, which is no Unicode character", i, code);
      } else {
        AppendUtf8(code, texts[i]);
      }
    }
    texts[i].erase(texts[i].find_last_not_of('\0') + 1);
  }
  return MakeStrings({characters.shape().begin(), characters.shape().end() - 1},
                     std::vector<std::string_view>(texts.begin(), texts.end()));
}

Tensor CharactersOfStrings(const Tensor& strings) {
  std::vector<uint32_t> codes;
  bool is_utf8 = true;
  int64_t most_bytes = 1;
  int64_t most_codes = 1;
  for (int64_t i = 0; i < strings.size(); ++i) {
    is_utf8 = is_utf8 && Decode(StringAt(strings, i), codes);
    most_bytes = std::max(most_bytes, std::ssize(StringAt(strings, i)));
    most_codes = std::max(most_codes, std::ssize(codes));
  }
  const int64_t length = is_utf8 ? most_codes : most_bytes;
  Shape shape = strings.shape();
  shape.push_back(length);
  Tensor characters = Tensor::Zeros(is_utf8 ? ElementType::kU32 : ElementType::kU8, shape);
  for (int64_t i = 0; i < strings.size(); ++i) {
    if (is_utf8) {
      Decode(StringAt(strings, i), codes);
      std::ranges::copy(codes, &characters.mutable_values<uint32_t>()[i * length]);
    } else {
      std::ranges::copy(StringAt(strings, i), &characters.mutable_values<uint8_t>()[i * length]);
    }
  }
  return characters;
}

}  // namespace tensorsan
