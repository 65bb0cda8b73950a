// The C API for C++17: handles free themselves, and a failure throws tensorsan::Error. Each method behaves as
// the function of tensorsan.h that it calls.
#ifndef TENSORSAN_TENSORSAN_HPP
#define TENSORSAN_TENSORSAN_HPP

#include <tensorsan/tensorsan.h>

#include <functional>
#include <memory>
#include <new>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace tensorsan {
inline namespace v1 {

using Shape = std::vector<int64_t>;

class Error : public std::runtime_error {
 public:
  Error(tensorsan_code code, const std::string& message, std::string remedy = {})
      : std::runtime_error(message), code_(code), remedy_(std::move(remedy)) {}
  explicit Error(const tensorsan_status* status)
      : Error(tensorsan_status_code(status), tensorsan_status_message(status),
              tensorsan_status_remedy(status)) {}

  tensorsan_code code() const { return code_; }
  const std::string& remedy() const { return remedy_; }

 private:
  tensorsan_code code_;
  std::string remedy_;
};

namespace detail {

template <auto kFree>
struct Freeing {
  template <typename T>
  void operator()(T* handle) const {
    kFree(handle);
  }
};

template <typename T, auto kFree>
using Owned = std::unique_ptr<T, Freeing<kFree>>;

inline void Check(tensorsan_status* status) {
  const Owned<tensorsan_status, tensorsan_status_free> owned(status);
  if (status != nullptr) throw Error(status);
}

// Calls a function whose last parameter is `out`.
template <typename T, typename Function, typename... Arguments>
T* Make(Function function, Arguments... arguments) {
  T* out = nullptr;
  Check(function(arguments..., &out));
  return out;
}

template <typename T>
constexpr tensorsan_type TypeOf() {
  static_assert(std::is_arithmetic_v<T> && sizeof(T) <= 8, "no tensor has this element type");
  if (std::is_same_v<T, bool>) return TENSORSAN_BOOL;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? TENSORSAN_FLOAT32 : TENSORSAN_FLOAT64;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? TENSORSAN_INT8 : TENSORSAN_UINT8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? TENSORSAN_INT16 : TENSORSAN_UINT16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? TENSORSAN_INT32 : TENSORSAN_UINT32;
  return std::is_signed_v<T> ? TENSORSAN_INT64 : TENSORSAN_UINT64;
}

}  // namespace detail

class Tensor {
 public:
  explicit Tensor(tensorsan_tensor* owned) : handle_(owned) {}

  static Tensor Zeros(tensorsan_type type, const Shape& shape) {
    return Made(tensorsan_tensor_create, type, shape.data(), shape.size());
  }

  static Tensor Wrap(tensorsan_type type, const Shape& shape, void* data, size_t byte_size,
                     tensorsan_deallocator deallocator, void* context = nullptr) {
    return Made(tensorsan_tensor_wrap, type, shape.data(), shape.size(), data, byte_size, deallocator,
                context);
  }

  // `data` must outlive the tensor and the runs that it feeds.
  template <typename T>
  static Tensor Borrow(const Shape& shape, const T* data, size_t count) {
    return Wrap(detail::TypeOf<T>(), shape, const_cast<T*>(data), count * sizeof(T), nullptr);
  }

  // A vector that is moved in is not copied.
  template <typename T>
  static Tensor Of(const Shape& shape, std::vector<T> values) {
    if constexpr (std::is_same_v<T, bool>) {
      return Holding(TENSORSAN_BOOL, shape, std::vector<uint8_t>(values.begin(), values.end()));
    } else {
      return Holding(detail::TypeOf<T>(), shape, std::move(values));
    }
  }

  static Tensor OfStrings(const Shape& shape, const std::vector<std::string>& strings) {
    std::vector<const char*> starts;
    std::vector<size_t> lengths;
    for (const std::string& text : strings) {
      starts.push_back(text.data());
      lengths.push_back(text.size());
    }
    return Made(tensorsan_tensor_create_strings, shape.data(), shape.size(), starts.data(), lengths.data(),
                strings.size());
  }

  tensorsan_type type() const { return tensorsan_tensor_type(get()); }
  size_t size() const { return tensorsan_tensor_size(get()); }
  size_t byte_size() const { return tensorsan_tensor_byte_size(get()); }
  Shape shape() const {
    const int64_t* sizes = tensorsan_tensor_shape(get());
    return Shape(sizes, sizes + tensorsan_tensor_rank(get()));
  }

  // T must be the element type, or void for any numbers.
  template <typename T = void>
  const T* data() const {
    RequireElement<T>();
    return static_cast<const T*>(NotNull(tensorsan_tensor_data(get())));
  }
  template <typename T = void>
  T* mutable_data() {
    RequireElement<T>();
    return static_cast<T*>(NotNull(tensorsan_tensor_mutable_data(get())));
  }
  template <typename T>
  std::vector<T> ToVector() const {
    const T* first = data<T>();
    return std::vector<T>(first, first + size());
  }

  std::string_view StringAt(size_t position) const {
    size_t length = 0;
    const char* text = tensorsan_tensor_string(get(), position, &length);
    if (text == nullptr)
      throw Error(TENSORSAN_INVALID, "the tensor has no string " + std::to_string(position));
    return {text, length};
  }

  tensorsan_tensor* get() const { return handle_.get(); }
  tensorsan_tensor* release() { return handle_.release(); }

 private:
  template <typename... Arguments>
  static Tensor Made(Arguments... arguments) {
    return Tensor(detail::Make<tensorsan_tensor>(arguments...));
  }

  template <typename T>
  static Tensor Holding(tensorsan_type type, const Shape& shape, std::vector<T> values) {
    auto* held = new std::vector<T>(std::move(values));
    const auto free = [](void* /*data*/, void* vector) { delete static_cast<std::vector<T>*>(vector); };
    return Wrap(type, shape, held->data(), held->size() * sizeof(T), free, held);
  }

  template <typename T>
  void RequireElement() const {
    bool fits = type() != TENSORSAN_STRING && type() != TENSORSAN_UNKNOWN;
    if constexpr (!std::is_void_v<T>) fits = type() == detail::TypeOf<T>();
    if (fits) return;
    throw Error(TENSORSAN_INVALID,
                std::string("a tensor of ") + tensorsan_type_name(type()) + " is read as another type");
  }

  template <typename T>
  static T* NotNull(T* data) {
    if (data == nullptr) throw std::bad_alloc();
    return data;
  }

  detail::Owned<tensorsan_tensor, tensorsan_tensor_free> handle_;
};

struct Port {
  std::string name;
  tensorsan_type type = TENSORSAN_UNKNOWN;
  bool is_optional = false;
  std::optional<Shape> shape;           // -1 for an open size.
  std::vector<std::string> size_names;  // One for each axis. It may be empty.
};

struct SessionOptions {
  int32_t threads = 0;
  std::string data_folder = {};
  std::string signature = {};
};

class Session {
 public:
  explicit Session(tensorsan_session* owned) : handle_(owned) {}

  static Session FromFile(const std::string& path, const SessionOptions& options = {}) {
    return Session(
        detail::Make<tensorsan_session>(tensorsan_session_load_file, path.c_str(), Made(options).get()));
  }
  static Session FromBytes(std::string_view bytes, const SessionOptions& options = {}) {
    return Session(detail::Make<tensorsan_session>(tensorsan_session_load_bytes, bytes.data(), bytes.size(),
                                                   Made(options).get()));
  }

  std::vector<Port> inputs() const { return Ports(tensorsan_session_input); }
  std::vector<Port> outputs() const { return Ports(tensorsan_session_output); }

  tensorsan_session* get() const { return handle_.get(); }

 private:
  using Options = detail::Owned<tensorsan_session_options, tensorsan_session_options_free>;

  static Options Made(const SessionOptions& wanted) {
    Options options(detail::Make<tensorsan_session_options>(tensorsan_session_options_create));
    detail::Check(tensorsan_session_options_set_threads(options.get(), wanted.threads));
    detail::Check(tensorsan_session_options_set_data_folder(options.get(), wanted.data_folder.c_str()));
    detail::Check(tensorsan_session_options_set_signature(options.get(), wanted.signature.c_str()));
    return options;
  }

  std::vector<Port> Ports(const tensorsan_port* (*at)(const tensorsan_session*, size_t)) const {
    std::vector<Port> ports;
    while (const tensorsan_port* from = at(get(), ports.size())) {
      Port& port = ports.emplace_back();
      port.name = tensorsan_port_name(from);
      port.type = tensorsan_port_type(from);
      port.is_optional = tensorsan_port_is_optional(from);
      if (tensorsan_port_has_shape(from)) port.shape.emplace();
      for (size_t axis = 0; axis < tensorsan_port_rank(from); ++axis) {
        port.shape->push_back(tensorsan_port_shape(from)[axis]);
        port.size_names.emplace_back(tensorsan_port_size_name(from, axis));
      }
    }
    return ports;
  }

  detail::Owned<tensorsan_session, tensorsan_session_free> handle_;
};

class Tape {
 public:
  using Tensors = std::vector<const Tensor*>;

  Tape() : handle_(detail::Make<tensorsan_tape>(tensorsan_tape_create)) {}

  void Watch(const Tensor& tensor) { detail::Check(tensorsan_tape_watch(get(), tensor.get())); }

  // A cotangent that is null, or left out at the end, stands for ones.
  std::vector<Tensor> Gradients(const Tensors& targets, const Tensors& sources,
                                Tensors cotangents = {}) const {
    if (cotangents.size() > targets.size()) throw Error(TENSORSAN_INVALID, "a cotangent has no target");
    cotangents.resize(targets.size());
    if (sources.empty()) return {};
    std::vector<tensorsan_tensor*> made(sources.size());
    std::vector<Tensor> gradients;
    gradients.reserve(made.size());
    detail::Check(tensorsan_tape_gradients(get(), Handles(targets).data(), Handles(cotangents).data(),
                                           targets.size(), Handles(sources).data(), sources.size(),
                                           made.data()));
    for (tensorsan_tensor* gradient : made) gradients.emplace_back(gradient);
    return gradients;
  }

  tensorsan_tape* get() const { return handle_.get(); }

 private:
  static std::vector<const tensorsan_tensor*> Handles(const Tensors& tensors) {
    std::vector<const tensorsan_tensor*> handles;
    for (const Tensor* tensor : tensors) handles.push_back(tensor != nullptr ? tensor->get() : nullptr);
    return handles;
  }

  detail::Owned<tensorsan_tape, tensorsan_tape_free> handle_;
};

struct CheckOptions {
  tensorsan_type as = TENSORSAN_UNKNOWN;
  bool clamp = true;
  std::optional<double> tolerance = {};
  bool mute = false;
  bool backward = false;
};

struct Finding {
  bool is_error = false;
  std::string kind;
  std::string node;
  std::string op;
  std::string source;
  std::string message;
  std::string effect;
  std::string remedy;
  std::optional<std::vector<int64_t>> index;
  std::optional<double> value;
};

// It cannot move, since a callback refers to it. Destroying one that is under way cancels it and waits.
class Run {
 public:
  // `error` is null after a success. The callback must not throw, or destroy the run.
  using Callback = std::function<void(Run& run, const Error* error)>;

  explicit Run(const Session& session)
      : handle_(detail::Make<tensorsan_run>(tensorsan_run_create, session.get())) {}
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() { tensorsan_run_free(handle_); }

  Run& SetInput(const std::string& name, const Tensor& tensor) {
    return Checked(tensorsan_run_set_input(get(), name.c_str(), tensor.get()));
  }
  Run& GiveInput(const std::string& name, Tensor tensor) {
    return Checked(tensorsan_run_give_input(get(), name.c_str(), tensor.release()));
  }
  Run& RecordOn(Tape& tape) { return Checked(tensorsan_run_set_tape(get(), tape.get())); }
  Run& GrowCaches() { return Checked(tensorsan_run_set_grow_caches(get(), true)); }

  Run& EnableCheck(const CheckOptions& options = {}) {
    if (options.tolerance) Checked(tensorsan_run_set_check_tolerance(get(), *options.tolerance));
    Checked(tensorsan_run_set_check_as(get(), options.as));
    Checked(tensorsan_run_set_check_clamp(get(), options.clamp));
    Checked(tensorsan_run_set_check_mute(get(), options.mute));
    Checked(tensorsan_run_set_check_backward(get(), options.backward));
    return Checked(tensorsan_run_set_check(get(), true));
  }

  Run& Execute() { return Checked(tensorsan_run_execute(get())); }

  Run& Start(Callback callback = {}) {
    if (!callback) return Checked(tensorsan_run_start(get(), nullptr, nullptr));
    auto pending = std::make_unique<Pending>(Pending{this, std::move(callback)});
    Checked(tensorsan_run_start(get(), Deliver, pending.get()));
    static_cast<void>(pending.release());  // NOLINT(bugprone-unused-return-value): Deliver frees it.
    return *this;
  }

  Run& Wait() { return Checked(tensorsan_run_wait(get())); }
  void Cancel() { tensorsan_run_cancel(get()); }
  bool has_ended() const { return tensorsan_run_has_ended(get()); }

  Tensor TakeOutput(const std::string& name) {
    return Tensor(detail::Make<tensorsan_tensor>(tensorsan_run_take_output, get(), name.c_str()));
  }

  size_t error_count() const { return tensorsan_run_error_count(get()); }
  std::string ReportAsText() const { return Report(tensorsan_run_report_text); }
  std::string ReportAsJson() const { return Report(tensorsan_run_report_json); }

  std::vector<Finding> findings() const {
    std::vector<Finding> all;
    while (const tensorsan_finding* from = tensorsan_run_finding(get(), all.size())) {
      Finding& finding = all.emplace_back();
      finding.is_error = tensorsan_finding_is_error(from);
      finding.kind = tensorsan_finding_kind(from);
      finding.node = tensorsan_finding_node(from);
      finding.op = tensorsan_finding_op(from);
      finding.source = tensorsan_finding_source(from);
      finding.message = tensorsan_finding_message(from);
      finding.effect = tensorsan_finding_effect(from);
      finding.remedy = tensorsan_finding_remedy(from);
      const int64_t* index = nullptr;
      if (size_t rank = 0; tensorsan_finding_index(from, &index, &rank))
        finding.index.emplace(index, index + rank);
      if (double value = 0; tensorsan_finding_value(from, &value)) finding.value = value;
    }
    return all;
  }

  tensorsan_run* get() const { return handle_; }

 private:
  struct Pending {
    Run* run;
    Callback callback;
  };

  // NOLINTNEXTLINE(bugprone-exception-escape): no exception may cross into the library.
  static void Deliver(tensorsan_run* /*run*/, const tensorsan_status* status, void* context) noexcept {
    const std::unique_ptr<Pending> pending(static_cast<Pending*>(context));
    if (status == nullptr) return pending->callback(*pending->run, nullptr);
    const Error error(status);
    pending->callback(*pending->run, &error);
  }

  Run& Checked(tensorsan_status* status) {
    detail::Check(status);
    return *this;
  }

  std::string Report(const char* (*report)(const tensorsan_run*)) const {
    if (!has_ended()) throw Error(TENSORSAN_INVALID, "the run has not ended", "wait for it first");
    const char* text = report(get());
    if (text == nullptr) throw std::bad_alloc();
    return text;
  }

  tensorsan_run* const handle_;
};

}  // namespace v1
}  // namespace tensorsan

#endif
