// These tests see only the public headers and the shared library, as a user's program does.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cfenv>
#include <cfloat>
#include <cmath>
#include <fstream>
#include <future>
#include <list>
#include <sstream>
#include <tensorsan/tensorsan.hpp>
#include <thread>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace {

using tensorsan::Error;
using tensorsan::Session;
using tensorsan::Shape;
using tensorsan::Tensor;
using testing::ElementsAre;
using testing::HasSubstr;
using Request = tensorsan::Run;  // A test has a member of that name.

constexpr const char* kClassifier = "../../examples/text_classifier/model.onnx";
constexpr const char* kDivide = "graph(%x: f32[n], %d: f32[n]) { %y = Div(%x, %d) return %y }";
constexpr const char* kRectify = "graph(%x: f32[n]) { %y = Relu(%x) return %y }";
constexpr const char* kEndless = R"(graph(%trips: i64[], %x: f32[n]) {
  %y = Loop(%trips, _, %x) region(%trip, %going, %last) { %next = Neg(%last) return %going, %next }
  return %y })";

Session Load(const std::string& graph) {
  const std::string path = testing::TempDir() + "capi-" + std::to_string(getpid()) + ".ir";
  std::ofstream(path) << "version 1\n" << graph;
  Session session = Session::FromFile(path, {.threads = 2});
  unlink(path.c_str());
  return session;
}

Tensor Floats(std::vector<float> values) {
  const Shape shape = {std::ssize(values)};
  return Tensor::Of(shape, std::move(values));
}

void Count(void* /*data*/, void* calls) { ++*static_cast<std::atomic<int>*>(calls); }

Tensor Counted(std::vector<float>& values, std::atomic<int>& calls) {
  return Tensor::Wrap(TENSORSAN_FLOAT32, {std::ssize(values)}, values.data(), values.size() * 4, Count,
                      &calls);
}

void ExpectFailure(tensorsan_code code, const char* words, const std::function<void()>& action) {
  try {
    action();
    ADD_FAILURE() << "no failure with: " << words;
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), code) << error.what();
    EXPECT_THAT(error.what(), HasSubstr(words));
  }
}

void ExpectInvalid(const char* words, const std::function<void()>& action) {
  ExpectFailure(TENSORSAN_INVALID, words, action);
}

Request& Endless(Request& run) {
  return run.GiveInput("trips", Tensor::Of<int64_t>({}, {INT64_MAX})).GiveInput("x", Floats({1}));
}

TEST(CApi, LoadsBytesAndDescribesPorts) {
  std::string bytes = (std::stringstream() << std::ifstream(kClassifier).rdbuf()).str();
  const Session session = Session::FromBytes(bytes);
  ExpectInvalid("<memory>", [&] { Session::FromBytes(bytes.substr(0, 100)); });
  ExpectInvalid("empty", [&] { Session::FromBytes({}); });
  ExpectInvalid("absent.onnx", [&] { Session::FromFile("absent.onnx"); });
  ExpectInvalid("-1 threads", [&] { Session::FromBytes(bytes, {.threads = -1}); });
  bytes.assign(bytes.size(), '\0');

  const tensorsan::Port input = session.inputs().at(0);
  EXPECT_EQ(input.name, "tokens");
  EXPECT_EQ(input.type, TENSORSAN_INT64);
  EXPECT_FALSE(input.is_optional);
  EXPECT_EQ(input.shape, (Shape{-1, -1}));
  EXPECT_EQ(input.size_names.at(0), "batch");
  EXPECT_EQ(session.outputs().at(0).shape, (Shape{-1, 3}));

  const Tensor tokens = Tensor::Of<int64_t>({1, 2}, {5, 9});
  const auto answer = [&](const Session& from) {
    return Request(from).SetInput("tokens", tokens).Execute().TakeOutput("probabilities").ToVector<float>();
  };
  EXPECT_EQ(answer(session), answer(Session::FromFile(kClassifier)));
}

TEST(CApi, RefusesMisuse) {
  const Session session = Load(kRectify);
  Request run(session);
  ExpectInvalid("no input 'z'", [&] { run.SetInput("z", Floats({1})); });
  ExpectInvalid("'tensor' is NULL", [&] { run.SetInput("x", Tensor(nullptr)); });
  ExpectInvalid("'session' is NULL", [&] { Request(Session(nullptr)); });
  ExpectInvalid("not started", [&] { run.Wait(); });
  ExpectInvalid("not ended", [&] { run.TakeOutput("y"); });
  ExpectInvalid("as int8", [&] { run.EnableCheck({.as = TENSORSAN_INT8}); });
  ExpectInvalid("tolerance", [&] { run.EnableCheck({.tolerance = NAN}); });
  run.SetInput("x", Floats({1})).Execute().TakeOutput("y");
  ExpectInvalid("already taken", [&] { run.TakeOutput("y"); });
  ExpectInvalid("already started", [&] { run.Execute(); });
  ExpectInvalid("already started", [&] { run.Start([](Request&, const Error*) { FAIL(); }); });
  ExpectInvalid("missing", [&] { Request(session).Execute(); });
  ExpectInvalid("int32[1]", [&] { Request(session).GiveInput("x", Tensor::Of<int>({1}, {1})).Execute(); });
  ExpectInvalid("another type", [&] { Floats({1}).data<int>(); });
  ExpectFailure(TENSORSAN_LIMIT, "memory", [&] { Tensor::Zeros(TENSORSAN_UINT8, {int64_t{1} << 50}); });
  EXPECT_EQ(tensorsan_tensor_data(nullptr), nullptr);
  EXPECT_EQ(tensorsan_run_finding(run.get(), 0), nullptr);
}

TEST(CApi, CallsTheDeallocatorOnceWhenWrappingFails) {
  alignas(8) std::array<char, 16> memory{};
  const auto wrap = [&](const char* words, tensorsan_type type, const Shape& shape, void* data,
                        size_t bytes) {
    std::atomic<int> calls = 0;
    ExpectInvalid(words, [&] { Tensor::Wrap(type, shape, data, bytes, Count, &calls); });
    EXPECT_EQ(calls, 1) << words;
  };
  wrap("not an element type", 99, {2}, memory.data(), 8);
  wrap("strings", TENSORSAN_STRING, {1}, memory.data(), 8);
  wrap("negative", TENSORSAN_FLOAT32, {-2}, memory.data(), 8);
  wrap("needs 12 bytes", TENSORSAN_FLOAT32, {3}, memory.data(), 8);
  wrap("aligned", TENSORSAN_FLOAT32, {2}, memory.data() + 1, 8);
  wrap("NULL", TENSORSAN_FLOAT32, {2}, nullptr, 8);

  std::atomic<int> calls = 0;
  tensorsan_status_free(
      tensorsan_tensor_wrap(TENSORSAN_INT8, nullptr, 0, memory.data(), 1, Count, &calls, nullptr));
  EXPECT_EQ(calls, 1);
}

TEST(CApi, CallsTheDeallocatorOnceHoweverARunEnds) {
  const Session session = Load(kDivide);
  const std::vector<std::function<void(Request&)>> ends = {
      [](Request&) {},
      [](Request& run) { run.GiveInput("x", Floats({2})); },
      [](Request& run) { run.GiveInput("d", Floats({2})).Execute(); },
      [](Request& run) { run.GiveInput("d", Floats({0})).EnableCheck().Execute(); },
      [](Request& run) { run.GiveInput("d", Floats({2})).Start(); },
      [](Request& run) { EXPECT_THROW(run.Execute(), Error); },
  };
  std::vector<float> values = {1};
  std::atomic<int> calls = 0;
  for (const auto& end : ends) {
    {
      Request run(session);
      run.GiveInput("x", Counted(values, calls));
      EXPECT_EQ(calls, 0);
      end(run);
    }
    EXPECT_EQ(calls.exchange(0), 1);
  }
  ExpectInvalid("no input", [&] { Request(session).GiveInput("z", Counted(values, calls)); });
  EXPECT_EQ(calls, 1);
}

TEST(CApi, ReusesAnInputThatIsGivenUp) {
  std::vector<float> values(4096, -1);
  std::atomic<int> calls = 0;
  {
    const Tensor y = Request(Load(kRectify)).GiveInput("x", Counted(values, calls)).Execute().TakeOutput("y");
    EXPECT_EQ(y.data<float>(), values.data());
    EXPECT_EQ(y.data<float>()[4095], 0);
    EXPECT_EQ(calls, 0);
  }
  EXPECT_EQ(calls, 1);
}

TEST(CApi, ReusesMemoryThatIsAlignedOnlyToItsElements) {
  const Session session = Load(kRectify);
  for (int64_t size = 1; size < 70; ++size) {
    std::vector<float> values(size + 2, -1);
    std::atomic<int> calls = 0;
    Tensor x = Tensor::Wrap(TENSORSAN_FLOAT32, {size}, &values[1], size * 4, Count, &calls);
    const Tensor y = Request(session).GiveInput("x", std::move(x)).Execute().TakeOutput("y");
    EXPECT_EQ(y.ToVector<float>(), std::vector<float>(size, 0));
    EXPECT_EQ(values.front() + values.back(), -2);
  }
}

TEST(CApi, NeitherWritesNorReturnsMemoryThatTheCallerKeeps) {
  for (const char* graph : {kRectify, "graph(%x: f32[n]) { %y = Identity(%x) return %y }"}) {
    const Session session = Load(graph);
    std::vector<float> values(4096, -1);
    std::atomic<int> calls = 0;
    const auto expect_apart = [&](Request& run) {
      EXPECT_NE(run.Execute().TakeOutput("y").data<float>(), values.data());
      EXPECT_EQ(values[0], -1);
    };
    Request lent(session);
    lent.SetInput("x", Counted(values, calls));
    expect_apart(lent);
    expect_apart(Request(session).GiveInput("x", Tensor::Borrow({4096}, values.data(), 4096)));

    Request other(session);
    Tensor shared = Counted(values, calls);
    other.SetInput("x", shared);
    expect_apart(Request(session).GiveInput("x", std::move(shared)));
  }
}

TEST(CApi, CopiesASharedTensorBeforeItIsWritten) {
  const Session session = Load("graph() { %y = Constant f32[2] [1, 2] return %y }");
  Request(session).Execute().TakeOutput("y").mutable_data<float>()[0] = 7;
  EXPECT_THAT(Request(session).Execute().TakeOutput("y").ToVector<float>(), ElementsAre(1, 2));
}

TEST(CApi, TakesEmptyTensorsAndAnyByteForTrue) {
  const Tensor y = Request(Load(kRectify)).GiveInput("x", Floats({})).Execute().TakeOutput("y");
  EXPECT_EQ(y.shape(), Shape{0});
  EXPECT_NE(y.data(), nullptr);

  const Session session = Load("graph(%a: bool[2], %b: bool[2]) { %y = Equal(%a, %b) return %y }");
  std::array<uint8_t, 2> odd = {2, 0};
  Request run(session);
  run.GiveInput("a", Tensor::Wrap(TENSORSAN_BOOL, {2}, odd.data(), 2, nullptr));
  run.GiveInput("b", Tensor::Of<bool>({2}, {true, true}));
  EXPECT_THAT(run.Execute().TakeOutput("y").ToVector<bool>(), ElementsAre(true, false));
}

TEST(CApi, StringsOutliveTheirInputAndTheirSession) {
  const std::string odd("a\0\xff", 3);
  for (const bool check : {false, true}) {
    const auto joined = [&] {
      Request run(Load(R"(graph(%x: string[n]) {
        %end = Constant string[1] ["end"]
        %y = Concat(%x, %end) {axis = 0}
        return %y })"));
      if (check) run.EnableCheck();
      return run.GiveInput("x", Tensor::OfStrings({2}, {odd, ""})).Execute().TakeOutput("y");
    };
    const Tensor y = joined();
    EXPECT_EQ(y.StringAt(0), odd);
    EXPECT_EQ(y.StringAt(1), "");
    EXPECT_EQ(y.StringAt(2), "end");
    EXPECT_EQ(tensorsan_tensor_data(y.get()), nullptr);
    ExpectInvalid("no string 3", [&] { y.StringAt(3); });
  }
  ExpectInvalid("needs 3 strings", [] { Tensor::OfStrings({3}, {"a"}); });
}

TEST(CApi, FeedsAGrowingCacheBack) {
  const Session session = Load(R"(graph(%past: f32[1, 2, n, 4], %row: f32[1, 2, 1, 4]) {
    %present = Concat(%past, %row) {axis = 2}
    return %present })");
  Tensor past = Tensor::Zeros(TENSORSAN_FLOAT32, {1, 2, 0, 4});
  for (int64_t length = 1; length < 100; ++length) {
    Request run(session);
    if (length % 40 == 0) run.EnableCheck();
    run.GrowCaches().GiveInput("past", std::move(past));
    run.GiveInput("row", Tensor::Of({1, 2, 1, 4}, std::vector<float>(8, length)));
    past = run.Execute().TakeOutput("present");
    ASSERT_EQ(past.shape(), (Shape{1, 2, length, 4}));
    const float* values = length % 7 == 0 ? past.mutable_data<float>() : past.data<float>();
    for (int64_t i = 0; i < 8 * length; ++i) ASSERT_EQ(values[i], i / 4 % length + 1);
  }
}

TEST(CApi, ReportsFindings) {
  Request run(Load(kDivide));
  run.GiveInput("x", Floats({1, 0})).GiveInput("d", Floats({1, 0})).EnableCheck().Execute();
  EXPECT_EQ(run.error_count(), 1);
  const tensorsan::Finding finding = run.findings().at(0);
  EXPECT_TRUE(finding.is_error);
  EXPECT_EQ(finding.kind + finding.node + finding.op, "nanyDiv");
  EXPECT_EQ(finding.index, Shape{1});
  EXPECT_TRUE(std::isnan(finding.value.value()));
  EXPECT_THAT(finding.effect, HasSubstr("output 'y' is NaN"));
  EXPECT_THAT(run.ReportAsText(), HasSubstr("error[nan]: " + finding.message));
  EXPECT_THAT(run.ReportAsJson(), HasSubstr(R"("kind": "nan")"));
  EXPECT_EQ(run.TakeOutput("y").data<float>()[0], 1);

  Request narrow(Load(kDivide));
  narrow.GiveInput("x", Floats({6e4})).GiveInput("d", Floats({0.5})).EnableCheck({.as = TENSORSAN_FLOAT16});
  EXPECT_EQ(narrow.Execute().findings().at(0).kind, "overflow");
}

TEST(CApi, AFaultStopsARunAndIsAFinding) {
  const Session session = Session::FromFile(kClassifier);
  for (const bool check : {false, true}) {
    Request run(session);
    if (check) run.EnableCheck();
    ExpectFailure(TENSORSAN_FAULT, "500",
                  [&] { run.GiveInput("tokens", Tensor::Of<int64_t>({1, 1}, {500})).Execute(); });
    EXPECT_EQ(run.findings().at(0).kind, "out-of-bounds");
    ExpectInvalid("no outputs", [&] { run.TakeOutput("probabilities"); });
  }
}

TEST(CApi, CancelsRunsThatWouldNeverEnd) {
  const Session session = Load(kEndless);
  for (const bool check : {false, true}) {
    Request run(session);
    if (check) run.EnableCheck();
    std::thread canceller([&] {
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
      run.Cancel();
    });
    ExpectFailure(TENSORSAN_CANCELLED, "", [&] { Endless(run).Execute(); });
    canceller.join();
  }

  // Some of these are under way when they are freed, and the others still queued.
  std::atomic<size_t> cancelled = 0;
  std::list<Request> runs;
  const size_t count = std::thread::hardware_concurrency() + 4;
  while (runs.size() < count) {
    Endless(runs.emplace_back(session)).Start([&](Request&, const Error* error) {
      cancelled += error != nullptr && error->code() == TENSORSAN_CANCELLED;
    });
  }
  EXPECT_FALSE(runs.front().has_ended());
  while (!runs.empty()) runs.pop_back();
  EXPECT_EQ(cancelled, count);
}

TEST(CApi, ACallbackMayWaitForOtherRunsAndFreeItsOwn) {
  const Session session = Load(kRectify);
  struct Client {
    const Session* session = nullptr;
    std::promise<float> answer;
  };
  const auto reply = [](tensorsan_run* run, const tensorsan_status* /*status*/, void* context) {
    const std::unique_ptr<Client> client(static_cast<Client*>(context));
    tensorsan_tensor* y = nullptr;
    EXPECT_EQ(tensorsan_run_wait(run), nullptr);
    EXPECT_EQ(tensorsan_run_take_output(run, "y", &y), nullptr);
    tensorsan_run_free(run);
    const float value =
        Request(*client->session).GiveInput("x", Tensor(y)).Start().Wait().TakeOutput("y").data<float>()[0];
    client->answer.set_value(value);
  };
  std::vector<std::future<float>> answers;
  for (int i = 0; i < 64; ++i) {
    auto* client = new Client{&session};
    answers.push_back(client->answer.get_future());
    tensorsan_run* run = nullptr;
    EXPECT_EQ(tensorsan_run_create(session.get(), &run), nullptr);
    EXPECT_EQ(tensorsan_run_give_input(run, "x", Floats({static_cast<float>(i)}).release()), nullptr);
    EXPECT_EQ(tensorsan_run_start(run, reply, client), nullptr);
  }
  for (int i = 0; i < 64; ++i) EXPECT_EQ(answers[i].get(), i);
}

// The sanitizers' own runtimes do not support threads in the child of a threaded process.
#if !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
TEST(CApi, AForkedChildRunsInTheBackground) {
  const Session endless = Load(kEndless);
  const Session session = Load(kRectify);
  std::list<Request> busy;
  while (busy.size() < std::thread::hardware_concurrency() + 2) Endless(busy.emplace_back(endless)).Start();
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    Request run(session);
    run.GiveInput("x", Floats({3})).Start([](Request& ended, const Error*) {
      _exit(static_cast<int>(ended.TakeOutput("y").data<float>()[0]));
    });
    for (;;) pause();
  }
  int status = 0;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, W_EXITCODE(3, 0));
}
#endif

TEST(CApi, KeepsTheCallersFloatEnvironmentApart) {
  constexpr int kTraps = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW;
  constexpr int64_t kSize = 1 << 18;  // Enough for the other thread to take a share.
  std::vector<float> x(kSize, 0);
  std::vector<float> d(kSize, 0);
  x[0] = x[kSize - 2] = FLT_MIN;
  d[0] = d[kSize - 2] = 4;
  x[1] = 1;
  d[1] = 3;

  std::feclearexcept(FE_ALL_EXCEPT);
  std::feraiseexcept(FE_UNDERFLOW);
  std::fesetround(FE_DOWNWARD);
  feenableexcept(kTraps);
  const int traps = fegetexcept();  // Not every CPU has them.
#if defined(__x86_64__)
  const unsigned control = _mm_getcsr() | 0x8040;  // Flush to zero, and take subnormals for zero.
  _mm_setcsr(control);
#endif
  Request run(Load(kDivide));
  run.GiveInput("x", Floats(x)).GiveInput("d", Floats(d)).EnableCheck().Execute();
  const std::string report = run.ReportAsJson();
#if defined(__x86_64__)
  EXPECT_EQ(_mm_getcsr(), control);
#endif
  EXPECT_EQ(fegetexcept(), traps);
  EXPECT_EQ(std::fegetround(), FE_DOWNWARD);
  EXPECT_EQ(std::fetestexcept(FE_ALL_EXCEPT), FE_UNDERFLOW);
  std::fesetenv(FE_DFL_ENV);

  const std::vector<float> y = run.TakeOutput("y").ToVector<float>();
  EXPECT_EQ(y[0], FLT_MIN / 4);
  EXPECT_EQ(y[kSize - 2], FLT_MIN / 4);
  EXPECT_EQ(y[1], 1.0F / 3);
  EXPECT_THAT(report, HasSubstr("nan"));
}

// A protobuf field of fewer than 128 bytes.
std::string Field(int number, const std::string& bytes) {
  return std::string{static_cast<char>(number * 8 + 2), static_cast<char>(bytes.size())} + bytes;
}

// y = Identity(x), of an optional sequence of float32.
Session PassingOn() {
  const std::string type = Field(2, Field(9, Field(1, Field(4, Field(1, Field(1, "\x08\x01"))))));
  const std::string graph = Field(1, Field(1, "x") + Field(2, "y") + Field(4, "Identity")) +
                            Field(11, Field(1, "x") + type) + Field(12, Field(1, "y") + type);
  return Session::FromBytes("\x08\x0a" + Field(7, graph) + Field(8, "\x10\x12"));
}

TEST(Containers, AreGivenAndTakenInParts) {
  const Session session = PassingOn();
  std::vector<std::string> names;
  for (const tensorsan::Port& port : session.inputs()) names.push_back(port.name);
  EXPECT_THAT(names, ElementsAre("x.elements", "x.table", "x.present"));

  std::vector<int64_t> row = {0, 2, 1, 2};
  row.resize(35);
  Request full(session);
  full.GiveInput("x.elements", Floats({3, 4})).GiveInput("x.table", Tensor::Of({1, 35}, row)).Execute();
  EXPECT_THAT(full.TakeOutput("y.elements").ToVector<float>(), ElementsAre(3, 4));
  EXPECT_EQ(full.TakeOutput("y.table").ToVector<int64_t>(), row);
  EXPECT_THAT(full.TakeOutput("y.present").ToVector<bool>(), ElementsAre(true));

  Request empty(session);
  empty.Execute();
  EXPECT_THAT(empty.TakeOutput("y.present").ToVector<bool>(), ElementsAre(false));

  Request bad(session);
  bad.GiveInput("x.elements", Floats({3})).GiveInput("x.table", Tensor::Of({1, 35}, row));
  ExpectInvalid("row 0 of its table", [&] { bad.Execute(); });
}

Tensor Divided(tensorsan::Tape& tape, const Session& session, const Tensor& x, const Tensor& d) {
  return Request(session).RecordOn(tape).SetInput("x", x).SetInput("d", d).Start().Wait().TakeOutput("y");
}

TEST(Tape, GoesBackThroughRunsThatAreGone) {
  tensorsan::Tape tape;
  std::vector<float> borrowed = {8, -4};
  const Tensor x = Tensor::Borrow({2}, borrowed.data(), 2);
  const Tensor d = Floats({2, 4});
  tape.Watch(x);
  tape.Watch(d);
  const Tensor y = Divided(tape, Load(kDivide), Divided(tape, Load(kDivide), x, d), d);
  borrowed[0] = 0;
  const std::vector<Tensor> gradients = tape.Gradients({&y}, {&x, &d});
  EXPECT_THAT(gradients[0].ToVector<float>(), ElementsAre(0.25, 0.0625));  // 1 / d^2.
  EXPECT_THAT(gradients[1].ToVector<float>(), ElementsAre(-2, 0.125));     // -2 x / d^3.
  const Tensor cotangent = Floats({4, -16});
  EXPECT_THAT(tape.Gradients({&y}, {&x}, {&cotangent})[0].ToVector<float>(), ElementsAre(1, -1));
}

TEST(Tape, KeepsAnInputThatIsGivenUp) {
  tensorsan::Tape tape;
  const Tensor d = Floats({2, 4});
  tape.Watch(d);
  const Tensor y = Request(Load(kDivide))
                       .RecordOn(tape)
                       .GiveInput("x", Floats({8, -4}))
                       .SetInput("d", d)
                       .Execute()
                       .TakeOutput("y");
  EXPECT_THAT(tape.Gradients({&y}, {&d})[0].ToVector<float>(), ElementsAre(-2, 0.25));
}

TEST(Tape, RefusesMisuse) {
  tensorsan::Tape tape;
  const Tensor x = Floats({1});
  const Tensor d = Floats({2});
  tape.Watch(x);
  Tensor y = Divided(tape, Load(kDivide), x, d);
  ExpectInvalid("source 0 is neither watched", [&] { tape.Gradients({&y}, {&d}); });
  ExpectInvalid("a target", [&] { tape.Gradients({nullptr}, {&x}); });
  ExpectInvalid("has no gradient", [&] { tape.Watch(Tensor::Of<int64_t>({}, {1})); });
  y.mutable_data<float>()[0] = 3;
  ExpectInvalid("target 0 is neither watched", [&] { tape.Gradients({&y}, {&x}); });
}

TEST(Tape, ACheckGoesBackwardToo) {
  Request run(Load("graph(%x: f32[n]) { %y = Sqrt(%x) return %y }"));
  run.GiveInput("x", Floats({4, 0})).EnableCheck({.backward = true}).Execute();
  ASSERT_EQ(run.error_count(), 1);
  EXPECT_EQ(run.findings()[0].message, "the gradient of Sqrt is infinite at 0");
}

}  // namespace
