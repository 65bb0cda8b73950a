#include "precision/half_cut.h"

#include <algorithm>

#include "base/error.h"

namespace tensorsan {

size_t SideChooser::AddVertex() {
  leaving_.emplace_back();
  return leaving_.size() - 1;
}

void SideChooser::Charge(size_t wide, size_t narrow, int64_t cost) {
  if (wide == narrow) return;
  leaving_[wide].push_back(edges_.size());
  edges_.push_back({narrow, cost});
  leaving_[narrow].push_back(edges_.size());
  edges_.push_back({wide, 0});
}

void SideChooser::ChargeIfParted(const std::vector<size_t>& vertices, int64_t cost) {
  if (vertices.size() < 2) return;
  if (vertices.size() == 2) {
    Charge(vertices[0], vertices[1], cost);
    Charge(vertices[1], vertices[0], cost);
    return;
  }
  const size_t any_wide = AddVertex();
  const size_t all_wide = AddVertex();
  Charge(any_wide, all_wide, cost);
  for (const size_t vertex : vertices) {
    Charge(vertex, any_wide, kNever);
    Charge(all_wide, vertex, kNever);
  }
}

bool SideChooser::FindLevels() {
  levels_.assign(leaving_.size(), -1);
  levels_[kWide] = 0;
  std::vector<size_t> queue = {kWide};
  for (size_t head = 0; head < queue.size(); ++head) {
    for (const size_t index : leaving_[queue[head]]) {
      const Edge& edge = edges_[index];
      if (edge.room == 0 || levels_[edge.to] >= 0) continue;
      levels_[edge.to] = levels_[queue[head]] + 1;
      queue.push_back(edge.to);
    }
  }
  return levels_[kNarrow] >= 0;
}

// Without recursion, since a path may be as long as the model.
void SideChooser::Saturate() {
  std::vector<size_t> tried(leaving_.size(), 0);
  std::vector<size_t> path;
  while (true) {
    const size_t at = path.empty() ? kWide : edges_[path.back()].to;
    if (at == kNarrow) {
      int64_t flow = kNever;
      for (const size_t index : path) flow = std::min(flow, edges_[index].room);
      Expect(flow < kNever / 2, "a node must be both wide and narrow");
      for (const size_t index : path) {
        edges_[index].room -= flow;
        edges_[index ^ 1].room += flow;
      }
      path.erase(std::ranges::find_if(path, [&](size_t index) { return edges_[index].room == 0; }),
                 path.end());
    } else if (tried[at] < leaving_[at].size()) {
      const size_t index = leaving_[at][tried[at]];
      if (edges_[index].room > 0 && levels_[edges_[index].to] == levels_[at] + 1) {
        path.push_back(index);
      } else {
        ++tried[at];
      }
    } else if (path.empty()) {
      return;
    } else {
      levels_[at] = -1;
      path.pop_back();
    }
  }
}

std::vector<bool> SideChooser::Solve() {
  while (FindLevels()) Saturate();
  std::vector<bool> wide(levels_.size());
  for (size_t i = 0; i < wide.size(); ++i) wide[i] = levels_[i] >= 0;
  return wide;
}

}  // namespace tensorsan
