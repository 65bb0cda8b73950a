#include "formats/containers.h"

#include <algorithm>
#include <unordered_set>

#include "base/arithmetic.h"
#include "tensor/cache.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

using Kind = Container::Kind;
using enum ElementType;

std::vector<WholePort> Grouped(const std::vector<Port>& ports) {
  std::vector<WholePort> wholes;
  for (size_t i = 0; i < ports.size(); ++i) {
    const Container* container = ports[i].container.get();
    if (HoldsStructure(ports, i)) {
      ++wholes.back().count;
    } else {
      wholes.push_back({container != nullptr ? container->name : ports[i].name, container, i});
    }
  }
  return wholes;
}

std::vector<Shape> ShapesIn(const Tensor& table, int64_t element_count) {
  constexpr int64_t kColumns = SequenceTable::kColumns;
  Require(table.element() == kI64 && table.rank() == 2 && table.shape()[1] == kColumns,
          "its table must be int64[?, {}], but is {}", kColumns, Describe(table));
  std::vector<Shape> shapes;
  for (int64_t i = 0; i < table.shape()[0]; ++i) {
    const std::span<const int64_t> row = table.values<int64_t>().subspan(i * kColumns, kColumns);
    const int64_t start = row[SequenceTable::kStart], end = row[SequenceTable::kEnd];
    const int64_t rank = row[SequenceTable::kRank];
    Require(start >= 0 && start <= end && end <= element_count && rank >= 0 && rank <= kMaxRank,
            "row {} of its table has a bad start, end or rank", i);
    const std::span<const int64_t> sizes = row.subspan(SequenceTable::kSizes, rank);
    const Shape& shape = shapes.emplace_back(sizes.begin(), sizes.end());
    Require(std::ranges::all_of(sizes, [](int64_t size) { return size >= 0; }) &&
                ElementCount(shape) == end - start,
            "the sizes in row {} of its table do not fit its start and end", i);
  }
  return shapes;
}

// For a part of an empty optional. A tensor's open sizes are 1, which broadcasts, so that a run which reads
// it stops for that reason, and not for its shape.
Tensor StandIn(const Port& part) {
  Shape shape;
  const int64_t open_size = part.container->kind == Kind::kTensor ? 1 : 0;
  for (const Dim& dim : part.declared.shape.value_or(Dims()))
    shape.push_back(dim.is_constant() ? dim.constant() : open_size);
  return Tensor::Zeros(part.declared.element, shape);
}

void Complete(const Container& container, std::span<const Port> parts, std::span<Tensor> tensors) {
  const auto is_given = [](const Tensor& tensor) { return static_cast<bool>(tensor); };
  if (container.optional) {
    Tensor& flag = tensors.back();
    tensors = tensors.first(tensors.size() - 1);
    if (!flag) flag = Tensor::Scalar(std::ranges::any_of(tensors, is_given));
    const bool is_empty = flag.element() == kBool && flag.size() == 1 && flag.IntegerAt(0) == 0;
    for (size_t i = 0; is_empty && i < tensors.size(); ++i) tensors[i] = StandIn(parts[i]);
  }
  if (!std::ranges::all_of(tensors, is_given)) return;
  if (container.kind == Kind::kSequence) ShapesIn(Dense(tensors[1]), tensors[0].size());
  if (container.kind != Kind::kMap) return;
  const Tensor keys = Dense(tensors[1]);
  Require(tensors[0].size() == keys.size(), "it has {} for {}", Counted(tensors[0].size(), "value"),
          Counted(keys.size(), "key"));
  std::unordered_set<std::string> seen;
  for (int64_t i = 0; i < keys.size(); ++i) {
    const std::string key = HoldsStrings(keys) ? std::string(StringAt(keys, i)) : keys.TextAt(i);
    if (!seen.insert(key).second) Fail(ErrorKind::kInvalid, "it has the key {} twice", Quoted(key));
  }
}

}  // namespace

Tensor SequenceTable::Of(std::span<const Shape> shapes) {
  Tensor table = Tensor::Zeros(kI64, {std::ssize(shapes), kColumns});
  int64_t end = 0;
  for (size_t i = 0; i < shapes.size(); ++i) {
    Require(shapes[i].size() <= kMaxRank, "item {} has more axes than the limit of {}", i, kMaxRank);
    const std::span<int64_t> row = table.mutable_values<int64_t>().subspan(i * kColumns, kColumns);
    row[kStart] = end;
    row[kEnd] = end = CheckedAdd(end, ElementCount(shapes[i]));
    row[kRank] = std::ssize(shapes[i]);
    std::ranges::copy(shapes[i], row.begin() + kSizes);
  }
  return table;
}

std::vector<Port> PartsOf(Container container) {
  const auto whole = std::make_shared<const Container>(std::move(container));
  std::vector<Port> parts;
  const auto add = [&](std::string_view suffix, TensorType type) {
    parts.push_back({whole->name + std::string(suffix), std::move(type), {}, whole});
  };
  const Dim length = Dim::Unknown();
  switch (whole->kind) {
    case Kind::kSequence:
      add(".elements", {whole->item.element, Dims{length}});
      add(".table", {kI64, Dims{Dim::Unknown(), SequenceTable::kColumns}});
      break;
    case Kind::kMap:
      add(".values", {whole->item.element, Dims{length}});
      add(".keys", {whole->key, Dims{Dim::Unknown()}});
      break;
    case Kind::kMapForEachRow:
      add("", {whole->item.element, Dims{length, whole->columns.size()}});
      break;
    case Kind::kTensor:
      add("", whole->item);
      break;
  }
  if (whole->optional) add(".present", TensorType::Of(kBool, {}));
  return parts;
}

std::string DescribeType(const WholePort& port, const std::vector<Port>& ports) {
  if (port.container == nullptr) return Describe(ports[port.first].declared);
  const Container& container = *port.container;
  const std::string prefix = container.optional ? "optional " : "";
  if (container.kind == Kind::kTensor) return prefix + Describe(container.item);
  if (container.kind == Kind::kSequence) return prefix + "sequence of " + Describe(container.item);
  return Format("{}{} from {} to {}", prefix, container.kind == Kind::kMap ? "map" : "sequence of maps",
                container.key, container.item.element);
}

std::vector<WholePort> WholeInputs(const Model& model) {
  std::unordered_set<std::string_view> fed;
  for (const Port& output : model.outputs) {
    if (!output.feeds.empty()) fed.insert(output.feeds);
  }
  std::vector<WholePort> wholes = Grouped(model.inputs);
  // State without a first value must come from the caller.
  for (WholePort& whole : wholes)
    whole.is_state = fed.contains(whole.name) && model.inputs[whole.first].default_value;
  return wholes;
}

std::vector<WholePort> WholeOutputs(const Model& model) {
  std::vector<WholePort> wholes = Grouped(model.outputs);
  for (WholePort& whole : wholes) whole.is_state = !model.outputs[whole.first].feeds.empty();
  return wholes;
}

bool HoldsStructure(const std::vector<Port>& ports, size_t position) {
  return position > 0 && ports[position].container != nullptr &&
         ports[position].container == ports[position - 1].container;
}

std::pair<Tensor, Tensor> PackSequence(ElementType element, std::span<const Tensor> items) {
  std::vector<Shape> shapes;
  int64_t count = 0;
  for (const Tensor& item : items) {
    Expect(item.element() == element, "a sequence is packed from tensors of another type");
    shapes.push_back(item.shape());
    count = CheckedAdd(count, item.size());
  }
  Tensor elements = Tensor::Uninitialized(element, {count});
  int64_t start = 0;
  for (const Tensor& item : items) {
    if (item.size() > 0) CopyElements(item, 0, elements, start, item.size());
    start += item.size();
  }
  return {OwningStrings(std::move(elements)), SequenceTable::Of(shapes)};
}

std::vector<Tensor> UnpackSequence(const Tensor& elements, const Tensor& table) {
  const Tensor all = Dense(elements), rows = Dense(table);
  std::vector<Tensor> items;
  for (Shape& shape : ShapesIn(rows, all.size())) {
    const int64_t start = rows.IntegerAt(std::ssize(items) * SequenceTable::kColumns + SequenceTable::kStart);
    Tensor item = Tensor::Uninitialized(all.element(), std::move(shape));
    if (item.size() > 0) CopyElements(all, start, item, 0, item.size());
    items.push_back(OwningStrings(std::move(item)));
  }
  return items;
}

bool IsPresent(const WholePort& port, const std::vector<Tensor>& tensors) {
  return port.container == nullptr || !port.container->optional ||
         tensors[port.first + port.count - 1].IntegerAt(0) != 0;
}

void CompleteContainers(const Model& model, std::vector<Tensor>& inputs) {
  if (std::ranges::none_of(model.inputs, [](const Port& port) { return port.container != nullptr; })) return;
  for (const WholePort& whole : Grouped(model.inputs)) {
    if (whole.container == nullptr) continue;
    try {
      Complete(*whole.container, std::span(model.inputs).subspan(whole.first, whole.count),
               std::span(inputs).subspan(whole.first, whole.count));
    } catch (const Error& error) {
      throw error.Within(Format("input {}", Quoted(whole.name)), "docs/formats.md describes its parts");
    }
  }
}

}  // namespace tensorsan
