#pragma once

#include <optional>
#include <set>
#include <unordered_map>
#include <vector>

#include "sanitize/execution.h"
#include "sanitize/taint.h"

namespace tensorsan {

// What all the parts of one traced run share.
struct Trial {
  const Model& model;
  const std::vector<Tensor>& inputs;
  const std::set<const Origin*>&
      repaired;            // These keep what overflows 16 bits, and so do the nodes that it reaches.
  bool follows_underflow;  // That takes most of the time.
  ExactPlan& plan;
  RunContext& context;
  Ledger& ledger;
};

// Thrown when a node cannot run. The ledger holds the reason.
struct RunStopped {};

// The machine (see ops/interpreter.h) that runs a graph on the exact plan, opens a fault where one is born,
// and carries it forward element by element.
class Tracer {
 public:
  using Datum = Traced;
  using Data = std::vector<Traced>;

  explicit Tracer(const Trial& trial) : trial_(trial) {}

  // An input or a weight. `origin` must outlive the ledger.
  Traced Admit(const Origin& origin, const Tensor& tensor);

  Data RunOp(const Node& node, const Data& operands);
  Data RunRegion(const Node& node, size_t region, Data arguments);
  static Traced Wrap(Tensor tensor) { return {std::move(tensor)}; }
  static const Tensor& Unwrap(const Traced& traced) { return traced.value; }
  Traced Stack(const Node& loop, size_t result, const Data& rows);
  static void Steered(const Data& conditions, Data& results);

 private:
  [[noreturn]] void Stop(const Node& node, const Data& operands, const Error& error);

  Trial trial_;
  std::unordered_map<const Node*, Traced> weights_;
  std::optional<Execution> last_;  // A RoundTo that overflows tells of the node before it.
};

}  // namespace tensorsan
