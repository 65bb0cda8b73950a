#include "formats/stablehlo/survey.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/limits.h"
#include "formats/stablehlo/locations.h"
#include "formats/stablehlo/rules.h"

namespace tensorsan::stablehlo {
namespace {

// Of a block, with its calls inlined.
struct Extent {
  int64_t operations = 0;
  int calls = 0;  // How deep they nest, as do the regions.
  int regions = 0;
};

void CheckDepth(int depth, std::string_view what) {
  if (depth <= kMaxNesting) return;
  throw Error(ErrorKind::kLimit, Format("{} nest deeper than the limit of {}", what, kMaxNesting),
              "export the model with less nesting");
}

std::string_view RemedyFor(std::string_view name) {
  if (name.starts_with("mhlo.") || name.starts_with("vhlo."))
    return "print the module in the StableHLO dialect, as jax.jit(f).lower(...).as_text() does";
  if (name.find("callback") != std::string_view::npos)
    return "a callback needs Python: export the function without it";
  if (name.starts_with("stablehlo.all_") || name.starts_with("stablehlo.collective"))
    return "export the function for one device";
  return "write that step with other functions, or export the parts before and after it";
}

class Surveyor {
 public:
  explicit Surveyor(const Module& module) : module_(module) {}

  Extent Visit(const Function& function, Extent outer) {
    if (const auto found = extents_.find(&function); found != extents_.end()) return found->second;
    if (!open_.insert(&function).second) {
      throw Error(ErrorKind::kUnsupported, Format("the function {} calls itself", Quoted(function.name)),
                  "write the recursion as a loop");
    }
    for (const Slot argument : function.body.arguments) RequireSupported(function.types[argument]);
    RequireResults(function);
    return extents_[&function] = Visit(function.body, outer);
  }

  void RejectUnknown() const {
    constexpr size_t kMostNamed = 8;
    if (unknown_.empty()) return;
    std::string list;
    size_t named = 0;
    for (const auto& [name, op] : unknown_) {
      if (named++ == kMostNamed) break;
      const std::string source = SourceOf(module_.locations[op->location]);
      list += Format("{}{}{} (line {}{}{})", list.empty() ? "" : ", ",
                     name.starts_with('@') ? "the custom call " : "", Quoted(name),
                     LineOf(module_.text, op->position), source.empty() ? "" : ", from ", Printable(source));
    }
    if (unknown_.size() > kMostNamed) list += Format(" and {} more", unknown_.size() - kMostNamed);
    throw Error(ErrorKind::kUnsupported, Format("it uses operations that are not supported: {}", list),
                std::string(RemedyFor(unknown_.begin()->first)));
  }

 private:
  // `outer` bounds this recursion itself.
  Extent Visit(const Block& block, Extent outer) {
    CheckDepth(outer.calls, "function calls");
    CheckDepth(outer.regions, "regions");
    Extent extent;
    const auto include = [&](const Extent& inner, int calls, int regions) {
      extent = {extent.operations + inner.operations, std::max(extent.calls, inner.calls + calls),
                std::max(extent.regions, inner.regions + regions)};
      Budget().Spend(extent.operations);
      CheckDepth(extent.calls, "function calls");
      CheckDepth(extent.regions, "regions");
    };
    for (const Operation& op : block.operations) {
      include({.operations = 1}, 0, 0);
      if (FindRule(op) == nullptr) unknown_.emplace(DisplayName(op), &op);
      for (const Block& region : op.regions)
        include(Visit(region, {0, outer.calls, outer.regions + 1}), 0, 1);
      if (!IsInlined(op)) continue;
      const auto callee = module_.functions.find(op.Callee());
      if (callee == module_.functions.end()) {
        Fail(ErrorKind::kInvalid, "line {}: the function {} is not defined",
             LineOf(module_.text, op.position), Quoted(op.Callee()));
      }
      include(Visit(callee->second, {0, outer.calls + 1, outer.regions}), 1, 0);
    }
    return extent;
  }

  const Module& module_;
  std::map<const Function*, Extent> extents_;
  std::set<const Function*> open_;
  std::map<std::string, const Operation*> unknown_;  // The first of each name.
};

}  // namespace

void Survey(const Module& module, const Function& entry) {
  Surveyor surveyor(module);
  surveyor.Visit(entry, {});
  surveyor.RejectUnknown();
}

}  // namespace tensorsan::stablehlo
