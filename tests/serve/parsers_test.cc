#include <gmock/gmock.h>

#include <bit>
#include <cstdlib>
#include <random>

#include "serve/float_text.h"
#include "serve/http_reader.h"
#include "serve/infer_request.h"
#include "serve/json_writer.h"
#include "serve/metrics.h"
#include "serve/model_config.h"
#include "tensor/strings.h"

namespace tensorsan::serve {
namespace {

using enum ElementType;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Step = HttpReader::Step;

template <typename Action>
std::string MessageOf(Action action) {
  try {
    action();
  } catch (const Error& error) {
    return error.message();
  }
  return "accepted";
}

Tensor Read(ElementType element, std::string_view shape, std::string_view data) {
  const Interface interface{.inputs = {{"x", element}}, .model_inputs = 1};
  const std::string body = Format(R"({{"inputs":[{{"name":"x","datatype":"{}","shape":{},"data":{}}}]}})",
                                  DatatypeOf(element), shape, data);
  return ReadInferRequest(body, std::nullopt, interface).inputs[0];
}

std::string Written(const Tensor& tensor) {
  std::string json;
  AppendJsonElements(tensor, json);
  return json;
}

std::string Text(float value) {
  std::string text(kNumberRoom, '\0');
  text.resize(WriteFloat(value, text.data()) - text.data());
  return text;
}

TEST(FloatText, SpellsFamiliarValues) {
  EXPECT_EQ(
      Written(Tensor::Vector<float>({0.1F, -1.5F, 100, 0.0003F, 1234567, -0.0F, 1, 1e30F, NAN, -INFINITY})),
      "[0.1,-1.5,100.0,0.0003,1234567.0,-0.0,1.0,1e+30,NaN,-Infinity]");
}

TEST(FloatText, ReadsBackWithTheFewestDigits) {
  std::mt19937 random(1);
  for (int i = 0; i < 30'000; ++i) {
    const uint32_t binade = i % 255;
    const uint32_t fraction = i % 7 == 0 ? (random() % 8 - 4) & 0x7fffff : random() & 0x807fffff;
    const auto value = std::bit_cast<float>(binade << 23 | fraction);
    const std::string text = Text(value);
    ASSERT_EQ(std::strtof(text.c_str(), nullptr), value) << text;
    ASSERT_EQ(static_cast<float>(std::strtod(text.c_str(), nullptr)), value) << text;
    if (std::abs(value) > 1e-3 && std::abs(value) < 1e3 && value != std::trunc(value)) {
      ASSERT_EQ(text.size(), Format("{}", value).size()) << text;
    }
  }
}

TEST(JsonData, RandomBitsSurviveWritingAndReading) {
  std::mt19937 random(2);
  for (const ElementType element : {kU8, kU16, kU32, kU64, kI8, kI16, kI32, kI64, kF16, kBF16, kF32, kF64}) {
    Tensor tensor = Tensor::Uninitialized(element, {20, 30});
    for (size_t i = 0; i < tensor.byte_size(); ++i)
      tensor.mutable_data()[i] = static_cast<std::byte>(random());
    for (int64_t i = 0; i < tensor.size(); ++i) {
      if (std::isnan(tensor.FloatAt(i))) CopyElements(Tensor::Zeros(element, {1}), 0, tensor, i, 1);
    }
    EXPECT_TRUE(Identical(Read(element, "[20,30]", Written(tensor)), tensor)) << LongName(element);
  }
}

TEST(JsonData, TakesFlatAndNestedArrays) {
  for (const char* data : {"[1,2,3,4,5,6]", "[[1,2,3],[4,5,6]]", " [ [ [1, 2.0, 3],\r\n[4, 5, 6e0] ] ]"})
    EXPECT_THAT(Read(kI32, "[1,2,3]", data).Integers(), ElementsAre(1, 2, 3, 4, 5, 6)) << data;
  EXPECT_THAT(Read(kI32, "[2.0]", "[1.0,2.0]").Integers(), ElementsAre(1, 2));
  EXPECT_EQ(Read(kF32, "[]", "2.5").FloatAt(0), 2.5);
  EXPECT_EQ(Read(kF32, "[]", "[2.5]").FloatAt(0), 2.5);
  EXPECT_EQ(Read(kF32, "[2,0]", "[[],[]]").size(), 0);
  EXPECT_EQ(Written(Read(kBool, "[4]", "[true,false,1,0]")), "[true,false,true,false]");
  EXPECT_EQ(Written(Read(kF16, "[3]", "[NaN,-Infinity,65504]")), "[NaN,-Infinity,65504.0]");
  const Tensor texts = Read(kString, "[2]", R"(["\u00e9\ud83d\ude00\u20ac","\"\n\u0000"])");
  EXPECT_EQ(StringAt(texts, 0), "é😀€");
  EXPECT_EQ(Written(texts), R"(["é😀€","\"\u000a\u0000"])");
}

TEST(JsonData, RefusesWhatWouldBeMisread) {
  const auto refusal = [](ElementType element, const char* shape, const char* data) {
    return MessageOf([&] { Read(element, shape, data); });
  };
  EXPECT_THAT(refusal(kI32, "[2,3]", "[[1,2],[3,4],[5,6]]"), HasSubstr("gives this array 3 items"));
  EXPECT_THAT(refusal(kI32, "[2]", "[1,2,3]"), HasSubstr("gives this array 2 items"));
  EXPECT_THAT(refusal(kI32, "[0]", "[1]"), HasSubstr("the shape has a zero"));
  EXPECT_THAT(refusal(kI32, "[1]", "[1.5]"), HasSubstr("that INT32 can hold, but found '1.5'"));
  EXPECT_THAT(refusal(kU8, "[1]", "[256]"), HasSubstr("that UINT8 can hold"));
  EXPECT_THAT(refusal(kU64, "[1]", "[-1]"), HasSubstr("that UINT64 can hold"));
  EXPECT_THAT(refusal(kI64, "[1]", "[9007199254740993.0]"), HasSubstr("that INT64 can hold"));
  EXPECT_THAT(refusal(kF16, "[1]", "[70000]"), HasSubstr("that FP16 can hold"));
  EXPECT_THAT(refusal(kF32, "[1]", "[null]"), HasSubstr("that FP32 can hold"));
  EXPECT_THAT(refusal(kF32, "[100000000000]", "[1]"), HasSubstr("too short"));
  EXPECT_THAT(refusal(kF32, "[1.5]", "[1]"), HasSubstr("a whole number"));
  EXPECT_THAT(refusal(kF32, "[-1]", "[1]"), HasSubstr("at least 0"));
  EXPECT_THAT(refusal(kString, "[1]", R"(["\ud83d"])"), HasSubstr("surrogate"));
}

TEST(InferRequest, TakesMembersInAnyOrder) {
  const Interface interface{
      .inputs = {{"a", kU8}, {"b", kI8, Shape{-1}, 1}}, .outputs = {{"y"}, {"z"}}, .model_inputs = 2};
  const std::string json =
      R"({"outputs":[{"name":"z"},{"parameters":{"binary_data":false},"name":"y"}],"id":null,
      "inputs":[{"data":[-1,2],"shape":[2],"name":"b","datatype":"INT8","extra":{"a":[1,"]"]}},
                {"parameters":{"binary_data_size":1},"name":"a","shape":[],"datatype":"UINT8"}],
      "parameters":{"binary_data_output":true}})";
  const InferRequest request = ReadInferRequest(json + "*", std::to_string(json.size()), interface);
  EXPECT_EQ(request.inputs[0].IntegerAt(0), '*');
  EXPECT_THAT(request.inputs[1].Integers(), ElementsAre(-1, 2));
  EXPECT_EQ(request.outputs[0].port->name, "z");
  EXPECT_TRUE(request.outputs[0].binary);
  EXPECT_FALSE(request.outputs[1].binary);
  const auto refusal = [&](const std::string& body, size_t length) {
    return MessageOf([&] { ReadInferRequest(body, std::to_string(length), interface); });
  };
  EXPECT_THAT(refusal(json, json.size()), HasSubstr("only 0 bytes left"));
  EXPECT_THAT(refusal(json + "**", json.size()), HasSubstr("the last 1 byte"));
  EXPECT_THAT(refusal(json, json.size() + 1), HasSubstr("but the body has"));
  EXPECT_THAT(refusal("{}", 2), HasSubstr("input 'a' is missing"));
  EXPECT_THAT(refusal(R"({"a":)" + std::string(1000, '['), 1005), HasSubstr("nested"));
}

TEST(ModelConfig, ReadsTheSpellingsOfTextProto) {
  const ModelConfig config = ParseModelConfig(R"(# A comment.
      name: 'en' "coder"; max_batch_size : 0x10, platform: "onnxruntime_onnx"
      input [ { name: "x" data_type: TYPE_FP32 dims: [ -1, 3 ] }, { name: "a\"b" dims: [] } ]
      version_policy: { specific < versions: [1, 3] versions: 010 > }
      dynamic_batching { preferred_batch_size: [4] max_queue_delay_microseconds: 100
                         default_queue_policy { max_queue_size: 7 } }
      instance_group [{ count: 2 kind: KIND_CPU }, {}]
      parameters { key: "TF_SIGNATURE_DEF" value: { string_value: "embed" } }
      optimization { graph { level: 1 } })");
  EXPECT_EQ(config.name, "encoder");
  EXPECT_EQ(config.max_batch_size, 16);
  EXPECT_THAT(config.versions, ElementsAre(1, 3, 8));
  EXPECT_EQ(config.max_queue_delay.count(), 100);
  EXPECT_EQ(config.max_queue_size, 7);
  EXPECT_EQ(config.instances, 3);
  EXPECT_EQ(config.signature, "embed");
  EXPECT_THAT(config.ignored, ElementsAre("optimization", "preferred_batch_size"));
}

TEST(ModelConfig, NamesTheLineOfAnError) {
  const auto refusal = [](const std::string& text) { return MessageOf([&] { ParseModelConfig(text); }); };
  EXPECT_THAT(refusal("\nmax_batch_size: many"), HasSubstr("line 2: 'max_batch_size' takes a whole number"));
  EXPECT_THAT(refusal("max_batch_size: 1\nmax_batch_size: 2"),
              HasSubstr("line 2: 'max_batch_size' comes twice"));
  EXPECT_THAT(refusal("name = \"a\""), HasSubstr("line 1: expected ':' or '{'"));
  EXPECT_THAT(refusal("input {\n"), HasSubstr("line 2: expected a field's name or '}'"));
  EXPECT_THAT(refusal("name: \"a\n"), HasSubstr("no closing quote"));
  EXPECT_THAT(refusal("sequence_batching {}"), HasSubstr("not supported"));
  EXPECT_THAT(refusal("default_model_filename: '../a'"), HasSubstr("in the version's folder"));
}

TEST(HttpReader, GivesTheSameRequestsHoweverTheBytesAreCut) {
  const std::string stream =
      "POST /a HTTP/1.1\r\nContent-Length: 3\r\n\r\nabc\r\n"
      "POST /b HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;x=y\r\nde\r\n1\r\nf\r\n0\r\nT: 1\r\n\r\n"
      "POST /empty HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"
      "GET /c HTTP/1.0\r\n\r\n";
  MemoryBudget budget(100);
  for (size_t piece = 1; piece <= stream.size(); ++piece) {
    HttpReader reader(10, budget);
    std::string seen;
    for (size_t at = 0; at < stream.size(); at += piece) {
      for (Step step = reader.Feed(stream.substr(at, piece)); step == Step::kRequest;
           step = reader.Feed({})) {
        const HttpRequest request = reader.TakeRequest();
        seen += request.target + request.body;
      }
    }
    ASSERT_EQ(seen, "/aabc/bdef/empty/c") << piece;
  }
  EXPECT_EQ(budget.used(), 0);
}

TEST(HttpReader, BoundsHeadersAndBodies) {
  MemoryBudget budget(1000);
  const auto status = [&](const std::string& start, const std::string& repeated = "") {
    HttpReader reader(100, budget);
    Step step = reader.Feed("POST / HTTP/1.1\r\n" + start);
    for (int i = 0; i < 300 && step == Step::kNeedMore; ++i) step = reader.Feed(repeated);
    return step == Step::kRefusal ? static_cast<int>(reader.TakeRefusal().status) : 0;
  };
  const std::string chunked = "Transfer-Encoding: chunked\r\n\r\n";
  const std::string filler(100, 'a');
  EXPECT_EQ(status("Content-Length: 100\r\n\r\n", "a"), 0);
  EXPECT_EQ(status("Content-Length: 101\r\n\r\n"), 413);
  EXPECT_EQ(status(chunked, "1\r\na\r\n"), 413);
  EXPECT_EQ(status("", "A: " + filler + "\r\n"), 431);
  EXPECT_EQ(status(chunked + "1;", filler), 431);
  EXPECT_EQ(status(chunked + "0\r\n", "A: " + filler + "\r\n"), 431);
  EXPECT_EQ(status("Content-Length: 1\r\n" + chunked), 400);
  EXPECT_EQ(status("Transfer-Encoding: gzip\r\n\r\n"), 501);
  MemoryBudget::Claim others(budget);
  ASSERT_TRUE(others.Resize(1000));
  EXPECT_EQ(status("Content-Length: 1\r\n\r\n"), 429);
  EXPECT_EQ(status("\r\n"), 0);
}

TEST(Metrics, EscapesLabelsAndSumsBuckets) {
  Metrics metrics;
  const std::string label = Label("node", "a\"\\\n");
  for (const double size : {1, 2, 3, 100}) metrics.Observe(Metric::kBatchRequests, label, size);
  EXPECT_THAT(metrics.AsText(), HasSubstr(Format("batch_requests_bucket{{{},le=\"2\"}} 2\n", label)));
  EXPECT_THAT(metrics.AsText(), HasSubstr(Format("batch_requests_bucket{{{},le=\"+Inf\"}} 4\n", label)));
  EXPECT_THAT(label, ::testing::StartsWith(R"(node="a\"\\)"));
  EXPECT_EQ(label.find('\n'), std::string::npos);
}

}  // namespace
}  // namespace tensorsan::serve
