#include <array>
#include <cmath>

#include "formats/onnx/contrib.h"
#include "formats/onnx/foreign_node.h"

// ONNX Runtime's attention and rotary operators, in the spellings that fuse-attention and fuse-rotary know.
// "Heads" are [batch, head, token, depth], and "tokens" are [batch, token, head * depth].
namespace tensorsan::onnx {
namespace {

using enum ElementType;

constexpr float kUsualMaskValue = -10000;
constexpr float kLowestFloat16 = -65504;

struct Heads {
  Value* query;
  Value* key;
  Value* value;
};

Value* SwapHeadsAndTokens(ForeignNode& node, Value* x) { return node.Transpose(x, {0, 2, 1, 3}); }

// [batch, token, head, depth].
Value* CutIntoHeads(ForeignNode& node, Value* tokens, int64_t heads) {
  const int64_t width = KnownSize(tokens, 2);
  Require(width % heads == 0, "a width of {} cannot be shared by {} heads", width, heads);
  return node.Make("Reshape", {tokens, node.Integers({0, 0, heads, width > 0 ? width / heads : -1})});
}

Value* ToHeads(ForeignNode& node, Value* tokens, int64_t heads) {
  return SwapHeadsAndTokens(node, CutIntoHeads(node, tokens, heads));
}

Value* JoinLastAxes(ForeignNode& node, Value* x) {
  Value* width = node.Make("Mul", {node.SizeOf(x, 2), node.SizeOf(x, 3)});
  return node.Make("Reshape", {x, node.ShapeFrom({node.Integer(0), node.Integer(0), width})});
}

// Not yet masked.
Value* Scores(ForeignNode& node, const Heads& heads) {
  const float scale = node.Take("scale", 0.0F);
  Value* products = node.Make("MatMul", {heads.query, node.Transpose(heads.key, {0, 1, 3, 2})});
  if (scale != 0) return node.Scaled(products, scale);
  if (const int64_t depth = KnownSize(heads.query, 3)) return node.Scaled(products, 1 / std::sqrt(depth));
  return node.Make(
      "Div", {products, node.Make("Sqrt", {node.Make("CastLike", {node.SizeOf(heads.query, 3), products})})});
}

// Gives tokens.
Value* Mix(ForeignNode& node, Value* weights, Value* values) {
  return JoinLastAxes(node, SwapHeadsAndTokens(node, node.Make("MatMul", {weights, values})));
}

// A list holds each row's end, and then each row's start if it has two entries for each row.
Value* KeysWithinBounds(ForeignNode& node, Value* bounds, const Heads& heads) {
  Value* batch = node.SizeOf(heads.query, 0);
  Value* keys = node.Count(node.SizeOf(heads.key, 2));
  Value* twice = node.Plus(batch, batch);
  const auto column = [&](Value* list, Value* start, Value* end) {
    return node.Make("Reshape", {node.Slice(list, 0, start, end), node.ShapeFrom({batch, node.Integer(1)})});
  };
  Value* kept = node.Make("Less", {keys, column(bounds, node.Integer(0), batch)});
  if (heads.query->type.shape && bounds->type.dim(0) == heads.query->type.dim(0)) return kept;
  Value* has_starts = node.Make("Equal", {node.SizeOf(bounds, 0), twice});
  Value* starts =
      node.Make("Where", {has_starts, column(node.Join({bounds, bounds}, 0), batch, twice), node.Integer(0)});
  return node.Make("And", {kept, node.Make("GreaterOrEqual", {keys, starts})});
}

Value* KeptKeys(ForeignNode& node, Value* mask, const Heads& heads) {
  const int64_t rank = RankOf(mask, "the mask");
  if (rank < 1 || rank > 3) ForeignNode::Refuse(Format("a mask of rank {}", rank));
  Value* kept = rank == 1 ? KeysWithinBounds(node, node.CastTo(mask, kI64), heads)
                          : node.Make("Greater", {mask, node.Like(mask, 0)});
  return node.Unsqueeze(kept, rank == 3 ? std::vector<int64_t>{1} : std::vector<int64_t>{1, 2});
}

// `past` is the number of keys before the first query's own. The last query sees every key, however many.
Value* Attend(ForeignNode& node, const Heads& heads, Value* padding, Value* bias, Value* past) {
  Value* query = heads.query;
  float filter = node.Take("mask_filter_value", kUsualMaskValue);
  if (query->type.element == kF16) filter = std::max(filter, kLowestFloat16);
  Value* mask = nullptr;
  if (padding != nullptr)
    mask =
        node.Make("Where", {KeptKeys(node, padding, heads), node.Like(query, 0), node.Like(query, filter)});
  if (node.Take("unidirectional", false)) {
    Value* queries = node.SizeOf(query, 2);
    Value* keys = node.SizeOf(heads.key, 2);
    Value* ranks = node.Plus(node.Count(queries), node.Integer(1));
    Value* ends = node.Make("Where", {node.Make("Equal", {ranks, queries}), keys, node.Plus(ranks, past)});
    Value* unseen = node.Make("GreaterOrEqual", {node.Count(keys), node.Unsqueeze(ends, {1})});
    mask = node.Make("Where",
                     {unseen, node.Like(query, -INFINITY), mask != nullptr ? mask : node.Like(query, 0)});
  }
  mask = mask != nullptr ? node.Plus(mask, bias) : bias;  // The kernel adds one term to the scores.
  return Mix(node, node.Make("Softmax", {node.Plus(Scores(node, heads), mask)}), heads.value);
}

// `projected` has the queries, keys and values side by side. `past` stacks keys on values.
Values SelfAttention(ForeignNode& node, Value* projected, Value* padding, Value* past, Value* bias) {
  node.TakeOnly("do_rotary", int64_t{0});
  node.TakeOnly("rotary_embedding_dim", int64_t{0});
  node.TakeOnly("past_present_share_buffer", int64_t{0});
  const int64_t count = node.TakeCount("num_heads");
  const std::vector<int64_t> widths = node.TakeList<int64_t>("qkv_hidden_sizes");
  Require(widths.empty() || widths.size() == 3, "'qkv_hidden_sizes' must have 3 entries, not {}",
          widths.size());
  const Attribute axis = {"axis", int64_t{2}};
  const Values parts = widths.empty()
                           ? node.MakeSeveral("Split", {projected}, {axis, {"num_outputs", int64_t{3}}}, 3)
                           : node.MakeSeveral("Split", {projected, node.Integers(widths)}, {axis}, 3);
  Heads heads = {ToHeads(node, parts[0], count), ToHeads(node, parts[1], count),
                 ToHeads(node, parts[2], count)};
  if (past != nullptr) {
    heads.key = node.Join({node.Make("Gather", {past, node.Integer(0)}), heads.key}, 2);
    heads.value = node.Join({node.Make("Gather", {past, node.Integer(1)}), heads.value}, 2);
  }
  return {Attend(node, heads, padding, bias, past != nullptr ? node.SizeOf(past, 3) : node.Integer(0)),
          node.Wants(1) ? node.Join({node.Unsqueeze(heads.key, {0}), node.Unsqueeze(heads.value, {0})}, 0)
                        : nullptr};
}

Values PackedAttention(ForeignNode& node) {
  Value* projected = node.Plus(node.Make("MatMul", {node.Operand(0), node.Operand(1)}), node.Optional(2));
  return SelfAttention(node, projected, node.Optional(3), node.Optional(4), node.Optional(5));
}

Values QuantizedAttention(ForeignNode& node) {
  Value* sums =
      node.Make("MatMulInteger", {node.Operand(0), node.Operand(1), node.Optional(6), node.Optional(7)});
  Value* scale = node.Make("Mul", {node.CastTo(node.Operand(3), kF32), node.CastTo(node.Operand(4), kF32)});
  Value* product = node.Make("Mul", {node.CastTo(sums, kF32), scale});
  Value* bias = node.Operand(2);
  if (bias->type.element != kF32) product = node.Make("CastLike", {product, bias});
  return SelfAttention(node, node.Plus(product, bias), node.Optional(5), node.Optional(8), nullptr);
}

// Keys and values that come as heads were projected in an earlier run, so the bias is already in them.
Heads ProjectedHeads(ForeignNode& node, int64_t count) {
  if (node.Optional(1) == nullptr || node.Optional(2) == nullptr)
    ForeignNode::Refuse("packing keys or values into another input");
  const bool are_heads = RankOf(node.Operand(1), "the keys") == 4;
  Value* bias = node.Optional(3);
  Value* start = node.Integer(0);
  const auto heads_of = [&](size_t position) {
    Value* x = node.Operand(position);
    if (position > 0 && are_heads) return x;
    if (bias != nullptr) {
      Value* end = node.Plus(start, node.SizeOf(x, 2));
      x = node.Plus(x, node.Slice(bias, 0, std::exchange(start, end), end));
    }
    return ToHeads(node, x, count);
  };
  return {heads_of(0), heads_of(1), heads_of(2)};
}

Values MultiHeadAttention(ForeignNode& node) {
  Heads heads = ProjectedHeads(node, node.TakeCount("num_heads"));
  Value* past = node.Integer(0);
  if (node.Optional(6) != nullptr || node.Optional(7) != nullptr) {
    past = node.SizeOf(node.Operand(6), 2);
    heads.key = node.Join({node.Operand(6), heads.key}, 2);
    heads.value = node.Join({node.Operand(7), heads.value}, 2);
  }
  // Results get names of their own, which an operand cannot take.
  const auto present = [&](size_t result, Value* x) {
    return node.Wants(result) ? node.Make("Identity", {x}) : nullptr;
  };
  return {Attend(node, heads, node.Optional(4), node.Optional(5), past), present(1, heads.key),
          present(2, heads.value)};
}

// The rows of the tables that each token reads.
struct Rotation {
  Value* cos;
  Value* sin;
  int64_t width;  // Of the part of a head that turns.
  bool interleaved;
};

// `positions` are [batch, token]. The tables get an axis for the heads at `head_axis`.
Rotation LookUpRotation(ForeignNode& node, Value* cos, Value* sin, Value* positions, int64_t head_axis,
                        bool interleaved) {
  const int64_t pairs = KnownSize(cos, 1);
  if (pairs <= 0 || pairs > INT32_MAX)
    ForeignNode::Refuse("a rotary table whose width is not known before a run");
  positions = node.Unsqueeze(positions, {head_axis});
  return {node.Make("Gather", {cos, positions}), node.Make("Gather", {sin, positions}), 2 * pairs,
          interleaved};
}

Value* Rotate(ForeignNode& node, Value* whole, const Rotation& rotation) {
  const int64_t width = rotation.width;
  const int64_t depth = KnownSize(whole, 3);
  Require(depth == 0 || width <= depth, "the rotary tables turn {} values, but a head has {}", width, depth);
  Value* x = depth == width ? whole : node.Slice(whole, 3, 0, width);
  Value* a = rotation.interleaved ? node.Slice(x, 3, 0, width, 2) : node.Slice(x, 3, 0, width / 2);
  Value* b = rotation.interleaved ? node.Slice(x, 3, 1, width, 2) : node.Slice(x, 3, width / 2, width);
  const auto combine = [&](std::string_view op, Value* straight, Value* crossed) {
    Value* first = node.Make("Mul", {straight, rotation.cos});
    Value* y = node.Make(op, {first, node.Make("Mul", {crossed, rotation.sin})});
    return rotation.interleaved ? node.Unsqueeze(y, {4}) : y;
  };
  Value* turned = node.Join({combine("Sub", a, b), combine("Add", b, a)}, -1);
  if (rotation.interleaved) turned = node.Make("Reshape", {turned, node.Integers({0, 0, 0, width})});
  return depth == width ? turned : node.Join({turned, node.Slice(whole, 3, width, INT64_MAX)}, 3);
}

Values ContribRotary(ForeignNode& node) {
  node.TakeOnly("scale", 1.0F);
  node.TakeOnly("is_packed_batching", int64_t{0});
  const auto heads = node.Take<int64_t>("num_heads", 0);
  const auto width = node.Take<int64_t>("rotary_embedding_dim", 0);
  Value* x = node.Operand(0);
  const bool are_heads = RankOf(x, "the input") == 4;
  Value* positions = node.Operand(1);
  if (RankOf(positions, "the positions") < 2) {
    Value* first = node.Make("Reshape", {node.CastTo(positions, kI64), node.Integers({1, 1})});
    positions = node.Plus(first, node.Count(node.SizeOf(x, are_heads ? 2 : 1)));
  }
  const Rotation rotation = LookUpRotation(node, node.Operand(2), node.Operand(3), positions,
                                           are_heads ? 1 : 2, node.Take("interleaved", false));
  if (width != 0 && width != rotation.width)
    ForeignNode::Refuse("a table that is not half of 'rotary_embedding_dim' wide");
  if (are_heads) return {Rotate(node, x, rotation)};
  Require(width == 0 || heads > 0, "'rotary_embedding_dim' needs 'num_heads'");
  x = width != 0 ? CutIntoHeads(node, x, heads)
                 : node.Make("Reshape", {x, node.Integers({0, 0, -1, rotation.width})});
  return {JoinLastAxes(node, Rotate(node, x, rotation))};
}

// Each row of the batch has a cache of its own length, inside buffers of one size. Scalars and [batch, 1]
// columns say where things are. What depends on them alone is the same in every layer, so the passes merge
// it.
class GroupedAttention {
 public:
  explicit GroupedAttention(ForeignNode& node)
      : node_(node), head_count_(node.TakeCount("num_heads")), group_count_(node.TakeCount("kv_num_heads")) {
    Require(head_count_ % group_count_ == 0, "{} heads cannot share {} heads of keys", head_count_,
            group_count_);
    node.TakeOnly("qk_output", int64_t{0});
    node.TakeOnly("sliding_window_cache", int64_t{0});
    node.TakeOnly<std::string>("k_quant_type", "NONE");
    node.TakeOnly<std::string>("v_quant_type", "NONE");
  }

  Values Spell() {
    Heads heads = NewHeads();
    FindLengths();
    const bool interleaved = node_.Take("rotary_interleaved", false);
    Value* cos = node_.Optional(7);
    Value* sin = node_.Optional(8);
    Value* given_positions = node_.Optional(9);
    if (node_.Take("do_rotary", false)) {
      Require(cos != nullptr && sin != nullptr, "'do_rotary' needs the tables, its inputs 7 and 8");
      const Rotation rotation =
          LookUpRotation(node_, cos, sin, RotaryPositions(given_positions), 1, interleaved);
      heads.query = Rotate(node_, heads.query, rotation);
      heads.key = Rotate(node_, heads.key, rotation);
    }
    Value* rows = CacheRows();
    Value* keys = Append(node_.Optional(3), heads.key, rows);
    Value* values = Append(node_.Optional(4), heads.value, rows);
    heads = {heads.query, ForEachHead(keys), ForEachHead(values)};
    return {Mix(node_, Weights(heads), heads.value), keys, values};
  }

 private:
  Value* Make(std::string_view op, const Values& operands) { return node_.Make(op, operands); }

  Heads NewHeads() {
    Value* query = node_.Operand(0);
    if (node_.Optional(1) != nullptr || node_.Optional(2) != nullptr) {
      return {ToHeads(node_, query, head_count_), ToHeads(node_, node_.Operand(1), group_count_),
              ToHeads(node_, node_.Operand(2), group_count_)};
    }
    Value* all = ToHeads(node_, query, head_count_ + 2 * group_count_);
    const Values parts = node_.MakeSeveral(
        "Split", {all, node_.Integers({head_count_, group_count_, group_count_})}, {{"axis", int64_t{1}}}, 3);
    return {parts[0], parts[1], parts[2]};
  }

  // A prompt has no past, and may be padded on the right.
  void FindLengths() {
    batch_ = node_.SizeOf(node_.Operand(0), 0);
    new_count_ = node_.SizeOf(node_.Operand(0), 1);
    const bool has_past = node_.Optional(3) != nullptr || node_.Optional(4) != nullptr;
    past_room_ = has_past ? node_.SizeOf(node_.Operand(3), 2) : node_.Integer(0);
    if (has_past) node_.Operand(4);
    longest_ = Make("Reshape", {node_.CastTo(node_.Operand(6), kI64), node_.Integers({})});
    room_ = Make("Max", {past_room_, longest_});
    Value* last =
        Make("Reshape", {node_.CastTo(node_.Operand(5), kI64), node_.ShapeFrom({batch_, node_.Integer(1)})});
    lengths_ = node_.Plus(last, node_.Integer(1));
    is_prompt_ = Make("Equal", {new_count_, longest_});
    Value* past = Make("Where", {is_prompt_, node_.Integer(0), Make("Sub", {lengths_, new_count_})});
    // A past that cannot be, for these buffers, becomes an index out of bounds.
    Value* limit =
        node_.Plus(Make("Min", {past_room_, Make("Sub", {longest_, new_count_})}), node_.Integer(1));
    past = Make("Where", {Make("Less", {past, node_.Integer(0)}), limit, past});
    past_ = Make("Gather", {node_.Count(limit), past});
    positions_ = node_.Plus(past_, node_.Count(new_count_));
  }

  Value* RotaryPositions(Value* given) {
    if (given == nullptr) return positions_;
    Value* first = node_.Slice(node_.Slice(given, 0, 0, 1), 1, 0, 1);
    return Make("Where", {is_prompt_, node_.Plus(first, positions_), given});
  }

  // For each row of the new cache, its number among those that Append joins.
  Value* CacheRows() {
    Value* slots = node_.Count(room_);
    Value* among_new = Make("Min", {Make("Sub", {slots, past_}), new_count_});
    Value* rows = Make("Where", {Make("Less", {slots, past_}), slots, node_.Plus(among_new, past_room_)});
    Value* joined = node_.Plus(node_.Plus(past_room_, new_count_), node_.Integer(1));
    Value* groups = node_.Integer(group_count_);
    Value* starts = Make("Mul", {node_.Count(Make("Mul", {batch_, groups})), joined});
    starts = Make("Reshape", {starts, node_.ShapeFrom({batch_, groups, node_.Integer(1)})});
    return node_.Plus(starts, node_.Unsqueeze(rows, {1}));
  }

  // Joins the past, the new rows and a row of zeros, and then picks `rows`.
  Value* Append(Value* past, Value* fresh, Value* rows) {
    Value* shape =
        node_.ShapeFrom({batch_, node_.Integer(group_count_), node_.Integer(1), node_.SizeOf(fresh, 3)});
    Values parts = {fresh, Make("Expand", {node_.Like(fresh, 0), shape})};
    if (past != nullptr) parts.insert(parts.begin(), past);
    return Make("Gather", {node_.Make("Flatten", {node_.Join(parts, 2)}, {{"axis", int64_t{3}}}), rows});
  }

  // The part of a cache that is in use, repeated for each head of its group. No copy is made of that.
  Value* ForEachHead(Value* cache) {
    Value* used = node_.Slice(cache, 2, node_.Integer(0), longest_);
    if (head_count_ == group_count_) return used;
    Value* repeated =
        Make("Expand", {node_.Unsqueeze(used, {2}), node_.Integers({head_count_ / group_count_, 1, 1})});
    return Make(
        "Reshape",
        {repeated, node_.ShapeFrom({batch_, node_.Integer(head_count_), longest_, node_.SizeOf(cache, 3)})});
  }

  // [batch, 1, query, key].
  Value* SeenKeys() {
    const auto window = node_.Take<int64_t>("local_window_size", -1);
    const bool is_causal = node_.Take("causal", true);
    Require(window == -1 || (window > 0 && is_causal),
            "'local_window_size' must be -1, or positive and causal");
    Value* keys = node_.Count(longest_);
    Value* ends = node_.Unsqueeze(lengths_, {1, 2});
    if (is_causal)
      ends = Make("Min", {ends, node_.Unsqueeze(node_.Plus(positions_, node_.Integer(1)), {1, 3})});
    Value* seen = Make("Less", {keys, ends});
    if (window == -1) return seen;
    return Make("And", {seen, Make("GreaterOrEqual", {keys, Make("Sub", {ends, node_.Integer(window)})})});
  }

  Value* Weights(const Heads& heads) {
    Value* like = heads.query;
    Value* mask = Make("Where", {SeenKeys(), node_.Like(like, 0), node_.Like(like, -INFINITY)});
    mask = node_.Plus(mask, node_.Optional(10));
    Value* scores = Scores(node_, heads);
    if (const float cap = node_.Take("softcap", 0.0F); cap > 0)
      scores = node_.Scaled(Make("Tanh", {node_.Scaled(scores, 1.0 / cap)}), cap);
    scores = node_.Plus(scores, mask);
    const bool is_smooth = node_.Take<int64_t>("smooth_softmax", 0) == 1;
    if (!is_smooth && node_.Optional(11) == nullptr) return Make("Softmax", {scores});
    // A sink is one more score in each row, with no value.
    Value* sink =
        node_.Optional(11) != nullptr ? node_.Unsqueeze(node_.Operand(11), {1, 2}) : node_.Like(like, 0);
    sink = Make("Expand",
                {sink, node_.ShapeFrom({batch_, node_.Integer(head_count_), new_count_, node_.Integer(1)})});
    return node_.Slice(Make("Softmax", {node_.Join({scores, sink}, 3)}), 3, 0, -1);
  }

  ForeignNode& node_;
  int64_t head_count_;
  int64_t group_count_;

  // Scalars.
  Value* batch_ = nullptr;
  Value* new_count_ = nullptr;
  Value* past_room_ = nullptr;
  Value* room_ = nullptr;
  Value* longest_ = nullptr;
  Value* is_prompt_ = nullptr;

  // Columns.
  Value* lengths_ = nullptr;
  Value* past_ = nullptr;

  Value* positions_ = nullptr;  // [batch, new token].
};

Values GroupQueryAttention(ForeignNode& node) { return GroupedAttention(node).Spell(); }

constexpr auto kAttentionRules = std::to_array<ForeignRule>({
    {kContribDomain, "Attention", PackedAttention},
    {kContribDomain, "GroupQueryAttention", GroupQueryAttention},
    {kContribDomain, "MultiHeadAttention", MultiHeadAttention},
    {kContribDomain, "QAttention", QuantizedAttention},
    {kContribDomain, "RotaryEmbedding", ContribRotary},
});

}  // namespace

std::span<const ForeignRule> AttentionRules() { return kAttentionRules; }

}  // namespace tensorsan::onnx
