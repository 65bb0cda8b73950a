#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "session/fuzz_edges.h"
#include "session/fuzz_random.h"
#include "session/input_ranges.h"
#include "session/session.h"

namespace tensorsan {

// One element of an edge's value, and its gradient by the inputs that may move.
class Probe {
 public:
  struct Reading {
    double value = 0;
    std::vector<Tensor> gradients;  // In float64. Absent for an input that stays.
  };

  Probe(const Session& session, const Edge& edge, const InputRanges& ranges);

  static bool CanMove(const Model& model, const InputRanges& ranges);

  const Edge& edge() const { return edge_; }

  // Nothing if the run stops.
  std::optional<Reading> Read(std::vector<Tensor> inputs, int64_t element) const;

 private:
  const Edge& edge_;
  std::vector<size_t> moving_;
  std::unique_ptr<Session> session_;
};

// Steps from one case toward an edge, within the ranges.
class Climb {
 public:
  Climb(const Probe& probe, int64_t element, const InputRanges& ranges)
      : probe_(probe), element_(element), ranges_(ranges) {}

  // The inputs to try after these, or nothing if the climb is over. It costs one forward and backward run.
  std::optional<std::vector<Tensor>> After(const std::vector<Tensor>& inputs, FuzzRandom& random);

  bool crossed() const { return crossed_; }

 private:
  void Judge(double value);
  std::vector<Tensor> Step(FuzzRandom& random) const;

  const Probe& probe_;
  const int64_t element_;
  const InputRanges& ranges_;
  std::vector<Tensor> foothold_;  // The last inputs that had a gradient.
  Probe::Reading reading_;
  std::optional<double> best_;
  double radius_ = 0.25;  // How far an element may move in one step, as a share of its range.
  int idle_ = 0;
  bool crossed_ = false;
  bool straddled_ = false;  // The value has been on both sides of its pole.
};

}  // namespace tensorsan
