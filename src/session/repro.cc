#include "session/repro.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "formats/arrays/array_file.h"
#include "formats/model_file.h"
#include "formats/onnx/writer.h"
#include "report/names.h"
#include "session/repro_reduce.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::ordered_json;

constexpr int kManifestVersion = 1;
constexpr const char* kManifestFormat = "tensorsan-repro";
constexpr const char* kManifestFile = "repro.json";
constexpr const char* kModelFile = "repro.onnx";

[[noreturn]] void FailInFolder(const fs::path& folder, const std::string& cause) {
  throw Error(ErrorKind::kInvalid, Format("cannot write a repro to {}: {}", Quoted(folder.string()), cause),
              "give --repro a new or empty folder that you may write to");
}

// FNV-1a. It tells a file that we wrote from one that has changed since.
std::string Checksum(const fs::path& path) {
  uint64_t hash = 0xcbf29ce484222325;
  const auto file = MappedFile::Open(path);
  for (const char byte : file->bytes()) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return Format("{:016x}", hash);
}

bool IsPlainFile(const fs::path& path) {
  std::error_code error;
  return fs::is_regular_file(fs::symlink_status(path, error));
}

bool IsPlainFolder(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(fs::symlink_status(path, error));
}

// Whether a name from a manifest stays inside the repro.
bool IsOwnPlace(const fs::path& folder, const fs::path& name) {
  return !name.has_parent_path() ||
         (name.parent_path() == kReproCaseFolder && IsPlainFolder(folder / kReproCaseFolder));
}

// The names of an earlier repro's files in the folder, if they are as it left them.
std::vector<std::string> EarlierFiles(const fs::path& folder) {
  if (!IsPlainFile(folder / kManifestFile)) return {};
  const Json manifest = Json::parse(MappedFile::Open(folder / kManifestFile)->bytes(), nullptr, false);
  const auto is = [&](const char* key, const Json& value) {
    return manifest.contains(key) && manifest[key] == value;
  };
  if (!is("format", kManifestFormat) || !is("version", kManifestVersion) || !manifest.contains("files"))
    return {};
  std::vector<std::string> names = {kManifestFile};
  for (const auto& file : manifest["files"].items()) {
    const fs::path path = folder / file.key();
    if (IsOwnPlace(folder, file.key()) && IsPlainFile(path) && file.value() == Checksum(path)) {
      names.push_back(file.key());
    }
  }
  return names;
}

void RemoveIfEmpty(const fs::path& folder) {
  std::error_code holds_files;
  if (IsPlainFolder(folder)) fs::remove(folder, holds_files);
}

void RemoveFiles(const fs::path& folder, const std::vector<std::string>& names) {
  std::error_code ignored;
  for (const std::string& name : names) fs::remove(folder / name, ignored);
  if (!names.empty()) RemoveIfEmpty(folder / kReproCaseFolder);
}

// Holds the files until all of them are written and verified.
class Staging {
 public:
  explicit Staging(fs::path folder) : folder_(std::move(folder)) {
    std::error_code error;
    fs::create_directories(folder_, error);
    if (error) FailInFolder(folder_, error.message());
    std::string pattern = folder_ / ".tensorsan-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) FailInFolder(folder_, std::generic_category().message(errno));
    path_ = pattern;
  }
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

  // Replaces an earlier repro, and nothing else.
  void Publish(const std::vector<std::string>& names) const {
    const std::vector<std::string> earlier = EarlierFiles(folder_);
    std::error_code error;
    for (const std::string& name : names) {
      if (fs::exists(fs::symlink_status(folder_ / name, error)) && std::ranges::count(earlier, name) == 0) {
        FailInFolder(folder_, Format("it holds a file {}, which would be lost", Quoted(name)));
      }
      if (!IsOwnPlace(folder_, name) && fs::exists(fs::symlink_status(folder_ / kReproCaseFolder, error))) {
        FailInFolder(folder_, Format("its {} is not a folder", Quoted(kReproCaseFolder)));
      }
    }
    RemoveFiles(folder_, earlier);
    for (const std::string& name : names) {
      fs::create_directories((folder_ / name).parent_path(), error);
      fs::rename(path_ / name, folder_ / name, error);
      if (error) FailInFolder(folder_, error.message());
    }
  }

 private:
  fs::path folder_;
  fs::path path_;
};

std::string ForShell(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("_-./=:").find(c) != std::string_view::npos;
  };
  if (std::ranges::all_of(word, is_plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "'";
}

std::vector<std::string> FlagsOf(const CheckOptions& options) {
  std::vector<std::string> flags;
  if (options.as != ElementType::kUnknown)
    flags = {"--as", options.as == ElementType::kF16 ? "fp16" : "bf16"};
  if (options.backward) flags.emplace_back("--backward");
  if (!options.clamp) flags.emplace_back("--no-clamp");
  if (options.tolerance != CheckOptions().tolerance) {
    flags.insert(flags.end(), {"--tolerance", Format("{}", options.tolerance)});
  }
  return flags;
}

// ONNX wants a type and a rank for each output. Where inference has none, a run tells them.
Model WithTypedOutputs(const Witness& witness) {
  const Model& source = witness.session->model();
  Model model{.inputs = source.inputs, .outputs = source.outputs, .graph = source.graph->Clone()};
  const std::vector<Tensor> results = witness.session->Run(witness.inputs).outputs;
  for (size_t i = 0; i < model.outputs.size(); ++i) {
    TensorType& declared = model.outputs[i].declared;
    const Value* value = model.graph->outputs()[i];
    if (declared.shape || (value->type && value->type.shape)) continue;
    if (!results.empty()) {
      declared = TensorType::Of(results[i].element(), results[i].shape());
    } else if (value->producer() != nullptr && value->producer()->operand(0) != nullptr) {
      declared = value->producer()->operand(0)->type;  // No run gets this far, so nothing contradicts it.
    }
    if (!declared.shape) declared.shape.emplace();
    for (Dim& dim : *declared.shape) dim = Dim::Unknown();
  }
  return model;
}

std::vector<std::string> WriteInputs(const fs::path& folder, const Model& model,
                                     const std::vector<Tensor>& inputs) {
  std::vector<NamedTensor> named;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i]) named.push_back({model.inputs[i].name, inputs[i]});
  }
  return WriteOutputs(folder, named);
}

void VerifyFiles(const std::string& path, const std::vector<std::string>& inputs, const CheckOptions& options,
                 const Finding& finding, int threads) {
  const Session session(ReadModelFile(path), {.threads = threads});
  const Outcome outcome = session.Check(ReadInputs(session.model(), inputs), options);
  Expect(std::ranges::any_of(outcome.findings,
                             [&](const Finding& found) { return IsSameFault(found, finding); }),
         "the repro loses its fault when it is written");
}

int64_t BytesOfConstants(const Graph& graph) {
  int64_t bytes = 0;
  for (const Node* node : graph.nodes()) {
    if (const auto* constant = node->As<Constant>()) bytes += constant->value.byte_size();
    for (const auto& region : node->regions()) bytes += BytesOfConstants(*region);
  }
  return bytes;
}

void RequireRoom(int64_t bytes, int64_t most_bytes) {
  if (bytes <= most_bytes) return;
  Fail(ErrorKind::kLimit, "the repro takes {} or more, and there is room for {}", FormatBytes(bytes),
       FormatBytes(std::max<int64_t>(most_bytes, 0)));
}

}  // namespace

int64_t StoredBytes(const Tensor& tensor) {
  constexpr int64_t kHeader = 128;
  const int64_t header = kHeader + 24 * tensor.rank();
  if (!HoldsStrings(tensor))  // NumPy has no bfloat16 and no tiny types, so those are widened.
    return header + (tensor.element() >= ElementType::kBF16 ? 4 * tensor.size() : tensor.byte_size());
  size_t longest = 1;  // NumPy pads each string to it, with four bytes for a character.
  for (int64_t i = 0; i < tensor.size(); ++i) longest = std::max(longest, StringAt(tensor, i).size());
  return header + tensor.size() * 4 * longest;
}

Repro WriteRepro(const Session& session, const std::vector<Tensor>& inputs, const CheckOptions& options,
                 const Finding& finding, const std::string& folder, bool save_case, int64_t most_bytes) {
  const Staging staging(folder);
  const std::optional<Witness> witness = ReduceFault(session, inputs, options, finding);
  if (!witness) {
    throw Error(
        ErrorKind::kInvalid,
        Format("the fault at {} does not show again, so there is no repro", Quoted(finding.origin.name)),
        "check the model with the inputs that showed it");
  }
  const Model model = WithTypedOutputs(*witness);
  int64_t bytes = BytesOfConstants(*model.graph);
  for (const Tensor& input : witness->inputs) bytes += StoredBytes(input);
  RequireRoom(bytes, most_bytes);
  std::vector<std::string> paths =
      WriteOnnxModel(model, staging.path() / kModelFile, {.keep_declared_outputs = true});

  Json manifest = {{"format", kManifestFormat}, {"version", kManifestVersion}, {"model", kModelFile}};
  manifest["inputs"] = Json::object();
  std::vector<NamedTensor> tensors;
  for (size_t i = 0; i < model.inputs.size(); ++i)
    tensors.push_back({model.inputs[i].name, witness->inputs[i]});
  const std::vector<std::string> input_paths = WriteOutputs(staging.path(), tensors);
  std::vector<std::string> command = {"tensorsan", "check", kModelFile};
  std::vector<std::string> staged_inputs;
  for (size_t i = 0; i < tensors.size(); ++i) {
    const std::string file = fs::path(input_paths[i]).filename();
    manifest["inputs"][tensors[i].name] = file;
    command.insert(command.end(), {"-i", Format("{}={}", tensors[i].name, file)});
    staged_inputs.push_back(Format("{}={}", tensors[i].name, input_paths[i]));
    paths.push_back(input_paths[i]);
  }
  for (const std::string& flag : FlagsOf(options)) command.push_back(flag);
  VerifyFiles(paths.front(), staged_inputs, options, finding, session.threads());

  if (save_case) {
    for (std::string& path : WriteInputs(staging.path() / kReproCaseFolder, session.model(), inputs))
      paths.push_back(std::move(path));
  }

  const Repro repro{folder, save_case ? (fs::path(folder) / kReproCaseFolder).string() : "",
                    CountComputingNodes(*model.graph), CountComputingNodes(*session.model().graph),
                    Join(command, " ", ForShell)};
  manifest["command"] = repro.command;
  manifest["finding"] = {{"kind", Name(finding.kind)},
                         {"severity", Name(finding.severity)},
                         {"node", finding.origin.name},
                         {"message", witness->finding.message}};
  manifest["nodes"] = repro.nodes;
  manifest["original_nodes"] = repro.original_nodes;
  std::vector<std::string> names;
  for (const fs::path path : paths)
    manifest["files"][names.emplace_back(path.lexically_relative(staging.path()))] = Checksum(path);
  WriteFileAtomically(staging.path() / names.emplace_back(kManifestFile),
                      {manifest.dump(2, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace), "\n"});
  bytes = 0;
  for (const std::string& name : names) bytes += fs::file_size(staging.path() / name);
  RequireRoom(bytes, most_bytes);
  staging.Publish(names);
  return repro;
}

void RemoveRepro(const std::string& folder) {
  const std::vector<std::string> names = EarlierFiles(folder);
  RemoveFiles(folder, names);
  if (!names.empty()) RemoveIfEmpty(folder);
}

}  // namespace tensorsan
