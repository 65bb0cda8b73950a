#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "ir/model.h"

// What `opt` and `convert` share in making a file that takes a model's place.
namespace tensorsan {

// A folder beside the target, in which the new files wait until they are verified.
class Draft {
 public:
  explicit Draft(const std::string& target);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  std::string path() const { return folder_ / target_.filename(); }

  // Moves the files to the target's folder, and returns their new paths.
  std::vector<std::string> Publish(std::vector<std::string> files) const;

 private:
  [[noreturn]] void Refuse(std::string_view cause, std::string help) const;

  std::filesystem::path target_;
  std::filesystem::path folder_;
};

// For a process that is about to end: removes the folders of all drafts, and holds up any that would publish.
void AbandonDrafts();

// A file's names for sizes can lie, and the new file has no way to check them. So each open axis is taken to
// have a size of its own.
Model CopyWithInputs(const Model& model, std::vector<Port> inputs);

}  // namespace tensorsan
