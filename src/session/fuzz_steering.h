#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "session/fuzz_random.h"
#include "session/fuzz_shapes.h"
#include "session/session.h"

namespace tensorsan {

struct FuzzCase {
  size_t sample = 0;  // The one that it derives from.
  Sizes sizes;
  std::vector<Tensor> inputs;
};

// How near one run brought a node to a fault.
struct Pressure {
  OriginPtr origin;
  bool toward_zero = false;  // Whether the fault is a pole at zero, or else overflow.
  double level = 0;          // In powers of two. At 0 the fault occurs.
};

// From the outcome's headroom if it has any, and otherwise from a run node by node. If `also` is set, there
// is such a run in any case, and it sees it.
std::vector<Pressure> MeasurePressure(const Session& session, const std::vector<Tensor>& inputs,
                                      const Outcome& outcome, const Observer& also);

// Keeps, for the nodes nearest to a fault, the case that came nearest.
class Steering {
 public:
  struct Lead {
    OriginPtr origin;
    std::shared_ptr<const FuzzCase> start;
  };

  void Learn(const std::shared_ptr<const FuzzCase>& tried, const std::vector<Pressure>& pressures,
             const std::vector<Finding>& findings);

  // A node to press further, if any is worth it.
  std::optional<Lead> Choose(FuzzRandom& random);

 private:
  struct Target {
    Lead lead;
    double level = 0;
    bool responds = false;  // Whether inputs have moved its level.
    bool reached = false;
    int64_t idle = 0;  // The times that it was chosen since it last rose.
  };

  std::vector<Target*> Ranked();

  std::vector<Target> targets_;
  std::map<std::pair<const Origin*, bool>, size_t> places_;
};

}  // namespace tensorsan
