#include "formats/arrays/json.h"

#include <array>
#include <nlohmann/json.hpp>

#include "base/limits.h"
#include "formats/arrays/numbers.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

using Json = nlohmann::json;

constexpr std::string_view kHelp =
    R"(write numbers in nested lists of equal lengths, as in [[1, 2], [3, 4]] or {"name": [1, 2]})";

// Python writes NaN and Infinity bare, which JSON forbids. They become strings of the same length, so that
// the parser's errors give true columns. That leaves one character for NaN.
constexpr std::string_view kNanMark = "\x7f";
constexpr auto kNonFinites = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"NaN", "\"\x7f\""}, {"-Infinity", "\"-inf\"   "}, {"Infinity", "\"inf\"   "}});

std::string WithNonFinitesQuoted(std::string_view text) {
  std::string quoted(text);
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '"') in_string = !in_string;
    if (in_string) {
      if (text[i] == '\\') ++i;
      continue;
    }
    for (const auto& [bare, string] : kNonFinites) {
      if (text[i] != bare[0] || !text.substr(i).starts_with(bare)) continue;
      quoted.replace(i, bare.size(), string);
      i += bare.size() - 1;
      break;
    }
  }
  return quoted;
}

// The parser's events build each array directly: a tree of JSON values would be many times its size.
class ArrayCollector final : public Json::json_sax_t {
 public:
  std::vector<JsonArray> TakeArrays() { return std::move(arrays_); }

  bool null() override { Reject("is null, not a number"); }
  bool boolean(bool value) override { return Add(int64_t{value}); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override { return Add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return Add(value); }
  bool binary(Json::binary_t& /*value*/) override { return false; }

  bool string(std::string& text) override {
    const std::optional<Number> number = ParseNumber(text == kNanMark ? "nan" : text);
    if (!number && !why_no_numbers_)
      why_no_numbers_ = Refusal(Format("is the string {}, not a number", Quoted(text)));
    if (text != kNanMark) texts_.push_back(std::move(text));
    return Add(number.value_or(int64_t{0}));
  }

  bool start_object(size_t /*size*/) override {
    if (name_ || !index_.empty()) Reject("is an object, not a number or a list");
    return true;
  }
  bool key(std::string& name) override {
    name_ = name;
    return true;
  }
  bool end_object() override { return true; }

  bool start_array(size_t /*size*/) override {
    if (rank_ && index_.size() >= *rank_) Reject("is a list where others are numbers: the lists are ragged");
    if (index_.size() == kMaxRank)
      Fail(ErrorKind::kLimit, "its lists nest deeper than the limit of {}", kMaxRank);
    index_.push_back(0);
    if (shape_.size() < index_.size()) shape_.push_back(kUnseen);
    return true;
  }

  bool end_array() override {
    if (!rank_) rank_ = index_.size();
    const int64_t length = index_.back();
    index_.pop_back();
    int64_t& size = shape_[index_.size()];
    if (size != kUnseen && size != length) {
      Reject(Format("has length {}, and those before it {}: the lists are ragged", length, size));
    }
    size = length;
    return Advance();
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    constexpr size_t kLongest = 200;
    const std::string_view cause = error.what();
    Fail(ErrorKind::kInvalid, "it is not valid JSON: {}",
         Printable(cause.substr(cause.find("] ") + 2, kLongest)));
  }

 private:
  static constexpr int64_t kUnseen = -1;

  Error Refusal(std::string_view complaint) const {
    return {ErrorKind::kInvalid,
            Format("{}{} {}", index_.empty() ? "the value" : "the element " + ToString(index_),
                   name_ ? " of " + Quoted(*name_) : "", complaint),
            std::string(kHelp)};
  }
  [[noreturn]] void Reject(std::string_view complaint) const { throw Refusal(complaint); }

  void EndArray() {
    JsonArray array{.name = name_, .why_no_numbers = std::exchange(why_no_numbers_, {})};
    if (texts_.size() == numbers_.size()) {
      array.strings = MakeStrings(shape_, std::vector<std::string_view>(texts_.begin(), texts_.end()));
    }
    if (!array.why_no_numbers) array.tensor = TensorOfNumbers(shape_, numbers_);
    arrays_.push_back(std::move(array));
    shape_.clear();
    numbers_.clear();
    texts_.clear();
    rank_.reset();
  }

  bool Add(Number number) {
    if (!rank_) rank_ = index_.size();
    if (index_.size() != *rank_) Reject("is a number where others are lists: the lists are ragged");
    numbers_.push_back(number);
    return Advance();
  }

  bool Advance() {
    if (index_.empty()) {
      EndArray();
    } else {
      ++index_.back();
    }
    return true;
  }

  std::vector<JsonArray> arrays_;
  std::optional<std::string> name_;
  std::optional<size_t> rank_;
  Shape shape_;
  std::vector<int64_t> index_;  // Of the element that comes next.
  std::vector<Number> numbers_;
  std::vector<std::string> texts_;
  std::optional<Error> why_no_numbers_;
};

}  // namespace

std::vector<JsonArray> ParseJsonArrays(std::string_view text) {
  try {
    // The parser would take a zero byte for the end of the text.
    Require(text.find('\0') == std::string_view::npos, "it is not valid JSON: it holds a zero byte");
    ArrayCollector collector;
    Json::sax_parse(WithNonFinitesQuoted(text), &collector, Json::input_format_t::json, /*strict=*/true,
                    /*ignore_comments=*/true);
    return collector.TakeArrays();
  } catch (const Error& error) {
    throw Error(error.kind(), error.message(), std::string(kHelp));
  }
}

}  // namespace tensorsan
