#include "formats/onnx/message.h"

#include <protozero/pbf_writer.hpp>
#include <protozero/varint.hpp>

namespace tensorsan::onnx {

Message& Message::Integer(uint32_t field, int64_t value) {
  protozero::pbf_writer(Tail()).add_int64(field, value);
  return *this;
}

Message& Message::Float(uint32_t field, float value) {
  protozero::pbf_writer(Tail()).add_float(field, value);
  return *this;
}

Message& Message::Text(uint32_t field, std::string_view text) {
  StartBytes(field, text.size());
  Tail() += text;
  return *this;
}

Message& Message::Borrow(uint32_t field, std::string_view bytes) {
  StartBytes(field, bytes.size());
  pieces_.back().borrowed = bytes;
  return *this;
}

Message& Message::Nest(uint32_t field, const Message& inner) {
  StartBytes(field, inner.ByteSize());
  for (const Piece& piece : inner.pieces_) {
    Tail() += piece.own;
    pieces_.back().borrowed = piece.borrowed;
  }
  return *this;
}

std::vector<std::string_view> Message::Parts() const {
  std::vector<std::string_view> parts;
  for (const Piece& piece : pieces_) {
    parts.emplace_back(piece.own);
    if (!piece.borrowed.empty()) parts.push_back(piece.borrowed);
  }
  return parts;
}

size_t Message::ByteSize() const {
  size_t size = 0;
  for (const Piece& piece : pieces_) size += piece.own.size() + piece.borrowed.size();
  return size;
}

std::string& Message::Tail() {
  if (pieces_.empty() || !pieces_.back().borrowed.empty()) pieces_.emplace_back();
  return pieces_.back().own;
}

void Message::StartBytes(uint32_t field, size_t size) {
  protozero::add_varint_to_buffer(&Tail(),
                                  protozero::tag_and_type(field, protozero::pbf_wire_type::length_delimited));
  protozero::add_varint_to_buffer(&Tail(), size);
}

}  // namespace tensorsan::onnx
