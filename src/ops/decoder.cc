#include "ops/families.h"
#include "ops/rules.h"
#include "ops/wide.h"

// The parts of language models that other operators cannot spell well.
namespace tensorsan {
namespace {

// TensorScatter(cache, rows, first row of each sample?).
struct TensorScatter {
  static constexpr OpInfo kInfo{.name = "TensorScatter",
                                .min_operands = 2,
                                .max_operands = 3,
                                .flow = Flow::kMove,
                                .index_operands = {2}};
  enum class Mode : uint8_t { kLinear, kCircular } mode = Mode::kLinear;
  int64_t axis = -2;

  void Describe(AttributeVisitor& attributes) {
    attributes.Choice("mode", mode, {"linear", "circular"});
    attributes("axis", axis);
  }

  TensorType Infer(Types in) const {
    RequireSameElement(in[0], in[1]);
    RequireElement(in[2], Accepts::kIntegers, "the write indices");
    RequireRank(in[1], in[0].rank(), "the update");
    const int64_t along = NormalizeAxis(axis, in[0].rank());
    if (along == 0)
      Fail(ErrorKind::kShape, "axis {} of {} is that of the batch", axis, ToString(in[0].dims()));
    Dims dims = in[0].dims();
    dims[along] = in[1].dim(along);
    RequireShape(in[1], dims, "the update");
    RequireShape(in[2], {dims[0]}, "the write indices");
    if (IsNegative(in[0].dim(along) - dims[along]))
      Fail(ErrorKind::kShape, "the update {} is longer than the cache {}", ToString(dims),
           ToString(in[0].dims()));
    return {in[0].element, in[0].shape};
  }

  void Evaluate(Tensors in, Tensor& out, FaultSink& faults) const {
    ConvertInto(in[0], out);
    if (in[1].size() == 0) return;
    const Tensor update = Convert(in[1], out.element());
    const auto [outer, rows, width] = SplitAround(update.shape(), axis);
    const int64_t room = SplitAround(out.shape(), axis).extent, batch = out.shape()[0];
    for (int64_t sample = 0; sample < batch; ++sample) {
      int64_t first = in[2] ? in[2].IntegerAt(sample) : 0;
      if (mode == Mode::kCircular) {
        first = first % room + room;
      } else if (first < 0 || first > room - rows) {
        faults.OutOfBounds({.operand = 2, .element = sample, .value = first, .extent = room - rows + 1});
        continue;
      }
      for (int64_t o = sample * (outer / batch); o < (sample + 1) * (outer / batch); ++o) {
        for (int64_t row = 0; row < rows; ++row)
          CopyElements(update, (o * rows + row) * width, out, (o * room + (first + row) % room) * width,
                       width);
      }
    }
  }
};

// GroupedMatMul(rows, matrices, each row's choices of a matrix, biases?).
struct GroupedMatMul {
  static constexpr OpInfo kInfo{
      .name = "GroupedMatMul", .min_operands = 3, .max_operands = 4, .index_operands = {2}};
  bool transposed = false;
  void Describe(AttributeVisitor& attributes) { attributes("transB", transposed); }

  TensorType Infer(Types in) const {
    RequireElement(in[0], Accepts::kFloats, "the data");
    RequireElement(in[2], Accepts::kIntegers, "the group indices");
    RequireSameElement(in[0], in[1]);
    RequireSameElement(in[0], in[3]);
    RequireRank(in[1], 3, "the weights");
    RequireRank(in[2], 2, "the group indices");
    const Dim& columns = in[1].dim(transposed ? 1 : 2);
    RequireShape(in[0], {in[2].dim(0), in[1].dim(transposed ? 2 : 1)}, "the data");
    RequireShape(in[3], {in[1].dim(0), columns}, "the bias");
    return {in[0].element, Dims{in[0].dim(0), in[2].dim(1), columns}};
  }

  double Flops(Types in, const TensorType& out) const {
    return 2 * CountOf(out) * static_cast<double>(in[0].dim(1).constant());
  }

  void Evaluate(Tensors in, Tensor& out, FaultSink& faults) const {
    if (out.size() == 0) return;
    const int64_t groups = in[1].shape()[0], depth = in[0].shape()[1], columns = out.shape()[2];
    const std::vector<int64_t> chosen = in[2].Integers();
    std::vector<std::pair<int64_t, int64_t>> work;
    for (int64_t i = 0; i < in[2].size(); ++i) {
      if (chosen[i] >= 0 && chosen[i] < groups) {
        work.emplace_back(chosen[i], i);
      } else {
        faults.OutOfBounds({.operand = 2, .element = i, .value = chosen[i], .extent = groups});
      }
    }
    std::ranges::sort(work);  // Only the chosen matrices are widened, and each once.
    const Wide x(in[0]), bias(in[3]);
    const Scratch y(out.shape()), matrix({depth, columns});
    int64_t widened = -1;
    for (const auto& [group, i] : work) {
      if (std::exchange(widened, group) != group) {
        ConvertElements(in[1].element(), in[1].data() + group * depth * columns * ByteWidth(in[1].element()),
                        ElementType::kF64, matrix.data(), depth * columns);
      }
      const double* row = x.data() + i / out.shape()[1] * depth;
      double* sums = y.data() + i * columns;
      if (transposed) MultiplyRows(row, matrix.data(), sums, 1, columns, depth);
      for (int64_t k = 0; k < depth && !transposed; ++k) {
        for (int64_t c = 0; c < columns; ++c) sums[c] += row[k] * matrix[k * columns + c];
      }
      for (int64_t c = 0; c < columns && in[3]; ++c) sums[c] += bias[group * columns + c];
    }
    y.RoundInto(out);
  }
};

// LinearAttention(queries, keys, values, state?, decay?, beta?) gives the result, the last state, and the
// state after each token.
struct LinearAttention {
  static constexpr OpInfo kInfo{
      .name = "LinearAttention", .min_operands = 3, .max_operands = 6, .max_results = 3};
  enum class Rule : uint8_t { kLinear, kGated, kDelta, kGatedDelta } rule = Rule::kGatedDelta;
  int64_t query_heads = 1;
  int64_t key_heads = 1;
  int64_t value_heads = 0;
  int64_t chunk_size = 64;  // Only a hint.
  float scale = 0;

  void Describe(AttributeVisitor& attributes) {
    attributes.Choice("update_rule", rule, {"linear", "gated", "delta", "gated_delta"});
    attributes.Required("q_num_heads", query_heads);
    attributes.Required("kv_num_heads", key_heads);
    attributes("v_num_heads", value_heads);
    attributes("chunk_size", chunk_size);
    attributes("scale", scale);
    Require(key_heads > 0 && query_heads > 0 && query_heads % key_heads == 0,
            "'q_num_heads' must be a positive multiple of 'kv_num_heads'");
    Require(value_heads == 0 || (value_heads > 0 && query_heads == key_heads && value_heads % key_heads == 0),
            "'v_num_heads' must be a multiple of 'kv_num_heads', and 'q_num_heads' must then equal that");
  }

  int64_t state_heads() const { return value_heads > 0 ? value_heads : key_heads; }
  int64_t result_heads() const { return value_heads > 0 ? value_heads : query_heads; }

  void Infer(Types in, std::span<TensorType> out) const {
    Require(!!in[4] == (rule == Rule::kGated || rule == Rule::kGatedDelta),
            "the gated rules need a decay, and the others take none");
    Require(!!in[5] == (rule == Rule::kDelta || rule == Rule::kGatedDelta),
            "the delta rules need a beta, and the others take none");
    for (const TensorType& operand : in) RequireElement(operand, Accepts::kFloats, "each operand");
    for (const size_t i : {0, 1, 2, 4, 5}) RequireRank(in[i], 3, "a sequence");
    const Dim &batch = in[0].dim(0), &length = in[0].dim(1);
    const Dim depth = FloorDiv(in[0].dim(2), query_heads), width = FloorDiv(in[2].dim(2), state_heads());
    if (depth == 0 || width == 0)
      Fail(ErrorKind::kShape, "the queries or the values are narrower than their heads are many");
    const auto require_width = [&](size_t i, const Dim& usual, const Dim& other, std::string_view role) {
      if (in[i]) RequireShape(in[i], {batch, length, Conflict(in[i].dim(2), other) ? usual : other}, role);
    };
    RequireShape(in[0], {batch, length, depth * query_heads}, "the queries");
    RequireShape(in[1], {batch, length, depth * key_heads}, "the keys");
    RequireShape(in[2], {batch, length, width * state_heads()}, "the values");
    RequireShape(in[3], {batch, state_heads(), depth, width}, "the state");
    require_width(4, state_heads(), depth * state_heads(), "the decay");
    require_width(5, state_heads(), 1, "beta");
    const ElementType state = in[3] ? in[3].element : in[0].element;
    SetResults(out, {{in[0].element, Dims{batch, length, width * result_heads()}},
                     {state, Dims{batch, state_heads(), depth, width}},
                     {state, Dims{batch, length, state_heads(), depth, width}}});
  }

  // Adds `factor` times the product of a row and the state to `sums`.
  static void AddProduct(double factor, const double* row, std::span<const double> state,
                         std::span<double> sums) {
    for (size_t i = 0; i < state.size() / sums.size(); ++i) {
      for (size_t j = 0; j < sums.size(); ++j) sums[j] += factor * row[i] * state[i * sums.size() + j];
    }
  }

  void Evaluate(Tensors in, std::span<Tensor> out) const {
    const int64_t batch = in[0].shape()[0], length = in[0].shape()[1], heads = state_heads();
    const int64_t depth = in[0].shape()[2] / query_heads, width = in[2].shape()[2] / heads;
    const int64_t readers = result_heads() / heads;
    const double factor = scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(depth));
    const Wide queries(in[0]), keys(in[1]), values(in[2]), decays(in[4]), betas(in[5]);
    const Scratch y(out[0].shape()), states({batch, heads, depth, width}),
        history(out.size() > 2 ? out[2].shape() : Shape());
    const Scratch update({width});
    std::ranges::copy(Wide(in[3]), states.begin());
    for (int64_t token = 0; token < batch * length; ++token) {
      for (int64_t h = 0; h < heads; ++h) {
        const int64_t at = token * heads + h;
        const std::span<double> state =
            states.subspan((token / length * heads + h) * depth * width, depth * width);
        const double* key = &keys[at / (heads / key_heads) * depth];
        for (int64_t i = 0; i < depth && in[4]; ++i) {
          const double kept = std::exp(decays[in[4].shape()[2] == heads ? at : at * depth + i]);
          for (double& entry : state.subspan(i * width, width)) entry *= kept;
        }
        std::copy_n(&values[at * width], width, update.begin());
        if (in[5]) AddProduct(-1, key, state, update);
        const double rate = in[5] ? betas[in[5].shape()[2] == heads ? at : token] : 1;
        for (int64_t i = 0; i < depth; ++i) {
          for (int64_t j = 0; j < width; ++j) state[i * width + j] += key[i] * rate * update[j];
        }
        if (out.size() > 2) std::ranges::copy(state, &history[at * depth * width]);
        for (int64_t r = at * readers; r < (at + 1) * readers; ++r)
          AddProduct(factor, &queries[r / (result_heads() / query_heads) * depth], state,
                     y.subspan(r * width, width));
      }
    }
    y.RoundInto(out[0]);
    if (out.size() > 1) states.RoundInto(out[1]);
    if (out.size() > 2) history.RoundInto(out[2]);
  }
};

}  // namespace

void AddDecoderOps(OpList& list) { list.Add<GroupedMatMul, LinearAttention, TensorScatter>(); }

}  // namespace tensorsan
