#include "ops/registry.h"

#include <algorithm>

#include "ops/control_flow.h"

namespace tensorsan {
namespace {

std::string_view NameOf(const OpDefinition& definition) { return definition.info->name; }

std::vector<OpDefinition> CollectOps() {
  OpList list;
  list.Add<Constant>();
  AddControlFlowOps(list);
  std::ranges::sort(list.definitions, {}, NameOf);
  return list.definitions;
}

}  // namespace

const std::vector<OpDefinition>& AllOps() {
  static const std::vector<OpDefinition> ops = CollectOps();
  return ops;
}

const OpDefinition* FindOp(std::string_view name) {
  const auto found = std::ranges::lower_bound(AllOps(), name, {}, NameOf);
  return found != AllOps().end() && NameOf(*found) == name ? &*found : nullptr;
}

Op MakeOp(std::string_view name, const Attributes& attributes) {
  const OpDefinition* definition = FindOp(name);
  if (definition == nullptr) Fail(ErrorKind::kUnsupported, "there is no operator {}", Quoted(name));
  return definition->make(attributes);
}

}  // namespace tensorsan
