#include "ops/cast.h"

#include "ops/rules.h"
#include "tensor/convert.h"

namespace tensorsan {
namespace {

void DropFloat8Attributes(AttributeVisitor& attributes) {
  std::optional<int64_t> saturate;
  std::optional<std::string> round_mode;
  attributes("saturate", saturate);
  attributes("round_mode", round_mode);
}

TensorType InferCast(const TensorType& from, ElementType to) {
  std::optional<Dims> contents = from.contents;
  if (contents && to == ElementType::kBool) {
    for (Dim& dim : *contents) dim = dim.is_constant() ? Dim(dim == 0 ? 0 : 1) : Dim::Unknown();
  }
  return WithContents({to, from.shape}, std::move(contents));
}

}  // namespace

void Cast::Describe(AttributeVisitor& attributes) {
  attributes.Required("to", to);
  DropFloat8Attributes(attributes);
}

TensorType Cast::Infer(Types in) const { return InferCast(in[0], to); }
void Cast::Evaluate(Tensors in, Tensor& out) const { ConvertInto(in[0], out); }

void CastLike::Describe(AttributeVisitor& attributes) { DropFloat8Attributes(attributes); }
TensorType CastLike::Infer(Types in) const { return in[1] ? InferCast(in[0], in[1].element) : TensorType(); }
void CastLike::Evaluate(Tensors in, Tensor& out) const { ConvertInto(in[0], out); }

void AddCastOps(OpList& list) { list.Add<Cast, CastLike>(); }

}  // namespace tensorsan
