#pragma once

#include <string>

#include "ir/model.h"
#include "ir/text_parser.h"
#include "ops/registry.h"

namespace tensorsan::testing {

// `text` is the text IR without its version line.
inline Model ModelFromText(const std::string& text) {
  Model model{.path = "model.tir"};
  model.graph = ParseGraph("version 1\n" + text,
                           [](auto name, const auto& attributes) { return MakeOp(name, attributes); });
  for (const Value* input : model.graph->arguments()) model.inputs.push_back({input->name, input->type});
  for (const Value* output : model.graph->outputs())
    model.outputs.push_back({output->name, {output->type.element}});
  return model;
}

}  // namespace tensorsan::testing
