#include "worker/daemon/agent.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <chrono>

namespace octet::worker {
namespace {

constexpr std::chrono::seconds kLastReportsPatience(2);

void SetId(v1::AttemptId& id, const std::pair<std::string, int>& key) {
  id.set_job_id(key.first);
  id.set_attempt(key.second);
}

}  // namespace

v1::ConnectRequest Agent::Greet() {
  const std::lock_guard lock(mutex_);
  v1::ConnectRequest message;
  *message.mutable_hello() = identity_;
  for (auto& [key, attempt] : attempts_) {
    SetId(*message.mutable_hello()->add_attempts(), key);
    attempt.outbox.Rewind();
  }
  said_goodbye_ = false;
  return message;
}

std::optional<v1::ConnectRequest> Agent::NextMessage(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  std::optional<v1::ConnectRequest> message;
  changed_.wait(lock, stop, [&] {
    message = TakeMessage();
    return message.has_value();
  });
  return message;
}

std::optional<v1::ConnectRequest> Agent::TakeMessage() {
  if (!connected_) return std::nullopt;
  v1::ConnectRequest message;
  // It goes before the results, or the coordinator would fill the slots that they free.
  if (leaving_ && !std::exchange(said_goodbye_, true)) {
    message.mutable_goodbye();
    return message;
  }
  for (auto& [key, attempt] : attempts_) {
    if (!attempt.outbox.CanSend()) continue;
    *message.mutable_batch() = attempt.outbox.Send();
    SetId(*message.mutable_batch()->mutable_id(), key);
    return message;
  }
  return std::nullopt;
}

void Agent::Obey(const v1::ConnectResponse& command) {
  // Declared first, so that its thread is joined after the lock is released.
  std::unique_ptr<Supervisor> finished;
  const std::lock_guard lock(mutex_);
  const auto find = [this](const v1::AttemptId& id) {
    return attempts_.find({id.job_id(), id.attempt()});
  };
  if (command.has_welcome()) {
    connected_ = true;
  } else if (command.has_start()) {
    Start(command.start());
  } else if (command.has_stop()) {
    const auto found = find(command.stop());
    if (found != attempts_.end()) found->second.supervisor->Stop("the server stopped the job");
  } else if (const auto found = find(command.acknowledgement().id()); found != attempts_.end()) {
    found->second.outbox.Acknowledge(command.acknowledgement().sequence());
    if (found->second.outbox.done()) {
      finished = std::move(found->second.supervisor);
      attempts_.erase(found);
    }
  }
  changed_.notify_all();
}

void Agent::Start(v1::RankStart start) {
  const auto [entry, is_new] = attempts_.try_emplace({start.job_id(), start.attempt()});
  if (!is_new) return;
  spdlog::info("starting job {} on {}", start.job_id(),
               start.has_gpu() ? "GPU " + std::to_string(start.gpu()) : "the CPU");
  const int slots = start.has_gpu() ? identity_.gpus_size() : identity_.cpu_slots();
  start.set_threads(std::max(1, cores_ / std::max(1, slots)));
  const auto post = [this, entry = entry](v1::Report report) {
    if (report.event().has_result()) {
      const v1::RankResult& result = report.event().result();
      spdlog::info("job {} ended: {}", entry->first.first,
                   result.has_failure() ? result.failure().message() : result.summary());
    }
    const std::lock_guard lock(mutex_);
    entry->second.outbox.Add(std::move(report));
    changed_.notify_all();
  };
  entry->second.supervisor = std::make_unique<Supervisor>(setup_, std::move(start), post);
  if (leaving_) entry->second.supervisor->Stop(Farewell());
}

void Agent::NoteDisconnect() {
  const std::lock_guard lock(mutex_);
  connected_ = false;
  changed_.notify_all();
}

void Agent::Leave() {
  std::unique_lock lock(mutex_);
  leaving_ = true;
  changed_.notify_all();
  for (auto& [key, attempt] : attempts_) attempt.supervisor->Stop(Farewell());
  changed_.wait(lock, [this] {
    return std::ranges::all_of(attempts_, [](auto& a) { return a.second.outbox.has_result(); });
  });
  changed_.wait_for(lock, kLastReportsPatience,
                    [this] { return attempts_.empty() || !connected_; });
}

std::string Agent::Farewell() const {
  return "worker " + identity_.name() + " was stopped while the job ran";
}

}  // namespace octet::worker
