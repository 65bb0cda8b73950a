#pragma once

#include <gmock/gmock.h>

#include "ir/inference.h"
#include "ir/text_parser.h"

// A few operators of the tests' own, as the IR knows only Constant.
namespace tensorsan::toy {

struct Add {
  static constexpr OpInfo kInfo{.name = "Add", .min_operands = 2, .max_operands = 2};
  TensorType Infer(Types in) const { return {in[0].element, BroadcastShapes(in[0].dims(), in[1].dims())}; }
  void Evaluate(Tensors /*in*/, Tensor& /*out*/) const {}
};

// Takes anything, has an attribute of each kind, and says nothing of its results.
struct Any {
  static constexpr OpInfo kInfo{.name = "Any", .min_operands = 0, .max_operands = 3, .max_results = 3};
  int64_t integer = 0;
  float real = 0;
  std::string text;
  std::vector<int64_t> integers;
  std::vector<float> reals;
  std::vector<std::string> texts;
  Tensor tensor;
  void Describe(AttributeVisitor& attributes) {
    attributes("integer", integer);
    attributes("real", real);
    attributes("text", text);
    attributes("integers", integers);
    attributes("reals", reals);
    attributes("texts", texts);
    attributes("tensor", tensor);
  }
  void Infer(Types /*in*/, std::span<TensorType> /*out*/) const {}
  void Evaluate(Tensors /*in*/, Tensor& /*out*/) const {}
};

// Has any number of regions, and gives the first output of the first.
struct Block {
  static constexpr OpInfo kInfo{.name = "Block", .min_operands = 0, .max_operands = kAnyNumber};
  void InferWithRegions(Node& node) const {
    for (size_t i = 0; i < node.regions().size(); ++i) InferRegion(node, i);
    node.result()->type = node.region(0).outputs()[0]->type;
  }
  void VerifyRegions(const Node& node) const {
    Require(!node.regions().empty() && !node.region(0).outputs().empty(), "it needs a region with an output");
  }
};

inline Op Make(std::string_view name, const Attributes& attributes) {
  if (name == "Add") return Op::FromAttributes<Add>(attributes);
  if (name == "Any") return Op::FromAttributes<Any>(attributes);
  if (name == "Block") return Op::FromAttributes<Block>(attributes);
  Require(name == "Constant", "there is no operator {}", Quoted(name));
  return Op::FromAttributes<Constant>(attributes);
}

inline std::unique_ptr<Graph> Parse(std::string_view text) {
  return ParseGraph(text, [](auto name, const auto& attributes) { return Make(name, attributes); });
}

inline auto FailsWith(const std::string& part) {
  return testing::ThrowsMessage<Error>(testing::HasSubstr(part));
}

}  // namespace tensorsan::toy
