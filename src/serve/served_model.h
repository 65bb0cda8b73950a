#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "serve/finding_tally.h"
#include "serve/repository.h"
#include "serve/request_queue.h"
#include "serve/services.h"

namespace tensorsan::serve {

// One loaded version of a model. It takes inference requests from their bodies to their answers.
class ServedModel {
 public:
  // Throws if the model cannot be loaded.
  ServedModel(const ModelSource& source, const SessionOptions& session_options, const Services& services);

  // Cancels the runs under way. The requests that are left get no answer.
  ~ServedModel();

  const Model& model() const { return session_->model(); }
  const Interface& interface() const { return interface_; }
  const Batching& batching() const { return batching_; }
  RequestQueue& queue() { return queue_; }
  const std::string& labels() const { return labels_; }

  // Returns at once.
  void Infer(HttpRequest request, const Reply& reply);

 private:
  void Admit(HttpRequest& request, const JobPtr& job);
  void Work();
  void RunTogether(const std::vector<JobPtr>& jobs);
  void RunAlone(const JobPtr& job, bool mute);
  Outcome Run(std::vector<Tensor> inputs, size_t requests, bool mute);
  void Answer(const JobPtr& job, Outcome outcome);
  void Send(Job& job, HttpResponse response);
  HttpResponse RefusalForQueue() const;

  const Services& services_;
  const std::string name_;
  const std::string version_;
  const std::string labels_;
  const int64_t most_request_rows_;  // Zero if there is no limit.
  const std::shared_ptr<const Session> session_;
  const Interface interface_;
  const Batching batching_;
  FindingTally findings_;
  RequestQueue queue_;
  std::atomic<bool> stopping_ = false;
  std::vector<std::thread> workers_;
};

std::string LabelsOf(const ModelSource& source);

}  // namespace tensorsan::serve
