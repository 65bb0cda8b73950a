#include "formats/tensorflow/files/checkpoint.h"

#include <cstring>
#include <protozero/varint.hpp>

#include "base/function_ref.h"
#include "formats/onnx/wire.h"
#include "formats/signature.h"
#include "formats/stored_tensor.h"
#include "formats/tensorflow/files/tensors.h"
#include "tensor/strings.h"

namespace tensorsan::tf {
namespace {

using onnx::Field;
using onnx::ForEachField;

constexpr std::string_view kCopyAgain = "copy the whole SavedModel folder again, with its variables folder";
constexpr size_t kFooterBytes = 48;
constexpr std::string_view kTableMagic = "\x57\xfb\x80\x8b\x24\x75\x47\xdb";
constexpr size_t kLongestKey = 1 << 16;

void RequireWhole(bool holds) { Require(holds, "the file is cut short or damaged"); }

uint64_t TakeNumber(std::string_view& bytes) {
  const char* next = bytes.data();
  try {
    const uint64_t number = protozero::decode_varint(&next, next + bytes.size());
    bytes.remove_prefix(next - bytes.data());
    return number;
  } catch (const protozero::exception&) {
    RequireWhole(false);
    return 0;
  }
}

std::string_view TakeBytes(std::string_view& bytes, uint64_t count) {
  RequireWhole(count <= bytes.size());
  const std::string_view taken = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return taken;
}

// A handle is an offset and a size. The byte after a block tells how it is compressed.
std::string_view TakeBlock(std::string_view& handle, std::string_view table) {
  TakeBytes(table, TakeNumber(handle));
  const std::string_view block = TakeBytes(table, TakeNumber(handle));
  if (TakeBytes(table, 1)[0] != 0) Fail(ErrorKind::kUnsupported, "it is compressed, or damaged");
  return block;
}

// Each key shares a start with the one before. The block ends in a list of offsets, and their number.
void ForEachEntry(std::string_view block, FunctionRef<void(const std::string&, std::string_view)> visit) {
  uint32_t offsets = 0;
  RequireWhole(block.size() >= sizeof(offsets));
  std::memcpy(&offsets, block.end() - sizeof(offsets), sizeof(offsets));
  RequireWhole(offsets < block.size() / sizeof(offsets));
  block.remove_suffix((offsets + size_t{1}) * sizeof(offsets));
  std::string key;
  while (!block.empty()) {
    const uint64_t shared = TakeNumber(block);
    const uint64_t own = TakeNumber(block);
    const uint64_t value_size = TakeNumber(block);
    RequireWhole(shared <= key.size() && shared <= kLongestKey);
    key.resize(shared);
    key += TakeBytes(block, own);
    visit(key, TakeBytes(block, value_size));
  }
}

// All the lengths, a checksum of them, and then all the texts.
Tensor ReadTexts(const Shape& shape, std::string_view bytes) {
  StoredByteSize(ElementType::kString, shape);
  RequireWhole(ElementCount(shape) <= std::ssize(bytes));
  std::vector<uint64_t> lengths(ElementCount(shape));
  for (uint64_t& length : lengths) length = TakeNumber(bytes);
  TakeBytes(bytes, sizeof(uint32_t));
  std::vector<std::string_view> texts;
  texts.reserve(lengths.size());
  for (const uint64_t length : lengths) texts.push_back(TakeBytes(bytes, length));
  return MakeStrings(shape, texts);
}

std::shared_ptr<const MappedFile> OpenPart(const std::string& path) {
  std::shared_ptr<const MappedFile> file = MappedFile::Open(path);
  RejectLfsPointer(file->bytes());
  return file;
}

}  // namespace

Checkpoint::Checkpoint(std::string prefix) : prefix_(std::move(prefix)) {
  const std::string path = prefix_ + ".index";
  try {
    index_ = OpenPart(path);
    const std::string_view table = index_->bytes();
    RequireWhole(table.size() >= kFooterBytes && table.ends_with(kTableMagic));
    std::string_view footer = table.substr(table.size() - kFooterBytes);
    TakeBlock(footer, table);
    size_t read = 0, key_bytes = 0;
    ForEachEntry(TakeBlock(footer, table), [&](const std::string& /*last_key*/, std::string_view handle) {
      const std::string_view block = TakeBlock(handle, table);
      RequireWhole((read += block.size()) <= table.size());
      ForEachEntry(block, [&](const std::string& key, std::string_view entry) {
        RequireWhole((key_bytes += key.size()) / 64 <= table.size());
        entries_.emplace(key, entry);
      });
    });
    RequireWhole(entries_.contains(""));
    ForEachField(entries_[""], [&](const Field& field) {
      if (field.number() == 1) shard_count_ = field.Integer();
      if (field.number() == 2 && field.Integer() != 0)
        Fail(ErrorKind::kUnsupported, "its numbers are big-endian");
    });
  } catch (const Error& error) {
    throw Error(error.kind(), Format("checkpoint {}: {}", Printable(path), error.message()),
                std::string(kCopyAgain));
  }
}

const std::shared_ptr<const MappedFile>& Checkpoint::Shard(int64_t number) {
  std::shared_ptr<const MappedFile>& shard = shards_[number];
  if (shard == nullptr) shard = OpenPart(Format("{}.data-{:05}-of-{:05}", prefix_, number, shard_count_));
  return shard;
}

Tensor Checkpoint::Read(std::string_view key) {
  const auto entry = entries_.find(key);
  if (entry == entries_.end())
    throw Error(ErrorKind::kInvalid, Format("the checkpoint lacks {}", Quoted(key)), std::string(kCopyAgain));
  ElementType element = ElementType::kUnknown;
  Shape shape;
  int64_t number = 0, offset = 0, size = 0;
  bool is_sliced = false;
  ForEachField(entry->second, [&](const Field& field) {
    if (field.number() == 1) element = ElementTypeOf(field.Integer());
    if (field.number() == 2) shape = ParseShape(field.Bytes()).value_or(Shape{-1});
    if (field.number() == 3) number = field.Integer();
    if (field.number() == 4) offset = field.Integer();
    if (field.number() == 5) size = field.Integer();
    is_sliced |= field.number() == 7;
  });
  if (element == ElementType::kUnknown || is_sliced) return {};
  try {
    const std::shared_ptr<const MappedFile>& shard = Shard(number);
    std::string_view rest = shard->bytes();
    TakeBytes(rest, offset);
    const std::string_view bytes = TakeBytes(rest, size);
    return element == ElementType::kString ? ReadTexts(shape, bytes)
                                           : MapTensor(element, shape, shard, bytes);
  } catch (const Error& error) {
    throw Error(error.kind(),
                Format("checkpoint {}.data-{:05}-of-{:05}: {}", Printable(prefix_), number, shard_count_,
                       error.message()),
                std::string(kCopyAgain));
  }
}

}  // namespace tensorsan::tf
