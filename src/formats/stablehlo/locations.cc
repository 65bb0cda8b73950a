#include "formats/stablehlo/locations.h"

#include <algorithm>
#include <array>

#include "formats/text.h"

namespace tensorsan::stablehlo {
namespace {

constexpr size_t kLongestText = 1024;  // Each node holds a copy.

std::string PathOf(std::string_view file) {
  std::string path = Unescaped(file);
  std::ranges::replace(path, '\\', '/');
  return path;
}

// The path from the package's name on. Empty unless the file belongs to an installed package.
std::string_view PathInPackages(std::string_view path) {
  for (const std::string_view folder : {"/site-packages/", "/dist-packages/"}) {
    const size_t start = path.rfind(folder);
    if (start != std::string_view::npos) return path.substr(start + folder.size());
  }
  return {};
}

bool IsOfFramework(std::string_view file) {
  constexpr auto kFrameworks = std::to_array<std::string_view>(
      {"jax/", "jaxlib/", "flax/", "haiku/", "equinox/", "optax/", "keras/", "chex/", "jaxtyping/"});
  const std::string path = PathOf(file);
  const std::string_view installed = PathInPackages(path);
  if (path.starts_with("<frozen ") || path.find("/jax/_src/") != std::string::npos) return true;
  if (installed.empty() && path.find("/lib/python3") != std::string::npos) return true;
  return std::ranges::any_of(kFrameworks, [&](std::string_view name) { return installed.starts_with(name); });
}

// What `first` says, and else what `second` does.
Location Either(Location first, const Location& second) {
  if (first.name.empty()) first.name = second.name;
  if (first.file.empty()) first = {first.name, second.file, second.line};
  return first;
}

// JAX's own marks among the names of jax.named_scope.
bool IsScope(std::string_view part) {
  constexpr auto kMarks = std::to_array<std::string_view>(
      {"", "while", "body", "body_pred", "cond", "closed_call", "checkpoint", "rematted_computation"});
  return std::ranges::count(kMarks, part) == 0 && !part.starts_with("branch_") &&
         part.find_first_of("()>") == std::string_view::npos;
}

}  // namespace

Location LocationReader::Read(Scanner& scanner, int depth) const {
  scanner.CheckNesting(depth);
  if (scanner.Peek() == '"') return ReadAfterString(scanner, depth);
  if (scanner.Peek() == '#') {
    const auto found = aliases_.find(scanner.Name('#'));
    return found != aliases_.end() ? found->second : Location();
  }
  Location location;
  if (scanner.TakeWord("callsite")) {
    scanner.Need("(");
    location = Read(scanner, depth + 1);
    scanner.Need("at");
    location = Either(location, Read(scanner, depth + 1));
    scanner.Need(")");
  } else if (scanner.TakeWord("fused")) {
    if (scanner.Peek() == '<') scanner.Bracketed();
    scanner.Need("[");
    for (; !scanner.Take("]"); scanner.Take(",")) location = Either(location, Read(scanner, depth + 1));
  } else if (!scanner.TakeWord("unknown")) {
    scanner.Expected("a location");
  }
  return location;
}

// `"file":line:column to line:column`, or `"name"(location)`.
Location LocationReader::ReadAfterString(Scanner& scanner, int depth) const {
  std::string_view text = scanner.String();
  if (text.size() > kLongestText) text = {};
  if (scanner.Take(":")) {
    const int64_t line = scanner.Integer();
    while (scanner.Take(":") || scanner.TakeWord("to")) {
      if (scanner.SeesNumber()) scanner.Integer();
    }
    return IsOfFramework(text) ? Location() : Location{{}, text, line};
  }
  // "add:" names only the primitive, and wraps the real name.
  Location location{.name = text.ends_with(':') ? "" : text};
  if (!scanner.Take("(")) return location;
  location = Either(location, Read(scanner, depth + 1));
  scanner.Need(")");
  return location;
}

std::string SourceOf(const Location& location) {
  if (location.file.empty()) return {};
  const std::string path = PathOf(location.file);
  const std::string_view installed = PathInPackages(path);
  return Format("{}:{}", installed.empty() ? std::string_view(path) : installed, location.line);
}

std::string ScopeOf(const Location& location, const std::string& outer) {
  std::vector<std::string_view> parts = SplitAt(location.name, '/');
  parts.pop_back();
  std::string scope = outer;
  for (const std::string_view part : parts) {
    if (IsScope(part) && scope.size() < kLongestText)
      scope.append(scope.empty() ? "" : ".").append(Unescaped(part));
  }
  return scope;
}

}  // namespace tensorsan::stablehlo
