#include "session/model_text.h"

#include <filesystem>
#include <set>

#include "base/file.h"
#include "formats/model_file.h"
#include "ir/builder.h"
#include "ir/inference.h"
#include "ir/text_parser.h"
#include "ir/text_syntax.h"
#include "ops/guard.h"
#include "ops/registry.h"
#include "ops/stop_gradient.h"

namespace tensorsan {
namespace {

Op MakeStandardOp(std::string_view name, const Attributes& attributes) {
  if (const OpDefinition* definition = FindOp(name); definition != nullptr && !definition->standard &&
                                                     name != Guard::kInfo.name &&
                                                     name != StopGradient::kInfo.name) {
    throw Error(ErrorKind::kUnsupported, Format("{} belongs to a lowered graph, which is not a model", name),
                "print the model with --ir, not with --lowered");
  }
  return MakeOp(name, attributes);
}

std::vector<Port> PortsOf(const Values& values, std::string_view role) {
  std::vector<Port> ports;
  for (const Value* value : values) {
    ports.push_back({value->name.empty() ? Format("{}{}", role, ports.size()) : value->name,
                     {value->type.element, value->type.shape}});
  }
  return ports;
}

void RequireUsableInputs(const std::vector<Port>& inputs) {
  std::set<std::string_view> names;
  for (const Port& input : inputs) {
    Require(names.insert(input.name).second, "two inputs are called {}", Quoted(input.name));
    Require(static_cast<bool>(input.declared), "the input {} has no element type", Quoted(input.name));
    for (const Dim& dim : input.declared.shape.value_or(Dims())) {
      Require(dim.is_constant() || dim.symbol() || dim.ToString() == "?",
              "the input {} has the size {}, which is not a number, a name or ?", Quoted(input.name),
              dim.ToString());
    }
  }
}

Model ParseModel(const std::string& path, std::string_view text) {
  constexpr std::string_view kHelp = "docs/text-ir.md describes the text IR";
  Model model{.path = path, .format = Format("text IR, version {}", kTextVersion)};
  try {
    model.graph =
        ParseGraph(text, [](auto name, const auto& attributes) { return MakeStandardOp(name, attributes); });
  } catch (const Error& error) {
    throw Error(error.kind(), Format("{}:{}", Printable(path), error.message()),
                error.help().empty() ? std::string(kHelp) : error.help());
  }
  model.inputs = PortsOf(model.graph->arguments(), "input");
  try {
    RequireUsableInputs(model.inputs);
  } catch (const Error& error) {
    throw error.Within(Printable(path), kHelp);
  }
  // A stated type may claim more than inference can prove, and the compiler trusts types.
  InferTypes(*model.graph);
  model.outputs = PortsOf(model.graph->outputs(), "output");
  return model;
}

// Null if it cannot be read, for ReadModelFile to say why, or if reading would use it up.
std::shared_ptr<const MappedFile> Peek(const std::string& path) {
  try {
    return std::filesystem::is_regular_file(path) ? MappedFile::Open(path) : nullptr;
  } catch (const std::exception&) {
    return nullptr;
  }
}

Provenance OneOrigin(Origin origin) { return {std::make_shared<const Origin>(std::move(origin))}; }

}  // namespace

Model LoadModel(const std::string& path, const ReadOptions& options) {
  const auto file = Peek(path);
  return file != nullptr && LooksLikeTextIr(file->bytes()) ? ParseModel(path, file->bytes())
                                                           : ReadModelFile(path, options);
}

// In the text, a port goes by the name of its value.
std::string ModelAsText(const Model& model, const PrintOptions& options) {
  Graph graph;
  Values arguments;
  for (const Port& input : model.inputs) {
    if (input.default_value) {
      Builder builder(graph, OneOrigin({Origin::Kind::kWeight, input.name}));
      arguments.emplace_back(builder.MakeConstant(input.default_value))->name = input.name;
    } else {
      arguments.push_back(graph.AddArgument(input.name, input.declared));
    }
  }
  Values outputs = graph.InsertBody(nullptr, *model.graph, arguments);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const std::string& name = model.outputs[i].name;
    if (outputs[i]->name == name) continue;
    Builder builder(graph, OneOrigin({Origin::Kind::kNode, name, "Identity"}));
    outputs[i] = builder.Make(MakeOp("Identity"), {outputs[i]});
    outputs[i]->name = name;
  }
  graph.SetOutputs(outputs);
  InferTypes(graph);
  return PrintGraph(graph, options);
}

}  // namespace tensorsan
