#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "base/file.h"

namespace tensorsan::onnx {

// The files that hold a model's external data. They must lie inside the model's folder.
class ExternalFiles {
 public:
  explicit ExternalFiles(const std::string& model_path) : model_path_(model_path) {}

  // Each file is mapped once.
  std::shared_ptr<const MappedFile> Open(std::string_view location);

 private:
  std::filesystem::path Resolve(std::string_view location) const;

  std::filesystem::path model_path_;
  std::map<std::string, std::shared_ptr<const MappedFile>, std::less<>> files_;
};

}  // namespace tensorsan::onnx
