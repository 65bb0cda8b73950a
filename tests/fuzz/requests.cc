// An input is a letter and what a server reads: `h` the bytes of a connection, `c` a config.pbtxt, and any
// other the body of an inference request, in which a zero byte ends the JSON.

#include "fuzz/harness/harness.h"
#include "serve/http_reader.h"
#include "serve/infer_request.h"
#include "serve/json_writer.h"
#include "serve/model_config.h"
#include "serve/tensor_data.h"

namespace tensorsan::fuzz {
namespace {

using namespace serve;

// An optional input of each datatype, which is also its name.
const Interface& AllTypes() {
  static const Interface interface = [] {
    Interface all{.outputs = {{"y"}, {"z"}}};
    for (int number = 1; number <= static_cast<int>(ElementType::kBF16); ++number) {
      const auto element = static_cast<ElementType>(number);
      if (DatatypeOf(element).empty()) continue;
      all.inputs.push_back(
          {std::string(DatatypeOf(element)), element, std::nullopt, all.model_inputs++, true});
    }
    return all;
  }();
  return interface;
}

void CheckBothForms(const Tensor& tensor) {
  const Tensor binary = AsBinaryData(tensor);
  Check(Identical(ReadBinaryData(binary.bytes(), tensor.element(), tensor.shape()), tensor),
        "binary data reads back");
  std::string json;
  if (!Accepts([&] { AppendJsonElements(tensor, json); })) return;
  JsonReader reader(json);
  std::string again;
  AppendJsonElements(ReadJsonData(reader, tensor.element(), tensor.shape()), again);
  Check(again == json, "JSON data reads back", json);
}

void ReadBody(std::string_view text) {
  const size_t zero = text.find('\0');
  std::vector<char> body(text.begin(), text.end());
  std::optional<std::string> length;
  if (zero != std::string_view::npos) {
    body.erase(body.begin() + zero);
    length = std::to_string(zero);
  }
  InferRequest request;
  if (!Accepts([&] { request = ReadInferRequest({body.data(), body.size()}, length, AllTypes()); })) return;
  for (const Tensor& input : request.inputs) {
    if (input) CheckBothForms(input);
  }
}

// The targets and bodies, up to the first refusal.
std::string RequestsIn(std::string_view stream, size_t piece) {
  constexpr int64_t kMostBody = 256;
  MemoryBudget budget(kMostBody);
  HttpReader reader(kMostBody, budget);
  std::string seen;
  for (size_t at = 0; at < stream.size(); at += piece) {
    HttpReader::Step step = reader.Feed(stream.substr(at, piece));
    for (; step == HttpReader::Step::kRequest; step = reader.Feed({})) {
      const HttpRequest request = reader.TakeRequest();
      Check(request.body.size() <= kMostBody && budget.used() == request.body.size(),
            "a body is bounded and counted");
      seen += request.target + request.body;
    }
    if (step == HttpReader::Step::kRefusal) break;
  }
  return seen;
}

}  // namespace
}  // namespace tensorsan::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace tensorsan::fuzz;
  if (size < 2) return 0;
  const std::string_view text = AsText(data, size).substr(1);
  if (data[0] == 'c') {
    Accepts([&] { tensorsan::serve::ParseModelConfig(text); });
  } else if (data[0] == 'h') {
    Check(RequestsIn(text, text.size()) == RequestsIn(text, 1 + size % 7),
          "requests do not depend on how they are cut");
  } else {
    ReadBody(text);
  }
  return 0;
}

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  return tensorsan::fuzz::MutateText(data, size, max_size, seed);
}
