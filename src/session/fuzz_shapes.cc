#include "session/fuzz_shapes.h"

#include <array>
#include <map>

#include "ops/cast.h"
#include "ops/indexing.h"
#include "ops/slicing.h"
#include "ops/views.h"

namespace tensorsan {
namespace {

constexpr auto kShortSizes = std::to_array<int64_t>({0, 1, 1, 2, 2, 3, 5, 7, 17, 33});
constexpr auto kLongSizes =
    std::to_array<int64_t>({65, 129, 257, 513, 1025, 2049, 4097, 8193});  // Past a table.

// A case may cost this much, or a few times what the sample does.
constexpr double kMostFlops = 4e9;
constexpr double kMostElements = 1 << 23;
constexpr double kTimesTheSample = 4;
constexpr int kDraws = 8;

double Elements(const Shape& shape) {
  double count = 1;
  for (const int64_t size : shape) count *= static_cast<double>(size);
  return count;
}

const Node* FindNode(const Graph& graph, const Origin& origin) {
  for (const Node* node : graph.nodes()) {
    if (!node->origins.empty() && node->origins[0]->name == origin.name && node->origins[0]->op == origin.op)
      return node;
    for (const auto& region : node->regions()) {
      if (const Node* found = FindNode(*region, origin)) return found;
    }
  }
  return nullptr;
}

// Whether it is the first rows of a stored table, such as that of the positions, or is looked up by them.
bool IsCutFromTable(const Value* value) {
  bool sliced = false;
  while (value != nullptr && value->producer() != nullptr) {
    const Node& node = *value->producer();
    if (value->type.constant) return sliced;
    const Flow flow = node.op().info().flow;
    if (flow != Flow::kMove && flow != Flow::kView && node.As<Cast>() == nullptr) return false;
    sliced |= node.As<Slice>() != nullptr;
    value = node.operand(node.As<Gather>() != nullptr && !sliced && node.operand(0)->type.constant ? 1 : 0);
  }
  return false;
}

bool HasBakedTarget(const Node& reshape) {
  const Tensor target = reshape.operand(1)->type.KnownValue();
  return target && std::ranges::count(target.Integers(), -1) == 0;
}

}  // namespace

ShapeSpace::ShapeSpace(const Model& model, const std::vector<Tensor>& sample, const SizeSettings& fixed)
    : model_(model), sample_(sample) {
  // Sizes of one name vary together. So do unnamed ones that are on the same axis, and equal in the sample.
  std::map<std::pair<std::string, int64_t>, size_t> groups;
  for (size_t input = 0; input < sample.size(); ++input) {
    const Port& port = model.inputs[input];
    if (!sample[input] || !port.declared.shape) continue;
    // The parts of a sequence or a map must keep fitting each other.
    if (port.container != nullptr && port.container->kind != Container::Kind::kTensor) continue;
    for (size_t axis = 0; axis < port.declared.dims().size(); ++axis) {
      const Dim& dim = port.declared.dims()[axis];
      if (dim.is_constant()) continue;
      const int64_t size = sample[input].shape()[axis];
      const std::string place = Format("{}:{}", port.name, axis);
      const std::string name(dim.symbol().value_or(place));
      const auto [group, is_new] =
          groups.try_emplace({dim.symbol() ? "=" + name : std::to_string(axis), size}, open_.size());
      if (is_new) {
        open_.push_back({name});
        usual_.push_back(size);
      }
      open_[group->second].places.emplace_back(input, axis);
      for (const std::string& spelling : {name, place}) {
        const auto setting = fixed.find(spelling);
        if (setting == fixed.end()) continue;
        open_[group->second].fixed = true;
        usual_[group->second] = setting->second;
      }
    }
  }
  const Cost cost = CostOf(usual_);
  limit_ = {std::max(kMostFlops, kTimesTheSample * cost.flops),
            std::max(kMostElements, kTimesTheSample * cost.elements)};
}

Shape ShapeSpace::ShapeFor(size_t input, const Sizes& sizes) const {
  Shape shape = sample_[input].shape();
  for (size_t i = 0; i < open_.size(); ++i) {
    for (const auto& [owner, axis] : open_[i].places) {
      if (owner == input) shape[axis] = sizes[i];
    }
  }
  return shape;
}

ShapeSpace::Cost ShapeSpace::CostOf(const Sizes& sizes) const {
  Cost cost;
  std::vector<TensorType> types;
  for (size_t i = 0; i < sample_.size(); ++i) {
    const Tensor& given = sample_[i] ? sample_[i] : model_.inputs[i].default_value;
    const Shape shape = sample_[i] ? ShapeFor(i, sizes) : given.shape();
    const bool is_mode = !sample_[i] || (given.rank() == 0 && !IsFloat(given.element()));
    types.push_back(is_mode ? TensorType::OfConstant(given) : TensorType::Of(given.element(), shape));
    if (sample_[i]) cost.elements = std::max(cost.elements, Elements(shape));
  }
  const std::unique_ptr<Graph> graph = model_.graph->Clone();
  cost.flops = TraceShapes(*graph, types).flops;
  for (const Node* node : graph->nodes()) {
    for (const Value* result : node->results()) {
      const std::optional<Shape> shape = result->type.StaticShape();
      if (shape && !result->type.constant) cost.elements = std::max(cost.elements, Elements(*shape));
    }
  }
  return cost;
}

bool ShapeSpace::IsAffordable(const Sizes& sizes) const {
  const Cost cost = CostOf(sizes);
  return cost.flops <= limit_.flops && cost.elements <= limit_.elements;
}

Sizes ShapeSpace::Draw(FuzzRandom& random) {
  std::vector<size_t> free;
  for (size_t i = 0; i < open_.size(); ++i) {
    if (!open_[i].fixed) free.push_back(i);
  }
  const auto awkward = [&](int64_t usual) {
    const int64_t kind = random.Below(8);
    if (kind < 4) return random.Among(kShortSizes);
    if (kind < 6) return random.Among(kLongSizes);
    return random.Among(std::array{usual + 1, std::max<int64_t>(usual - 1, 1), usual * 2, (usual + 1) / 2});
  };
  for (int draw = 0; draw < kDraws && !free.empty(); ++draw) {
    Sizes sizes = usual_;
    const size_t chosen = random.Among(free);
    sizes[chosen] = awkward(usual_[chosen]);
    const int64_t company = random.Below(4);
    for (const size_t other : free) {
      if (other == chosen) continue;
      // Sizes that are equal in the sample may have to be, whatever their names.
      if (company == 0 && usual_[other] == usual_[chosen]) sizes[other] = sizes[chosen];
      if (company == 1 && random.OneIn(2)) sizes[other] = awkward(usual_[other]);
    }
    if (refused_.contains(sizes)) continue;
    if (IsAffordable(sizes)) return sizes;
    Refuse(sizes);
  }
  return usual_;
}

bool ShapeSpace::IsMisfit(const Sizes& sizes, const Outcome& outcome) const {
  const auto stop =
      std::ranges::find_if(outcome.findings, [](const Finding& finding) { return StopsRun(finding.kind); });
  if (sizes == usual_ || stop == outcome.findings.end()) return false;
  if (std::ranges::count(sizes, 0) > 0) return true;
  bool shrank = false;
  bool only_batch = true;
  for (size_t i = 0; i < sizes.size(); ++i) {
    shrank |= sizes[i] < usual_[i];
    only_batch &= sizes[i] == usual_[i] || std::ranges::all_of(open_[i].places, [&](const auto& place) {
                    return place.second == 0 && sample_[place.first].rank() > 1;
                  });
  }
  if (stop->kind != FindingKind::kShape) return shrank;
  // A run that reaches its end can still contradict a declared shape.
  if (!outcome.outputs.empty()) return false;
  const Node* node = FindNode(*model_.graph, stop->origin);
  if (node == nullptr) return true;
  if (node->As<Reshape>() != nullptr) return !only_batch && !HasBakedTarget(*node);
  return shrank || std::ranges::none_of(node->operands(), IsCutFromTable);
}

std::string ShapeSpace::Describe(const Sizes& sizes) const {
  std::vector<std::string> parts;
  for (size_t i = 0; i < open_.size(); ++i)
    parts.push_back(Format("{}={}", Printable(open_[i].name), sizes[i]));
  return Join(parts);
}

}  // namespace tensorsan
