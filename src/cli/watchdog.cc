#include "cli/watchdog.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <fstream>

#include "cli/commands.h"
#include "report/text_report.h"
#include "session/draft.h"

namespace tensorsan {
namespace {

constexpr std::array kEndingSignals = {SIGINT, SIGTERM, SIGHUP};

std::atomic<int> caught_signal = 0;

void NoteSignal(int number) { caught_signal = number; }

// A signal that the caller ignores or handles stays so.
void ReplaceHandlers(void (*from)(int), void (*to)(int)) {
  for (const int number : kEndingSignals) {
    struct sigaction action{};
    if (sigaction(number, nullptr, &action) != 0 || action.sa_handler != from) continue;
    action.sa_handler = to;
    action.sa_flags = SA_RESTART;
    sigaction(number, &action, nullptr);
  }
}

void ObeySignal() {
  const int number = caught_signal;
  if (number == 0) return;
  AbandonDrafts();
  ReplaceHandlers(NoteSignal, SIG_DFL);
  raise(number);
}

int64_t PrivateResidentBytes() {
  int64_t mapped = 0;
  int64_t resident = 0;
  int64_t shared = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident >> shared;
  return (resident - shared) * sysconf(_SC_PAGESIZE);
}

}  // namespace

Watchdog::Watchdog(const ProcessLimits& limits, bool has_drafts, std::string model, const Palette& palette)
    : limits_(limits), model_(std::move(model)), palette_(palette) {
  if (!limits.seconds && !limits.bytes && !has_drafts) return;
  thread_ = std::thread([this] { Watch(); });
  if (has_drafts) ReplaceHandlers(SIG_DFL, NoteSignal);
}

Watchdog::~Watchdog() {
  if (!thread_.joinable()) return;
  {
    const std::lock_guard lock(mutex_);
    is_finished_ = true;
  }
  finished_.notify_one();
  thread_.join();
  ReplaceHandlers(NoteSignal, SIG_DFL);
  ObeySignal();
}

void Watchdog::Watch() {
  // A thread can touch some tens of MiB of new pages in 2 ms.
  const std::chrono::milliseconds period(limits_.bytes ? 2 : 20);
  std::unique_lock lock(mutex_);
  while (!finished_.wait_for(lock, period, [this] { return is_finished_; })) {
    ObeySignal();
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - start_;
    if (limits_.seconds && spent.count() > *limits_.seconds) {
      Stop(Format("stopped at the --timeout of {} s", *limits_.seconds),
           "allow more time, use smaller inputs, or look for a Loop that never ends");
    }
    if (limits_.bytes && PrivateResidentBytes() > *limits_.bytes) {
      Stop(Format("stopped at the --max-memory of {}", FormatBytes(static_cast<double>(*limits_.bytes))),
           "allow more memory, use smaller inputs, or check the sizes that the model computes");
    }
  }
}

void Watchdog::Stop(std::string_view cause, std::string help) const {
  AbandonDrafts();
  const Error error(ErrorKind::kLimit, Format("{}: {}", Printable(model_), cause), std::move(help));
  const char* past_progress = isatty(STDERR_FILENO) != 0 ? "\n" : "";
  std::fputs((past_progress + ErrorAsText(error, palette_)).c_str(), stderr);
  _exit(static_cast<int>(ExitStatus::kBadInput));
}

}  // namespace tensorsan
