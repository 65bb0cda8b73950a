#pragma once

#include <string>
#include <vector>

#include "cli/console.h"
#include "session/session.h"

namespace tensorsan {

enum class ExitStatus { kClean = 0, kFinding = 1, kBadInput = 2 };

// Each command reads the fields that it has flags for.
struct Arguments {
  std::string model;
  std::vector<std::string> inputs;
  std::vector<std::string> dims;
  std::string output_folder;
  std::string json;
  SessionOptions session;
  CheckOptions check;

  int runs = 20;
  bool checked = false;
  bool profile = false;

  bool ir = false;
  bool lowered = false;
  bool brief = false;
};

ExitStatus RunCommand(const Arguments& arguments, Console& console);
ExitStatus CheckCommand(const Arguments& arguments, Console& console);
ExitStatus InspectCommand(const Arguments& arguments, Console& console);
ExitStatus BenchCommand(const Arguments& arguments, Console& console);

}  // namespace tensorsan
