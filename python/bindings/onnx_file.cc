#include "onnx_file.h"

#include <initializer_list>
#include <utility>

#include "arrays.h"
#include "base/file.h"
#include "formats/onnx/proto.h"
#include "formats/onnx/wire.h"

namespace tensorsan::python {
namespace {

// The numbers of onnx.proto's fields.
constexpr uint32_t kModelGraph = 7;
constexpr uint32_t kGraphInput = 11;
constexpr uint32_t kGraphOutput = 12;
constexpr uint32_t kValueName = 1;
constexpr uint32_t kValueType = 2;
constexpr uint32_t kTypeTensor = 1;
constexpr uint32_t kTensorShape = 2;
constexpr uint32_t kShapeDim = 1;
constexpr uint32_t kDimName = 2;

struct Content {
  Content(const nb::bytes& source, bool is_path) : bytes(source.c_str(), source.size()) {
    if (!is_path) return;
    file = MappedFile::Open(std::string(bytes));
    bytes = file->bytes();
  }

  std::shared_ptr<const MappedFile> file;
  std::string_view bytes;
};

// Every field at the end of a path of field numbers.
std::vector<std::string_view> FieldsAt(std::string_view message, std::initializer_list<uint32_t> path) {
  std::vector<std::string_view> found = {message};
  for (const uint32_t number : path) {
    for (const std::string_view outer : std::exchange(found, {})) {
      onnx::ForEachField(outer, [&](const onnx::Field& field) {
        if (field.number() == number) found.push_back(field.Bytes());
      });
    }
  }
  return found;
}

enum class Message : uint8_t {
  kModel,
  kFunction,
  kGraph,
  kNode,
  kAttribute,
  kSparse,
  kTensor,
  kExternalEntry
};

struct Nesting {
  Message outer;
  uint32_t field;
  Message inner;
};

// Every way from a model down to a tensor's external data.
constexpr Nesting kNestings[] = {
    {Message::kModel, kModelGraph, Message::kGraph},
    {Message::kModel, 25, Message::kFunction},
    {Message::kFunction, 7, Message::kNode},
    {Message::kFunction, 11, Message::kAttribute},
    {Message::kGraph, 1, Message::kNode},
    {Message::kGraph, 5, Message::kTensor},
    {Message::kGraph, 15, Message::kSparse},
    {Message::kNode, 5, Message::kAttribute},
    {Message::kAttribute, 5, Message::kTensor},
    {Message::kAttribute, 6, Message::kGraph},
    {Message::kAttribute, 22, Message::kSparse},
    {Message::kSparse, 1, Message::kTensor},
    {Message::kSparse, 2, Message::kTensor},
    {Message::kTensor, 13, Message::kExternalEntry},
};

}  // namespace

nb::set ExternalLocations(const nb::bytes& path) {
  const Content content(path, /*is_path=*/true);
  nb::set locations;
  std::vector<std::pair<Message, std::string_view>> pending = {{Message::kModel, content.bytes}};
  while (!pending.empty()) {
    const Message type = pending.back().first;
    const std::string_view message = pending.back().second;
    pending.pop_back();
    if (type == Message::kExternalEntry) {
      const auto [key, value] = onnx::ParseKeyValue(message);
      if (key == "location") locations.add(ToText(value));
      continue;
    }
    onnx::ForEachField(message, [&](const onnx::Field& field) {
      for (const Nesting& nesting : kNestings) {
        if (nesting.outer == type && nesting.field == field.number())
          pending.emplace_back(nesting.inner, field.Bytes());
      }
    });
  }
  return locations;
}

bool HoldsGraph(const nb::bytes& source, bool is_path) {
  return onnx::ParseModel(Content(source, is_path).bytes).graph.has_value();
}

nb::dict SpelledSizes(const nb::bytes& source, bool is_path) {
  const Content content(source, is_path);
  nb::dict ports;
  for (const uint32_t side : {kGraphOutput, kGraphInput}) {
    for (const std::string_view value : FieldsAt(content.bytes, {kModelGraph, side})) {
      const std::vector<std::string_view> dims =
          FieldsAt(value, {kValueType, kTypeTensor, kTensorShape, kShapeDim});
      nb::dict names;
      for (size_t axis = 0; axis < dims.size(); ++axis) {
        for (const std::string_view name : FieldsAt(dims[axis], {kDimName}))
          names[nb::int_(axis)] = ToText(name);
      }
      for (const std::string_view name : FieldsAt(value, {kValueName})) ports[ToText(name)] = names;
    }
  }
  return ports;
}

}  // namespace tensorsan::python
