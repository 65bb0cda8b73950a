// What the program's output does not show. tests/python covers the rest of this room.
#include <gtest/gtest.h>

#include "formats/onnx/locations.h"
#include "formats/onnx/reader.h"
#include "ir/verifier.h"

namespace tensorsan::onnx {
namespace {

constexpr const char* kExample = "../../examples/text_classifier/model.onnx";

TEST(OnnxReader, GivesAValidGraphWithOneOriginForEachNode) {
  const Model model = ReadOnnxModel(MappedFile::Open(kExample), kExample);
  Verify(*model.graph);
  ASSERT_EQ(model.inputs.size(), 1);
  EXPECT_EQ(model.graph->arguments()[0]->name, "tokens");
  EXPECT_TRUE(model.graph->arguments()[0]->type.dim(0).symbol());
  for (const Node* node : model.graph->nodes()) {
    ASSERT_EQ(node->origins.size(), 1);
    const Origin& origin = *node->origins[0];
    EXPECT_EQ(origin.kind == Origin::Kind::kWeight, origin.name == node->result()->name && origin.op.empty());
  }
}

TEST(OnnxReader, LeavesWeightsMappedAndAlignsThemOnUse) {
  const auto file = MappedFile::Open(kExample);
  const Model model = ReadOnnxModel(file, kExample);
  int mapped = 0;
  for (const Node* node : model.graph->nodes()) {
    const auto* constant = node->As<Constant>();
    if (constant == nullptr || constant->value.size() < 64) continue;
    const Tensor& value = constant->value;
    const size_t offset = file->bytes().find(value.bytes());
    ASSERT_NE(offset, std::string_view::npos);
    const void* in_file = file->bytes().data() + offset;
    EXPECT_EQ(value.stored_data(), in_file) << node->result()->name;
    EXPECT_EQ(value.data() == in_file, offset % ByteWidth(value.element()) == 0) << node->result()->name;
    ++mapped;
  }
  EXPECT_GT(mapped, 0);
}

Location Locate(NodeProto node) {
  GraphProto graph;
  graph.nodes.push_back(std::move(node));
  return LocateNodes(graph)[0];
}

TEST(Locations, TheSourceIsTheInnermostFrameOutsidePyTorch) {
  const auto from_trace = [](std::string_view text) { return Locate({.stack_trace = text}).source; };
  EXPECT_EQ(from_trace("File \"/a/main.py\", line 1, in f\n    g()\n"
                       "  File \"/home/torch/net.py\", line 22, in g\n    self.fc(x)\n"
                       "  File \"/env/site-packages/torch/nn/modules/linear.py\", line 3, in forward\n"),
            "/home/torch/net.py:22");
  EXPECT_EQ(from_trace("File \"torch/fx/passes/runtime_assert.py\", line 24, in insert"), "");
  EXPECT_EQ(from_trace("File \"net.py\", line 2, in f\n  File \"<eval_with_key>.3\", line 9, in f"),
            "net.py:2");
  EXPECT_EQ(from_trace("File \", line 1"), "");

  const auto from_doc = [](std::string_view text) { return Locate({.doc_string = text}).source; };
  EXPECT_EQ(from_doc("C:\\env\\site-packages\\torch\\functional.py(5): norm\r\n"
                     "C:\\My (old) code\\net.py(65): forward\r\nC:\\main.py(1): <module>\r\n"),
            "C:/My (old) code/net.py:65");
  EXPECT_EQ(from_doc("/env/site-packages/transformers/bert.py(7): forward\n"), "transformers/bert.py:7");
  EXPECT_EQ(from_doc("The scale (see above): two"), "");
}

TEST(Locations, TheScopeIsTheModulesPath) {
  EXPECT_EQ(Locate({.name_scopes = "['', 'encoder', 'encoder.layers.1', 'pow_3']"}).scope,
            "encoder.layers.1");
  EXPECT_EQ(Locate({.name_scopes = "['', 'pow_3']"}).scope, "");
  EXPECT_EQ(Locate({.name = "/model/layers.1/norm/Pow"}).scope, "model.layers.1.norm");
  EXPECT_EQ(Locate({.name = "/layer1/layer1.0/conv/Conv"}).scope, "layer1.0.conv");
  EXPECT_EQ(Locate({.name = "/Add"}).scope, "");
  EXPECT_EQ(Locate({.name = "node_Conv_1", .inputs = {"x", "block.conv.weight"}}).scope, "block.conv");
}

TEST(Locations, ANodeWithoutNotesIsInTheModuleThatHoldsItsNeighbours) {
  GraphProto graph;
  graph.nodes.push_back({.outputs = {"a"}, .name_scopes = "['', 'block', 'block.first', 'relu']"});
  graph.nodes.push_back({.inputs = {"a"}, .outputs = {"b"}});
  graph.nodes.push_back({.inputs = {"b"}, .name_scopes = "['', 'block', 'block.second', 'relu']"});
  EXPECT_EQ(LocateNodes(graph)[1].scope, "block");
}

}  // namespace
}  // namespace tensorsan::onnx
