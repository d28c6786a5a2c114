#include "server/database.h"

#include <sqlite3.h>

#include "absl/strings/str_cat.h"

namespace octet::server {
namespace {

// SQLite keeps the pointer, so `value` must outlive the statement's run.
int Bind(sqlite3_stmt* statement, int index, const Database::Value& value) {
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    return sqlite3_bind_int64(statement, index, *integer);
  }
  if (const auto* text = std::get_if<std::string_view>(&value)) {
    return sqlite3_bind_text64(statement, index, text->empty() ? "" : text->data(), text->size(),
                               SQLITE_STATIC, SQLITE_UTF8);
  }
  const std::string& bytes = std::get<Database::Blob>(value).bytes;
  return sqlite3_bind_blob64(statement, index, bytes.data(), bytes.size(), SQLITE_STATIC);
}

}  // namespace

int64_t Database::Row::Integer(int column) const {
  return sqlite3_column_int64(statement_, column);
}

std::string_view Database::Row::Bytes(int column) const {
  const auto* bytes = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {bytes, static_cast<size_t>(sqlite3_column_bytes(statement_, column))};
}

void Database::Closer::operator()(sqlite3* connection) const { sqlite3_close(connection); }

absl::StatusOr<Database> Database::Open(const std::filesystem::path& path) {
  Database database;
  database.path_ = path;
  sqlite3* connection = nullptr;
  const int code = sqlite3_open(path.c_str(), &connection);
  database.connection_.reset(connection);
  OCTET_RETURN_IF_ERROR(database.Check(code));
  // Someone may be reading the file to back it up.
  sqlite3_busy_timeout(connection, /*ms=*/2000);
  return database;
}

absl::Status Database::Run(const char* sql, std::initializer_list<Value> values,
                           const RowFn& on_row) {
  sqlite3_stmt* statement = nullptr;
  OCTET_RETURN_IF_ERROR(Check(sqlite3_prepare_v2(connection_.get(), sql, -1, &statement, nullptr)));
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> owner(statement, sqlite3_finalize);
  int index = 0;
  for (const Value& value : values) OCTET_RETURN_IF_ERROR(Check(Bind(statement, ++index, value)));
  while (true) {
    const int code = sqlite3_step(statement);
    if (code != SQLITE_ROW) return Check(code);
    if (on_row) OCTET_RETURN_IF_ERROR(on_row(Row(statement)));
  }
}

absl::Status Database::RunScript(const char* sql) {
  return Check(sqlite3_exec(connection_.get(), sql, nullptr, nullptr, nullptr));
}

absl::Status Database::Transact(const std::function<absl::Status()>& work) {
  OCTET_RETURN_IF_ERROR(Run("BEGIN IMMEDIATE"));
  absl::Status status = work();
  if (status.ok()) status = Run("COMMIT");
  // After some errors SQLite has rolled back already, and then this fails harmlessly.
  if (!status.ok()) Run("ROLLBACK").IgnoreError();
  return status;
}

absl::Status Database::Check(int code) const {
  if (code == SQLITE_OK || code == SQLITE_DONE) return absl::OkStatus();
  const std::string message = absl::StrCat(path_.string(), ": ", sqlite3_errmsg(connection_.get()));
  switch (code) {
    case SQLITE_NOTADB:
    case SQLITE_CORRUPT:
      return absl::FailedPreconditionError(message +
                                           "; restore it from a backup or use another --state-dir");
    case SQLITE_CANTOPEN:
    case SQLITE_READONLY:
      return absl::FailedPreconditionError(message + "; check its permissions");
    default:
      return absl::InternalError(message + "; check the server's disk");
  }
}

}  // namespace octet::server
