#include "serve/metadata.h"

#include "serve/json_writer.h"

namespace tensorsan::serve {
namespace {

// The protocol has no way to say that the rank is open.
Shape StatedShape(const TensorPort& port) { return port.shape.value_or(Shape{-1}); }

std::string PortAsMetadata(const TensorPort& port) {
  return Format(R"({{"name":{},"datatype":"{}","shape":[{}]}})", JsonString(port.name),
                DatatypeOf(port.element), Join(StatedShape(port), ","));
}

// The protocol's names, and likewise for the formats that it does not list.
std::string_view PlatformOf(const Model& model) {
  constexpr std::pair<std::string_view, std::string_view> kPlatforms[] = {
      {"ONNX", "onnx_onnxv1"},
      {"TensorFlow SavedModel", "tensorflow_savedmodel"},
      {"TensorFlow GraphDef", "tensorflow_graphdef"},
      {"TFLite", "tensorflow_lite"},
      {"StableHLO", "openxla_stablehlo"}};
  for (const auto& [format, platform] : kPlatforms) {
    if (model.format.starts_with(format)) return platform;
  }
  return "tensorsan_text";
}

}  // namespace

std::string MetadataAsJson(const CatalogEntry& entry, const Catalog& catalog) {
  std::vector<std::string> versions;
  for (const CatalogEntry& other : catalog) {
    if (other.source.name == entry.source.name && other.served != nullptr)
      versions.push_back(std::to_string(other.source.version));
  }
  const Interface& interface = entry.served->interface();
  return Format(R"({{"name":{},"versions":[{}],"platform":"{}","inputs":[{}],"outputs":[{}]}})",
                JsonString(entry.source.name), Join(versions, ",", JsonString),
                PlatformOf(entry.served->model()), Join(interface.inputs, ",", PortAsMetadata),
                Join(interface.outputs, ",", PortAsMetadata));
}

std::string ConfigAsJson(const CatalogEntry& entry) {
  const ModelConfig& config = entry.source.config;
  const Interface& interface = entry.served->interface();

  // To a client, a max_batch_size means that every port has a first axis which `dims` leaves out.
  const int64_t max_batch_size = config.max_batch_size.value_or(0);
  const auto describe = [&](const TensorPort& port) {
    Shape dims = StatedShape(port);
    if (max_batch_size > 0 && port.shape && !dims.empty()) dims.erase(dims.begin());
    const std::string_view type = port.element == ElementType::kString ? "STRING" : DatatypeOf(port.element);
    return Format(R"("name":{},"data_type":"TYPE_{}","dims":[{}])", JsonString(port.name),
                  type.empty() ? "INVALID" : type, Join(dims, ","));
  };
  const auto input = [&](const TensorPort& port) {
    return Format(R"({{{},"format":"FORMAT_NONE","optional":{}}})", describe(port), port.optional);
  };
  const auto output = [&](const TensorPort& port) { return Format("{{{}}}", describe(port)); };
  const std::string policy = !config.versions.empty()
                                 ? Format(R"("specific":{{"versions":[{}]}})", Join(config.versions, ","))
                             : config.latest_versions == INT64_MAX
                                 ? R"("all":{})"
                                 : Format(R"("latest":{{"num_versions":{}}})", config.latest_versions);
  const std::string batching = entry.served->batching().obstacle().empty()
                                   ? Format(R"(,"dynamic_batching":{{"max_queue_delay_microseconds":{}}})",
                                            config.max_queue_delay.count())
                                   : "";
  return Format(
      R"({{"name":{},"platform":"{}","backend":"tensorsan","version_policy":{{{}}},"max_batch_size":{},)"
      R"("input":[{}],"output":[{}],"instance_group":[{{"kind":"KIND_CPU","count":{}}}]{}}})",
      JsonString(entry.source.name), PlatformOf(entry.served->model()), policy, max_batch_size,
      Join(interface.inputs, ",", input), Join(interface.outputs, ",", output),
      interface.has_state ? 1 : config.instances, batching);
}

std::string IndexAsJson(const Catalog& catalog, bool only_ready) {
  std::vector<std::string> rows;
  for (const auto& [source, served] : catalog) {
    if (only_ready && served == nullptr) continue;
    const std::string state =
        served != nullptr ? R"("READY")"
                          : Format(R"("UNAVAILABLE","reason":{})", JsonString(source.failure->message()));
    rows.push_back(
        Format(R"({{"name":{},"version":"{}","state":{}}})", JsonString(source.name), source.version, state));
  }
  return Format("[{}]", Join(rows, ","));
}

}  // namespace tensorsan::serve
