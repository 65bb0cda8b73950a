#include "cli/console.h"

#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cstring>

#include "base/error.h"
#include "base/file.h"

namespace tensorsan {
namespace {

std::string_view Environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

bool IsCapableTerminal(int descriptor) { return isatty(descriptor) != 0 && Environment("TERM") != "dumb"; }

Palette PaletteFor(int descriptor) {
  return {IsCapableTerminal(descriptor) && Environment("NO_COLOR").empty()};
}

bool Write(std::FILE* stream, std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), stream) == text.size() && std::fflush(stream) == 0;
}

}  // namespace

Console::Console()
    : output_is_terminal_(isatty(STDOUT_FILENO) != 0),
      shows_progress_(IsCapableTerminal(STDERR_FILENO)),
      output_palette_(PaletteFor(STDOUT_FILENO)),
      error_palette_(PaletteFor(STDERR_FILENO)) {
  // These would kill the program, where a failed write can be handled.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

void Console::Print(std::string_view text) { report_on_output_ ? PrintError(text) : WriteOutput(text); }

void Console::PrintError(std::string_view text) {
  ClearProgress();
  Write(stderr, text);
}

void Console::Note(std::string_view message) {
  PrintError(Format("{} {}\n", error_palette_.Notice("note:"), message));
}

void Console::Progress(std::string_view activity) { ShowProgress(Format("{}...", activity)); }

void Console::ProgressBar(std::string_view activity, int64_t done, int64_t total) {
  constexpr int64_t kWidth = 30;
  const auto now = std::chrono::steady_clock::now();
  if (done > 0 && now - bar_drawn_ < std::chrono::milliseconds(50)) return;
  bar_drawn_ = now;
  ShowProgress(
      Format("{} [{:<{}}] {}/{}", activity, std::string(kWidth * done / total, '#'), kWidth, done, total));
}

void Console::ShowProgress(const std::string& line) {
  if (!shows_progress_) return;
  PrintError(line);
  progress_width_ = line.size();
}

void Console::WriteReport(const std::string& path, std::string_view report) {
  if (path == "-") return WriteOutput(report);
  ClearProgress();
  WriteFileAtomically(path, {report});
}

void Console::WriteOutput(std::string_view text) {
  ClearProgress();
  if (!Write(stdout, text) && errno != EPIPE) {
    throw Error(ErrorKind::kInvalid, Format("cannot write to standard output: {}", std::strerror(errno)),
                "check where the output is redirected");
  }
}

void Console::ClearProgress() {
  if (progress_width_ == 0) return;
  std::fprintf(stderr, "\r%*s\r", static_cast<int>(progress_width_), "");
  progress_width_ = 0;
}

}  // namespace tensorsan
