#include <algorithm>
#include <filesystem>
#include <unordered_map>

#include "formats/arrays/array_file.h"
#include "formats/arrays/array_source.h"
#include "formats/arrays/conform.h"

namespace tensorsan {
namespace {

constexpr std::string_view kFormatsHelp = "save the input again, with np.save or as .npz, .pb, .json or .csv";

std::string Listed(std::vector<std::string> items) {
  constexpr size_t kMostListed = 12;
  if (items.size() > kMostListed) {
    const size_t more = items.size() - kMostListed;
    items.resize(kMostListed);
    items.push_back(Format("and {} more", more));
  }
  return Join(items);
}

std::string ListedNames(std::vector<std::string> names) {
  for (std::string& name : names) name = Quoted(name);
  return Listed(std::move(names));
}

class InputCollector {
 public:
  explicit InputCollector(const Model& model) : model_(model), tensors_(model.inputs.size()) {
    for (size_t i = 0; i < model.inputs.size(); ++i) positions_.emplace(model.inputs[i].name, i);
  }

  // Both a name and a path may hold `=`.
  void Add(const std::string& argument) {
    for (size_t end = argument.size(); end-- > 0;) {
      if (argument[end] != '=') continue;
      if (const auto input = positions_.find(argument.substr(0, end)); input != positions_.end()) {
        return AddNamed(input->second, argument.substr(end + 1));
      }
    }
    std::error_code error;
    const size_t equals = argument.find('=');
    if (equals != std::string::npos && !std::filesystem::exists(argument, error)) {
      throw Error(ErrorKind::kInvalid,
                  Format("{} has no input {}", Printable(model_.path), Quoted(argument.substr(0, equals))),
                  InputsHelp());
    }
    AddUnnamed(argument);
  }

  std::vector<Tensor> Finish() {
    std::vector<std::string> missing;
    for (size_t i = 0; i < tensors_.size(); ++i) {
      if (!tensors_[i] && !model_.inputs[i].default_value) missing.push_back(DescribeInput(model_.inputs[i]));
    }
    // A spare array is harmless, unless it may be a misspelling of an input that was not given.
    const bool all_given = std::ranges::all_of(tensors_, [](const Tensor& tensor) { return bool{tensor}; });
    if (!spare_.empty() && !all_given) {
      throw Error(ErrorKind::kInvalid,
                  Format("{} has no input for {}{}", Printable(model_.path), Listed(spare_),
                         missing.empty() ? "" : ", and no value is given for " + Listed(missing)),
                  InputsHelp());
    }
    if (!missing.empty()) {
      throw Error(ErrorKind::kInvalid,
                  Format("{} is missing {}: {}", Printable(model_.path),
                         Counted(std::ssize(missing), "input"), Listed(missing)),
                  "give each input as -i NAME=FILE, or all of them in one .npz file");
    }
    return std::move(tensors_);
  }

 private:
  static std::string DescribeInput(const Port& input) {
    return Format("{} ({})", Quoted(input.name), Printable(Describe(input.declared)));
  }

  std::string InputsHelp() const {
    std::vector<std::string> inputs;
    for (const Port& input : model_.inputs) {
      if (!input.default_value) inputs.push_back(DescribeInput(input));
    }
    for (const Port& input : model_.inputs) {
      if (input.default_value) inputs.push_back("optionally " + DescribeInput(input));
    }
    return inputs.empty() ? "it takes no inputs: leave out -i" : "it takes " + Listed(inputs);
  }

  // The input that a file without a name is for.
  std::optional<size_t> OnlyInput() const {
    if (model_.inputs.size() == 1) return 0;
    const auto is_required = [](const Port& input) { return !input.default_value; };
    if (std::ranges::count_if(model_.inputs, is_required) != 1) return std::nullopt;
    return std::ranges::find_if(model_.inputs, is_required) - model_.inputs.begin();
  }

  std::string Role(const std::string& label, std::optional<size_t> input) const {
    return input ? Format("{}, for input {}", label, Quoted(model_.inputs[*input].name)) : label;
  }

  ArraySource Open(const std::string& path, std::optional<size_t> input) const {
    try {
      return ArraySource(path);
    } catch (const Error& error) {
      throw error.Within(Role(path.empty() ? "an empty path" : Printable(path), input), kFormatsHelp);
    }
  }

  void AddNamed(size_t input, const std::string& path) {
    const ArraySource source = Open(path, input);
    const std::vector<std::string>& names = source.names();
    if (names.size() <= 1) return Assign(input, source, 0, path);
    const std::string& name = model_.inputs[input].name;
    if (std::ranges::find(names, name) == names.end()) {
      throw Error(ErrorKind::kInvalid,
                  Format("{} holds no array {}, only {}", Printable(path), Quoted(name), ListedNames(names)),
                  "save the array under the input's name, or in a file of its own");
    }
    for (size_t i = 0; i < names.size(); ++i) {
      if (names[i] == name) Assign(input, source, i, path);
    }
  }

  void AddUnnamed(const std::string& path) {
    const std::optional<size_t> only = OnlyInput();
    const ArraySource source = Open(path, only);
    const std::vector<std::string>& names = source.names();
    // np.savez calls an array without a name arr_0.
    if (only &&
        (names.empty() || (names.size() == 1 && names[0] == "arr_0" && !positions_.contains("arr_0")))) {
      return Assign(*only, source, 0, path);
    }
    if (names.empty()) {
      throw Error(
          ErrorKind::kInvalid,
          Format("{} needs the name of an input, as in -i NAME=FILE, since {} has {}", Printable(path),
                 Printable(model_.path), Counted(std::ssize(model_.inputs), "input")),
          InputsHelp());
    }
    for (size_t i = 0; i < names.size(); ++i) {
      if (const auto input = positions_.find(names[i]); input != positions_.end()) {
        Assign(input->second, source, i, path);
      } else {
        spare_.push_back(Label(source, i, path));
      }
    }
  }

  static std::string Label(const ArraySource& source, size_t array, const std::string& path) {
    if (source.names().empty()) return Printable(path);
    return Format("{} in {}", Quoted(source.names()[array]), Printable(path));
  }

  void Assign(size_t input, const ArraySource& source, size_t array, const std::string& path) {
    const Port& port = model_.inputs[input];
    const std::string label = Label(source, array, path);
    if (tensors_[input]) {
      throw Error(ErrorKind::kInvalid,
                  Format("input {} is given twice, the second time by {}", Quoted(port.name), label),
                  "give each input once");
    }
    Tensor tensor;
    try {
      tensor = source.Read(array, port.declared);
    } catch (const Error& error) {
      throw error.Within(Role(label, input), kFormatsHelp);
    }
    tensors_[input] = ConformInput(model_, port, tensor, label);
  }

  const Model& model_;
  std::unordered_map<std::string, size_t> positions_;
  std::vector<Tensor> tensors_;
  std::vector<std::string> spare_;  // Named arrays that no input takes.
};

}  // namespace

std::vector<Tensor> ReadInputs(const Model& model, const std::vector<std::string>& arguments) {
  InputCollector collector(model);
  for (const std::string& argument : arguments) collector.Add(argument);
  return collector.Finish();
}

}  // namespace tensorsan
