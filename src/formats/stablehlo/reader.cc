#include "formats/stablehlo/reader.h"

#include <algorithm>

#include "formats/stablehlo/parser.h"
#include "formats/stablehlo/scanner.h"
#include "formats/stablehlo/survey.h"
#include "formats/stablehlo/translator.h"
#include "formats/text.h"

namespace tensorsan {
namespace stablehlo {
namespace {

constexpr std::string_view kBytecode = "ML\xefR";
constexpr std::string_view kXlaText = "HloModule ";
constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";
constexpr size_t kModuleHeadBytes = 1 << 16;
constexpr std::string_view kExportAsText =
    "export the function again, with jax.jit(f).lower(...).as_text(debug_info=True)";

bool IsUtf16(std::string_view bytes) {
  return bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
}

// A flatbuffer without an identifier, which holds the bytecode near its start.
bool IsSerializedExport(std::string_view bytes) {
  const std::string_view head = bytes.substr(0, 4096);
  const size_t start = head.find(kBytecode);
  return start != std::string_view::npos && head.substr(1, 3) == std::string_view("\0\0\0", 3) &&
         head.substr(start, 16).find("StableHLO") != std::string_view::npos;
}

bool OpensModule(std::string_view text) {
  if (text.starts_with(kUtf8Mark)) text.remove_prefix(kUtf8Mark.size());
  Scanner scanner(text, text);
  if (scanner.TakeWord("module")) return scanner.Sees("@") || scanner.Sees("{") || scanner.Sees("attributes");
  if (scanner.Take("#"))
    return scanner.TakeWord(scanner.PeekWord()) && scanner.Take("=") && scanner.Sees("loc(");
  return scanner.Sees("func.func") || scanner.Sees("\"builtin.module\"") || scanner.Sees("\"func.func\"");
}

// The one to read comes first.
std::vector<std::string> Signatures(const Module& module, const std::string& wanted) {
  std::vector<std::string> names;
  std::string list;
  for (const auto& [name, function] : module.functions) {
    if (!function.is_public) continue;
    names.emplace_back(name);
    if (list.size() < 256) list += (list.empty() ? "" : ", ") + Quoted(name);
  }
  Require(!names.empty(), "it has no public function");
  if (wanted.empty() && names.size() == 1) return names;
  const auto chosen = std::ranges::find(names, wanted.empty() ? "main" : wanted);
  if (chosen == names.end()) {
    throw Error(ErrorKind::kInvalid,
                wanted.empty() ? "it has several public functions, and none is 'main'"
                               : Format("it has no public function {}", Quoted(wanted)),
                Format("choose one with --signature: {}", list));
  }
  std::rotate(names.begin(), chosen, chosen + 1);
  return names;
}

// JAX's path into a tree, "params['dense'][0]", becomes "params.dense.0", which needs no quotes in a shell.
std::string PortName(std::string_view path) {
  std::string name;
  for (const char letter : Unescaped(path)) {
    if (letter == '[') {
      if (!name.empty()) name += '.';
    } else if (letter != ']' && letter != '\'' && letter != '"') {
      name += letter;
    }
  }
  return name;
}

void AddPorts(const Module& module, const Function& function, Model& model) {
  UniqueNames names;
  for (size_t i = 0; i < function.body.arguments.size(); ++i) {
    const Type& type = function.types[function.body.arguments[i]];
    const std::string name = PortName(module.locations[function.argument_locations[i]].name);
    const Port& port = model.inputs.emplace_back(Port{names.Claim(name.empty() ? Format("arg{}", i) : name),
                                                      TensorType::Of(type.element, type.shape)});
    model.graph->AddArgument(port.name, port.declared);
  }
  for (size_t i = 0; i < function.results.size(); ++i) {
    const Attr* info = i < function.result_attributes.size()
                           ? function.result_attributes[i].Find({"jax.result_info"})
                           : nullptr;
    std::string name = info != nullptr ? PortName(info->text) : "";
    if (name.empty()) name = function.results.size() > 1 ? Format("result.{}", i) : "result";
    model.outputs.push_back(
        {names.Claim(name), TensorType::Of(function.results[i].element, function.results[i].shape)});
  }
}

Model Read(std::string_view text, const std::string& signature) {
  const Module module = ParseModule(text);
  Model model{.format = "StableHLO", .graph = std::make_unique<Graph>()};
  model.signatures = Signatures(module, signature);
  const Function& entry = module.functions.at(model.signatures[0]);
  Survey(module, entry);
  Require(!entry.results.empty(), "the function {} returns nothing", Quoted(entry.name));
  model.notes.graph_name = Unescaped(module.name);
  AddPorts(module, entry, model);
  Translator(module).TranslateEntry(entry, *model.graph);
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    if (Value* output = model.graph->outputs()[i]; output->producer() != nullptr)
      output->name = model.outputs[i].name;
  }
  return model;
}

}  // namespace
}  // namespace stablehlo

bool IsStableHlo(std::string_view bytes) {
  using namespace stablehlo;
  if (bytes.starts_with(kBytecode) || bytes.starts_with(kXlaText) || IsSerializedExport(bytes)) return true;
  return IsUtf16(bytes) ? OpensModule(DecodeText(bytes.substr(0, kModuleHeadBytes))) : OpensModule(bytes);
}

Model ReadStableHlo(std::string_view bytes, const std::string& signature) {
  using namespace stablehlo;
  if (bytes.starts_with(kBytecode)) {
    throw Error(ErrorKind::kUnsupported, "it is MLIR bytecode, and only StableHLO's text is read",
                "save the text: jax.export.export(...)(...).mlir_module(), or convert the file with "
                "`stablehlo-translate --deserialize`");
  }
  if (IsSerializedExport(bytes)) {
    throw Error(ErrorKind::kUnsupported, "it is a serialised JAX export, and only StableHLO's text is read",
                "save the text: jax.export.deserialize(bytearray(data)).mlir_module()");
  }
  if (bytes.starts_with(kXlaText))
    throw Error(ErrorKind::kUnsupported, "it is XLA's HLO, not StableHLO", std::string(kExportAsText));
  try {
    const std::string decoded = IsUtf16(bytes) ? DecodeText(bytes) : "";
    if (bytes.starts_with(kUtf8Mark)) bytes.remove_prefix(kUtf8Mark.size());
    return Read(decoded.empty() ? bytes : decoded, signature);
  } catch (const Error& error) {
    if (!error.help().empty()) throw;
    throw Error(error.kind(), error.message(), std::string(kExportAsText));
  }
}

}  // namespace tensorsan
