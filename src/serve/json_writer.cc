#include "serve/json_writer.h"

#include <array>
#include <charconv>

#include "serve/float_text.h"
#include "tensor/convert.h"
#include "tensor/strings.h"

namespace tensorsan::serve {
namespace {

// False if it had to replace a byte.
bool AppendString(std::string_view text, std::string& json) {
  bool intact = true;
  json += '"';
  while (!text.empty()) {
    const auto byte = static_cast<unsigned char>(text.front());
    const int length = byte < 0x80 ? 1 : Utf8Length(text);
    if (length == 0) {
      json += "\\ufffd";
      intact = false;
    } else if (byte < 0x20 || byte == 0x7f) {
      json += Format("\\u{:04x}", byte);
    } else {
      if (byte == '"' || byte == '\\') json += '\\';
      json += text.substr(0, length);
    }
    text.remove_prefix(std::max(length, 1));
  }
  json += '"';
  return intact;
}

// Each element is followed by a comma.
template <typename T, typename Write>
void AppendEach(std::span<const T> values, size_t usual_length, std::string& json, Write write) {
  json.reserve(json.size() + values.size() * usual_length + 256);
  std::array<char, 4096> page;
  char* next = page.data();
  for (const T value : values) {
    next = write(value, next);
    *next++ = ',';
    if (next + kNumberRoom < page.data() + page.size()) continue;
    json.append(page.data(), next);
    next = page.data();
  }
  json.append(page.data(), next);
}

}  // namespace

std::string JsonString(std::string_view text) {
  std::string json;
  AppendString(text, json);
  return json;
}

void AppendJsonElements(const Tensor& tensor, std::string& json) {
  const auto real = [](auto value, char* text) { return WriteFloat(value, text); };
  const auto whole = [](auto value, char* text) {
    return std::to_chars(text, text + kNumberRoom, value).ptr;
  };
  json += '[';
  if (HoldsStrings(tensor)) {
    for (int64_t i = 0; i < tensor.size(); ++i) {
      if (!AppendString(StringAt(tensor, i), json)) {
        throw Error(ErrorKind::kInvalid, Format("element {} is not UTF-8, so JSON cannot hold it", i),
                    "ask for it with the parameter binary_data");
      }
      json += ',';
    }
  } else if (tensor.element() == ElementType::kBool) {
    for (const char value : tensor.bytes()) json += value != 0 ? "true," : "false,";
  } else if (tensor.element() == ElementType::kF64) {
    AppendEach(tensor.values<double>(), 21, json, real);
  } else if (tensor.element() == ElementType::kU64) {
    AppendEach(tensor.values<uint64_t>(), 4, json, whole);
  } else if (IsFloat(tensor.element())) {
    AppendEach(Convert(tensor, ElementType::kF32).values<float>(), 13, json, real);
  } else {
    AppendEach(Convert(tensor, ElementType::kI64).values<int64_t>(), 4, json, whole);
  }
  if (json.back() == ',') json.pop_back();
  json += ']';
}

}  // namespace tensorsan::serve
