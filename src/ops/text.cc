#include <charconv>
#include <map>
#include <set>

#include "base/memory.h"
#include "ops/families.h"
#include "ops/random.h"
#include "ops/regex.h"
#include "ops/rules.h"
#include "ops/strided.h"
#include "ops/text_scope.h"
#include "ops/unicode.h"
#include "ops/wide.h"
#include "tensor/strings.h"

// Operators that read or make text.
namespace tensorsan {
namespace {

using Texts = std::vector<std::string>;

constexpr std::string_view kSpaces = " \t\n\v\f\r";

void RequireStrings(const TensorType& type) {
  Require(type.element == ElementType::kString, "the operand must hold strings, not {}", type.element);
}

// New text lives for one run, so these operators claim to draw: that keeps them from being evaluated ahead of
// a run, or on another thread.
struct MakesText {
  TextWriter writer;
  static void Describe(AttributeVisitor& attributes) {
    std::optional<int64_t> stream;
    attributes(kStreamAttribute, stream);
  }
};

struct StringConcat : MakesText {
  static constexpr OpInfo kInfo{.name = "StringConcat", .min_operands = 2, .max_operands = 2, .draws = true};

  TensorType Infer(Types in) const {
    for (const TensorType& operand : in) RequireStrings(operand);
    return {ElementType::kString, BroadcastShapes(in[0].dims(), in[1].dims())};
  }

  void Evaluate(Tensors in, Tensor& out) const {
    const Tensor a = Broadcasted(in[0], out.shape(), ElementType::kString);
    const Tensor b = Broadcasted(in[1], out.shape(), ElementType::kString);
    size_t bytes = 0;
    for (int64_t i = 0; i < out.size(); ++i)
      bytes += sizeof(std::string) + StringAt(a, i).size() + StringAt(b, i).size();
    RequireMemory(2 * bytes);
    Texts texts(out.size());
    for (int64_t i = 0; i < out.size(); ++i) texts[i].append(StringAt(a, i)).append(StringAt(b, i));
    writer.Write(texts, out);
  }
};

// StringSplit(strings) gives the pieces, padded with empty ones, and their numbers.
struct StringSplit : MakesText {
  static constexpr OpInfo kInfo{
      .name = "StringSplit", .max_results = 2, .shape_operands = {0}, .draws = true};
  std::string delimiter;
  int64_t maxsplit = -1;

  void Describe(AttributeVisitor& attributes) {
    MakesText::Describe(attributes);
    attributes("delimiter", delimiter);
    attributes("maxsplit", maxsplit);
  }

  std::vector<std::string_view> Pieces(std::string_view rest) const {
    std::vector<std::string_view> pieces;
    while (true) {
      if (delimiter.empty()) rest.remove_prefix(std::min(rest.find_first_not_of(kSpaces), rest.size()));
      if (delimiter.empty() && rest.empty()) return pieces;
      const size_t end = std::ssize(pieces) == maxsplit ? std::string_view::npos
                         : delimiter.empty()            ? rest.find_first_of(kSpaces)
                                                        : rest.find(delimiter);
      pieces.push_back(rest.substr(0, end));
      if (end == std::string_view::npos) return pieces;
      rest.remove_prefix(end + delimiter.size());
    }
  }

  void Infer(Types in, std::span<TensorType> out) const {
    RequireStrings(in[0]);
    int64_t most = 0;
    for (int64_t i = 0; i < in[0].constant.size(); ++i)
      most = std::max(most, std::ssize(Pieces(StringAt(in[0].constant, i))));
    Dims dims = in[0].dims();
    dims.push_back(in[0].constant ? most : Dim::Unknown());
    SetResults(out, {{ElementType::kString, dims}, {ElementType::kI64, in[0].shape}});
  }

  void Evaluate(Tensors in, std::span<Tensor> out) const {
    Texts texts(out[0].size());
    for (int64_t i = 0; i < in[0].size(); ++i) {
      const std::vector<std::string_view> pieces = Pieces(StringAt(in[0], i));
      std::ranges::copy(pieces, texts.begin() + i * out[0].shape().back());
      if (out.size() > 1) out[1].mutable_values<int64_t>()[i] = std::ssize(pieces);
    }
    writer.Write(texts, out[0]);
  }
};

struct StringNormalizer : MakesText {
  static constexpr OpInfo kInfo{.name = "StringNormalizer", .shape_operands = {0}, .draws = true};
  enum class Case : uint8_t { kNone, kLower, kUpper } action = Case::kNone;
  bool is_case_sensitive = false;
  std::string locale;  // Every locale gets Unicode's own rules.
  Texts stopwords;

  void Describe(AttributeVisitor& attributes) {
    MakesText::Describe(attributes);
    attributes.Choice("case_change_action", action, {"NONE", "LOWER", "UPPER"});
    attributes("is_case_sensitive", is_case_sensitive);
    attributes("locale", locale);
    attributes("stopwords", stopwords);
  }

  static std::string InCase(std::string_view text, Case wanted) {
    if (wanted == Case::kNone) return std::string(text);
    std::u32string points = CodePoints(text);
    std::ranges::transform(points, points.begin(), wanted == Case::kLower ? ToLower : ToUpper);
    return Utf8(points);
  }

  Texts Normalize(const Tensor& words) const {
    const Case compared = is_case_sensitive || stopwords.empty() ? Case::kNone : Case::kLower;
    std::set<std::string> stops;
    for (const std::string& word : stopwords) stops.insert(InCase(word, compared));
    Texts kept;
    for (int64_t i = 0; i < words.size(); ++i) {
      if (!stops.contains(InCase(StringAt(words, i), compared)))
        kept.push_back(InCase(StringAt(words, i), action));
    }
    if (kept.empty()) kept.emplace_back();
    return kept;
  }

  TensorType Infer(Types in) const {
    RequireStrings(in[0]);
    RequireRankAtLeast(in[0], 1, "the operand");
    Dims dims = in[0].rank() == 1 ? in[0].dims() : Dims{1, in[0].dim(-1)};
    RequireShape(in[0], dims, "the operand");
    dims.back() = in[0].constant ? std::ssize(Normalize(in[0].constant)) : Dim::Unknown();
    return {ElementType::kString, dims};
  }

  void Evaluate(Tensors in, Tensor& out) const { writer.Write(Normalize(in[0]), out); }
};

struct RegexFullMatch {
  static constexpr OpInfo kInfo{.name = "RegexFullMatch"};
  std::string pattern;
  std::optional<Regex> regex;

  void Describe(AttributeVisitor& attributes) {
    attributes.Required("pattern", pattern);
    if (attributes.reading()) regex.emplace(pattern);
  }

  TensorType Infer(Types in) const {
    RequireStrings(in[0]);
    return {ElementType::kBool, in[0].shape};
  }

  void Evaluate(Tensors in, Tensor& out) const {
    for (int64_t i = 0; i < out.size(); ++i)
      out.mutable_values<bool>()[i] = regex->MatchesAll(StringAt(in[0], i));
  }

  Tensor Spread(Tensors /*in*/, const Tensor& mask) const { return mask; }
};

// A file's Cast to strings. A float gets the shortest text that reads back as it.
struct CastToString : MakesText {
  static constexpr OpInfo kInfo{.name = "CastToString", .draws = true};

  TensorType Infer(Types in) const { return {ElementType::kString, in[0].shape}; }

  static std::string TextOf(const Tensor& tensor, int64_t position) {
    if (HoldsStrings(tensor)) return std::string(StringAt(tensor, position));
    if (tensor.element() == ElementType::kBool) return tensor.IntegerAt(position) != 0 ? "1" : "0";
    const std::string text = tensor.TextAt(position);
    return text == "nan" ? "NaN" : text == "inf" ? "INF" : text == "-inf" ? "-INF" : text;
  }

  void Evaluate(Tensors in, Tensor& out) const {
    Texts texts;
    for (int64_t i = 0; i < out.size(); ++i) texts.push_back(TextOf(in[0], i));
    writer.Write(texts, out);
  }

  Tensor Spread(Tensors /*in*/, const Tensor& mask) const { return mask; }
};

// A file's Cast from strings.
struct CastFromString {
  static constexpr OpInfo kInfo{.name = "CastFromString"};
  ElementType to = ElementType::kF32;
  void Describe(AttributeVisitor& attributes) { attributes.Required("to", to); }

  TensorType Infer(Types in) const {
    RequireStrings(in[0]);
    Require(to != ElementType::kString, "the result must hold numbers");
    return {to, in[0].shape};
  }

  template <typename T>
  static bool Parse(std::string_view text, Tensor& out, int64_t position) {
    T number{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || end != text.data() + text.size()) return false;
    ConvertElements(kElementTypeOf<T>, &number, out.element(),
                    out.mutable_data() + position * ByteWidth(out.element()), 1);
    return true;
  }

  void Evaluate(Tensors in, Tensor& out) const {
    for (int64_t i = 0; i < out.size(); ++i) {
      std::string_view text = StringAt(in[0], i);
      text.remove_prefix(std::min(text.find_first_not_of(kSpaces), text.size()));
      text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
      if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
      if (IsInteger(to) && (Parse<int64_t>(text, out, i) || Parse<uint64_t>(text, out, i))) continue;
      if (!Parse<double>(text, out, i))
        Fail(ErrorKind::kInvalid, "element {} is {}, which is no number that float64 holds", i,
             in[0].TextAt(i));
    }
  }

  Tensor Spread(Tensors /*in*/, const Tensor& mask) const { return mask; }
};

// Counts the n-grams of a pool in each row of tokens.
struct TfIdfVectorizer {
  static constexpr OpInfo kInfo{.name = "TfIdfVectorizer"};
  std::string mode = "TF";
  int64_t min_gram_length = 1;
  int64_t max_gram_length = 1;
  int64_t max_skip_count = 0;
  std::vector<int64_t> ngram_counts;  // Where the n-grams of each length start in the pool.
  std::vector<int64_t> ngram_indexes;
  std::vector<int64_t> pool_int64s;
  Texts pool_strings;
  std::vector<float> weights;

  // A tree of the n-grams, whose root is node 0. A word's token is its first position in the pool.
  struct Index {
    std::map<std::string, int64_t, std::less<>> tokens;
    std::map<std::pair<int64_t, int64_t>, int64_t> children;
    std::vector<int64_t> ngram_at = {-1};
    int64_t columns = 0;
  };
  std::shared_ptr<const Index> index;

  void Describe(AttributeVisitor& attributes) {
    attributes.Required("mode", mode);
    attributes.Required("min_gram_length", min_gram_length);
    attributes.Required("max_gram_length", max_gram_length);
    attributes.Required("max_skip_count", max_skip_count);
    attributes.Required("ngram_counts", ngram_counts);
    attributes.Required("ngram_indexes", ngram_indexes);
    attributes("pool_int64s", pool_int64s);
    attributes("pool_strings", pool_strings);
    attributes("weights", weights);
    if (attributes.reading()) index = std::make_shared<Index>(MakeIndex());
  }

  Index MakeIndex() const {
    Require(mode == "TF" || mode == "IDF" || mode == "TFIDF", "the mode {} is not one of TF, IDF, TFIDF",
            Quoted(mode));
    Require(min_gram_length > 0 && min_gram_length <= max_gram_length && max_skip_count >= 0,
            "the n-grams' lengths must be positive and in order, and 'max_skip_count' may not be negative");
    Require(pool_int64s.empty() != pool_strings.empty(), "it needs either 'pool_int64s' or 'pool_strings'");
    Index made;
    std::vector<int64_t> pool = pool_int64s;
    for (const std::string& word : pool_strings)
      pool.push_back(made.tokens.try_emplace(word, std::ssize(pool)).first->second);
    int64_t ngrams = 0;
    for (int64_t length = 1; length <= std::ssize(ngram_counts); ++length) {
      const int64_t first = ngram_counts[length - 1];
      const int64_t end = length < std::ssize(ngram_counts) ? ngram_counts[length] : std::ssize(pool);
      Require(first >= 0 && first <= end && end <= std::ssize(pool) && (end - first) % length == 0,
              "'ngram_counts' does not divide the pool into n-grams of length {}", length);
      for (int64_t at = first; at < end; ++ngrams) {
        int64_t node = 0;
        for (int64_t i = 0; i < length; ++i) {
          const auto [child, fresh] =
              made.children.try_emplace({node, pool[at++]}, std::ssize(made.ngram_at));
          if (fresh) made.ngram_at.push_back(-1);
          node = child->second;
        }
        made.ngram_at[node] = ngrams;
      }
    }
    Require(
        ngrams <= std::ssize(ngram_indexes) && (weights.empty() || weights.size() == ngram_indexes.size()),
        "'ngram_indexes' and 'weights' must have a value for each of the {} n-grams", ngrams);
    for (const int64_t column : ngram_indexes) {
      Require(column >= 0 && column < INT32_MAX, "'ngram_indexes' holds {}, which is out of range", column);
      made.columns = std::max(made.columns, column + 1);
    }
    return made;
  }

  TensorType Infer(Types in) const {
    if (pool_strings.empty()) RequireElement(in[0], Accepts::kIntegers, "with 'pool_int64s', the tokens");
    if (!pool_strings.empty()) RequireStrings(in[0]);
    if (in[0].rank() < 2) return {ElementType::kF32, Dims{index->columns}};
    RequireRank(in[0], 2, "a batch of tokens");
    return {ElementType::kF32, Dims{in[0].dim(0), index->columns}};
  }

  void Count(std::span<const int64_t> row, std::span<double> counts) const {
    const int64_t size = std::ssize(row);
    for (int64_t step = 1; step <= size && step - 1 <= max_skip_count; ++step) {
      const int64_t shortest = std::max<int64_t>(min_gram_length, step > 1 ? 2 : 1);
      for (int64_t start = 0; start < size; ++start) {
        for (int64_t at = start, length = 1, node = 0; at < size && length <= max_gram_length;
             at += step, ++length) {
          const auto child = index->children.find({node, row[at]});
          if (child == index->children.end()) break;
          node = child->second;
          const int64_t ngram = index->ngram_at[node];
          if (ngram < 0 || length < shortest) continue;
          double& count = counts[ngram_indexes[ngram]];
          count = (mode == "IDF" ? 0 : count) + (mode == "TF" || weights.empty() ? 1 : weights[ngram]);
        }
      }
    }
  }

  void Evaluate(Tensors in, Tensor& out) const {
    if (out.size() == 0) return;
    std::vector<int64_t> tokens = HoldsStrings(in[0]) ? std::vector<int64_t>() : in[0].Integers();
    for (int64_t i = 0; i < in[0].size() && HoldsStrings(in[0]); ++i) {
      const auto token = index->tokens.find(StringAt(in[0], i));
      tokens.push_back(token != index->tokens.end() ? token->second : -1);
    }
    const int64_t rows = out.size() / index->columns, length = in[0].size() / rows;
    const Scratch y(out.shape());
    for (int64_t row = 0; row < rows; ++row)
      Count(std::span(tokens).subspan(row * length, length), y.subspan(row * index->columns, index->columns));
    y.RoundInto(out);
  }
};

}  // namespace

void AddTextOps(OpList& list) {
  list.Add<RegexFullMatch, StringConcat, StringNormalizer, StringSplit, TfIdfVectorizer>();
  list.Add<CastFromString, CastToString>();
  for (OpDefinition& cast : std::span(list.definitions).last(2)) cast.standard = false;
}

}  // namespace tensorsan
