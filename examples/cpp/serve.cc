// Serves examples/text_classifier to several threads from one session, through the C++ wrapper.
//
//   cmake -B build -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build
//   build/serve ../text_classifier/model.onnx
#include <atomic>
#include <cmath>
#include <future>
#include <iostream>
#include <list>
#include <tensorsan/tensorsan.hpp>
#include <vector>

namespace {

using tensorsan::Run;
using tensorsan::Session;
using tensorsan::Tensor;

constexpr int64_t kTexts = 32;
constexpr int64_t kLength = 48;

// Made-up texts. The token 0 is padding.
Tensor Batch(int64_t words) {
  std::vector<int64_t> tokens(kTexts * kLength);
  for (int64_t i = 0; i < kTexts * kLength; ++i) tokens[i] = i % kLength < words ? 1 + i * 7 % 127 : 0;
  return Tensor::Of({kTexts, kLength}, std::move(tokens));
}

std::vector<float> Answer(Run& run) { return run.TakeOutput("probabilities").ToVector<float>(); }

bool Agree(const std::vector<float>& a, const std::vector<float>& b) {
  bool agree = a.size() == b.size();
  for (size_t i = 0; agree && i < a.size(); ++i) agree = std::abs(a[i] - b[i]) < 1e-5;
  return agree;
}

// Threads may share the session and the input. Every other one runs under the sanitizer.
void ServeFromThreads(const Session& session, const Tensor& batch, const std::vector<float>& expected) {
  std::vector<std::future<std::vector<float>>> answers;
  for (int client = 0; client < 4; ++client) {
    answers.push_back(std::async(std::launch::async, [&, client] {
      Run run(session);
      if (client % 2 == 1) run.EnableCheck();
      return Answer(run.SetInput("tokens", batch).Execute());
    }));
  }
  int agreeing = 0;
  for (auto& answer : answers) agreeing += Agree(answer.get(), expected);
  std::cout << agreeing << " of " << answers.size() << " threads agree\n";
}

// Every other request is withdrawn, which may come too late.
void ServeInTheBackground(const Session& session, const Tensor& batch, const std::vector<float>& expected) {
  std::atomic<int> as_asked = 0;
  std::list<Run> kept;
  std::list<Run> withdrawn;
  for (int request = 0; request < 4; ++request) {
    kept.emplace_back(session).SetInput("tokens", batch).Start([&](Run& run, const tensorsan::Error* error) {
      as_asked += error == nullptr && Agree(Answer(run), expected);
    });
    withdrawn.emplace_back(session)
        .SetInput("tokens", batch)
        .Start([&](Run& /*run*/, const tensorsan::Error* error) {
          as_asked += error == nullptr || error->code() == TENSORSAN_CANCELLED;
        });
  }
  kept.front().Wait();
  for (Run& run : withdrawn) run.Cancel();
  for (Run& run : kept) run.Wait();
  withdrawn.clear();  // This waits too.
  std::cout << as_asked << " of 8 background runs ended as asked\n";
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: " << argv[0] << " examples/text_classifier/model.onnx\n";
    return 2;
  }
  tensorsan::SessionOptions options;
  options.threads = 2;
  const Session session = Session::FromFile(argv[1], options);

  const Tensor batch = Batch(40);
  const std::vector<float> expected = Answer(Run(session).SetInput("tokens", batch).Execute());
  ServeFromThreads(session, batch, expected);
  ServeInTheBackground(session, batch, expected);

  std::cout << "\nTexts with no words:\n"
            << Run(session).GiveInput("tokens", Batch(0)).EnableCheck().Execute().ReportAsText();
  return 0;
} catch (const tensorsan::Error& error) {
  std::cerr << "error: " << error.what() << "\n  help: " << error.remedy() << '\n';
  return 2;
}
