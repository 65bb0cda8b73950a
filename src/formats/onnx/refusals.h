#pragma once

#include <cstdint>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/limits.h"

// Errors that several stages of the reader raise.
namespace tensorsan::onnx {

inline void CheckNodeCount(int64_t nodes) {
  if (nodes <= kMaxNodes) return;
  throw Error(ErrorKind::kLimit,
              Format("the model has more nodes than the limit of {}, with its functions inlined", kMaxNodes),
              "split the model, or export repeated steps as a Loop");
}

// How many subgraphs, and how many function calls, enclose a node.
struct Depth {
  int subgraphs = 0;
  int calls = 0;

  Depth InSubgraph() const { return {Deeper(subgraphs, "subgraphs"), calls}; }
  Depth InCall() const { return {subgraphs, Deeper(calls, "function calls")}; }

 private:
  static int Deeper(int depth, std::string_view what) {
    if (depth < kMaxNesting) return depth + 1;
    throw Error(ErrorKind::kLimit, Format("{} nest deeper than the limit of {}", what, kMaxNesting),
                "export the model with less nesting");
  }
};

}  // namespace tensorsan::onnx
