#pragma once

#include "base/function_ref.h"
#include "gradient/backward.h"
#include "gradient/differentiate.h"

namespace tensorsan {

// A graph under construction, for a node of another graph.
class Region {
 public:
  explicit Region(const Provenance& origins) : origins_(origins), speller_(*graph_, origins) {}

  Speller& speller() { return speller_; }
  Term Argument(const TensorType& like);  // All of these come before the first capture.
  Term Capture(Value* outer);             // Null for null.
  const Values& captured() const { return captured_; }

  // Copies the nodes of `source`, and returns the copies of its outputs.
  Values Copy(const Graph& source, const Values& arguments);
  Values Gradients(const GradientRequest& request);
  std::unique_ptr<Graph> Finish(const Values& outputs);

 private:
  Provenance origins_;
  std::unique_ptr<Graph> graph_ = std::make_unique<Graph>();
  Speller speller_;
  Values captured_;
};

// The body of a Loop that runs a given number of trips.
class LoopBody : public Region {
 public:
  LoopBody(const Provenance& origins, const Terms& initial);

  Term trip() const { return trip_; }
  const Terms& state() const { return state_; }

  // Makes the Loop beside `trips`. The outputs are the next state, and then the rows to stack.
  Terms Run(Term trips, const Terms& outputs);

 private:
  Terms initial_;
  Term trip_;
  Term going_;
  Terms state_;
};

// Differentiates another spelling of the node, which gets the operands and gives the results. An omitted
// operand is null, and so are those past the last.
void GiveThrough(Backward& b, FunctionRef<Terms(const Terms& operands)> spelling);

}  // namespace tensorsan
