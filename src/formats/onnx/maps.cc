#include "formats/onnx/maps.h"

#include <unordered_map>

#include "formats/onnx/classical.h"
#include "formats/onnx/composer.h"
#include "formats/onnx/composites.h"
#include "ops/guard.h"
#include "tensor/strings.h"

namespace tensorsan::onnx {
namespace {

using enum ElementType;

class MapComposer : public Composer {
 public:
  using Composer::Composer;

  Item ZipMap(Value* scores) {
    const Tensor labels = TakeKeys("classlabels_strings", "classlabels_int64s");
    Require(!scores->type || scores->type.element == kF32, "its input must be float32, not {}",
            scores->type.element);
    // A vector is one row.
    if (!scores->type.shape || scores->type.rank() < 2) scores = Make("Expand", {scores, Integers({1, 1})});
    Require(!scores->type.shape || scores->type.rank() == 2, "its input must be a vector or a matrix");
    if (FixedSize(scores, 1) != labels.size()) {
      Value* fits = Make("Equal", {Size(scores, 1), Integers({labels.size()})});
      scores = builder().Make(Guard{.kind = Guard::Kind::kShape,
                                    .stops = true,
                                    .message = Format("has {}, and another number of scores in each row",
                                                      Counted(labels.size(), "label")),
                                    .help = "export the model with one label for each class"},
                              {scores, Scalar(Make("Not", {fits}))});
    }
    return {.tensor = scores, .columns = std::make_shared<const Tensor>(labels)};
  }

  Value* DictVectorizer(const Item& map) {
    const Tensor vocabulary = TakeKeys("string_vocabulary", "int64_vocabulary");
    Value* keys = HoldsStrings(vocabulary) ? map.keys : CastTo(map.keys, kI64);
    Require(HoldsStrings(vocabulary) == (map.keys->type.element == kString),
            "its vocabulary is of {}, and the keys are {}", vocabulary.element(), map.keys->type.element);
    // A word that is listed twice fills both of its columns.
    std::unordered_map<std::string, int64_t> firsts;
    std::vector<int64_t> slots;
    for (int64_t i = 0; i < vocabulary.size(); ++i) {
      const std::string word =
          HoldsStrings(vocabulary) ? std::string(StringAt(vocabulary, i)) : vocabulary.TextAt(i);
      slots.push_back(firsts.emplace(word, i).first->second);
    }
    Value* places = Make("LabelEncoder", {keys},
                         {{"keys_tensor", vocabulary},
                          {"values_tensor", Tensor::Vector(slots)},
                          {"default_tensor", Tensor::Vector<int64_t>({-1})}});
    const Tensor zero = Tensor::Zeros(map.tensor->type.element, {1});
    return Unsqueeze(Make("Gather", {Spread(map.tensor, places, vocabulary.size(), zero), Integers(slots)}),
                     {0});
  }

  Value* CastMap(const Item& map) {
    const auto target = Take<std::string>("cast_to", "TO_FLOAT");
    const auto form = Take<std::string>("map_form", "DENSE");
    const auto width = Take<int64_t>("max_map", 1);
    Require(target == "TO_FLOAT" || target == "TO_INT64" || target == "TO_STRING",
            "the cast_to {} is not known", Quoted(target));
    Require(form == "DENSE" || form == "SPARSE", "the map_form {} is not known", Quoted(form));
    Require(IsInteger(map.keys->type.element), "its keys must be integers");
    const ElementType element = target == "TO_FLOAT" ? kF32 : target == "TO_INT64" ? kI64 : kString;
    Value* keys = CastTo(map.keys, kI64);
    Value* values = BuildStandard(builder(), {"Cast", {{"to", static_cast<int64_t>(element)}}, {map.tensor}},
                                  kNewestOpset)[0];
    if (form == "DENSE") {
      const Op sort = MakeOp("TopK", {{"largest", int64_t{0}}});
      Value* order = builder().MakeNode(sort, {keys, Size(keys, 0)}, 2)->result(1);
      return Unsqueeze(Make("Gather", {values, order}), {0});
    }
    Require(width > 0 && width <= INT32_MAX, "'max_map' must be from 1 to {}, not {}", INT32_MAX, width);
    keys = builder().Make(Guard{.stops = true,
                                .message = "has a negative key",
                                .help = "give keys from 0 up",
                                .names_value = true},
                          {keys, Make("Less", {keys, Integers({0})})});
    const Tensor zero = element == kString ? MakeStrings({1}, std::vector<std::string_view>{"0"})
                                           : Tensor::Zeros(element, {1});
    return Unsqueeze(Spread(values, keys, width, zero), {0});
  }

 private:
  Tensor TakeKeys(std::string_view of_strings, std::string_view of_integers) {
    const auto texts = Take(of_strings, std::vector<std::string>());
    const auto integers = Take(of_integers, std::vector<int64_t>());
    Require(texts.empty() != integers.empty(), "it needs exactly one of the attributes '{}' and '{}'",
            of_strings, of_integers);
    if (texts.empty()) return Tensor::Vector(integers);
    return MakeStrings({std::ssize(texts)}, std::vector<std::string_view>(texts.begin(), texts.end()));
  }

  // A list of `width` with each value at its place, and `filler` elsewhere. Places outside it are dropped.
  Value* Spread(Value* values, Value* places, int64_t width, const Tensor& filler) {
    Value *count = Size(places, 0), *entries = Positions(count), *end = Integers({width});
    Value* is_inside =
        Make("And", {Make("GreaterOrEqual", {places, Integers({0})}), Make("Less", {places, end})});
    // Each dropped value gets a slot of its own past the end, or the writes would race.
    Value* slots = Make("Where", {is_inside, places, Make("Add", {entries, end})});
    Value* none = Make("Expand", {Integers({-1}), Make("Add", {end, count})});
    Value* sources = Slice(Make("ScatterElements", {none, slots, entries}), 0, Integers({0}), end);
    return Make("Gather", {Join({values, Constant(filler)}), sources});
  }
};

}  // namespace

bool IsMapOp(const OperatorId& op) {
  return op.domain == kClassicalDomain &&
         (op.name == "ZipMap" || op.name == "DictVectorizer" || op.name == "CastMap");
}

Item BuildMapOp(Builder& builder, Draft draft, const Items& operands) {
  Require(draft.result_count == 1, "it has {} outputs, but gives one", draft.result_count);
  Require(operands.size() == 1, "it has {} inputs, but takes one", operands.size());
  MapComposer c(builder, std::move(draft));
  Item result;
  if (c.op() == "ZipMap") {
    result = c.ZipMap(OnlyTensors(operands, "input")[0]);
  } else {
    const Item& map = operands[0];
    Require(map.keys != nullptr && map.present == nullptr, "its input is {}, and must be a map", KindOf(map));
    Require(map.tensor->type && map.keys->type, "the types of its map are not known before a run");
    result.tensor = c.op() == "CastMap" ? c.CastMap(map) : c.DictVectorizer(map);
  }
  const Attributes rest = c.TakeRest();
  AttributeVisitor::Reader(rest).RejectLeftovers();
  return result;
}

}  // namespace tensorsan::onnx
