#pragma once

#include <cstdint>

namespace tensorsan {

// While it lives, the random operators on this thread draw other numbers: those of one run of a session, or
// of one trip of a loop. Scopes nest. Evaluating a node again in the same scopes repeats its numbers.
class DrawScope {
 public:
  // Stands for all the scopes of a thread, so that another can go on with its work.
  enum class Key : uint64_t {};
  static Key OfThisThread();

  explicit DrawScope(uint64_t number);
  explicit DrawScope(Key key);
  DrawScope(const DrawScope&) = delete;
  DrawScope& operator=(const DrawScope&) = delete;
  ~DrawScope();

 private:
  uint64_t outer_key_;
};

}  // namespace tensorsan
