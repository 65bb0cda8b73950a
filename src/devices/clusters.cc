#include "devices/clusters.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "ops/devices.h"

namespace tensorsan {
namespace {

using Role = Workload::Role;
using Copies = std::unordered_map<const Value*, Value*>;

constexpr int64_t kHost = -1;

// A cluster is the nodes of one place and one stage. An edge that leaves a device always leads to a later
// stage, and the host comes first in each stage, so the order of sites is topological and there is no cycle.
struct Site {
  int64_t stage = 0;
  int64_t place = kHost;
  auto operator<=>(const Site&) const = default;
};

Provenance OriginCalled(std::string name) {
  return {std::make_shared<const Origin>(Origin{.name = std::move(name)})};
}

void Resemble(Value* value, const Value* model) {
  value->name = model->name;
  value->type = model->type;
}

std::string NameOf(const Node& node) { return node.origins.front()->name; }

// A size that is computed from others can take a whole line to spell.
std::string DescribeBriefly(TensorType type) {
  for (int64_t axis = 0; type.shape && axis < type.rank(); ++axis) {
    if (!type.dim(axis).is_constant() && !type.dim(axis).symbol()) (*type.shape)[axis] = Dim::Unknown();
  }
  return Describe(type);
}

class ClusterMaker {
 public:
  ClusterMaker(const Graph& source, const Workload& workload, const Arrangement& arrangement, Graph& target,
               DevicePlacement& record)
      : source_(source),
        workload_(workload),
        arrangement_(arrangement),
        target_(target),
        record_(record),
        sites_(source.node_id_limit()),
        tasks_(source.node_id_limit()) {}

  // The target has its arguments.
  void Make() {
    for (size_t i = 0; i < source_.arguments().size(); ++i)
      made_[source_.arguments()[i]] = target_.arguments()[i];
    for (const auto& [site, nodes] : Group()) {
      if (site.place != kHost) {
        AddLaunch(site, nodes);
        continue;
      }
      for (const Node* node : nodes)
        CopyNode(*node, target_, made_, [&](const Value* value) { return OnHost(value); });
      record_.shape_nodes += std::ssize(nodes);
    }
    Values outputs;
    for (const Value* output : source_.outputs()) outputs.push_back(OnHost(output));
    target_.SetOutputs(outputs);
  }

 private:
  bool Has(const Value* value, Role role) const {
    return value != nullptr && value->producer() != nullptr && workload_.RoleOf(*value->producer()) == role;
  }
  const Site& SiteOf(const Value* value) const { return sites_[value->producer()->id()]; }

  // By task: whether it is the last that some task on another device waits for. Its cluster ends there, or
  // that device would wait for the rest too.
  std::vector<bool> FindAwaited() const {
    const std::vector<size_t>& places = arrangement_.assignment.places;
    std::vector<bool> awaited(places.size());
    std::map<std::pair<size_t, size_t>, size_t>
        known;  // How many of the tasks a place has seen end in another.
    for (size_t task = 0; task < places.size(); ++task) {
      std::vector<Task::Input> inputs = workload_.tasks[task].inputs;
      std::ranges::sort(inputs, std::greater(), &Task::Input::task);
      for (const Task::Input& input : inputs) {
        size_t& ended = known[{places[task], places[input.task]}];
        if (places[task] == places[input.task] || input.task < ended) continue;
        awaited[input.task] = true;
        ended = input.task + 1;
      }
    }
    return awaited;
  }

  std::map<Site, std::vector<const Node*>> Group() {
    const std::vector<bool> awaited = FindAwaited();
    std::vector<int64_t> open_stages(arrangement_.assignment.loads.size());  // The first of each place.
    std::map<Site, std::vector<const Node*>> groups;
    size_t task = 0;
    for (const Node* node : source_.nodes()) {
      const Role role = workload_.RoleOf(*node);
      if (role != Role::kTask && role != Role::kShape) continue;
      Site& site = sites_[node->id()];
      if (role == Role::kTask) {
        const size_t place = arrangement_.assignment.places[task];
        site = {open_stages[place], static_cast<int64_t>(place)};
      }
      for (const Value* operand : node->operands()) {
        if (!Has(operand, Role::kTask) && !Has(operand, Role::kShape)) continue;
        const Site& source = SiteOf(operand);
        const bool leaves_a_device = source.place != kHost && source.place != site.place;
        site.stage = std::max(site.stage, source.stage + (leaves_a_device ? 1 : 0));
      }
      groups[site].push_back(node);
      if (role != Role::kTask) continue;
      if (awaited[task]) open_stages[site.place] = site.stage + 1;
      tasks_[node->id()] = task++;
    }
    return groups;
  }

  static void CopyNode(const Node& node, Graph& graph, Copies& copies,
                       FunctionRef<Value*(const Value*)> find) {
    Values operands;
    for (const Value* operand : node.operands())
      operands.push_back(operand != nullptr ? find(operand) : nullptr);
    const Node* copy = graph.InsertCopy(nullptr, node, operands);
    for (size_t i = 0; i < node.results().size(); ++i) copies[node.result(i)] = copy->result(i);
  }

  // Only a weight can be missing. It is copied to where it is read, since a plan packs only its own
  // constants.
  static Value* WithWeights(const Value* value, Graph& graph, Copies& copies) {
    if (!copies.contains(value)) {
      CopyNode(*value->producer(), graph, copies,
               [&](const Value* operand) { return WithWeights(operand, graph, copies); });
    }
    return copies.at(value);
  }

  // The host reads any value where it lies.
  Value* OnHost(const Value* value) { return WithWeights(value, target_, made_); }

  // With one replica there is no list to look a place up in.
  int64_t DeviceAt(int64_t place) const {
    return arrangement_.replicas.size() == 1 ? arrangement_.replicas[0][place] : place;
  }

  Value* Fetch(const Value* value, int64_t place) {
    if (!Has(value, Role::kTask) || SiteOf(value).place == place) return made_.at(value);
    Value*& copy = transferred_[{value, place}];
    if (copy != nullptr) return copy;
    Node* transfer = target_.Insert(nullptr, Transfer{DeviceAt(place)}, {made_.at(value)}, 1);
    transfer->origins = value->producer()->origins;
    copy = transfer->result();
    Resemble(copy, value);
    record_.copies.push_back({value->name.empty() ? NameOf(*value->producer()) : value->name,
                              DescribeBriefly(value->type), static_cast<size_t>(SiteOf(value).place),
                              static_cast<size_t>(place)});
    return copy;
  }

  bool IsReadOutside(const Value* value) const {
    return std::ranges::any_of(value->uses(), [&](const Use& use) {
      return !use.user->op() ||
             (workload_.RoleOf(*use.user) != Role::kDead && sites_[use.user->id()] != SiteOf(value));
    });
  }

  void AddLaunch(const Site& site, const std::vector<const Node*>& nodes) {
    auto region = std::make_unique<Graph>();
    Copies inner;
    Values operands;
    const auto find = [&](const Value* value) {
      if (!inner.contains(value) && !Has(value, Role::kWeight)) {
        operands.push_back(Fetch(value, site.place));
        inner[value] = region->AddCapture(value->name, value->type);
      }
      return WithWeights(value, *region, inner);
    };
    Values leaving;
    Values outputs;
    for (const Node* node : nodes) {
      CopyNode(*node, *region, inner, find);
      std::ranges::copy_if(node->results(), std::back_inserter(leaving),
                           [&](const Value* result) { return IsReadOutside(result); });
    }
    for (const Value* value : leaving) outputs.push_back(inner.at(value));
    region->SetOutputs(outputs);

    Regions regions;
    regions.push_back(std::move(region));
    Node* launch =
        target_.Insert(nullptr, Launch{DeviceAt(site.place)}, operands, leaving.size(), std::move(regions));
    launch->origins = OriginCalled(Format("cluster {}", record_.clusters.size()));
    for (size_t i = 0; i < leaving.size(); ++i) Resemble(made_[leaving[i]] = launch->result(i), leaving[i]);

    const std::vector<DeviceVerdict>& verdicts =
        arrangement_.assignment.verdicts[tasks_[nodes.front()->id()]];
    record_.clusters.push_back({static_cast<size_t>(site.place), std::ssize(nodes), NameOf(*nodes.front()),
                                NameOf(*nodes.back()),
                                verdicts.size() > 1 ? verdicts : std::vector<DeviceVerdict>()});
  }

  const Graph& source_;
  const Workload& workload_;
  const Arrangement& arrangement_;
  Graph& target_;
  DevicePlacement& record_;
  std::vector<Site> sites_;    // By node id.
  std::vector<size_t> tasks_;  // Likewise.
  Copies made_;                // In the target itself.
  std::map<std::pair<const Value*, int64_t>, Value*> transferred_;
};

}  // namespace

std::unique_ptr<Graph> FormClusters(const Graph& graph, const Workload& workload,
                                    const Arrangement& arrangement, const std::vector<bool>& batched,
                                    DevicePlacement& record) {
  auto placed = std::make_unique<Graph>();
  for (const Value* argument : graph.arguments()) placed->AddArgument(argument->name, argument->type);
  if (arrangement.replicas.size() == 1 || graph.outputs().empty()) {
    ClusterMaker(graph, workload, arrangement, *placed, record).Make();
    return placed;
  }

  Regions regions;
  Graph& region = *regions.emplace_back(std::make_unique<Graph>());
  for (const Value* argument : graph.arguments()) region.AddCapture(argument->name, argument->type);
  ClusterMaker(graph, workload, arrangement, region, record).Make();

  Replicate op{.replicas = std::ssize(arrangement.replicas)};
  for (const std::vector<int64_t>& list : arrangement.replicas)
    std::ranges::copy(list, std::back_inserter(op.devices));
  for (int64_t i = 0; arrangement.splits_batch && i < std::ssize(batched); ++i) {
    if (!batched[i]) continue;
    op.split.push_back(i);
    record.split_inputs.push_back(graph.arguments()[i]->name);
  }
  Node* replicate =
      placed->Insert(nullptr, op, placed->arguments(), graph.outputs().size(), std::move(regions));
  replicate->origins = OriginCalled("replicas");
  for (size_t i = 0; i < graph.outputs().size(); ++i) Resemble(replicate->result(i), graph.outputs()[i]);
  placed->SetOutputs(replicate->results());
  return placed;
}

}  // namespace tensorsan
