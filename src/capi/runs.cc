#include <algorithm>
#include <cmath>
#include <memory>

#include "capi/border.h"
#include "capi/job.h"
#include "capi/sessions.h"
#include "capi/tapes.h"
#include "capi/tensors.h"
#include "report/names.h"

using namespace tensorsan;
using namespace tensorsan::capi;

struct tensorsan_run {
  std::shared_ptr<Job> job;  // The queue shares it.
};

namespace {

Job& JobOf(tensorsan_run* run) { return *NotNull(run, "run")->job; }

// The status of `step`, or else that of the run. The callback may free the handle meanwhile.
tensorsan_status* Finish(tensorsan_run* run, void (Job::*step)()) {
  const std::shared_ptr<Job> job = run != nullptr ? run->job : nullptr;
  tensorsan_status* misuse = Guarded([&] { (JobOf(run).*step)(); });
  return misuse != nullptr ? misuse : CopyOf(job->status());
}

const char* ReportOf(const tensorsan_run* run, Job::ReportFormat format) {
  if (!tensorsan_run_has_ended(run)) return nullptr;
  return NullOnFailure([&] { return run->job->Report(format).c_str(); });
}

// A finding's handle is its address.
const Finding* FindingOf(const tensorsan_finding* handle) { return reinterpret_cast<const Finding*>(handle); }

const char* TextOf(const tensorsan_finding* finding, std::string Finding::* field) {
  return finding != nullptr ? (FindingOf(finding)->*field).c_str() : nullptr;
}

const char* TextOf(const tensorsan_finding* finding, std::string Origin::* field) {
  return finding != nullptr ? (FindingOf(finding)->origin.*field).c_str() : nullptr;
}

}  // namespace

tensorsan_status* tensorsan_run_create(const tensorsan_session* session, tensorsan_run** out) {
  return Create(out, [&] {
    auto run = std::make_unique<tensorsan_run>();
    run->job = std::make_shared<Job>(NotNull(session, "session")->session);
    return run;
  });
}

void tensorsan_run_free(tensorsan_run* run) {
  if (run == nullptr) return;
  tensorsan_status_free(Guarded([&] { run->job->Close(); }));
  delete run;
}

tensorsan_status* tensorsan_run_set_input(tensorsan_run* run, const char* name,
                                          const tensorsan_tensor* tensor) {
  return Guarded([&] {
    NotNull(tensor, "tensor");
    JobOf(run).SetInput(NotNull(name, "name"), tensor->tensor, tensor->key, false);
  });
}

tensorsan_status* tensorsan_run_give_input(tensorsan_run* run, const char* name, tensorsan_tensor* tensor) {
  const std::unique_ptr<tensorsan_tensor> given(tensor);
  return Guarded([&] {
    NotNull(tensor, "tensor");
    JobOf(run).SetInput(NotNull(name, "name"), std::move(tensor->tensor), tensor->key, true);
  });
}

tensorsan_status* tensorsan_run_set_grow_caches(tensorsan_run* run, bool grow) {
  return Guarded([&] { JobOf(run).settings().grow_caches = grow; });
}

tensorsan_status* tensorsan_run_set_check(tensorsan_run* run, bool check) {
  return Guarded([&] { JobOf(run).settings().check = check; });
}

tensorsan_status* tensorsan_run_set_check_as(tensorsan_run* run, tensorsan_type type) {
  return Guarded([&] {
    if (type != TENSORSAN_UNKNOWN && type != TENSORSAN_FLOAT16 && type != TENSORSAN_BFLOAT16) {
      throw Error(
          ErrorKind::kInvalid, Format("a model cannot be checked as {}", tensorsan_type_name(type)),
          "use TENSORSAN_FLOAT16 or TENSORSAN_BFLOAT16, or TENSORSAN_UNKNOWN for the model's own types");
    }
    JobOf(run).settings().check_options.as = static_cast<ElementType>(type);
  });
}

tensorsan_status* tensorsan_run_set_check_clamp(tensorsan_run* run, bool clamp) {
  return Guarded([&] { JobOf(run).settings().check_options.clamp = clamp; });
}

tensorsan_status* tensorsan_run_set_check_tolerance(tensorsan_run* run, double tolerance) {
  return Guarded([&] {
    if (!std::isfinite(tolerance) || tolerance < 0) {
      throw Error(ErrorKind::kInvalid, Format("{} is not a tolerance", tolerance),
                  "give a share, such as 0.01");
    }
    JobOf(run).settings().check_options.tolerance = tolerance;
  });
}

tensorsan_status* tensorsan_run_set_check_mute(tensorsan_run* run, bool mute) {
  return Guarded([&] { JobOf(run).settings().check_options.mute = mute; });
}

tensorsan_status* tensorsan_run_set_check_backward(tensorsan_run* run, bool backward) {
  return Guarded([&] { JobOf(run).settings().check_options.backward = backward; });
}

tensorsan_status* tensorsan_run_set_tape(tensorsan_run* run, tensorsan_tape* tape) {
  return Guarded([&] { JobOf(run).settings().tape = NotNull(tape, "tape")->tape; });
}

tensorsan_status* tensorsan_run_execute(tensorsan_run* run) { return Finish(run, &Job::Execute); }
tensorsan_status* tensorsan_run_wait(tensorsan_run* run) { return Finish(run, &Job::Wait); }

tensorsan_status* tensorsan_run_start(tensorsan_run* run, tensorsan_callback callback, void* context) {
  return Guarded([&] {
    // The callback may free the handle before this returns.
    const std::shared_ptr<Job> job = JobOf(run).shared_from_this();
    job->Start([=](const tensorsan_status* status) {
      if (callback != nullptr) callback(run, status, context);
    });
  });
}

bool tensorsan_run_has_ended(const tensorsan_run* run) { return run != nullptr && run->job->has_ended(); }

void tensorsan_run_cancel(tensorsan_run* run) {
  if (run != nullptr) run->job->Cancel();
}

tensorsan_status* tensorsan_run_take_output(tensorsan_run* run, const char* name, tensorsan_tensor** out) {
  return Create(out, [&] {
    auto [tensor, key] = JobOf(run).TakeOutput(NotNull(name, "name"));
    auto output = std::make_unique<tensorsan_tensor>(std::move(tensor));
    if (key != 0) output->key = key;
    return output;
  });
}

size_t tensorsan_run_finding_count(const tensorsan_run* run) {
  return tensorsan_run_has_ended(run) ? run->job->findings().size() : 0;
}

size_t tensorsan_run_error_count(const tensorsan_run* run) {
  if (!tensorsan_run_has_ended(run)) return 0;
  return std::ranges::count(run->job->findings(), Severity::kError, &Finding::severity);
}

const tensorsan_finding* tensorsan_run_finding(const tensorsan_run* run, size_t position) {
  if (position >= tensorsan_run_finding_count(run)) return nullptr;
  return reinterpret_cast<const tensorsan_finding*>(&run->job->findings()[position]);
}

const char* tensorsan_run_report_text(const tensorsan_run* run) {
  return ReportOf(run, Job::ReportFormat::kText);
}
const char* tensorsan_run_report_json(const tensorsan_run* run) {
  return ReportOf(run, Job::ReportFormat::kJson);
}

bool tensorsan_finding_is_error(const tensorsan_finding* finding) {
  return finding != nullptr && FindingOf(finding)->severity == Severity::kError;
}

const char* tensorsan_finding_kind(const tensorsan_finding* finding) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): the names are literals.
  return finding != nullptr ? Name(FindingOf(finding)->kind).data() : nullptr;
}

const char* tensorsan_finding_node(const tensorsan_finding* finding) {
  return TextOf(finding, &Origin::name);
}
const char* tensorsan_finding_op(const tensorsan_finding* finding) { return TextOf(finding, &Origin::op); }
const char* tensorsan_finding_source(const tensorsan_finding* finding) {
  return TextOf(finding, &Origin::source);
}
const char* tensorsan_finding_message(const tensorsan_finding* finding) {
  return TextOf(finding, &Finding::message);
}
const char* tensorsan_finding_effect(const tensorsan_finding* finding) {
  return TextOf(finding, &Finding::effect);
}
const char* tensorsan_finding_remedy(const tensorsan_finding* finding) {
  return TextOf(finding, &Finding::help);
}

bool tensorsan_finding_index(const tensorsan_finding* finding, const int64_t** index, size_t* rank) {
  if (finding == nullptr || !FindingOf(finding)->index) return false;
  if (index != nullptr) *index = FindingOf(finding)->index->data();
  if (rank != nullptr) *rank = FindingOf(finding)->index->size();
  return true;
}

bool tensorsan_finding_value(const tensorsan_finding* finding, double* value) {
  if (finding == nullptr || !FindingOf(finding)->value) return false;
  if (value != nullptr) *value = *FindingOf(finding)->value;
  return true;
}
