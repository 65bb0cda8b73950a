#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ir/origin.h"

namespace tensorsan {

enum class FindingKind {
  kNan,
  kInf,
  kOutOfBounds,
  kDivZero,
  kShape,
  kOverflow,  // Of a 16-bit float.
  kUnderflow,
  kIntOverflow,
  kSaturation,
  kRace,
  kUninitialized,
  kMismatch,  // Between two models, or a model and another runtime.
};

// Whether a run without checks ends at such a fault. These are always errors.
constexpr bool StopsRun(FindingKind kind) {
  return kind == FindingKind::kOutOfBounds || kind == FindingKind::kDivZero || kind == FindingKind::kShape;
}

// An error harms an output, and a note does not.
enum class Severity { kError, kNote };

// One cause of trouble, as data. Names in it are raw text from the user's file; sentences are safe to print.
struct Finding {
  struct Operand {
    std::string name;
    std::string value;  // "0", "from -inf to 3.5" or "float32[2, 6]".
  };
  struct Hop {
    std::string node;
    std::string op;
    std::string value;  // Of the first element that the fault touches there.
  };

  FindingKind kind = FindingKind::kNan;
  Severity severity = Severity::kError;
  Origin origin;
  std::optional<Origin> other;  // The second party to a race between nodes.
  std::string message;

  // The first faulty element: of the result or, for an index out of bounds, of the indices.
  std::optional<std::vector<int64_t>> index;
  std::optional<double> value;
  int64_t count = 0;  // Of faulty elements, out of `total`. Zero for a fault that has no elements.
  int64_t total = 0;

  std::vector<Operand> operands;
  std::string cause;                 // Where a bad index comes from among the inputs. May be empty.
  std::vector<Hop> path;             // The nodes that carry the fault to an output. It may be long.
  std::vector<std::string> outputs;  // Those that it harms.
  std::string effect;
  std::string help;
  bool in_gradient = false;  // It harms a gradient, and no output of the model.

  // After many runs: how many showed the fault, and the one that the rest of this finding describes.
  int64_t runs = 0;
  std::string sample;
};

}  // namespace tensorsan
