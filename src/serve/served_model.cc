#include "serve/served_model.h"

#include <algorithm>

#include "formats/containers.h"
#include "formats/text.h"
#include "serve/infer_response.h"
#include "session/model_text.h"

namespace tensorsan::serve {
namespace {

double Seconds(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

int64_t BytesOf(const std::vector<Tensor>& tensors) {
  int64_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += tensor ? tensor.byte_size() : 0;
  return bytes;
}

// A copy, since deployments overwrite files in place.
Model Load(const ModelSource& source) {
  return LoadModel(source.path, {.access = FileAccess::kCopy, .signature = source.config.signature});
}

}  // namespace

std::string LabelsOf(const ModelSource& source) {
  return Label("model", source.name) + "," + Label("version", std::to_string(source.version));
}

ServedModel::ServedModel(const ModelSource& source, const SessionOptions& session_options,
                         const Services& services)
    : services_(services),
      name_(source.name),
      version_(std::to_string(source.version)),
      labels_(LabelsOf(source)),
      most_request_rows_(source.config.max_batch_size.value_or(0)),
      session_(std::make_shared<Session>(Load(source), session_options)),
      interface_(InterfaceOf(model())),
      batching_(model(), interface_, source.config),
      findings_(name_, version_, session_, services),
      queue_(batching_,
             source.config.max_queue_size > 0 ? source.config.max_queue_size : services.options.max_queue,
             source.config.max_queue_delay) {
  services_.metrics.Add(Metric::kRequests, labels_ + "," + Label("code", "200"), 0);
  services_.metrics.Add(Metric::kBatchesRerun, labels_, 0);
  const int64_t workers = interface_.has_state ? 1 : source.config.instances;
  for (int64_t i = 0; i < workers; ++i) workers_.emplace_back([this] { Work(); });
}

ServedModel::~ServedModel() {
  stopping_ = true;
  queue_.Close();
  for (std::thread& worker : workers_) worker.join();
}

HttpResponse ServedModel::RefusalForQueue() const {
  return Refusal(
      Status::kTooManyRequests,
      Format("the queue of model {} is full, with {}", Quoted(name_), Counted(queue_.capacity(), "request")),
      "try again later");
}

void ServedModel::Infer(HttpRequest request, const Reply& reply) {
  const auto job = std::make_shared<Job>(Job{.arrived = Clock::now(), .reply = reply});
  if (queue_.size() >= queue_.capacity()) return Send(*job, RefusalForQueue());
  if (const auto coding = request.Field("content-encoding"); coding && Lowercase(*coding) != "identity") {
    return Send(*job, Refusal(Status::kUnsupportedMedia,
                              Format("the content encoding {} is not supported", Quoted(*coding)),
                              "send the body without compression"));
  }
  const int64_t bytes = std::ssize(request.body);
  services_.codecs.Do(bytes, [this, job, held = std::make_shared<HttpRequest>(std::move(request))] {
    try {
      Admit(*held, job);
    } catch (const std::exception&) {
      Send(*job, RefusalOfException());
    }
  });
}

void ServedModel::Admit(HttpRequest& request, const JobPtr& job) {
  job->request = ReadInferRequest(request.body, request.Field("inference-header-content-length"), interface_);
  std::vector<Tensor>& inputs = job->request.inputs;
  for (const TensorPort& port : interface_.inputs) {
    const Tensor& input = inputs[port.position];
    if (most_request_rows_ > 0 && port.has_open_rows() && input.rank() > 0 &&
        input.shape()[0] > most_request_rows_) {
      throw Error(ErrorKind::kInvalid,
                  Format("the request has {} rows, but the model's max_batch_size is {}", input.shape()[0],
                         most_request_rows_),
                  "send fewer at a time");
    }
  }
  CompleteContainers(model(), inputs);
  job->rows = batching_.RowsOf(inputs);
  job->patience = std::min<Clock::duration>(services_.options.timeout(),
                                            job->request.patience.value_or(std::chrono::hours(24 * 365)));
  job->claim = std::move(request.claim);
  // The body's size stands for the text of strings.
  if (!job->claim.Resize(std::max(BytesOf(inputs), std::ssize(request.body))))
    return Send(*job, RefusalForMemory());
  if (!queue_.Push(job)) Send(*job, RefusalForQueue());
}

void ServedModel::Work() {
  for (;;) {
    std::vector<JobPtr> jobs = queue_.Take();
    if (jobs.empty()) return;
    std::erase_if(jobs, [&, now = Clock::now()](const JobPtr& job) {
      services_.metrics.Observe(Metric::kQueueSeconds, labels_, Seconds(now - job->arrived));
      if (now - job->arrived <= job->patience) return false;
      Send(*job, Refusal(Status::kUnavailable,
                         Format("the request waited more than {} s for its run", Seconds(job->patience)),
                         "try again later"));
      return true;
    });
    if (jobs.size() == 1) RunAlone(jobs.front(), /*mute=*/true);
    if (jobs.size() > 1) RunTogether(jobs);
  }
}

Outcome ServedModel::Run(std::vector<Tensor> inputs, size_t requests, bool mute) {
  const Clock::time_point start = Clock::now();
  const Clock::time_point limit = start + services_.options.timeout();
  const RunOptions options{.should_stop = [&] { return stopping_ || Clock::now() > limit; }};
  services_.metrics.Observe(Metric::kBatchRequests, labels_, static_cast<double>(requests));
  try {
    Outcome outcome = services_.options.check ? session_->Check(inputs, {.mute = mute}, options)
                                              : session_->Run(std::move(inputs), options);
    services_.metrics.Observe(Metric::kRunSeconds, labels_, Seconds(Clock::now() - start));
    return outcome;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kCancelled) throw;
    throw Error(error.kind(), Format("the run took more than {} s", services_.options.timeout_seconds),
                "send smaller inputs, or raise --timeout");
  }
}

void ServedModel::RunTogether(const std::vector<JobPtr>& jobs) {
  std::optional<std::vector<Batching::Tensors>> parts;
  Outcome outcome;
  try {
    std::vector<const Batching::Tensors*> inputs;
    std::vector<int64_t> rows;
    for (const JobPtr& job : jobs) {
      inputs.push_back(&job->request.inputs);
      rows.push_back(job->rows);
    }
    outcome = Run(batching_.Join(inputs), jobs.size(), /*mute=*/true);
    if (outcome.findings.empty()) parts = Batching::Part(outcome.outputs, rows);
  } catch (const std::exception&) {
    parts.reset();  // The request that is to blame will fail alone.
  }
  const bool was_diagnosed = std::exchange(outcome, {}).diagnosed;
  if (!parts) services_.metrics.Add(Metric::kBatchesRerun, labels_);
  for (size_t i = 0; i < jobs.size(); ++i) {
    // What was harmless beside other rows may be an error alone, so the batch's verdict must not mute it.
    parts ? Answer(jobs[i], {std::move((*parts)[i])}) : RunAlone(jobs[i], /*mute=*/!was_diagnosed);
  }
}

void ServedModel::RunAlone(const JobPtr& job, bool mute) {
  Outcome outcome;
  try {
    outcome = Run(job->request.inputs, 1, mute);
    findings_.Add(outcome.findings, job->request.inputs);
  } catch (const std::exception&) {
    return Send(*job, RefusalOfException());
  }
  Answer(job, std::move(outcome));
}

void ServedModel::Answer(const JobPtr& job, Outcome outcome) {
  job->request.inputs.clear();
  const int64_t bytes = BytesOf(outcome.outputs);
  // A run that has changed the state must not be sent again, so its answer goes out whatever it takes.
  if (!job->claim.Resize(bytes) && !interface_.has_state) return Send(*job, RefusalForMemory());
  const bool prints = !std::ranges::all_of(job->request.outputs, &WantedOutput::binary);
  services_.codecs.Do(prints ? bytes : 0, [this, job, outcome = std::move(outcome)] {
    HttpResponse response;
    try {
      response = InferResponse(name_, version_, job->request, outcome);
    } catch (const std::exception&) {
      response = RefusalOfException();
    }
    const bool fits = job->claim.Resize(response.size()) || interface_.has_state;
    Send(*job, fits ? std::move(response) : RefusalForMemory());
  });
}

void ServedModel::Send(Job& job, HttpResponse response) {
  services_.metrics.Add(Metric::kRequests,
                        labels_ + "," + Label("code", std::to_string(static_cast<int>(response.status))));
  services_.metrics.Observe(Metric::kRequestSeconds, labels_, Seconds(Clock::now() - job.arrived));
  job.request.inputs.clear();
  response.claim = std::move(job.claim);
  job.reply(std::move(response));
}

}  // namespace tensorsan::serve
