#include "session/input_sizes.h"

#include <algorithm>
#include <array>

#include "base/arithmetic.h"
#include "formats/containers.h"
#include "ir/text_syntax.h"
#include "ops/logic.h"
#include "tensor/convert.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

constexpr int64_t kBatch = 1;
constexpr int64_t kLength = 128;
constexpr int64_t kImageSide = 224;
constexpr int64_t kEntries = 2;  // Of a sequence or a map.
constexpr auto kOtherSizes = std::to_array<int64_t>({64, 32, 48, 16, 8, 256, 512, 1024, 4, 3, 2, 1});

// The search for sizes stops after tracing this many nodes.
constexpr int64_t kSearchBudget = 300'000;
constexpr int64_t kElementsPerNode = 256;  // Evaluating this many takes as long as tracing a node.

struct OpenSize {
  std::vector<std::pair<size_t, size_t>> places;  // Inputs, and their axes.
  std::vector<std::string> names;                 // The first is the one to show.
  int64_t value = 0;
  bool is_batch = false;
  bool is_set = false;
};

int64_t UsualSize(const Dims& dims, size_t axis) {
  if (axis == 0) return dims.size() > 1 ? kBatch : kLength;
  const bool stacks_layers =
      dims.size() == 3 && dims[0].is_constant() && dims[0] != 1 && dims[2].is_constant();
  if (stacks_layers) return kBatch;  // A recurrent state is [layers, batch, width].
  const std::span<const Dim> sample = std::span(dims).subspan(1);
  const bool is_image = dims.size() == 4 && std::ranges::count_if(sample, &Dim::is_constant) == 1 &&
                        std::ranges::any_of(sample, [](const Dim& dim) { return dim == 1 || dim == 3; });
  return is_image ? kImageSide : kLength;
}

// The type whose sizes are to be chosen. For a sequence it is that of each item.
TensorType SizableType(const Model& model, size_t input) {
  const Port& port = model.inputs[input];
  if (port.container == nullptr) return port.declared;
  if (HoldsStructure(model.inputs, input)) return {};
  const TensorType& item = port.container->item;
  return port.container->kind == Container::Kind::kMap ? TensorType::Of(item.element, {kEntries}) : item;
}

// Turns sizable types into those of the parts: an optional is there, and a sequence or a map has kEntries.
void SizeContainers(const Model& model, std::vector<TensorType>& types) {
  for (const WholePort& input : WholeInputs(model)) {
    if (input.container == nullptr) continue;
    const std::span<TensorType> parts = std::span(types).subspan(input.first, input.count);
    if (input.container->optional) parts.back() = TensorType::OfConstant(Tensor::Scalar(true));
    if (input.Is(Container::Kind::kMap)) {
      const ElementType key = input.container->key;
      parts[1] = TensorType::OfConstant(
          key == ElementType::kString
              ? MakeStrings({kEntries}, std::array<std::string_view, kEntries>{"one", "two"})
              : Convert(Tensor::Vector<int64_t>({0, 1}), key));
    } else if (input.Is(Container::Kind::kSequence)) {
      const std::optional<Shape> item = parts[0].StaticShape();
      parts[0] = item ? TensorType::Of(parts[0].element, {CheckedMultiply(kEntries, ElementCount(*item))})
                      : model.inputs[input.first].declared;
      parts[1] = item ? TensorType::OfConstant(SequenceTable::Of(std::vector(kEntries, *item)))
                      : model.inputs[input.first + 1].declared;
    }
  }
}

std::vector<OpenSize> FindOpenSizes(const Model& model) {
  std::vector<OpenSize> sizes;
  std::map<std::pair<std::string, std::vector<int64_t>>, size_t> by_spelling;
  for (size_t i = 0; i < model.inputs.size(); ++i) {
    const Port& input = model.inputs[i];
    const TensorType type = SizableType(model, i);
    if (input.default_value || !type.shape) continue;
    const Dims& dims = type.dims();
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (dims[axis].is_constant()) continue;
      std::vector<int64_t> unknowns;
      const std::string spelling = dims[axis].ToString(&unknowns);
      const auto [entry, is_new] = by_spelling.try_emplace({spelling, unknowns}, sizes.size());
      OpenSize& size = is_new ? sizes.emplace_back(OpenSize{.value = INT64_MAX}) : sizes[entry->second];
      if (is_new && dims[axis].symbol()) size.names.emplace_back(*dims[axis].symbol());
      size.names.push_back(
          Format("{}:{}", input.container != nullptr ? input.container->name : input.name, axis));
      size.places.emplace_back(i, axis);
      size.value = std::min(size.value, UsualSize(dims, axis));
      size.is_batch = size.value == kBatch;
    }
  }
  return sizes;
}

void ApplySettings(const Model& model, const SizeSettings& settings, std::vector<OpenSize>& sizes) {
  for (const auto& setting : settings) {
    const auto size = std::ranges::find_if(
        sizes, [&](const OpenSize& open) { return std::ranges::count(open.names, setting.first) > 0; });
    if (size == sizes.end()) {
      const std::string names = Join(sizes, ", ", [](const OpenSize& open) { return Quoted(open.names[0]); });
      throw Error(ErrorKind::kInvalid,
                  Format("{} has no open dimension {}", Printable(model.path), Quoted(setting.first)),
                  sizes.empty() ? "leave out --dim: no input has a size to choose" : "choose from " + names);
    }
    Require(!size->is_set || size->value == setting.second, "the dimension {} is given two sizes",
            Quoted(size->names[0]));
    size->value = setting.second;
    size->is_set = true;
  }
}

Tensor ComparedConstant(const Value& argument) {
  if (!IsInteger(argument.type.element) || argument.type.shape != Dims()) return {};
  for (const Use& use : argument.uses()) {
    if (use.user->As<Equal>() == nullptr) continue;
    const Tensor other = use.user->operand(1 - use.operand)->type.KnownValue();
    if (other.size() == 1 && other.element() == argument.type.element) return other.Reshaped({});
  }
  return {};
}

// Climbs towards sizes with which the trace gets further, until it gets to the end.
class SizeSearch {
 public:
  SizeSearch(const Model& model, Graph& graph, std::vector<OpenSize> sizes)
      : model_(model), graph_(graph), best_(std::move(sizes)), best_trace_(Trace(best_)) {}

  // If nothing fits, the usual sizes are the plainest to report.
  std::vector<OpenSize> Run() {
    const std::vector<OpenSize> usual = best_;
    for (bool improved = true; improved && !done();) {
      improved = false;
      // Later axes go first, so that a batch grows only when nothing else helps.
      for (size_t i = best_.size(); i-- > 0 && !done();) improved |= VaryOne(i);
      if (!improved) improved = VaryAll();
    }
    return best_trace_.fits ? best_ : usual;
  }

  ShapeTrace Trace(const std::vector<OpenSize>& sizes) {
    std::vector<TensorType> types;
    for (size_t i = 0; i < model_.inputs.size(); ++i) {
      const Port& input = model_.inputs[i];
      const Tensor known = input.default_value || input.container != nullptr
                               ? input.default_value
                               : ComparedConstant(*model_.graph->arguments()[i]);
      types.push_back(known ? TensorType::OfConstant(known) : SizableType(model_, i));
    }
    for (const OpenSize& size : sizes) {
      for (const auto& [input, axis] : size.places) (*types[input].shape)[axis] = size.value;
    }
    SizeContainers(model_, types);
    const ShapeTrace trace = TraceShapes(graph_, types);
    // Even a trace that stops at once has listed the live nodes.
    spent_ += static_cast<int64_t>(graph_.node_id_limit()) / 8 + trace.nodes_passed + std::ssize(types);
    spent_ += trace.large_elements_evaluated / kElementsPerNode;
    return trace;
  }

 private:
  bool done() const { return best_trace_.fits || spent_ > kSearchBudget; }

  bool Try(const std::vector<OpenSize>& sizes) {
    if (done()) return false;
    const ShapeTrace trace = Trace(sizes);
    if (!trace.fits && trace.nodes_passed <= best_trace_.nodes_passed) return false;
    // Sizes too large to check would hide the obstacle, not clear it.
    if (trace.nodes_checked < std::min(best_trace_.nodes_checked, best_trace_.nodes_passed)) return false;
    best_ = sizes;
    best_trace_ = trace;
    return true;
  }

  // A size often has to equal another, or the sum of two, as a cache's total length does.
  std::vector<int64_t> Candidates() const {
    std::vector<int64_t> candidates;
    const auto add = [&](int64_t value) {
      if (std::ranges::count(candidates, value) == 0) candidates.push_back(value);
    };
    for (const OpenSize& size : best_) {
      if (size.value > 1) add(size.value);
    }
    const std::vector<int64_t> present = candidates;
    for (const int64_t value : kOtherSizes) add(value);
    for (const int64_t a : present) {
      add(a + 1);
      for (const int64_t b : present) add(a + b);
    }
    return candidates;
  }

  bool VaryOne(size_t which) {
    if (best_[which].is_set) return false;
    bool improved = false;
    std::vector<OpenSize> sizes = best_;
    for (const int64_t value : Candidates()) {
      sizes[which].value = value;
      improved |= Try(sizes);
    }
    return improved;
  }

  bool VaryAll() {
    bool improved = false;
    std::vector<OpenSize> sizes = best_;
    for (const int64_t value : Candidates()) {
      for (OpenSize& size : sizes) size.value = size.is_set || size.is_batch ? size.value : value;
      improved |= Try(sizes);
    }
    return improved;
  }

  const Model& model_;
  Graph& graph_;
  int64_t spent_ = 0;
  std::vector<OpenSize> best_;
  ShapeTrace best_trace_;
};

}  // namespace

SizeSettings ParseSizeSettings(const std::vector<std::string>& arguments) {
  SizeSettings settings;
  for (const std::string& argument : arguments) {
    const size_t equals = argument.rfind('=');
    const auto size =
        equals == std::string::npos ? std::nullopt : ParseNumber<int32_t>(argument.substr(equals + 1));
    if (!size || *size < 0) {
      throw Error(ErrorKind::kInvalid, Format("--dim {} is not a name and a size", Quoted(argument)),
                  Format("write it as in --dim batch=4, with a size from 0 to {}", INT32_MAX));
    }
    const auto [setting, is_new] = settings.emplace(argument.substr(0, equals), *size);
    Require(is_new || setting->second == *size, "the dimension {} is given two sizes",
            Quoted(setting->first));
  }
  return settings;
}

std::vector<Port> InputsWithSizes(const Model& model, const SizeSettings& settings) {
  std::vector<OpenSize> sizes = FindOpenSizes(model);
  ApplySettings(model, settings, sizes);
  std::vector<Port> inputs = model.inputs;
  for (const OpenSize& size : sizes) {
    if (!size.is_set) continue;
    for (const auto& [input, axis] : size.places) {
      if (inputs[input].container == nullptr) (*inputs[input].declared.shape)[axis] = size.value;
    }
  }
  return inputs;
}

SizedModel ChooseInputSizes(const Model& model, const SizeSettings& settings) {
  std::vector<OpenSize> sizes = FindOpenSizes(model);
  ApplySettings(model, settings, sizes);
  SizedModel sized{model.graph->Clone()};
  SizeSearch search(model, *sized.graph, std::move(sizes));
  sizes = search.Run();
  sized.trace = search.Trace(sizes);
  for (const OpenSize& size : sizes) sized.sizes.emplace_back(size.names[0], size.value);
  return sized;
}

}  // namespace tensorsan
