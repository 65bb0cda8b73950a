#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tensor/tensor.h"

// A string tensor borrows its text (see tensor/strings.h), so somebody must hold the text that a run makes.
namespace tensorsan {

// While it lives, it holds the text that operators make on this thread.
class TextScope {
 public:
  TextScope();
  TextScope(const TextScope&) = delete;
  TextScope& operator=(const TextScope&) = delete;
  ~TextScope();

 private:
  friend class TextWriter;

  TextScope* outer_;
  std::vector<Tensor> held_;
};

// A part of each operator that makes text. Outside any TextScope, the text lives as long as the operator.
class TextWriter {
 public:
  void Write(const std::vector<std::string>& texts, Tensor& result) const;

 private:
  std::shared_ptr<std::vector<Tensor>> held_ = std::make_shared<std::vector<Tensor>>();
};

}  // namespace tensorsan
