#include "fuzz/harness/harness.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "formats/text.h"
#include "ir/text_parser.h"
#include "ir/text_printer.h"
#include "ir/verifier.h"
#include "ops/registry.h"

// A file may ask for a large tensor, and AllocateBytes then fails as it does on a small machine. Any other
// allocation of that size is reported.
extern "C" __attribute__((visibility("default"))) const char* __asan_default_options() {
  return "allocator_may_return_null=1:max_allocation_size_mb=64:malloc_context_size=4:quarantine_size_mb=32";
}

extern "C" __attribute__((visibility("default"))) const char* __ubsan_default_options() {
  return "print_stacktrace=1";
}

namespace tensorsan::fuzz {
namespace {

void CheckPrintable(const std::string& text) {
  for (const std::string_view line : SplitAt(text, '\n'))
    Check(Printable(line) == line, "a message is safe to print", line);
}

// A few bytes can fill a large constant, and printing it would take the fuzzer's time.
bool IsQuickToPrint(const Graph& graph) {
  constexpr int64_t kMostElements = 4096;
  constexpr int64_t kMostNodes = 2000;
  int64_t nodes = 0;
  for (const Node* node : graph.nodes()) {
    const auto* constant = node->As<Constant>();
    if (++nodes > kMostNodes || (constant != nullptr && constant->value.size() > kMostElements)) return false;
    if (!std::ranges::all_of(node->regions(), [](const auto& region) { return IsQuickToPrint(*region); }))
      return false;
  }
  return true;
}

struct Folder {
  Folder() { Check(mkdtemp(path.data()) != nullptr, "a scratch folder can be made", path); }
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::string path = std::filesystem::temp_directory_path() / "tensorsan-fuzz-XXXXXX";
};

}  // namespace

void Check(bool holds, std::string_view claim, std::string_view evidence) {
  if (holds) return;
  std::fputs(Format("ERROR: it is not so that {}\n", claim).c_str(), stderr);
  for (const std::string_view line : SplitAt(evidence, '\n'))
    std::fputs(Format("  {}\n", Printable(line)).c_str(), stderr);
  std::abort();
}

bool Accepts(FunctionRef<void()> read) {
  try {
    read();
    return true;
  } catch (const Error& error) {
    Check(error.kind() != ErrorKind::kInternal, "a refusal blames the input", error.message());
    CheckPrintable(error.message());
    CheckPrintable(error.help());
    return false;
  }
}

void CheckModel(const Model& model) {
  Check(model.inputs.size() == model.graph->arguments().size() &&
            model.outputs.size() == model.graph->outputs().size(),
        "the ports match the graph");
  std::string text;
  try {
    Verify(*model.graph);
    if (!IsQuickToPrint(*model.graph)) return;
    text = PrintGraph(*model.graph);
    CheckPrintable(text);
    const std::string again = PrintGraph(
        *ParseGraph(text, [](auto name, const auto& attributes) { return MakeOp(name, attributes); }));
    Check(again == text, "the text IR keeps a graph", text + again);
  } catch (const Error& error) {
    Check(false, "an accepted graph is sound", text + error.message());
  }
}

const std::string& ScratchFolder() {
  static const Folder folder;
  return folder.path;
}

std::string ScratchFile(std::string_view name, std::string_view bytes) {
  std::string path = Format("{}/{}", ScratchFolder(), name);
  // Some file systems flush a file that is truncated and written again.
  std::filesystem::remove(path);
  std::ofstream file(path, std::ios::binary);
  Check((file << bytes).flush().good(), "a scratch file can be written", path);
  return path;
}

}  // namespace tensorsan::fuzz
