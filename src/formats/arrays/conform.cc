#include "formats/arrays/conform.h"

#include <algorithm>
#include <cmath>

#include "base/float_flags.h"
#include "tensor/convert.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

// Named sizes are not compared with each other: exporters give one name to sizes that differ.
bool Fits(const Shape& shape, const TensorType& declared) {
  return !declared.shape || std::ranges::equal(shape, declared.dims(), [](int64_t size, const Dim& dim) {
    return !dim.is_constant() || dim.constant() == size;
  });
}

std::string ShapeAdvice(const Shape& shape, const TensorType& declared) {
  const int64_t rank = std::ssize(shape);
  Shape batched = shape;
  batched.insert(batched.begin(), 1);
  if (Fits(batched, declared)) return Format("add a batch axis, to give the shape {}", ToString(batched));
  if (rank > 0 && shape[0] == 1) {
    const Shape unbatched(shape.begin() + 1, shape.end());
    if (Fits(unbatched, declared))
      return Format("drop the first axis, to give the shape {}", ToString(unbatched));
  }
  if (rank != declared.rank()) return Format("give it rank {}, not {}", declared.rank(), rank);
  if (rank == 2 && Fits({shape[1], shape[0]}, declared)) return "transpose it";
  if (rank == 4 && Fits({shape[0], shape[3], shape[1], shape[2]}, declared)) {
    return "put the channels first: x.transpose(0, 3, 1, 2)";
  }
  if (rank == 4 && Fits({shape[0], shape[2], shape[3], shape[1]}, declared)) {
    return "put the channels last: x.transpose(0, 2, 3, 1)";
  }
  int64_t axis = 0;
  while (!declared.dim(axis).is_constant() || declared.dim(axis).constant() == shape[axis]) ++axis;
  return Format("the model fixes the size of axis {} at {}, not {}", axis, declared.dim(axis).constant(),
                shape[axis]);
}

// The first element that `converted` does not stand for, if any.
std::optional<int64_t> FirstLoss(const Tensor& original, const Tensor& converted) {
  const Tensor wide_before = Convert(original, ElementType::kF64);
  const Tensor wide_after = Convert(converted, ElementType::kF64);
  const std::span<const double> before = wide_before.values<double>();
  const std::span<const double> after = wide_after.values<double>();
  const bool may_round = IsFloat(converted.element());
  for (int64_t i = 0; i < original.size(); ++i) {
    if (std::isfinite(before[i]) && IsTiny(converted.element()) && may_round &&
        std::abs(before[i]) > LargestFinite(converted.element()))
      return i;
    if (may_round ? std::isfinite(before[i]) != std::isfinite(after[i]) : before[i] != after[i]) return i;
  }
  return std::nullopt;
}

std::string ValueAdvice(double value, ElementType wanted) {
  if (wanted == ElementType::kBool) return "give only 0 and 1, or true and false";
  if (IsInteger(wanted) && value != std::trunc(value))
    return "give integers: round the values first, if you mean to";
  return Format("keep the values within the range of {}", wanted);
}

}  // namespace

Tensor ConformInput(const Model& model, const Port& input, const Tensor& tensor, std::string_view source) {
  const auto misfit = [&](std::string_view detail, std::string help) {
    return Error(
        ErrorKind::kInvalid,
        Format("{} does not fit input {} of {}\n  expected  {}\n  found     {}{}", source, Quoted(input.name),
               Printable(model.path), Printable(Describe(input.declared)), Describe(tensor), detail),
        std::move(help));
  };
  if (!Fits(tensor.shape(), input.declared)) throw misfit("", ShapeAdvice(tensor.shape(), input.declared));
  const ElementType wanted = input.declared.element;
  if (tensor.element() == wanted) return tensor;
  if (tensor.size() > 0 && (HoldsStrings(tensor) || wanted == ElementType::kString)) {
    throw misfit("", HoldsStrings(tensor) ? "give numbers, not text strings"
                                          : "give strings, in a .json, .npy or .pb file");
  }
  Tensor converted = Convert(tensor, wanted);
  const std::optional<int64_t> loss = FirstLoss(tensor, converted);
  TakeFaultFlags();  // They are not the model's.
  if (loss) {
    throw misfit(Format(", with {} at {}, which {} cannot hold", tensor.TextAt(*loss),
                        ToString(Unravel(*loss, tensor.shape())), wanted),
                 ValueAdvice(tensor.FloatAt(*loss), wanted));
  }
  return converted;
}

Tensor ShapeTable(const Tensor& table, const TensorType& declared) {
  if (!declared.shape) return table;
  const int64_t rows = table.shape()[0];
  const int64_t columns = table.shape()[1];
  const bool takes_column = declared.rank() == 1 ? rows > 1 : declared.rank() == 2 && declared.dim(1) == 1;
  if (takes_column && columns == 2 && IsInteger(table.element()) && IsFloat(declared.element)) {
    throw Error(ErrorKind::kInvalid, "the table has 2 columns, and the input's shape takes 1",
                "if its commas are decimal commas, write decimal points; otherwise remove a column");
  }
  if (declared.rank() == 2) return table;
  if (declared.rank() == 0) return table.size() == 1 ? table.Reshaped({}) : table;
  if (declared.rank() == 1) return rows == 1 || columns == 1 ? table.Reshaped({table.size()}) : table;
  // Each row is one flattened sample.
  const Dims sample(declared.dims().begin() + 1, declared.dims().end());
  if (std::ranges::all_of(sample, &Dim::is_constant) && Product(sample) == columns) {
    Shape shape = {rows};
    for (const Dim& dim : sample) shape.push_back(dim.constant());
    return table.Reshaped(shape);
  }
  // The table is the last two axes of a single sample.
  Shape shape(declared.rank() - 2, 1);
  shape.insert(shape.end(), {rows, columns});
  return Fits(shape, declared) ? table.Reshaped(shape) : table;
}

}  // namespace tensorsan
