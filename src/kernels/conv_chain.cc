// Each link but the last writes to a buffer of a few lines in the worker's scratch. The buffers slide down
// the image, and keep the lines that the next band reads again, so only the lines where two workers meet are
// computed twice.
#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <utility>

#include "kernels/conv_methods.h"

namespace tensorsan::kernels {
namespace {

constexpr int64_t kMaxBand = 8;
constexpr int64_t kCachedElements = 96
                                    << 10;  // The buffers leave room in L2 for the weights, input and output.

struct Link {
  std::shared_ptr<const Kernel> owner;
  const PartialConv* conv;
  size_t first_input;
  size_t inputs;

  const WindowAxis& height() const { return conv->shape().window.height; }
  int64_t width() const { return conv->shape().window.width.output; }
  int64_t line_size() const { return width() * conv->shape().output_channels; }

  // The lines of its input that these of its output read.
  Range LinesRead(Range lines) const {
    const WindowAxis& axis = height();
    if (lines.size() == 0) return {};
    const int64_t reach = (axis.kernel - 1) * axis.dilation + 1;
    return {std::clamp<int64_t>(lines.begin * axis.stride - axis.pad_before, 0, axis.input),
            std::clamp<int64_t>((lines.end - 1) * axis.stride - axis.pad_before + reach, 0, axis.input)};
  }

  // A line that is not read would not be computed, and so would hide its faults.
  bool ReadsEveryLine() const {
    return height().stride <= height().kernel && LinesRead({0, height().output}).size() == height().input;
  }
};

using Offsets = std::array<int64_t, kMaxChainLinks>;

// Where each link's buffer starts, for a band of the last link's lines. The last entry is the end of them
// all.
Offsets PlaceBuffers(const std::vector<Link>& links, int64_t band) {
  Offsets sizes{};
  for (size_t i = links.size() - 1; i > 0; --i) {
    const WindowAxis& axis = links[i].height();
    band = std::min((band - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1, axis.input);
    sizes[i] = RoundUp(band * links[i - 1].line_size(), kLineElements);
  }
  std::partial_sum(sizes.begin(), sizes.end(), sizes.begin());
  return sizes;
}

class ConvChain final : public Kernel {
 public:
  ConvChain(std::vector<Link> links, int64_t band)
      : links_(std::move(links)), band_(band), buffers_(PlaceBuffers(links_, band)) {}

  std::string_view name() const override { return "conv-chain"; }

  void Run(const Call& call) const override {
    const int64_t height = links_.back().height().output;
    const int64_t lines = links_.back().conv->shape().window.batch * height;
    // More tasks even out the workers' speeds, but each starts with empty buffers.
    const int64_t workers = call.workers.size();
    const int64_t tasks = std::min(workers * (workers > 1 && lines >= 64 * workers ? 2 : 1), lines);
    call.workers.For(tasks, [&](int64_t task, std::byte* scratch) {
      ForEachLine(Share(lines, tasks, task), height, [&](int64_t item, Range part) {
        std::array<Range, kMaxChainLinks> held{};
        for (int64_t y = part.begin; y < part.end; y += band_) {
          RunBand(call, item, {y, std::min(y + band_, part.end)}, held, scratch);
        }
      });
    });
  }

 private:
  // `held` are the lines in each buffer.
  void RunBand(const Call& call, int64_t item, Range band, std::array<Range, kMaxChainLinks>& held,
               std::byte* scratch) const {
    const size_t last = links_.size() - 1;
    std::array<Range, kMaxChainLinks> wanted;
    wanted[last] = band;
    for (size_t i = last; i > 0; --i) wanted[i - 1] = links_[i].LinesRead(wanted[i]);

    std::array<const void*, 1 + 2 * kMaxInstructions> inputs = {call.inputs[0]};
    for (size_t i = 0; i <= last; ++i) {
      const Link& link = links_[i];
      const int64_t first_line = item * link.height().output;
      Range missing = wanted[i];
      void* output = call.outputs[0];
      if (i < last) {
        float* const buffer = SpareScratch(scratch) + buffers_[i];
        if (wanted[i].begin >= held[i].begin && wanted[i].begin < held[i].end) {
          missing.begin = std::min(held[i].end, wanted[i].end);
          std::memmove(buffer, buffer + (wanted[i].begin - held[i].begin) * link.line_size(),
                       (missing.begin - wanted[i].begin) * link.line_size() * sizeof(float));
        }
        held[i] = wanted[i];
        // The links take this for the start of a whole tensor, of which they touch only the lines that are
        // held.
        output = buffer - (first_line + wanted[i].begin) * link.line_size();
      }
      std::ranges::copy(call.inputs.subspan(link.first_input, link.inputs), inputs.begin() + 1);
      if (missing.size() > 0) {
        link.conv->RunPixels(
            {inputs, {&output, 1}, nullptr, call.workers},
            {(first_line + missing.begin) * link.width(), (first_line + missing.end) * link.width()},
            scratch);
      }
      inputs[0] = output;
    }
  }

  std::vector<Link> links_;
  int64_t band_;
  Offsets buffers_;
};

}  // namespace

KernelPtr MakeConvChain(std::vector<ChainLink> convolutions) {
  std::vector<Link> links;
  size_t first_input = 1;
  int64_t weights = 0;
  for (auto& [kernel, inputs] : convolutions) {
    const auto* conv = dynamic_cast<const PartialConv*>(kernel.get());
    if (conv == nullptr) return nullptr;
    weights += TapCount(conv->shape().window) * GroupInputs(conv->shape()) * conv->shape().output_channels;
    links.push_back({std::move(kernel), conv, first_input, inputs});
    first_input += inputs;
    if (links.size() > 1 && !links.back().ReadsEveryLine()) return nullptr;
  }
  // Each band reads all the weights again.
  if (links.size() > kMaxChainLinks || weights > kCachedElements) return nullptr;
  int64_t band = kMaxBand;
  while (band > 1 && PlaceBuffers(links, band).back() > kCachedElements) --band;
  if (PlaceBuffers(links, band).back() > kSpareElements) return nullptr;
  return std::make_unique<ConvChain>(std::move(links), band);
}

}  // namespace tensorsan::kernels
