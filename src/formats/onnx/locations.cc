#include "formats/onnx/locations.h"

#include <algorithm>
#include <array>
#include <optional>
#include <unordered_map>

#include "base/format.h"
#include "formats/text.h"

namespace tensorsan::onnx {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

struct Frame {
  std::string path;
  std::string_view line;
};

std::string_view LeadingDigits(std::string_view text) {
  return text.substr(0, text.find_first_not_of("0123456789"));
}

// `File "model.py", line 42, in forward`
std::optional<Frame> ParseTracebackLine(std::string_view line) {
  constexpr std::string_view kBefore = "File \"";
  constexpr std::string_view kBetween = "\", line ";
  line = Trim(line);
  const size_t end = line.rfind(kBetween);
  if (!line.starts_with(kBefore) || end == kNowhere || end < kBefore.size()) return std::nullopt;
  return Frame{std::string(line.substr(kBefore.size(), end - kBefore.size())),
               LeadingDigits(line.substr(end + kBetween.size()))};
}

// `model.py(42): forward`
std::optional<Frame> ParseTorchScriptLine(std::string_view line) {
  const size_t close = line.rfind("): ");
  const size_t open = close != kNowhere ? line.rfind('(', close) : kNowhere;
  if (open == kNowhere) return std::nullopt;
  const std::string_view number = line.substr(open + 1, close - open - 1);
  if (number != LeadingDigits(number)) return std::nullopt;
  return Frame{std::string(line.substr(0, open)), number};
}

// The path from the package's name on, if the file belongs to an installed package.
std::optional<std::string_view> PathInPackages(std::string_view path) {
  for (const std::string_view folder : {"/site-packages/", "/dist-packages/"}) {
    if (const size_t start = path.rfind(folder); start != kNowhere) return path.substr(start + folder.size());
  }
  return std::nullopt;
}

bool IsFrameworkFile(std::string_view path) {
  if (path.starts_with("<eval_with_key") || path.starts_with("<frozen ")) return true;
  if (const auto installed = PathInPackages(path)) return installed->starts_with("torch/");
  // A user's own folder may be called torch, so only PyTorch's parts count.
  constexpr auto kParts = std::to_array<std::string_view>(
      {"_", "amp/", "autograd/", "export/", "functional.py", "fx/", "jit/", "nn/", "onnx/", "utils/"});
  const std::string rooted = Format("/{}", path);
  return std::ranges::any_of(
      kParts, [&](std::string_view part) { return rooted.find(Format("/torch/{}", part)) != kNowhere; });
}

// `lines` has the innermost frame first.
std::string FirstUserFrame(const Names& lines, std::optional<Frame> (*parse)(std::string_view)) {
  for (const std::string_view line : lines) {
    std::optional<Frame> frame = parse(line);
    if (!frame || frame->path.empty() || frame->line.empty()) continue;
    std::ranges::replace(frame->path, '\\', '/');
    if (IsFrameworkFile(frame->path)) continue;
    return Format("{}:{}", PathInPackages(frame->path).value_or(frame->path), frame->line);
  }
  return {};
}

std::string SourceOf(const NodeProto& node) {
  if (node.stack_trace.empty() && node.doc_string.empty()) return {};
  Names lines = SplitAt(node.stack_trace.empty() ? node.doc_string : node.stack_trace, '\n');
  if (node.stack_trace.empty()) {
    if (std::string source = FirstUserFrame(lines, ParseTorchScriptLine); !source.empty()) return source;
  }
  std::ranges::reverse(lines);
  return FirstUserFrame(lines, ParseTracebackLine);
}

// "['', 'encoder', 'encoder.norm', 'pow_3']" lists the whole path of each enclosing module, then the
// operation.
std::string ScopeFromNameScopes(std::string_view list) {
  const Names pieces = SplitAt(list, '\'');
  if (pieces.size() < 5) return {};
  const std::string_view module = pieces[pieces.size() - 4];
  return module.starts_with("_empty_nn_module_stack") ? "" : std::string(module);
}

std::string ScopeFromWeights(const NodeProto& node) {
  for (const std::string_view input : node.inputs) {
    if (input.ends_with(".weight") || input.ends_with(".bias"))
      return std::string(input.substr(0, input.rfind('.')));
  }
  return {};
}

std::string CommonScope(std::string_view a, std::string_view b) {
  Names common = SplitAt(a, '.');
  common.erase(std::ranges::mismatch(common, SplitAt(b, '.')).in1, common.end());
  return Join(common, ".");
}

// The dynamo exporter's optimiser drops the notes of the nodes that it rewrites. Such a node belongs to the
// module that holds both its neighbours. Their lines would only be a guess, so it gets no source.
void ScopeFromNeighbours(const GraphProto& graph, std::vector<Location>& locations) {
  std::unordered_map<std::string_view, size_t> producers;
  std::unordered_map<std::string_view, size_t> first_readers;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    for (const std::string_view output : graph.nodes[i].outputs) producers.emplace(output, i);
    for (const std::string_view input : graph.nodes[i].inputs) first_readers.emplace(input, i);
  }
  constexpr size_t kLongestScope = 1024;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const NodeProto& node = graph.nodes[i];
    if (!node.name_scopes.empty() || !locations[i].scope.empty()) continue;
    if (node.inputs.empty() || node.outputs.empty()) continue;
    const auto before = producers.find(node.inputs[0]);
    const auto after = first_readers.find(node.outputs[0]);
    if (before == producers.end() || after == first_readers.end()) continue;
    const std::string& first = locations[before->second].scope;
    const std::string& second = locations[after->second].scope;
    if (std::max(first.size(), second.size()) <= kLongestScope)
      locations[i].scope = CommonScope(first, second);
  }
}

}  // namespace

// "/encoder/layer/layer.0/norm/Pow" is in encoder.layer.0.norm: an item of a Sequential repeats its name.
std::string ScopeFromNodeName(std::string_view name) {
  if (!name.starts_with('/')) return {};
  std::string scope;
  scope.reserve(name.size());
  std::string_view rest = name.substr(1, name.rfind('/'));
  while (!rest.empty()) {
    const std::string_view module = rest.substr(0, rest.find('/'));
    rest.remove_prefix(module.size() + 1);
    if (rest.starts_with(module) && rest.substr(module.size()).starts_with('.')) continue;
    scope.append(module).append(rest.empty() ? "" : ".");
  }
  return scope;
}

std::vector<Location> LocateNodes(const GraphProto& graph) {
  std::vector<Location> locations;
  locations.reserve(graph.nodes.size());
  bool from_dynamo = false;
  std::unordered_map<std::string_view, std::string> sources;  // Each layer repeats the same traces.
  for (const NodeProto& node : graph.nodes) {
    const auto [source, is_new] =
        sources.try_emplace(node.stack_trace.empty() ? node.doc_string : node.stack_trace);
    if (is_new) source->second = SourceOf(node);
    from_dynamo |= !node.name_scopes.empty();
    std::string scope =
        node.name_scopes.empty() ? ScopeFromNodeName(node.name) : ScopeFromNameScopes(node.name_scopes);
    locations.push_back({source->second, scope.empty() ? ScopeFromWeights(node) : std::move(scope)});
  }
  if (from_dynamo) ScopeFromNeighbours(graph, locations);
  return locations;
}

}  // namespace tensorsan::onnx
