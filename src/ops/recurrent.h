#pragma once

#include "ops/registry.h"

// Each takes (X, W, R, B?, sequence_lens?, initial_h?) and gives (Y, Y_h?).
namespace tensorsan {

struct RecurrentAttributes {
  enum class Direction : uint8_t { kForward, kReverse, kBidirectional };
  Direction direction = Direction::kForward;
  std::optional<int64_t> hidden_size;
  bool layout = false;  // Whether the batch axis comes first.
  std::optional<float> clip;
  std::vector<std::string> activations;
  std::vector<float> activation_alpha;
  std::vector<float> activation_beta;

  void Describe(AttributeVisitor& attributes);
  double Flops(Types in, const TensorType& out) const;
  int64_t direction_count() const { return direction == Direction::kBidirectional ? 2 : 1; }
};

constexpr OpInfo RecurrentInfo(std::string_view name, int max_operands, int max_results) {
  return {.name = name,
          .min_operands = 3,
          .max_operands = max_operands,
          .max_results = max_results,
          .index_operands = {4},
          .accepts_unranked = true};
}

struct RNN : RecurrentAttributes {
  static constexpr OpInfo kInfo = RecurrentInfo("RNN", 6, 2);
  void Infer(Types in, std::span<TensorType> out) const;
  void Evaluate(Tensors in, std::span<Tensor> out, FaultSink& faults) const;
};

struct GRU : RecurrentAttributes {
  static constexpr OpInfo kInfo = RecurrentInfo("GRU", 6, 2);
  bool linear_before_reset = false;
  void Describe(AttributeVisitor& attributes);
  void Infer(Types in, std::span<TensorType> out) const;
  void Evaluate(Tensors in, std::span<Tensor> out, FaultSink& faults) const;
};

// It also takes (initial_c?, P?) and gives Y_c?.
struct LSTM : RecurrentAttributes {
  static constexpr OpInfo kInfo = RecurrentInfo("LSTM", 8, 3);
  bool input_forget = false;
  void Describe(AttributeVisitor& attributes);
  void Infer(Types in, std::span<TensorType> out) const;
  void Evaluate(Tensors in, std::span<Tensor> out, FaultSink& faults) const;
};

void AddRecurrentOps(OpList& list);

}  // namespace tensorsan
