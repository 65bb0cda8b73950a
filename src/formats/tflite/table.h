#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace tensorsan::tflite {

// The bytes of a FlatBuffer. Its tables may share their parts, so what is copied out of it is limited.
class FlatBuffer {
 public:
  explicit FlatBuffer(std::string_view bytes) : bytes_(bytes) {}

  // These throw for what lies outside the file.
  std::string_view Bytes(uint64_t offset, uint64_t size) const;
  template <typename T>
  T Number(uint64_t offset) const {
    T number;
    const std::string_view bytes = Bytes(offset, sizeof(T));
    std::memcpy(&number, bytes.data(), bytes.size());
    return number;
  }

  void Charge(uint64_t copied_bytes) const;

 private:
  std::string_view bytes_;
  mutable uint64_t copied_ = 0;
};

// A table, read by the numbers of its fields, with every access checked. The FlatBuffers library checks a
// file only through code that is generated from its schema. An absent table has only defaults.
class Table {
 public:
  Table() = default;
  static Table Root(const FlatBuffer& buffer) { return {buffer, 0}; }

  explicit operator bool() const { return buffer_ != nullptr; }
  bool Has(int field) const { return Find(field) != 0; }

  template <typename T>
  T Number(int field, T fallback = {}) const {
    const uint64_t offset = Find(field);
    return offset != 0 ? buffer_->Number<T>(offset) : fallback;
  }

  // The elements of a vector, in place.
  std::string_view Bytes(int field, size_t width = 1) const;

  template <typename Stored, typename Wanted = int64_t>
  std::vector<Wanted> List(int field) const {
    const std::string_view bytes = Bytes(field, sizeof(Stored));
    if (!bytes.empty()) buffer_->Charge(bytes.size());
    std::vector<Wanted> list(bytes.size() / sizeof(Stored));
    for (size_t i = 0; i < list.size(); ++i) {
      Stored number;
      std::memcpy(&number, &bytes[i * sizeof(Stored)], sizeof(Stored));
      list[i] = number;
    }
    return list;
  }

  std::string Text(int field) const;
  Table Child(int field) const;

  // Of a vector of tables. `what` names one of them, for the error of a number that is out of range.
  int64_t Count(int field) const { return std::ssize(Bytes(field, sizeof(uint32_t))) / 4; }
  Table At(int field, int64_t number, std::string_view what) const;

 private:
  // The table that the offset at `reference` leads to.
  Table(const FlatBuffer& buffer, uint64_t reference);

  uint64_t Find(int field) const;  // Zero if it is absent.
  uint64_t Follow(uint64_t reference) const { return reference + buffer_->Number<uint32_t>(reference); }

  const FlatBuffer* buffer_ = nullptr;
  uint64_t start_ = 0;
  uint64_t directory_ = 0;  // The vtable.
};

}  // namespace tensorsan::tflite
