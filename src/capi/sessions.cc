#include "capi/sessions.h"

#include "base/memory.h"
#include "capi/border.h"
#include "formats/model_file.h"
#include "session/model_text.h"

struct tensorsan_session_options {
  tensorsan::SessionOptions session;
  std::string data_folder;
};

namespace tensorsan::capi {
namespace {

constexpr int kMostThreads = 1024;

std::vector<tensorsan_port> Described(const std::vector<Port>& ports) {
  std::vector<tensorsan_port> described;
  for (const auto& [name, declared, default_value, container, feeds] : ports) {
    tensorsan_port port{name, static_cast<tensorsan_type>(declared.element), !!default_value,
                        declared.shape.has_value()};
    for (const Dim& size : declared.shape.value_or(Dims())) {
      port.shape.push_back(size.is_constant() ? size.constant() : -1);
      port.size_names.emplace_back(size.symbol().value_or(""));
    }
    described.push_back(std::move(port));
  }
  return described;
}

std::unique_ptr<tensorsan_session> Open(Model model, const tensorsan_session_options* options) {
  auto handle = std::make_unique<tensorsan_session>();
  handle->inputs = Described(model.inputs);
  handle->outputs = Described(model.outputs);
  handle->session =
      std::make_shared<Session>(std::move(model), options != nullptr ? options->session : SessionOptions());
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

tensorsan_status* tensorsan_session_load_file(const char* path, const tensorsan_session_options* options,
                                              tensorsan_session** out) {
  return Create(out, [&] { return Open(LoadModel(NotNull(path, "path"), {FileAccess::kCopy}), options); });
}

tensorsan_status* tensorsan_session_load_bytes(const void* bytes, size_t size,
                                               const tensorsan_session_options* options,
                                               tensorsan_session** out) {
  return Create(out, [&] {
    RequireMemory(size);
    std::string copy = size == 0 ? "" : std::string(static_cast<const char*>(NotNull(bytes, "bytes")), size);
    return Open(ReadModelBytes(std::move(copy), options != nullptr ? options->data_folder : ""), options);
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
