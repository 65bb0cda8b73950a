#pragma once

#include <memory>

#include "session/tape.h"

struct tensorsan_tape {
  std::shared_ptr<tensorsan::Tape> tape = std::make_shared<tensorsan::Tape>();  // Runs share it.
};
