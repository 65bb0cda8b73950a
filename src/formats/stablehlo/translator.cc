#include "formats/stablehlo/translator.h"

#include <algorithm>

#include "base/limits.h"
#include "formats/stablehlo/dense.h"
#include "formats/stablehlo/locations.h"
#include "formats/stablehlo/rules.h"

namespace tensorsan::stablehlo {
namespace {

// What counts as one more node, since each call of a function goes over it again.
constexpr size_t kItemsPerNode = 16;
constexpr size_t kBytesPerNode = 256;

size_t CountItems(const Attr& attr) {
  size_t count = 1;
  for (const Attr& item : attr.items) count += CountItems(item);
  return count;
}

void CheckOperands(const Step& step, const Rule& rule) {
  Require(rule.operand_count == Rule::kAny || std::cmp_equal(step.operand_count(), rule.operand_count),
          "it has {}, but takes {}", Counted(static_cast<int64_t>(step.operand_count()), "operand"),
          rule.operand_count);
  for (size_t i = 0; i < step.op().result_count; ++i) RequireSupported(step.ResultType(i));
  if (step.place().on_all_elements) {
    const auto is_scalar = [&](Slot slot) { return step.TypeOf(slot).shape.empty(); };
    if (rule.form == Rule::Form::kWhole || !std::ranges::all_of(step.op().operands, is_scalar) ||
        (step.op().result_count > 0 && !step.ResultType().shape.empty())) {
      throw Error(ErrorKind::kUnsupported,
                  "it is inside a reducer or a comparator, which must be element-wise",
                  "compute on scalars there, and choose with jnp.where");
    }
  }
  if (rule.form != Rule::Form::kElementwise) return;
  for (size_t i = 0; i < step.operand_count(); ++i) {
    const bool fits = step.OperandType(i).shape == step.ResultType().shape;
    // The condition of a select, and the bounds of a clamp, may be scalars.
    Require(fits || (step.Rank(i) == 0 && step.operand_count() == 3 && i != 1),
            "its operand {} is {}, but its result is {}", i, Quoted(step.OperandType(i).text),
            Quoted(step.ResultType().text));
  }
}

void CheckResults(const Step& step, const Rule& rule, const Values& results) {
  Require(results.size() == step.op().result_count, "it gives {}, but the file names {}",
          Counted(std::ssize(results), "result"), step.op().result_count);
  for (size_t i = 0; i < results.size(); ++i) {
    const Type& stated = step.ResultType(i);
    if (ElementOf(results[i]) == stated.element &&
        (rule.form != Rule::Form::kWhole || ShapeOf(results[i]) == stated.shape))
      continue;
    Fail(ErrorKind::kInvalid, "it gives {}, but the file says {}", Describe(results[i]->type),
         Quoted(stated.text));
  }
}

}  // namespace

void Translator::TranslateEntry(const Function& function, Graph& graph) {
  onnx::Region region(graph);
  Frame frame{function};
  Values results;
  try {
    results = Translate(function.body, graph.arguments(), {region, frame});
  } catch (const Error& error) {
    if (current_ == nullptr) throw;
    // Shapes are static, so a misfit is the file's fault.
    const ErrorKind kind = error.kind() == ErrorKind::kShape ? ErrorKind::kInvalid : error.kind();
    throw Error(kind, error.message(), error.help())
        .Within(Format("line {}: {}", LineOf(module_.text, current_->position),
                       Printable(DisplayName(*current_))));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const Origin origin{.name = names_.Claim("return"), .op = "func.return"};
    results[i] = Emitter(graph, std::make_shared<Origin>(origin), budget_)
                     .Expand(results[i], function.results[i].shape);
  }
  graph.SetOutputs(results);
  EraseUnused(graph);
}

Values Translator::Translate(const Block& block, const Values& arguments, Place place) {
  budget_.Spend(static_cast<int64_t>((arguments.size() + block.returned.size()) / kItemsPerNode));
  const Operation* outer = current_;
  for (size_t i = 0; i < arguments.size(); ++i)
    place.frame.slots[block.arguments[i]] = {arguments[i], &place.region};
  for (const Operation& op : block.operations) {
    current_ = &op;
    TranslateOperation(op, place);
  }
  current_ = outer;
  Values results;
  for (const Slot slot : block.returned) results.push_back(place.region.Reach(place.frame.slots[slot]));
  return results;
}

OriginPtr Translator::MakeOrigin(const Operation& op, const Frame& frame) {
  const Location& location = module_.locations[op.location];
  Origin origin{.name = names_.Claim(Format("{}{}", frame.prefix, op.label.empty() ? op.name : op.label)),
                .op = DisplayName(op),
                .source = location.file.empty() ? frame.source : SourceOf(location),
                .scope = ScopeOf(location, frame.scope)};
  const size_t bytes = origin.name.size() + origin.source.size() + origin.scope.size();
  const size_t items = op.operands.size() + op.result_count + CountItems(op.attributes);
  budget_.Spend(static_cast<int64_t>(bytes / kBytesPerNode + items / kItemsPerNode));
  return std::make_shared<Origin>(std::move(origin));
}

void Translator::TranslateOperation(const Operation& op, const Place& place) {
  const Rule* rule = FindRule(op);
  Expect(rule != nullptr, "the survey has missed an operation");
  const Graph& graph = place.region.graph();
  const size_t first_new_value = graph.value_id_limit();
  const int64_t spent = budget_.spent();
  Step step(*this, op, place, MakeOrigin(op, place.frame));
  CheckOperands(step, *rule);
  const Values results = rule->translate(step);
  CheckResults(step, *rule, results);
  if (budget_.spent() == spent) budget_.Spend(1);
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i]->id() >= first_new_value && results[i]->name.empty())
      results[i]->name = results.size() > 1 ? Format("{}#{}", step.origin().name, i) : step.origin().name;
    place.frame.slots[op.first_result + i] = {results[i], &place.region};
  }
}

const Tensor& Translator::ValueOfConstant(const Operation& op) {
  Tensor& tensor = constants_[&op];
  if (tensor) return tensor;
  const Attr* value = op.attributes.Find({"value"});
  Require(value != nullptr, "its attribute 'value' is missing");
  return tensor = DecodeDense(*value);
}

void RequireSupported(const Type& type) {
  constexpr int64_t kMostElements = int64_t{1} << 48;
  RequireTensor(type);
  int64_t count = 1;
  for (const int64_t size : type.shape) {
    if (size == kOpenSize) {
      throw Error(ErrorKind::kUnsupported, Format("the type {} has an open size", Quoted(type.text)),
                  "export the function for fixed shapes, without jax.export.symbolic_shape");
    }
    if (size > kLongestAxis || size > kMostElements / count)
      Fail(ErrorKind::kLimit, "the type {} is too large", Quoted(type.text));
    count *= std::max<int64_t>(size, 1);
  }
}

void RequireResults(const Function& function) {
  const std::vector<Slot>& returned = function.body.returned;
  Require(returned.size() == function.results.size(), "the function {} returns {}, but declares {}",
          Quoted(function.name), Counted(std::ssize(returned), "value"), function.results.size());
  for (size_t i = 0; i < returned.size(); ++i) {
    RequireType(function.types[returned[i]], function.results[i],
                Format("result {} of the function {}", i, Quoted(function.name)));
  }
}

}  // namespace tensorsan::stablehlo
