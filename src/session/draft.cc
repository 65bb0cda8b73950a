#include "session/draft.h"

#include <cstdlib>
#include <mutex>
#include <set>

#include "ir/inference.h"
#include "passes/expand_late_operators.h"

namespace tensorsan {

namespace fs = std::filesystem;

namespace {

std::mutex drafts_mutex;
std::set<fs::path> draft_folders;

}  // namespace

Draft::Draft(const std::string& target) : target_(target) {
  std::error_code error;
  if (!target_.has_filename() || fs::is_directory(target_, error))
    Refuse("it is a folder", "add a name for the file");
  if (fs::is_other(target_, error)) Refuse("it is not a regular file", "give the name of a file");
  std::string pattern = target_.parent_path() / ".tensorsan-XXXXXX";
  const std::lock_guard lock(drafts_mutex);
  if (mkdtemp(pattern.data()) == nullptr) {
    Refuse(std::generic_category().message(errno), "choose a folder that exists, and that you may write to");
  }
  folder_ = pattern;
  draft_folders.insert(folder_);
}

Draft::~Draft() {
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
  const std::lock_guard lock(drafts_mutex);
  draft_folders.erase(folder_);
}

void AbandonDrafts() {
  drafts_mutex.lock();
  std::error_code ignored;
  for (const fs::path& folder : draft_folders) fs::remove_all(folder, ignored);
}

// The model goes last, so that it never lacks its weights.
std::vector<std::string> Draft::Publish(std::vector<std::string> files) const {
  const std::lock_guard lock(drafts_mutex);
  for (auto file = files.rbegin(); file != files.rend(); ++file) {
    const fs::path place = target_.parent_path() / fs::path(*file).filename();
    std::error_code error;
    fs::rename(*file, place, error);
    if (error) Refuse(error.message(), "choose another name");
    *file = place;
  }
  return files;
}

void Draft::Refuse(std::string_view cause, std::string help) const {
  throw Error(ErrorKind::kInvalid, Format("cannot write {}: {}", Printable(target_.string()), cause),
              std::move(help));
}

Model CopyWithInputs(const Model& model, std::vector<Port> inputs) {
  Model copy{model.path,    model.format,         model.producer, std::move(inputs),
             model.outputs, model.graph->Clone(), model.notes};
  for (size_t i = 0; i < copy.inputs.size(); ++i) {
    TensorType& type = copy.graph->arguments()[i]->type = copy.inputs[i].declared;
    for (int64_t axis = 0; type.shape && axis < type.rank(); ++axis) {
      if (!type.dim(axis).is_constant()) (*type.shape)[axis] = Dim::Unknown();
    }
  }
  InferTypes(*copy.graph);
  if (model.notes.opset == 0) ExpandLateOperators(*copy.graph);
  return copy;
}

}  // namespace tensorsan
