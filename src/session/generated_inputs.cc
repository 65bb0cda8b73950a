#include "session/generated_inputs.h"

#include <algorithm>
#include <random>
#include <set>

#include "base/arithmetic.h"
#include "base/memory.h"
#include "ops/arithmetic.h"
#include "ops/cast.h"
#include "ops/guard.h"
#include "ops/indexing.h"
#include "ops/logic.h"
#include "tensor/convert.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

// The size of the axis that the node's index operand reads, or of the smallest that it may read.
int64_t IndexedExtent(const Node& node) {
  const TensorType& table = node.operand(0)->type;
  if (node.As<OneHot>() != nullptr) {
    const Tensor depth = node.operand(1)->type.KnownValue();
    return depth.size() == 1 ? depth.IntegerAt(0) : 1;
  }
  if (!table.shape) return 1;
  std::optional<int64_t> axis;
  if (const auto* op = node.As<Gather>()) axis = op->axis;
  if (const auto* op = node.As<GatherElements>()) axis = op->axis;
  if (const auto* op = node.As<ScatterElements>()) axis = op->axis;
  int64_t extent = INT64_MAX;
  for (int64_t i = 0; i < table.rank(); ++i) {
    if (axis && *axis != i && *axis != i - table.rank()) continue;
    extent = std::min(extent, table.dims()[i].is_constant() ? table.dims()[i].constant() : 1);
  }
  return extent;
}

bool IsZero(const Value* value) {
  return value->type.constant.size() == 1 && value->type.constant.FloatAt(0) == 0;
}

// `i < 0 ? i + size : i`, which is how JAX counts from the end.
bool WrapsNegatives(const Node& node) {
  const Node* test = node.As<Where>() != nullptr ? node.operand(0)->ProducerIf<Less>() : nullptr;
  return test != nullptr && test->operand(0) == node.operand(2) && IsZero(test->operand(1));
}

// Whether it only deals with indices that are out of range.
bool Confines(const Node& node) {
  if (node.As<Guard>() != nullptr || WrapsNegatives(node)) return true;
  if (!node.IsOneOf<Maximum, Minimum>() || node.operands().size() != 2) return false;
  return node.As<Maximum>() != nullptr ? IsZero(node.operand(1)) : node.operand(1)->type.constant.size() == 1;
}

// Follows an integer input through the graph, to the tables that it indexes.
class IndexSearch {
 public:
  explicit IndexSearch(const Value& input) {
    Reach(&input, true);
    while (!pending_.empty()) {
      const auto [value, unchanged] = pending_.back();
      pending_.pop_back();
      for (const Use& use : value->uses()) Follow(use, unchanged);
    }
  }

  // How many values, from zero up, are safe to give. Nothing if the input is not an index.
  std::optional<int64_t> Limit() const {
    // Past arithmetic, such as the addition of an offset, no value is known to be safe, and 0 is the
    // likeliest.
    if (limit_ && indexes_after_arithmetic_) return 1;
    return limit_;
  }

 private:
  void Reach(const Value* value, bool unchanged) {
    if (seen_.emplace(value, unchanged).second) pending_.emplace_back(value, unchanged);
  }

  void Follow(const Use& use, bool unchanged) {
    const Node& node = *use.user;
    if (!node.op()) return;
    if (!node.regions().empty()) return FollowIntoRegions(use, unchanged);
    const OpInfo& info = node.op().info();
    if (info.index_operands.Contains(use.operand)) {
      if (unchanged) limit_ = std::min(limit_.value_or(INT64_MAX), IndexedExtent(node));
      indexes_after_arithmetic_ |= !unchanged;
      return;
    }
    if (info.flow == Flow::kShapeOf || info.shape_operands.Contains(use.operand)) return;
    if (WrapsNegatives(node) && use.operand == 1) return;
    const bool copies =
        info.flow == Flow::kMove || info.flow == Flow::kView || node.As<Cast>() != nullptr || Confines(node);
    for (const Value* result : node.results()) {
      if (IsInteger(result->type.element)) Reach(result, unchanged && copies);
    }
  }

  void FollowIntoRegions(const Use& use, bool unchanged) {
    const Node& node = *use.user;
    for (size_t i = 0; i < node.regions().size(); ++i) {
      const size_t first = node.FirstCapture(i);
      const auto captures = node.region(i).captures();
      if (use.operand >= first && use.operand - first < captures.size())
        Reach(captures[use.operand - first], unchanged);
    }
  }

  std::vector<std::pair<const Value*, bool>> pending_;
  std::set<std::pair<const Value*, bool>> seen_;
  std::optional<int64_t> limit_;
  bool indexes_after_arithmetic_ = false;
};

template <typename Draw>
Tensor Drawn(ElementType element, const Shape& shape, Draw draw) {
  Tensor tensor = Tensor::Uninitialized(element, shape);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const auto value = draw();
    ConvertElements(kElementTypeOf<std::remove_const_t<decltype(value)>>, &value, element,
                    tensor.mutable_data() + i * ByteWidth(element), 1);
  }
  return tensor;
}

// The standard fixes the engine's numbers, but not those of its distributions.
Tensor Generate(const Value& input, std::mt19937_64& random) {
  if (input.type.constant) return input.type.constant;
  const ElementType element = input.type.element;
  const Shape shape = *input.type.StaticShape();
  if (element == ElementType::kString) {
    constexpr auto kWords = std::to_array<std::string_view>({"one", "two", "three", "four", "five"});
    RequireMemory(CheckedMultiply(ElementCount(shape), sizeof(std::string_view)));
    std::vector<std::string_view> texts(ElementCount(shape));
    for (std::string_view& text : texts) text = kWords[random() % kWords.size()];
    return MakeStrings(shape, texts);
  }
  if (IsFloat(element)) {
    // Exact in floats of 16 bits or more, and neither 0 nor 1, where logarithms and divisions go wrong.
    return Drawn(element, shape, [&] { return static_cast<double>(1 + random() % 255) / 256; });
  }
  const std::optional<int64_t> limit = IsInteger(element) ? IndexSearch(input).Limit() : std::nullopt;
  const bool pixels = IsInteger(element) && BitWidth(element) == 8 && shape.size() >= 3;
  if (!limit && !pixels) return Tensor::Filled(element, shape, 1);
  const auto capacity = static_cast<int64_t>(std::min(LargestFinite(element), 0x1p62)) + 1;
  const int64_t end = std::clamp<int64_t>(limit.value_or(capacity), 1, capacity);
  // Row 0 of a vocabulary usually means padding.
  const int64_t begin = end > 2 ? 1 : 0;
  return Drawn(element, shape, [&] { return begin + static_cast<int64_t>(random() % (end - begin)); });
}

}  // namespace

std::optional<int64_t> IndexLimit(const Value& input) { return IndexSearch(input).Limit(); }

std::vector<Tensor> GenerateInputs(const Model& model, const SizeSettings& settings) {
  const SizedModel sized = ChooseInputSizes(model, settings);
  std::vector<Tensor> inputs(model.inputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Port& port = model.inputs[i];
    if (port.default_value) continue;
    try {
      const bool is_sequence =
          port.container != nullptr && port.container->kind == Container::Kind::kSequence;
      Require(port.declared && (is_sequence ? port.container->item : port.declared).shape,
              "the model does not declare its type and rank");
      std::mt19937_64 random(i);
      inputs[i] = Generate(*sized.graph->arguments()[i], random);
    } catch (const Error& error) {
      throw error.Within(
          Format("cannot generate the input {} of {}", Quoted(port.name), Printable(model.path)),
          "give the inputs with -i NAME=FILE");
    }
  }
  return inputs;
}

}  // namespace tensorsan
