#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "report/palette.h"

namespace tensorsan {

// Standard output, for results, and standard error, for the rest. Colour and progress go only to a terminal.
class Console {
 public:
  Console();
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console() { ClearProgress(); }

  bool output_is_terminal() const { return output_is_terminal_; }
  const Palette& output_palette() const { return report_on_output_ ? error_palette_ : output_palette_; }
  const Palette& error_palette() const { return error_palette_; }

  // When the reader of a pipe has left, the text is dropped, so that files and the exit status stay right.
  void Print(std::string_view text);
  void PrintError(std::string_view text);
  void Note(std::string_view message);

  // Shows one line until the next text.
  void Progress(std::string_view activity);
  void ProgressBar(std::string_view activity, int64_t done, int64_t total);

  // A path of "-" means standard output. Reserve it first, so that Print writes to standard error.
  void ReserveOutput() { report_on_output_ = true; }
  void WriteReport(const std::string& path, std::string_view report);

 private:
  void WriteOutput(std::string_view text);
  void ShowProgress(const std::string& line);
  void ClearProgress();

  bool output_is_terminal_;
  bool shows_progress_;
  Palette output_palette_;
  Palette error_palette_;
  bool report_on_output_ = false;
  size_t progress_width_ = 0;
  std::chrono::steady_clock::time_point bar_drawn_;
};

}  // namespace tensorsan
