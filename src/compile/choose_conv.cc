#include "base/float_flags.h"
#include "base/memory.h"
#include "compile/choose_narrow.h"
#include "compile/kernel_choice.h"
#include "compile/windows.h"
#include "kernels/conv.h"
#include "ops/convolution.h"

namespace tensorsan {
namespace {

// A convolution whose weights are not packed.
struct ExactConv {
  kernels::Isa isa;
  kernels::ConvShape shape;
  kernels::Epilogue epilogue;

  void Run(const void* weights, const kernels::Call& call) const {
    kernels::ConvShape this_run = shape;
    this_run.packed_for_one_run = true;
    const auto packed = kernels::PackConvWeights(isa, weights, this_run, /*exact=*/true, call.workers);
    const kernels::KernelPtr conv = kernels::MakeConv(isa, shape, packed, epilogue);
    const std::shared_ptr<std::byte> scratch = AllocateBytes(conv->scratch_bytes());
    conv->Run({call.inputs, call.outputs, scratch.get(), call.workers});
  }
};

// Weights that a run computes are packed in each run. They are the last input.
class ConvWithLateWeights final : public kernels::Kernel {
 public:
  explicit ConvWithLateWeights(ExactConv conv) : conv_(std::move(conv)) {}

  std::string_view name() const override { return "pack+conv"; }
  void Run(const kernels::Call& call) const override { conv_.Run(call.inputs.back(), call); }

 private:
  ExactConv conv_;
};

// Winograd spreads an infinity over its patch, and may make NaN of it. So if it raises a flag, the direct
// method does the work again. Only then are the stored weights read.
class GuardedWinograd final : public kernels::Kernel {
 public:
  GuardedWinograd(SharedKernel fast, ExactConv direct, Tensor weight)
      : fast_(std::move(fast)), direct_(std::move(direct)), weight_(std::move(weight)) {}

  std::string_view name() const override { return fast_->name(); }
  size_t scratch_bytes() const override { return fast_->scratch_bytes(); }

  void Run(const kernels::Call& call) const override {
    if (FaultFlagsOf([&] { fast_->Run(call); }) != 0) direct_.Run(weight_.stored_data(), call);
  }

 private:
  SharedKernel fast_;
  ExactConv direct_;
  Tensor weight_;
};

// Some methods serve an axis of one tap only if it has no padding.
bool PadsSingleTap(const kernels::WindowAxis& axis) {
  return axis.kernel == 1 && axis.stride == 1 && (axis.pad_before != 0 || axis.output != axis.input);
}

template <typename Convolution>
std::optional<KernelChoice> Choose(const Convolution& op, std::span<const Part> parts, Target& target,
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

  kernels::ConvShape shape{*window, data.back(), head.ResultShape().back(), op.group,
                           std::is_same_v<Convolution, ConvTranspose>};
  if (const auto narrow = NarrowTypeOf(head.operands[1].type.element))
    shape.narrow = &kernels::NarrowLoopsFor(target.isa(), *narrow);
  const Tensor weight = head.StoredWeight(1);
  if (!weight) {
    choice.inputs.emplace_back(head.operands[1].index);
    choice.kernel =
        std::make_unique<ConvWithLateWeights>(ExactConv{target.isa(), shape, std::move(*epilogue)});
    return choice;
  }
  const std::vector<int64_t> form = {shape.transposed,
                                     shape.groups,
                                     window->height.stride,
                                     window->width.stride,
                                     window->height.dilation,
                                     window->width.dilation,
                                     PadsSingleTap(window->height),
                                     PadsSingleTap(window->width)};
  const auto packed = target.Packed(weight, form, [&] {
    return kernels::PackConvWeights(target.isa(), weight.stored_data(), shape, target.exact(), workers);
  });
  choice.kernel = kernels::MakeConv(target.isa(), shape, packed, *epilogue);
  if (kernels::UsesWinograd(*packed)) {
    choice.kernel = std::make_unique<GuardedWinograd>(
        std::move(choice.kernel), ExactConv{target.isa(), shape, std::move(*epilogue)}, weight);
  }
  return choice;
}

}  // namespace

std::optional<KernelChoice> ChooseConv(std::span<const Part> parts, Target& target,
                                       kernels::Workers& workers) {
  const Node& head = *parts.front().node;
  if (parts.front().ResultShape() != parts.back().ResultShape()) return std::nullopt;
  if (const auto* op = head.As<Conv>()) return Choose(*op, parts, target, workers);
  if (const auto* op = head.As<ConvTranspose>()) return Choose(*op, parts, target, workers);
  return std::nullopt;
}

}  // namespace tensorsan
