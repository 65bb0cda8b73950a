#include "formats/tensorflow/files/debug_info.h"

#include <algorithm>
#include <vector>

#include "base/format.h"
#include "formats/onnx/wire.h"
#include "formats/tensorflow/files/tensors.h"

namespace tensorsan::tf {
namespace {

using onnx::Field;
using onnx::ForEachField;

constexpr size_t kLongestPath = 1024;

// As a report shows it. Empty for a file of the framework's own.
std::string UsersPath(std::string_view stored) {
  std::string path = Format("/{}", stored.substr(0, kLongestPath));
  std::ranges::replace(path, '\\', '/');
  for (const std::string_view part :
       {"/tensorflow/python/", "/tensorflow/lite/", "/keras/src/", "/tf_keras/src/", "/site-packages/keras/",
        "/dist-packages/keras/", "/<frozen ", "/__autograph_generated_"}) {
    if (path.find(part) != std::string::npos) return {};
  }
  for (const std::string_view folder : {"/site-packages/", "/dist-packages/"}) {
    if (const size_t start = path.rfind(folder); start != std::string::npos)
      return path.substr(start + folder.size());
  }
  return path.substr(1);
}

// Maps keyed by fixed64 ids, and lists of such ids, are kept as their bytes.
std::pair<std::string_view, std::string_view> ParseIdEntry(std::string_view message, bool id_is_key) {
  constexpr std::string_view kZero("\0\0\0\0\0\0\0\0", 8);
  std::string_view id = kZero, other;
  ForEachField(message, [&](const Field& field) {
    if (field.number() == (id_is_key ? 1 : 2)) id = field.FixedWidthBytes(kZero.size());
    if (field.number() == (id_is_key ? 2 : 1)) other = field.Bytes();
  });
  return {id, other};
}

class Traces {
 public:
  std::vector<std::string> files;
  std::unordered_map<std::string_view, std::string_view> frames;

  // The outermost frame comes first.
  std::string InnermostLine(std::string_view trace) const {
    std::string_view found;
    const auto consider = [&](std::string_view frame) {
      found = Locate(frame).first.empty() ? found : frame;
    };
    ForEachField(trace, [&](const Field& field) {
      if (field.number() == 1) consider(field.Bytes());
      if (field.number() != 2) return;
      for (std::string_view ids = field.FixedWidthBytes(8); !ids.empty(); ids.remove_prefix(8)) {
        if (const auto frame = frames.find(ids.substr(0, 8)); frame != frames.end()) consider(frame->second);
      }
    });
    const auto [path, line] = Locate(found);
    return path.empty() ? "" : Format("{}:{}", path, line);
  }

 private:
  std::pair<std::string_view, int64_t> Locate(std::string_view frame) const {
    int64_t file = 0, line = 0;
    if (frame.size() > 4 * kLongestPath) return {};
    ForEachField(frame, [&](const Field& field) {
      if (field.number() == 1) file = field.Integer();
      if (field.number() == 2) line = field.Integer();
    });
    if (line <= 0 || file < 0 || file >= std::ssize(files)) return {};
    return {files[file], line};
  }
};

}  // namespace

void SourceLines::Add(std::string_view message) {
  Traces traces;
  std::vector<std::pair<std::string_view, std::string_view>> by_name, by_id, ids;
  ForEachField(message, [&](const Field& field) {
    if (field.number() == 1) traces.files.push_back(UsersPath(field.Bytes()));
    if (field.number() == 2) by_name.push_back(ParseEntry(field.Bytes()));
    if (field.number() == 4) traces.frames.insert(ParseIdEntry(field.Bytes(), true));
    if (field.number() == 5) ids.push_back(ParseIdEntry(field.Bytes(), false));
    if (field.number() == 6) by_id.push_back(ParseIdEntry(field.Bytes(), true));
  });
  for (const auto& [name, trace] : by_name) lines_[std::string(name)] = traces.InnermostLine(trace);
  std::unordered_map<std::string_view, std::string> lines;
  for (const auto& [id, trace] : by_id) lines[id] = traces.InnermostLine(trace);
  for (const auto& [id, name] : ids) lines_[std::string(name)] = lines[id];
}

std::string SourceLines::Find(std::string_view node, std::string_view function) const {
  if (lines_.empty()) return {};
  auto found = lines_.find(Format("{}@{}", node, function));
  if (found == lines_.end() && function.empty()) found = lines_.find(std::string(node));
  return found != lines_.end() ? found->second : "";
}

}  // namespace tensorsan::tf
