#include "session/samples.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <set>

#include "formats/arrays/array_file.h"
#include "formats/text.h"
#include "tensor/convert.h"
#include "tensor/strings.h"

namespace tensorsan {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kFirstKept = 32;
constexpr const char* kLayoutHelp =
    "give each sample one .npz file, or a subfolder with a file for each input, such as NAME.npy";

struct Listing {
  std::vector<fs::path> entries;  // Arrays and folders.
  std::vector<fs::path> arrays;
  std::vector<std::string> others;
};

bool IsFolder(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

// A broken link counts, so that reading it fails aloud. A pipe does not, since reading it could hang.
bool IsArrayFile(const fs::path& path) {
  constexpr auto kExtensions = std::to_array<std::string_view>({".npz", ".npy", ".pb", ".json", ".csv"});
  std::error_code error;
  return std::ranges::count(kExtensions, Lowercase(path.extension().string())) > 0 &&
         (fs::is_regular_file(path, error) || !fs::exists(path, error));
}

Listing List(const fs::path& folder) {
  std::vector<fs::path> paths;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    if (!entry->path().filename().string().starts_with('.')) paths.push_back(entry->path());
  }
  if (error) {
    throw Error(ErrorKind::kInvalid,
                Format("cannot read the folder {}: {}", Printable(folder.string()), error.message()),
                "--data takes a folder of samples; give a single file with -i");
  }
  std::ranges::sort(
      paths, [](const fs::path& a, const fs::path& b) { return strverscmp(a.c_str(), b.c_str()) < 0; });
  Listing listing;
  for (const fs::path& path : paths) {
    if (IsArrayFile(path)) listing.arrays.push_back(path);
    if (IsArrayFile(path) || IsFolder(path)) {
      listing.entries.push_back(path);
    } else {
      listing.others.push_back(path.string());
    }
  }
  return listing;
}

// A name may hold characters that a file's cannot, so only letters and digits are compared.
std::string Skeleton(std::string name) {
  std::erase_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0; });
  return name;
}

// A file goes by a port's name, or by its place, as in the test data of ONNX: input_0.pb.
const Port* PortOf(const fs::path& file, const std::vector<Port>& ports, std::string_view role) {
  const std::string stem = file.stem().string();
  if (const auto port = std::ranges::find(ports, stem, &Port::name); port != ports.end()) return &*port;
  const auto is_alike = [&](const Port& port) { return Skeleton(port.name) == Skeleton(stem); };
  if (std::ranges::count_if(ports, is_alike) == 1) return &*std::ranges::find_if(ports, is_alike);
  int place = 0;
  for (const Port& port : ports) {
    if (!port.default_value && file.filename() == Format("{}_{}.pb", role, place++)) return &port;
  }
  return nullptr;
}

Sample SampleOfFile(const Model& model, const fs::path& file) {
  const int64_t needed =
      std::ranges::count_if(model.inputs, [](const Port& port) { return !port.default_value; });
  const std::string extension = Lowercase(file.extension().string());
  if (needed > 1 && extension != ".npz" && extension != ".json") {
    throw Error(ErrorKind::kInvalid,
                Format("{} holds one array, but a sample of {} needs {}", Printable(file.string()),
                       Printable(model.path), needed),
                kLayoutHelp);
  }
  return {file.string(), {file.string()}};
}

Sample SampleOfFolder(const Model& model, const fs::path& folder, const std::vector<fs::path>& files) {
  Sample sample{folder.string()};
  std::vector<fs::path> spare;
  for (const fs::path& file : files) {
    if (const Port* input = PortOf(file, model.inputs, "input")) {
      sample.arguments.push_back(Format("{}={}", input->name, file.string()));
    } else if (PortOf(file, model.outputs, "output") == nullptr) {
      spare.push_back(file);
    }
  }
  if (sample.arguments.empty() && spare.size() == 1) return {sample.path, {spare[0].string()}};
  // A spare file is harmless, unless it may be a misspelling of an input that was not given.
  if (!spare.empty() && sample.arguments.size() < model.inputs.size()) {
    throw Error(
        ErrorKind::kInvalid,
        Format("{} is named after no input of {}", Printable(spare[0].string()), Printable(model.path)),
        Format("{}; `tensorsan inspect` lists the names", kLayoutHelp));
  }
  return sample;
}

// The greatest finite element, negated and as it is.
std::array<double, 2> Reach(const Tensor& tensor) {
  std::array<double, 2> reach = {-INFINITY, -INFINITY};
  if (!tensor || HoldsStrings(tensor)) return reach;
  const Tensor wide = Convert(tensor, ElementType::kF64);
  for (const double value : wide.values<double>()) {
    if (std::isfinite(value)) reach = {std::max(reach[0], -value), std::max(reach[1], value)};
  }
  return reach;
}

}  // namespace

SampleFolder ListSamples(const Model& model, const std::string& folder) {
  const Listing listing = List(folder);
  SampleFolder found{.skipped = listing.others};
  const auto names_input = [&](const fs::path& file) {
    return PortOf(file, model.inputs, "input") != nullptr;
  };
  const bool has_subfolders = listing.entries.size() > listing.arrays.size();
  if (!has_subfolders && std::ranges::count_if(listing.arrays, names_input) > 1) {
    found.samples = {SampleOfFolder(model, folder, listing.arrays)};
    return found;
  }
  for (const fs::path& path : listing.entries) {
    if (!IsFolder(path)) {
      found.samples.push_back(SampleOfFile(model, path));
    } else if (const std::vector<fs::path> files = List(path).arrays; !files.empty()) {
      found.samples.push_back(SampleOfFolder(model, path, files));
    } else {
      found.skipped.push_back(path.string());
    }
  }
  if (found.samples.empty()) {
    throw Error(ErrorKind::kInvalid,
                Format("{} holds no sample: no .npz, .npy, .pb, .json or .csv file", Printable(folder)),
                kLayoutHelp);
  }
  return found;
}

std::vector<Tensor> ReadSample(const Model& model, const Sample& sample) {
  try {
    return ReadInputs(model, sample.arguments);
  } catch (const Error& error) {
    const std::string path = Printable(sample.path);
    const bool is_named = error.message().find(path) != std::string::npos;
    const bool is_about_flags = error.help().find("-i ") != std::string::npos;
    throw Error(error.kind(), is_named ? error.message() : Format("sample {}: {}", path, error.message()),
                is_about_flags ? kLayoutHelp : error.help());
  }
}

void SampleDigest::Add(const std::vector<Tensor>& inputs) {
  if (count_ < kFirstKept) first_.push_back(inputs);
  extremes_.resize(2 * inputs.size(), {-INFINITY});
  auto extreme = extremes_.begin();
  for (const Tensor& input : inputs) {
    for (const double value : Reach(input)) {
      if (value > extreme->value) *extreme = {value, count_, inputs};
      ++extreme;
    }
  }
  ++count_;
}

std::vector<std::vector<Tensor>> SampleDigest::Samples() const {
  std::vector<std::vector<Tensor>> samples = first_;
  std::set<int64_t> taken;
  for (const Extreme& extreme : extremes_) {
    if (extreme.number >= kFirstKept && taken.insert(extreme.number).second)
      samples.push_back(extreme.inputs);
  }
  return samples;
}

}  // namespace tensorsan
