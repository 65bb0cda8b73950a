#include "serve/server.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <fstream>
#include <list>
#include <mutex>
#include <thread>

#include "serve/client.h"

namespace tensorsan::serve {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr const char* kDouble = R"(graph(%x: f32[n, m]) { %y = Add(%x, %x) return %y })";
constexpr const char* kRoot = R"(graph(%x: f32[n, m]) { %y = Sqrt(%x) from("root") return %y })";
constexpr const char* kRunningSum = R"(graph(%x: f32[n, m]) {
  %axis = Constant i64[] [0]
  %y = CumSum(%x, %axis)
  return %y
})";
constexpr const char* kLookUp = R"(graph(%x: i64[n, m]) {
  %table = Constant f32[3] [10, 20, 30]
  %y = Gather(%table, %x) from("lookup")
  return %y
})";
constexpr const char* kCountUp = R"(graph(%x: i64[]) {
  %zero = Constant f32[] [0]
  %y = Loop(%x, _, %zero) region(%trip: i64[], %going, %sum) {
    %one = Constant f32[] [1]
    %next = Add(%sum, %one)
    return %going, %next
  }
  return %y
})";

// A batch then starts only when it is full, whatever the timing.
std::string WaitsFor(int rows) {
  return Format("max_batch_size: {} dynamic_batching {{ max_queue_delay_microseconds: 100000000 }}", rows);
}

std::string Body(std::string_view shape, std::string_view data, std::string_view datatype = "FP32") {
  return Format(R"({{"inputs":[{{"name":"x","datatype":"{}","shape":{},"data":{}}}]}})", datatype, shape,
                data);
}

std::string Infer(std::string_view shape, std::string_view data, std::string_view datatype = "FP32") {
  return Post("/v2/models/m/infer", Body(shape, data, datatype));
}

class ServerTest : public ::testing::Test, public Log {
 protected:
  ServerTest() {
    std::string pattern = fs::temp_directory_path() / "serve-XXXXXX";
    folder_ = mkdtemp(pattern.data());
    options_.repro_folder = folder_ / ".repros";
  }

  ~ServerTest() override {
    Stop();
    fs::remove_all(folder_);
  }

  void Start(const char* graph, const std::string& config = "") {
    fs::create_directories(folder_ / "m/1");
    std::ofstream(folder_ / "m/1/model.tir") << "version 1\n" << graph;
    std::ofstream(folder_ / "m/config.pbtxt") << config;
    server_ = std::make_unique<Server>(folder_, options_, SessionOptions{.threads = 2}, "0", *this);
    thread_ = std::thread([this] { server_->Run([] {}); });
  }

  void Stop() {
    if (server_ == nullptr) return;
    server_->Drain();
    thread_.join();
    server_.reset();
  }

  int port() const { return server_->port(); }

  // The sum of the series whose lines start so.
  double Reading(const std::string& start) const {
    const std::string text = Client(port()).Get("/metrics").body;
    double sum = 0;
    for (size_t at = 0; (at = text.find("\ntensorsan_" + start, at + 1)) != std::string::npos;)
      sum += std::stod(text.substr(text.rfind(' ', text.find('\n', at + 1))));
    return sum;
  }

  void Await(const std::string& start, double value) const {
    for (int i = 0; i < 6000 && Reading(start) != value; ++i)
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    ASSERT_EQ(Reading(start), value) << start;
  }

  // Each on a connection of its own, and all before any answer is read.
  std::vector<Answer> AskTogether(const std::vector<std::string>& requests) const {
    std::list<Client> clients;
    for (const std::string& request : requests) clients.emplace_back(port()).Send(request);
    std::vector<Answer> answers;
    for (Client& client : clients) answers.push_back(client.Receive());
    return answers;
  }

  void Note(std::string_view text) override {
    const std::lock_guard lock(mutex_);
    log_ += Format("{}\n", text);
  }
  void Failure(const Error& error) override { Note(error.message()); }
  void FirstSighting(std::string_view /*model*/, const Finding& finding) override {
    Note("fault at " + finding.origin.name);
  }

  fs::path folder_;
  ServeOptions options_{.port = 0, .timeout_seconds = 120};
  std::unique_ptr<Server> server_;
  std::thread thread_;
  std::mutex mutex_;
  std::string log_;
};

TEST_F(ServerTest, ConcurrentClientsGetTheirOwnAnswers) {
  Start(kDouble, "instance_group { count: 2 }");
  std::vector<std::jthread> threads;
  for (int t = 0; t < 8; ++t) {
    threads.emplace_back([&, t] {
      Client client(port());
      for (int i = 0; i < 20; ++i) {
        const int value = 100 * t + i;
        if (i % 5 == 4) {
          EXPECT_EQ(client.Ask(Infer("[1,2]", "[1]")).status, 400);
          EXPECT_EQ(Client(port()).Ask("\x01 nonsense\r\n\r\n").status, 400);
        }
        const char* shape = i % 2 == 0 ? "[1,2]" : "[2,1]";
        EXPECT_THAT(client.Ask(Infer(shape, Format("[{},1]", value))).body,
                    HasSubstr(Format(R"("shape":{},"data":[{}.0,2.0])", shape, 2 * value)));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(Reading(R"(requests_total{model="m",version="1",code="200")"), 160);
  Await("in_flight_bytes", 0);
}

TEST_F(ServerTest, LargeBodiesGoThroughTheCodecThreads) {
  Start(kDouble);
  const std::vector<std::string> ones(70'000, "1.5");
  const std::string request = Infer("[1,70000]", Format("[{}]", Join(ones, ",")));
  const std::string expected = Format("[{}]", Join(ones, ",", [](const std::string&) { return "3.0"; }));
  for (const Answer& answer : AskTogether({request, request}))
    EXPECT_NE(answer.body.find(expected), std::string::npos);
}

TEST_F(ServerTest, JoinsOnlyRequestsOfOneTrailingShape) {
  Start(kDouble, WaitsFor(3));
  const auto answers = AskTogether(
      {Infer("[1,1]", "[1]"), Infer("[2,2]", "[2,3,4,5]"), Infer("[2,1]", "[6,7]"), Infer("[1,2]", "[8,9]")});
  EXPECT_THAT(answers[0].body, HasSubstr(R"([1,1],"data":[2.0])"));
  EXPECT_THAT(answers[1].body, HasSubstr(R"([2,2],"data":[4.0,6.0,8.0,10.0])"));
  EXPECT_THAT(answers[2].body, HasSubstr(R"([2,1],"data":[12.0,14.0])"));
  EXPECT_THAT(answers[3].body, HasSubstr(R"([1,2],"data":[16.0,18.0])"));
  EXPECT_EQ(Reading("batch_requests_count"), 2);
  EXPECT_THAT(Client(port()).Ask(Infer("[4,1]", "[1,2,3,4]")).body, HasSubstr("max_batch_size is 3"));
}

TEST_F(ServerTest, NeverJoinsRowsThatDependOnEachOther) {
  Start(kRunningSum);
  for (const Answer& answer : AskTogether(std::vector(16, Infer("[2,1]", "[1,2]"))))
    EXPECT_THAT(answer.body, HasSubstr("[1.0,3.0]"));
  EXPECT_EQ(Reading("batch_requests_count"), 16);
  Stop();
  EXPECT_THAT(log_, HasSubstr("no batches"));
}

TEST_F(ServerTest, RerunsABatchWhoseOutputHasOtherRows) {
  Start("graph(%x: f32[n, m]) { %y = Transpose(%x) return %y }", WaitsFor(2));
  const auto answers = AskTogether({Infer("[1,1]", "[1]"), Infer("[1,1]", "[2]")});
  EXPECT_THAT(answers[0].body, HasSubstr("[1.0]"));
  EXPECT_THAT(answers[1].body, HasSubstr("[2.0]"));
  EXPECT_EQ(Reading("batches_rerun_total"), 1);
}

TEST_F(ServerTest, ABadIndexSpoilsNoOtherRequestOfItsBatch) {
  Start(kLookUp, WaitsFor(3));
  const auto answers = AskTogether(
      {Infer("[1,1]", "[0]", "INT64"), Infer("[1,1]", "[7]", "INT64"), Infer("[1,1]", "[2]", "INT64")});
  EXPECT_THAT(answers[0].body, HasSubstr("[10.0]"));
  EXPECT_EQ(answers[1].status, 400);
  EXPECT_THAT(answers[1].body, HasSubstr("out-of-bounds at node 'lookup'"));
  EXPECT_THAT(answers[2].body, HasSubstr("[30.0]"));
  EXPECT_EQ(Reading("batches_rerun_total"), 1);
  Stop();
  EXPECT_FALSE(fs::exists(options_.repro_folder));
}

TEST_F(ServerTest, PinsAFindingOnItsRequestAndSavesItOnce) {
  options_.check = true;
  Start(kRoot, WaitsFor(2));
  for (int round = 0; round < 2; ++round) {
    const auto answers = AskTogether({Infer("[1,2]", "[4,9]"), Infer("[1,2]", "[16,-1]")});
    EXPECT_THAT(answers[0].body, AllOf(HasSubstr("[2.0,3.0]"), Not(HasSubstr("finding"))));
    EXPECT_THAT(answers[1].body, AllOf(HasSubstr("[4.0,NaN]"), HasSubstr(R"("finding_node":"root")")));
  }
  EXPECT_EQ(Reading(R"(findings_total{model="m",version="1",node="root",kind="nan",severity="error"})"), 2);
  Await(R"(repros_total{result="shrunk"})", 1);
  EXPECT_EQ(Reading("repros_total"), 2);  // Saved, and then shrunk.
  const fs::path saved = *fs::directory_iterator(options_.repro_folder);
  for (const char* file : {"case/x.npy", "findings.json", "repro.onnx"})
    EXPECT_TRUE(fs::exists(saved / file)) << file;
}

TEST_F(ServerTest, KeepsReprosWithinTheQuota) {
  options_.check = true;
  for (const auto& [quota, result] : {std::pair{100, "over-quota"}, {1200, "unshrunk"}}) {
    options_.repro_quota = quota;
    Start(kRoot);
    EXPECT_EQ(Client(port()).Ask(Infer("[1,1]", "[-1]")).status, 200);
    Await(Format(R"(repros_total{{result="{}"}})", result), 1);
    Stop();
    uintmax_t bytes = 0;
    fs::create_directories(options_.repro_folder);
    for (const auto& entry : fs::recursive_directory_iterator(options_.repro_folder))
      bytes += entry.is_regular_file() ? entry.file_size() : 0;
    EXPECT_LE(bytes, quota);
  }
}

TEST_F(ServerTest, AFullQueueAnswers429AndDrainingAnswersTheRest) {
  options_.max_queue = 2;
  Start(kDouble, WaitsFor(8));
  std::list<Client> waiting;
  for (int i = 0; i < 2; ++i) waiting.emplace_back(port()).Send(Infer("[1,1]", "[1]"));
  Await("queue_length", 2);
  const Answer refused = Client(port()).Ask(Infer("[1,1]", "[1]"));
  EXPECT_EQ(refused.status, 429);
  EXPECT_THAT(refused.header, HasSubstr("Retry-After"));

  Client idle(port());
  Client halfway(port());
  const std::string body = Body("[1,1]", "[4]");
  const std::string request = Post("/v2/models/m/infer", body, "Expect: 100-continue\r\n");
  EXPECT_EQ(halfway.Ask(request.substr(0, request.size() - body.size())).status, 100);
  server_->Drain();
  for (Client& client : waiting) EXPECT_THAT(client.Receive().body, HasSubstr("[2.0]"));
  EXPECT_EQ(idle.Receive().status, 0);
  const Answer last = halfway.Ask(body);
  EXPECT_THAT(last.body, HasSubstr("[8.0]"));
  EXPECT_THAT(last.header, HasSubstr("Connection: close"));
}

TEST_F(ServerTest, BoundsTheTimeToArriveToWaitAndToRun) {
  options_.timeout_seconds = 0.5;
  Start(kCountUp);
  Client slow(port());
  slow.Send("POST /v2/models/m/infer HTTP/1.1\r\nContent-Length: 10\r\n\r\n{");
  Client endless(port());
  endless.Send(Infer("[]", "[1000000000000000]", "INT64"));
  const std::string hasty = R"({"parameters":{"timeout":1},)" + Body("[]", "[1]", "INT64").substr(1);
  EXPECT_EQ(Client(port()).Ask(Post("/v2/models/m/infer", hasty)).status, 503);
  EXPECT_EQ(slow.Receive().status, 408);
  EXPECT_EQ(endless.Receive().status, 504);
  EXPECT_THAT(endless.Ask(Infer("[]", "[3]", "INT64")).body, HasSubstr("[3.0]"));
}

TEST_F(ServerTest, BoundsBodiesOneByOneAndInSum) {
  options_.max_body = 2000;
  options_.max_in_flight = 1000;
  Start(kDouble);
  EXPECT_EQ(Client(port()).Ask(Post("/v2/models/m/infer", std::string(8 << 20, ' '))).status, 413);
  const std::string large = Infer("[1,1]", "[1]" + std::string(1500, ' '));
  Client holder(port());
  holder.Send(large.substr(0, large.size() - 1));
  Await("in_flight_bytes", Body("[1,1]", "[1]").size() + 1499);
  EXPECT_EQ(Client(port()).Ask(Infer("[1,1]", "[1]")).status, 429);
  EXPECT_EQ(Client(port()).Get("/v2/health/ready").status, 200);
  EXPECT_EQ(holder.Ask("}").status, 200);
  Await("in_flight_bytes", 0);
}

TEST_F(ServerTest, AnswersPipelinedRequestsInOrderAndWaitsAtTheLimitOfConnections) {
  options_.max_connections = 1;
  Start(kDouble);
  auto first = std::make_unique<Client>(port());
  Client second(port());
  second.Send(Infer("[1,1]", "[5]"));
  first->Send(Infer("[1,1]", "[1]") + "GET /v2/nothing HTTP/1.1\r\n\r\n" + Infer("[1,1]", "[2]"));
  EXPECT_THAT(first->Receive().body, HasSubstr("[2.0]"));
  EXPECT_EQ(first->Receive().status, 404);
  EXPECT_THAT(first->Receive().body, HasSubstr("[4.0]"));
  EXPECT_THAT(first->Get("/metrics").body, HasSubstr("tensorsan_connections 1\n"));
  first.reset();
  EXPECT_THAT(second.Receive().body, HasSubstr("[10.0]"));
}

TEST_F(ServerTest, OutlivesClientsThatLeave) {
  Start(kDouble);
  const std::string request = Infer("[1,1]", "[1]");
  for (size_t length = 0; length <= request.size(); length += 8)
    Client(port()).Send(request.substr(0, length));
  for (int i = 0; i < 8; ++i) Client(port()).Send(request);
  EXPECT_EQ(Client(port()).Ask(request).status, 200);
  Await("connections", 1);
  Await("in_flight_bytes", 0);
}

}  // namespace
}  // namespace tensorsan::serve
