#include <mutex>

#include "cli/command_line.h"
#include "cli/commands.h"
#include "report/text_report.h"
#include "serve/server.h"

namespace tensorsan {
namespace {

class ConsoleLog final : public serve::Log {
 public:
  explicit ConsoleLog(Console& console) : console_(console) {}

  void Note(std::string_view text) override {
    const std::lock_guard lock(mutex_);
    console_.Note(text);
  }

  void Failure(const Error& error) override {
    const std::lock_guard lock(mutex_);
    console_.PrintError(ErrorAsText(error, console_.error_palette()));
  }

  void FirstSighting(std::string_view model, const Finding& finding) override {
    const std::lock_guard lock(mutex_);
    console_.Note(
        Format("a request to model {} shows a new fault; /metrics counts those that follow", Quoted(model)));
    console_.PrintError(ParagraphsAsText({finding}, console_.error_palette()));
  }

 private:
  Console& console_;
  std::mutex mutex_;
};

}  // namespace

ExitStatus ServeCommand(const Arguments& arguments, Console& console) {
  serve::ServeOptions options = arguments.serve;
  options.drain_on_signals = true;
  ConsoleLog log(console);
  serve::Server server(arguments.model, options, arguments.session, Version(), log);
  server.Run([&] { console.Print(Format("serving on {}\n", server.url())); });
  return ExitStatus::kClean;
}

}  // namespace tensorsan
