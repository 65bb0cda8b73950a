#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "session/input_ranges.h"
#include "session/input_sizes.h"
#include "session/session.h"

namespace tensorsan {

struct FuzzOptions {
  int64_t runs = 100;
  uint64_t seed = 0;
  SizeSettings dims;  // These sizes stay as they are.
  bool steer = true;  // Without it, every case is drawn afresh.
  bool climb = true;  // Without it, steering uses no gradient.
};

// `number` counts from 1, and `description` is safe to print: "batch=2, length=7; mask: left padding".
using FuzzCallback = std::function<void(int64_t number, const std::string& description,
                                        const std::vector<Tensor>& inputs, const Outcome& outcome)>;

// Checks `options.runs` awkward cases within the ranges. The same arguments give the same cases. The search
// starts from `samples`, or from generated inputs if there is none; it does not report the samples
// themselves.
void Fuzz(const Session& session, const std::vector<std::vector<Tensor>>& samples, const InputRanges& ranges,
          const CheckOptions& check, const FuzzOptions& options, const FuzzCallback& on_case);

}  // namespace tensorsan
