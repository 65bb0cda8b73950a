#include "formats/onnx/classical.h"

#include <array>
#include <cmath>
#include <numbers>
#include <numeric>

#include "formats/onnx/foreign_node.h"
#include "tensor/convert.h"
#include "tensor/strings.h"

// Only forests, kernel machines and look-ups stay operators. Their labels and the transforms of their scores,
// and all the rest, are spelled with standard ones.
namespace tensorsan::onnx {
namespace {

using enum ElementType;

Tensor StringList(const std::vector<std::string>& texts) {
  return MakeStrings({std::ssize(texts)}, std::vector<std::string_view>(texts.begin(), texts.end()));
}

std::vector<int64_t> Iota(int64_t count) {
  std::vector<int64_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

// The one list that is given among those whose names start with `prefix`.
Tensor TakeAnyList(ForeignNode& node, std::string_view prefix) {
  const auto named = [&](std::string_view suffix) { return Format("{}_{}", prefix, suffix); };
  std::vector<Tensor> lists = {StringList(node.TakeList<std::string>(named("strings"))),
                               Tensor::Vector(node.TakeList<int64_t>(named("ints"))),
                               Tensor::Vector(node.TakeList<int64_t>(named("int64s"))),
                               Tensor::Vector(node.TakeList<float>(named("floats"))),
                               node.Take(named("tensor"), Tensor())};
  std::erase_if(lists, [](const Tensor& list) { return list.size() == 0; });
  Require(lists.size() == 1, "it needs exactly one list in the attributes '{}_*', not {}", prefix,
          lists.size());
  return lists[0];
}

// A vector is one sample.
Value* AsRows(ForeignNode& node, Value* x) {
  if (!x->type.shape) return node.Make("Expand", {x, node.Integers({1, 1})});
  return x->type.rank() == 1 ? node.Unsqueeze(x, {0}) : x;
}

Value* Features(ForeignNode& node) { return AsRows(node, node.Operand(0)); }

// Winitzki's approximation to the inverse of erf, which the other runtimes use too.
Value* Probit(ForeignNode& node, Value* p) {
  constexpr double kA = 0.147;
  Value* x = node.Make("Sub", {node.Scaled(p, 2), node.Like(p, 1)});
  Value* log = node.Make("Log", {node.Make("Sub", {node.Like(p, 1), node.Make("Mul", {x, x})})});
  Value* middle = node.Plus(node.Scaled(log, 0.5), node.Like(p, 2 / (std::numbers::pi * kA)));
  Value* root =
      node.Make("Sqrt", {node.Make("Sub", {node.Make("Mul", {middle, middle}), node.Scaled(log, 1 / kA)})});
  Value* size = node.Make("Sqrt", {node.Scaled(node.Make("Sub", {root, middle}), 2)});
  return node.Make("Mul", {node.Make("Sign", {x}), size});
}

Value* Transform(ForeignNode& node, Value* scores, std::string_view name) {
  if (name == "NONE") return scores;
  if (name == "LOGISTIC") return node.Make("Sigmoid", {scores});
  if (name == "SOFTMAX") return node.Make("Softmax", {scores});
  if (name == "PROBIT") return Probit(node, scores);
  Require(name == "SOFTMAX_ZERO", "the post_transform {} is not known", Quoted(name));
  Value* is_zero = node.Make("LessOrEqual", {node.Make("Abs", {scores}), node.Like(scores, 1e-7)});
  return node.Make("Softmax", {node.Make("Where", {is_zero, node.Like(scores, -INFINITY), scores})});
}

std::string TakeTransform(ForeignNode& node) { return node.Take<std::string>("post_transform", "NONE"); }

Value* Highest(ForeignNode& node, Value* scores) {
  return node.Make("ArgMax", {scores}, {{"axis", int64_t{1}}, {"keepdims", int64_t{0}}});
}

Value* Label(ForeignNode& node, const Tensor& labels, Value* classes) {
  return node.Make("Gather", {node.Constant(labels), classes});
}

// The scores of two classes, from a column with that of the second.
Value* BothSigns(ForeignNode& node, Value* margin) {
  return node.Join({node.Make("Neg", {margin}), margin}, 1);
}

// `weights` has a row for each of `count` scores.
Value* LinearScores(ForeignNode& node, const std::vector<float>& weights, int64_t count,
                    const std::vector<float>& bias) {
  const int64_t size = std::ssize(weights);
  Require(size > 0 && size % count == 0, "its {} cannot make {}", Counted(size, "coefficient"),
          Counted(count, "score"));
  Require(bias.size() <= 1 || std::ssize(bias) == count, "it has {} for {}",
          Counted(bias.size(), "intercept"), Counted(count, "score"));
  return node.Make(
      "Gemm",
      {node.CastTo(Features(node), kF32), node.Constant(Tensor::Of<float>({count, size / count}, weights)),
       bias.empty() ? nullptr : node.Constant(Tensor::Vector(bias))},
      {{"transB", int64_t{1}}});
}

Values LinearRegressor(ForeignNode& node) {
  const int64_t count = node.Has("targets") ? node.TakeCount("targets") : 1;
  Value* scores =
      LinearScores(node, node.TakeList<float>("coefficients"), count, node.TakeList<float>("intercepts"));
  return {Transform(node, scores, TakeTransform(node))};
}

Values LinearClassifier(ForeignNode& node) {
  node.Take("multi_class", false);  // It says how the model was trained.
  const Tensor labels = TakeAnyList(node, "classlabels");
  const std::vector<float> bias = node.TakeList<float>("intercepts");
  const int64_t count = bias.size() == 1 && labels.size() == 2 ? 1 : labels.size();
  Value* scores = LinearScores(node, node.TakeList<float>("coefficients"), count, bias);
  if (count < labels.size()) scores = BothSigns(node, scores);
  return {Label(node, labels, Highest(node, scores)), Transform(node, scores, TakeTransform(node))};
}

// Without support vectors, the coefficients are the weights of a linear model.
Value* LinearMachine(ForeignNode& node, int64_t count) {
  node.Take<std::string>("kernel_type", "");
  node.TakeList<float>("kernel_params");
  Require(node.TakeList<float>("support_vectors").empty(), "it has support vectors, but no count of them");
  return LinearScores(node, node.TakeList<float>("coefficients"), count, node.TakeList<float>("rho"));
}

Values SvmRegressor(ForeignNode& node) {
  const std::string transform = TakeTransform(node);
  const bool is_one_class = node.Take("one_class", false);
  const auto count = node.Take<int64_t>("n_supports", 0);
  Attributes attributes = count != 0 ? node.TakeRest() : Attributes();
  attributes.push_back({"n_supports", count});
  Value* y = count != 0 ? node.Make("SVMRegressor", {node.CastTo(Features(node), kF32)}, attributes)
                        : LinearMachine(node, 1);
  if (is_one_class)
    y = node.Make("Where", {node.Make("Greater", {y, node.Like(y, 0)}), node.Like(y, 1), node.Like(y, -1)});
  return {Transform(node, y, transform)};
}

Values SvmClassifier(ForeignNode& node) {
  const std::string transform = TakeTransform(node);
  const Tensor labels = TakeAnyList(node, "classlabels");
  const std::vector<int64_t> counts = node.TakeList<int64_t>("vectors_per_class");
  if (counts.empty()) {
    Value* scores = LinearMachine(node, labels.size());
    return {Label(node, labels, Highest(node, scores)), Transform(node, scores, transform)};
  }
  Attributes attributes = node.TakeRest();
  attributes.push_back({"vectors_per_class", counts});
  attributes.push_back({"classlabels_ints", Iota(labels.size())});
  const Values results =
      node.MakeSeveral("SVMClassifier", {node.CastTo(Features(node), kF32)}, attributes, 2);
  return {Label(node, labels, results[0]), Transform(node, results[1], transform)};
}

// Hit rates only hint at a layout.
void DropHitRates(ForeignNode& node) {
  node.TakeList<float>("nodes_hitrates");
  node.Take("nodes_hitrates_as_tensor", Tensor());
}

Value* ForestScores(ForeignNode& node, const Attributes& attributes) {
  Value* x = Features(node);
  return node.Make("TreeEnsembleRegressor", {IsInteger(x->type.element) ? node.CastTo(x, kF32) : x},
                   attributes);
}

Values TreeRegressor(ForeignNode& node) {
  DropHitRates(node);
  const std::string transform = TakeTransform(node);
  return {Transform(node, ForestScores(node, node.TakeRest()), transform)};
}

// Of the attribute, or of its twin for doubles.
Tensor TakeReals(ForeignNode& node, const std::string& name) {
  const Tensor floats = Tensor::Vector(node.TakeList<float>(name));
  const Tensor doubles = node.Take(name + "_as_tensor", Tensor());
  Require(!doubles || (IsFloat(doubles.element()) && floats.size() == 0), "'{}' must be one list of floats",
          name);
  return doubles ? doubles : floats;
}

Attribute Reals(const std::string& name, const Tensor& reals) {
  if (reals.element() != kF32) return {name + "_as_tensor", reals};
  return {name, std::vector<float>(reals.values<float>().begin(), reals.values<float>().end())};
}

// A forest for two classes may score only the second, under either id. That score is a probability if no
// weight is negative and nothing transforms it, and otherwise a margin.
Values TreeClassifier(ForeignNode& node) {
  DropHitRates(node);
  const std::string transform = TakeTransform(node);
  const Tensor labels = TakeAnyList(node, "classlabels");
  const Tensor weights = TakeReals(node, "class_weights");
  Tensor base = TakeReals(node, "base_values");
  std::vector<int64_t> ids = node.TakeList<int64_t>("class_ids");
  const bool has_one_score = labels.size() == 2 && !ids.empty() && (ids[0] == 0 || ids[0] == 1) &&
                             std::ranges::count(ids, ids[0]) == std::ssize(ids);
  if (has_one_score) {
    if (base.size() == 2) base = Convert(Tensor::Vector<double>({base.FloatAt(ids[0])}), base.element());
    std::ranges::fill(ids, 0);
  }
  Attributes attributes = {{"n_targets", has_one_score ? 1 : labels.size()},
                           {"target_ids", std::move(ids)},
                           {"target_nodeids", node.TakeList<int64_t>("class_nodeids")},
                           {"target_treeids", node.TakeList<int64_t>("class_treeids")},
                           Reals("target_weights", weights),
                           Reals("base_values", base)};
  for (Attribute& attribute : node.TakeRest()) attributes.push_back(std::move(attribute));
  Value* scores = ForestScores(node, attributes);
  if (has_one_score) {
    const Tensor wide = Convert(weights, kF64);
    const bool is_probability =
        (transform == "NONE" || transform == "PROBIT") &&
        std::ranges::none_of(wide.values<double>(), [](double w) { return std::isless(w, 0); });
    scores = is_probability ? node.Join({node.Make("Sub", {node.Like(scores, 1), scores}), scores}, 1)
                            : BothSigns(node, scores);
  }
  return {Label(node, labels, Highest(node, scores)), Transform(node, scores, transform)};
}

Values TreeEnsemble(ForeignNode& node) {
  constexpr auto kTransforms = std::to_array({"NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"});
  node.Take("nodes_hitrates", Tensor());
  const auto transform = node.Take<int64_t>("post_transform", 0);
  Require(transform >= 0 && transform < std::ssize(kTransforms), "the post_transform {} is not known",
          transform);
  return {
      Transform(node, node.Make("TreeEnsemble", {Features(node)}, node.TakeRest()), kTransforms[transform])};
}

Value* LookUp(ForeignNode& node, Value* x, const Tensor& keys, const Tensor& values, const Tensor& fallback) {
  return node.Make("LabelEncoder", {x},
                   {{"keys_tensor", keys}, {"values_tensor", values}, {"default_tensor", fallback}});
}

// Exporters write defaults for the other types too.
Tensor TakeDefault(ForeignNode& node, ElementType element) {
  const Tensor text = StringList({node.Take<std::string>("default_string", "_Unused")});
  const Tensor integer = Tensor::Vector<int64_t>({node.Take<int64_t>("default_int64", -1)});
  const Tensor real = Tensor::Vector<float>({node.Take("default_float", -0.0F)});
  return node.Take("default_tensor",
                   element == kString ? text : Convert(IsFloat(element) ? real : integer, element));
}

// The input's type gives the direction.
Values BetweenStringsAndIntegers(ForeignNode& node, Tensor strings, Tensor integers) {
  Value* x = node.Operand(0);
  if (!x->type) ForeignNode::Refuse("an input whose type is not known before a run");
  if (x->type.element != kString) std::swap(strings, integers);
  return {LookUp(node, x, strings, integers, TakeDefault(node, integers.element()))};
}

Values CategoryMapper(ForeignNode& node) {
  return BetweenStringsAndIntegers(node, StringList(node.TakeList<std::string>("cats_strings")),
                                   Tensor::Vector(node.TakeList<int64_t>("cats_int64s")));
}

Values LabelEncoder(ForeignNode& node) {
  if (node.Has("classes_strings")) {
    const Tensor classes = StringList(node.TakeList<std::string>("classes_strings"));
    return BetweenStringsAndIntegers(node, classes, Tensor::Vector(Iota(classes.size())));
  }
  const Tensor keys = TakeAnyList(node, "keys");
  const Tensor values = TakeAnyList(node, "values");
  return {LookUp(node, node.Operand(0), keys, values, TakeDefault(node, values.element()))};
}

// Without `zeros`, an unknown category is an index out of bounds.
Values OneHotEncoder(ForeignNode& node) {
  const Tensor categories = TakeAnyList(node, "cats");
  const Tensor all = Tensor::Vector(Iota(categories.size()));
  Value* x = HoldsStrings(categories) ? node.Operand(0) : node.CastTo(node.Operand(0), kI64);
  Value* index = LookUp(node, x, categories, all, Tensor::Vector<int64_t>({all.size()}));
  if (!node.Take("zeros", true)) index = node.Make("Gather", {node.Constant(all), index});
  return {node.CastTo(node.Make("Equal", {node.Unsqueeze(index, {-1}), node.Constant(all)}), kF32)};
}

// float64 keeps its precision.
Value* AsFloats(ForeignNode& node, Value* x) { return x->type.element == kF64 ? x : node.CastTo(x, kF32); }

Values Scaler(ForeignNode& node) {
  const Tensor offset = Tensor::Vector(node.TakeList<float>("offset"));
  const Tensor scale = Tensor::Vector(node.TakeList<float>("scale"));
  Require(scale.size() > 0 && offset.size() == scale.size(), "it has {} for {}",
          Counted(offset.size(), "offset"), Counted(scale.size(), "scale"));
  Value* x = AsFloats(node, node.Operand(0));
  Value* centred = node.Make("Sub", {x, node.Like(x, offset)});
  return {node.CastTo(node.Make("Mul", {centred, node.Like(x, scale)}), kF32)};
}

// A row whose norm is zero stays as it is.
Values Normalizer(ForeignNode& node) {
  const auto kind = node.Take<std::string>("norm", "MAX");
  Require(kind == "MAX" || kind == "L1" || kind == "L2", "the norm {} is not known", Quoted(kind));
  Value* x = node.CastTo(node.Operand(0), kF32);
  Value* norm = node.Make(kind == "MAX" ? "ReduceMax" : "Reduce" + kind, {x, node.Integers({-1})});
  Value* is_zero = node.Make("Equal", {norm, node.Like(x, 0)});
  return {node.Make("Div", {x, node.Make("Where", {is_zero, node.Like(x, 1), norm})})};
}

Values Binarizer(ForeignNode& node) {
  Value* x = node.Operand(0);
  Value* real = AsFloats(node, x);
  Value* above = node.Make("Greater", {real, node.Like(real, node.Take("threshold", 0.0F))});
  return {x->type ? node.CastTo(above, x->type.element) : node.Make("CastLike", {above, x})};
}

Values Imputer(ForeignNode& node) {
  const Tensor values = TakeAnyList(node, "imputed_value");
  const Tensor real = Tensor::Scalar(node.Take("replaced_value_float", 0.0F));
  const Tensor integer = Tensor::Scalar(node.Take<int64_t>("replaced_value_int64", 0));
  Require(!HoldsStrings(values), "it cannot impute strings");
  const Tensor& replaced = IsFloat(values.element()) ? real : integer;
  Value* x = node.Operand(0);
  Value* missing = std::isnan(replaced.FloatAt(0)) ? node.Make("IsNaN", {x})
                                                   : node.Make("Equal", {x, node.Like(x, replaced)});
  return {node.Make("Where", {missing, node.Like(x, values), x})};
}

Values ArrayFeatureExtractor(ForeignNode& node) {
  Value* indices = node.Make("Reshape", {node.Operand(1), node.Integers({-1})});
  return {node.Make("Gather", {Features(node), indices}, {{"axis", int64_t{-1}}})};
}

// Each input is cut, or padded with zeros, to its stated width.
Values FeatureVectorizer(ForeignNode& node) {
  const std::vector<int64_t> widths = node.TakeList<int64_t>("inputdimensions");
  Require(!widths.empty() && widths.size() == node.operand_count(), "it has {} for {}",
          Counted(widths.size(), "width"), Counted(node.operand_count(), "input"));
  Values parts;
  for (const int64_t width : widths) {
    Require(width > 0, "a width must be positive, not {}", width);
    Value* x = node.Make("Flatten", {node.CastTo(AsRows(node, node.Operand(parts.size())), kF32)});
    if (KnownSize(x, 1) != width)
      x = node.Slice(node.Make("Pad", {x, node.Integers({0, 0, 0, width})}), 1, 0, width);
    parts.push_back(x);
  }
  return {node.Join(parts, 1)};
}

constexpr auto kClassicalRules = std::to_array<ForeignRule>({
    {kClassicalDomain, "ArrayFeatureExtractor", ArrayFeatureExtractor},
    {kClassicalDomain, "Binarizer", Binarizer},
    {kClassicalDomain, "CategoryMapper", CategoryMapper},
    {kClassicalDomain, "FeatureVectorizer", FeatureVectorizer},
    {kClassicalDomain, "Imputer", Imputer},
    {kClassicalDomain, "LabelEncoder", LabelEncoder},
    {kClassicalDomain, "LinearClassifier", LinearClassifier},
    {kClassicalDomain, "LinearRegressor", LinearRegressor},
    {kClassicalDomain, "Normalizer", Normalizer},
    {kClassicalDomain, "OneHotEncoder", OneHotEncoder},
    {kClassicalDomain, "SVMClassifier", SvmClassifier},
    {kClassicalDomain, "SVMRegressor", SvmRegressor},
    {kClassicalDomain, "Scaler", Scaler},
    {kClassicalDomain, "TreeEnsemble", TreeEnsemble},
    {kClassicalDomain, "TreeEnsembleClassifier", TreeClassifier},
    {kClassicalDomain, "TreeEnsembleRegressor", TreeRegressor},
});

}  // namespace

std::span<const ForeignRule> ClassicalRules() { return kClassicalRules; }

int64_t ClassicalOpsetOf(std::string_view op) {
  if (op == "SVMClassifier" || op == "SVMRegressor") return 1;
  return op == "TreeEnsembleRegressor" ? 3 : op == "LabelEncoder" ? 4 : op == "TreeEnsemble" ? 5 : 0;
}

}  // namespace tensorsan::onnx
