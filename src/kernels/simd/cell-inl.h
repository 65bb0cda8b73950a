#pragma once

#include "kernels/layer_loops.h"
#include "kernels/simd/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tensorsan::kernels::HWY_NAMESPACE {

// The two shares of each gate of one vector of units.
template <int kGates>
struct Gates {
  const CellStep& step;
  int64_t unit;

  HWY_INLINE Vector FromInput(int gate) const {
    return Read(step.from_input, gate) + Read(step.input_bias, gate);
  }
  HWY_INLINE Vector FromHidden(int gate) const {
    return Read(step.from_hidden, gate) + Read(step.hidden_bias, gate);
  }
  HWY_INLINE Vector operator[](int gate) const { return FromInput(gate) + FromHidden(gate); }
  HWY_INLINE Vector Read(const float* gates, int gate) const {
    return Load(gates + unit * kGates + gate * kLanes);
  }
};

HWY_INLINE Vector MixState(Vector update, Vector candidate, Vector hidden) {
  return hn::MulAdd(Splat(1) - update, Tanh(candidate), update * hidden);
}

inline void StepLstm(const CellStep& step) {
  enum Gate { kInput, kOutput, kForget, kCandidate };
  for (int64_t i = 0; i < step.vectors * kLanes; i += kLanes) {
    const Gates<4> gates{step, i};
    Store(hn::MulAdd(Sigmoid(gates[kForget]), Load(step.memory + i),
                     Sigmoid(gates[kInput]) * Tanh(gates[kCandidate])),
          step.memory + i);
  }
  // A loop of its own has a shorter chain of dependent work, so more of its turns overlap.
  for (int64_t i = 0; i < step.vectors * kLanes; i += kLanes) {
    Store(Sigmoid(Gates<4>{step, i}[kOutput]) * Tanh(Load(step.memory + i)), step.next_hidden + i);
  }
}

enum GruGate { kUpdate, kReset, kNewState };

inline void StepGru(const CellStep& step) {
  for (int64_t i = 0; i < step.vectors * kLanes; i += kLanes) {
    const Gates<3> gates{step, i};
    const Vector candidate =
        hn::MulAdd(Sigmoid(gates[kReset]), gates.FromHidden(kNewState), gates.FromInput(kNewState));
    Store(MixState(Sigmoid(gates[kUpdate]), candidate, Load(step.hidden + i)), step.next_hidden + i);
  }
}

inline void StepGruGates(const CellStep& step) {
  for (int64_t i = 0; i < step.vectors * kLanes; i += kLanes) {
    const Gates<2> gates{step, i};
    Store(Sigmoid(gates[kUpdate]), step.memory + i);
    Store(Sigmoid(gates[kReset]) * Load(step.hidden + i), step.next_hidden + i);
  }
}

inline void StepGruCandidate(const CellStep& step) {
  for (int64_t i = 0; i < step.vectors * kLanes; i += kLanes) {
    Store(MixState(Load(step.memory + i), Gates<1>{step, i}[0], Load(step.hidden + i)), step.next_hidden + i);
  }
}

inline void StepRnn(const CellStep& step) {
  for (int64_t i = 0; i < step.vectors * kLanes; i += kLanes)
    Store(Tanh(Gates<1>{step, i}[0]), step.next_hidden + i);
}

}  // namespace tensorsan::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
