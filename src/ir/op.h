#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "ir/attributes.h"
#include "ir/fault_sink.h"
#include "ir/type.h"

namespace tensorsan {

class Node;

// How an operator's result elements depend on its operands' elements. The sanitizer follows faults by this.
enum class Flow : uint8_t {
  kMix,          // Arithmetic on many elements. A NaN makes NaN of every float result that depends on it.
  kElementwise,  // Each depends on the broadcast operands at its own position.
  kMove,     // Each is a copy of one element of a data operand, or zero. It must work for any element type.
  kView,     // Operand 0 under a new shape. It has no Evaluate.
  kShapeOf,  // Depends on shapes alone. It has no Evaluate: Infer gives the result's contents.
};

// A set of operand positions.
class OperandSet {
 public:
  constexpr OperandSet() = default;
  constexpr OperandSet(std::initializer_list<int> positions) {
    for (const int position : positions) bits_ |= uint32_t{1} << position;
  }
  constexpr bool Contains(size_t position) const { return position < 32 && (bits_ >> position & 1) != 0; }

 private:
  uint32_t bits_ = 0;
};

inline constexpr int kAnyNumber = INT32_MAX;

struct OpInfo {
  std::string_view name;
  int min_operands = 1;  // These may not be omitted; nor may any of a variadic operator.
  int max_operands = 1;
  int max_results = 1;
  Flow flow = Flow::kMix;
  OperandSet shape_operands;  // Their values, not only their shapes, decide the results' shapes.
  OperandSet index_operands;  // They choose elements: indices, or the condition of a Where.

  // Unless this is set, Infer is called only when every operand has an element type and a rank, and otherwise
  // nothing is known of the results. With it, any operand may look omitted or lack a shape.
  bool accepts_unranked = false;

  // Its results differ from run to run, so it is never merged or evaluated ahead of one: see ops/random.h.
  bool draws = false;
};

// An operand past the end, or omitted, reads as an empty T, which tests false.
template <typename T>
class Operands {
 public:
  Operands(const std::vector<T>& items) : items_(items) {}  // NOLINT(google-explicit-constructor)

  const T& operator[](size_t position) const {
    static const T absent;
    return position < items_.size() ? items_[position] : absent;
  }
  size_t size() const { return items_.size(); }
  auto begin() const { return items_.begin(); }
  auto end() const { return items_.end(); }

 private:
  std::span<const T> items_;
};

using Types = Operands<TensorType>;
using Tensors = Operands<Tensor>;

// An operator with its attributes. It wraps any struct that has these members:
//
//   static constexpr OpInfo kInfo;
//   void Describe(AttributeVisitor&);                     if it has attributes; it may validate them too
//   TensorType Infer(Types) const;                        or void Infer(Types, std::span<TensorType>) const
//   void Evaluate(Tensors, Tensor&) const;                or std::span<Tensor>; a FaultSink& may follow
//   double Flops(Types, const TensorType& result) const;  optional; all shapes are static
//   Tensor Spread(Tensors, const Tensor& mask) const;     optional, see Op::Spread
//
// Infer is the shape rule and the only validation. It throws a kShape error for sizes that cannot fit, and
// another kind for the rest. Before each Evaluate it runs on the real operands, as constants, and must then
// give static shapes. Evaluate gets results of those shapes, zeroed. A float result may have a wider type
// than Infer gave, and float operands may then differ in type: the sanitizer asks so what a wider type would
// have computed.
//
// An operator with regions has, in place of Infer and Evaluate:
//
//   void InferWithRegions(Node&) const;
//   void VerifyRegions(const Node&) const;
class Op {
 public:
  Op() = default;

  template <typename T>
    requires requires { T::kInfo; }
  Op(T definition)  // NOLINT(google-explicit-constructor)
      : self_(std::make_shared<T>(std::move(definition))), methods_(&kMethods<T>) {}

  template <typename T>
  static Op FromAttributes(const Attributes& attributes) {
    T definition{};
    AttributeVisitor reader = AttributeVisitor::Reader(attributes);
    if constexpr (requires { definition.Describe(reader); }) definition.Describe(reader);
    reader.RejectLeftovers();
    return Op(std::move(definition));
  }

  explicit operator bool() const { return methods_ != nullptr; }
  const OpInfo& info() const { return *methods_->info; }
  std::string_view name() const { return info().name; }

  template <typename T>
  const T* As() const {
    return methods_ != nullptr && methods_->info == &T::kInfo ? static_cast<const T*>(self_.get()) : nullptr;
  }

  // Those that differ from their defaults.
  Attributes attributes() const;

  bool has_regions() const { return methods_->infer_with_regions != nullptr; }
  void InferWithRegions(Node& node) const { methods_->infer_with_regions(self_.get(), node); }
  void VerifyRegions(const Node& node) const { methods_->verify_regions(self_.get(), node); }

  void Infer(Types operands, std::span<TensorType> results) const {
    methods_->infer(self_.get(), operands, results);
  }
  void Evaluate(Tensors operands, std::span<Tensor> results, FaultSink& faults) const {
    methods_->evaluate(self_.get(), operands, results, faults);
  }

  // Counts a multiply-add as two. Without a rule of its own, arithmetic costs one per element.
  double Flops(Types operands, const TensorType& result) const;

  // For a kMix operator whose results a NaN cannot mark, such as ArgMax: given a bool mask over operand 0,
  // the mask of the result elements that depend on it. Absent if the operator does not say.
  Tensor Spread(Tensors operands, const Tensor& mask) const {
    return methods_->spread != nullptr ? methods_->spread(self_.get(), operands, mask) : Tensor();
  }

 private:
  struct Methods {
    const OpInfo* info = nullptr;
    void (*describe)(const void* self_or_default, Attributes&) = nullptr;
    void (*infer)(const void*, Types, std::span<TensorType>) = nullptr;
    void (*evaluate)(const void*, Tensors, std::span<Tensor>, FaultSink&) = nullptr;
    double (*flops)(const void*, Types, const TensorType&) = nullptr;
    Tensor (*spread)(const void*, Tensors, const Tensor&) = nullptr;
    void (*infer_with_regions)(const void*, Node&) = nullptr;
    void (*verify_regions)(const void*, const Node&) = nullptr;
  };

  template <typename T>
  static const T& Self(const void* self) {
    return *static_cast<const T*>(self);
  }

  template <typename T>
  static void DescribeAs(const void* self, Attributes& attributes) {
    T copy = self != nullptr ? Self<T>(self) : T{};
    AttributeVisitor writer = AttributeVisitor::Writer(attributes);
    copy.Describe(writer);
  }

  template <typename T>
  static void InferAs(const void* self, Types in, std::span<TensorType> out) {
    if constexpr (requires(const T& op) { op.Infer(in); }) {
      out[0] = Self<T>(self).Infer(in);
    } else {
      Self<T>(self).Infer(in, out);
    }
  }

  template <typename T>
  static void EvaluateAs(const void* self, Tensors in, std::span<Tensor> out, FaultSink& faults) {
    const T& op = Self<T>(self);
    if constexpr (requires { op.Evaluate(in, out[0]); }) {
      op.Evaluate(in, out[0]);
    } else if constexpr (requires { op.Evaluate(in, out[0], faults); }) {
      op.Evaluate(in, out[0], faults);
    } else if constexpr (requires { op.Evaluate(in, out); }) {
      op.Evaluate(in, out);
    } else {
      op.Evaluate(in, out, faults);
    }
  }

  template <typename T>
  static constexpr Methods MethodsOf() {
    Methods methods{.info = &T::kInfo};
    if constexpr (requires { &T::Describe; }) methods.describe = DescribeAs<T>;
    if constexpr (requires { &T::InferWithRegions; }) {
      methods.infer_with_regions = [](const void* self, Node& node) { Self<T>(self).InferWithRegions(node); };
      methods.verify_regions = [](const void* self, const Node& node) { Self<T>(self).VerifyRegions(node); };
    } else {
      methods.infer = InferAs<T>;
      if constexpr (T::kInfo.flow != Flow::kView && T::kInfo.flow != Flow::kShapeOf) {
        methods.evaluate = EvaluateAs<T>;
      }
    }
    if constexpr (requires { &T::Flops; }) {
      methods.flops = [](const void* self, Types in, const TensorType& out) {
        return Self<T>(self).Flops(in, out);
      };
    }
    if constexpr (requires { &T::Spread; }) {
      methods.spread = [](const void* self, Tensors in, const Tensor& mask) {
        return Self<T>(self).Spread(in, mask);
      };
    }
    return methods;
  }

  template <typename T>
  static constexpr Methods kMethods = MethodsOf<T>();

  std::shared_ptr<const void> self_;
  const Methods* methods_ = nullptr;
};

bool Identical(const Op& a, const Op& b);

// The one operator that the IR itself knows. It also stands for a model's weights.
struct Constant {
  static constexpr OpInfo kInfo{.name = "Constant", .min_operands = 0, .max_operands = 0};
  Tensor value;
  void Describe(AttributeVisitor& attributes) { attributes.Required("value", value); }
  TensorType Infer(Types /*operands*/) const { return TensorType::OfConstant(value); }
  void Evaluate(Tensors /*operands*/, Tensor& out) const;
};

}  // namespace tensorsan
