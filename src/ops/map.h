#pragma once

#include <cstdint>
#include <optional>
#include <type_traits>

#include "base/function_ref.h"
#include "ops/rules.h"
#include "ops/wide.h"

// The frame of the element-wise operators.
namespace tensorsan {

// A run of result elements, and the broadcast operands' elements for it.
struct MapBlock {
  int64_t first = 0;
  int64_t count = 0;
  const void* operands = nullptr;  // `count` of each, one operand after another.
  void* results = nullptr;

  template <typename T>
  const T* in(size_t operand) const {
    return static_cast<const T*>(operands) + operand * count;
  }
  template <typename T>
  T* out() const {
    return static_cast<T*>(results);
  }
};

// `compute` reads elements of the wide type `read` and writes elements of type `written`.
void MapBlocks(Tensors operands, ElementType read, ElementType written, Tensor& result,
               FunctionRef<void(const MapBlock&)> compute);

// Broadcasts operands of one element type.
TensorType InferBroadcast(Types operands, Accepts accepts);

// What is known of one result element, or nothing if the operator might fault there.
using DimRule = FunctionRef<std::optional<Dim>(const Dims& operands)>;

// Gives `result` contents if every operand has them.
TensorType MapContents(TensorType result, Types operands, DimRule rule);

template <Accepts kAccepts, typename Visit>
void WithAcceptedType(ElementType element, Visit visit) {
  if constexpr (kAccepts == Accepts::kFloats) {
    visit(double{});
  } else if constexpr (kAccepts == Accepts::kIntegers || kAccepts == Accepts::kBools) {
    visit(int64_t{});
  } else {
    WithWideType(element, visit);
  }
}

// The base of an operator that is `Self::Apply` of each element, or of each pair from the left. If Apply
// gives a bool, so does the operator. `Self::Contents`, if there is one, is a DimRule.
template <typename Self, OpName kName, Accepts kAccepts, int kMinOperands, int kMaxOperands>
struct Elementwise {  // NOLINT(bugprone-crtp-constructor-accessibility): operators stay aggregates.
  static constexpr OpInfo kInfo{.name = kName.view(),
                                .min_operands = kMinOperands,
                                .max_operands = kMaxOperands,
                                .flow = Flow::kElementwise};

  TensorType Infer(Types in) const {
    TensorType result = InferBroadcast(in, kAccepts);
    WithAcceptedType<kAccepts>(result.element, [&](auto zero) {
      if (std::is_same_v<decltype(Call(zero, zero)), bool>) result.element = ElementType::kBool;
    });
    if constexpr (requires { &Self::Contents; }) {
      return MapContents(std::move(result), in, [](const Dims& x) { return Self::Contents(x); });
    }
    return result;
  }

  void Evaluate(Tensors in, Tensor& out) const {
    WithAcceptedType<kAccepts>(in[0].element(), [&]<typename T>(T zero) {
      using Result = decltype(Call(zero, zero));
      MapBlocks(in, kElementTypeOf<T>, kElementTypeOf<Result>, out,
                [&](const MapBlock& block) { Compute<T, Result>(block, in.size()); });
    });
  }

 private:
  template <typename T>
  auto Call(T a, T b) const {
    if constexpr (kMaxOperands == 1) {
      return static_cast<const Self*>(this)->Apply(a);
    } else {
      return static_cast<const Self*>(this)->Apply(a, b);
    }
  }

  template <typename T, typename Result>
  void Compute(MapBlock block, size_t operand_count) const {
    Result* y = block.out<Result>();
    const T* a = block.in<T>(0);
    if constexpr (kMaxOperands <= 2) {
      const T* b = block.in<T>(kMaxOperands - 1);
      for (int64_t i = 0; i < block.count; ++i) y[i] = Call(a[i], b[i]);
    } else {
      std::copy_n(a, block.count, y);
      for (size_t operand = 1; operand < operand_count; ++operand) {
        for (int64_t i = 0; i < block.count; ++i) y[i] = Call(y[i], block.in<T>(operand)[i]);
      }
    }
  }
};

template <typename Self, OpName kName, Accepts kAccepts = Accepts::kFloats>
using Unary = Elementwise<Self, kName, kAccepts, 1, 1>;

template <typename Self, OpName kName, Accepts kAccepts = Accepts::kNumbers>
using Binary = Elementwise<Self, kName, kAccepts, 2, 2>;

template <typename Self, OpName kName, Accepts kAccepts = Accepts::kNumbers>
using Variadic = Elementwise<Self, kName, kAccepts, 1, kAnyNumber>;

}  // namespace tensorsan
