#include <algorithm>
#include <protozero/pbf_reader.hpp>

#include "formats/tensorflow/files/graph_def.h"
#include "formats/tensorflow/importer.h"
#include "formats/tensorflow/reader.h"
#include "formats/text.h"

// A GraphDef by itself says neither what its outputs are nor how its variables start.
namespace tensorsan {
namespace tf {
namespace {

bool StartsWithAny(std::string_view op, std::initializer_list<std::string_view> starts) {
  return std::ranges::any_of(starts, [&](std::string_view start) { return op.starts_with(start); });
}

std::vector<int> UnreadSteps(const Function& graph) {
  std::vector<bool> is_read(graph.steps.size());
  for (const Step& step : graph.steps) {
    for (const Edge& input : step.inputs) is_read[input.step] = true;
    for (const int earlier : step.after) is_read[earlier] = true;
  }
  std::vector<int> unread;
  for (int i = 0; i < std::ssize(is_read); ++i) {
    if (!is_read[i]) unread.push_back(i);
  }
  return unread;
}

// Whether each step needs one of these operators, itself included.
std::vector<bool> Needs(Function graph, const std::vector<int>& ends,
                        std::initializer_list<std::string_view> ops) {
  graph.effects = ends;
  std::vector<bool> needs(graph.steps.size());
  for (const int number : Schedule(graph)) {
    const Step& step = graph.steps[number];
    needs[number] = StartsWithAny(step.op, ops) ||
                    std::ranges::any_of(step.after, [&](int i) { return needs[i]; }) ||
                    std::ranges::any_of(step.inputs, [&](const Edge& input) { return needs[input.step]; });
  }
  return needs;
}

// TensorFlow leaves such a node with each variable.
bool OnlyReadsVariable(const Step& step, const Function& graph) {
  return step.after.empty() && step.inputs.size() == 1 &&
         StartsWithAny(graph.steps[step.inputs[0].step].op, {"VarHandleOp", "Variable"});
}

std::vector<std::pair<std::string, Edge>> GuessOutputs(const Function& graph,
                                                       const std::vector<int>& unread) {
  const std::vector<bool> saves = Needs(graph, unread, {"Save", "Restore"});
  std::vector<std::pair<std::string, Edge>> outputs, reads;
  for (const int number : unread) {
    const Step& step = graph.steps[number];
    const bool gives_nothing =
        StartsWithAny(step.op, {"NoOp", "Const", "Placeholder", "Assert", "Print", "Var", "IsVariable",
                                "ResourceScatter", "ResourceApply", "ResourceStridedSlice", "Assign",
                                "LookupTableImport", "InitializeTable", "Iterator", "MakeIterator",
                                "OneShotIterator"}) ||
        step.op.ends_with("Summary") || step.op.find("Dataset") != std::string::npos;
    const bool counts =
        step.op == "AssignAdd" || step.op == "AssignSub" || step.op.starts_with("IteratorGetNext");
    if (saves[number] || (gives_nothing && !counts)) continue;
    (OnlyReadsVariable(step, graph) ? reads : outputs).emplace_back(step.origin.name, Edge{number});
  }
  if (outputs.empty() && reads.empty())
    throw Error(ErrorKind::kInvalid, "no node of its graph looks like an output",
                "name the outputs with --signature NODE,NODE:1");
  return outputs.empty() ? reads : outputs;
}

// Groups of plain assignments that need no input, as tf.global_variables_initializer makes. If several assign
// one variable, the first in the file counts: it was made with the variable.
Function GuessInitializer(const Function& graph, const std::vector<int>& unread) {
  const std::vector<bool> is_fed = Needs(graph, unread, {"Placeholder", "Restore", "IteratorGetNext"});
  const auto assigns = [&](const Step& step) {
    return !step.inputs.empty() &&
           (step.op == "Assign" ||
            StartsWithAny(step.op, {"AssignVariableOp", "LookupTableImport", "InitializeTable"}));
  };
  const auto is_group = [&](int number) {
    const Step& step = graph.steps[number];
    return step.op == "NoOp" && !is_fed[number] && std::ranges::all_of(step.after, [&](int member) {
             return graph.steps[member].op == "NoOp" || assigns(graph.steps[member]);
           });
  };
  Function initializer = graph;
  std::ranges::copy_if(unread, std::back_inserter(initializer.effects), is_group);
  std::map<int, int> first_assignments;
  for (const int number : Schedule(initializer)) {
    if (!assigns(graph.steps[number])) continue;
    int& first = first_assignments.try_emplace(graph.steps[number].inputs[0].step, number).first->second;
    first = std::min(first, number);
  }
  initializer.effects.clear();
  for (const auto& [variable, number] : first_assignments) initializer.effects.push_back(number);
  return initializer;
}

}  // namespace
}  // namespace tf

// A node that starts with its name and its operator. ONNX's field 1 is a number.
bool IsGraphDef(std::string_view bytes) {
  try {
    if (!bytes.starts_with('\x0a')) return false;
    const char *next = bytes.data() + 1, *end = bytes.data() + bytes.size();
    protozero::decode_varint(&next, end);
    protozero::pbf_reader node(next, end - next);
    for (const uint32_t field : {1, 2}) {
      if (!node.next() || node.tag() != field ||
          node.wire_type() != protozero::pbf_wire_type::length_delimited)
        return false;
      node.skip();
    }
    return true;
  } catch (const protozero::exception&) {
    return false;
  }
}

Model ReadGraphDef(const std::shared_ptr<const MappedFile>& file, const std::string& outputs) {
  tf::GraphDef graph(file->bytes(), file);
  const std::vector<int> unread = tf::UnreadSteps(graph.graph());
  std::vector<std::pair<std::string, tf::Edge>> fetched;
  std::vector<int> effects;
  if (outputs.empty()) {
    fetched = tf::GuessOutputs(graph.graph(), unread);
  } else {
    for (const std::string_view listed : SplitAt(outputs, ',')) {
      const std::string_view name = Trim(listed);
      if (name.starts_with('^')) {
        effects.push_back(graph.Find(name.substr(1)).step);
      } else {
        fetched.emplace_back(name, graph.Find(name));
      }
    }
  }
  tf::Program program = graph.Extract({}, fetched, effects);
  program.initializers.push_back(tf::GuessInitializer(graph.graph(), unread));
  Model model = tf::Import(program);
  model.format = "TensorFlow GraphDef";
  return model;
}

}  // namespace tensorsan
