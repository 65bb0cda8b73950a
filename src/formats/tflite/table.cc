#include "formats/tflite/table.h"

#include "base/error.h"
#include "base/limits.h"

namespace tensorsan::tflite {

std::string_view FlatBuffer::Bytes(uint64_t offset, uint64_t size) const {
  if (offset <= bytes_.size() && size <= bytes_.size() - offset) return bytes_.substr(offset, size);
  throw Error(ErrorKind::kInvalid, "the file is cut short or damaged: a part of it would lie past the end",
              "download or convert it again, and compare its size with the original's");
}

void FlatBuffer::Charge(uint64_t copied_bytes) const {
  constexpr uint64_t kMostCopies = 32;
  copied_ += copied_bytes;
  if (copied_ <= kMostCopies * bytes_.size() + 4 * kMaxFoldedGrowthBytes) return;
  throw Error(ErrorKind::kLimit,
              Format("its parts unfold to more than the limit of {} times its size", kMostCopies),
              "convert the model again, without sparse weights");
}

Table::Table(const FlatBuffer& buffer, uint64_t reference)
    : buffer_(&buffer), start_(Follow(reference)), directory_(start_ - buffer.Number<int32_t>(start_)) {}

uint64_t Table::Find(int field) const {
  if (buffer_ == nullptr) return 0;
  const uint64_t entry = 2 * (uint64_t{2} + field);
  if (entry >= buffer_->Number<uint16_t>(directory_)) return 0;
  const auto offset = buffer_->Number<uint16_t>(directory_ + entry);
  return offset != 0 ? start_ + offset : 0;
}

std::string_view Table::Bytes(int field, size_t width) const {
  const uint64_t reference = Find(field);
  if (reference == 0) return {};
  const uint64_t start = Follow(reference);
  return buffer_->Bytes(start + sizeof(uint32_t), buffer_->Number<uint32_t>(start) * uint64_t{width});
}

std::string Table::Text(int field) const {
  const std::string_view text = Bytes(field);
  if (!text.empty()) buffer_->Charge(text.size());
  return std::string(text);
}

Table Table::Child(int field) const {
  const uint64_t reference = Find(field);
  return reference != 0 ? Table(*buffer_, reference) : Table();
}

Table Table::At(int field, int64_t number, std::string_view what) const {
  if (number < 0 || number >= Count(field))
    Fail(ErrorKind::kInvalid, "it refers to {} {}, and there is none of that number", what, number);
  return {*buffer_, Follow(Find(field)) + sizeof(uint32_t) * (1 + number)};
}

}  // namespace tensorsan::tflite
