#include "serve/infer_request.h"

#include <algorithm>

#include "base/limits.h"
#include "ir/text_syntax.h"
#include "serve/tensor_data.h"

namespace tensorsan::serve {
namespace {

constexpr size_t kMostNamesListed = 16;
constexpr int64_t kMostPatience = int64_t{1} << 50;  // In microseconds. A clock can still add it.
constexpr int64_t kMostEmptyExtent = int64_t{1} << 20;

// The body's size does not bound an empty tensor's other axes, and a model may make a full one of those.
void RequireModestIfEmpty(const Shape& shape) {
  if (ElementCount(shape) != 0) return;
  Shape others = shape;
  std::erase(others, 0);
  Require(ElementCount(others) <= kMostEmptyExtent,
          "it has no elements, so the other sizes of its shape {} may multiply to {} at most",
          ToString(shape), kMostEmptyExtent);
}

const TensorPort& PortNamed(const std::vector<TensorPort>& ports, std::string_view name,
                            std::string_view role) {
  const auto port = std::ranges::find(ports, name, &TensorPort::name);
  if (port != ports.end()) return *port;
  const auto listed = std::span(ports).first(std::min(ports.size(), kMostNamesListed));
  throw Error(
      ErrorKind::kInvalid, Format("the model has no {} {}", role, Quoted(name)),
      Format("it has {}{}",
             ports.empty() ? "none" : Join(listed, ", ", [](const TensorPort& p) { return Quoted(p.name); }),
             listed.size() < ports.size() ? " and more" : ""));
}

[[noreturn]] void Unsupported(std::string_view what, std::string help) {
  throw Error(ErrorKind::kUnsupported, Format("{} is not supported", what), std::move(help));
}

void RefuseSharedMemory(std::string_view parameter) {
  if (parameter.starts_with("shared_memory_")) Unsupported("shared memory", "put the tensor in the body");
}

class RequestReader {
 public:
  RequestReader(std::string_view json, std::string_view binary, const Interface& interface)
      : json_(json), binary_(binary), interface_(interface) {
    request_.inputs.resize(interface.model_inputs);
  }

  InferRequest Read() {
    json_.Object("the request", [&](const std::string& key) {
      if (key == "id") {
        request_.id = json_.String("'id'");
      } else if (key == "inputs") {
        json_.Array("'inputs'", [&] { ReadInput(); });
      } else if (key == "outputs") {
        json_.Array("'outputs'", [&] { ReadOutput(); });
      } else if (key == "parameters") {
        json_.Object("'parameters'", [&](const std::string& name) { ReadParameter(name); });
      } else {
        json_.Skip();
      }
    });
    json_.End();
    for (const TensorPort& port : interface_.inputs) {
      if (!port.optional && !request_.inputs[port.position])
        Fail(ErrorKind::kInvalid, "input {} is missing from 'inputs'", Quoted(port.name));
    }
    Require(binary_.empty(), "no input's binary_data_size accounts for the last {} of the body",
            Counted(binary_.size(), "byte"));
    if (outputs_.empty()) {
      for (const TensorPort& port : interface_.outputs) outputs_.emplace_back(&port, std::nullopt);
    }
    for (const auto& [port, binary] : outputs_)
      request_.outputs.push_back({port, binary.value_or(all_binary_)});
    return std::move(request_);
  }

 private:
  struct Input {
    const TensorPort* port = nullptr;
    std::optional<std::string> datatype;
    std::optional<Shape> shape;
    std::optional<int64_t> binary_size;
    std::optional<JsonReader> data;  // Where it starts, if it came before what describes it.
    Tensor tensor;
  };

  void ReadParameter(const std::string& name) {
    if (name == "binary_data_output") {
      all_binary_ = json_.Boolean("'binary_data_output'");
    } else if (name == "timeout") {
      const int64_t microseconds = std::min(json_.Count("'timeout'"), kMostPatience);
      if (microseconds > 0) request_.patience = std::chrono::microseconds(microseconds);
    } else if (name == "sequence_id") {
      if (!json_.TakeWord("0") && !json_.TakeWord("\"\""))
        Unsupported("a sequence", "make the state an input and an output of the model, and send it along");
    } else {
      json_.Skip();
    }
  }

  Shape ReadShape() {
    Shape shape;
    json_.Array("'shape'", [&] {
      Require(shape.size() < kMaxRank, "a shape has more than {} axes", kMaxRank);
      shape.push_back(json_.Count("a size"));
    });
    return shape;
  }

  void ReadInput() {
    Input input;
    json_.Object("an input", [&](const std::string& key) {
      if (key == "name") {
        input.port = &PortNamed(interface_.inputs, json_.String("'name'"), "input");
      } else if (key == "datatype") {
        input.datatype = json_.String("'datatype'");
      } else if (key == "shape") {
        input.shape = ReadShape();
      } else if (key == "parameters") {
        json_.Object("'parameters'", [&](const std::string& name) {
          RefuseSharedMemory(name);
          if (name != "binary_data_size") return json_.Skip();
          input.binary_size = json_.Count("'binary_data_size'");
        });
      } else if (key == "data" && input.port != nullptr && input.datatype && input.shape) {
        input.tensor = ReadTensor(input, &json_);
      } else {
        if (key == "data") input.data = json_;
        json_.Skip();
      }
    });
    Require(input.port != nullptr, "an input has no 'name'");
    const auto refuse = [&](std::string_view cause) {
      Fail(ErrorKind::kInvalid, "input {} {}", Quoted(input.port->name), cause);
    };
    Tensor& place = request_.inputs[input.port->position];
    if (place) refuse("comes twice");
    if (!input.datatype) refuse("has no 'datatype'");
    if (!input.shape) refuse("has no 'shape'");
    if ((input.tensor || input.data) == input.binary_size.has_value())
      refuse("needs either 'data' or the parameter 'binary_data_size'");
    place = input.tensor ? std::move(input.tensor) : ReadTensor(input, input.data ? &*input.data : nullptr);
  }

  // From `data`, or else from the binary part.
  Tensor ReadTensor(const Input& input, JsonReader* data) {
    const TensorPort& port = *input.port;
    try {
      if (*input.datatype != DatatypeOf(port.element))
        Fail(ErrorKind::kInvalid, "its datatype must be {}, not {}", DatatypeOf(port.element),
             Quoted(*input.datatype));
      const auto fits = [](int64_t size, int64_t stated) { return stated < 0 || size == stated; };
      if (port.shape && !std::ranges::equal(*input.shape, *port.shape, fits))
        Fail(ErrorKind::kInvalid, "its shape must be {}, not {}", ToString(*port.shape),
             ToString(*input.shape));
      RequireModestIfEmpty(*input.shape);
      if (data != nullptr) return ReadJsonData(*data, port.element, *input.shape);
      if (*input.binary_size > std::ssize(binary_)) {
        throw Error(ErrorKind::kInvalid,
                    Format("binary_data_size is {}, but the body has only {} left", *input.binary_size,
                           Counted(binary_.size(), "byte")),
                    "the header Inference-Header-Content-Length must give the length of the JSON");
      }
      const std::string_view bytes = binary_.substr(0, *input.binary_size);
      binary_.remove_prefix(bytes.size());
      return ReadBinaryData(bytes, port.element, *input.shape);
    } catch (const Error& error) {
      throw Error(ErrorKind::kInvalid, Format("input {}: {}", Quoted(port.name), error.message()),
                  error.help());
    }
  }

  void ReadOutput() {
    const TensorPort* port = nullptr;
    std::optional<bool> binary;
    json_.Object("an output", [&](const std::string& key) {
      if (key == "name") {
        port = &PortNamed(interface_.outputs, json_.String("'name'"), "output");
      } else if (key == "parameters") {
        json_.Object("'parameters'", [&](const std::string& name) {
          RefuseSharedMemory(name);
          if (name == "classification" && json_.Count("'classification'") > 0)
            Unsupported("classification", "ask for the scores, or end the model with TopK");
          if (name == "binary_data") binary = json_.Boolean("'binary_data'");
          if (name != "classification" && name != "binary_data") json_.Skip();
        });
      } else {
        json_.Skip();
      }
    });
    Require(port != nullptr, "an output has no 'name'");
    if (std::ranges::any_of(outputs_, [&](const auto& earlier) { return earlier.first == port; }))
      Fail(ErrorKind::kInvalid, "output {} is asked for twice", Quoted(port->name));
    outputs_.emplace_back(port, binary);
  }

  JsonReader json_;
  std::string_view binary_;
  const Interface& interface_;
  InferRequest request_;
  std::vector<std::pair<const TensorPort*, std::optional<bool>>> outputs_;
  bool all_binary_ = false;
};

}  // namespace

InferRequest ReadInferRequest(std::string_view body, std::optional<std::string_view> json_length,
                              const Interface& interface) {
  const std::optional<size_t> length = json_length ? ParseNumber<size_t>(*json_length) : body.size();
  if (!length || *length > body.size()) {
    Fail(ErrorKind::kInvalid, "Inference-Header-Content-Length is {}, but the body has {}",
         Quoted(*json_length), Counted(body.size(), "byte"));
  }
  if (json_length && *length == 0)
    Unsupported("a raw binary request", "describe the inputs in JSON before their bytes");
  std::string_view json = body.substr(0, *length);
  if (json.starts_with("\xef\xbb\xbf")) json.remove_prefix(3);
  return RequestReader(json, body.substr(*length), interface).Read();
}

}  // namespace tensorsan::serve
