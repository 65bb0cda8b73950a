#include "compile/kernel_choice.h"
#include "kernels/attention.h"
#include "ops/arithmetic.h"
#include "ops/logic.h"
#include "ops/matmul.h"
#include "ops/movement.h"

// Reads back the regions that the fuse-attention pass makes.
namespace tensorsan {
namespace {

// One of the step's operands, seen through transposes and scalar factors.
struct Matrices {
  size_t operand = 0;
  Shape shape;
  std::optional<Layout> layout;  // Absent if a transpose cuts through a run.
  float scale = 1;

  void Permute(const std::vector<int64_t>& order) {
    if (layout) layout = layout->Transposed(shape, order);
    const Shape before = shape;
    for (size_t i = 0; i < order.size(); ++i) shape[i] = before[order[i]];
  }
};

// Of a Mul or a Div with a scalar constant: the other operand, and the factor.
std::pair<const Part::Operand*, float> Unscaled(const Part& part) {
  const size_t scalar =
      part.node->As<Div>() != nullptr || part.node->operand(1)->type.constant.size() == 1 ? 1 : 0;
  const float value = part.Known(scalar).values<float>()[0];
  return {&part.operands[1 - scalar], part.node->As<Div>() != nullptr ? 1 / value : value};
}

// The parts of the pattern, from its end backward.
struct Pattern {
  explicit Pattern(std::span<const Part> parts) {
    const auto before = [&](const Part* part, size_t operand) {
      return &parts[part->operands[operand].index];
    };
    mixing = &parts.back();
    if (mixing->node->As<Transpose>() != nullptr) mixing = before(mixing, 0);
    softmax = before(mixing, 0);
    if (softmax->node->As<Where>() != nullptr) {
      nan_weight = softmax->Known(1).values<float>()[0];
      softmax = before(softmax, 2);
    }
    scoring = before(softmax, 0);
    if (scoring->node->As<Add>() != nullptr) {
      const size_t inner = scoring->operands[0].from_part ? 0 : 1;
      mask = &scoring->operands[1 - inner];
      scoring = before(scoring, inner);
    }
    if (scoring->node->IsOneOf<Mul, Div>()) {
      const auto [source, factor] = Unscaled(*scoring);
      score_scale = factor;
      scoring = &parts[source->index];
    }
  }

  const Part* mixing;
  const Part* softmax;
  const Part* scoring;
  const Part::Operand* mask = nullptr;
  std::optional<float> nan_weight;
  float score_scale = 1;
};

class AttentionChooser {
 public:
  // Unless `in_place`, the operands are made dense first.
  AttentionChooser(std::span<const Part> parts, const Pattern& pattern, bool in_place)
      : parts_(parts), pattern_(pattern), in_place_(in_place), result_(pattern.mixing->ResultShape()) {}

  std::optional<KernelChoice> Choose(kernels::Isa isa) {
    const Matrices query = Trace(pattern_.scoring->operands[0]);
    const Matrices key = RightOperand(*pattern_.scoring);
    const Matrices value = RightOperand(*pattern_.mixing);
    kernels::AttentionShape shape = {.queries = result_[result_.size() - 2],
                                     .keys = key.shape.back(),
                                     .depth = query.shape.back(),
                                     .value_depth = result_.back(),
                                     .query_scale = query.scale * key.scale,
                                     .score_scale = pattern_.score_scale,
                                     .nan_weight = pattern_.nan_weight};
    heads_ = shape.heads = HeadsOf(key);
    KernelChoice choice;
    const auto read = [&](const Matrices& matrices, int64_t rows, int64_t columns,
                          kernels::Extents& strides) {
      choice.inputs.push_back(in_place_ ? KernelChoice::Input(InPlace{matrices.operand}) : matrices.operand);
      return FindStrides(matrices, rows, columns, strides);
    };
    const bool fits = read(query, shape.queries, shape.depth, shape.query_strides) &&
                      read(key, shape.depth, shape.keys, shape.key_strides) &&
                      read(value, shape.keys, shape.value_depth, shape.value_strides) &&
                      (pattern_.mask == nullptr ||
                       read(Trace(*pattern_.mask), shape.queries, shape.keys, shape.mask_strides)) &&
                      FindStrides(Output(), shape.queries, shape.value_depth, shape.output_strides);
    if (fits) choice.kernel = MakeAttention(isa, shape);
    if (choice.kernel == nullptr) return std::nullopt;
    return choice;
  }

 private:
  Matrices Trace(const Part::Operand& operand) const {
    const Shape shape = *operand.type.StaticShape();
    if (!operand.from_part) {
      return {operand.index, shape,
              in_place_ && operand.layout ? *operand.layout : Layout::Dense(ElementCount(shape))};
    }
    const Part& part = parts_[operand.index];
    const auto* transpose = part.node->As<Transpose>();
    const auto [source, factor] =
        transpose != nullptr ? std::pair(part.operands.data(), 1.0F) : Unscaled(part);
    Matrices matrices = Trace(*source);
    matrices.scale *= factor;
    if (transpose != nullptr) matrices.Permute(transpose->Resolve(std::ssize(shape)));
    return matrices;
  }

  Matrices RightOperand(const Part& product) const {
    Matrices matrices = Trace(product.operands[1]);
    if (!product.node->As<MatMul>()->transpose_b) return matrices;
    std::vector<int64_t> order;
    while (order.size() < matrices.shape.size()) order.push_back(std::ssize(order));
    std::iter_swap(order.end() - 2, order.end() - 1);
    matrices.Permute(order);
    return matrices;
  }

  Matrices Output() const {
    std::vector<int64_t> strides = Strides(parts_.back().ResultShape());
    if (const auto* op = parts_.back().node->As<Transpose>()) {
      const std::vector<int64_t> stored = strides;
      const std::vector<int64_t> order = op->Resolve(std::ssize(strides));
      for (size_t i = 0; i < order.size(); ++i) strides[order[i]] = stored[i];
    }
    return {0, result_, Layout::Strided(result_, strides)};
  }

  std::optional<Layout> AtAllHeads(const Matrices& matrices, int64_t rows, int64_t columns) const {
    Shape target(result_.begin(), result_.end() - 2);
    target.insert(target.end(), {rows, columns});
    return matrices.layout ? matrices.layout->Expanded(matrices.shape, target) : std::nullopt;
  }

  // Where a group of heads shares its keys, their axis counts as two: the groups, and the heads in each.
  Shape HeadsOf(const Matrices& key) const {
    Shape plain(result_.begin(), result_.end() - 2);
    const std::optional<Layout> layout = AtAllHeads(key, key.shape[key.shape.size() - 2], key.shape.back());
    const auto axes = layout ? layout->RunsByAxis(plain) : std::nullopt;
    if (!axes) return plain;
    Shape heads;
    for (const Layout::Runs& axis : *axes) {
      for (const Layout::Run& run : axis) heads.push_back(run.extent);
    }
    return heads;
  }

  bool FindStrides(const Matrices& matrices, int64_t rows, int64_t columns, kernels::Extents& strides) const {
    Shape shape = heads_;
    shape.insert(shape.end(), {rows, columns});
    const std::optional<Layout> layout = AtAllHeads(matrices, rows, columns);
    if (const auto found = layout ? layout->StridesFor(shape) : std::nullopt) strides = *found;
    return !strides.empty();
  }

  std::span<const Part> parts_;
  const Pattern& pattern_;
  bool in_place_;
  Shape result_;
  Shape heads_;
};

}  // namespace

std::optional<KernelChoice> ChooseAttention(std::span<const Part> parts, kernels::Isa isa) {
  const Pattern pattern(parts);
  const Part& scoring = *pattern.scoring;
  if (pattern.softmax->ResultShape() != scoring.ResultShape() || IsEmpty(scoring.operands[1].type))
    return std::nullopt;
  if (auto choice = AttentionChooser(parts, pattern, true).Choose(isa)) return choice;
  return AttentionChooser(parts, pattern, false).Choose(isa);
}

}  // namespace tensorsan
