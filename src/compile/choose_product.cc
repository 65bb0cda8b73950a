#include "base/float_flags.h"
#include "base/memory.h"
#include "compile/kernel_choice.h"
#include "compile/windows.h"
#include "kernels/conv.h"
#include "kernels/matmul.h"
#include "ops/convolution.h"
#include "ops/matmul.h"

namespace tensorsan {
namespace {

// A constant of the graph, as opposed to one of this binding: only that may be packed for good.
Tensor StoredWeight(const Part& head) {
  const Tensor& stored = head.node->operand(1)->type.constant;
  return stored && head.Known(1) && stored.data() == head.Known(1).data() ? stored : Tensor();
}

kernels::MatMulShape MatMulShapeOf(Shape a, Shape b, bool transpose_b) {
  if (a.size() == 1) a.insert(a.begin(), 1);
  if (b.size() == 1) {
    b.insert(b.begin(), 1);
    transpose_b = true;
  }
  return {.a_batch = {a.begin(), a.end() - 2},
          .b_batch = {b.begin(), b.end() - 2},
          .m = a[a.size() - 2],
          .n = b[b.size() - (transpose_b ? 2 : 1)],
          .k = a.back(),
          .transpose_b = transpose_b};
}

std::optional<KernelChoice> ChooseMatMul(const MatMul& op, std::span<const Part> parts, Target& target,
                                         kernels::Workers& workers) {
  const Part& head = parts.front();
  const Shape a = head.ShapeOf(0);
  const Shape b = head.ShapeOf(1);
  // The result of a product with a vector lacks an axis that the epilogue's inputs would be aligned to.
  if (parts.size() > 1 && (b.size() == 1 || (a.size() == 1 && b.size() > 2))) return std::nullopt;
  KernelChoice choice{.inputs = {head.operands[0].index, head.operands[1].index}};
  const std::optional<kernels::Epilogue> epilogue = TranslateEpilogue(parts, true, choice.inputs);
  if (!epilogue) return std::nullopt;

  const kernels::MatMulShape shape = MatMulShapeOf(a, b, op.transpose_b);
  kernels::PackedWeightsPtr packed;
  if (const Tensor weight = StoredWeight(head); weight && shape.b_batch.empty()) {
    packed = target.Packed(weight, {shape.transpose_b}, [&] {
      return kernels::PackMatMulWeights(target.isa(), weight.data(), shape.k, shape.n, shape.transpose_b,
                                        workers);
    });
  }
  choice.kernel = kernels::MakeMatMul(target.isa(), shape, packed, *epilogue);
  return choice;
}

// Weights that a run computes are packed in each run. They are the last input.
class ConvWithLateWeights final : public kernels::Kernel {
 public:
  ConvWithLateWeights(kernels::Isa isa, const kernels::ConvShape& shape, kernels::Epilogue epilogue)
      : isa_(isa), shape_(shape), epilogue_(std::move(epilogue)) {}

  std::string_view name() const override { return "pack+conv"; }

  void Run(const kernels::Call& call) const override {
    const auto packed = kernels::PackConvWeights(isa_, call.inputs.back(), shape_, true, call.workers);
    const kernels::KernelPtr conv = kernels::MakeConv(isa_, shape_, packed, epilogue_);
    const std::shared_ptr<std::byte> scratch = AllocateBytes(conv->scratch_bytes());
    conv->Run({call.inputs.first(call.inputs.size() - 1), call.outputs, scratch.get(), call.workers});
  }

 private:
  kernels::Isa isa_;
  kernels::ConvShape shape_;
  kernels::Epilogue epilogue_;
};

// Winograd spreads an infinity over its patch, and may make NaN of it. So if it raises a flag, the direct
// method does the work again.
class GuardedWinograd final : public kernels::Kernel {
 public:
  GuardedWinograd(kernels::KernelPtr fast, kernels::KernelPtr direct)
      : fast_(std::move(fast)), direct_(std::move(direct)) {}

  std::string_view name() const override { return fast_->name(); }
  size_t scratch_bytes() const override { return fast_->scratch_bytes(); }

  void Run(const kernels::Call& call) const override {
    const int earlier_flags = TakeFaultFlags();
    fast_->Run(call);
    if (TakeFaultFlags() != 0) direct_->Run(call);
    RaiseFaultFlags(earlier_flags);
  }

 private:
  kernels::KernelPtr fast_;
  kernels::KernelPtr direct_;
};

template <typename Convolution>
std::optional<KernelChoice> ChooseConv(const Convolution& op, std::span<const Part> parts, Target& target,
                                       kernels::Workers& workers) {
  const Part& head = parts.front();
  const Shape data = head.ShapeOf(0);
  const std::optional<kernels::Window> window = KernelWindow(op, data[0], op.Resolve(data, head.ShapeOf(1)));
  if (!window) return std::nullopt;
  KernelChoice choice{.inputs = {head.operands[0].index}};
  std::optional<kernels::Epilogue> epilogue = TranslateEpilogue(parts, true, choice.inputs);
  if (!epilogue) return std::nullopt;
  for (kernels::Extents& input : epilogue->input_shapes) {
    if (data.size() == 3 && input.size() == 3) input.insert(input.begin() + 1, 1);  // A signal's height.
  }

  const kernels::ConvShape shape{*window, data.back(), head.ResultShape().back(), op.group,
                                 std::is_same_v<Convolution, ConvTranspose>};
  const Tensor weight = StoredWeight(head);
  const auto unpacked = [&] {
    choice.inputs.emplace_back(head.operands[1].index);
    return std::make_unique<ConvWithLateWeights>(target.isa(), shape, *epilogue);
  };
  if (!weight) {
    choice.kernel = unpacked();
    return choice;
  }
  const std::vector<int64_t> form = {shape.transposed,        shape.groups,
                                     window->height.stride,   window->width.stride,
                                     window->height.dilation, window->width.dilation};
  const auto packed = target.Packed(weight, form, [&] {
    return kernels::PackConvWeights(target.isa(), weight.data(), shape, target.exact(), workers);
  });
  choice.kernel = kernels::MakeConv(target.isa(), shape, packed, *epilogue);
  if (kernels::UsesWinograd(*packed))
    choice.kernel = std::make_unique<GuardedWinograd>(std::move(choice.kernel), unpacked());
  return choice;
}

}  // namespace

std::optional<KernelChoice> ChooseProduct(std::span<const Part> parts, Target& target,
                                          kernels::Workers& workers) {
  const Node& head = *parts.front().node;
  if (parts.front().ResultShape() != parts.back().ResultShape()) return std::nullopt;
  if (const auto* op = head.As<MatMul>()) return ChooseMatMul(*op, parts, target, workers);
  if (const auto* op = head.As<Conv>()) return ChooseConv(*op, parts, target, workers);
  if (const auto* op = head.As<ConvTranspose>()) return ChooseConv(*op, parts, target, workers);
  return std::nullopt;
}

}  // namespace tensorsan
