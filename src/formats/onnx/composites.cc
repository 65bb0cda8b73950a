#include "formats/onnx/composites.h"

#include <array>
#include <cmath>
#include <numbers>

#include "formats/onnx/composer.h"
#include "ops/rules.h"

namespace tensorsan::onnx {
namespace {

using Integers = std::vector<int64_t>;
using enum ElementType;

// [batch, length, heads * size] as [batch, length, heads, size].
Value* SplitHeads(Composer& c, Value* x, int64_t heads, std::string_view attribute) {
  RequireRank(x->type, 3, "an operand with joined heads");
  Require(heads > 0, "with operands of rank 3, the attribute '{}' must be positive", attribute);
  const int64_t width = FixedSize(x, 2).value_or(0);
  if (width % heads != 0)
    Fail(ErrorKind::kShape, "{} heads do not divide the width of {}", heads, Describe(x->type));
  return c.Make("Reshape",
                {x, c.Join({c.Integers({0, 0, heads}), c.Make("Div", {c.Size(x, 2), c.Integers({heads})})})});
}

Value* JoinHeads(Composer& c, Value* x) {
  return c.Make("Reshape", {x, c.Join({c.Integers({0, 0}), c.Make("Mul", {c.Size(x, 2), c.Size(x, 3)})})});
}

// The attention kernel reads this through strides, and makes no copy.
Value* RepeatHeads(Composer& c, Value* x, Value* queries) {
  const std::optional<int64_t> own = FixedSize(x, 1), wanted = FixedSize(queries, 1);
  if (own && own == wanted) return x;
  if (own && wanted && (*own == 0 || *wanted % *own != 0))
    Fail(ErrorKind::kShape, "{} heads of queries cannot share {} of keys and values", *wanted, *own);
  Value* repeats = c.Make("Div", {c.Size(queries, 1), c.Size(x, 1)});
  Value* repeated =
      c.Make("Expand", {c.Unsqueeze(x, {2}), c.Join({c.Integers({1, 1}), repeats, c.Integers({1, 1})})});
  return c.Make("Reshape", {repeated, c.Join({c.Size(x, 0), c.Size(queries, 1), c.Size(x, 2), c.Size(x, 3)})},
                {{"allowzero", int64_t{1}}});
}

// Each takes the root of the scale, which keeps a narrow product in range.
void ScaleBoth(Composer& c, Value*& queries, Value*& keys) {
  std::optional<double> scale = c.Take<std::optional<float>>("scale", {});
  if (const auto depth = FixedSize(queries, 3); depth && !scale)
    scale = 1 / std::sqrt(static_cast<double>(*depth));
  Value* root = scale ? c.ScalarLike(std::sqrt(std::fabs(*scale)), queries)
                      : c.CastLike(c.Make("Pow", {c.CastTo(c.Scalar(c.Size(queries, 3)), kF64),
                                                  c.Constant(Tensor::Scalar(-0.25))}),
                                   queries);
  queries = c.Make("Mul", {queries, scale && *scale < 0 ? c.Make("Neg", {root}) : root});
  keys = c.Make("Mul", {keys, root});
}

struct Bias {
  Value* value = nullptr;  // What is added to the scores, if anything is.
  bool may_hide_rows = false;
};

// The mask, causality, the window and the padding together.
Bias AttentionBias(Composer& c, Value* queries, Value* keys) {
  const bool is_causal = c.Take("is_causal", false);
  const auto left = c.Take<int64_t>("left_window_size", -1);
  const auto stated_right = c.Take<int64_t>("right_window_size", -1);
  Require(left >= -1 && stated_right >= -1, "a window's size must be -1 or more");
  const int64_t right = is_causal ? 0 : stated_right;
  Value *mask = c.Optional(3), *past = c.Optional(4), *lengths = c.Optional(6);
  Bias bias{.may_hide_rows = mask != nullptr || lengths != nullptr || left >= 0};
  if (!bias.may_hide_rows && right < 0) return bias;
  Value *hidden = c.ScalarLike(-INFINITY, queries), *total = c.Size(keys, 2);
  bias.value = c.ScalarLike(0, queries);
  if (mask != nullptr) {
    Require(!!mask->type, "the type of its mask must be known before a run");
    RequireRankAtLeast(mask->type, 1, "the mask");
    bias.value =
        mask->type.element == kBool ? c.Make("Where", {mask, bias.value, hidden}) : c.CastLike(mask, queries);
    if (!FixedSize(mask, -1) || FixedSize(mask, -1) != FixedSize(keys, 2)) {
      Value* missing = c.Make("Max", {c.Make("Sub", {total, c.Size(mask, -1)}), c.Integers({0})});
      bias.value = c.Make("Pad", {bias.value, c.Join({c.Integers({0}), missing}), hidden, c.Integers({-1})});
    }
  }
  const auto keep = [&](Value* allowed) { bias.value = c.Make("Where", {allowed, bias.value, hidden}); };
  if (lengths != nullptr) {
    RequireRank(lengths->type, 1, "the lengths");
    lengths = c.Unsqueeze(c.CastTo(lengths, kI64), {1, 2, 3});
    keep(c.Make("Less", {c.Positions(total), lengths}));
  }
  if (left < 0 && right < 0) return bias;
  Value* rows = c.Unsqueeze(c.Positions(c.Size(queries, 2)), {1});
  if (past != nullptr) rows = c.Make("Add", {rows, c.Size(past, 2)});
  if (lengths != nullptr) rows = c.Make("Add", {rows, c.Make("Sub", {lengths, c.Size(queries, 2)})});
  Value* ahead = c.Make("Sub", {c.Positions(total), rows});
  if (left >= 0) keep(c.Make("GreaterOrEqual", {ahead, c.Integers({-left})}));
  if (right >= 0) keep(c.Make("LessOrEqual", {ahead, c.Integers({right})}));
  return bias;
}

Values Attention(Composer& c) {
  Value *queries = c.Operand(0), *keys = c.Operand(1), *values = c.Operand(2);
  const auto query_heads = c.Take<int64_t>("q_num_heads", 0), key_heads = c.Take<int64_t>("kv_num_heads", 0);
  const auto shown = c.Take<int64_t>("qk_matmul_output_mode", 0);
  const float softcap = c.Take("softcap", 0.0F);
  const auto precision = c.Take<std::optional<ElementType>>("softmax_precision", {});
  Require(shown >= 0 && shown <= 3, "the attribute 'qk_matmul_output_mode' must be from 0 to 3");
  Require((c.Optional(4) == nullptr) == (c.Optional(5) == nullptr), "past keys and past values go together");
  Require(c.Optional(4) == nullptr || c.Optional(6) == nullptr,
          "it takes either a past or the keys' lengths");
  const bool is_joined = queries->type.shape ? queries->type.rank() == 3 : query_heads > 0;
  if (is_joined) {
    queries = c.Transpose(SplitHeads(c, queries, query_heads, "q_num_heads"), {0, 2, 1, 3});
    keys = c.Transpose(SplitHeads(c, keys, key_heads, "kv_num_heads"), {0, 2, 1, 3});
    values = c.Transpose(SplitHeads(c, values, key_heads, "kv_num_heads"), {0, 2, 1, 3});
  }
  for (const Value* operand : {queries, keys, values}) {
    RequireElement(operand->type, Accepts::kFloats, "queries, keys and values");
    RequireRank(operand->type, 4, "queries, keys and values");
  }
  if (c.Optional(4) != nullptr) {
    keys = c.Join({c.Operand(4), keys}, 2);
    values = c.Join({c.Operand(5), values}, 2);
  }

  Bias bias = AttentionBias(c, queries, keys);
  Value* transposed_keys = c.Transpose(RepeatHeads(c, keys, queries), {0, 1, 3, 2});
  Value* repeated_values = c.CastLike(RepeatHeads(c, values, queries), queries);
  ScaleBoth(c, queries, transposed_keys);
  std::array<Value*, 4> stages{};
  Value* scores = stages[0] = c.Make("MatMul", {queries, transposed_keys});
  if (softcap > 0) {
    Value* cap = c.ScalarLike(softcap, queries);
    scores = c.Make("Mul", {c.Make("Tanh", {c.Make("Div", {scores, cap})}), cap});
  }
  stages[1] = stages[2] = scores;
  const bool shows = c.result_count() > 3;
  if (bias.value != nullptr && scores->type.shape)
    RequireBroadcastsTo(bias.value->type, scores->type.dims(), "the mask");
  if (bias.value != nullptr && shows && shown == 2) stages[2] = c.Make("Add", {scores, bias.value});

  // A row that sees no key gives zeros. It is unmasked first, so that a NaN only ever means a fault.
  Value* is_blind = nullptr;
  if (bias.may_hide_rows) {
    is_blind = c.Make(
        "Equal", {c.Make("ReduceMax", {bias.value, c.Integers({-1})}), c.ScalarLike(-INFINITY, queries)});
  }
  const auto unless_blind = [&](Value* x) {
    return is_blind != nullptr ? c.Make("Where", {is_blind, c.ScalarLike(0, queries), x}) : x;
  };
  if (bias.value != nullptr) scores = c.Make("Add", {scores, unless_blind(bias.value)});
  Value* weights = precision ? c.CastLike(c.Make("Softmax", {c.CastTo(scores, *precision)}), queries)
                             : c.Make("Softmax", {scores});
  if (shows && shown == 3) stages[3] = unless_blind(weights);
  Value* y = unless_blind(c.Make("MatMul", {weights, repeated_values}));
  if (is_joined) y = JoinHeads(c, c.Transpose(y, {0, 2, 1, 3}));
  return {y, keys, values, stages[shown]};
}

Values RotaryEmbedding(Composer& c) {
  Value* x = c.Operand(0);
  const auto heads = c.Take<int64_t>("num_heads", 0), turned = c.Take<int64_t>("rotary_embedding_dim", 0);
  const bool interleaved = c.Take("interleaved", false);
  const bool is_joined = x->type.shape ? x->type.rank() == 3 : heads > 0;
  if (is_joined) x = SplitHeads(c, x, heads, "num_heads");
  RequireRank(x->type, 4, "the data");
  const std::optional<int64_t> size = FixedSize(x, 3), fixed = turned != 0 ? turned : size;
  if (fixed && (*fixed < 0 || *fixed % 2 != 0 || *fixed > size.value_or(INT64_MAX)))
    Fail(ErrorKind::kShape, "it cannot turn {} values of each head of {} in pairs", *fixed,
         Describe(x->type));
  const auto table = [&](Value* entries) {
    RequireRank(entries->type, c.Optional(3) != nullptr ? 2 : 3, "the tables");
    if (const auto pairs = FixedSize(entries, -1); pairs && fixed && *pairs != *fixed / 2)
      Fail(ErrorKind::kShape, "the table {} must have an entry for each of {} pairs", Describe(entries->type),
           *fixed / 2);
    if (Value* positions = c.Optional(3)) {
      RequireRank(positions->type, 2, "the positions");
      entries = c.Make("Gather", {entries, positions});
    }
    return c.Unsqueeze(entries, {is_joined ? 2 : 1});
  };
  Value *cos = table(c.Operand(1)), *sin = table(c.Operand(2)), *zero = c.Integers({0});
  Value* width = fixed ? c.Integers({*fixed}) : c.Size(x, 3);
  Value* half = c.Make("Div", {width, c.Integers({2})});
  const bool is_partial = fixed != size;
  Value* part = is_partial ? c.Slice(x, 3, zero, width) : x;
  Value* a = interleaved ? c.Slice(part, 3, zero, width, 2) : c.Slice(part, 3, zero, half);
  Value* b = interleaved ? c.Slice(part, 3, c.Integers({1}), width, 2) : c.Slice(part, 3, half, width);
  Value* first = c.Make("Sub", {c.Make("Mul", {a, cos}), c.Make("Mul", {b, sin})});
  Value* second = c.Make("Add", {c.Make("Mul", {b, cos}), c.Make("Mul", {a, sin})});
  Value* y = interleaved ? c.Make("Reshape", {c.Join({c.Unsqueeze(first, {4}), c.Unsqueeze(second, {4})}, 4),
                                              c.Join({c.Integers({0, 0, 0}), width})})
                         : c.Join({first, second}, 3);
  if (is_partial) y = c.Join({y, c.Slice(x, 3, width)}, 3);
  return {is_joined ? JoinHeads(c, y) : y};
}

Values CausalConv(Composer& c) {
  Value *x = c.Operand(0), *weights = c.Operand(1), *past = c.Optional(3);
  const auto dilation = c.Take<int64_t>("dilation", 1);
  const auto activation = c.Take<std::string>("activation", "none");
  Require(activation == "none" || activation == "silu" || activation == "swish",
          "the activation {} is not one of none, silu, swish", Quoted(activation));
  RequireRank(x->type, 3, "the data");
  RequireRank(weights->type, 3, "the weights");
  const std::optional<int64_t> channels = FixedSize(weights, 0) ? FixedSize(weights, 0) : FixedSize(x, 1);
  if (!channels) Fail(ErrorKind::kUnsupported, "its number of channels must be fixed");
  Value* history =
      c.Make("Mul", {c.Make("Sub", {c.Size(weights, 2), c.Integers({1})}), c.Integers({dilation})});
  Value* past_shape = c.Join({c.Size(x, 0), c.Integers({*channels}), history});
  past = past != nullptr ? c.Make("Reshape", {past, past_shape}, {{"allowzero", int64_t{1}}})
                         : c.Make("Expand", {c.ScalarLike(0, x), past_shape});
  if (c.Optional(3) != nullptr && past->type.shape)
    RequireShape(c.Operand(3)->type, past->type.dims(), "the state");
  Value* all = c.Join({past, x}, 2);
  // A convolution must have a result, so data that may be empty gets one position more.
  const int64_t spare = FixedSize(x, 2).value_or(0) == 0 ? 1 : 0;
  Value* y = c.Make("Conv", {all, weights, c.Optional(2)},
                    {{"group", *channels}, {"dilations", Integers{dilation}}, {"pads", Integers{0, spare}}});
  if (activation != "none") y = c.Make("Swish", {y});
  if (spare > 0) y = c.Slice(y, 2, c.Integers({0}), c.Size(x, 2));
  return {y, c.Slice(all, 2, c.Size(x, 2))};
}

Values GatedUnit(Composer& c) {
  Value *gate = c.Operand(0), *x = c.Operand(1);
  if (gate->type.shape) RequireShape(x->type, gate->type.dims(), "the second operand");
  return {c.Make("Mul", {c.Make(c.op() == "GeGLU" ? "Gelu" : "Swish", {gate}, c.TakeRest()), x})};
}

Values CenterCropPad(Composer& c) {
  Value *x = c.Operand(0), *sizes = c.Make("Shape", {x}), *wanted = c.CastTo(c.Operand(1), kI64);
  const auto listed = c.Take<std::optional<Integers>>("axes", {});
  Value* axes = listed ? c.Integers(*listed) : nullptr;
  if (axes != nullptr) sizes = c.Make("Gather", {sizes, axes});
  if (sizes->type.shape) RequireShape(wanted->type, sizes->type.dims(), "the new sizes");
  // Division truncates, so the odd element goes after, whether it is added or removed.
  Value* growth = c.Make("Sub", {wanted, sizes});
  Value* before = c.Make("Div", {growth, c.Integers({2})});
  return {c.Make("Pad", {x, c.Join({before, c.Make("Sub", {growth, before})}), nullptr, axes})};
}

Values MeanVarianceNormalization(Composer& c) {
  Value *x = c.Operand(0), *axes = c.Integers(c.Take("axes", Integers{0, 2, 3}));
  Value* wide = x->type.element == kF16 || x->type.element == kBF16 ? c.CastTo(x, kF32) : x;
  Value* centred = c.Make("Sub", {wide, c.Make("ReduceMean", {wide, axes})});
  Value* deviation = c.Make("Sqrt", {c.Make("ReduceMean", {c.Make("Mul", {centred, centred}), axes})});
  Value* y =
      c.Make("Div", {centred, c.Make("Add", {deviation, c.ScalarLike(c.Take("epsilon", 1e-9F), wide)})});
  return {wide != x ? c.CastLike(y, x) : y};
}

Values CrossEntropy(Composer& c) {
  Value* logs = c.Make("LogSoftmax", {c.Operand(0)}, {{"axis", int64_t{1}}});
  return {c.Make("NegativeLogLikelihoodLoss", {logs, c.Operand(1), c.Optional(2)}, c.TakeRest()), logs};
}

// A sum of cosines, of no turn over the window, one turn, and so on.
Values Window(Composer& c) {
  std::vector<double> terms = {0.5, -0.5};
  if (c.op() == "BlackmanWindow") terms = {0.42, -0.5, 0.08};
  if (c.op() == "HammingWindow" && c.opset() < 29) terms = {25.0 / 46, -21.0 / 46};
  if (c.op() == "HammingWindow" && c.opset() >= 29) terms = {c.Take("alpha", 0.54F), -c.Take("beta", 0.46F)};
  const ElementType element = c.Take("output_datatype", kF32), wide = element == kF64 ? kF64 : kF32;
  RequireElement(c.Operand(0)->type, Accepts::kIntegers, "the size");
  RequireOneElement(c.Operand(0)->type, "the size");
  Value *size = c.CastTo(c.Operand(0), kI64), *positions = c.CastTo(c.Positions(size), wide);
  const auto number = [&](double value) { return c.ScalarLike(value, positions); };
  Value* period = c.CastTo(c.Scalar(size), wide);
  if (!c.Take("periodic", true)) period = c.Make("Sub", {period, number(1)});
  Value* y = number(terms[0]);
  for (size_t i = 1; i < terms.size(); ++i) {
    Value* step = c.Make("Div", {number(2 * std::numbers::pi * static_cast<double>(i)), period});
    y = c.Make("Add",
               {y, c.Make("Mul", {c.Make("Cos", {c.Make("Mul", {positions, step})}), number(terms[i])})});
  }
  return {c.CastTo(y, element)};
}

struct CompositeRule {
  std::string_view op;
  size_t most_operands;
  Values (*compose)(Composer&);
};

constexpr auto kCompositeRules = std::to_array<CompositeRule>({
    {"Attention", 7, Attention},
    {"BlackmanWindow", 1, Window},
    {"CausalConvWithState", 4, CausalConv},
    {"CenterCropPad", 2, CenterCropPad},
    {"GeGLU", 2, GatedUnit},
    {"HammingWindow", 1, Window},
    {"HannWindow", 1, Window},
    {"MeanVarianceNormalization", 1, MeanVarianceNormalization},
    {"RotaryEmbedding", 4, RotaryEmbedding},
    {"SoftmaxCrossEntropyLoss", 3, CrossEntropy},
    {"SwiGLU", 2, GatedUnit},
});
static_assert(std::ranges::is_sorted(kCompositeRules, {}, &CompositeRule::op));

// Strings have casts of their own, so that no pass takes them for numbers. A BitCast notes its operand's
// type.
void Specialize(Builder& builder, Draft& draft) {
  if (!draft.op.starts_with("Cast") && draft.op != "BitCast") return;
  if (draft.operands.size() != (draft.op == "CastLike" ? 2 : 1) ||
      std::ranges::count(draft.operands, nullptr) > 0)
    return;
  const ElementType from = draft.operands[0]->type.element;
  if (draft.op == "BitCast") {
    if (from == kF16 || from == kBF16) draft.attributes.push_back({"from", static_cast<int64_t>(from)});
    return;
  }
  ElementType to = draft.op == "CastLike" ? draft.operands[1]->type.element : kUnknown;
  AttributeVisitor::Reader(draft.attributes)("to", to);
  if (to == kUnknown || (from == kString) == (to == kString)) return;
  if (IsTiny(to)) {  // The cast keeps its options of rounding.
    draft.operands[0] =
        Composer(builder).Make("CastFromString", {draft.operands[0]}, {{"to", static_cast<int64_t>(kF64)}});
    return;
  }
  draft.op = to == kString ? "CastToString" : "CastFromString";
  draft.operands.resize(1);
  draft.attributes.clear();
  if (to != kString) draft.attributes.push_back({"to", static_cast<int64_t>(to)});
}

}  // namespace

bool IsComposite(std::string_view op) {
  return std::ranges::binary_search(kCompositeRules, op, {}, &CompositeRule::op);
}

Value* BuildFlexAttention(Builder& builder, Draft draft,
                          FunctionRef<Value*(std::string_view, Value*)> modify) {
  Require(draft.operands.size() == 3 && draft.result_count == 1,
          "it takes three inputs and gives one output");
  Composer c(builder, std::move(draft));
  for (size_t i = 0; i < 3; ++i) {
    RequireElement(c.Operand(i)->type, Accepts::kFloats);
    if (c.Operand(i)->type.shape) RequireRank(c.Operand(i)->type, 4, "each operand");
  }
  const ElementType precision = c.Take("softmax_precision", c.Operand(0)->type.element == kF64 ? kF64 : kF32);
  Value *queries = c.CastTo(c.Operand(0), precision), *keys = c.CastTo(c.Operand(1), precision);
  ScaleBoth(c, queries, keys);
  const Attributes rest = c.TakeRest();
  AttributeVisitor::Reader(rest).RejectLeftovers();
  Value* scores = c.Make("MatMul", {queries, c.Transpose(RepeatHeads(c, keys, queries), {0, 1, 3, 2})});
  Value* weights = modify("prob_mod", c.Make("Softmax", {modify("score_mod", scores)}));
  Value* values = RepeatHeads(c, c.CastTo(c.Operand(2), precision), queries);
  return c.CastLike(c.Make("MatMul", {weights, values}), c.Operand(0));
}

Values BuildStandard(Builder& builder, Draft draft, int64_t opset) {
  if (!IsComposite(draft.op)) {
    Specialize(builder, draft);
    for (Value*& operand : draft.operands) {
      if ((draft.op == "IsNaN" || draft.op == "IsInf") && operand != nullptr && IsTiny(operand->type.element))
        operand = Composer(builder).CastTo(operand, kF32);
    }
    return BuildUpgraded(builder, std::move(draft), opset);
  }
  const CompositeRule& rule = *std::ranges::lower_bound(kCompositeRules, draft.op, {}, &CompositeRule::op);
  Require(draft.operands.size() <= rule.most_operands, "it has {} inputs, but takes at most {}",
          draft.operands.size(), rule.most_operands);
  Composer composer(builder, std::move(draft), opset);
  Values results = rule.compose(composer);
  const Attributes rest = composer.TakeRest();
  AttributeVisitor::Reader(rest).RejectLeftovers();
  Require(composer.result_count() <= results.size(), "it has {} outputs, but gives at most {}",
          composer.result_count(), results.size());
  results.resize(composer.result_count());
  // A result gets its output's name, which an operand may not lose.
  for (Value*& result : results) {
    if (!result->name.empty()) result = composer.Make("Identity", {result});
  }
  return results;
}

}  // namespace tensorsan::onnx
