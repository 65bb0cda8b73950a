#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace tensorsan {

// Parts vertices into a wide and a narrow side at the least cost: a minimum cut, by Dinic's method.
class SideChooser {
 public:
  static constexpr size_t kWide = 0;
  static constexpr size_t kNarrow = 1;
  static constexpr int64_t kNever = int64_t{1} << 60;

  size_t AddVertex();

  // The cost is due if `wide` ends on the wide side and `narrow` on the narrow side.
  void Charge(size_t wide, size_t narrow, int64_t cost);

  // The cost is due once if the vertices do not all end on one side.
  void ChargeIfParted(const std::vector<size_t>& vertices, int64_t cost);

  // Whether each vertex is wide. Of the cheapest answers, it is the one with the fewest wide vertices.
  std::vector<bool> Solve();

 private:
  struct Edge {
    size_t to = 0;
    int64_t room = 0;
  };

  bool FindLevels();
  void Saturate();

  std::vector<Edge> edges_;  // An edge's reverse is its neighbour, at its index xor 1.
  std::vector<std::vector<size_t>> leaving_{2};
  std::vector<int64_t> levels_;
};

}  // namespace tensorsan
