#include "kernels/rotary.h"

#include "kernels/broadcast.h"
#include "kernels/loops.h"
#include "kernels/tasks.h"

namespace tensorsan::kernels {
namespace {

void RotateNeighbours(const RotaryRow& row) {
  const int64_t step = row.second_table_offset == 0 ? 1 : 2;
  for (int64_t pair = 0; pair < row.half; ++pair) {
    const float first = row.x[2 * pair];
    const float second = row.x[2 * pair + 1];
    const int64_t i = pair * step;
    const int64_t j = i + step - 1;
    row.y[2 * pair] = first * row.cos[i] - second * row.sin[i];
    row.y[2 * pair + 1] = second * row.cos[j] + first * row.sin[j];
  }
}

class Rotary final : public Kernel {
 public:
  Rotary(const Loops& loops, const RotaryShape& shape)
      : loop_(shape.interleaved ? RotateNeighbours : loops.rotate_halves),
        rows_(ElementCount(shape.rows)),
        width_(shape.width),
        second_table_offset_(shape.shared_tables ? 0 : shape.width / 2),
        x_(shape.rows, shape.row_strides[0]),
        cos_(shape.rows, shape.row_strides[1]),
        sin_(shape.rows, shape.row_strides[2]) {}

  std::string_view name() const override { return "rotary"; }

  void Run(const Call& call) const override {
    ForRanges(call.workers, rows_, static_cast<double>(width_) / 2 + 40, [&](Range rows, std::byte*) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        loop_({FloatInput(call, 0) + x_.Offset(row), FloatInput(call, 1) + cos_.Offset(row),
               FloatInput(call, 2) + sin_.Offset(row), FloatOutput(call) + row * width_, width_ / 2,
               second_table_offset_});
      }
    });
  }

 private:
  decltype(Loops::rotate_halves) loop_;
  int64_t rows_;
  int64_t width_;
  int64_t second_table_offset_;
  StridedIndex x_;
  StridedIndex cos_;
  StridedIndex sin_;
};

}  // namespace

KernelPtr MakeRotary(Isa isa, const RotaryShape& shape) {
  return std::make_unique<Rotary>(LoopsFor(isa), shape);
}

}  // namespace tensorsan::kernels
