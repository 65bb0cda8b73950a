#include "formats/tensorflow/variables.h"

#include "formats/tensorflow/rules/rules.h"
#include "ops/classical.h"
#include "tensor/strings.h"

// Variables, lookup tables, the checkpoint, iterators and assertions.
namespace tensorsan::tf {
namespace {

using enum ElementType;

// All variables with this shared name are different ones.
constexpr std::string_view kAnonymous = "cd2c89b7-88b7-44c8-ad83-06c2a9158347";

Variable& AssertionsVariable(Resources& resources) {
  Variable& variable = resources.Named(std::string(1, '\0'));
  variable.is_local = true;
  variable.type = TensorType::Of(kBool, {});
  variable.initial = Tensor::Scalar(false);
  return variable;
}

Variable& Declare(const Lowering& c) {
  std::string name = c.Text("shared_name");
  if (name.empty() || name == kAnonymous) name = c.step().origin.name;
  if (const std::string container = c.Text("container"); !container.empty())
    name = Format("{}/{}", container, name);
  return c.context().resources.Named(name);
}

Items Handle(Lowering& c) {
  Variable& variable = Declare(c);
  variable.is_reference = c.step().op != "VarHandleOp";
  if (!variable.type && c.Int("dtype") != 0) {
    variable.type.element = c.Type("dtype");
    const Ints shape = c.step().Attribute("shape", Ints{INT64_MIN});
    if (shape != Ints{INT64_MIN}) variable.type.shape = DimsOf(shape);
    variable.initial = c.step().Attribute("initial", Tensor());
  }
  return {{.variable = &variable}};
}

// Null for a variable that always has a value.
Variable* FlagOf(const Lowering& c, Variable& variable) {
  if (variable.initial) return nullptr;
  if (variable.is_set == nullptr) {
    variable.is_set = &c.context().resources.Named(Format("{}.is_initialized", variable.name));
    variable.is_set->type = TensorType::Of(kBool, {});
    variable.is_set->initial = Tensor::Scalar(false);
  }
  return variable.is_set;
}

Value* IsSet(Lowering& c, Variable& variable) {
  Variable* flag = FlagOf(c, variable);
  if (flag == nullptr) return c.Bool(true);
  return c.frame().Reach(c.context().resources.ValueOf(*flag, c.frame().state).tensor);
}

void Write(Lowering& c, Variable& variable, Value* value) {
  if (!variable.type) variable.type = {value->type.element, value->type.shape};
  Require(!value->type || value->type.element == variable.type.element,
          "it writes {} to the variable {} of {}", value->type.element, Quoted(variable.name),
          variable.type.element);
  Store(c, variable, {c.frame().Hold(value)});
  if (Variable* flag = FlagOf(c, variable)) c.frame().state[flag->number] = {c.frame().Hold(c.Bool(true))};
}

Value* Read(Lowering& c) {
  Variable& variable = VariableAt(c, 0);
  if (!variable.type && c.Int("dtype") != 0) {
    variable.type.element = c.Type("dtype");
    if (!c.step().hints.empty() && c.step().hints[0]) variable.type.shape = DimsOf(*c.step().hints[0]);
  }
  return ReadVariable(c, variable);
}

// A write of TensorFlow 1 gives the reference on.
Items Written(Lowering& c, Value* value) {
  Write(c, VariableAt(c, 0), value);
  return {c.ItemAt(0)};
}

Items Adjust(Lowering& c) {
  return Written(c, c.Make(c.step().op.starts_with("AssignAdd") ? "Add" : "Sub", {Read(c), c.In(1)}));
}

Items Scatter(Lowering& c) {
  Value *data = Read(c), *indices = c.In(1), *updates = c.In(2);
  if (c.step().op.find("ScatterNd") == std::string::npos) {
    if (c.Rank(updates) == 0) updates = c.Filled(updates, c.Join({c.ShapeOf(indices), c.ShapeOf(data, 1)}));
    indices = c.Unsqueeze(indices, {-1});
  }
  return Written(c, BuildScatter(c, data, indices, updates, ReductionOf(c.step().op)));
}

Values Restore(Lowering& c) {
  const Tensor keys = c.In(1)->type.constant, slices = c.In(2)->type.constant;
  Require(c.context().program.restore != nullptr, "there is no checkpoint to read");
  Require(HoldsStrings(keys) && HoldsStrings(slices) && keys.size() == slices.size(),
          "its keys are not constant text");
  Values values;
  for (int64_t i = 0; i < keys.size(); ++i) {
    if (!StringAt(slices, i).empty()) {
      throw Error(ErrorKind::kUnsupported,
                  Format("the variable {} is partitioned", Quoted(StringAt(keys, i))),
                  "load the model in TensorFlow, and save it without a partitioner");
    }
    const Tensor value = c.context().program.restore(StringAt(keys, i));
    values.push_back(value ? c.Constant(value) : nullptr);
  }
  return values;
}

Items Table(Lowering& c) {
  Variable& table = Declare(c);
  if (table.keys == nullptr) table.keys = &c.context().resources.Named(Format("{}.keys", table.name));
  return {{.variable = &table}};
}

Variable& TableAt(const Lowering& c) {
  Variable& table = VariableAt(c, 0);
  Require(table.keys != nullptr, "its input 0 is not a lookup table");
  return table;
}

Items FillTable(Lowering& c) {
  Variable& table = TableAt(c);
  for (auto [variable, position] : {std::pair(table.keys, 1), {&table, 2}}) {
    variable->type = {c.In(position)->type.element};
    c.frame().state[variable->number] = {c.frame().Hold(c.Flat(c.In(position)))};
  }
  return {};
}

std::pair<Tensor, Tensor> EntriesOf(const Lowering& c) {
  const Variable& table = TableAt(c);
  if (table.initial && table.keys->initial) return {table.keys->initial, table.initial};
  throw Error(ErrorKind::kUnsupported,
              Format("the table {} is not filled when the model loads", Quoted(table.name)),
              "use a static table whose keys and values are in the model");
}

Value* LookUp(Lowering& c) {
  const auto [keys, values] = EntriesOf(c);
  const Tensor fallback = c.In(2)->type.KnownValue();
  if (fallback.size() != 1) Fail(ErrorKind::kUnsupported, "its default must be one constant");
  return c.Make(
      "LabelEncoder", {c.In(1)},
      {{"keys_tensor", keys}, {"values_tensor", values}, {"default_tensor", fallback.Reshaped({1})}});
}

// The caller takes the place of the input pipeline.
Items NextOfIterator(Lowering& c) {
  if (c.frame().depth.subgraphs > 0) {
    throw Error(ErrorKind::kUnsupported, "an iterator inside a branch or a loop cannot become an input",
                "export a function that takes one batch");
  }
  const Ints types = c.IntList("output_types");
  Items items;
  for (size_t i = 0; i < types.size(); ++i) {
    const std::string& name = c.step().origin.name;
    Variable& input = c.context().resources.NewLocal(i == 0 ? name : Format("{}:{}", name, i));
    input.is_input = true;
    input.type.element = ElementTypeNumbered(types[i]).value_or(kUnknown);
    if (i < c.step().hints.size() && c.step().hints[i]) input.type.shape = DimsOf(*c.step().hints[i]);
    items.push_back(c.context().resources.ValueOf(input, {}));
  }
  return items;
}

Items Assert(Lowering& c) {
  if (KnownIntegers(c.In(0)) == Ints{1}) return {};
  Value* before = Assertions(c.context().resources, c.frame());
  Value* after = c.Guarded(before != nullptr ? before : c.Bool(false), c.Any(c.Make("Not", {c.In(0)})),
                           {.kind = Guard::Kind::kShape,
                            .stops = true,
                            .message = "fails",
                            .help = "give inputs that meet the condition that the model asserts"});
  c.frame().state[AssertionsVariable(c.context().resources).number] = {c.frame().Hold(after)};
  return {};
}

}  // namespace

Variable& VariableAt(const Lowering& c, size_t position) {
  Variable* variable = c.ItemAt(position).variable;
  Require(variable != nullptr, "its input {} is not a resource", position);
  if (variable->failure)
    throw variable->failure->Within(Format("{} could not be loaded", Quoted(variable->name)));
  return *variable;
}

Item Load(const Lowering& c, Variable& variable) {
  c.context().accesses.push_back({&variable, c.origin(), false});
  return c.context().resources.ValueOf(variable, c.frame().state);
}

void Store(const Lowering& c, Variable& variable, const Item& item) {
  c.context().accesses.push_back({&variable, c.origin(), true});
  c.frame().state[variable.number] = item;
}

Value* ReadVariable(Lowering& c, Variable& variable) {
  const Item item = Load(c, variable);
  Require(item.tensor.value != nullptr, "{} is not a variable", Quoted(variable.name));
  Value* value = c.frame().Reach(item.tensor);
  if (variable.initial) return value;
  Value* is_set = IsSet(c, variable);
  if (KnownIntegers(is_set) == Ints{1}) return value;
  return c.Guarded(value, c.Make("Not", {is_set}),
                   {.kind = Guard::Kind::kUninitialized,
                    .stops = true,
                    .message = Format("reads the variable {} before any write", Quoted(variable.name)),
                    .help = "assign it first, or save the model with its value in the checkpoint"});
}

Value* Assertions(Resources& resources, const Frame& frame) {
  const auto latest = frame.state.find(AssertionsVariable(resources).number);
  return latest != frame.state.end() ? frame.Reach(latest->second.tensor) : nullptr;
}

Rules VariableRules() {
  Rules rules = {{"VarHandleOp", Handle},
                 {"VariableV2", Handle},
                 {"Variable", Handle},
                 {"ReadVariableOp", Read},
                 {"RestoreV2", Restore},
                 {"HashTableV2", Table},
                 {"LookupTableImportV2", FillTable},
                 {"InitializeTableV2", FillTable},
                 {"LookupTableFindV2", LookUp},
                 {"Assert", Assert}};
  rules["AssignVariableOp"] = rules["Assign"] = [](Lowering& c) { return Written(c, c.In(1)); };
  for (const auto* op : {"AssignAddVariableOp", "AssignSubVariableOp", "AssignAdd", "AssignSub"})
    rules[op] = Adjust;
  for (const auto* op :
       {"ResourceScatterUpdate", "ResourceScatterAdd", "ResourceScatterSub", "ResourceScatterMul",
        "ResourceScatterMax", "ResourceScatterMin", "ResourceScatterNdUpdate", "ResourceScatterNdAdd",
        "ResourceScatterNdSub", "ScatterUpdate", "ScatterAdd", "ScatterSub"})
    rules[op] = Scatter;
  rules["ResourceStridedSliceAssign"] = [](Lowering& c) {
    return Written(c, BuildStridedUpdate(c, Read(c)));
  };
  rules["ResourceGather"] = [](Lowering& c) {
    return BuildGather(c, Read(c), c.In(1), c.Int("batch_dims"), c.Int("batch_dims"));
  };
  rules["ResourceGatherNd"] = [](Lowering& c) { return c.Make("GatherND", {Read(c), c.Index(c.In(1))}); };
  rules["VariableShape"] = [](Lowering& c) { return c.CastTo(c.ShapeOf(Read(c)), c.Type("out_type", kI32)); };
  rules["VarIsInitializedOp"] =
      rules["IsVariableInitialized"] = [](Lowering& c) { return IsSet(c, VariableAt(c, 0)); };
  rules["IteratorGetNext"] = rules["IteratorGetNextSync"] = NextOfIterator;
  for (const auto* op : {"Iterator", "IteratorV2", "OneShotIterator", "AnonymousIterator",
                         "AnonymousIteratorV2", "AnonymousIteratorV3"})
    rules[op] = [](Lowering& c) { return Items(2, {.variable = &Declare(c)}); };
  rules["DisableCopyOnRead"] = [](Lowering& /*c*/) { return Items(); };
  rules["LookupTableSizeV2"] = [](Lowering& c) { return c.Integer(EntriesOf(c).first.size()); };
  return rules;
}

}  // namespace tensorsan::tf
