#include "serve/repository.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <ranges>

#include "base/file.h"
#include "formats/text.h"
#include "ir/text_syntax.h"

namespace tensorsan::serve {
namespace {

namespace fs = std::filesystem;

constexpr auto kExtensions =
    std::to_array<std::string_view>({".onnx", ".tflite", ".pb", ".graphdef", ".mlir", ".stablehlo", ".tir"});
constexpr const char* kConfigFile = "config.pbtxt";

bool IsFolder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool Exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

bool IsSavedModel(const fs::path& path) { return Exists(path / "saved_model.pb"); }

bool IsModel(const fs::path& path) {
  std::error_code ignored;
  if (IsFolder(path)) return IsSavedModel(path);
  return !fs::is_other(path, ignored) &&
         std::ranges::count(kExtensions, Lowercase(path.extension().string())) > 0;
}

// In order, and without hidden ones.
std::vector<fs::path> EntriesOf(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (!entry->path().filename().string().starts_with('.')) entries.push_back(entry->path());
  }
  if (error) {
    throw Error(ErrorKind::kInvalid,
                Format("cannot read the folder {}: {}", Printable(folder.string()), error.message()),
                "give a folder of models that you may read");
  }
  std::ranges::sort(entries);
  return entries;
}

// The only model in a version's folder, or else the one called `model`.
fs::path ModelIn(const fs::path& folder, const ModelConfig& config) {
  fs::path found = folder;
  if (!config.model_file.empty()) {
    found /= config.model_file;
  } else if (!IsSavedModel(folder)) {
    std::vector<fs::path> models = EntriesOf(folder);
    // Triton keeps an ONNX file with external data in a folder model.onnx.
    std::erase_if(models,
                  [](const fs::path& path) { return !IsModel(path) && path.filename() != "model.onnx"; });
    const bool several = models.size() > 1;
    if (several) std::erase_if(models, [](const fs::path& path) { return path.stem() != "model"; });
    if (models.size() != 1) {
      throw Error(
          ErrorKind::kInvalid,
          Format("{} holds {}", Printable(folder.string()),
                 several ? "several models" : "no model that tensorsan reads"),
          "keep one there, such as model.onnx, or name it with default_model_filename in config.pbtxt");
    }
    found = models.front();
  }
  return IsFolder(found) && Exists(found / "model.onnx") ? found / "model.onnx" : found;
}

ModelConfig ConfigIn(const fs::path& folder, const std::string& name) {
  const fs::path path = folder / kConfigFile;
  if (!Exists(path)) return {};
  try {
    std::error_code ignored;
    Require(!fs::is_other(path, ignored), "it is not a regular file");
    ModelConfig config = ParseModelConfig(MappedFile::Open(path)->bytes());
    Require(config.name.empty() || config.name == name, "its name is {}, but its folder's is {}",
            Quoted(config.name), Quoted(name));
    return config;
  } catch (const Error& error) {
    throw error.Within(Printable(path.string()), "correct it, or remove it: a model needs no config.pbtxt");
  }
}

std::map<int64_t, fs::path> VersionsIn(const fs::path& folder) {
  std::map<int64_t, fs::path> versions;
  for (const fs::path& entry : EntriesOf(folder)) {
    const std::string name = entry.filename();
    const std::optional<int64_t> number = ParseNumber<int64_t>(name);
    if (number && *number >= 0 && std::to_string(*number) == name && IsFolder(entry))
      versions[*number] = entry;
  }
  return versions;
}

// Adds nothing for a folder that shows no sign of being a model's.
void AddFolder(const fs::path& folder, const std::string& name, std::vector<ModelSource>& sources) {
  std::map<int64_t, fs::path> versions;
  ModelConfig config;
  try {
    versions = VersionsIn(folder);
    if (versions.empty() && !Exists(folder / kConfigFile) && std::ranges::none_of(EntriesOf(folder), IsModel))
      return;
    if (versions.empty()) versions[1] = folder;
    config = ConfigIn(folder, name);
  } catch (const Error& error) {
    if (name != "lost+found")
      sources.push_back(
          {.name = name, .version = versions.empty() ? 1 : versions.rbegin()->first, .failure = error});
    return;
  }
  std::set<int64_t> chosen = config.versions;
  for (auto version = versions.rbegin(); config.versions.empty() && version != versions.rend(); ++version) {
    if (std::ssize(chosen) < config.latest_versions) chosen.insert(version->first);
  }
  for (const int64_t version : chosen) {
    ModelSource& source =
        sources.emplace_back(ModelSource{.name = name, .version = version, .config = config});
    try {
      if (!versions.contains(version)) {
        throw Error(ErrorKind::kInvalid, Format("{} has no folder {}", Printable(folder.string()), version),
                    "add it, or change version_policy in config.pbtxt");
      }
      source.path = ModelIn(versions[version], config);
    } catch (const Error& error) {
      source.failure = error;
    }
  }
}

bool HoldsOnlyVersions(const fs::path& folder) {
  const size_t versions = VersionsIn(folder).size();
  return versions > 0 && versions == EntriesOf(folder).size();
}

std::string NameOfFolder(const fs::path& folder) {
  std::error_code ignored;
  const fs::path whole = fs::absolute(folder, ignored).lexically_normal();
  return (whole.has_filename() ? whole : whole.parent_path()).filename();
}

}  // namespace

std::vector<ModelSource> FindModels(const std::string& path) {
  const fs::path root = path;
  std::vector<ModelSource> sources;
  if (Exists(root) && !IsFolder(root)) return {{.name = root.stem(), .path = path}};
  if (IsSavedModel(root) || Exists(root / kConfigFile) || HoldsOnlyVersions(root)) {
    AddFolder(root, NameOfFolder(root), sources);
    return sources;
  }
  std::map<std::string, fs::path> entries;
  for (const fs::path& entry : EntriesOf(root)) {
    const std::string name = IsFolder(entry) ? entry.filename() : entry.stem();
    const size_t before = sources.size();
    if (IsFolder(entry)) {
      AddFolder(entry, name, sources);
    } else if (IsModel(entry)) {
      sources.push_back({.name = name, .path = entry});
    }
    if (sources.size() > before && !entries.emplace(name, entry).second) {
      throw Error(ErrorKind::kInvalid,
                  Format("{} and {} would both be the model {}", Printable(entries[name].string()),
                         Printable(entry.string()), Quoted(name)),
                  "rename one of them");
    }
  }
  if (sources.empty()) {
    throw Error(ErrorKind::kInvalid, Format("{} holds no model", Printable(path)),
                Format("put NAME/1/model.onnx there, a SavedModel's folder, or a file that ends in {}",
                       Join(kExtensions)));
  }
  return sources;
}

}  // namespace tensorsan::serve
