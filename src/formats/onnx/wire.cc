#include "formats/onnx/wire.h"

#include <bit>
#include <cstring>

#include "base/error.h"

namespace tensorsan::onnx {
namespace {

using Wire = protozero::pbf_wire_type;

static_assert(std::endian::native == std::endian::little, "numbers are read in place");

[[noreturn]] void FailAsDamaged(std::string_view cause) {
  throw Error(ErrorKind::kInvalid, Format("the file is damaged, or is of another kind: {}", cause),
              "download or export it again");
}

}  // namespace

Field::Field(protozero::pbf_reader& reader) : number_(reader.tag()), type_(reader.wire_type()) {
  if (type_ == Wire::varint) {
    integer_ = reader.get_int64();
  } else if (type_ == Wire::length_delimited) {
    const protozero::data_view view = reader.get_view();
    bytes_ = {view.data(), view.size()};
  } else {
    const char* begin = reader.data().data();
    reader.skip();
    bytes_ = {begin, type_ == Wire::fixed32 ? size_t{4} : size_t{8}};
  }
}

void Field::RequireType(Wire type) const {
  if (type_ != type) FailAsDamaged(Format("protobuf field {} has the wrong type", number_));
}

int64_t Field::Integer() const {
  RequireType(Wire::varint);
  return integer_;
}

float Field::Float() const {
  RequireType(Wire::fixed32);
  float value = 0;
  std::memcpy(&value, bytes_.data(), sizeof(value));
  return value;
}

std::string_view Field::Bytes() const {
  RequireType(Wire::length_delimited);
  return bytes_;
}

void Field::AppendIntegers(std::vector<int64_t>& integers) const {
  if (type_ == Wire::varint) return integers.push_back(integer_);
  const std::string_view packed = Bytes();
  const char* end = packed.data() + packed.size();
  for (const char* next = packed.data(); next != end;) {
    integers.push_back(static_cast<int64_t>(protozero::decode_varint(&next, end)));
  }
}

std::string_view Field::FixedWidthBytes(size_t width) const {
  if (type_ != Wire::length_delimited) RequireType(width == 4 ? Wire::fixed32 : Wire::fixed64);
  if (bytes_.size() % width != 0) FailAsDamaged("a list of numbers ends within a number");
  return bytes_;
}

void ForEachField(std::string_view message, FunctionRef<void(const Field&)> visit) {
  try {
    protozero::pbf_reader reader(message.data(), message.size());
    while (reader.next()) visit(Field(reader));
  } catch (const protozero::end_of_buffer_exception&) {
    throw Error(ErrorKind::kInvalid, "the file is cut short or damaged: a protobuf field runs past the end",
                "download or export it again, and compare its size with the original's");
  } catch (const protozero::exception&) {
    FailAsDamaged("it is not valid protobuf");
  }
}

}  // namespace tensorsan::onnx
