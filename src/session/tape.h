#pragma once

#include <cstdint>
#include <memory>
#include <unordered_map>
#include <vector>

#include "base/fork.h"
#include "session/session.h"

namespace tensorsan {

// Records runs of sessions, and goes back through them. Many threads may use it at once.
class Tape {
 public:
  // A tensor's identity, which the caller keeps beside it. No tensor has the key 0.
  using Key = uint64_t;
  static Key NewKey();

  struct Target {
    Key key = 0;
    Tensor cotangent;  // Absent for ones.
  };

  // Only the tensor's type and shape matter.
  void Watch(Key key, const Tensor& tensor);

  // Takes a run that reached its end, with a key or 0 for each input. If the tape follows one of them, it
  // keeps a copy of the inputs, and follows the float outputs. Returns a key for each output, or 0.
  std::vector<Key> Record(const std::shared_ptr<const Session>& session, const std::vector<Tensor>& inputs,
                          const std::vector<Key>& keys, const Outcome& outcome);

  // For each source, the gradient of the sum of the targets times their cotangents. The caller may write to
  // them.
  std::vector<Tensor> Gradients(const std::vector<Target>& targets, const std::vector<Key>& sources,
                                const RunOptions& options = {}) const;

 private:
  struct Followed {
    ElementType element;
    Shape shape;
  };
  struct Step {
    std::shared_ptr<const Session> session;
    uint64_t run = 0;
    std::vector<Tensor> inputs;
    std::vector<Key> input_keys;  // 0 for one that the tape did not follow then.
    std::vector<Key> output_keys;
  };
  class Sweep;

  mutable ForkSafeMutex mutex_;
  std::unordered_map<Key, Followed> followed_;
  std::vector<std::shared_ptr<const Step>> steps_;
};

}  // namespace tensorsan
