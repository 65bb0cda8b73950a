#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "serve/log.h"
#include "serve/metrics.h"
#include "serve/options.h"
#include "session/session.h"

namespace tensorsan::serve {

// Saves failing requests and shrinks them to repros, on a thread of its own and within the disk quota.
class ReproStore {
 public:
  struct Case {
    std::string model;
    std::string version;
    std::shared_ptr<const Session> session;
    std::vector<Tensor> inputs;
    Finding finding;
  };

  // Throws if the folder cannot be written to. It is made only when a request is saved.
  ReproStore(const ServeOptions& options, Metrics& metrics, Log& log);

  // Saves the requests that still wait, and finishes only the shrinking that has begun.
  ~ReproStore();

  // Never waits. False if too much is waiting already.
  bool Offer(Case failing);

 private:
  void Work();
  bool SaveRequest(const Case& failing);
  void Shrink(const Case& failing);
  std::string FolderOf(const Case& failing) const;
  int64_t RoomLeft() const;
  void Count(std::string_view result);

  const ServeOptions& options_;
  Metrics& metrics_;
  Log& log_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Case> unsaved_;
  std::deque<Case> unshrunk_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace tensorsan::serve
