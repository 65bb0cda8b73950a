#include "kernels/integer_lines.h"

#include <algorithm>

#include "base/float_flags.h"
#include "kernels/integer_packing.h"
#include "kernels/integer_tail.h"
#include "kernels/integer_terms.h"
#include "kernels/packing.h"

namespace tensorsan::kernels {
namespace {

constexpr int64_t kBlockPanels = 16;
constexpr int64_t kBandPixels = 128;

class IntegerLines final : public Kernel {
 public:
  IntegerLines(Isa isa, const IntegerProductShape& shape, PackedWeightsPtr weights,
               const CodedEpilogue& epilogue)
      : loops_(IntegerLoopsFor(isa)),
        shape_(shape),
        layout_(loops_, shape.conv),
        weights_(std::move(weights)),
        packed_(reinterpret_cast<const std::byte*>(weights_->DataFor(LoopsFor(isa), layout_.floats()))),
        tail_(isa, epilogue, shape.output, /*has_product=*/true) {}

  std::string_view name() const override { return "int8-depthwise"; }
  bool only_encodes() const { return tail_.is_direct(); }

  void Run(const Call& call) const override {
    if (tail_.rows() == 0) return;
    const Window& window = shape_.conv.window;
    const int64_t channels = layout_.columns;
    const int64_t block = kBlockPanels * loops_.panel_width;
    const auto cycles = static_cast<double>(8 * window.width.output * CeilDivide(channels, loops_.lanes));
    ForRanges(call.workers, window.batch * window.height.output, cycles,
              [&](Range lines, std::byte* scratch) {
                auto* const terms = reinterpret_cast<PanelTerms*>(scratch);
                for (int64_t first = 0; first < channels; first += block) {
                  const Range part = {first, std::min(first + block, channels)};
                  FindPanelTerms(call, shape_, packed_, loops_.panel_width, part, terms);
                  Slide(call, lines, part, terms);
                }
              });
    tail_.Finish(call, {});
  }

 private:
  // In bands of lines that stay in L1 while one vector of channels after another passes over them.
  void Slide(const Call& call, Range lines, Range channels, const PanelTerms* terms) const {
    const auto& [batch, height, width] = shape_.conv.window;
    const int64_t band = std::max<int64_t>(kBandPixels / (width.input + 1) / height.stride, 1);
    const auto slide = loops_.depthwise_lines[shape_.signed_data ? 1 : 0][width.stride - 1];
    std::array<uint8_t, kWidestIntegerPanel> padding;
    padding.fill(StoredZero(call));
    DepthwiseLines job = {.channels = layout_.columns,
                          .height = height.input,
                          .width = width.input,
                          .left = -width.pad_before,
                          .line_stride = height.stride,
                          .pixels = width.output,
                          .padding = padding.data()};
    bool alarm = false;
    for (int64_t line = lines.begin; line < lines.end; line += job.lines) {
      const int64_t y = line % height.output;
      const int64_t image = line / height.output * height.input * width.input * job.channels;
      job.top = y * height.stride - height.pad_before;
      job.lines = std::min({band, lines.end - line, height.output - y});
      job.image = static_cast<const uint8_t*>(call.inputs[kData]) + image + channels.begin;
      job.weights = reinterpret_cast<const int8_t*>(packed_ + layout_.WeightsOffset()) + channels.begin;
      job.target = tail_.TargetAt(call, line * job.pixels, channels.begin, alarm);
      job.terms = terms;
      for (int64_t left = channels.size(); left > 0; left -= loops_.panel_width, ++job.terms) {
        for (job.column = 0; job.column < std::min(left, loops_.panel_width); job.column += loops_.lanes) {
          slide(job);
          job.image += loops_.lanes;
          job.weights += loops_.lanes;
          job.target.codes += loops_.lanes;
        }
      }
    }
    if (alarm) RaiseFaultFlags(FE_OVERFLOW);
  }

  const IntegerLoops& loops_;
  IntegerProductShape shape_;
  IntegerLayout layout_;
  PackedWeightsPtr weights_;
  const std::byte* packed_;
  IntegerTail tail_;
};

}  // namespace

KernelPtr MakeIntegerLines(Isa isa, const IntegerProductShape& shape, const PackedWeightsPtr& weights,
                           const CodedEpilogue& epilogue) {
  const IntegerLoops& loops = IntegerLoopsFor(isa);
  const IntegerLayout layout(loops, shape.conv);
  const auto& [batch, height, width] = shape.conv.window;
  const auto suits = [](const WindowAxis& axis) {
    return axis.kernel == 3 && axis.dilation == 1 && axis.stride <= 2;
  };
  if (!layout.is_depthwise || !suits(height) || !suits(width) || layout.columns % loops.lanes != 0)
    return nullptr;
  auto kernel = std::make_unique<IntegerLines>(isa, shape, weights, epilogue);
  return kernel->only_encodes() ? std::move(kernel) : nullptr;
}

}  // namespace tensorsan::kernels
