#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>
#include <unordered_map>

#include "formats/arrays/array_file.h"
#include "formats/arrays/array_source.h"
#include "formats/arrays/conform.h"
#include "formats/arrays/container_source.h"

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

using Kind = Container::Kind;

// What a name stands for: a tensor of the model, one item of a sequence, or a whole sequence or map.
struct Target {
  const WholePort* input = nullptr;
  std::optional<size_t> port;
  std::optional<size_t> item;

  bool is_whole() const { return !port && !item; }
};

class InputCollector {
 public:
  explicit InputCollector(const Model& model)
      : model_(model), inputs_(WholeInputs(model)), tensors_(model.inputs.size()) {
    for (const WholePort& input : inputs_) {
      for (size_t i = input.first; i < input.first + input.count; ++i)
        targets_.emplace(model.inputs[i].name, Target{&input, i});
      targets_.emplace(input.name, Target{&input});
    }
  }

  // Both a name and a path may hold `=`.
  void Add(const std::string& argument) {
    for (size_t end = argument.size(); end-- > 0;) {
      if (argument[end] != '=') continue;
      const std::string name = argument.substr(0, end), path = argument.substr(end + 1);
      if (const std::optional<Target> target = Find(name))
        return AddNamed(*target, name, Open(path, target->input), path);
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
    for (const auto& [input, items] : items_) PackItems(*input, items);
    const auto is_given = [](const Tensor& tensor) { return static_cast<bool>(tensor); };
    const bool all_given = std::ranges::all_of(
        inputs_, [&](const WholePort& input) { return input.is_state || is_given(tensors_[input.first]); });
    CompleteContainers(model_, tensors_);
    std::vector<std::string> missing;
    for (const WholePort& input : inputs_) {
      const auto parts = std::span(tensors_).subspan(input.first, input.count);
      if (!std::ranges::all_of(parts, is_given) && !model_.inputs[input.first].default_value)
        missing.push_back(DescribeInput(input));
    }
    // A spare array is harmless, unless it may be a misspelling of an input that was not given.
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
  std::optional<Target> Find(std::string_view name) const {
    if (const auto found = targets_.find(name); found != targets_.end()) return found->second;
    const size_t dot = name.rfind('.');
    const auto sequence = targets_.find(name.substr(0, dot));
    if (sequence == targets_.end() || !sequence->second.is_whole() ||
        !sequence->second.input->Is(Kind::kSequence))
      return std::nullopt;
    const std::string_view digits = name.substr(dot + 1);
    size_t item = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), item);
    if (error != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
    return Target{.input = sequence->second.input, .item = item};
  }

  bool IsRequired(const WholePort& input) const {
    return input.container != nullptr ? !input.container->optional
                                      : !model_.inputs[input.first].default_value;
  }

  std::string DescribeInput(const WholePort& input) const {
    return Format("{} ({})", Quoted(input.name), Printable(DescribeType(input, model_.inputs)));
  }

  std::string InputsHelp() const {
    std::vector<std::string> inputs;
    for (const WholePort& input : inputs_) {
      if (IsRequired(input)) inputs.push_back(DescribeInput(input));
    }
    for (const WholePort& input : inputs_) {
      if (!IsRequired(input) && !input.is_state) inputs.push_back("optionally " + DescribeInput(input));
    }
    return inputs.empty() ? "it takes no inputs: leave out -i" : "it takes " + Listed(inputs);
  }

  // The input that a file without a name is for, or null.
  const WholePort* OnlyInput() const {
    if (inputs_.size() == 1) return inputs_.data();
    const auto is_required = [&](const WholePort& input) { return IsRequired(input); };
    return std::ranges::count_if(inputs_, is_required) == 1 ? &*std::ranges::find_if(inputs_, is_required)
                                                            : nullptr;
  }

  static std::string Role(const std::string& label, const WholePort* input) {
    return input != nullptr ? Format("{}, for input {}", label, Quoted(input->name)) : label;
  }

  static ArraySource Open(const std::string& path, const WholePort* input) {
    try {
      return ArraySource(path);
    } catch (const Error& error) {
      throw error.Within(Role(path.empty() ? "an empty path" : Printable(path), input), kFormatsHelp);
    }
  }

  void AddNamed(const Target& target, std::string_view name, const ArraySource& source,
                const std::string& path) {
    if (target.is_whole()) return AddContainer(target, source, path);
    const std::vector<std::string>& names = source.names();
    if (names.size() <= 1) return Assign(target, source, 0, path);
    if (std::ranges::find(names, name) == names.end()) {
      throw Error(ErrorKind::kInvalid,
                  Format("{} holds no array {}, only {}", Printable(path), Quoted(name), ListedNames(names)),
                  "save the array under the input's name, or in a file of its own");
    }
    for (size_t i = 0; i < names.size(); ++i) {
      if (names[i] == name) Assign(target, source, i, path);
    }
  }

  // A map may have a key that is its own name.
  std::optional<Target> FindInFile(std::string_view name) const {
    const std::optional<Target> target = Find(name);
    return target && target->is_whole() && target->input->Is(Kind::kMap) ? std::nullopt : target;
  }

  // From the arrays that are named after it, or else from all.
  void AddContainer(const Target& whole, const ArraySource& source, const std::string& path) {
    const WholePort& input = *whole.input;
    const std::vector<std::string>& names = source.names();
    bool is_named = false;
    for (size_t i = 0; i < names.size(); ++i) {
      const std::optional<Target> target = FindInFile(names[i]);
      if (!target || target->input != &input) continue;
      Assign(*target, source, i, path);
      is_named = true;
    }
    if (is_named) return;
    if (input.Is(Kind::kMap))
      return SetParts(input, ReadMap(model_, input, source, Printable(path)), Printable(path));
    if (names.empty()) return Assign(whole, source, 0, path);
    for (size_t i = 0; i < names.size(); ++i) Assign({.input = &input, .item = i}, source, i, path);
  }

  void AddUnnamed(const std::string& path) {
    const WholePort* only = OnlyInput();
    const ArraySource source = Open(path, only);
    const std::vector<std::string>& names = source.names();
    if (only != nullptr &&
        std::ranges::none_of(names, [&](const auto& name) { return FindInFile(name).has_value(); })) {
      const Target& target = targets_.at(only->name);
      // np.savez calls an array without a name arr_0.
      if (target.is_whole() || names.empty() || (names.size() == 1 && names[0] == "arr_0"))
        return AddNamed(target, only->name, source, path);
    }
    if (names.empty()) {
      throw Error(ErrorKind::kInvalid,
                  Format("{} needs the name of an input, as in -i NAME=FILE, since {} has {}",
                         Printable(path), Printable(model_.path),
                         Counted(std::ranges::count(inputs_, false, &WholePort::is_state), "input")),
                  InputsHelp());
    }
    for (size_t i = 0; i < names.size(); ++i) {
      if (const std::optional<Target> target = FindInFile(names[i])) {
        Assign(*target, source, i, path);
      } else {
        spare_.push_back(Label(source, i, path));
      }
    }
  }

  static std::string Label(const ArraySource& source, size_t array, const std::string& path) {
    if (source.names().empty()) return Printable(path);
    return Format("{} in {}", Quoted(source.names()[array]), Printable(path));
  }

  static void RequireUnset(const Tensor& tensor, std::string_view name, const std::string& label) {
    if (!tensor) return;
    throw Error(ErrorKind::kInvalid,
                Format("input {} is given twice, the second time by {}", Quoted(name), label),
                "give each input once");
  }

  static Port ItemPort(const WholePort& sequence, size_t item) {
    return {Format("{}.{}", sequence.name, item), sequence.container->item};
  }

  void Assign(const Target& target, const ArraySource& source, size_t array, const std::string& path) {
    const WholePort& input = *target.input;
    const std::string label = Label(source, array, path);
    const Port port = target.port ? model_.inputs[*target.port] : ItemPort(input, target.item.value_or(0));
    Tensor tensor;
    std::vector<Tensor> items;
    try {
      tensor = source.Read(array, target.is_whole() ? TensorType{port.declared.element} : port.declared);
      if (target.is_whole()) items = ItemsOf(tensor);
    } catch (const Error& error) {
      throw error.Within(Role(label, &input), kFormatsHelp);
    }
    if (target.is_whole()) {
      for (size_t i = 0; i < items.size(); ++i)
        items[i] = ConformInput(model_, ItemPort(input, i), items[i], label);
      return SetParts(input, PackSequence(port.declared.element, items), label);
    }
    Tensor& slot = target.port ? tensors_[*target.port] : items_[&input][*target.item];
    RequireUnset(slot, port.name, label);
    slot = ConformInput(model_, port, tensor, label);
  }

  void SetParts(const WholePort& input, const std::pair<Tensor, Tensor>& parts, const std::string& label) {
    for (const size_t i : {input.first, input.first + 1}) RequireUnset(tensors_[i], input.name, label);
    std::tie(tensors_[input.first], tensors_[input.first + 1]) = parts;
  }

  void PackItems(const WholePort& input, const std::map<size_t, Tensor>& numbered) {
    std::vector<Tensor> items;
    for (const auto& [number, item] : numbered) {
      if (number != items.size()) {
        throw Error(
            ErrorKind::kInvalid,
            Format("input {} has an item {}, but no item {}", Quoted(input.name), number, items.size()),
            "number the items from 0, without gaps");
      }
      items.push_back(item);
    }
    SetParts(input, PackSequence(input.container->item.element, items), "its numbered items");
  }

  const Model& model_;
  const std::vector<WholePort> inputs_;
  std::unordered_map<std::string_view, Target> targets_;
  std::vector<Tensor> tensors_;
  std::map<const WholePort*, std::map<size_t, Tensor>> items_;
  std::vector<std::string> spare_;  // Named arrays that no input takes.
};

}  // namespace

std::vector<Tensor> ReadInputs(const Model& model, const std::vector<std::string>& arguments) {
  InputCollector collector(model);
  for (const std::string& argument : arguments) collector.Add(argument);
  return collector.Finish();
}

}  // namespace tensorsan
