#include "cli/placement_text.h"

#include "report/table.h"

namespace tensorsan {
namespace {

std::string Bytes(int64_t bytes) { return FormatBytes(static_cast<double>(bytes)); }

std::string Spell(const DeviceVerdict& verdict) {
  if (!verdict.refusal.empty()) return "dropped: " + verdict.refusal;
  const DeviceScore& score = verdict.score;
  return Format("scores {:.2f} (soon {:.2f}, near {:.2f}, room {:.2f})", score.total(), score.soon,
                score.near, score.room);
}

// "device 0", or "devices 0, 2" where each replica has one.
std::string DevicesAt(const DevicePlacement& placement, size_t place) {
  return Format("device{} {}", placement.replicas.size() > 1 ? "s" : "",
                Join(placement.replicas, ", ", [&](const auto& list) { return Format("{}", list[place]); }));
}

std::string DeviceTable(const DevicePlacement& placement) {
  TableRows rows = {{"", "cores", "threads", "budget", "weights", "working", "for the whole model"}};
  for (size_t i = 0; i < placement.devices.size(); ++i) {
    const auto& [spec, weight_bytes, working_bytes] = placement.devices[i];
    rows.push_back({Format("{}", i), Describe(spec.cores), Format("{}", spec.threads), Bytes(spec.budget),
                    Bytes(weight_bytes), Bytes(working_bytes), Spell(placement.whole[i])});
  }
  return FormatTable(rows, "<<>>>><");
}

std::string Decision(const DevicePlacement& placement) {
  const std::string replicas = Counted(std::ssize(placement.replicas), "replica");
  if (placement.clusters.empty()) return "no node needs a device";
  if (!placement.split_inputs.empty())
    return Format("{} share the rows of {}", replicas, Join(placement.split_inputs, ", ", Quoted));
  if (placement.replicas.size() > 1) return Format("each run goes whole to the idlest of {}", replicas);
  return placement.copies.empty() && placement.replicas[0].size() == 1
             ? "it runs on " + DevicesAt(placement, 0)
             : "its nodes are spread over the devices";
}

std::string Reasons(const DevicePlacement& placement) {
  std::string text;
  for (const std::string& reason : placement.reasons) text += Format("  {}\n", Printable(reason));
  return text + Format("  so {}\n", Decision(placement));
}

std::string Clusters(const DevicePlacement& placement) {
  std::string text;
  for (size_t i = 0; i < placement.clusters.size(); ++i) {
    const DevicePlacement::Cluster& cluster = placement.clusters[i];
    text += Format("  {} on {}: {}, {}{}\n", i, DevicesAt(placement, cluster.place),
                   Counted(cluster.nodes, "node"), Quoted(cluster.first),
                   cluster.nodes > 1 ? " to " + Quoted(cluster.last) : "");
    for (size_t place = 0; place < cluster.verdicts.size(); ++place)
      text += Format("      {} {}\n", DevicesAt(placement, place), Spell(cluster.verdicts[place]));
  }
  if (placement.shape_nodes > 0)
    text += Format("  on the host: {} for shapes\n", Counted(placement.shape_nodes, "node"));
  return text;
}

std::string CopyTable(const DevicePlacement& placement) {
  TableRows rows;
  for (const DevicePlacement::Copy& copy : placement.copies)
    rows.push_back(
        {copy.value, copy.type, DevicesAt(placement, copy.from) + " -> " + DevicesAt(placement, copy.to)});
  return FormatTable(rows, "<<<");
}

}  // namespace

std::string PlacementAsText(const DevicePlacement& placement, const Palette& palette) {
  const auto section = [&](std::string_view title, const std::string& body) {
    return Format("{}\n{}", palette.Bold(title), body.empty() ? "  none\n" : body);
  };
  return section("devices", DeviceTable(placement)) + section("reasons", Reasons(placement)) +
         section("clusters", Clusters(placement)) + section("copies", CopyTable(placement));
}

}  // namespace tensorsan
