#include "report/html_graph.h"

#include <algorithm>
#include <deque>
#include <set>

#include "report/html_plots.h"
#include "report/html_text.h"
#include "report/names.h"

namespace tensorsan {
namespace {

using Vertices = std::vector<GraphSketch::Vertex>;

constexpr size_t kNone = SIZE_MAX;
constexpr int kSteps = 2;
constexpr size_t kMostGraphRows = 4;
constexpr double kBoxWidth = 176;
constexpr double kBoxHeight = 54;
constexpr double kColumnPitch = 212;
constexpr double kRowPitch = 62;
constexpr double kCanvasWidth = 2 * kSteps * kColumnPitch + kBoxWidth + 4;

std::pair<bool, std::string_view> KeyOf(const Origin& origin) {
  return {origin.kind == Origin::Kind::kNode, origin.name};
}

class Neighbourhood {
 public:
  Neighbourhood(const Vertices& vertices, size_t centre, const Finding& finding)
      : vertices_(vertices), centre_(centre), severity_(finding.severity), columns_{{{centre}}} {
    for (const Finding::Hop& hop : finding.path) harmed_.insert(hop.node);
    harmed_.insert(finding.outputs.begin(), finding.outputs.end());
    std::set<size_t> seen = {centre};
    for (int step = 0; step < kSteps; ++step) {
      columns_.push_front(Next(columns_.front(), &GraphSketch::Vertex::before, seen));
      columns_.push_back(Next(columns_.back(), &GraphSketch::Vertex::after, seen));
    }
    std::erase_if(columns_, [](const Column& column) { return column.members.empty(); });
  }

  std::string Draw(bool with_values) const {
    double height = 0;
    for (const Column& column : columns_) height = std::max(height, column.Height());
    std::map<size_t, Point> corners;
    std::string boxes;
    double x = 2 + (2 * kSteps + 1 - std::ssize(columns_)) * kColumnPitch / 2;
    for (const Column& column : columns_) {
      double y = 4 + (height - column.Height()) / 2;
      for (const size_t member : column.members) {
        boxes += Box(member, corners[member] = {x, y}, with_values);
        y += kRowPitch;
      }
      if (column.hidden > 0) {
        boxes += Format(R"(<text x="{}" y="{}">and {} more</text>)", x + 10, y + 6, column.hidden);
      }
      x += kColumnPitch;
    }
    return Format(
        R"(<svg class="graph" viewBox="0 0 {} {}" role="img" aria-label="The graph round the node">{}{}</svg>)",
        kCanvasWidth, height, Edges(corners), boxes);
  }

 private:
  struct Point {
    double x = 0;
    double y = 0;
  };

  struct Column {
    std::vector<size_t> members;
    size_t hidden = 0;

    double Height() const { return kRowPitch * static_cast<double>(members.size()) + (hidden > 0 ? 16 : 0); }
  };

  bool IsHarmed(size_t vertex) const { return vertex == centre_ || harmed_.contains(vertices_[vertex].name); }

  Column Next(const Column& from, std::vector<size_t> GraphSketch::Vertex::* neighbours,
              std::set<size_t>& seen) const {
    Column column;
    for (const size_t member : from.members) {
      for (const size_t neighbour : vertices_[member].*neighbours) {
        if (seen.insert(neighbour).second) column.members.push_back(neighbour);
      }
    }
    if (column.members.size() > kMostGraphRows) {
      std::ranges::stable_sort(column.members, {}, [&](size_t member) { return !IsHarmed(member); });
      column.hidden = column.members.size() - kMostGraphRows;
      column.members.resize(kMostGraphRows);
    }
    return column;
  }

  std::string Box(size_t member, Point corner, bool with_values) const {
    const GraphSketch::Vertex& vertex = vertices_[member];
    const std::string style = member == centre_  ? Format("origin {}", Name(severity_))
                              : IsHarmed(member) ? Format("harmed {}", Name(severity_))
                                                 : "";
    return Format(R"svg(<g class="box {}" transform="translate({} {})"><title>{}</title>)svg"
                  R"(<rect width="{}" height="{}" rx="7"/><text class="op" x="10" y="17">{}</text>)"
                  R"(<text class="name" x="10" y="32">{}</text><text x="10" y="46">{}</text></g>)",
                  style, corner.x, corner.y, Escaped(vertex.name), kBoxWidth, kBoxHeight,
                  EscapedTail(vertex.title, 21), EscapedTail(vertex.name, 23),
                  with_values && vertex.layer != nullptr ? EscapedTail(Synopsis(*vertex.layer), 28) : "");
  }

  std::string Edges(const std::map<size_t, Point>& corners) const {
    std::string svg;
    for (const auto& [source, from] : corners) {
      for (const auto& [target, to] : corners) {
        if (to.x <= from.x || std::ranges::count(vertices_[target].before, source) == 0) continue;
        // An edge that skips a column bows, so that it does not hide behind the box between.
        const double bow = to.x - from.x > kColumnPitch + 1 ? kBoxHeight * 0.8 : 0;
        const Point start{from.x + kBoxWidth, from.y + kBoxHeight / 2};
        const Point end{to.x - 1, to.y + kBoxHeight / 2};
        svg += Format(R"(<path class="edge {}" d="M{} {}C{} {} {} {} {} {}m-5 -4l5 4l-5 4"/>)",
                      IsHarmed(source) && IsHarmed(target) ? Name(severity_) : "", start.x, start.y,
                      start.x + 20, start.y + bow, end.x - 22, end.y + bow, end.x, end.y);
      }
    }
    return svg;
  }

  const Vertices& vertices_;
  size_t centre_;
  Severity severity_;
  std::set<std::string_view> harmed_;
  std::deque<Column> columns_;
};

}  // namespace

GraphSketch::GraphSketch(const Model& model, const LayerSurvey& survey) {
  std::vector<size_t> inputs;
  for (const Port& input : model.inputs) {
    inputs.push_back(vertices_.size());
    by_name_.try_emplace({false, input.name}, vertices_.size());
    vertices_.push_back({input.default_value ? "weight" : "input", input.name});
  }
  const std::vector<size_t> makers = AddGraph(*model.graph, inputs);
  for (size_t i = 0; i < makers.size(); ++i) {
    vertices_.push_back({"output", model.outputs[i].name});
    Connect(makers[i], vertices_.size() - 1);
  }
  for (const Layer& layer : survey.layers()) {
    if (const auto own = by_origin_.find(layer.origin.get()); own != by_origin_.end()) {
      vertices_[own->second].layer = &layer;
    } else if (const auto named = by_name_.find(KeyOf(*layer.origin)); named != by_name_.end()) {
      vertices_[named->second].layer = &layer;
    }
  }
}

std::string GraphSketch::Around(const Finding& finding, bool with_values) const {
  const auto centre = by_name_.find(KeyOf(finding.origin));
  return centre == by_name_.end() ? "" : Neighbourhood(vertices_, centre->second, finding).Draw(with_values);
}

const Layer* GraphSketch::LayerOf(const Origin& origin) const {
  const auto vertex = by_name_.find(KeyOf(origin));
  return vertex == by_name_.end() ? nullptr : vertices_[vertex->second].layer;
}

std::vector<size_t> GraphSketch::AddGraph(const Graph& graph, const std::vector<size_t>& arguments) {
  std::vector<size_t> makers(graph.value_id_limit(), kNone);
  const auto maker_of = [&](const Value* value) { return value != nullptr ? makers[value->id()] : kNone; };
  for (size_t i = 0; i < arguments.size(); ++i) makers[graph.arguments()[i]->id()] = arguments[i];
  for (const Node* node : graph.nodes()) {
    if (node->origins.empty()) continue;
    const size_t vertex = VertexFor(*node->origins[0]);
    for (const Value* operand : node->operands()) Connect(maker_of(operand), vertex);
    for (const Value* result : node->results()) makers[result->id()] = vertex;
    for (size_t i = 0; i < node->regions().size(); ++i) {
      const Graph& region = node->region(i);
      std::vector<size_t> passed(region.arguments().size() - region.capture_count(), vertex);
      for (size_t capture = 0; capture < region.capture_count(); ++capture) {
        passed.push_back(maker_of(node->operand(node->FirstCapture(i) + capture)));
      }
      for (const size_t maker : AddGraph(region, passed)) Connect(maker, vertex);
    }
  }
  std::vector<size_t> outputs;
  for (const Value* output : graph.outputs()) outputs.push_back(maker_of(output));
  return outputs;
}

// The importer may have made several nodes of one, and they share a vertex.
size_t GraphSketch::VertexFor(const Origin& origin) {
  const auto [place, is_new] = by_origin_.try_emplace(&origin, vertices_.size());
  if (is_new) {
    by_name_.try_emplace(KeyOf(origin), vertices_.size());
    vertices_.push_back({origin.op.empty() ? Name(origin.kind) : origin.op, origin.name});
  }
  return place->second;
}

void GraphSketch::Connect(size_t from, size_t to) {
  if (from == kNone || from == to) return;
  vertices_[from].after.push_back(to);
  vertices_[to].before.push_back(from);
}

}  // namespace tensorsan
