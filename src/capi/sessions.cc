#include "capi/sessions.h"

#include "base/memory.h"
#include "capi/border.h"
#include "formats/containers.h"
#include "formats/model_file.h"
#include "session/model_text.h"

struct tensorsan_session_options {
  tensorsan::SessionOptions session;
  std::string data_folder;
  std::string signature;
};

namespace tensorsan::capi {
namespace {

constexpr int kMostThreads = 1024;

tensorsan_port Described(const Port& from) {
  const TensorType& declared = from.declared;
  const bool is_optional = from.default_value || (from.container != nullptr && from.container->optional);
  tensorsan_port port{from.name, static_cast<tensorsan_type>(declared.element), is_optional,
                      declared.shape.has_value()};
  for (const Dim& size : declared.shape.value_or(Dims())) {
    port.shape.push_back(size.is_constant() ? size.constant() : -1);
    port.size_names.emplace_back(size.symbol().value_or(""));
  }
  return port;
}

std::vector<tensorsan_port> Described(const std::vector<WholePort>& wholes, const std::vector<Port>& ports) {
  std::vector<tensorsan_port> described;
  for (const WholePort& whole : wholes) {
    if (whole.is_state) continue;
    for (const Port& part : std::span(ports).subspan(whole.first, whole.count))
      described.push_back(Described(part));
  }
  return described;
}

const tensorsan_session_options& OrDefaults(const tensorsan_session_options* options) {
  static const tensorsan_session_options defaults;
  return options != nullptr ? *options : defaults;
}

std::unique_ptr<tensorsan_session> Open(Model model, const tensorsan_session_options* options) {
  auto handle = std::make_unique<tensorsan_session>();
  handle->inputs = Described(WholeInputs(model), model.inputs);
  handle->outputs = Described(WholeOutputs(model), model.outputs);
  handle->session = std::make_shared<Session>(std::move(model), OrDefaults(options).session);
  return handle;
}

}  // namespace
}  // namespace tensorsan::capi

using namespace tensorsan;
using namespace tensorsan::capi;

tensorsan_status* tensorsan_session_options_create(tensorsan_session_options** out) {
  return Create(out, [] { return std::make_unique<tensorsan_session_options>(); });
}

void tensorsan_session_options_free(tensorsan_session_options* options) { delete options; }

tensorsan_status* tensorsan_session_options_set_threads(tensorsan_session_options* options, int32_t threads) {
  return Guarded([&] {
    if (threads < 0 || threads > kMostThreads) {
      throw Error(ErrorKind::kInvalid, Format("a session cannot have {} threads", threads),
                  Format("ask for 1 to {}, or 0 for one on each core", kMostThreads));
    }
    NotNull(options, "options")->session.threads = threads;
  });
}

tensorsan_status* tensorsan_session_options_set_data_folder(tensorsan_session_options* options,
                                                            const char* folder) {
  return Guarded([&] { NotNull(options, "options")->data_folder = NotNull(folder, "folder"); });
}

tensorsan_status* tensorsan_session_options_set_signature(tensorsan_session_options* options,
                                                          const char* name) {
  return Guarded([&] { NotNull(options, "options")->signature = NotNull(name, "name"); });
}

tensorsan_status* tensorsan_session_load_file(const char* path, const tensorsan_session_options* options,
                                              tensorsan_session** out) {
  return Create(out, [&] {
    return Open(LoadModel(NotNull(path, "path"), {FileAccess::kCopy, OrDefaults(options).signature}),
                options);
  });
}

tensorsan_status* tensorsan_session_load_bytes(const void* bytes, size_t size,
                                               const tensorsan_session_options* options,
                                               tensorsan_session** out) {
  return Create(out, [&] {
    RequireMemory(size);
    std::string copy = size == 0 ? "" : std::string(static_cast<const char*>(NotNull(bytes, "bytes")), size);
    return Open(
        ReadModelBytes(std::move(copy), OrDefaults(options).data_folder, OrDefaults(options).signature),
        options);
  });
}

void tensorsan_session_free(tensorsan_session* session) { delete session; }

size_t tensorsan_session_input_count(const tensorsan_session* session) {
  return session != nullptr ? session->inputs.size() : 0;
}

size_t tensorsan_session_output_count(const tensorsan_session* session) {
  return session != nullptr ? session->outputs.size() : 0;
}

const tensorsan_port* tensorsan_session_input(const tensorsan_session* session, size_t position) {
  return position < tensorsan_session_input_count(session) ? &session->inputs[position] : nullptr;
}

const tensorsan_port* tensorsan_session_output(const tensorsan_session* session, size_t position) {
  return position < tensorsan_session_output_count(session) ? &session->outputs[position] : nullptr;
}

const char* tensorsan_port_name(const tensorsan_port* port) {
  return port != nullptr ? port->name.c_str() : nullptr;
}
tensorsan_type tensorsan_port_type(const tensorsan_port* port) {
  return port != nullptr ? port->type : TENSORSAN_UNKNOWN;
}
bool tensorsan_port_is_optional(const tensorsan_port* port) { return port != nullptr && port->is_optional; }
bool tensorsan_port_has_shape(const tensorsan_port* port) { return port != nullptr && port->has_shape; }
size_t tensorsan_port_rank(const tensorsan_port* port) { return port != nullptr ? port->shape.size() : 0; }
const int64_t* tensorsan_port_shape(const tensorsan_port* port) {
  return port != nullptr ? port->shape.data() : nullptr;
}

const char* tensorsan_port_size_name(const tensorsan_port* port, size_t axis) {
  return axis < tensorsan_port_rank(port) ? port->size_names[axis].c_str() : nullptr;
}
