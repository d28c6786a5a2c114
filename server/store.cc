#include "server/store.h"

#include <fcntl.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <iterator>

#include "absl/strings/str_cat.h"

namespace octet::server {
namespace {

using Blob = Database::Blob;

// Entry N takes a database from version N to N + 1. A released entry never changes.
constexpr const char* kMigrations[] = {
    R"(
CREATE TABLE jobs (id TEXT PRIMARY KEY, record BLOB NOT NULL);
CREATE TABLE nodes (name TEXT PRIMARY KEY, hello BLOB NOT NULL, drained INTEGER NOT NULL);
CREATE TABLE steps (job_id TEXT, step INTEGER, report BLOB NOT NULL,
                    PRIMARY KEY (job_id, step)) WITHOUT ROWID;
CREATE TABLE logs (job_id TEXT, line INTEGER, text TEXT NOT NULL,
                   PRIMARY KEY (job_id, line)) WITHOUT ROWID;
)",
    "ALTER TABLE nodes ADD COLUMN drain_reason TEXT NOT NULL DEFAULT '';",
};

absl::StatusOr<Descriptor> LockFolder(const std::filesystem::path& folder) {
  OCTET_ASSIGN_OR_RETURN(Descriptor lock, Descriptor::Open(folder / "lock", O_RDWR | O_CREAT));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno != EWOULDBLOCK) return FileError("lock", folder);
  return absl::FailedPreconditionError(absl::StrCat(
      "another octet-server is using ", folder.string(), "; stop it or use another --state-dir"));
}

absl::Status Migrate(Database& database) {
  int64_t version = 0;
  OCTET_RETURN_IF_ERROR(database.Run("PRAGMA user_version", {}, [&](const Database::Row& row) {
    version = row.Integer(0);
    return absl::OkStatus();
  }));
  if (version < 0 || version > std::ssize(kMigrations)) {
    return absl::FailedPreconditionError(absl::StrCat(
        database.path().string(), " has schema version ", version, " and this server knows ",
        std::ssize(kMigrations), "; run the newer octet-server that wrote it"));
  }
  OCTET_RETURN_IF_ERROR(database.Run("PRAGMA journal_mode = WAL"));
  for (; version < std::ssize(kMigrations); ++version) {
    const std::string script =
        absl::StrCat(kMigrations[version], "PRAGMA user_version = ", version + 1);
    OCTET_RETURN_IF_ERROR(database.Transact([&] { return database.RunScript(script.c_str()); }));
  }
  return absl::OkStatus();
}

absl::Status Parse(const Database& database, std::string_view bytes,
                   google::protobuf::MessageLite& message) {
  if (message.ParseFromString(std::string(bytes))) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(database.path().string(),
                   " has a damaged row; restore it from a backup or use another --state-dir"));
}

// The rows of a query for one column of serialised messages.
template <typename Message>
absl::StatusOr<std::vector<Message>> ReadMessages(
    Database& database, const char* sql, std::initializer_list<Database::Value> values = {}) {
  std::vector<Message> messages;
  OCTET_RETURN_IF_ERROR(database.Run(sql, values, [&](const Database::Row& row) {
    return Parse(database, row.Bytes(0), messages.emplace_back());
  }));
  return messages;
}

// Progress comes many times a second, and is not worth waiting for the disk.
bool IsOnlyProgress(const State& state, const Effects& effects) {
  return effects.changed_nodes.empty() &&
         std::ranges::all_of(effects.jobs_before, [&](const auto& entry) {
           const v1::JobRecord* record = state.jobs.Find(entry.first);
           return effects.histories.contains(entry.first) && IsStarted(record->job()) &&
                  entry.second && entry.second->job().attempt() == record->job().attempt() &&
                  std::ranges::none_of(record->ranks(), &v1::RankRecord::ended);
         });
}

}  // namespace

absl::StatusOr<Store> Store::Open(const std::filesystem::path& folder) {
  OCTET_RETURN_IF_ERROR(MakeFolders(folder));
  OCTET_ASSIGN_OR_RETURN(Descriptor lock, LockFolder(folder));
  OCTET_ASSIGN_OR_RETURN(Database database, Database::Open(folder / "octet.db"));
  OCTET_RETURN_IF_ERROR(Migrate(database));
  return Store(std::move(lock), std::move(database));
}

absl::StatusOr<std::vector<v1::JobRecord>> Store::LoadJobs() {
  return ReadMessages<v1::JobRecord>(database_, "SELECT record FROM jobs");
}

absl::StatusOr<std::vector<NodeRecord>> Store::LoadNodes() {
  std::vector<NodeRecord> nodes;
  OCTET_RETURN_IF_ERROR(database_.Run(
      "SELECT hello, drained, drain_reason FROM nodes", {}, [&](const Database::Row& row) {
        nodes.push_back({.standing = {.drained = row.Integer(1) != 0,
                                      .drain_reason = std::string(row.Bytes(2))}});
        return Parse(database_, row.Bytes(0), nodes.back().hello);
      }));
  return nodes;
}

absl::Status Store::Commit(const State& state, const Effects& effects) {
  if (effects.jobs_before.empty() && effects.changed_nodes.empty()) return absl::OkStatus();
  OCTET_RETURN_IF_ERROR(database_.Run(IsOnlyProgress(state, effects)
                                          ? "PRAGMA synchronous = NORMAL"
                                          : "PRAGMA synchronous = FULL"));
  return database_.Transact([&] { return Write(state, effects); });
}

absl::Status Store::Write(const State& state, const Effects& effects) {
  for (const auto& [id, before] : effects.jobs_before) {
    const v1::JobRecord* record = state.jobs.Find(id);
    OCTET_RETURN_IF_ERROR(record == nullptr
                              ? Forget(id)
                              : database_.Run("REPLACE INTO jobs VALUES (?, ?)",
                                              {id, Blob{record->SerializeAsString()}}));
  }
  for (const std::string& name : effects.changed_nodes) {
    const auto node = state.nodes.find(name);
    OCTET_RETURN_IF_ERROR(node == state.nodes.end()
                              ? database_.Run("DELETE FROM nodes WHERE name = ?", {name})
                              : database_.Run("REPLACE INTO nodes VALUES (?, ?, ?, ?)",
                                              {name, Blob{node->second.hello.SerializeAsString()},
                                               int64_t{node->second.standing.drained},
                                               node->second.standing.drain_reason}));
  }
  for (const auto& [id, history] : effects.histories) OCTET_RETURN_IF_ERROR(Append(id, history));
  return absl::OkStatus();
}

absl::Status Store::Forget(const std::string& job_id) {
  OCTET_RETURN_IF_ERROR(database_.Run("DELETE FROM steps WHERE job_id = ?", {job_id}));
  OCTET_RETURN_IF_ERROR(database_.Run("DELETE FROM logs WHERE job_id = ?", {job_id}));
  return database_.Run("DELETE FROM jobs WHERE id = ?", {job_id});
}

absl::Status Store::Append(const std::string& id, const History& history) {
  if (history.resumed_step) {
    OCTET_RETURN_IF_ERROR(database_.Run("DELETE FROM steps WHERE job_id = ? AND step > ?",
                                        {id, *history.resumed_step}));
  }
  for (const v1::StepReport& step : history.steps) {
    OCTET_RETURN_IF_ERROR(database_.Run("REPLACE INTO steps VALUES (?, ?, ?)",
                                        {id, step.step(), Blob{step.SerializeAsString()}}));
  }
  if (!history.steps.empty()) {
    OCTET_RETURN_IF_ERROR(database_.Run("DELETE FROM steps WHERE job_id = ? AND step <= ?",
                                        {id, history.steps.back().step() - kKeptHistory}));
  }
  if (history.lines.empty()) return absl::OkStatus();
  int64_t number = history.first_line;
  for (const std::string& line : history.lines) {
    OCTET_RETURN_IF_ERROR(
        database_.Run("REPLACE INTO logs VALUES (?, ?, ?)", {id, number++, line}));
  }
  return database_.Run("DELETE FROM logs WHERE job_id = ? AND line < ?",
                       {id, number - kKeptHistory});
}

absl::StatusOr<std::vector<v1::StepReport>> Store::ReadSteps(const std::string& job_id,
                                                             int64_t after_step) {
  return ReadMessages<v1::StepReport>(
      database_, "SELECT report FROM steps WHERE job_id = ? AND step > ? ORDER BY step LIMIT 1000",
      {job_id, after_step});
}

absl::StatusOr<v1::StreamLogsResponse> Store::ReadLog(const std::string& job_id,
                                                      int64_t start_line) {
  v1::StreamLogsResponse response;
  // A worker's lines have at most 16 KiB each.
  OCTET_RETURN_IF_ERROR(database_.Run(
      "SELECT line, text FROM logs WHERE job_id = ? AND line >= ? ORDER BY line LIMIT 200",
      {job_id, start_line}, [&](const Database::Row& row) {
        if (response.lines().empty()) response.set_first_line(row.Integer(0));
        response.add_lines(std::string(row.Bytes(1)));
        return absl::OkStatus();
      }));
  return response;
}

}  // namespace octet::server
