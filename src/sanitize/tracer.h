#pragma once

#include <unordered_map>
#include <vector>

#include "sanitize/execution.h"
#include "sanitize/ledger.h"
#include "sanitize/mask.h"

namespace tensorsan {

// What one fault has done to one value.
struct Taint {
  Ledger::FaultId fault = 0;
  Ledger::TrailId trail = Ledger::kStartOfTrail;
  Mask spoiled;   // These elements have no right value: they are NaN, or come from a NaN or a bad index.
  Mask infinite;  // These are infinite. The graph may yet make sense of them, as 1 / (1 + inf) does.
  Tensor shadow;
  bool misshapen = false;  // The fault decided the value's shape, perhaps as empty.

  explicit operator bool() const { return spoiled || infinite || shadow || misshapen; }
};

struct Traced {
  Tensor value;
  std::vector<Taint> taints;

  Mask Spoiled() const;  // By any fault.
};

// Thrown when a node cannot run. The ledger holds the reason.
struct RunStopped {};

// The machine (see ops/interpreter.h) that runs an imported graph on the exact plan, opens a fault where one
// is born, and carries it forward element by element.
class Tracer {
 public:
  using Datum = Traced;
  using Data = std::vector<Traced>;

  Tracer(ExactPlan& plan, RunContext& context, Ledger& ledger)
      : plan_(plan), context_(context), ledger_(ledger) {}

  // An input or a weight. `origin` must outlive the ledger.
  Traced Admit(const Origin& origin, const Tensor& tensor);

  Data RunOp(const Node& node, const Data& operands);
  Data RunRegion(const Node& node, size_t region, Data arguments);
  static Traced Wrap(Tensor tensor) { return {std::move(tensor)}; }
  static const Tensor& Unwrap(const Traced& traced) { return traced.value; }
  Traced Stack(const Node& loop, size_t result, const Data& rows);
  static void Steered(const Data& conditions, Data& results);

 private:
  struct IntegerFaults;

  [[noreturn]] void Stop(const Node& node, const Data& operands, const Error& error);
  void Inherit(const Execution& run, const Data& operands, Data& results);
  void OpenIntegerFaults(const Execution& run, const IntegerFaults& faults, const Data& operands,
                         Data& results);
  void OpenFloatFaults(const Execution& run, Data& results);
  void OpenInfinities(const Execution& run, Data& results);

  // Makes an error of each fault that spoiled some of these elements, and returns the other elements.
  Mask Blame(const Traced& traced, const Mask& elements, const std::string& effect);

  ExactPlan& plan_;
  RunContext& context_;
  Ledger& ledger_;
  std::unordered_map<const Node*, Traced> weights_;
};

}  // namespace tensorsan
