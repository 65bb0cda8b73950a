#include "ops/devices.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <set>

#include "ir/inference.h"
#include "tensor/cache.h"
#include "tensor/convert.h"

namespace tensorsan {
namespace {

void DescribeDevice(AttributeVisitor& attributes, int64_t& device) {
  attributes.Required("device", device);
  Require(device >= 0, "there is no device {}", device);
}

// Nothing for a node of the host.
std::optional<int64_t> DeviceOf(const Node* node) {
  if (node == nullptr) return std::nullopt;
  if (const auto* launch = node->As<Launch>()) return launch->device;
  if (const auto* transfer = node->As<Transfer>()) return transfer->device;
  return std::nullopt;
}

void ForEachNode(const Graph& graph, FunctionRef<void(const Node&)> visit) {
  for (const Node* node : graph.nodes()) {
    visit(*node);
    for (const auto& region : node->regions()) ForEachNode(*region, visit);
  }
}

void VerifyOneRegionOfCaptures(const Node& node) {
  Require(node.regions().size() == 1, "it has {} regions, not 1", node.regions().size());
  const Graph& region = node.region(0);
  Require(region.arguments().size() == region.capture_count() &&
              node.operands().size() == region.capture_count() &&
              std::ranges::count(node.operands(), nullptr) == 0,
          "it takes nothing but its region's captures");
  Require(region.outputs().size() == node.results().size(), "its region gives {} outputs, not {}",
          region.outputs().size(), node.results().size());
}

void VerifyDeviceLists(const Replicate& op, const Graph& region) {
  Require(op.replicas >= 1, "it needs at least one replica, not {}", op.replicas);
  Require(!op.devices.empty() && std::ssize(op.devices) % op.replicas == 0,
          "{} cannot make {} lists of one length", Counted(std::ssize(op.devices), "device"), op.replicas);
  std::set<int64_t> listed;
  for (const int64_t device : op.devices) {
    Require(device >= 0, "there is no device {}", device);
    Require(listed.insert(device).second, "device {} is listed twice", device);
  }
  ForEachNode(region, [&](const Node& inner) {
    Require(inner.As<Replicate>() == nullptr, "it holds another Replicate");
    const int64_t position = DeviceOf(&inner).value_or(0);
    Require(position < op.width(), "its region uses device {}, but each replica lists {}", position,
            Counted(op.width(), "device"));
  });
}

void VerifySplit(const Replicate& op, const Node& node) {
  std::optional<Dim> rows;
  int64_t previous = -1;
  for (const int64_t position : op.split) {
    Require(position > previous && position < std::ssize(node.operands()),
            "'split' must list positions among its {}, in order",
            Counted(std::ssize(node.operands()), "capture"));
    previous = position;
    const TensorType& type = node.operand(position)->type;
    if (!type.shape) continue;
    Require(type.rank() > 0, "capture {} is a scalar, which has no rows", position);
    Require(!rows || !Conflict(*rows, type.dim(0)), "the captures that it splits differ in their rows");
    if (!rows || type.dim(0).is_constant()) rows = type.dim(0);
  }
}

Tensor SliceRows(const Tensor& whole, int64_t first, int64_t count) {
  Shape shape = whole.shape();
  const size_t row_bytes = whole.byte_size() / shape[0];
  shape[0] = count;
  auto* data = const_cast<std::byte*>(whole.data()) + first * row_bytes;
  return Tensor::Adopt(whole.element(), std::move(shape), {std::make_shared<Tensor>(whole), data});
}

}  // namespace

void Launch::Describe(AttributeVisitor& attributes) { DescribeDevice(attributes, device); }

void Launch::InferWithRegions(Node& node) const {
  InferRegion(node, 0);
  for (size_t i = 0; i < node.results().size(); ++i) {
    const TensorType& type = node.region(0).outputs()[i]->type;
    node.result(i)->type = {type.element, type.shape, type.contents};
  }
}

void Launch::VerifyRegions(const Node& node) const {
  VerifyOneRegionOfCaptures(node);
  for (const Value* operand : node.operands()) {
    const int64_t source = DeviceOf(operand->producer()).value_or(device);
    Require(source == device, "it runs on device {}, but reads {} from device {} without a Transfer", device,
            Quoted(operand->name), source);
  }
  ForEachNode(node.region(0), [](const Node& inner) {
    Require(!inner.IsOneOf<Launch, Transfer, Replicate>(), "it holds a {}", inner.op().name());
  });
}

void Transfer::Describe(AttributeVisitor& attributes) { DescribeDevice(attributes, device); }

void Transfer::Evaluate(Tensors in, Tensor& out) const { ConvertInto(Dense(in[0]), out); }

void Replicate::Describe(AttributeVisitor& attributes) {
  attributes.Required("replicas", replicas);
  attributes.Required("devices", devices);
  attributes("split", split);
}

std::vector<int64_t> Replicate::DevicesOf(int64_t replica) const {
  const auto first = devices.begin() + replica * width();
  return {first, first + width()};
}

// In the region, the name of a batch's size stands for a replica's share of it.
void Replicate::InferWithRegions(Node& node) const {
  Graph& region = node.region(0);
  for (size_t i = 0; i < node.operands().size(); ++i) region.arguments()[i]->type = node.operand(i)->type;
  const Dim share = Dim::Unknown();
  std::optional<Dim> rows;
  for (const int64_t position : split) {
    TensorType& type = region.arguments()[position]->type;
    type = {type.element, type.shape};
    if (!type.shape || type.rank() == 0) continue;
    rows = type.dim(0);
    if (!rows->symbol()) (*type.shape)[0] = share;
  }
  InferTypes(region);
  for (size_t i = 0; i < node.results().size(); ++i) {
    TensorType& type = node.result(i)->type;
    type = {region.outputs()[i]->type.element, region.outputs()[i]->type.shape};
    if (!split.empty() && type.shape && type.rank() > 0) (*type.shape)[0] = rows.value_or(Dim::Unknown());
  }
}

void Replicate::VerifyRegions(const Node& node) const {
  VerifyOneRegionOfCaptures(node);
  VerifyDeviceLists(*this, node.region(0));
  VerifySplit(*this, node);
}

int64_t Replicate::RowsOf(const std::vector<Tensor>& operands) const {
  const auto rows = [&](int64_t position) {
    return operands[position].rank() > 0 ? operands[position].shape()[0] : 0;
  };
  const auto agrees = [&](int64_t position) { return rows(position) == rows(split[0]); };
  return !split.empty() && std::ranges::all_of(split, agrees) ? rows(split[0]) : 0;
}

std::vector<std::vector<Tensor>> Replicate::Cut(const std::vector<Tensor>& operands,
                                                const std::vector<int64_t>& shares) const {
  std::vector<std::vector<Tensor>> parts(shares.size(), operands);
  for (const int64_t position : split) {
    const Tensor whole = Dense(operands[position]);
    for (int64_t part = 0, first = 0; part < std::ssize(shares); first += shares[part++])
      parts[part][position] = SliceRows(whole, first, shares[part]);
  }
  return parts;
}

std::vector<Tensor> Replicate::Run(const std::vector<Tensor>& operands,
                                   FunctionRef<std::vector<Tensor>(std::vector<Tensor>)> run_region) const {
  const int64_t rows = RowsOf(operands);
  const int64_t busy = std::min(rows, replicas);
  if (busy < 2) return run_region(operands);
  const std::vector<int64_t> shares = ShareRows(rows, std::vector<int64_t>(busy, 1));
  std::vector<std::vector<Tensor>> parts;  // Of each result.
  for (std::vector<Tensor>& arguments : Cut(operands, shares)) {
    const std::vector<Tensor> results = run_region(std::move(arguments));
    parts.resize(results.size());
    for (size_t i = 0; i < results.size(); ++i) parts[i].push_back(results[i]);
  }
  const auto allocate = [](ElementType element, Shape shape) {
    return Tensor::Uninitialized(element, std::move(shape));
  };
  std::vector<Tensor> joined;
  for (const std::vector<Tensor>& result : parts) joined.push_back(JoinRows(result, shares, allocate));
  return joined;
}

std::vector<int64_t> ShareRows(int64_t rows, const std::vector<int64_t>& strengths) {
  int64_t strength_left = std::reduce(strengths.begin(), strengths.end());
  std::vector<int64_t> shares;
  for (const int64_t strength : strengths) {
    const int64_t others = std::ssize(strengths) - std::ssize(shares) - 1;
    const int64_t fair = rows / strength_left * strength +
                         (rows % strength_left * strength + strength_left / 2) / strength_left;
    shares.push_back(std::clamp<int64_t>(fair, 1, rows - others));
    rows -= shares.back();
    strength_left -= strength;
  }
  return shares;
}

Tensor JoinRows(const std::vector<Tensor>& parts, const std::vector<int64_t>& shares,
                FunctionRef<Tensor(ElementType, Shape)> allocate) {
  Shape shape = parts[0].shape();
  for (size_t i = 0; i < parts.size(); ++i) {
    if (!shape.empty()) shape[0] = shares[i];
    if (shape.empty() || parts[i].shape() != shape || parts[i].element() != parts[0].element()) {
      Fail(ErrorKind::kShape, "a replica gives {} for {}, which cannot be joined to the others' results",
           Describe(parts[i]), Counted(shares[i], "row"));
    }
  }
  shape[0] = std::reduce(shares.begin(), shares.end());
  Tensor whole = allocate(parts[0].element(), std::move(shape));
  int64_t position = 0;
  for (const Tensor& part : parts) {
    CopyElements(Dense(part), 0, whole, position, part.size());
    position += part.size();
  }
  return whole;
}

void AddDeviceOps(OpList& list) {
  list.Add<Launch, Transfer, Replicate>();
  for (OpDefinition& definition : std::span(list.definitions).last(3)) definition.standard = false;
}

}  // namespace tensorsan
