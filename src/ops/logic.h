#pragma once

#include <cmath>

#include "ops/map.h"

// Comparisons, logic and bits.
namespace tensorsan {

struct Equal : Binary<Equal, "Equal", Accepts::kAll> {
  static bool Apply(auto a, auto b) { return a == b; }
  void Evaluate(Tensors in, Tensor& out) const;
  static std::optional<Dim> Contents(const Dims& x);
};

struct Less : Binary<Less, "Less"> {
  static bool Apply(auto a, auto b) { return Below(a, b); }
  static std::optional<Dim> Contents(const Dims& x);
};

struct Greater : Binary<Greater, "Greater"> {
  static bool Apply(auto a, auto b) { return Below(b, a); }
  static std::optional<Dim> Contents(const Dims& x) { return Less::Contents({x[1], x[0]}); }
};

struct LessOrEqual : Binary<LessOrEqual, "LessOrEqual"> {
  static bool Apply(auto a, auto b) { return Below(a, b) || a == b; }
};

struct GreaterOrEqual : Binary<GreaterOrEqual, "GreaterOrEqual"> {
  static bool Apply(auto a, auto b) { return Below(b, a) || a == b; }
};

struct IsNaN : Unary<IsNaN, "IsNaN"> {
  static bool Apply(double x) { return std::isnan(x); }
};

struct IsInf : Unary<IsInf, "IsInf"> {
  bool detect_negative = true;
  bool detect_positive = true;
  void Describe(AttributeVisitor& attributes);
  bool Apply(double x) const {
    return (detect_negative && x == -INFINITY) || (detect_positive && x == INFINITY);
  }
};

struct Not : Unary<Not, "Not", Accepts::kBools> {
  static bool Apply(int64_t x) { return x == 0; }
  static std::optional<Dim> Contents(const Dims& x) { return Equal::Contents({x[0], 0}); }
};

struct And : Binary<And, "And", Accepts::kBools> {
  static bool Apply(int64_t a, int64_t b) { return (a & b) != 0; }
};

struct Or : Binary<Or, "Or", Accepts::kBools> {
  static bool Apply(int64_t a, int64_t b) { return (a | b) != 0; }
};

struct Xor : Binary<Xor, "Xor", Accepts::kBools> {
  static bool Apply(int64_t a, int64_t b) { return a != b; }
};

struct BitwiseNot : Unary<BitwiseNot, "BitwiseNot", Accepts::kIntegers> {
  static int64_t Apply(int64_t x) { return ~x; }
};

struct BitwiseAnd : Binary<BitwiseAnd, "BitwiseAnd", Accepts::kIntegers> {
  static int64_t Apply(int64_t a, int64_t b) { return a & b; }
};

struct BitwiseOr : Binary<BitwiseOr, "BitwiseOr", Accepts::kIntegers> {
  static int64_t Apply(int64_t a, int64_t b) { return a | b; }
};

struct BitwiseXor : Binary<BitwiseXor, "BitwiseXor", Accepts::kIntegers> {
  static int64_t Apply(int64_t a, int64_t b) { return a ^ b; }
};

// A negative count, or one past the width, shifts every bit out.
struct BitShift {
  static constexpr OpInfo kInfo{
      .name = "BitShift", .min_operands = 2, .max_operands = 2, .flow = Flow::kElementwise};
  std::string direction = "LEFT";
  void Describe(AttributeVisitor& attributes);
  TensorType Infer(Types in) const { return InferBroadcast(in, Accepts::kIntegers); }
  void Evaluate(Tensors in, Tensor& out) const;
};

// Where(condition, x, y). It only moves elements, so x and y may have any type.
struct Where {
  static constexpr OpInfo kInfo{.name = "Where",
                                .min_operands = 3,
                                .max_operands = 3,
                                .flow = Flow::kElementwise,
                                .index_operands = {0}};
  TensorType Infer(Types in) const;
  void Evaluate(Tensors in, Tensor& out) const;
};

void AddLogicOps(OpList& list);

}  // namespace tensorsan
