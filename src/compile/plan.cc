#include "compile/plan.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <unordered_map>

#include "base/arithmetic.h"
#include "base/fork.h"
#include "compile/binder.h"
#include "compile/sizes.h"
#include "compile/twins.h"
#include "ops/evaluator.h"
#include "ops/interpreter.h"
#include "runtime/memory_allowance.h"
#include "runtime/step_timer.h"
#include "tensor/cache.h"

namespace tensorsan {
namespace {

constexpr size_t kSchedulesKept = 64;

bool IsConstant(const Value* value) { return value->ProducerIf<Constant>() != nullptr; }

bool HasControlFlow(const Node& node) { return !node.regions().empty() && node.As<Fused>() == nullptr; }

// A few numbers, such as the target of an Expand, can ask for any amount of memory. A result that is sized by
// a whole tensor, such as NonZero's, is in proportion to it, and finding its size would repeat the work.
void AdmitResults(const Node& node, const std::vector<Tensor>& operands) {
  const MemoryAllowance* allowance = MemoryAllowance::OfThisThread();
  const OpInfo& info = node.op().info();
  if (allowance == nullptr || info.flow == Flow::kView) return;
  std::vector<TensorType> types;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (info.shape_operands.Contains(i) && operands[i].size() > kMaxContents) return;
    types.push_back(TensorType::OfConstant(operands[i]));
  }
  try {
    int64_t bytes = 0;
    for (const TensorType& type : InferStatic(node.op(), types, node.results().size()))
      bytes = CheckedAdd(bytes, CheckedMultiply(ElementCount(*type.StaticShape()), ByteWidth(type.element)));
    allowance->Admit(bytes);
  } catch (const Error& error) {
    throw error.Within(Describe(node));
  }
}

// Finds what enters and leaves a stretch of nodes, and what steers its shapes.
Stage MakeStage(std::vector<const Node*> nodes, const Values& given_sizes) {
  Stage stage{.nodes = std::move(nodes)};
  const std::unordered_set<const Node*> members(stage.nodes.begin(), stage.nodes.end());
  std::unordered_set<const Value*> entered;
  for (const Node* node : stage.nodes) {
    for (Value* operand : node->operands()) {
      if (operand == nullptr || IsConstant(operand) || members.contains(operand->producer())) continue;
      if (entered.insert(operand).second) stage.arguments.push_back(operand);
    }
    for (Value* result : node->results()) {
      const auto is_outside = [&](const Use& use) { return !members.contains(use.user); };
      if (std::ranges::any_of(result->uses(), is_outside)) stage.results.push_back(result);
    }
  }
  // These are known when binding, as they would be if the stretch had read them from a shape itself.
  stage.steering.insert(given_sizes.begin(), given_sizes.end());
  for (auto node = stage.nodes.rbegin(); node != stage.nodes.rend(); ++node) {
    const OpInfo& info = (*node)->op().info();
    const auto steers = [&](const Value* value) { return stage.steering.contains(value); };
    const bool passes_on = info.flow != Flow::kShapeOf && std::ranges::any_of((*node)->results(), steers);
    for (size_t i = 0; i < (*node)->operands().size(); ++i) {
      if (passes_on || info.shape_operands.Contains(i)) stage.steering.insert((*node)->operand(i));
    }
  }
  stage.twin_sets = FindTwins(stage.nodes);
  return stage;
}

}  // namespace

class Plan::Piece {
 public:
  virtual ~Piece() = default;
  virtual const Values& arguments() const = 0;
  virtual const Values& results() const = 0;
  virtual std::vector<Tensor> Run(const std::vector<Tensor>& arguments, RunContext& context) = 0;
};

class Plan::Stretch final : public Piece {
 public:
  Stretch(std::vector<const Node*> nodes, const Values& given_sizes, Target& target)
      : stage_(MakeStage(std::move(nodes), given_sizes)), target_(target) {}

  const Values& arguments() const override { return stage_.arguments; }
  const Values& results() const override { return stage_.results; }

  std::vector<Tensor> Run(const std::vector<Tensor>& arguments, RunContext& context) override {
    return ScheduleFor(arguments, context)->Run(arguments, context);
  }

 private:
  struct Expectation {
    ElementType element;
    Shape shape;
    Tensor contents;  // Only of an argument that steers shapes.
    std::pair<int64_t, int64_t> room;

    static std::pair<int64_t, int64_t> RoomOf(const Tensor& tensor) {
      const CacheBuffer* cache = tensor.cache();
      return cache != nullptr ? std::pair(cache->axis(), cache->capacity()) : std::pair<int64_t, int64_t>();
    }

    bool IsMetBy(const Tensor& tensor) const {
      return tensor.element() == element && tensor.shape() == shape && RoomOf(tensor) == room &&
             (!contents || contents.data() == tensor.data() || Identical(contents, Dense(tensor)));
    }
  };

  struct Binding {
    std::vector<Expectation> expectations;
    bool grows_caches;
    std::shared_ptr<const Schedule> schedule;
  };

  std::shared_ptr<const Schedule> ScheduleFor(const std::vector<Tensor>& arguments, RunContext& context) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find_if(bindings_, [&](const Binding& binding) {
      return binding.grows_caches == context.grow_caches &&
             std::ranges::equal(binding.expectations, arguments, &Expectation::IsMetBy);
    });
    if (found != bindings_.end()) {
      bindings_.splice(bindings_.begin(), bindings_, found);
      return found->schedule;
    }
    Binding binding{.grows_caches = context.grow_caches,
                    .schedule = std::make_shared<Schedule>(
                        Bind(stage_, arguments, target_, context, context.grow_caches))};
    for (size_t i = 0; i < arguments.size(); ++i) {
      const bool steers = stage_.steering.contains(stage_.arguments[i]);
      binding.expectations.push_back({arguments[i].element(), arguments[i].shape(),
                                      steers ? Dense(arguments[i]) : Tensor(),
                                      Expectation::RoomOf(arguments[i])});
    }
    if (bindings_.size() == kSchedulesKept) bindings_.pop_back();
    return bindings_.emplace_front(std::move(binding)).schedule;
  }

  Stage stage_;
  Target& target_;
  ForkSafeMutex mutex_;
  std::list<Binding> bindings_;  // The latest first.
};

class Plan::Cut final : public Piece {
 public:
  Cut(const Node& node, Target& target, FunctionRef<bool(const Value*)> is_shape_derived) : node_(node) {
    for (size_t i = 0; i < node.regions().size(); ++i) {
      const Graph& region = node.region(i);
      std::vector<bool> derived(region.arguments().size() - region.capture_count());
      for (size_t k = 0; k < region.capture_count(); ++k) {
        derived.push_back(is_shape_derived(node.operand(node.FirstCapture(i) + k)));
      }
      regions_.push_back(std::make_unique<Plan>(region, target, derived));
    }
  }

  const Values& arguments() const override { return node_.operands(); }
  const Values& results() const override { return node_.results(); }

  std::vector<Tensor> Run(const std::vector<Tensor>& arguments, RunContext& context) override {
    Machine machine{{}, *this, context};
    return RunNode(machine, node_, arguments);
  }

 private:
  struct Machine : TensorMachine {
    const Cut& cut;
    RunContext& context;

    std::vector<Tensor> RunOp(const Node& node, const std::vector<Tensor>& operands) const {
      std::vector<Tensor> results;
      RunTimed(context, node, "reference", 0, 0, [&] {
        const std::vector<Tensor> dense = Dense(operands);
        AdmitResults(node, dense);
        results = EvaluateNode(node, dense);
      });
      context.alarms.Listen(&node);
      return results;
    }
    static Tensor Stack(const Node& loop, size_t result, const std::vector<Tensor>& rows) {
      if (const auto* allowance = MemoryAllowance::OfThisThread(); allowance != nullptr && !rows.empty())
        allowance->Admit(rows.size() * rows[0].byte_size());
      return StackRows(loop, result, Dense(rows));
    }
    std::vector<Tensor> RunRegion(const Node& /*node*/, size_t region,
                                  const std::vector<Tensor>& arguments) const {
      return cut.regions_[region]->Run(arguments, context);
    }
  };

  const Node& node_;
  std::vector<std::unique_ptr<Plan>> regions_;
};

Plan::Plan(const Graph& graph, Target& target, const std::vector<bool>& shape_derived) {
  std::vector<bool> derived(graph.value_id_limit());
  Values given_sizes;
  for (size_t i = 0; i < shape_derived.size(); ++i) {
    Value* argument = graph.arguments()[i];
    derived[argument->id()] = shape_derived[i];
    if (shape_derived[i] && IsShortList(argument->type)) given_sizes.push_back(argument);
  }
  const auto is_derived = [&](const Value* value) { return value == nullptr || derived[value->id()]; };

  std::vector<const Node*> stretch;
  const auto end_stretch = [&] {
    if (!stretch.empty())
      links_.push_back({std::make_unique<Stretch>(std::exchange(stretch, {}), given_sizes, target)});
  };
  for (const Node* node : LiveNodes(graph)) {
    const OpInfo& info = node->op().info();
    bool cuts = HasControlFlow(*node) || info.draws;  // A cut runs on the caller's thread, in each run.
    for (size_t i = 0; i < node->operands().size(); ++i) {
      cuts |= info.shape_operands.Contains(i) && !is_derived(node->operand(i));
    }
    if (cuts) {
      end_stretch();
      links_.push_back({std::make_unique<Cut>(*node, target, is_derived)});
      continue;
    }
    if (node->As<Constant>() == nullptr) stretch.push_back(node);
    const bool follows = info.flow == Flow::kShapeOf || std::ranges::all_of(node->operands(), is_derived);
    for (const Value* result : node->results()) derived[result->id()] = follows;
  }
  const auto is_argument = [](const Value* value) { return value->producer() == nullptr; };
  lends_arguments_ = links_.empty() && std::ranges::none_of(graph.outputs(), is_argument);
  end_stretch();
  AssignRegisters(graph);
}

Plan::~Plan() = default;

void Plan::AssignRegisters(const Graph& graph) {
  std::unordered_map<const Value*, size_t> numbers;
  const auto registers_of = [&](const Values& values) {
    std::vector<size_t> registers;
    for (const Value* value : values) {
      const auto [entry, is_new] = numbers.try_emplace(value, numbers.size());
      registers.push_back(entry->second);
      if (!is_new) continue;
      const bool is_constant = value != nullptr && IsConstant(value);
      initial_registers_.push_back(is_constant ? value->producer()->As<Constant>()->value : Tensor());
    }
    return registers;
  };
  registers_of({nullptr});
  registers_of(graph.arguments());
  for (Link& link : links_) {
    link.reads = registers_of(link.piece->arguments());
    link.writes = registers_of(link.piece->results());
  }
  outputs_ = registers_of(graph.outputs());

  std::vector<bool> read_later(numbers.size());
  for (const size_t output : outputs_) read_later[output] = true;
  for (auto link = links_.rbegin(); link != links_.rend(); ++link) {
    for (const size_t read : link->reads) {
      if (!read_later[read]) link->releases.push_back(read);
      read_later[read] = true;
    }
  }
}

std::vector<Tensor> Plan::Run(const std::vector<Tensor>& arguments, RunContext& context) const {
  context.StopIfAsked();
  if (!lends_arguments_) context.given_up.clear();
  std::vector<Tensor> registers = initial_registers_;
  std::ranges::copy(arguments, registers.begin() + 1);
  const auto read = [&](const std::vector<size_t>& numbers) {
    std::vector<Tensor> tensors;
    tensors.reserve(numbers.size());
    for (const size_t number : numbers) tensors.push_back(registers[number]);
    return tensors;
  };
  for (const Link& link : links_) {
    std::vector<Tensor> results = link.piece->Run(read(link.reads), context);
    for (const size_t number : link.releases) registers[number] = {};
    for (size_t i = 0; i < results.size(); ++i) registers[link.writes[i]] = std::move(results[i]);
  }
  return read(outputs_);
}

}  // namespace tensorsan
