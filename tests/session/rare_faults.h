#pragma once

#include <string>
#include <vector>

#include "tensor/element_type.h"

namespace tensorsan::testing {

// A model whose node `fault` fails for few inputs. In its text IR, an operand <2.5> is that scalar, and
// <16, 4: 0.5> is a weight of that shape with seeded values between -0.5 and 0.5.
struct RareFault {
  std::string name;
  std::string arguments;
  std::string body;
  ElementType as = ElementType::kUnknown;
  std::vector<std::string> ranges = {"x=-1:1"};
};

inline std::vector<RareFault> RareFaults() {
  constexpr ElementType kHalf = ElementType::kF16;
  constexpr ElementType kOwn = ElementType::kUnknown;
  return {
      {"log of a margin", "%x: f32[1, 256]",
       "%s = MatMul(%x, <256, 1: 1>) %m = Sub(<95>, %s) %fault = Log(%m) return %fault"},
      {"root of a predicted variance", "%x: f32[1, 128]",
       "%a = MatMul(%x, <128, 32: 0.2>) %h = Relu(%a) %s = MatMul(%h, <32, 1: 0.5>) %v = Add(%s, <10>) "
       "%fault = Sqrt(%v) return %fault"},
      {"log after saturating units", "%x: f32[1, 96]",
       "%a = MatMul(%x, <96, 32: 0.2>) %h = Tanh(%a) %s = MatMul(%h, <32, 1: 1>) %v = Add(%s, <12>) "
       "%fault = Log(%v) return %fault"},
      {"softmax without its shift", "%x: f32[1, 512]",
       "%s = MatMul(%x, <512, 10: 0.5>) %fault = Exp(%s) %t = ReduceSum(%fault) %y = Div(%fault, %t) return "
       "%y"},
      {"softplus spelled out", "%x: f32[1, 256]",
       "%a = MatMul(%x, <256, 64: 0.3>) %h = Gelu(%a) %s = MatMul(%h, <64, 4: 1>) %fault = Exp(%s) "
       "%p = Add(%fault, <1>) %y = Log(%p) return %y"},
      {"angle of an unclamped cosine", "%x: f32[1, 256]",
       "%c = MatMul(%x, <256, 8: 0.011>) %fault = Acos(%c) return %fault"},
      {"perspective division", "%x: f32[1, 12]",
       "%s = MatMul(%x, <12, 1: 1>) %w = Add(%s, <3>) %fault = Div(%x, %w) return %fault"},
      {"all gates closed", "%x: f32[1, 128]",
       "%a = MatMul(%x, <128, 16: 0.2>) %b = Add(%a, <1.5>) %g = Relu(%b) %t = ReduceSum(%g) "
       "%fault = Div(%g, %t) return %fault"},
      {"variance that cancels", "%x: f32[1, 32]",
       "%a = MatMul(%x, <32, 8: 1>) %b = Add(%a, <8: 2>) %h = Add(%b, <30>) %q = Mul(%h, %h) %e = "
       "ReduceMean(%q) "
       "%m = ReduceMean(%h) %n = Mul(%m, %m) %v = Sub(%e, %n) %fault = Sqrt(%v) return %fault"},
      {"norm without an epsilon", "%x: f32[1, 256]",
       "%a = MatMul(%x, <256, 24: 0.1>) %b = Add(%a, <0.8>) %h = Relu(%b) %n = ReduceL2(%h) "
       "%fault = Div(%h, %n) return %fault"},
      {"fp16 product", "%x: f32[1, 512]", "%fault = MatMul(%x, <512, 4: 350>) return %fault", kHalf},
      {"fp16 square in a norm", "%x: f32[1, 256]",
       "%a = MatMul(%x, <256, 64: 0.5>) %r = Relu(%a) %h = MatMul(%r, <64, 16: 2>) %fault = Mul(%h, %h) "
       "%m = ReduceMean(%fault) %e = Add(%m, <0.001>) %s = Sqrt(%e) %y = Div(%h, %s) return %y",
       kHalf},
      {"fp16 convolutions", "%x: f32[1, 3, 12, 12]",
       "%a = Conv(%x, <8, 3, 5, 5: 30>) %h = Relu(%a) %fault = Conv(%h, <2, 8, 5, 5: 14>) return %fault",
       kHalf},
      {"fp16 attention scores", "%x: f32[4, 128]",
       "%q = MatMul(%x, <128, 16: 4>) %k = MatMul(%x, <128, 16: 4>) %t = Transpose(%k) %fault = MatMul(%q, "
       "%t) "
       "%y = Softmax(%fault) return %y",
       kHalf},
      {"cast to int8", "%x: f32[1, 384]",
       "%s = MatMul(%x, <384, 4: 1>) %fault = Cast(%s) {to = i8} return %fault"},
      {"bucket past its table", "%x: f32[1, 256]",
       "%s = MatMul(%x, <256, 1: 0.35>) %a = Abs(%s) %i = Cast(%a) {to = i64} %fault = Gather(<32, 4: 1>, "
       "%i) "
       "return %fault"},
      {"product of many factors", "%x: f32[1, 256]",
       "%a = MatMul(%x, <256, 28: 1>) %b = Add(%a, <6>) %fault = ReduceProd(%b) return %fault"},
      {"gamma of a negative colour", "%x: f32[4, 192]",
       "%a = MatMul(%x, <192, 3: 0.008>) %c = Add(%a, <0.55>) %fault = Pow(%c, <0.4545>) return %fault"},
      {"inverse of a squashed action", "%x: f32[1, 160]",
       "%a = MatMul(%x, <160, 32: 0.2>) %h = Sigmoid(%a) %s = MatMul(%h, <32, 2: 0.16>) %fault = Atanh(%s) "
       "return %fault"},
      {"cross-entropy of a certain answer", "%x: f32[1, 256]",
       "%z = MatMul(%x, <256, 1: 0.19>) %p = Sigmoid(%z) %q = Sub(<1>, %p) %fault = Log(%q) return %fault"},
      {"pixels as bytes",
       "%x: u8[1, 1, 16, 16]",
       "%f = Cast(%x) {to = f32} %c = Sub(%f, <127.5>) %s = Conv(%c, <2, 1, 15, 15: 0.01>) %v = Add(%s, "
       "<105>) "
       "%fault = Log(%v) return %fault",
       kOwn,
       {"x=0:255"}},
      {"inside a small sphere", "%x: f32[24]",
       "%d = Sub(%x, <24: 0.8>) %q = ReduceSumSquare(%d) %m = Sub(%q, <0.001>) %fault = Sqrt(%m) return "
       "%fault"},
      {"discriminant of two inputs",
       "%x: f32[1, 96], %z: f32[1, 96]",
       "%a = MatMul(%x, <96, 1: 1>) %c = MatMul(%z, <96, 1: 1>) %p = Mul(%a, %c) %d = Sub(<1300>, %p) "
       "%fault = Sqrt(%d) return %fault",
       kOwn,
       {"x=-1:1", "z=-1:1"}},
      {"residual block and layer norm", "%x: f32[1, 96]",
       "%a = MatMul(%x, <96, 96: 0.2>) %g = Relu(%a) %r = Add(%x, %g) %n = LayerNormalization(%r, <96: 1>) "
       "%s = MatMul(%n, <96, 1: 0.1>) %v = Add(%s, <2.4>) %fault = Log(%v) return %fault"},
      {"reciprocal of a decay", "%x: f32[1, 512]",
       "%s = MatMul(%x, <512, 1: 0.5>) %a = Abs(%s) %n = Neg(%a) %e = Exp(%n) %fault = Reciprocal(%e) return "
       "%fault"},
      {"sum over tokens",
       "%x: i64[48]",
       "%e = Gather(<200, 1: 1>, %x) %w = Mul(%e, <48, 1: 1>) %s = ReduceSum(%w) %v = Add(%s, <15>) "
       "%fault = Log(%v) return %fault",
       kOwn,
       {}},
  };
}

}  // namespace tensorsan::testing
