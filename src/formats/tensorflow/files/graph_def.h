#pragma once

#include <map>
#include <memory>
#include <string_view>
#include <unordered_map>

#include "base/file.h"
#include "formats/tensorflow/files/debug_info.h"
#include "formats/tensorflow/program.h"

namespace tensorsan::tf {

// A graph and its library, within `file`. A function is parsed when it is first needed.
class GraphDef {
 public:
  GraphDef(std::string_view message, std::shared_ptr<const MappedFile> file, SourceLines lines = {});

  // It has no outputs yet.
  const Function& graph() const { return graph_; }

  // For "node", or "node:1". Throws if there is no such node.
  Edge Find(std::string_view tensor) const;

  const Function& FindFunction(const std::string& name);

  // Makes a program of the graph. The tensors that are fed become its inputs, and so do the placeholders that
  // the outputs need besides. The program refers to this object.
  Program Extract(const std::vector<std::pair<Port, Edge>>& fed,
                  const std::vector<std::pair<std::string, Edge>>& fetched,
                  const std::vector<int>& effects = {});

 private:
  using Numbers = std::unordered_map<std::string_view, int>;

  void AddNodes(const std::vector<std::string_view>& messages, Function& function, Numbers& numbers) const;
  Function ParseFunction(std::string_view name, std::string_view message) const;

  std::shared_ptr<const MappedFile> file_;
  SourceLines lines_;
  Function graph_;
  Numbers numbers_;
  std::unordered_map<std::string_view, std::string_view> library_;
  std::map<std::string, Function> functions_;
};

}  // namespace tensorsan::tf
