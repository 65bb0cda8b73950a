#include "formats/arrays/container_source.h"

#include <charconv>

#include "base/arithmetic.h"
#include "base/memory.h"
#include "formats/arrays/conform.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

Tensor IntegerKeys(const std::vector<std::string>& names, std::string_view label) {
  std::vector<int64_t> keys;
  for (const std::string& name : names) {
    const char* end = name.data() + name.size();
    const auto [stop, error] = std::from_chars(name.data(), end, keys.emplace_back());
    if (error == std::errc() && stop == end) continue;
    throw Error(ErrorKind::kInvalid, Format("{} has the key {}, which is no integer", label, Quoted(name)),
                R"(write the map as in {"1": 0.5, "7": 2})");
  }
  return Tensor::Vector(keys);
}

}  // namespace

std::vector<Tensor> ItemsOf(const Tensor& array) {
  if (array.rank() == 0) {
    throw Error(ErrorKind::kInvalid, "it is one value, and the input is a sequence",
                "give a list of the tensors, or each of them as NAME.0, NAME.1 and so on");
  }
  const int64_t count = array.shape()[0];
  // Empty items take no room in the file.
  RequireMemory(CheckedMultiply(count, sizeof(Tensor) + sizeof(int64_t) * SequenceTable::kColumns));
  const std::vector<Shape> shapes(count, Shape(array.shape().begin() + 1, array.shape().end()));
  return UnpackSequence(array, SequenceTable::Of(shapes));
}

std::pair<Tensor, Tensor> ReadMap(const Model& model, const WholePort& input, const ArraySource& source,
                                  std::string_view label) {
  const std::vector<std::string>& names = source.names();
  if (names.empty()) {
    throw Error(ErrorKind::kInvalid,
                Format("{} holds one array, and input {} is a map", label, Quoted(input.name)),
                "give a JSON object, or an .npz file of scalars");
  }
  const Port entry{std::string(input.name), TensorType::Of(input.container->item.element, {})};
  std::vector<Tensor> values;
  for (size_t i = 0; i < names.size(); ++i) {
    Tensor value;
    try {
      value = source.Read(i, entry.declared);
    } catch (const Error& error) {
      throw error.Within(label);
    }
    values.push_back(ConformInput(model, entry, value, Format("{} in {}", Quoted(names[i]), label)));
  }
  const Tensor keys =
      input.container->key == ElementType::kString
          ? MakeStrings({std::ssize(names)}, std::vector<std::string_view>(names.begin(), names.end()))
          : IntegerKeys(names, label);
  return {PackSequence(entry.declared.element, values).first,
          ConformInput(model, model.inputs[input.first + 1], keys, label)};
}

}  // namespace tensorsan
