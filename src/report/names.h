#pragma once

#include <string_view>
#include <vector>

#include "sanitize/finding.h"
#include "tensor/element_type.h"

// The words by which every report calls kinds and severities. Scripts depend on them.
namespace tensorsan {

constexpr std::string_view Name(FindingKind kind) {
  switch (kind) {
    case FindingKind::kNan:
      return "nan";
    case FindingKind::kInf:
      return "inf";
    case FindingKind::kOutOfBounds:
      return "out-of-bounds";
    case FindingKind::kDivZero:
      return "div-zero";
    case FindingKind::kShape:
      return "shape";
    case FindingKind::kOverflow:
      return "overflow";
    case FindingKind::kUnderflow:
      return "underflow";
    case FindingKind::kIntOverflow:
      return "int-overflow";
    case FindingKind::kSaturation:
      return "saturation";
    case FindingKind::kRace:
      return "race";
    case FindingKind::kUninitialized:
      return "uninitialized";
    case FindingKind::kMismatch:
      return "mismatch";
  }
  return {};
}

constexpr std::string_view Meaning(FindingKind kind) {
  switch (kind) {
    case FindingKind::kNan:
      return "A NaN arises.";
    case FindingKind::kInf:
      return "An infinity arises.";
    case FindingKind::kOutOfBounds:
      return "An index lies outside its tensor.";
    case FindingKind::kDivZero:
      return "An integer is divided by zero.";
    case FindingKind::kShape:
      return "A shape does not fit.";
    case FindingKind::kOverflow:
      return "A value is too large for its 16-bit float type.";
    case FindingKind::kUnderflow:
      return "A value that matters is too small for its 16-bit float type.";
    case FindingKind::kIntOverflow:
      return "A value does not fit its integer type.";
    case FindingKind::kSaturation:
      return "A quantiser clips or collapses its tensor.";
    case FindingKind::kRace:
      return "A result depends on the order of writes.";
    case FindingKind::kUninitialized:
      return "A variable or an element of a list is read before any write.";
    case FindingKind::kMismatch:
      return "Two versions of a model disagree.";
  }
  return {};
}

inline std::vector<FindingKind> AllFindingKinds() {
  std::vector<FindingKind> kinds;
  for (FindingKind kind{}; !Name(kind).empty(); kind = static_cast<FindingKind>(kinds.size()))
    kinds.push_back(kind);
  return kinds;
}

constexpr std::string_view Name(Severity severity) { return severity == Severity::kError ? "error" : "note"; }

constexpr std::string_view Name(Origin::Kind kind) {
  return kind == Origin::Kind::kWeight ? "weight" : kind == Origin::Kind::kInput ? "input" : "node";
}

// A 16-bit float type as `--as` spells it.
constexpr std::string_view ShortName(ElementType type) {
  return type == ElementType::kBF16 ? "bf16" : "fp16";
}

}  // namespace tensorsan
