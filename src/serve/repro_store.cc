#include "serve/repro_store.h"

#include <sys/resource.h>
#include <unistd.h>

#include <cctype>
#include <filesystem>

#include "base/file.h"
#include "formats/arrays/array_file.h"
#include "report/json_report.h"
#include "report/names.h"
#include "session/repro.h"

namespace tensorsan::serve {
namespace {

namespace fs = std::filesystem;

constexpr size_t kMostWaiting = 16;
constexpr int64_t kMostWaitingBytes = int64_t{256} << 20;
constexpr int kNiceness = 10;

int64_t StoredBytesOf(const std::vector<Tensor>& tensors) {
  int64_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += tensor ? StoredBytes(tensor) : 0;
  return bytes;
}

std::string AsFileName(std::string_view name) {
  std::string plain(name.substr(0, 64));
  for (char& character : plain) {
    if (std::isalnum(static_cast<unsigned char>(character)) == 0 && character != '-') character = '_';
  }
  return plain;
}

// FNV-1a, which unlike std::hash is the same after a restart with another build.
uint32_t StableHash(std::string_view text) {
  uint32_t hash = 0x811c9dc5;
  for (const char byte : text) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x01000193;
  return hash;
}

// The first failing request may be weeks away, and may not come again.
void RequireWritable(const std::string& folder) {
  std::error_code ignored;
  fs::path nearest = fs::absolute(folder, ignored);
  while (nearest.has_relative_path() && !fs::exists(fs::symlink_status(nearest, ignored)))
    nearest = nearest.parent_path();
  const bool is_folder = fs::is_directory(nearest, ignored);
  if (is_folder && access(nearest.c_str(), W_OK | X_OK) == 0) return;
  throw Error(ErrorKind::kInvalid,
              Format("cannot save repros in {}: {} {}", Printable(folder), Printable(nearest.string()),
                     is_folder ? "may not be written to" : "is not a folder"),
              "give --repro a folder that you may write to, or save nothing with --repro-quota 0");
}

}  // namespace

ReproStore::ReproStore(const ServeOptions& options, Metrics& metrics, Log& log)
    : options_(options), metrics_(metrics), log_(log) {
  RequireWritable(options.repro_folder);
  thread_ = std::thread([this] { Work(); });
}

ReproStore::~ReproStore() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

bool ReproStore::Offer(Case failing) {
  const std::lock_guard lock(mutex_);
  int64_t bytes = 0;
  for (const auto* cases : {&unsaved_, &unshrunk_}) {
    for (const Case& waiting : *cases) bytes += StoredBytesOf(waiting.inputs);
  }
  if (unsaved_.size() + unshrunk_.size() >= kMostWaiting || bytes >= kMostWaitingBytes) return false;
  unsaved_.push_back(std::move(failing));
  changed_.notify_one();
  return true;
}

void ReproStore::Work() {
  setpriority(PRIO_PROCESS, gettid(), kNiceness);  // On Linux, that is this thread's alone.
  for (;;) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return stopping_ || !unsaved_.empty() || !unshrunk_.empty(); });
    if (stopping_ && unsaved_.empty()) return;
    const bool is_saved = unsaved_.empty();
    std::deque<Case>& cases = is_saved ? unshrunk_ : unsaved_;
    Case failing = std::move(cases.front());
    cases.pop_front();
    lock.unlock();
    if (is_saved) {
      Shrink(failing);
    } else if (SaveRequest(failing)) {
      lock.lock();
      unshrunk_.push_back(std::move(failing));
    }
  }
}

std::string ReproStore::FolderOf(const Case& failing) const {
  const Origin& origin = failing.finding.origin;
  return fs::path(options_.repro_folder) /
         Format("{}-{}-{}-{}-{:08x}", AsFileName(failing.model), failing.version, Name(failing.finding.kind),
                AsFileName(origin.name), StableHash(failing.model + '/' + origin.name));
}

// It is measured each time, so that deleting a repro makes room.
int64_t ReproStore::RoomLeft() const {
  int64_t room = options_.repro_quota;
  std::error_code error;
  for (fs::recursive_directory_iterator
           entry(options_.repro_folder, fs::directory_options::skip_permission_denied, error),
       end;
       !error && entry != end; entry.increment(error)) {
    std::error_code is_no_file;
    const uintmax_t size = entry->file_size(is_no_file);
    if (!is_no_file) room -= static_cast<int64_t>(size);
  }
  return room;
}

void ReproStore::Count(std::string_view result) { metrics_.Add(Metric::kRepros, Label("result", result)); }

bool ReproStore::SaveRequest(const Case& failing) {
  const fs::path folder = FolderOf(failing);
  const fs::path staging = folder.parent_path() / Format(".{}-{}", folder.filename().string(), getpid());
  std::error_code ignored;
  if (fs::exists(folder, ignored)) {
    Count("known");
    return false;
  }
  try {
    const std::string findings = FindingsAsJson({failing.finding});
    if (StoredBytesOf(failing.inputs) + std::ssize(findings) > RoomLeft()) {
      log_.Note(Format("the failing request is not saved: {} would pass its --repro-quota of {}",
                       Printable(options_.repro_folder), FormatBytes(options_.repro_quota)));
      Count("over-quota");
      return false;
    }
    std::vector<NamedTensor> named;
    for (size_t i = 0; i < failing.inputs.size(); ++i) {
      if (failing.inputs[i]) named.push_back({failing.session->model().inputs[i].name, failing.inputs[i]});
    }
    WriteOutputs(staging / kReproCaseFolder, named);
    WriteFileAtomically(staging / "findings.json", {findings});
    fs::rename(staging, folder);
  } catch (const std::exception& error) {
    fs::remove_all(staging, ignored);
    log_.Failure({ErrorKind::kInvalid,
                  Format("the failing request is not saved: {}", Printable(error.what())),
                  "give --repro a folder that you may write to"});
    Count("failed");
    return false;
  }
  log_.Note(Format("saved the failing request in {}", Printable((folder / kReproCaseFolder).string())));
  Count("saved");
  return true;
}

void ReproStore::Shrink(const Case& failing) {
  const std::string folder = FolderOf(failing);
  try {
    // A session of its own leaves the threads and the state of the served one alone.
    const Model& model = failing.session->model();
    const Session session({.inputs = model.inputs, .outputs = model.outputs, .graph = model.graph->Clone()},
                          {.threads = 1});
    const Repro repro = WriteRepro(session, failing.inputs, {.afresh = true}, failing.finding, folder,
                                   /*save_case=*/false, RoomLeft());
    log_.Note(Format("repro in {}, with {} of {}; there, run: {}", Printable(folder), repro.nodes,
                     Counted(repro.original_nodes, "node"), Printable(repro.command)));
    Count("shrunk");
  } catch (const std::exception& error) {
    log_.Note(Format("{} holds only the request: {}", Printable(folder), Printable(error.what())));
    Count("unshrunk");
  }
}

}  // namespace tensorsan::serve
