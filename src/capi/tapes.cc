#include "capi/tapes.h"

#include <algorithm>

#include "capi/border.h"
#include "capi/tensors.h"

using namespace tensorsan;
using namespace tensorsan::capi;

tensorsan_status* tensorsan_tape_create(tensorsan_tape** out) {
  return Create(out, [] { return std::make_unique<tensorsan_tape>(); });
}

void tensorsan_tape_free(tensorsan_tape* tape) { delete tape; }

tensorsan_status* tensorsan_tape_watch(tensorsan_tape* tape, const tensorsan_tensor* tensor) {
  return Guarded([&] {
    NotNull(tensor, "tensor");
    NotNull(tape, "tape")->tape->Watch(tensor->key, tensor->tensor);
  });
}

tensorsan_status* tensorsan_tape_gradients(const tensorsan_tape* tape, const tensorsan_tensor* const* targets,
                                           const tensorsan_tensor* const* cotangents, size_t target_count,
                                           const tensorsan_tensor* const* sources, size_t source_count,
                                           tensorsan_tensor** out) {
  return Guarded([&] {
    std::fill_n(NotNull(out, "out"), source_count, nullptr);
    std::vector<Tape::Target> seeds;
    for (size_t i = 0; i < target_count; ++i) {
      const bool is_given = cotangents != nullptr && cotangents[i] != nullptr;
      seeds.push_back({NotNull(NotNull(targets, "targets")[i], "a target")->key,
                       is_given ? cotangents[i]->tensor : Tensor()});
    }
    std::vector<Tape::Key> keys;
    for (size_t i = 0; i < source_count; ++i)
      keys.push_back(NotNull(NotNull(sources, "sources")[i], "a source")->key);
    std::vector<std::unique_ptr<tensorsan_tensor>> gradients;
    for (Tensor& gradient : NotNull(tape, "tape")->tape->Gradients(seeds, keys))
      gradients.push_back(std::make_unique<tensorsan_tensor>(std::move(gradient)));
    for (size_t i = 0; i < source_count; ++i) out[i] = gradients[i].release();
  });
}
