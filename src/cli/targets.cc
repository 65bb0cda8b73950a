#include "cli/targets.h"

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "session/repro.h"

namespace tensorsan {
namespace {

namespace fs = std::filesystem;

fs::path Resolved(const fs::path& path) {
  std::error_code error;
  return fs::weakly_canonical(fs::absolute(path, error), error);
}

std::vector<fs::path> Sources(const Arguments& arguments) {
  std::vector<std::string> paths = {arguments.model, arguments.other_model, arguments.against, arguments.data,
                                    arguments.suppressions};
  // Only the model can tell where the name ends in NAME=FILE.
  for (const std::string& input : arguments.inputs) {
    paths.push_back(input);
    for (size_t i = 0; i < input.size(); ++i) {
      if (input[i] == '=') paths.push_back(input.substr(i + 1));
    }
  }
  std::vector<fs::path> sources;
  std::error_code error;
  for (const std::string& path : paths) {
    if (fs::exists(path, error)) sources.push_back(Resolved(path));
  }
  return sources;
}

[[noreturn]] void Refuse(const std::string& path, std::string_view cause, std::string help) {
  throw Error(ErrorKind::kInvalid, Format("cannot write {}: {}", Printable(path), cause), std::move(help));
}

void CheckReports(const Arguments& arguments, const std::vector<fs::path>& sources) {
  std::vector<fs::path> reports;
  std::error_code error;
  for (const std::string& path : {arguments.json, arguments.sarif, arguments.html, arguments.trace}) {
    if (path.empty() || path == "-" || fs::is_other(path, error)) continue;
    const fs::path target = Resolved(path);
    if (fs::is_directory(target, error)) Refuse(path, "it is a folder", "add a name for the file");
    if (!fs::is_directory(target.parent_path(), error))
      Refuse(path, "there is no such folder", "make the folder first");
    if (std::ranges::count(sources, target) > 0)
      Refuse(path, "this command reads it", "give the report another name");
    if (std::ranges::count(reports, target) > 0)
      Refuse(path, "two reports have that name", "give each its own file");
    reports.push_back(target);
  }
}

}  // namespace

void CheckTargets(const Arguments& arguments) {
  const std::vector<fs::path> sources = Sources(arguments);
  CheckReports(arguments, sources);
  if (!arguments.output_file.empty() && std::ranges::count(sources, Resolved(arguments.output_file)) > 0) {
    Refuse(arguments.output_file, "this command reads it", "give the new model another name");
  }
  if (!arguments.output_file.empty() && !arguments.json.empty() &&
      Resolved(arguments.output_file) == Resolved(arguments.json)) {
    Refuse(arguments.json, "the new model has that name", "give the report another name");
  }
  if (arguments.repro.empty()) return;
  for (const fs::path& source : sources) {
    const fs::path inside = source.lexically_relative(Resolved(arguments.repro));
    const auto has = [&](const char* part) {
      return std::find(inside.begin(), inside.end(), part) != inside.end();
    };
    if (has(kReproCaseFolder) && !has("..")) {
      Refuse(arguments.repro, "a new repro would replace the case that this command reads",
             "give --repro another folder");
    }
  }
}

}  // namespace tensorsan
