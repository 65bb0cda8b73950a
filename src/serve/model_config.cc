#include "serve/model_config.h"

#include <algorithm>

#include "base/error.h"
#include "formats/text.h"
#include "ir/text_syntax.h"
#include "serve/text_proto.h"

namespace tensorsan::serve {
namespace {

constexpr size_t kMostBytes = 1 << 20;
constexpr int64_t kMostInstances = 256;

const std::vector<TextField>& FieldsOf(const TextField& field) {
  Require(field.is_message, "line {}: {} takes fields in braces", field.line, Quoted(field.name));
  return field.fields;
}

const std::string& TextOf(const TextField& field) {
  Require(!field.is_message, "line {}: {} takes a value, not fields", field.line, Quoted(field.name));
  return field.value;
}

// Protobuf has C's prefixes for octal and hexadecimal numbers.
int64_t NumberOf(const TextField& field, int64_t least, int64_t most = INT32_MAX) {
  const std::string text = Lowercase(TextOf(field));
  const bool is_hexadecimal = text.starts_with("0x");
  const char* const end = text.data() + text.size();
  int64_t number = 0;
  const auto [next, error] = std::from_chars(text.data() + (is_hexadecimal ? 2 : 0), end, number,
                                             is_hexadecimal          ? 16
                                             : text.starts_with('0') ? 8
                                                                     : 10);
  Require(error == std::errc() && next == end && number >= least && number <= most,
          "line {}: {} takes a whole number from {} to {}, not {}", field.line, Quoted(field.name), least,
          most, Quoted(field.value));
  return number;
}

// A field that may come only once, or null.
const TextField* Find(const TextField& message, std::string_view name) {
  const TextField* found = nullptr;
  for (const TextField& field : FieldsOf(message)) {
    if (field.name != name) continue;
    Require(found == nullptr, "line {}: {} comes twice", field.line, Quoted(name));
    found = &field;
  }
  return found;
}

[[noreturn]] void Unsupported(const TextField& field, std::string help) {
  throw Error(ErrorKind::kUnsupported, Format("line {}: {} is not supported", field.line, Quoted(field.name)),
              std::move(help));
}

void ReadBatching(const TextField& batching, ModelConfig& config) {
  config.dynamic_batching = true;
  for (const TextField& field : FieldsOf(batching)) {
    if (field.name == "max_queue_delay_microseconds") {
      config.max_queue_delay = std::chrono::microseconds(NumberOf(field, 0));
    } else if (field.name == "default_queue_policy") {
      for (const TextField& rule : FieldsOf(field)) {
        if (rule.name == "max_queue_size") {
          config.max_queue_size = NumberOf(rule, 0);
        } else {
          config.ignored.insert(rule.name);
        }
      }
    } else {
      config.ignored.insert(field.name);
    }
  }
}

void ReadVersionPolicy(const TextField& policy, ModelConfig& config) {
  if (FieldsOf(policy).empty()) return;
  const TextField& choice = policy.fields.front();
  const bool is_known = choice.name == "latest" || choice.name == "all" || choice.name == "specific";
  Require(is_known && policy.fields.size() == 1,
          "line {}: 'version_policy' takes one of latest, all and specific", policy.line);
  if (choice.name == "all") config.latest_versions = INT64_MAX;
  for (const TextField& field : FieldsOf(choice)) {
    if (choice.name == "latest" && field.name == "num_versions") {
      config.latest_versions = NumberOf(field, 1);
    } else {
      Require(choice.name == "specific" && field.name == "versions", "line {}: {} has no field {}",
              field.line, Quoted(choice.name), Quoted(field.name));
      config.versions.insert(NumberOf(field, 0, INT64_MAX));
    }
  }
  Require(choice.name != "specific" || !config.versions.empty(), "line {}: 'specific' lists no versions",
          choice.line);
}

void ReadParameter(const TextField& parameter, ModelConfig& config) {
  const TextField* key = Find(parameter, "key");
  const TextField* value = Find(parameter, "value");
  const TextField* text = value != nullptr ? Find(*value, "string_value") : nullptr;
  if (key == nullptr || text == nullptr) return;
  if (TextOf(*key) == "TF_SIGNATURE_DEF") {
    config.signature = TextOf(*text);
  } else {
    config.ignored.insert(key->value);
  }
}

}  // namespace

ModelConfig ParseModelConfig(std::string_view bytes) {
  Require(bytes.size() <= kMostBytes, "it is larger than {}", FormatBytes(kMostBytes));
  const TextField message = ParseTextProto(DecodeText(bytes));
  ModelConfig config;
  int64_t instances = 0;
  for (const TextField& field : message.fields) {
    const auto is_single = [&](std::string_view name) {
      return field.name == name && Find(message, name) != nullptr;
    };
    if (is_single("name")) {
      config.name = TextOf(field);
    } else if (is_single("max_batch_size")) {
      config.max_batch_size = NumberOf(field, 0);
    } else if (is_single("dynamic_batching")) {
      ReadBatching(field, config);
    } else if (is_single("version_policy")) {
      ReadVersionPolicy(field, config);
    } else if (is_single("default_model_filename")) {
      config.model_file = TextOf(field);
      Require(config.model_file.find('/') == std::string::npos && config.model_file != "..",
              "line {}: 'default_model_filename' must name a file in the version's folder", field.line);
    } else if (field.name == "instance_group") {
      const TextField* count = Find(field, "count");
      instances += count != nullptr ? std::max<int64_t>(NumberOf(*count, 0, kMostInstances), 1) : 1;
    } else if (field.name == "parameters") {
      ReadParameter(field, config);
    } else if (field.name == "input" || field.name == "output") {
      if (const TextField* reshape = Find(field, "reshape"))
        Unsupported(*reshape, "remove it: requests and answers have the model's own shapes");
    } else if (field.name == "sequence_batching") {
      Unsupported(field, "remove it, and send the state along with each request");
    } else if (field.name == "ensemble_scheduling") {
      Unsupported(field, "call the models one by one, or export them as one");
    } else if (field.name != "platform" && field.name != "backend") {
      config.ignored.insert(field.name);
    }
  }
  config.instances = std::clamp<int64_t>(instances, 1, kMostInstances);
  return config;
}

}  // namespace tensorsan::serve
