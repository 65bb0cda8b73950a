#pragma once

#include <string>
#include <vector>

#include "cli/console.h"
#include "serve/options.h"
#include "session/convert.h"
#include "session/optimize.h"
#include "session/session.h"

namespace tensorsan {

enum class ExitStatus { kClean = 0, kFinding = 1, kBadInput = 2 };

// Each command reads the fields that it has flags for.
struct Arguments {
  std::string model;
  std::string signature;
  std::vector<std::string> inputs;
  std::vector<std::string> dims;
  std::string output_folder;
  std::string json;
  std::string html;
  SessionOptions session;
  CheckOptions check;

  std::string other_model;
  std::string against;

  std::string data;
  std::string suppressions;
  std::string sarif;
  std::string repro;
  std::vector<std::string> ranges;
  int fuzz = 0;
  int64_t seed = 0;
  bool prove = false;
  bool all_headroom = false;

  serve::ServeOptions serve;

  int runs = 20;
  bool checked = false;
  bool profile = false;
  std::string trace;

  std::string output_file;
  std::vector<std::string> disabled_passes;
  std::vector<std::string> print_after;
  double opt_tolerance = OptimizeOptions().tolerance;
  ConvertOptions convert;
  std::vector<std::string> gradient_of;
  std::vector<std::string> with_respect_to;

  bool ir = false;
  bool lowered = false;
  bool placement = false;
  bool brief = false;
};

ExitStatus RunCommand(const Arguments& arguments, Console& console);
ExitStatus CheckCommand(const Arguments& arguments, Console& console);
ExitStatus DiffCommand(const Arguments& arguments, Console& console);
ExitStatus OptCommand(const Arguments& arguments, Console& console);
ExitStatus ConvertCommand(const Arguments& arguments, Console& console);
ExitStatus GradCommand(const Arguments& arguments, Console& console);
ExitStatus InspectCommand(const Arguments& arguments, Console& console);
ExitStatus BenchCommand(const Arguments& arguments, Console& console);
ExitStatus ServeCommand(const Arguments& arguments, Console& console);

}  // namespace tensorsan
