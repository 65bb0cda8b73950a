#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tensorsan::onnx {

// A protobuf message that is being written. It refers to large payloads, and does not copy them.
class Message {
 public:
  Message& Integer(uint32_t field, int64_t value);
  Message& Float(uint32_t field, float value);
  Message& Text(uint32_t field, std::string_view text);
  Message& Borrow(uint32_t field, std::string_view bytes);  // They must outlive the message.
  Message& Nest(uint32_t field, const Message& inner);

  std::vector<std::string_view> Parts() const;
  size_t ByteSize() const;

 private:
  struct Piece {
    std::string own;
    std::string_view borrowed;  // Follows `own`.
  };

  std::string& Tail();
  void StartBytes(uint32_t field, size_t size);

  std::vector<Piece> pieces_;
};

}  // namespace tensorsan::onnx
