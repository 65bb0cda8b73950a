#pragma once

#include <string_view>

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
    case FindingKind::kMismatch:
      return "mismatch";
  }
  return {};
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
